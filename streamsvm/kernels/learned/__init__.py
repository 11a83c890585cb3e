"""The two Laplace kernels of the automatic model, whose metrics are learned."""
