"""How much of a table is read at a time."""

from streamsvm.budget import require

WIDE = 1000  # columns
MOST_BYTES = 1 << 21
LIST_VALUE_BYTES = 4  # as a feature, however few it takes in its file
_SHARE, _LEAST_BYTES = 1 / 256, 1 << 18  # of the budget; a batch grows many times over on its way to features
_WIDE_ROWS, _WIDE_VALUE_BYTES = 1000, 256


def batch_bytes(budget: int, n_columns: int, value_bytes: int) -> int:
    """Each column of each batch takes some time, so a wide table gets as many rows as the budget allows."""
    usual = min(max(_SHARE * budget, _LEAST_BYTES), MOST_BYTES)
    n_values = min(_WIDE_ROWS * n_columns, budget / _WIDE_VALUE_BYTES) if n_columns > WIDE else 0
    return int(max(usual, n_values * value_bytes))


def require_room_for_columns(n_columns: int, column_bytes: int, budget: int) -> None:
    """`column_bytes` is for the objects that describe one column, in all the batches that are alive at once."""
    if n_columns > WIDE:
        require(budget, n_columns * column_bytes, f"a table of {n_columns:,} columns")
