"""Kernel PCA (Schölkopf, Smola and Müller, 1998) on a Nyström basis (Williams and Seeger, 2001).

With the basis' Gram matrix U Λ Uᵀ, a row's projection onto the span of the basis has the coordinates Λ^-½ Uᵀ k(x).
One pass sums their scatter matrix, whose eigenvectors are the components. With every row in the basis, that is exact.
"""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np
from scipy import linalg, sparse

from streamsvm.execution.memory_plan import components_plan
from streamsvm.execution.run import Run
from streamsvm.execution.session import Session
from streamsvm.execution.settings import Progress
from streamsvm.kernels.blas import serial_blas
from streamsvm.kernels.prepared import Prepared
from streamsvm.kernels.threads import Stopped, ThreadGroup
from streamsvm.model.expansion import Expansion
from streamsvm.model.report import Report
from streamsvm.passes.statistics import read_rows
from streamsvm.problems.strata import Strata
from streamsvm.rows.block import Block
from streamsvm.rows.source import MemoryRows, spans
from streamsvm.trainers.reduced.basis import draw
from streamsvm.trainers.reduced.matrices import add_products, features
from streamsvm.trainers.trainer import Formulation, Trained, Trainer, Training

_NEGLIGIBLE = 1e-12  # of the largest eigenvalue, as in scikit-learn
_ROUNDING = 4 * np.finfo(np.float64).eps  # of the Gram matrix's largest eigenvalue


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


@dataclass(frozen=True)
class ComponentsTrainer(Trainer):
    n_basis: int
    n_components: int | None

    def plan(self, run: Run, formulation: Formulation) -> Training:
        return _Training(self, run.session, formulation)


class _Training(Training):
    """If time runs out, the components are those of the rows seen by then, or else of the basis."""

    def __init__(self, trainer: ComponentsTrainer, session: Session, formulation: Formulation) -> None:
        self.session, self.data, self.n_components = session, formulation.data, trainer.n_components
        self.kernel, source = formulation.fitted_kernel(session), self.data.source
        size, executor = min(trainer.n_basis, source.n_rows), session.executor
        block_rows, tile_rows, self.at_once = components_plan(session.budget, source, executor.n_threads, size)
        self.pieces = list(spans(source.n_rows, min(block_rows, max(-(-source.n_rows // executor.slots), tile_rows))))
        chosen = draw(Strata(self.data), size, np.zeros(0, np.int64), trainer.method.seed)
        basis = Prepared(self.kernel, read_rows(session, source, chosen))
        with serial_blas():
            self.projection = _Projection(basis, _coordinates(basis), tile_rows)
        self.moments, self.rows_seen = np.zeros(()), 0

    def train(self) -> Iterator[None]:
        n_rows, size = self.data.source.n_rows, self.projection.basis.block.shape[0]
        with serial_blas():
            for (_, stop), own in zip(self.pieces, self._each_block("scatter", _moments, self.projection), strict=True):
                self.moments, self.rows_seen = self.moments + own, stop
                self.session.report(Progress("components", 1, stop, n_rows, size, None))
                yield

    def result(self) -> Trained:
        projection, n_rows, seen = self.projection, self.data.source.n_rows, self.rows_seen
        vectors = MemoryRows(projection.basis.block)
        with serial_blas():
            if not self.moments.any():
                self.moments = _moments(ThreadGroup(), projection, vectors.block, np.ones(vectors.n_rows))
            eigenvalues, matrix = _components(self.moments, projection.matrix, self.n_components, n_rows)
            extremes = np.zeros(len(matrix))
            with suppress(Stopped):
                for own in self._each_block("signs", _extremes, replace(projection, matrix=matrix)):
                    extremes = np.where(np.abs(own) > np.abs(extremes), own, extremes)
        matrix[extremes < 0] *= -1  # scikit-learn's choice: a component's most extreme training row is positive
        expansion = Expansion(self.kernel, vectors, sparse.csr_array(matrix[:, 1:].T), matrix[:, 0].copy())
        size, is_whole = vectors.n_rows, seen == n_rows
        report = Report(is_whole, None, None, None, 2, 2 * size * seen, 0, size, n_rows, self.session.seconds).changed(
            approximation=None if size == n_rows else f"a random basis of {size:,} vectors",
            message="the components of all the rows" if is_whole else f"stopped at max_time, after {seen:,} rows",
        )
        return Trained(expansion, report, judged=None, eigenvalues=eigenvalues)

    def _each_block(self, name: str, task: Callable, projection: _Projection) -> Iterator[np.ndarray]:
        executor, data, pieces = self.session.executor, self.data, (slice(*span) for span in self.pieces)
        shared = executor.share(f"{name}-basis", replace, projection)
        calls = ((shared, executor.rows(data.source, piece), data.labels(piece).weight) for piece in pieces)
        return executor.map(name, task, calls, self.at_once)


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
