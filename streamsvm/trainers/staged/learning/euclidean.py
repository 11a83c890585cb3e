"""Learn a warp for each column, and a projection of them all.

The projection may start from the mean outer product of a fitted function's gradients, as in a recursive feature
machine (Radhakrishnan, Beaglehole, Pandit and Belkin, 2022).
"""

from collections.abc import Iterator
from functools import reduce

import numpy as np
from scipy.linalg import eigh

from streamsvm.kernels.learned.metrics import Euclidean, Points, level_slots, warped
from streamsvm.kernels.learned.tiles import gram
from streamsvm.solver.ridge.whole import solve_whole
from streamsvm.trainers.staged.examples import Examples
from streamsvm.trainers.staged.learning.batches import Batches
from streamsvm.trainers.staged.learning.descent import CONSTANT, LeaveOneOut, descend
from streamsvm.trainers.staged.learning.slopes import Role, Slopes
from streamsvm.trainers.staged.plan import MOST_COORDINATES

_LINEAR_SHARE, _FIRST_RIDGE, _FIRST_SOFTNESS = 0.7, 0.1, 0.1
_LEAST_LEVEL_ROWS, _LEVEL_LENGTH = 10, 1.5  # rarer levels are all at the origin
_MOST_DIRECTIONS, _LEAST_DIRECTION = 64, 0.01  # of the longest
_MOST_OUTPUTS = 32  # whose gradients are taken; more are mixed at random


def learned_euclidean(batches: Batches, sample: Examples, loss: LeaveOneOut) -> tuple[Euclidean, float]:
    """The metric and its ridge."""
    axes, slopes = batches.axes, Slopes(batches.axes, sample.positions, _LINEAR_SHARE)
    n_slopes, n_numeric, counts = len(slopes.roles), axes.n_numeric, slopes.counts[slopes.n_knots :]
    n_levels = min(max(int(np.sum(counts >= _LEAST_LEVEL_ROWS)), int(not n_numeric)), batches.plan.n_levels)
    levels, n_features = np.sort(np.argsort(-counts, kind="stable")[:n_levels]), n_numeric + n_levels
    lines = np.full(len(counts), n_features)
    lines[levels] = n_numeric + np.arange(n_levels)

    def level_lengths(lengths: np.ndarray) -> np.ndarray:
        return _LEVEL_LENGTH * lengths[slopes.n_knots + levels]

    def features(positions: np.ndarray, lengths: np.ndarray) -> np.ndarray:
        found, own = np.zeros((len(positions), n_features + 1), np.float32), lines[level_slots(axes, positions)]
        found[:, :n_numeric] = warped(axes, slopes.warp(lengths), positions, np.float32)
        np.put_along_axis(found, own, np.append(level_lengths(lengths), 0)[own - n_numeric], axis=1)
        return found[:, :-1]

    few = sample.subset(slice(batches.plan.gradient_rows))
    first = _first_projection(batches, features(few.positions, slopes.lengths(np.zeros(n_slopes))), few)
    unit, n_coordinates = np.sqrt(np.mean(first**2)), first.shape[1]
    roles = np.r_[slopes.roles, [Role.SPREAD] * n_coordinates, np.full(first.size, Role.ROTATION)]
    roles = np.append(roles, [Role.SOFTNESS, Role.RIDGE]).astype(np.int64)
    start = np.append(np.zeros(len(roles) - 2), np.log([_FIRST_SOFTNESS, _FIRST_RIDGE]))

    def parts(parameters: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray, float]:
        spreads, rotation = np.split(parameters[n_slopes:-2], [n_coordinates])
        stretched = first * np.exp(spreads)
        projection = stretched + unit * rotation.reshape(first.shape)
        return slopes.lengths(parameters[:n_slopes]), stretched, projection, float(np.exp(parameters[-2]))

    def metric_of(parameters: np.ndarray) -> Euclidean:
        lengths, _, projection, softness = parts(parameters)
        projection = projection * np.append(np.ones(n_numeric), level_lengths(lengths))[:, None]
        return Euclidean(slopes.warp(lengths), lines, np.vstack([projection, np.zeros(n_coordinates)]), softness)

    def gradient(parameters: np.ndarray, step: int) -> np.ndarray:
        lengths, stretched, projection, softness = parts(parameters)
        batch, projection = batches.at(step, lambda: metric_of(parameters)), projection.astype(np.float32)
        points = (rows := features(batch.positions, lengths)) @ projection
        matrix = gram(Points(points, n_coordinates, softness))
        pulls, by_log_ridge = loss.slope(matrix, batch, float(np.exp(parameters[-1])))
        total = pulls.sum()
        pulls /= _roots(matrix, softness)
        by_point = 2 * ((sums := pulls.sum(axis=1))[:, None] * points - pulls @ points)
        by_feature, by_projection = by_point @ projection.T, rows.T @ by_point
        by_log_radius = np.bincount(levels, (by_feature * rows)[:, n_numeric:].sum(axis=0), len(counts))
        by_slope = slopes.gradient(lengths, batch.positions, by_feature[:, :n_numeric], by_log_radius)
        by_spread, by_log_softness = (by_projection * stretched).sum(axis=0), softness * (softness * sums.sum() - total)
        return np.concatenate([by_slope, by_spread, unit * by_projection.ravel(), [by_log_softness, by_log_ridge]])

    best = descend(gradient, start, roles, batches.family, len(batches.examples))
    return metric_of(best), float(np.exp(best[-1]))


