"""Platt's (1999) sigmoid, by the Newton method with backtracking of Lin, Lin and Weng (2007), for many problems.

minimise   Σ weight × (t z + log(1 + exp(-z))),   z = A × value + B

The targets t are 1 and 0, moved inward by one imagined row of each class, so that the optimum is finite.
"""

from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np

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

    def only(self, is_kept: np.ndarray) -> "Scored":
        """The runs of the marked problems."""
        if (runs := is_kept[self.numbers]).all():
            return self
        entries = runs.repeat(self.sizes)
        return Scored(self.numbers[runs], self.sizes[runs], self.values[entries], self.weights[entries])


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
            if len((block := block.only(is_wanted)).numbers):
                own = block.numbers
                found[:, own] += _terms(block, points[:, own], targets[:, own]) / units[own]
        return found

    return _newton(derivatives, np.array([np.zeros(count), np.log((negatives + 1) / (positives + 1))])).T.copy()


def _terms(block: Scored, points: np.ndarray, targets: np.ndarray) -> np.ndarray:
    (A, B), values, weights = points.repeat(block.sizes, axis=1), block.values, np.abs(block.weights)
    z, target = A * values + B, np.where(block.weights > 0, *targets.repeat(block.sizes, axis=1))
    small = np.exp(-np.abs(z))
    probability = np.where(z > 0, small, 1) / (1 + small)
    slope, curvature = weights * (target - probability), weights * probability * (1 - probability)
    loss = weights * (target * z + np.log1p(small) - np.minimum(z, 0))
    return block.sums(loss, slope * values, slope, curvature * values * values, curvature * values, curvature)


def _newton(derivatives: Callable[[np.ndarray, np.ndarray], np.ndarray], points: np.ndarray) -> np.ndarray:
    """In each pass, a problem either takes a step or halves it."""
    lengths = np.ones(points.shape[1])
    at = derivatives(points, lengths > 0)
    for _ in range(_MOST_PASSES):
        loss, g1, g2, h11, h12, h22 = at
        if not (is_open := (np.abs(at[1:3]).max(axis=0) >= _GRADIENT_TOL) & (lengths > _SHORTEST_STEP)).any():
            break
        h11, h22 = (one * (1 + _RELATIVE_RIDGE) + _RIDGE for one in (h11, h22))
        steps = np.array([h12 * g2 - h22 * g1, h12 * g1 - h11 * g2]) * (lengths / (h11 * h22 - h12 * h12))
        trial = derivatives(points + steps, is_open)
        is_better = is_open & (trial[0] < loss + 1e-4 * (g1 * steps[0] + g2 * steps[1]))
        points, at = np.where(is_better, points + steps, points), np.where(is_better, trial, at)
        lengths = np.where(is_better, 1, lengths / 2)
    return points
