"""Distances and dot products straight from the raw rows, for the audit and for extended precision.

Nothing here is compiled by this package, or shared with the tiles. It is about a hundred times slower than they are,
and is meant for a few rows against many vectors. Only the columns that those few rows use are written out densely.
"""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from scipy import sparse

from streamsvm.rows.block import Block, is_sparse
from streamsvm.rows.scaling import Scaling
from streamsvm.rows.source import spans

_DENSE_VALUES = 1 << 16  # written out at a time
_NARROW = 1 << 12  # sparse rows up to this width find their columns in a table


@np.errstate(over="ignore")  # an infinite distance gives a kernel value of 0
def squared_distances(
    rows: Block, vectors: Block, gamma: Any, scaling: Scaling | None, dtype: np.dtype
) -> tuple[np.ndarray, Any]:
    """Σ gamma × (factor × (x - z))² as [row, vector], by direct differences, and a bound on its relative error."""
    from scipy.spatial.distance import cdist  # it is slow to import, and prediction seldom needs it

    weights = np.asarray(gamma, dtype) * (1.0 if scaling is None else scaling.factor.astype(dtype) ** 2)
    split = _ColumnSplit(rows, vectors, dtype)
    distances, own = np.empty((rows.shape[0], vectors.shape[0]), dtype), _at(weights, split.columns)
    for piece, inside in split.pieces():
        if own.ndim:
            distances[:, piece] = cdist(split.rows, inside, "sqeuclidean", w=own)
        else:
            distances[:, piece] = own * cdist(split.rows, inside, "sqeuclidean")
    if split.values.size:
        distances += split.per_vector(_at(weights, split.features) * split.values**2)
    return distances, np.finfo(dtype).eps / 2 * (split.most_terms + 8)


@np.errstate(over="ignore")
def additive_distances(
    rows: Block, vectors: Block, weights: Any, term: Callable[[Any, Any], np.ndarray], dtype: np.dtype
) -> tuple[np.ndarray, Any]:
    """Σ weight × term(x, z) as [row, vector], and a bound on its relative error. No term may be negative."""
    split, weights = _ColumnSplit(rows, vectors, dtype), np.asarray(weights)
    distances, own = np.empty((rows.shape[0], vectors.shape[0]), dtype), _at(weights, split.columns)
    for piece, inside in split.pieces():
        for number, row in enumerate(split.rows):
            distances[number, piece] = (own * term(row, inside)).sum(axis=1)
    distances += split.per_vector(_at(weights, split.features) * term(0.0, split.values))
    return distances, np.finfo(dtype).eps / 2 * (split.most_terms + 12)


def decay(distances: np.ndarray, relative_error: Any) -> tuple[np.ndarray, np.ndarray]:
    """exp(-distance), and a bound on its error."""
    gram = np.exp(-np.minimum(distances, 700, out=distances))
    return gram, relative_error * gram * (1 + distances)


def dot_products(
    rows: Block, vectors: Block, gamma: Any, scaling: Scaling | None, dtype: np.dtype, constant: float = 0.0
) -> tuple[np.ndarray, np.ndarray]:
    """constant + Σ gamma × x × z over the scaled features, as [row, vector], and a bound on the error of each."""
    weights = np.asarray(gamma, dtype) * (1.0 if scaling is None else scaling.factor.astype(dtype) ** 2)
    centre = np.zeros(()) if scaling is None else scaling.centre.astype(dtype)
    split = _ColumnSplit(rows, vectors, dtype, np.flatnonzero(np.abs(scaling.offset) > 2) if scaling else None)
    dots, sizes = np.empty((2, rows.shape[0], vectors.shape[0]), dtype)
    middle = _at(centre, split.columns)
    weighted = (split.rows - middle) * _at(weights, split.columns)
    for piece, inside in split.pieces():
        moved = inside - middle
        for number, row in enumerate(weighted):
            terms = np.multiply(moved, row, order="C")
            dots[number, piece], sizes[number, piece] = terms.sum(axis=1), np.abs(terms).sum(axis=1)
    roundings = pairwise_roundings(len(split.columns)) + 3
    if scaling is not None:  # in the other columns every row is 0, which scales to -centre × factor
        others = np.delete(weights * centre**2, split.columns[split.columns < len(centre)]).sum()
        terms = -_at(weights * centre, split.features) * split.values
        dots += others + split.per_vector(terms)
        sizes += others + split.per_vector(np.abs(terms))
        roundings += pairwise_roundings(len(centre)) + split.most_terms + 6
    return dots + constant, np.finfo(dtype).eps / 2 * roundings * (sizes + abs(constant))


