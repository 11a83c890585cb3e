"""Kernel values for a single row, which would leave a tile's other lanes idle."""

import numpy as np

from streamsvm.compiling.jit import ANY_ORDER, compiled
from streamsvm.kernels.cpu.simd import item
from streamsvm.kernels.cpu.tiles import SPARSE, Packed, expand


def dots_with(vectors: Packed, index: np.ndarray, rows: Packed, row: int) -> np.ndarray:
    """The tile entries of one row with the indexed vectors, before their activation."""
    dots = np.empty(len(index))
    _dots(vectors, index, rows, row, np.empty(rows.width), dots)
    return dots


@compiled(fastmath=ANY_ORDER)
def _dots(vectors: Packed, index: np.ndarray, rows: Packed, row: int, point: np.ndarray, dots: np.ndarray) -> None:
    expand(rows, row, point)
    for position in range(len(index)):
        vector, dot = item(index, position), 0.0
        if vectors.layout == SPARSE:
            for at in range(item(vectors.indptr, vector), item(vectors.indptr, vector + 1)):
                dot += item(vectors.values, at) * item(point, item(vectors.indices, at))
        else:
            for feature in range(vectors.width):
                dot += item(vectors.values, vector * vectors.width + feature) * item(point, feature)
        dots[position] = dot + item(vectors.terms, vector) + rows.terms[row]
