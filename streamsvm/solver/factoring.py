"""Cholesky factors, in float64, of matrices that rounding may have left short of positive definite."""

from collections.abc import Callable
from functools import partial

import numpy as np
from scipy import linalg

from streamsvm.kernels.threads import ThreadGroup
from streamsvm.rows.source import spans

_DAMPINGS = 0, 1e-14, 1e-12, 1e-10, 1e-8, 1e-6, 1e-4, 1e-2, 1, 100
_PANEL, _LEAST_PANELS = 256, 6


def require_finite(sums: np.ndarray) -> None:
    if not np.isfinite(sums).all():
        raise ValueError('the features are too large for float64 arithmetic; scale them (scale="standard")')


def damped_cholesky(
    matrix: np.ndarray, ridge: np.ndarray | float = 0.0, threads: ThreadGroup | None = None
) -> np.ndarray:
    """The lower factor, with `ridge` added to the diagonal, and as little more as makes up for rounding."""
    require_finite(matrix)
    factor = partial(_in_panels, threads=threads) if threads and len(matrix) > _LEAST_PANELS * _PANEL else _at_once
    return least_damped(lambda: np.array(matrix.T, np.float64, order="F"), factor, ridge)


def least_damped(
    build: Callable[[], np.ndarray], factor: Callable[[np.ndarray], bool], ridge: np.ndarray | float = 0.0
) -> np.ndarray:
    """Build the matrix with an ever higher diagonal, until `factor` succeeds in place. Only one is held at a time."""
    for damping in _DAMPINGS:
        matrix = build()
        require_finite(diagonal := np.abs(matrix.diagonal()))
        np.fill_diagonal(matrix, (diagonal + ridge) * (1 + damping) + damping)
        if factor(matrix):
            return matrix
        del matrix
    return np.diag(np.sqrt(diagonal + 1))


def _at_once(matrix: np.ndarray) -> bool:
    """Factor it in place. False if it is not positive definite."""
    matrix[:], failure = linalg.lapack.dpotrf(matrix, lower=True, overwrite_a=True)
    return not failure


def _in_panels(matrix: np.ndarray, threads: ThreadGroup) -> bool:
    """The same, some columns at a time, so that the threads share the products and the work can be stopped."""
    for start, stop in spans(len(matrix), _PANEL):
        threads.check()
        earlier, panel, size = matrix[start:, :start], matrix[start:, start:stop], stop - start
        threads.each(partial(_subtract_products, panel, earlier), len(panel), 1 + len(panel) // _PANEL)
        if not _at_once(panel[:size]):
            return False
        panel[size:] = linalg.blas.dtrsm(1.0, panel[:size], panel[size:], side=1, lower=1, trans_a=1)
        matrix[:start, start:stop] = 0
    return True


def _subtract_products(panel: np.ndarray, earlier: np.ndarray, rows: slice) -> None:
    panel[rows] -= (earlier[: panel.shape[1]] @ earlier[rows].T).T
