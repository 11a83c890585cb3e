"""What takes over when SMO or coordinate descent stalls: an interior-point method on explicit features."""
