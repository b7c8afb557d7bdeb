"""Runs a shader in NumPy, as a GPU of any subgroup size would, and records every access to memory.

All the threads run in step, one instruction at a time. A value is an array whose last axis is the thread; that axis
has length 1 while all threads hold the same. A struct is a list of such arrays.
"""
