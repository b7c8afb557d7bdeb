"""Test data with guard cells, and the verdict on what a kernel made of them."""