def _roots(matrix: np.ndarray, softness: float) -> np.ndarray:
    """√(softness² + squared distance), from the kernel's values."""
    logs = np.log(matrix)
    return np.subtract(np.float32(softness), logs, out=logs)


def _first_projection(batches: Batches, features: np.ndarray, sample: Examples) -> np.ndarray:
    """Under it, two rows are about 1 apart."""
    n_features, targets = features.shape[1], sample.targets - sample.targets.mean(axis=0)
    if targets.shape[1] > _MOST_OUTPUTS:
        targets = targets @ batches.random.standard_normal((targets.shape[1], _MOST_OUTPUTS), np.float32)
    projection, points = None, features
    for _ in range(max(batches.family.gradient_rounds, n_features > MOST_COORDINATES)):
        gradients = _gradients(batches, points / _spread(points), targets, sample.weights)
        basis, lengths = _leading_directions(gradients)
        if not lengths[0] > 0:
            break
        projection = basis if projection is None else projection @ basis
        if projection is not basis:  # the gradients were by the points, and are wanted by the features
            basis, lengths, _ = np.linalg.svd(projection * lengths, full_matrices=False)
        projection = (basis * lengths)[:, lengths >= _LEAST_DIRECTION * lengths[0]] / lengths[0]
        points = features @ projection.astype(np.float32)
    projection = np.eye(n_features, min(n_features, MOST_COORDINATES)) if projection is None else projection
    return projection / _spread(points)


def _spread(points: np.ndarray) -> float:
    return float(np.sqrt(2 * points.var(axis=0).sum())) or 1.0


def _gradients(batches: Batches, values: np.ndarray, targets: np.ndarray, weights: np.ndarray) -> Iterator[np.ndarray]:
    """For each output of a fit to these points, its gradient at each of them."""
    points = Points(values, values.shape[1], _FIRST_SOFTNESS)
    coefficients, _ = solve_whole(batches.threads, points, targets, _FIRST_RIDGE / weights, len(values), CONSTANT)
    pulls = gram(points)
    pulls /= _roots(pulls, _FIRST_SOFTNESS)
    for own in coefficients.T:
        batches.threads.check()
        yield (pulls @ own)[:, None] * values - pulls @ (own[:, None] * values)


def _leading_directions(gradients: Iterator[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """The leading eigenvectors of their outer product, and the roots of the eigenvalues."""
    product = reduce(np.add, (one.T @ one for one in gradients))
    values, vectors = eigh(product, subset_by_index=[max(len(product) - _MOST_DIRECTIONS, 0), len(product) - 1])
    return vectors[:, ::-1].astype(np.float64), np.sqrt(values[::-1].clip(0))
