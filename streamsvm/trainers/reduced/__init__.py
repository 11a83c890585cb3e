"""Kernel models on a small basis of vectors, trained in the primal over all the rows."""
