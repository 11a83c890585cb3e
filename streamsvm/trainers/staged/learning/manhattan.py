"""Learn a warp for each column, and for each level of a category a radius and a place on a line."""

import numpy as np

from streamsvm.kernels.learned.axes import Axes
from streamsvm.kernels.learned.metrics import Manhattan, level_slots
from streamsvm.kernels.learned.tiles import gram, manhattan_gradient
from streamsvm.trainers.staged.examples import Examples
from streamsvm.trainers.staged.learning.batches import Batches
from streamsvm.trainers.staged.learning.descent import LeaveOneOut, descend
from streamsvm.trainers.staged.learning.slopes import Role, Slopes

_LINEAR_SHARE, _FIRST_RIDGE = 0.3, 0.2
_LEAST_PLACED = 20  # rows of a level; the mean target of fewer would give each one's own label away


def learned_manhattan(batches: Batches, sample: Examples, loss: LeaveOneOut) -> tuple[Manhattan, float]:
    """The metric and its ridge."""
    axes, slopes = batches.axes, Slopes(batches.axes, sample.positions, _LINEAR_SHARE)
    n_slopes, n_numeric, counts = len(slopes.roles), axes.n_numeric, slopes.counts[slopes.n_knots :]
    categories, n_categories = axes.slot_axes[slopes.n_knots :] - n_numeric, axes.n_axes - n_numeric
    is_placed, columns = counts >= _LEAST_PLACED, slice(1 + n_numeric, 1 + axes.n_axes)
    roles = np.r_[slopes.roles, [Role.SPREAD] * n_categories, [Role.PLACE] * len(counts), Role.RIDGE].astype(np.int64)
    start, spreads, places = np.zeros(len(roles)), roles == Role.SPREAD, roles == Role.PLACE
    start[0], start[-1] = np.log(batches.family.zoom / axes.n_axes), np.log(_FIRST_RIDGE)
    start[places] = _first_places(axes, sample, counts * is_placed, categories)

    def parts(parameters: np.ndarray) -> tuple[Manhattan, np.ndarray, np.ndarray]:
        lengths = slopes.lengths(parameters[:n_slopes])
        scales = np.exp(parameters[0] + parameters[columns] + parameters[spreads])[categories] * is_placed
        warp = np.append(slopes.warp(lengths), scales * parameters[places])
        return Manhattan(warp, lengths[slopes.n_knots :]), lengths, scales

    def gradient(parameters: np.ndarray, step: int) -> np.ndarray:
        metric, lengths, scales = parts(parameters)
        batch = batches.at(step, lambda: metric)
        points, levels = metric.points(axes, batch.positions), level_slots(axes, batch.positions).ravel()
        by_distance, by_log_ridge = loss.slope(gram(points), batch, float(np.exp(parameters[-1])))
        by_number, *others = np.split(manhattan_gradient(points, by_distance), [n_numeric, axes.n_axes], axis=1)
        by_place, by_radius = (np.bincount(levels, own.ravel(), len(counts)) for own in others)
        by_slope = slopes.gradient(lengths, batch.positions, by_number, by_radius * metric.radii)
        by_spread = np.bincount(categories, by_place * metric.warp[slopes.n_knots :], n_categories)
        by_slope[0] += by_spread.sum()
        by_slope[columns] += by_spread
        return np.concatenate([by_slope, by_spread, by_place * scales, [by_log_ridge]])

    best = descend(gradient, start, roles, batches.family, len(batches.examples))
    return parts(best)[0], float(np.exp(best[-1]))


def _first_places(axes: Axes, sample: Examples, counts: np.ndarray, categories: np.ndarray) -> np.ndarray:
    """The levels' shrunken means of the targets' leading direction, with a standard deviation of ½ in a category."""
    targets = sample.targets - sample.targets.mean(axis=0)
    leading = targets[:, (targets**2).sum(axis=0).argmax()]
    for _ in range(10):
        leading = targets @ (leading @ targets)
        leading /= np.abs(leading).max() or 1
    levels = level_slots(axes, sample.positions)
    means = np.bincount(levels.ravel(), leading.repeat(levels.shape[1]), len(counts)) / (counts + _LEAST_PLACED)
    deviations = np.sqrt(np.bincount(categories, counts * means**2) / len(targets))
    return np.where(counts > 0, means / (2 * deviations[categories] + 1e-12), 0)
