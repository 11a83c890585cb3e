"""Kernels of a distance that adds up one term for each feature, on tiles, and their error bound.

In the packing's units K(x, z) = 2^-d, with d = Σ stretch × term(x, z). The terms are not negative, so the error of
their sum is a share of d. Two things add an error that grows with ‖x‖₁ + ‖z‖₁ instead: rounding the rows to float32,
and the shortcut for sparse rows, which starts from ‖x‖₁ and corrects it at each nonzero of z. The term's
slopes are at most 3, so ‖x‖₁ + ‖z‖₁ ≤ 4‖z‖₁ + d, and only the norms of the vectors z enter the bound.
"""

import math
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
from scipy import sparse

from streamsvm.compiling.jit import compiled, subroutine
from streamsvm.kernels.cpu import tiles
from streamsvm.kernels.cpu.packing import RowPacking
from streamsvm.kernels.cpu.simd import (
    absolute,
    add,
    claim,
    filled,
    fma,
    item,
    load,
    load_wide,
    pack_lanes,
    store,
    sub,
    traced,
)
from streamsvm.kernels.cpu.tiled import EXP_ROUNDINGS, Activation, TiledOperator, require_in_range
from streamsvm.kernels.cpu.tiles import FLOORS, SPARSE, TILE, Buffers, Packed, TileJob
from streamsvm.kernels.operator import FLOAT32, KernelOperator, Subset
from streamsvm.kernels.threads import ThreadGroup
from streamsvm.rows.block import Block
from streamsvm.rows.source import spans

_LARGEST_SHORTCUT_NORM = 1e4  # beyond which the shortcut would lose too many digits
_MOST_ERROR, _SAFETY = 0.05, 1.2  # the bound is of first order, and the factor covers the rest up to that error
_OTHER_ROUNDINGS = 20  # of a term, of its stretch, and of the rows


class AdditiveOperator(TiledOperator):
    def __init__(self, block: Block, packing: RowPacking, term: Callable[[Any, Any], Any], dtype: np.dtype) -> None:
        super().__init__(block, packing, Activation(tiles.GAUSSIAN), dtype)
        self.term, self._is_narrow, matrix = term, False, self.matrix()
        with np.errstate(over="ignore", invalid="ignore"):
            self.norms, n_outside = _outside_norms(block, packing)
            self.packed.terms[:] = -self.norms
            for start, stop in spans(self.n_rows, 1 + int((1 << 16) / self.cost)):
                self.norms[start:stop] += abs(matrix[start:stop]) @ packing.stretch
        self.largest_norm, self.n_terms = float(self.norms.max(initial=0)), self.longest + n_outside
        self.uses_shortcut = packing.layout == SPARSE and self.largest_norm <= _LARGEST_SHORTCUT_NORM
        # Errors seldom all fall one way, so the likely one grows with the square root of their number.
        self.likely_error = self.roundoff * 20 + self.limits()[1] / math.sqrt(self.n_terms + 1)
        if dtype != FLOAT32:
            require_in_range(self.largest_norm)
        elif not self.limits()[1] < _MOST_ERROR:
            self.likely_error = math.inf

    def prepare_like(self, block: Block) -> KernelOperator:
        return AdditiveOperator(block, self.packing, self.term, self.dtype)

    def limits(self) -> tuple[float, float]:
        return 1.0, self._relative_error(self, 1.0)  # d × 2^-d is under 1

    def bounded_gram(self, index: np.ndarray, rows: Subset, threads: ThreadGroup) -> tuple[np.ndarray, Any]:
        gram = self.gram(index, rows, threads)
        distances = 1 - np.frexp(gram)[1]  # at least d
        return gram, gram * self._relative_error(rows.operator, distances) + 2.0 ** (FLOORS[self.dtype] + 1)

    def rounding(self, index: np.ndarray, weights: np.ndarray, rows: Subset, sizes: Any, summation: float) -> Any:
        """By Jensen's inequality the mean of d, weighted by the terms' sizes, is at most log2(Σ weights / sizes)."""
        total_weight = float(weights.sum())
        floor = 2.0 ** (FLOORS[self.dtype] + 1) * total_weight
        distances = np.log2((total_weight + 1e-300) / (sizes + floor / 4 + 1e-300)).clip(0)
        return sizes * (self._relative_error(rows.operator, distances) + _SAFETY * summation) + floor

    def _relative_error(self, rows: "AdditiveOperator", distances: Any) -> Any:
        roundings = self.n_terms + rows.n_terms + _OTHER_ROUNDINGS
        per_norm = roundings if self.uses_shortcut else 3 * (self.dtype == FLOAT32)
        in_exponent = roundings * distances + per_norm * 4 * self.largest_norm
        return _SAFETY * self.roundoff * (EXP_ROUNDINGS + math.log(2) * in_exponent)

    def _run_panels(self, rows: Packed, vectors: Packed, job: TileJob, buffers: Buffers, most: int) -> int:
        return _panel_loop(self.term)(rows, vectors, job, buffers, most, self.uses_shortcut)


def _outside_norms(block: Block, packing: RowPacking) -> tuple[np.ndarray, int]:
    """Each row's scaled ‖x‖₁ over the features that the packing lacks, and the most of those in one row."""
    if not packing.scale[-1] or (packing.columns is None and block.shape[1] <= packing.width):
        return np.zeros(block.shape[0]), 0
    rows = sparse.csr_array(block)
    outside = rows.indices >= packing.width if packing.columns is None else ~np.isin(rows.indices, packing.columns)
    owners = np.searchsorted(rows.indptr, np.flatnonzero(outside), side="right") - 1
    norms = np.bincount(owners, np.abs(rows.data[outside]), block.shape[0]) * packing.scale[-1]
    return norms, int(np.bincount(owners).max(initial=0))


