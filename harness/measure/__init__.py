"""Checks and times plans in the worker process."""
