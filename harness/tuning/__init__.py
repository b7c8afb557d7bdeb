"""Searches a rung's parameters."""