@cache
def _panel_loop(formula: Callable[[Any, Any], Any]) -> Any:
    """The counterpart of `tiles.run_panels` for one term, compiled only when a kernel with that term is used."""
    term = traced(formula)

    def named(function: Any) -> Any:
        """The linker knows machine code by its name, so each term's functions need names of their own."""
        function.__qualname__ = f"{function.__name__}.{formula.__module__}.{formula.__name__}"
        return function

    @subroutine
    @named
    def dense_tile(vectors: Packed, job: TileJob, count: int, buffers: Buffers) -> None:
        """Four vectors by one pack of rows at a time, held in registers."""
        panel, tile, chosen, width = buffers.panel, buffers.tile, buffers.chosen, vectors.width
        pack = pack_lanes(panel)
        lanes = 4 * pack
        for line in range(0, count, 4):
            a, b = item(job.vectors, item(chosen, line)), item(job.vectors, item(chosen, line + 1))
            c, d = item(job.vectors, item(chosen, line + 2)), item(job.vectors, item(chosen, line + 3))
            for lane in range(0, lanes, pack):
                own = load(tile, TILE * lanes + lane)
                sa = sb = sc = sd = filled(own, 0.0)
                for column in range(width):
                    x, stretch = load(panel, lane * width + column * pack), item(job.stretch, column)
                    sa = fma(term(x, item(vectors.values, a * width + column)), stretch, sa)
                    sb = fma(term(x, item(vectors.values, b * width + column)), stretch, sb)
                    sc = fma(term(x, item(vectors.values, c * width + column)), stretch, sc)
                    sd = fma(term(x, item(vectors.values, d * width + column)), stretch, sd)
                store(tile, line * lanes + lane, sub(own, sub(sa, item(vectors.terms, a))))
                store(tile, (line + 1) * lanes + lane, sub(own, sub(sb, item(vectors.terms, b))))
                store(tile, (line + 2) * lanes + lane, sub(own, sub(sc, item(vectors.terms, c))))
                store(tile, (line + 3) * lanes + lane, sub(own, sub(sd, item(vectors.terms, d))))

    @subroutine
    @named
    def sparse_tile(vectors: Packed, job: TileJob, count: int, n_lines: int, buffers: Buffers) -> None:
        """With the shortcut `n_lines` is 0, and each nonzero of a vector replaces a row's |x| by their term.

        Without it, the terms of all the panel's lines are added up directly.
        """
        panel, tile, point = buffers.panel, buffers.tile, buffers.point
        lanes = 4 * pack_lanes(panel)
        start = load_wide(tile, TILE * lanes)
        for line in range(count):
            vector = item(job.vectors, item(buffers.chosen, line))
            total = add(start, item(vectors.terms, vector))
            for at in range(n_lines):
                point[at] = 0.0
            for at in range(item(vectors.indptr, vector), item(vectors.indptr, vector + 1)):
                feature, value = item(vectors.indices, at), item(vectors.values, at)
                slot = item(buffers.slots, feature)
                if n_lines == 0 or slot == 0:
                    x = load_wide(panel, slot)
                    total = fma(sub(absolute(x), term(x, value)), item(job.stretch, feature), total)
                else:
                    point[slot // lanes] = value
            for at in range(1, n_lines):
                stretch = item(job.stretch, item(buffers.features, at))
                total = fma(term(load_wide(panel, at * lanes), item(point, at)), -stretch, total)
            store(tile, line * lanes, total)

    @compiled
    @named
    def run(rows: Packed, vectors: Packed, job: TileJob, buffers: Buffers, most: int, uses_shortcut: bool) -> int:
        lanes, made = 4 * pack_lanes(buffers.panel), 0
        for _ in range(most):
            number = claim(job.counter)
            first, last = number * lanes, min((number + 1) * lanes, len(job.rows))
            if first >= last:
                break
            n_lines = tiles.fill_panel(rows, job.rows, first, buffers)
            if uses_shortcut:
                _subtract_norms(job, n_lines, buffers)
            for position in range(0, len(job.vectors), TILE):
                count = min(TILE, len(job.vectors) - position)
                for line in range(TILE):
                    buffers.chosen[line] = position + min(line, count - 1)
                if rows.layout == SPARSE:
                    sparse_tile(vectors, job, count, 0 if uses_shortcut else n_lines, buffers)
                else:
                    dense_tile(vectors, job, count, buffers)
                tiles.activate(job, buffers.tile, count)
                tiles.consume(job, number, count, buffers)
                made += count * (last - first)
            if rows.layout == SPARSE:
                tiles.clear_slots(rows, job.rows, first, last, buffers.slots)
        return made

    return run


@subroutine
def _subtract_norms(job: TileJob, n_lines: int, buffers: Buffers) -> None:
    """Start each sparse row's exponent from -‖x‖₁, which is its distance from a vector of zeros."""
    lanes = 4 * pack_lanes(buffers.panel)
    start = load_wide(buffers.tile, TILE * lanes)
    for line in range(1, n_lines):
        start = fma(absolute(load_wide(buffers.panel, line * lanes)), -job.stretch[buffers.features[line]], start)
    store(buffers.tile, TILE * lanes, start)
