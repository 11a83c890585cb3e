"""Rows as positions along the columns of a table, which is all that a learned metric sees of them."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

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
        for axis, values in enumerate(dense(block[:, self.features[: self.n_numeric]]).T):
            knots = self.knots[self.starts[axis] : self.starts[axis + 1]]
            found[:, axis] = np.interp(values, knots, np.arange(len(knots)))
        if self.n_axes > self.n_numeric:
            firsts, n_levels = self.features[self.n_numeric :], np.diff(self.starts[self.n_numeric :]) - 1
            entries = sparse.coo_array(block)
            category = np.searchsorted(firsts, entries.col, side="right") - 1
            level = entries.col - firsts[category]
            is_set = (category >= 0) & (level < n_levels[category]) & (entries.data != 0)
            found[:, self.n_numeric :] = n_levels
            found[entries.row[is_set], self.n_numeric + category[is_set]] = level[is_set]
        return found
