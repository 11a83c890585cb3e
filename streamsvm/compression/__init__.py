"""A fitted model with fewer vectors."""
