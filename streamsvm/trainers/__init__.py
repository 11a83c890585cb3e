"""The ways to solve a formulation, behind the protocol of `trainer.py`."""
