"""Compiling with numba, and the cache of machine code."""
