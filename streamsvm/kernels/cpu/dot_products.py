"""The kernels that are functions of a dot product, on tiles, and their error bounds.

A row's *length* is √(‖x‖² + |coef0|) in the kernel's units. By the Cauchy-Schwarz inequality no partial sum of a
tile entry exceeds the product of the two lengths. Each vector counts with its own length and its own coefficient, so
an outlier, whose coefficient is tiny, loosens no other row's bound.
"""

import math
from copy import copy
from functools import cached_property
from typing import Any, Self

import numpy as np

from streamsvm.compiling.jit import compiled, subroutine
from streamsvm.kernels.cpu import tiles
from streamsvm.kernels.cpu.packing import RowPacking
from streamsvm.kernels.cpu.simd import item
from streamsvm.kernels.cpu.tiled import Activation, TiledOperator, require_in_range
from streamsvm.kernels.operator import FLOAT32, KernelOperator, Subset, Sums, added_up, magnitudes
from streamsvm.kernels.threads import ThreadGroup
from streamsvm.rows.block import Block
from streamsvm.rows.source import spans

_FLOAT32_VALUE = 1e20  # beyond which a value times a coefficient could overflow
_TANH_ROUNDINGS = 16  # the absolute error of the tiles' tanh
_SATURATING_LENGTH = 1e3  # a longer row's dot products mostly lie where tanh is flat
_LOOSE = 1e-7  # an error bound that is worth a second sum
_MOST_WEIGHTS = 1 << 18  # in the weight vectors of all outputs; beyond it, tiles are used


class PolynomialOperator(TiledOperator):
    def __init__(self, block: Block, packing: RowPacking, activation: Activation, dtype: np.dtype) -> None:
        super().__init__(block, packing, activation, dtype)
        with np.errstate(over="ignore"):
            self.shift_length = np.sqrt(packing.shift @ packing.shift)
            self.longest_length = self._length(self.largest_norm)
            largest = float(self.longest_length ** (2 * max(activation.degree, 1)))
        # Errors seldom all fall one way, so the likely one grows with the square root of their number.
        self.likely_error = self.roundoff * (40 + (3 + math.sqrt(self.longest)) * activation.degree * largest)
        if dtype != FLOAT32:
            require_in_range(largest)
        elif not largest < _FLOAT32_VALUE:
            self.likely_error = math.inf

    def prepare_like(self, block: Block) -> Self:
        return type(self)(block, self.packing, self.activation, self.dtype)

    def row_lengths(self, index: np.ndarray) -> np.ndarray:
        return self._length(self.norms[index])

    def closeness(self, index: np.ndarray, rows: Subset, threads: ThreadGroup) -> np.ndarray:
        """By the angle in the feature space, since a long row has large values with all others."""
        lengths = self._powers(index, rows)[1]
        return np.abs(super().closeness(index, rows, threads)) / np.where(lengths > 0, lengths, np.inf)

    def limits(self) -> tuple[float, float]:
        largest = float(self.longest_length ** (2 * self.activation.degree))
        return largest, self._per_value(self) * largest

    def bounded_gram(self, index: np.ndarray, rows: Subset, threads: ThreadGroup) -> tuple[np.ndarray, Any]:
        ours, theirs = self._powers(index, rows)
        return self.gram(index, rows, threads), np.outer(ours * self._per_value(rows.operator), theirs)

    def rounding(self, index: np.ndarray, weights: np.ndarray, rows: Subset, sizes: Any, summation: float) -> Any:
        ours, theirs = self._powers(index, rows)
        return theirs * (self._per_value(rows.operator) * (weights * ours).sum()) + summation * sizes

    def matvec(
        self, index: np.ndarray, coefficients: Any, rows: Subset, threads: ThreadGroup, skip_error: float = 0
    ) -> Sums:
        """Where the lengths give a loose bound, the same sum over absolute values gives a tighter one."""
        sums = self._sums(index, coefficients, rows, threads)
        if self.dtype == FLOAT32 or self.shift_length or not len(loose := np.flatnonzero(sums.error > _LOOSE)):
            return sums
        others = Subset(rows.operator.absolute, rows.index[loose])
        sizes = self.absolute._sums(index, magnitudes(coefficients), others, threads).values
        closer = self._relative_error(len(index), rows.operator) * sizes
        sums.error[loose] = np.minimum(sums.error[loose], closer)
        return sums

    @cached_property
    def absolute(self) -> Self:
        """These rows without their signs. Σ|x z| is far under the lengths' product if x is 0 where z is huge."""
        operator = copy(self)
        operator.packed = self.packed._replace(values=np.abs(self.packed.values), terms=np.abs(self.packed.terms))
        return operator

    def _sums(self, index: np.ndarray, coefficients: Any, rows: Subset, threads: ThreadGroup) -> Sums:
        return super().matvec(index, coefficients, rows, threads)

    def _relative_error(self, n_vectors: int, rows: TiledOperator) -> float:
        """The error of a sum, relative to the same sum over absolute values."""
        return self._per_value(rows) + self.roundoff * (tiles.TILE + 2 + n_vectors)

    def _length(self, norms: Any) -> Any:
        return np.sqrt((np.sqrt(norms) + self.shift_length) ** 2 + abs(self.packing.constant))

    def _powers(self, index: np.ndarray, rows: Subset) -> tuple[np.ndarray, np.ndarray]:
        degree = self.activation.degree
        return self.row_lengths(index) ** degree, rows.operator.row_lengths(rows.index) ** degree

    def _per_value(self, rows: TiledOperator) -> float:
        """A value's error, relative to the most that the value could be."""
        return self.roundoff * self.activation.degree * (self.roundings(rows) + 1)


