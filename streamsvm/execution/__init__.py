"""Runs pure tasks on threads or on Dask."""
