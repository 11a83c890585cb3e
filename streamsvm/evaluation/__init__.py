"""How well a fitted model predicts rows, from one pass over them."""
