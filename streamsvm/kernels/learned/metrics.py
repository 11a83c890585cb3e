"""The metrics. Each kernel is exp(-distance), and is positive semidefinite."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from streamsvm.compiling.jit import compiled
from streamsvm.kernels.learned.axes import Axes


class Points(NamedTuple):
    """Rows as one metric measures them. A row has its coordinates, then its levels, then the radius of each level.

    If `softness` is negative, distance = Σ |x - z| over the coordinates + Σ (both radii) over the levels that differ.
    Otherwise there are no levels, and distance = √(softness² + Σ (x - z)²) - softness.
    """

    values: np.ndarray  # [row, entry], C-ordered, in float32 or float64
    n_coordinates: int
    softness: float

    def subset(self, index: np.ndarray | slice) -> "Points":
        return self._replace(values=self.values[index])


@dataclass(frozen=True, eq=False)
class Manhattan:
    """Each axis is warped by itself. Two levels of a category are also apart by the sum of their radii."""

    warp: np.ndarray  # the coordinate at each slot, and linear between them
    radii: np.ndarray  # for each slot of the categories

    def points(self, axes: Axes, positions: np.ndarray, dtype: type = np.float32) -> Points:
        levels = positions[:, axes.n_numeric :]
        values: np.ndarray = np.empty((len(positions), axes.n_axes + 2 * levels.shape[1]), dtype)
        _interpolate(positions, axes.starts, self.warp, axes.n_axes, values)
        if levels.shape[1]:
            values[:, axes.n_axes : -levels.shape[1]] = levels
            values[:, -levels.shape[1] :] = self.radii[level_slots(axes, positions)]
        return Points(values, axes.n_axes, -1.0)


@dataclass(frozen=True, eq=False)
class Euclidean:
    """The warped numbers and the commoner levels are projected, so that distance can follow any direction."""

    warp: np.ndarray  # for each slot of the numeric axes
    lines: np.ndarray  # for each slot of the categories, its line of the projection; the last line is zeros
    projection: np.ndarray  # [numeric axis or level, coordinate]
    softness: float  # 0 gives the Laplace kernel, and much more a Gaussian one

    def points(self, axes: Axes, positions: np.ndarray, dtype: type = np.float32) -> Points:
        projection: np.ndarray = np.ascontiguousarray(self.projection, dtype)
        values = warped(axes, self.warp, positions, dtype) @ projection[: axes.n_numeric]
        _add_lines(np.ascontiguousarray(self.lines[level_slots(axes, positions)]), projection, values)
        return Points(values, values.shape[1], self.softness)


Metric = Manhattan | Euclidean


def warped(axes: Axes, warp: np.ndarray, positions: np.ndarray, dtype: type) -> np.ndarray:
    """[row, numeric axis]"""
    numbers: np.ndarray = np.empty((len(positions), axes.n_numeric), dtype)
    _interpolate(positions, axes.starts, warp, axes.n_numeric, numbers)
    return numbers


def level_slots(axes: Axes, positions: np.ndarray) -> np.ndarray:
    """[row, category]: the slots of the rows' levels, counted from the first category's."""
    return positions[:, axes.n_numeric :].astype(np.int64) + (axes.starts[axes.n_numeric : -1] - len(axes.knots))


@compiled
def _add_lines(lines: np.ndarray, projection: np.ndarray, out: np.ndarray) -> None:
    for row in range(len(out)):
        for line in lines[row]:
            for at in range(out.shape[1]):
                out[row, at] += projection[line, at]


@compiled
def _interpolate(positions: np.ndarray, starts: np.ndarray, warp: np.ndarray, n_axes: int, out: np.ndarray) -> None:
    for row in range(len(positions)):
        for axis in range(n_axes):
            position = np.float64(positions[row, axis])
            whole = int(position)
            slot = np.uint64(starts[axis] + whole)
            following = slot + np.uint64(position > whole)
            out[row, axis] = warp[slot] + (position - whole) * (warp[following] - warp[slot])
