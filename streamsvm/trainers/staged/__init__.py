"""The automatic model: a sum of least-squares kernel models, each with a learned metric. See docs/automatic.md."""
