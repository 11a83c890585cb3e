"""Which of a column's values are marks such as 999999, and between which limits its feature is held.

Both rules look at distinct values. A mark is one of those however many rows have it, and so is the 0 of a column that
is mostly 0.
"""

from dataclasses import replace

import numpy as np

from streamsvm.model.table import TableColumn, TableEncoding
from streamsvm.rows.scaling import differ

_MOST_MARKS, _MARKS_SHARE = 3, 0.05  # of the distinct values, whichever is more
_FEW_VALUES = 16  # so few have no tail
# The shares of the range by which a number may go beyond it. Past a tail there are few rows to be near to.
_MARGIN, _TAIL_MARGIN = 0.25, 0.1
_FAR, _NEAR = 3.5, 2.0  # standard deviations from the mean
_ENOUGH_MARKED = 20  # rows, from which a model can learn what a mark means


@np.errstate(over="ignore")
def fences(values: np.ndarray) -> tuple[float, float]:
    """The bounds beyond which a value is a mark. `values` are distinct and sorted.

    The range starts as the narrowest that leaves out only a few values. It then grows by every value that is within
    twice its width, or within many times its width while it has few values, whose gaps say little.
    """
    values = values[np.r_[True, differ(values[:-1], values[1:])]]
    if (count := len(values)) < 3:
        return -np.inf, np.inf
    size = max(count - max(_MOST_MARKS, int(_MARKS_SHARE * count)), count // 2 + 1)
    first = int(np.argmin(values[size - 1 :] - values[: count - size + 1]))
    inside = values[first : first + size]
    while True:
        reach = (2 + 40 / len(inside)) * (inside[-1] - inside[0])
        low, high = inside[0] - reach, inside[-1] + reach
        if len(grown := values[(values >= low) & (values <= high)]) <= len(inside):
            return float(low), float(high)
        inside = grown


@np.errstate(over="ignore")
def limits(values: np.ndarray, counts: np.ndarray, tail: float) -> tuple[float, float]:
    """The range without a share `tail` of the rows at each end, and with a margin. `values` have no marks."""
    low, high, share = values[0], values[-1], _MARGIN
    if len(values) > _FEW_VALUES:
        weights = counts.clip(max=np.sort(counts)[-2])  # or the commonest value could make a tail of all the others
        inner = np.quantile(values, [tail, 1 - tail], weights=weights, method="inverted_cdf")
        if differ(*inner):
            (low, high), share = inner, _TAIL_MARGIN
    margin = share * (high - low)
    if not 0 < margin < np.inf:
        return float(low), float(high)
    # Round limits mostly stay as they are when a few rows change, so a warm start knows the rows that they hold.
    step = 2.0 ** np.floor(np.log2(margin / 4))
    return float(np.rint((low - margin) / step) * step), float(np.rint((high + margin) / step) * step)


@np.errstate(all="ignore")
def with_stand_ins(column: TableColumn, values: np.ndarray, counts: np.ndarray, n_marked: list[int]) -> TableColumn:
    """A long tail has its limit where hardly a row is. A mark that was held there would be near no support vector, and
    the rest of its row would count for nothing, so a nearer value stands in for it.

    `values` have no marks, and `n_marked` counts the rows that have one below them and above them.
    """
    if column.kind != "number" or column.low is None or column.high is None:
        return column
    deviation = np.sqrt(np.average((values.clip(column.low, column.high) - column.fill) ** 2, weights=counts))
    ends: list[tuple[float, ...]] = []
    for limit, fence, n_rows in zip((column.low, column.high), fences(values), n_marked, strict=True):
        far = np.array([fence, column.fill + np.copysign(_NEAR * deviation, limit - column.fill)])
        if np.abs(far.astype(np.float32) - far).max() < deviation / 100:  # so that float32 rows stay so
            far = far.astype(np.float32)
        is_needed = n_rows < _ENOUGH_MARKED and abs(limit - column.fill) > _FAR * deviation and np.isfinite(far).all()
        ends.append(tuple(far.tolist()) if is_needed else ())
    return replace(column, far_below=ends[0], far_above=ends[1])


def widened(table: TableEncoding) -> TableEncoding:
    """For a model that looks for odd rows, to which a far number must stay far."""

    def wider(column: TableColumn) -> TableColumn:
        if column.kind != "number" or column.low is None or column.high is None:
            return column
        reach = 2 * (column.high - column.low)
        return replace(column, low=column.low - reach, high=column.high + reach, far_below=(), far_above=())

    return replace(table, columns=tuple(map(wider, table.columns)))
