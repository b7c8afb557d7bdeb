"""Rung files: their headers, and compiling them."""
