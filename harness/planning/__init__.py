"""Decides what will run: which rung, on which device, with which parameters."""
