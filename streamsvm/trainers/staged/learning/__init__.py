"""Learning a metric, by gradient descent on the leave-one-out error of small batches."""
