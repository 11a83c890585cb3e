"""Optimisers for rows that are in memory."""
