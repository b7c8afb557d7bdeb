"""Finds by rule what a right output cannot rule out: races, stray accesses, and reads of memory that nothing wrote."""
