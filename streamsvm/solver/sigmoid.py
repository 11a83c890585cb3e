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
