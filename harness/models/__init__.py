"""Networks, written on the public API."""
