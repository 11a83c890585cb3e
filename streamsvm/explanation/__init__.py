"""Why a model gives its outputs: each column's share of them, and the training rows that are most alike."""
