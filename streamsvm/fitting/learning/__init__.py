"""gamma="learn": a gamma for each feature, and the weights of a sum of kernels, learned from the rows."""
