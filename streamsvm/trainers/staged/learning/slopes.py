"""The lengths of a warp's pieces and the radii of its levels, as functions of the parameters that are learned."""

from enum import IntEnum

import numpy as np
from scipy import sparse

from streamsvm.kernels.learned.axes import Axes


class Role(IntEnum):
    """What a parameter does. Those of one role share a prior and a rate of learning."""

    SCALE = 0  # of all distances
    COLUMN = 1
    QUARTER = 2  # of a column's pieces
    SIXTEENTH = 3
    PIECE = 4
    RADIUS = 5
    SPREAD = 6  # of a category's levels along a line, or of a projected coordinate
    PLACE = 7  # of one level on that line
    ROTATION = 8
    SOFTNESS = 9
    RIDGE = 10


_FLAG_LENGTH, _RADIUS = 1.7, 0.6  # in standard deviations of a number


class Slopes:
    """A slot's length is that of the piece before its knot, or its level's radius. A first knot's is 0.

    Its logarithm is a sum of parameters from coarse to fine, so that the prior shrinks a piece toward its
    neighbours, those toward their column, and the columns toward each other.
    """

    def __init__(self, axes: Axes, positions: np.ndarray, linear_share: float) -> None:
        """At the start, a warp has `linear_share` of the robustly scaled value, and the rest of its rank."""
        self.axes, self.n_knots, n_slots = axes, len(axes.knots), int(axes.starts[-1])
        nearest = np.rint(positions).astype(np.int64) + axes.starts[:-1]
        self.counts = np.bincount(nearest.ravel(), minlength=n_slots).astype(np.float64)
        self._shares, self._start = self.counts / len(positions), np.full(n_slots, _RADIUS)
        roles = [Role.SCALE, *[Role.COLUMN] * axes.n_axes]
        slots, parameters = [np.arange(n_slots)] * 2, [np.zeros(n_slots, np.int64), 1 + axes.slot_axes]
        for first, stop in zip(axes.starts[: axes.n_numeric], axes.starts[1:], strict=False):
            lengths = _first_lengths(axes.knots[first:stop], self._shares[first:stop], linear_share)
            self._start[first:stop], n_groups, ranks = np.append(0, lengths), 1, np.arange(len(lengths))
            middles = (np.cumsum(lengths) - lengths / 2) / lengths.sum() + (ranks + 0.5) / len(lengths)
            for role, marks in ((Role.QUARTER, 2 * middles), (Role.SIXTEENTH, 8 * middles), (Role.PIECE, ranks)):
                groups = np.append(0, np.cumsum(np.diff(marks.astype(np.int64)) > 0))
                if groups[-1] + 1 > n_groups:
                    slots.append(np.arange(first + 1, stop))
                    parameters.append(len(roles) + groups)
                    roles += [role] * (n_groups := groups[-1] + 1)
        slots.append(levels := np.arange(self.n_knots, n_slots))
        parameters.append(len(roles) + np.arange(len(levels)))
        self.roles = np.append(roles, np.full(len(levels), Role.RADIUS))
        entries = np.concatenate(slots), np.concatenate(parameters)
        self._design = sparse.csr_array((np.ones(len(entries[0])), entries), (n_slots, len(self.roles)))
        self._transposed, self._knot_axes = self._design.T.tocsr(), axes.slot_axes[: self.n_knots]

    def lengths(self, parameters: np.ndarray) -> np.ndarray:
        return self._start * np.exp(self._design @ parameters)

    def warp(self, lengths: np.ndarray) -> np.ndarray:
        """Each numeric axis is centred, since float32 loses digits to an offset."""
        totals = np.cumsum(lengths[: self.n_knots])
        return totals - np.bincount(self._knot_axes, totals * self._shares[: self.n_knots])[self._knot_axes]

    def gradient(
        self, lengths: np.ndarray, positions: np.ndarray, by_number: np.ndarray, by_log_radius: np.ndarray
    ) -> np.ndarray:
        """By the parameters, from the gradient by the rows' warped numbers and by the logarithm of each radius."""
        axes, n_knots = self.axes, self.n_knots
        whole = positions[:, : axes.n_numeric].astype(np.int64)
        slots, beyond = (whole + axes.starts[: axes.n_numeric]).ravel(), positions[:, : axes.n_numeric] - whole
        upper = np.bincount(slots, (by_number * beyond).ravel(), n_knots)
        totals = np.cumsum(by_knot := np.bincount(slots, by_number.ravel(), n_knots))
        by_length = totals[axes.starts[self._knot_axes + 1] - 1] - totals + by_knot + np.roll(upper, 1)
        return self._transposed @ np.append(by_length * lengths[:n_knots], by_log_radius)


def _first_lengths(knots: np.ndarray, shares: np.ndarray, linear_share: float) -> np.ndarray:
    if len(knots) == 2:
        return np.array([_FLAG_LENGTH])
    values, ranks = knots / np.abs(knots).max(), np.cumsum(shares) - shares / 2
    low, median, high = np.interp([0.1, 0.5, 0.9], ranks, values)
    deviation = max((high - low) / 2.56, 0.3 * np.sqrt(shares @ (values - shares @ values) ** 2), 1e-17)
    scaled = (values - median) / deviation
    by_rank = np.sqrt(12) * (0.6 * np.diff(ranks) + 0.4 / len(knots))
    return (1 - linear_share) * by_rank + linear_share * np.diff(scaled / np.sqrt(1 + (scaled / 3) ** 2)).clip(0)
