"""What surrounds the staged trainer in an automatic fit: its rivals, the choice among them, and probabilities."""
