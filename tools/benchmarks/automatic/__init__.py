"""The automatic model beside boosted trees, and beside our exact models."""
