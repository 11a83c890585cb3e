"""Platt's (1999) sigmoid, by the Newton method with backtracking of Lin, Lin and Weng (2007), for many problems.

minimise   Σ weight × (t z + log(1 + exp(-z))),   z = A × value + B

The targets t are 1 and 0, moved inward by one imagined row of each class, so that the optimum is finite.
"""

import math
from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np

from streamsvm.compiling.jit import compiled

_MOST_PASSES = 200
_RIDGE, _RELATIVE_RIDGE = 1e-12, 1e-11  # the Hessian is singular if all the values are equal
_GRADIENT_TOL = 1e-5
_SHORTEST_STEP = 1e-10


class Scored(NamedTuple):
    """A block of entries, in runs that each belong to another problem."""

    numbers: np.ndarray  # the problem of each run
    sizes: np.ndarray  # of the runs, none of which is empty
    values: np.ndarray  # the decision value of each entry
    weights: np.ndarray  # signed by class

    def sums(self, *terms: np.ndarray) -> np.ndarray:
        """[term, run]"""
        starts = np.cumsum(self.sizes) - self.sizes
        return np.array([np.add.reduceat(term, starts) for term in terms])


Blocks = Callable[[], Iterable[Scored]]  # anew on each call


def fit_sigmoids(blocks: Blocks, count: int) -> np.ndarray:
    """[problem, (A, B)], with P(positive) = 1 / (1 + exp(A × value + B)). Only the weights' ratios count."""
    totals = np.zeros((3, count))
    for block in blocks():
        totals[0, block.numbers] += block.sizes
        totals[1:, block.numbers] += block.sums(np.maximum(block.weights, 0), np.maximum(-block.weights, 0))
    units = np.divide(totals[1] + totals[2], totals[0], out=np.ones(count), where=totals[0] > 0)
    positives, negatives = totals[1:] / units
    targets = np.array([(positives + 1) / (positives + 2), 1 / (negatives + 2)])

    def derivatives(points: np.ndarray, is_wanted: np.ndarray) -> np.ndarray:
        """[(the loss, its two derivatives, and its three second ones), problem]"""
        found = np.zeros((6, count))
        for block in blocks():
            _add_terms(block, points, targets, is_wanted, found)
        return found / units

    return _newton(derivatives, np.array([np.zeros(count), np.log((negatives + 1) / (positives + 1))])).T.copy()


@compiled
def _add_terms(block: Scored, points: np.ndarray, targets: np.ndarray, is_wanted: np.ndarray, sums: np.ndarray) -> None:
    stop = 0
    for run in range(len(block.sizes)):
        number, start, stop = block.numbers[run], stop, stop + block.sizes[run]
        if not is_wanted[number]:
            continue
        loss = g1 = g2 = h11 = h12 = h22 = 0.0
        for entry in range(start, stop):
            value, weight = block.values[entry], abs(block.weights[entry])
            z, target = points[0, number] * value + points[1, number], targets[int(block.weights[entry] <= 0), number]
            small = math.exp(-abs(z))
            probability = (small if z > 0 else 1.0) / (1 + small)
            slope, curvature = weight * (target - probability), weight * probability * (1 - probability)
            loss += weight * (target * z + math.log1p(small) - (0.0 if z > 0 else z))
            g1, g2 = g1 + slope * value, g2 + slope
            h11, h12, h22 = h11 + curvature * value * value, h12 + curvature * value, h22 + curvature
        for term, total in enumerate((loss, g1, g2, h11, h12, h22)):
            sums[term, number] += total


def _newton(derivatives: Callable[[np.ndarray, np.ndarray], np.ndarray], points: np.ndarray) -> np.ndarray:
    """In each pass, a problem either takes a step or halves it."""
    lengths, is_open, trial = np.ones(points.shape[1]), np.ones(points.shape[1], bool), points.copy()
    at = np.zeros((6, points.shape[1]))
    for number in range(_MOST_PASSES):
        if not _step(points, at, trial, derivatives(trial, is_open), lengths, is_open, number == 0):
            break
    return points


@compiled
def _step(
    points: np.ndarray,
    at: np.ndarray,
    trial: np.ndarray,
    at_trial: np.ndarray,
    lengths: np.ndarray,
    is_open: np.ndarray,
    is_first: bool,
) -> bool:
    """Accept or refuse each open problem's trial point, and set its next. Returns whether any is still open."""
    n_open = 0
    for k in range(len(lengths)):
        if not is_open[k]:
            continue
        slope = at[1, k] * (trial[0, k] - points[0, k]) + at[2, k] * (trial[1, k] - points[1, k])
        lengths[k] /= 2
        if is_first or at_trial[0, k] < at[0, k] + 1e-4 * slope:
            points[0, k], points[1, k], lengths[k] = trial[0, k], trial[1, k], 1.0
            for term in range(6):
                at[term, k] = at_trial[term, k]
        g1, g2, h12 = at[1, k], at[2, k], at[4, k]
        h11, h22 = at[3, k] * (1 + _RELATIVE_RIDGE) + _RIDGE, at[5, k] * (1 + _RELATIVE_RIDGE) + _RIDGE
        scale = lengths[k] / (h11 * h22 - h12 * h12)
        trial[0, k] = points[0, k] + (h12 * g2 - h22 * g1) * scale
        trial[1, k] = points[1, k] + (h12 * g1 - h11 * g2) * scale
        is_open[k] = max(abs(g1), abs(g2)) >= _GRADIENT_TOL and lengths[k] > _SHORTEST_STEP
        n_open += is_open[k]
    return n_open > 0
