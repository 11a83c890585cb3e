"""Some rows of a source, at a cost of one bit a row."""

from collections.abc import Callable

import numpy as np

from streamsvm.rows.source import spans
from streamsvm.rows.view import Selection, positions

_STEP = 1 << 14


class RowMask:
    """The positions where a mask is true. It can be indexed like the array of them, which is 64 times as large."""

    def __init__(self, mask: np.ndarray) -> None:
        self.bits = np.packbits(mask)
        self.starts = np.cumsum([0, *(np.count_nonzero(mask[start:stop]) for start, stop in spans(len(mask), _STEP))])

    def __len__(self) -> int:
        return int(self.starts[-1])

    def __getitem__(self, selection: Selection) -> np.ndarray:
        """`starts` counts the true positions before each block of the mask, so only some blocks are unpacked."""
        ranks = positions(selection)
        rows, cuts = np.empty(len(ranks), np.int64), np.searchsorted(ranks, self.starts)
        for number in np.flatnonzero(np.diff(cuts)):
            part, first = slice(cuts[number], cuts[number + 1]), number * _STEP
            marked = np.flatnonzero(np.unpackbits(self.bits[first // 8 : (first + _STEP) // 8]))
            rows[part] = first + marked[ranks[part] - self.starts[number]]
        return rows

    def all(self) -> np.ndarray:
        return self[slice(0, len(self))]


def read_at(read: Callable[[int, int], np.ndarray], rows: np.ndarray) -> np.ndarray:
    """The values at increasing positions, from a function that reads ranges."""
    if not len(rows):
        return read(0, 0)
    runs = np.split(rows, np.flatnonzero(np.diff(rows // _STEP)) + 1)
    return np.concatenate([read(int(run[0]), int(run[-1]) + 1)[run - run[0]] for run in runs])
