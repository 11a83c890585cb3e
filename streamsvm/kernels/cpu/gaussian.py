"""The Gaussian (RBF) kernel on tiles, and its error bound.

In the packing's units K(x, z) = 2^e, with e = -½‖x - z‖². Tiles compute e as x·z - ½‖x‖² - ½‖z‖², whose rounding
error grows with the norms. That is harmless if either row is near the centre: the other is then near it too, or
so far away that K is 0 whatever the error. Only pairs in which both rows are outliers need true differences.
"""

import math
from typing import Any

import numpy as np

from streamsvm.compiling.jit import compiled
from streamsvm.kernels.cpu import tiles
from streamsvm.kernels.cpu.integers import likely_unit
from streamsvm.kernels.cpu.lines import Lines
from streamsvm.kernels.cpu.packing import RowPacking
from streamsvm.kernels.cpu.simd import item
from streamsvm.kernels.cpu.tiled import (
    EXP_ROUNDINGS,
    PACKING_ROUNDINGS,
    Activation,
    TiledOperator,
    require_in_range,
)
from streamsvm.kernels.cpu.tiles import FLOORS
from streamsvm.kernels.operator import FLOAT32, FLOAT64, KernelOperator, Subset, Sums, added_up
from streamsvm.kernels.threads import ThreadGroup
from streamsvm.rows.block import Block
from streamsvm.rows.source import spans

# A row is an outlier if its squared norm is this many times the median. That threshold is kept within the range.
_TIMES_MEDIAN, _OUTLIER_NORMS = 16, (256.0, 1e5)
_HUGE_NORMS = {FLOAT32: 1e30, FLOAT64: 1e260}  # beyond which a tile entry could overflow
_MOST_EXPONENT_ERROR = 0.1  # the bounds here are of first order in it, and `_SAFETY` covers the rest
_SAFETY = 1.1
_STRIP = 128  # outliers whose lines of a Gram matrix are made at once
_TINY = 1e-300


def gaussian_operator(block: Block, packing: RowPacking, dtype: np.dtype) -> KernelOperator:
    """The norms of the rows decide which are outliers. If most would be, all values are computed from differences."""
    operator = GaussianOperator(block, packing, dtype)
    median = float(np.median(operator.norms)) if operator.largest_norm > _OUTLIER_NORMS[0] else 0.0
    if median <= _OUTLIER_NORMS[1]:
        operator.with_unit(likely_unit(operator.packed) if dtype == FLOAT32 else 0.0)
        return operator.with_outliers(block, min(max(_TIMES_MEDIAN * median, _OUTLIER_NORMS[0]), _OUTLIER_NORMS[1]))
    del operator
    return GaussianOperator(block, packing.for_differences(), FLOAT64)


