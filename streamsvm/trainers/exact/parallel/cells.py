"""Under a narrow kernel, divide an active set into blocks that hardly depend on each other.

Rows that a gap in some feature parts from all others are a cell. A group that is too large for that is put in the
order of a k-d tree, and that order is cut where few kernel values cross the cut. The cuts are drawn anew in each round.
"""

import numpy as np

from streamsvm.kernels.base import Kernel
from streamsvm.kernels.operator import FLOAT32, KernelOperator, Subset
from streamsvm.kernels.prepared import Prepared
from streamsvm.kernels.threads import ThreadGroup
from streamsvm.rows.block import Block
from streamsvm.rows.source import spans

_CELLS_A_BLOCK = 16
_SAMPLE = 1024  # rows whose kernel values are used to place the cuts, or four for each cell if that is more
_VALUES_AT_ONCE = 1 << 16
_WEAK = 0.5  # a cut is weak if the sample's kernel values across it add up to less than this


def narrow_blocks(
    threads: ThreadGroup, kernel: Kernel, block: Block, n_blocks: int, largest_cell: int, seed: tuple[int, int]
) -> np.ndarray:
    """Each row's block. Rows that depend strongly on each other are parted only if they are over `largest_cell`."""
    operator, random = Prepared(kernel, block).operator(FLOAT32), np.random.default_rng(seed)
    _, cells, sizes = np.unique(operator.groups(), return_inverse=True, return_counts=True)
    if (is_large := sizes[cells] > largest_cell).any():
        order = operator.order()
        order = order[is_large[order]]
        order = order[np.argsort(cells[order], kind="stable")]
        n_cells = max(n_blocks * _CELLS_A_BLOCK * len(order) // len(cells), 2)
        cuts = _cuts(threads, operator, order, n_cells, largest_cell, random)
        cells[order] = len(sizes) + np.searchsorted(cuts, np.arange(len(order)), "right")
        sizes = np.bincount(cells)
    loads, owners = np.zeros(n_blocks), np.zeros(len(sizes), np.min_scalar_type(n_blocks))
    by_size = np.argsort(-sizes * random.uniform(0.5, 1, len(sizes)))  # roughly, so that cells meet different others
    dealt, small = np.split(by_size, [4 * n_blocks * _CELLS_A_BLOCK])
    owners[small] = np.arange(len(small)) % n_blocks
    for cell in dealt:
        owners[cell] = loads.argmin()
        loads[owners[cell]] += sizes[cell]
    return owners[cells]


def _cuts(
    threads: ThreadGroup,
    operator: KernelOperator,
    order: np.ndarray,
    n_cells: int,
    largest_cell: int,
    random: np.random.Generator,
) -> list[int]:
    """Increasing positions in the order: the best in each of `n_cells` stretches, if it is weak or is needed."""
    places = np.unique(random.integers(len(order), size=max(_SAMPLE, 4 * n_cells)))
    crossing = _crossing(threads, operator, order[places]) + 0.1 * _WEAK * random.random(len(places) - 1)
    best = np.array(
        [own[crossing[own].argmin()] for own in np.array_split(np.arange(len(crossing)), n_cells) if len(own)]
    )
    is_cut = crossing[best] < _WEAK
    for candidate in np.argsort(crossing[best]):
        ends = np.concatenate([[0], places[best[is_cut]], [len(order)]])
        after = np.searchsorted(ends, places[best[candidate]], "right")
        place, start, stop = places[best[candidate]], ends[after - 1], ends[after]
        is_cut[candidate] |= stop - start > largest_cell and min(place - start, stop - place) > (stop - start) / 4
    return [_refined(threads, operator, order, places[gap], places[gap + 1]) for gap in best[is_cut]]


def _refined(threads: ThreadGroup, operator: KernelOperator, order: np.ndarray, first: int, last: int) -> int:
    """The best position after `first`, and up to `last`, to cut before."""
    while last - first > 1:
        places = np.unique(np.linspace(first, last, min(last - first + 1, _SAMPLE // 8)).astype(np.int64))
        pairs = np.arange(1, len(places)) * np.arange(len(places) - 1, 0, -1)
        gap = (_crossing(threads, operator, order[places]) / pairs).argmin()
        first, last = places[gap], places[gap + 1]
    return last


def _crossing(threads: ThreadGroup, operator: KernelOperator, rows: np.ndarray) -> np.ndarray:
    """For each gap between two consecutive rows, the sum of the kernel values between those before and those after."""
    changes, every = np.zeros(len(rows)), Subset(operator, rows)
    for start, stop in spans(len(rows), max(_VALUES_AT_ONCE // len(rows), 1)):
        upper = np.triu(operator.gram(rows[start:stop], every, threads), start + 1)
        changes[start:stop] += upper.sum(axis=1, dtype=np.float64)
        changes -= upper.sum(axis=0, dtype=np.float64)
    return np.cumsum(changes)[:-1]
