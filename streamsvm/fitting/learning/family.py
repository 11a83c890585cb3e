"""The kernels among which learning chooses, and the gradient of a function of their Gram matrix."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from streamsvm.kernels import RBF, Kernel, Sum
from streamsvm.kernels.threads import ThreadGroup
from streamsvm.rows.block import Block, dense
from streamsvm.rows.scaling import Scaling

MOST_FEATURES = 2000  # with more, an RBF kernel gets one gamma
_DIFFERENCE = 1e-4  # in the logarithm of gamma, for the derivative of a kernel that is not RBF


class Setting(NamedTuple):
    """The logarithms of a kernel's parameters. Part p has the gamma exp(levels[p] + offsets[p, j]) for feature j."""

    weights: np.ndarray
    levels: np.ndarray
    offsets: np.ndarray

    def widened(self, factor: float) -> "Setting":
        """With every gamma divided by the factor."""
        return self._replace(levels=self.levels - np.log(factor))


@dataclass(frozen=True)
class Family:
    """The user's kernel, with whatever it leaves open. Its *parts* are those of a sum, or else the kernel itself."""

    kernel: Kernel
    scaling: Scaling | None
    n_features: int

    @property
    def parts(self) -> tuple[Kernel, ...]:
        return self.kernel.parts if isinstance(self.kernel, Sum) else (self.kernel,)

    @property
    def by_feature(self) -> list[bool]:
        """For each part, whether it gets a gamma for each feature."""
        return [type(part) is RBF and part.needs_gamma and 1 < self.n_features <= MOST_FEATURES for part in self.parts]

    @property
    def is_single_gamma(self) -> bool:
        return len(self.parts) == 1 and not any(self.by_feature)

    def plain(self, gamma: float) -> Setting:
        """The user's weights, and one gamma throughout."""
        count, weights = len(self.parts), self.kernel.weights if isinstance(self.kernel, Sum) else (1.0,)
        offsets = np.zeros((count, self.n_features if any(self.by_feature) else 0))
        with np.errstate(divide="ignore"):  # a weight of 0 stays 0
            return Setting(np.log(weights), np.full(count, np.log(gamma)), offsets)

    def kernel_at(self, setting: Setting) -> Kernel:
        """The parameters have three digits, so that they can be typed. The weights keep the user's total."""
        parts = tuple(
            part.fitted(tuple(map(_rounded, level + own)) if own.any() else _rounded(level), self.scaling)
            for part, level, own in zip(self.parts, setting.levels, setting.offsets, strict=True)
        )
        if not isinstance(self.kernel, Sum):
            return parts[0]
        shares = setting.weights - np.logaddexp.reduce(setting.weights)
        return Sum(parts, tuple(map(_rounded, shares + np.log(sum(self.kernel.weights)))))


class FamilyGram:
    """The Gram matrix of one setting on a block."""

    def __init__(self, family: Family, setting: Setting, block: Block) -> None:
        self.family, self.setting, self.block = family, setting, block
        kernel = family.kernel_at(setting)
        self.parts, self.weights = (kernel.parts, kernel.weights) if isinstance(kernel, Sum) else ((kernel,), (1.0,))
        self.grams = [_gram(part, block) for part in self.parts]

    def total(self) -> np.ndarray:
        return sum(map(np.multiply, self.weights[1:], self.grams[1:]), self.weights[0] * self.grams[0])

    def gradient(self, slopes: np.ndarray) -> Setting:
        """The gradient of a function of the matrix, from its symmetric derivatives by the matrix's entries."""
        family, gradient = self.family, Setting(*map(np.zeros_like, self.setting))
        for number, (part, weight, gram) in enumerate(zip(self.parts, self.weights, self.grams, strict=True)):
            terms = slopes * gram
            gradient.weights[number] = weight * terms.sum()
            if family.by_feature[number]:
                gradient.offsets[number] = -weight * part.gamma_array() * self._squared_differences(terms)
                gradient.levels[number] = gradient.offsets[number].sum()
            elif family.parts[number].needs_gamma:
                gamma = _rounded(self.setting.levels[number]) * np.exp(_DIFFERENCE)
                nearby = _gram(family.parts[number].fitted(gamma, family.scaling), self.block)
                gradient.levels[number] = weight * (slopes * (nearby - gram)).sum() / _DIFFERENCE
        shares = np.divide(self.weights, sum(self.weights))
        return gradient._replace(weights=gradient.weights - shares * gradient.weights.sum())

    def _squared_differences(self, terms: np.ndarray) -> np.ndarray:
        """For each feature j, the sum of terms[i, k] × (x_ij - x_kj)² over all pairs of scaled rows."""
        rows = np.array(dense(self.parts[0].leaves()[0].scaled(self.block)), np.float64)
        rows -= np.median(rows, axis=0)
        np.fill_diagonal(terms, 0)
        return 2 * (terms.sum(axis=1) @ rows**2 - np.einsum("ij,ij->j", rows, terms @ rows))


def _gram(kernel: Kernel, block: Block) -> np.ndarray:
    operator = kernel.prepare(block)
    return operator.gram(operator.all().index, operator.all(), ThreadGroup())


def _rounded(logarithm: float) -> float:
    return float(f"{np.exp(logarithm):.3g}")
