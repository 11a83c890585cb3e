"""Copies vectors into consecutive memory before the tiles read them.

Every panel reads every vector. Short vectors that lie scattered through a large block each cost a cache miss
that is longer than their arithmetic.
"""

from collections.abc import Iterator

import numpy as np

from streamsvm.compiling.jit import compiled
from streamsvm.kernels.cpu.simd import item
from streamsvm.kernels.cpu.tiles import SPARSE, Packed
from streamsvm.kernels.threads import workspace

_LEAST_VALUES, _MOST_VALUES = 1 << 15, 1 << 17  # in one copy; fewer than the least stay in the cache as they are
_LONG_ROW = 128  # a row of more values than this is read as fast without a copy


def gathered(vectors: Packed, index: np.ndarray, capacity: int) -> Iterator[tuple[slice, Packed, np.ndarray]]:
    """Consecutive pieces of `index`, and where each piece's vectors are. A piece lasts until the next is made.

    `capacity` is how many values a copy may hold.
    """
    capacity = min(capacity, len(vectors.values), _MOST_VALUES)
    is_long = len(vectors.values) > _LONG_ROW * len(vectors.terms)
    if capacity < _LEAST_VALUES or is_long:
        yield slice(0, len(index)), vectors, index
        return
    most = min(len(index), capacity // 8)
    copy = vectors._replace(
        values=workspace("values", capacity, vectors.values.dtype),
        indices=workspace("indices", capacity * (vectors.layout == SPARSE), vectors.indices.dtype),
        indptr=workspace("indptr", most + 1, vectors.indptr.dtype),
        terms=workspace("terms", most, vectors.terms.dtype),
    )
    start = 0
    while start < len(index):
        count = _copy(vectors, index[start : start + most], copy)
        piece = slice(start, start + max(count, 1))
        yield (piece, copy, np.arange(count)) if count else (piece, vectors, index[piece])
        start = piece.stop


@compiled
def _copy(vectors: Packed, index: np.ndarray, copy: Packed) -> int:
    """Copy as many of the vectors as fit, and return their number."""
    is_sparse, size = vectors.layout == SPARSE, np.uint64(0)
    for position in range(len(index)):
        row = index[position]
        first, last = row * vectors.width, (row + 1) * vectors.width
        if is_sparse:
            first, last = vectors.indptr[row], vectors.indptr[row + 1]
        if np.int64(size) + last - first > len(copy.values):
            return position
        for at in range(first, last):
            copy.values[size] = item(vectors.values, at)
            if is_sparse:
                copy.indices[size] = item(vectors.indices, at)
            size += np.uint64(1)
        copy.indptr[position + 1], copy.terms[position] = size, vectors.terms[row]
    return len(index)
