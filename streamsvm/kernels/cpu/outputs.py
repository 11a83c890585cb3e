"""Sums for a model with thousands of outputs, each of which has few vectors.

The tiles would add each vector into all its outputs, whose sums are then too many for the processor's cache. Here the
kernel values of a few rows are kept instead, and each output is added up once.
"""

from typing import Any

import numpy as np

from streamsvm.compiling.jit import compiled
from streamsvm.kernels.cpu.simd import PACK_BYTES, filled, fma, item, load, pack_lanes, padded, store
from streamsvm.kernels.operator import FLOAT64, ROUNDOFF, KernelOperator, Subset, Sums
from streamsvm.kernels.threads import ThreadGroup
from streamsvm.rows.source import spans

PACK_ROWS = PACK_BYTES // 8
_OUTPUTS_AT_ONCE = 64


def sums_by_output(
    vectors: KernelOperator, columns: Any, weights: np.ndarray, rows: KernelOperator, threads: ThreadGroup
) -> Sums:
    """`matvec` of all float64 vectors and rows. `columns` has the coefficients as CSC, and `weights` their sizes."""
    index, step = vectors.all().index, padded(1, FLOAT64)
    values, error = np.empty((rows.n_rows, columns.shape[1])), np.empty(rows.n_rows)
    gram, tile = np.zeros((len(index), step)), np.empty(_OUTPUTS_AT_ONCE * PACK_ROWS)
    for start, stop in spans(rows.n_rows, step):
        vectors.fill_gram(index, own := Subset(rows, np.arange(start, stop)), gram, threads)
        _multiply(columns.indptr, columns.indices, columns.data, gram, tile, values[start:stop])
        sizes = np.einsum("v,vr->r", weights, np.abs(gram[:, : stop - start]))
        error[start:stop] = vectors.rounding(index, weights, own, sizes, ROUNDOFF[FLOAT64] * (len(index) + 2))
    return Sums(values, error, len(index) * rows.n_rows)


@compiled
def _multiply(
    starts: np.ndarray, vectors: np.ndarray, amounts: np.ndarray, gram: np.ndarray, tile: np.ndarray, out: np.ndarray
) -> None:
    pack, (n_rows, n_outputs) = pack_lanes(gram), out.shape
    for row in range(0, n_rows, pack):
        for first in range(0, n_outputs, _OUTPUTS_AT_ONCE):
            count = min(_OUTPUTS_AT_ONCE, n_outputs - first)
            for place in range(count):
                total = filled(load(gram, 0), 0.0)
                for at in range(item(starts, first + place), item(starts, first + place + 1)):
                    total = fma(load(gram, item(vectors, at) * gram.shape[1] + row), item(amounts, at), total)
                store(tile, place * pack, total)
            for lane in range(min(pack, n_rows - row)):
                line = out[row + lane, first:]
                for place in range(count):
                    line[place] = item(tile, place * pack + lane)
