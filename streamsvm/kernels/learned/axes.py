"""Rows as positions along the columns of a table, which is all that a learned metric sees of them."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from streamsvm.compiling.jit import compiled
from streamsvm.rows.block import Block, dense


@dataclass(frozen=True, eq=False)
class Axes:
    """An axis for each numeric feature, and after those one for each category, however many levels it has.

    A number's position is that of its knot, counted from 0. It is linear between the knots, and constant beyond them.
    A category's position is the number of the level whose feature is set, or the number of levels if none is.
    Positions are rounded to float32. Each whole position has a *slot*, and a metric has a value for each slot.
    """

    features: np.ndarray  # for each axis, its feature, or that of its first level
    starts: np.ndarray  # each axis's first slot, and then the number of slots
    knots: np.ndarray  # for each slot of the numeric axes, increasing along each

    @property
    def n_axes(self) -> int:
        return len(self.features)

    @cached_property
    def n_numeric(self) -> int:
        return int(np.searchsorted(self.starts, len(self.knots)))

    @cached_property
    def slot_axes(self) -> np.ndarray:
        return np.repeat(np.arange(self.n_axes), np.diff(self.starts))

    def positions(self, block: Block) -> np.ndarray:
        """[row, axis]"""
        found = np.empty((block.shape[0], self.n_axes), np.float32)
        numbers = np.ascontiguousarray(dense(block[:, self.features[: self.n_numeric]]), np.float64)
        _locate(numbers, self.starts, self.knots, found)
        if self.n_axes > self.n_numeric:
            firsts, n_levels = self.features[self.n_numeric :], np.diff(self.starts[self.n_numeric :]) - 1
            rows, features = block.nonzero()
            category = np.searchsorted(firsts, features, side="right") - 1
            level = features - firsts[category]
            is_set = (category >= 0) & (level < n_levels[category])
            found[:, self.n_numeric :] = n_levels
            found[rows[is_set], self.n_numeric + category[is_set]] = level[is_set]
        return found


@compiled
def _locate(numbers: np.ndarray, starts: np.ndarray, knots: np.ndarray, out: np.ndarray) -> None:
    for row in range(len(numbers)):
        for axis in range(numbers.shape[1]):
            low, high = starts[axis], starts[axis + 1] - 1
            value, count = min(max(numbers[row, axis], knots[low]), knots[high]), high - low
            while count > 1:
                half = count // 2
                low, count = low + half * (knots[low + half] <= value), count - half
            share = (value - knots[low]) / (knots[low + 1] - knots[low]) if count else 0.0
            out[row, axis] = low - starts[axis] + share
