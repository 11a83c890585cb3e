"""The Tanimoto kernel on tiles, and its error bound.

With h = ½‖x‖² + ½‖z‖², a tile's entry is e = x·z - h, as it is for the Gaussian kernel, and K = (h + e) / (h - e).
No partial sum of e exceeds 2h in size, and the divisor is at least h. So each rounding in e moves K by at most four
roundings of 1, and each one in h by half of one, however long or short the rows are.
"""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from streamsvm.kernels.cpu import tiles
from streamsvm.kernels.cpu.integers import likely_unit
from streamsvm.kernels.cpu.packing import RowPacking
from streamsvm.kernels.cpu.tiled import Activation, TiledOperator, require_in_range
from streamsvm.kernels.operator import FLOAT32, FLOAT64, ROUNDOFF, Subset
from streamsvm.kernels.threads import ThreadGroup
from streamsvm.rows.block import Block, is_sparse, most_entries
from streamsvm.rows.source import spans

_EXACT_NORM = 2.0**21  # up to which float32 holds every partial sum of rows of whole numbers
_HUGE_FLOAT32_NORM = 1e30
_MOST_ERROR = 0.01  # the bound is of first order, and a tenth more covers the rest
_VALUES_AT_ONCE = 1 << 15


class UnionOperator(TiledOperator):
    def __init__(self, block: Block, packing: RowPacking, dtype: np.dtype) -> None:
        """The packing must not move the rows. That of a distance gives the tiles the norms."""
        super().__init__(block, replace(packing, is_distance=True), Activation(tiles.UNION), dtype)
        self.is_radial, self.most_entries = False, most_entries(block)
        self.is_exact = self.largest_norm < _EXACT_NORM and _is_whole(block)
        short = block[np.flatnonzero(self.norms < 2.0 ** (tiles.FLOORS[dtype] + 1))]
        has_tiny_rows = bool((short.data if is_sparse(short) else short).any())
        # Errors seldom all fall one way, so the likely one grows with the square root of their number.
        self.likely_error = self.roundoff * (20 + 4 * math.sqrt(self.longest) * (not self.is_exact))
        if dtype != FLOAT32:
            require_in_range(self.largest_norm)
            if has_tiny_rows:
                raise ValueError(
                    "the tanimoto kernel needs rows that are all zeros or longer than 1e-60; multiply the features "
                    "by a constant, which changes no kernel value"
                )
        elif has_tiny_rows or not self.largest_norm < _HUGE_FLOAT32_NORM or self._per_value(self) > _MOST_ERROR:
            self.likely_error = math.inf
        elif self.is_exact and likely_unit(self.packed):
            self.with_unit(1.0)

    def prepare_like(self, block: Block) -> "UnionOperator":
        return UnionOperator(block, self.packing, self.dtype)

    def is_narrow(self) -> bool:
        return False

    def lines(self) -> None:
        return None

    def limits(self) -> tuple[float, float]:
        return 1.0, self._per_value(self)

    def bounded_gram(self, index: np.ndarray, rows: Subset, threads: ThreadGroup) -> tuple[np.ndarray, Any]:
        return self.gram(index, rows, threads), self._per_value(rows.operator)

    def rounding(self, index: np.ndarray, weights: np.ndarray, rows: Subset, sizes: Any, summation: float) -> Any:
        return self._per_value(rows.operator) * weights.sum() + summation * sizes

    def _activated(self, entries: np.ndarray, index: np.ndarray, rows: Subset) -> np.ndarray:
        halves = -np.add.outer(rows.operator.packed.terms[rows.index], self.packed.terms[index])
        return (halves + entries) / np.maximum(halves - entries, 2.0 ** tiles.FLOORS[FLOAT64])

    def _per_value(self, rows: "UnionOperator") -> float:
        """Of bits and counts, only the quotient is rounded. A norm also has the features that the packing lacks."""
        if self.is_exact and rows.is_exact:
            return self.roundoff
        in_norms = 2 * ROUNDOFF[FLOAT64] * max(self.most_entries, rows.most_entries)
        return 1.1 * (self.roundoff * (4.5 * self.roundings(rows) + 3) + in_norms)


def _is_whole(block: Block) -> bool:
    values = block.data if is_sparse(block) else block.reshape(-1)
    pieces = (values[start:stop] for start, stop in spans(len(values), _VALUES_AT_ONCE))
    return all((piece == np.rint(piece)).all() for piece in pieces)
