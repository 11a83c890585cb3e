"""Models in forms that run without this package."""
