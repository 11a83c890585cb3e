"""Kernel ridge regression in float32, with exact leave-one-out residuals."""
