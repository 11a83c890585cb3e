"""Kernel definitions, and the compiled Gram and kernel-times-vector routines."""
