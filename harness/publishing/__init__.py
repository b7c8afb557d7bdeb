"""Keeps the tables and plots of the docs in step with the stored rows."""
