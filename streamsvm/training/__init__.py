"""Warm starts, the exact finish, and the memory plan that sizes them."""
