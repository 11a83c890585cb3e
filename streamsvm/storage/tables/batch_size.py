"""How much of a table is read at a time."""

from collections.abc import Sized

from streamsvm.budget import require

_SHARE = 1 / 256  # of the budget; a batch grows many times over on its way to features
_LEAST_BYTES, MOST_BYTES = 1 << 18, 1 << 21
_COLUMN_BYTES = 5000  # the objects that describe one column, in the batches that are alive at once


def batch_bytes(budget: int, columns: Sized) -> int:
    """Each column of each batch takes some time, so a wide table gets as many rows as the budget allows."""
    return int(max(min(_SHARE * budget, max(MOST_BYTES, 1000 * len(columns))), _LEAST_BYTES))


def require_room_for_columns(n_columns: int, budget: int) -> None:
    if n_columns > 1000:
        require(budget, n_columns * _COLUMN_BYTES, f"a table of {n_columns:,} columns")