def pairwise_roundings(n_terms: int) -> int:
    """The most roundings of one term in NumPy's sum along a contiguous axis: runs of 16, and then a binary tree."""
    return min(n_terms, 20 + n_terms.bit_length())


def _at(values: np.ndarray, features: np.ndarray) -> np.ndarray:
    """One number serves every feature. A feature that an array lacks has 0."""
    return np.where(features < len(values), values.take(features, mode="clip"), 0.0) if values.ndim else values


class _ColumnSplit:
    """Splits the features into the `columns` that the rows use and the others, in which only vectors have entries."""

    def __init__(self, rows: Block, vectors: Block, dtype: np.dtype, also: np.ndarray | None = None) -> None:
        self.dtype, self.n_vectors, self.dense_vectors = dtype, vectors.shape[0], None
        if not (is_sparse(rows) or is_sparse(vectors)) and rows.shape[1] == vectors.shape[1]:
            self.columns = np.arange(rows.shape[1] if also is None else max(rows.shape[1], also.max(initial=0) + 1))
            if len(self.columns) == rows.shape[1]:
                self.rows, self.dense_vectors, self.most_terms = rows.astype(dtype), vectors, rows.shape[1]
                self.values, self.features, self.owners = np.zeros(0), self.columns[:0], self.columns[:0]
                return
        rows, vectors = sparse.csr_array(rows), sparse.csr_array(vectors)
        self.columns = np.unique(np.concatenate([rows.indices, [0], [] if also is None else also]).astype(np.int64))
        self.rows = np.zeros((rows.shape[0], len(self.columns)), dtype)
        self.rows[_owners(rows), np.searchsorted(self.columns, rows.indices)] = rows.data
        self.vectors, self.places = vectors, self._places(vectors.indices, vectors.shape[1])
        outside = self.places == len(self.columns)
        self.values, self.features = vectors.data[outside].astype(dtype), vectors.indices[outside]
        self.owners = _owners(vectors)[outside]
        self.most_terms = len(self.columns) + int(np.diff(vectors.indptr).max(initial=0))

    def pieces(self) -> Iterator[tuple[slice, np.ndarray]]:
        """The vectors' values in the columns, as dense arrays of a few vectors each."""
        width = len(self.columns)
        for start, stop in spans(self.n_vectors, 1 + _DENSE_VALUES // max(width, 1)):
            if self.dense_vectors is not None:
                yield slice(start, stop), self.dense_vectors[start:stop].astype(self.dtype, copy=False)
                continue
            bounds, inside = self.vectors.indptr[start : stop + 1], np.zeros((stop - start, width + 1), self.dtype)
            own = slice(bounds[0], bounds[-1])
            inside[np.repeat(np.arange(stop - start), np.diff(bounds)), self.places[own]] = self.vectors.data[own]
            yield slice(start, stop), inside[:, :width]

    def per_vector(self, terms: np.ndarray) -> np.ndarray:
        """Each vector's sum of the terms, which go with its entries outside the columns."""
        sums = np.zeros(self.n_vectors, self.dtype)
        np.add.at(sums, self.owners, terms)
        return sums

    def _places(self, features: np.ndarray, width: int) -> np.ndarray:
        """Where each feature is among the columns; past their end if it is not."""
        if width <= _NARROW and len(features) > width:
            return self._places(np.arange(width), width)[features]
        found = np.searchsorted(self.columns, features)
        return np.where(self.columns.take(found, mode="clip") == features, found, len(self.columns))


def _owners(block: Block) -> np.ndarray:
    return np.repeat(np.arange(block.shape[0]), np.diff(block.indptr))