class SigmoidOperator(PolynomialOperator):
    """tanh has a slope of at most 1, so the bound is the dot product's, except where tanh is flat."""

    def limits(self) -> tuple[float, float]:
        return 1.0, super().limits()[1] + self.roundoff * _TANH_ROUNDINGS

    def bounded_gram(self, index: np.ndarray, rows: Subset, threads: ThreadGroup) -> tuple[np.ndarray, Any]:
        dots, error = PolynomialOperator.bounded_gram(self._linear(), index, rows, threads)
        if not self.shift_length:
            sizes = self.absolute._linear().gram(index, Subset(rows.operator.absolute, rows.index), threads)
            error = sizes * self._per_value(rows.operator)
        steepest = 1 - np.tanh(np.maximum(np.abs(dots) - error, 0)) ** 2
        return np.tanh(dots), np.minimum(error * steepest, 2) + self.roundoff * _TANH_ROUNDINGS

    def rounding(self, index: np.ndarray, weights: np.ndarray, rows: Subset, sizes: Any, summation: float) -> Any:
        return (
            super().rounding(index, weights, rows, sizes, summation) + self.roundoff * _TANH_ROUNDINGS * weights.sum()
        )

    def matvec(
        self, index: np.ndarray, coefficients: Any, rows: Subset, threads: ThreadGroup, skip_error: float = 0
    ) -> Sums:
        """Pairs with a very long row get a bound each, since their dot products are mostly far into the flat part."""
        if self.dtype == FLOAT32 or max(self.longest_length, rows.operator.longest_length) <= _SATURATING_LENGTH:
            return self._sums(index, coefficients, rows, threads)
        is_short, others = self.row_lengths(index) <= _SATURATING_LENGTH, rows.operator
        short, long = np.flatnonzero(is_short), np.flatnonzero(~is_short)
        near = others.row_lengths(rows.index) <= _SATURATING_LENGTH
        parts = (
            (near, self._sums(index[short], coefficients[short], Subset(others, rows.index[near]), threads)),
            (
                ~near,
                KernelOperator.matvec(
                    self, index[short], coefficients[short], Subset(others, rows.index[~near]), threads
                ),
            ),
            (slice(None), KernelOperator.matvec(self, index[long], coefficients[long], rows, threads)),
        )
        return added_up(len(near), coefficients, parts)

    def _linear(self) -> Self:
        """An operator whose values are the dot products of these rows."""
        linear = copy(self)
        linear.activation = Activation(tiles.POWER)
        return linear


