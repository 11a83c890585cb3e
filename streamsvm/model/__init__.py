"""The fitted decision function and its report, as plain data."""
