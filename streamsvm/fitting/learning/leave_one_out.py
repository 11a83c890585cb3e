"""The loss that the search descends: that of kernel ridge regression's leave-one-out predictions on some rows.

Ridge regression stands in for the SVM, since it wants much the same gammas, and its loss is smooth in them. With
A = (K + λI)⁻¹, the residual of row i when it is left out is (AY)_i / A_ii (Allen, 1974; Cawley and Talbot, 2007).
So one inverse scores every row, for all classes, and one more matrix product gives the gradient for all features.

Equal rows are merged into one with their mean target, and so left out together.
"""

from typing import NamedTuple

import numpy as np
from scipy import linalg, special

from streamsvm.fitting.learning.family import Family, FamilyGram, Setting
from streamsvm.kernels.blas import serial_blas
from streamsvm.kernels.threads import ThreadGroup
from streamsvm.passes.statistics import row_keys
from streamsvm.problems.labels import Labels
from streamsvm.rows.block import Block

BYTES_A_PAIR = 48  # of rows, for each part of the kernel
_FLOOR = 1e-4  # added to every kernel value, since tiny ones lead to denormal numbers, which are slow
_OUTLIER = 0.5  # in standard deviations of the target, a residual from which the loss grows only linearly


class Point(NamedTuple):
    """The kernel, and the logarithms of two numbers that only the stand-in has."""

    setting: Setting
    ridge: float  # λ, as a share of the mean of K's diagonal
    sharpness: float  # the factor that turns predictions of 0/1 targets into log-odds

    def flat(self) -> np.ndarray:
        return np.concatenate([*map(np.ravel, self.setting), [self.ridge, self.sharpness]])

    def like(self, flat: np.ndarray) -> "Point":
        count = len(self.setting.weights)
        setting = Setting(flat[:count], flat[count : 2 * count], flat[2 * count : -2].reshape(count, -1))
        return Point(setting, *flat[-2:])


def loss_and_gradient(
    threads: ThreadGroup, family: Family, point: Point, block: Block, labels: Labels
) -> tuple[float, np.ndarray]:
    """The weighted sum of the rows' losses, and its flat gradient. Real targets must have been standardised."""
    threads.check()
    y = labels.y
    _, firsts, twins = np.unique(row_keys(block), return_index=True, return_inverse=True)
    if (y == y[0]).all() or len(firsts) < 2:
        return 0.0, np.zeros(len(point.flat()))
    is_class = y.dtype.kind == "i" and y.ndim == 1
    targets = (y[:, None] == np.unique(y) if is_class else y.reshape(len(y), -1)).astype(np.float64)
    means = _sums(targets, twins) / np.bincount(twins)[:, None]
    with serial_blas():
        gram = FamilyGram(family, point.setting, block[firsts])
        matrix = gram.total()
        unit = float(np.abs(matrix.diagonal()).mean()) or 1.0
        inverse, ridge = _inverse(np.divide(matrix, unit, out=matrix), np.exp(point.ridge))
        diagonal = inverse.diagonal()[:, None].astype(np.float64)
        coefficients = inverse @ (means - means.mean(axis=0)).astype(np.float32)
        residuals = coefficients / diagonal
        losses, slopes, by_sharpness = _losses(
            y, targets, targets - (means - residuals)[twins], np.exp(point.sharpness)
        )
        slopes = _sums(slopes * labels.weight[:, None], twins) / diagonal
        by_entry = (inverse * (slopes * residuals).sum(axis=1).astype(np.float32)) @ inverse
        across = (inverse @ slopes.astype(np.float32)) @ coefficients.T
        by_entry -= (across + across.T) / 2
        by_ridge = ridge * float(by_entry.trace())
        np.fill_diagonal(by_entry, by_entry.diagonal() + by_ridge / len(firsts))  # `unit` follows K, and so does λ
        setting = Setting(*(part / unit for part in gram.gradient(by_entry)))
    return float(labels.weight @ losses), Point(setting, by_ridge, labels.weight @ by_sharpness).flat()


def _sums(values: np.ndarray, groups: np.ndarray) -> np.ndarray:
    sums = np.zeros((groups.max() + 1, values.shape[1]))
    np.add.at(sums, groups, values)
    return sums


def _inverse(gram: np.ndarray, ridge: float) -> tuple[np.ndarray, float]:
    """(K + λI)⁻¹ in float32, and λ, which is raised if K is indefinite."""
    while True:
        matrix = gram.astype(np.float32)
        matrix += _FLOOR
        np.fill_diagonal(matrix, matrix.diagonal() + ridge)
        factor, failure = linalg.lapack.spotrf(matrix.T, lower=True, overwrite_a=True)
        if not failure:
            lower = linalg.lapack.spotri(factor, lower=True, overwrite_c=True)[0]
            inverse = lower + lower.T
            np.fill_diagonal(inverse, lower.diagonal())
            return inverse, ridge
        ridge *= 4


def _losses(y: np.ndarray, targets: np.ndarray, residuals: np.ndarray, sharpness: float) -> tuple[np.ndarray, ...]:
    """Each row's loss, its derivatives by the residuals, and its derivative by the logarithm of the sharpness."""
    if y.dtype.kind == "f":
        sizes = np.hypot(residuals, _OUTLIER)
        return sizes[:, 0] - _OUTLIER, residuals / sizes, np.zeros(len(y))
    odds = sharpness * (targets - residuals - 0.5)
    if y.ndim == 1:
        losses, chances = special.logsumexp(odds, axis=1), special.softmax(odds, axis=1)
    else:
        losses, chances = np.logaddexp(0, odds).sum(axis=1), special.expit(odds)
    errors = chances - targets
    return losses - (targets * odds).sum(axis=1), -sharpness * errors, (errors * odds).sum(axis=1)
