"""Text, tables and frames into datasets, on this machine or on the workers of a cluster."""
