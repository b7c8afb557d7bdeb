"""C rungs, compiled on first use and called through cffi."""