class LinearOperator(PolynomialOperator):
    """Sums go through the weight vector w = Σ coefficient × vector, and so need no kernel values."""

    costly_length = math.inf

    def features(self, index: np.ndarray) -> Block:
        return self.matrix()[index]

    def _sums(self, index: np.ndarray, coefficients: Any, rows: Subset, threads: ThreadGroup) -> Sums:
        shape, width = coefficients.shape[1:], self.packing.width
        if shape and shape[0] * width > _MOST_WEIGHTS:
            return super()._sums(index, coefficients, rows, threads)
        # Each output has its weights, then Σ coefficient × term, then Σ coefficient.
        totals = np.zeros((2, shape[0] if shape else 1, width + 2))
        _add_vectors(self.packed, index, *_by_vector(coefficients), *totals)
        w = totals.sum(axis=0).T
        others = rows.operator.matrix()
        values = np.multiply.outer(rows.operator.packed.terms[rows.index], w[-1]) + w[-2]
        for start, stop in spans(len(rows.index), 1 + int((1 << 17) / self.cost)):
            threads.check()
            values[start:stop] += others[rows.index[start:stop]] @ w[:-2]
        # The sums in w are compensated, so a dot product's many roundings count only against the length of w.
        spread, roundings = (magnitudes(coefficients) * self.row_lengths(index)).sum(), self.roundings(rows.operator)
        length = np.sqrt(np.square(w[:-2]).sum(axis=0).max())
        scale = roundings * spread if self.shift_length else 4 * spread + roundings * length
        return Sums(values.reshape(-1, *shape), self.roundoff * scale * rows.operator.row_lengths(rows.index), 0)


def _by_vector(coefficients: Any) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The coefficients as the parts of a CSR matrix, [vector, output]."""
    if coefficients.ndim == 1:
        return np.arange(len(coefficients) + 1), np.zeros(len(coefficients), np.int64), coefficients.astype(np.float64)
    return (
        coefficients.indptr.astype(np.int64),
        coefficients.indices.astype(np.int64),
        coefficients.data.astype(np.float64),
    )


@subroutine
def _add(sums: np.ndarray, lost: np.ndarray, at: int, term: float) -> None:
    """Knuth's two-sum, which keeps what the addition rounds away."""
    total = sums[at] + term
    share = total - sums[at]
    lost[at] += (sums[at] - (total - share)) + (term - share)
    sums[at] = total


@compiled
def _add_vectors(
    vectors: tiles.Packed,
    index: np.ndarray,
    starts: np.ndarray,
    outputs: np.ndarray,
    weights: np.ndarray,
    all_sums: np.ndarray,
    all_lost: np.ndarray,
) -> None:
    width = vectors.width
    for position in range(len(index)):
        vector = index[position]
        for entry in range(starts[position], starts[position + 1]):
            weight, sums, lost = weights[entry], all_sums[outputs[entry]], all_lost[outputs[entry]]
            if vectors.layout == tiles.SPARSE:
                for at in range(vectors.indptr[vector], vectors.indptr[vector + 1]):
                    _add(sums, lost, np.uint64(vectors.indices[at]), weight * vectors.values[at])
            else:
                for feature in range(width):
                    _add(sums, lost, np.uint64(feature), weight * item(vectors.values, vector * width + feature))
            _add(sums, lost, np.uint64(width), weight * vectors.terms[vector])
            _add(sums, lost, np.uint64(width + 1), weight)