class GaussianOperator(TiledOperator):
    """With a packing for differences the norms add no error, and so they are set to 0."""

    outlier_norm = 0.0  # the squared norm above which a row is an outlier
    ordinary_norm = 0.0  # the largest of the other rows
    outliers: "GaussianOperator | None" = None
    places: np.ndarray  # each row's position among the outliers, or -1

    def __init__(self, block: Block, packing: RowPacking, dtype: np.dtype) -> None:
        super().__init__(block, packing, Activation(tiles.GAUSSIAN), dtype)
        if len(packing.stretch):
            # A distance may overflow, since K is then 0, but the difference of two infinite values is undefined.
            if not self.largest_norm < math.inf and not np.isfinite(self.packed.values).all():
                require_in_range(self.largest_norm)
            self.norms[:] = self.largest_norm = 0.0
        elif not self.largest_norm <= _HUGE_NORMS[dtype]:
            self._keep_finite(_HUGE_NORMS[dtype])

    def with_outliers(self, block: Block, outlier_norm: float) -> "GaussianOperator":
        self.outlier_norm, self.ordinary_norm = outlier_norm, self.largest_norm
        if self.largest_norm > outlier_norm:
            is_outlier = self.norms > outlier_norm
            self.outliers = GaussianOperator(block[np.flatnonzero(is_outlier)], self.packing.for_differences(), FLOAT64)
            self.places = np.where(is_outlier, np.cumsum(is_outlier, dtype=np.int32) - 1, -1)
            self.ordinary_norm = float(self.norms.max(where=~is_outlier, initial=0))
        # Errors seldom all fall one way, so the likely one grows with the square root of their number.
        self.likely_error = self.roundoff * (20 + (3 + math.sqrt(self.longest)) * 2 * self.ordinary_norm)
        if self.limits()[1] > _MOST_EXPONENT_ERROR:
            self.likely_error = math.inf
        return self

    def prepare_like(self, block: Block) -> "GaussianOperator":
        operator = GaussianOperator(block, self.packing, self.dtype)
        return operator.with_unit(self.unit).with_outliers(block, self.outlier_norm)

    def fill_gram(self, index: np.ndarray, rows: Subset, out: np.ndarray, threads: ThreadGroup) -> int:
        made = super().fill_gram(index, rows, out, threads)
        if self.outliers is not None and rows.operator.outliers is not None:
            lines, columns = self.places[index], rows.operator.places[rows.index]
            own, theirs = np.flatnonzero(lines >= 0), np.flatnonzero(columns >= 0)
            others = Subset(rows.operator.outliers, columns[theirs].astype(np.int64))
            for start, stop in spans(len(own) if len(theirs) else 0, _STRIP):
                strip = own[start:stop]
                out[np.ix_(strip, theirs)] = self.outliers.gram(lines[strip].astype(np.int64), others, threads)
        return made

    def matvec(
        self, index: np.ndarray, coefficients: Any, rows: Subset, threads: ThreadGroup, skip_error: float = 0
    ) -> Sums:
        expanded = super().matvec
        if self.outliers is None or rows.operator.outliers is None:
            return expanded(index, coefficients, rows, threads, skip_error)
        lines, columns = self.places[index].astype(np.int64), rows.operator.places[rows.index].astype(np.int64)
        if not (lines.max(initial=-1) >= 0 and columns.max(initial=-1) >= 0):
            return expanded(index, coefficients, rows, threads, skip_error)
        inner, outer = np.flatnonzero(lines < 0), np.flatnonzero(lines >= 0)
        near, far = Subset(rows.operator, rows.index[columns < 0]), Subset(rows.operator, rows.index[columns >= 0])
        apart = Subset(rows.operator.outliers, columns[columns >= 0])
        parts = (
            (columns < 0, expanded(index, coefficients, near, threads, skip_error)),
            (columns >= 0, expanded(index[inner], coefficients[inner], far, threads, skip_error / 2)),
            (columns >= 0, self.outliers.matvec(lines[outer], coefficients[outer], apart, threads, skip_error / 2)),
        )
        return added_up(len(columns), coefficients, parts)

    def lines(self) -> Lines | None:
        return super().lines() if self.outliers is None else None

    def limits(self) -> tuple[float, float]:
        # In every pair one squared norm is at most N, and the other at most 2N + 2‖x - z‖², where K‖x - z‖² < 1.1.
        return 1.0, self.roundoff * EXP_ROUNDINGS + self._per_norm(self) * (1.5 * self.ordinary_norm + 2)

    def bounded_gram(self, index: np.ndarray, rows: Subset, threads: ThreadGroup) -> tuple[np.ndarray, Any]:
        """The error is relative, which a product with a kernel of huge values needs."""
        gram, floor = self.gram(index, rows, threads), FLOORS[self.dtype]
        nearer = np.minimum(rows.operator.norms[rows.index], min(self.largest_norm, self.outlier_norm))
        exponent = 1 - np.frexp(gram)[1]  # at least |e|
        relative = self.roundoff * EXP_ROUNDINGS + self._per_norm(rows.operator) * (1.5 * nearer + 3 * exponent)
        return gram, gram * relative + 2.0 ** (floor + 1)

    def rounding(self, index: np.ndarray, weights: np.ndarray, rows: Subset, sizes: Any, summation: float) -> Any:
        others, work = rows.operator, np.empty((2, len(rows.index)))
        # Adding a product with 0 rounds nothing, so a sparse row's own length counts where packing does not.
        indptr = others.packed.indptr if self.dtype == FLOAT32 else others.packed.indptr[:0]
        scalars = (
            float(weights.sum()),
            self.largest_norm,
            self.outlier_norm,
            float(self.roundings(others)),
            self.roundoff,
            self.roundoff * EXP_ROUNDINGS + summation,
            2.0 ** (FLOORS[self.dtype] + 1),
        )
        _bound(np.ascontiguousarray(sizes), rows.index, others.norms, indptr, scalars, work)
        return work[0]

    def _per_norm(self, rows: TiledOperator) -> float:
        """The relative error of a kernel value, for each unit of size of the partial sums of its exponent."""
        return _SAFETY * math.log(2) * self.roundoff * self.roundings(rows)

    def _keep_finite(self, huge_norm: float) -> None:
        """Replace huge rows by finite ones that give 0 with every ordinary row. `outliers` has the other pairs."""
        packed, is_huge = self.packed, ~(self.norms <= huge_norm)
        self.norms[is_huge] = self.largest_norm = huge_norm
        lengths = np.diff(packed.indptr) if packed.layout == tiles.SPARSE else packed.width
        packed.values[np.repeat(is_huge, lengths)], packed.terms[is_huge] = 0, -huge_norm


@compiled(fastmath={"nnan", "nsz", "contract"})
def _bound(
    sizes: np.ndarray, rows: np.ndarray, norms: np.ndarray, indptr: np.ndarray, scalars: tuple, work: np.ndarray
) -> None:
    """Each row's bound, into work[0], from its own norm and those of the vectors that make up its sum.

    No partial sum of an exponent exceeds ½‖x‖² + ½‖z‖² + |e|. With each vector weighted by its term's size, the
    mean of |e| is at most log2(Σ|coefficient| / Σ|term|), by Jensen's inequality. That bounds the mean distance,
    and so the mean of ‖z‖², however far out the other vectors lie.
    """
    total_weight, largest, outlier_norm, roundings, roundoff, relative, floor = scalars
    log_weight, least = math.log2(total_weight + _TINY), floor * total_weight + _TINY
    error, counts = work[0], work[1]
    for at in range(len(rows)):  # a separate loop for these reads lets the compiler vectorise the arithmetic
        row = item(rows, at)
        error[at], counts[at] = item(norms, row), roundings
        if len(indptr):
            counts[at] = min(roundings, item(indptr, row + 1) - item(indptr, row) + PACKING_ROUNDINGS)
    for at in range(len(rows)):
        size, norm = sizes[at], error[at]
        # A float's leading bits, read as an integer, are a little under its logarithm.
        bits = np.int32(np.float64(size + least).view(np.int64) >> 32)
        exponent, nearer = max(log_weight + 1023 - bits * 2.0**-20, 0.0), min(norm, min(largest, outlier_norm))
        reach = nearer + 2 * exponent + math.sqrt(8 * nearer * exponent)
        partial_sum = (min(norm, reach) + min(largest, reach)) / 2 + exponent
        error[at] = (
            _SAFETY * size * (relative + math.log(2) * roundoff * counts[at] * partial_sum) + floor * total_weight
        )
