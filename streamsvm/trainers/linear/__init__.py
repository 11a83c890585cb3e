"""Linear models on any number of rows."""
