"""Rows, their store, and the tables and plots made from them. Nothing here runs a kernel."""
