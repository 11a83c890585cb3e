"""Warm starts, each of which leaves feasible coefficients for the finish."""
