"""Explicit features for any kernel: a Cholesky factor of the Gram matrix, with as many columns as that has rank.

The pivots are drawn a block at a time, in proportion to what the factor still misses of the diagonal (Chen, Epperly,
Tropp and Webber, 2022).
"""

import numpy as np
from scipy import linalg

from streamsvm.kernels.operator import KernelOperator, Subset
from streamsvm.kernels.threads import ThreadGroup
from streamsvm.rows.source import spans

_BLOCK = 64
_NEGLIGIBLE = 1e-13  # of a row's own kernel value


def cholesky_features(
    operator: KernelOperator, index: np.ndarray, most_rank: int, threads: ThreadGroup
) -> tuple[np.ndarray | None, int]:
    """[row, feature], or None if the rank is over `most_rank`, and the number of kernel values that were made."""
    pieces = (index[start:stop] for start, stop in spans(len(index), _BLOCK))
    diagonal = np.concatenate([operator.gram(own, Subset(operator, own), threads).diagonal() for own in pieces])
    factor, missing = np.empty((min(most_rank + _BLOCK, len(index)), len(index))), diagonal.copy()
    rank, made, random = 0, _BLOCK * len(index), np.random.default_rng(0)
    while len(open_rows := np.flatnonzero(missing > _NEGLIGIBLE * np.abs(diagonal) * (1 + rank / _BLOCK))):
        if rank >= most_rank:
            return None, made
        threads.check()
        pivots = open_rows[np.argsort(random.exponential(size=len(open_rows)) / missing[open_rows])[:_BLOCK]]
        lines = operator.gram(index[pivots], Subset(operator, index), threads) - factor[:rank, pivots].T @ factor[:rank]
        scales = 1 / np.sqrt(missing[pivots])
        # A pivot that the block's others nearly explain is left for later, since it would magnify their errors.
        upper, order, count, _ = linalg.lapack.dpstrf(lines[:, pivots] * scales * scales[:, None], 1e-3)
        kept, made = order[:count] - 1, made + lines.size
        new = linalg.solve_triangular(upper[:count, :count], lines[kept] * scales[kept, None], "T", check_finite=False)
        factor[rank : rank + count], rank = new, rank + count
        missing -= np.einsum("fr,fr->r", new, new)
        missing[pivots[kept] if count else pivots] = 0
    return factor[:rank].T, made
