"""Kernel PCA (Schölkopf, Smola and Müller, 1998) on a Nyström basis (Williams and Seeger, 2001).

With the basis' Gram matrix U Λ Uᵀ, a row's projection onto the span of the basis has the coordinates Λ^-½ Uᵀ k(x).
One pass sums their scatter matrix, whose eigenvectors are the components. With every row in the basis, that is exact.
"""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy import linalg, sparse

from streamsvm.execution.memory_plan import components_plan
from streamsvm.execution.session import Session
from streamsvm.execution.settings import Progress
from streamsvm.kernels.base import Kernel
from streamsvm.kernels.blas import serial_blas
from streamsvm.kernels.prepared import Prepared
from streamsvm.kernels.threads import Stopped, ThreadGroup
from streamsvm.model.expansion import Expansion
from streamsvm.passes.statistics import read_rows
from streamsvm.primal.reduced.basis import BasisSpec, draw
from streamsvm.primal.reduced.matrices import add_products, features
from streamsvm.problems.labels import Data
from streamsvm.rows.block import Block
from streamsvm.rows.source import MemoryRows, spans

_NEGLIGIBLE = 1e-12  # of the largest eigenvalue, as in scikit-learn
_ROUNDING = 4 * np.finfo(np.float64).eps  # of the Gram matrix's largest eigenvalue


class Components(NamedTuple):
    expansion: Expansion
    eigenvalues: np.ndarray  # of the centred Gram matrix, decreasing
    rows_seen: int


@dataclass(frozen=True, eq=False)
class _Projection:
    """coordinates = matrix @ (1, k(x)). They are measured from the mean of the basis, so that little cancels."""

    basis: Prepared
    matrix: np.ndarray
    tile_rows: int

    def tiles(self, threads: ThreadGroup, block: Block) -> Iterator[tuple[slice, np.ndarray]]:
        for start, stop in spans(block.shape[0], self.tile_rows):
            threads.check()
            yield slice(start, stop), self.matrix @ features(threads, self.basis, block[start:stop])


def principal_components(
    session: Session, data: Data, kernel: Kernel, n_basis: int, n_components: int | None, seed: int
) -> Components:
    """If time runs out, they are those of the rows seen by then, or else of the basis."""
    executor, source = session.executor, data.source
    block_rows, tile_rows, at_once = components_plan(session.budget, source, executor.n_threads, n_basis)
    chosen = np.sort(draw(data, BasisSpec(n_basis, "random"), n_basis, np.zeros(0, np.int64), seed))
    basis = Prepared(kernel, read_rows(session, source, chosen))
    pieces = list(spans(source.n_rows, min(block_rows, max(-(-source.n_rows // executor.slots), tile_rows))))

    def each_block(name: str, task: Callable, projection: _Projection) -> Iterator[tuple[tuple[int, int], np.ndarray]]:
        shared = executor.share(f"{name}-basis", replace, projection)
        calls = ((shared, executor.rows(source, slice(*span)), data.labels(slice(*span)).weight) for span in pieces)
        return zip(pieces, executor.map(name, task, calls, at_once), strict=True)

    with serial_blas():
        projection, moments, seen = _Projection(basis, _coordinates(basis), tile_rows), np.zeros(()), 0
        with suppress(Stopped):
            for (_, seen), own in each_block("scatter", _moments, projection):
                moments = moments + own
                if session.on_progress:
                    session.on_progress(Progress("components", 1, seen, source.n_rows, len(chosen), None))
        if not moments.any():
            moments = _moments(ThreadGroup(), projection, basis.block, np.ones(len(chosen)))
        eigenvalues, matrix = _components(moments, projection.matrix, n_components, source.n_rows)
        extremes = np.zeros(len(matrix))
        with suppress(Stopped):
            for _, own in each_block("signs", _extremes, replace(projection, matrix=matrix)):
                extremes = np.where(np.abs(own) > np.abs(extremes), own, extremes)
    matrix[extremes < 0] *= -1  # scikit-learn's choice: a component's most extreme training row is positive
    expansion = Expansion(kernel, MemoryRows(basis.block), sparse.csr_array(matrix[:, 1:].T), matrix[:, 0].copy())
    return Components(expansion, eigenvalues, seen)


def _coordinates(basis: Prepared) -> np.ndarray:
    """Directions in which the basis has no extent are left out, and so are those with negative eigenvalues."""
    gram = features(ThreadGroup(), basis, basis.block)[1:]
    mean = gram.mean(axis=1)
    values, vectors = linalg.eigh(gram.T, overwrite_a=True)
    first = np.searchsorted(values, _ROUNDING * np.abs(values).max(), side="right")
    vectors = vectors[:, first:]
    vectors /= np.sqrt(values[first:])
    return np.column_stack([-mean @ vectors, vectors.T])


def _moments(threads: ThreadGroup, projection: _Projection, block: Block, weights: np.ndarray) -> np.ndarray:
    """The lower triangle of the weighted sum of (1, coordinates) times its transpose."""
    moments = np.zeros((1 + len(projection.matrix),) * 2)
    with serial_blas():
        for rows, values in projection.tiles(threads, block):
            add_products(threads, moments, np.vstack([np.ones(values.shape[1]), values]) * np.sqrt(weights[rows]))
    return moments


def _components(
    moments: np.ndarray, matrix: np.ndarray, count: int | None, n_rows: int
) -> tuple[np.ndarray, np.ndarray]:
    """The eigenvalues, and the matrix that turns (1, k(x)) into components. Those beyond the rank are 0."""
    mean, scatter, size = moments[1:, 0] / moments[0, 0], moments[1:, 1:], len(matrix)
    floor = _ROUNDING * scatter.diagonal().max(initial=0)
    scatter -= np.outer(mean, moments[1:, 0])
    wanted = [max(size - (count or size), 0), size - 1]
    values, vectors = linalg.eigh(scatter, subset_by_index=wanted) if size else (np.zeros(0), np.zeros((0, 0)))
    kept = np.flatnonzero(values > max(_NEGLIGIBLE * values.max(initial=0), floor))[::-1]
    components = vectors[:, kept].T @ matrix
    components[:, 0] -= mean @ vectors[:, kept]
    missing = max(min(count or 1, n_rows) - len(kept), 0)
    return np.pad(values[kept], (0, missing)), np.pad(components, ((0, missing), (0, 0)))


def _extremes(threads: ThreadGroup, projection: _Projection, block: Block, weights: np.ndarray) -> np.ndarray:
    """Each component's value of the greatest size."""
    extremes = np.zeros((len(projection.matrix), 1))
    with serial_blas():
        for rows, values in projection.tiles(threads, block):
            values = np.hstack([extremes, values[:, weights[rows] > 0]])
            extremes = np.take_along_axis(values, np.abs(values).argmax(axis=1)[:, None], axis=1)
    return extremes[:, 0]
