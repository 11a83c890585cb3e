"""The scikit-learn face: parameters, validation and labels."""
