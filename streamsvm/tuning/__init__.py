"""Cross-validation, grid search and plots."""
