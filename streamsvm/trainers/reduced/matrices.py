"""The basis × basis matrices. Only their lower triangles count, and none is ever copied, since they may fill memory."""

from collections.abc import Callable

import numpy as np
from scipy import linalg

from streamsvm.kernels.operator import FLOAT64, Subset
from streamsvm.kernels.prepared import Prepared
from streamsvm.kernels.threads import ThreadGroup
from streamsvm.rows.block import Block
from streamsvm.rows.source import spans
from streamsvm.solver.factoring import least_damped

STRIP = 256  # lines of a matrix that are computed at once


class Factor:
    """A positive definite matrix, held as its Cholesky factor."""

    def __init__(self, build: Callable[[], np.ndarray]) -> None:
        """If rounding has made the matrix indefinite, it is built again, and its diagonal is raised."""
        self.lower = least_damped(build, lambda matrix: not linalg.lapack.dpotrf(matrix.T, overwrite_a=True)[1])

    def times(self, vector: np.ndarray) -> np.ndarray:
        return self.lower @ (vector @ self.lower)

    def whitened(self, vectors: np.ndarray, transposed: bool = False) -> np.ndarray:
        """L⁻¹ v, or L⁻ᵀ v."""
        return linalg.solve_triangular(self.lower, vectors, trans=int(transposed), lower=True, check_finite=False)

    def solve(self, vector: np.ndarray) -> np.ndarray:
        return self.whitened(self.whitened(vector), transposed=True)

    def matrix(self, threads: ThreadGroup) -> np.ndarray:
        matrix = np.zeros(self.lower.shape)
        add_products(threads, matrix, self.lower, is_triangular=True)
        return matrix


def add_products(threads: ThreadGroup, matrix: np.ndarray, columns: np.ndarray, is_triangular: bool = False) -> None:
    """Add columns @ columns.T to the matrix."""
    strips = iter(list(spans(len(matrix), STRIP))[::-1])

    def work() -> None:
        for start, stop in strips:
            threads.check()
            used = columns[:stop, :stop] if is_triangular else columns[:stop]
            matrix[start:stop, :stop] += used[start:] @ used.T

    threads.together(work, -(-len(matrix) // STRIP))


def features(threads: ThreadGroup, basis: Prepared, block: Block) -> np.ndarray:
    """[weight, row]: what the weights multiply. The first is the intercept, and the others go with the vectors."""
    values = np.ones((1 + basis.block.shape[0], block.shape[0]))
    operator = basis.operator(FLOAT64)
    values[1:] = operator.gram(operator.all().index, operator.prepare_like(block).all(), threads)
    return values


def penalty_of(threads: ThreadGroup, basis: Prepared, ridge: float) -> Factor:
    """The matrix R of the penalty ½ wᵀRw: a 1 for the intercept, and the Gram matrix of the basis.

    Its diagonal is raised by the share `ridge`, since vectors may be alike or equal.
    """
    operator, size = basis.operator(FLOAT64), basis.block.shape[0]

    def build() -> np.ndarray:
        matrix = np.zeros((1 + size, 1 + size))
        matrix[0, 0], gram = 1.0, matrix[1:, 1:]
        for start, stop in spans(size, STRIP):
            gram[start:stop, :stop] = operator.gram(np.arange(start, stop), Subset(operator, np.arange(stop)), threads)
        if not basis.kernel.is_psd:  # the absolute values of the eigenvalues make the problem convex
            values, vectors = linalg.eigh(gram)
            vectors *= np.abs(values) ** 0.5
            gram[:] = vectors @ vectors.T
        np.fill_diagonal(gram, gram.diagonal() + ridge * (gram.diagonal().mean() or 1.0))
        return matrix

    return Factor(build)
