"""Compress a model: choose vectors among the rows, move them, and measure what was lost on other rows.

The small model is a reduced one that imitates the large one's outputs (Burges, 1996), on a sample of the rows.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from streamsvm.execution.memory_plan import COMPRESSION_SHARE, MATRIX_SHARE
from streamsvm.execution.session import Session, reporting
from streamsvm.execution.settings import Method, Progress
from streamsvm.kernels.blas import serial_blas
from streamsvm.model.expansion import Expansion
from streamsvm.model.model import Model
from streamsvm.passes.prediction import outputs
from streamsvm.passes.statistics import read_rows
from streamsvm.primal.reduced.basis import BasisSpec
from streamsvm.primal.reduced.train import ReducedProblem, train_reduced
from streamsvm.primal.run import Costs, PrimalContext, PrimalState, RunState
from streamsvm.problems.labels import Data
from streamsvm.rows.block import Block
from streamsvm.rows.source import MemoryRows, RowSource
from streamsvm.training.compression.imitation import Imitation
from streamsvm.training.compression.moving import can_move, moved

_ROWS, _ROWS_A_VECTOR = 60_000, 50
# Of the sample's parts, one decides when to stop moving, one measures the loss, and the others are fitted.
_PARTS, _PART_ROWS = (10, 25), 2000
_LEAST_ROWS = 100  # a smaller sample is not divided
_LEAST_COST = 10.0  # of a squared error, against the penalty
_ROUNDS, _STEPS_A_ROUND, _MOST_STEPS = 10, 40, 30

Usable = Callable[[np.ndarray, Block], np.ndarray]  # from row numbers and their block, marks those to learn from


class Compressed(NamedTuple):
    expansion: Expansion
    is_moved: bool
    test_rows: np.ndarray  # increasing
    test_block: Block
    error: float


def compress(
    session: Session, source: RowSource, model: Model, n_vectors: int, seed: int, usable: Usable
) -> Compressed:
    """The source's rows are read and predicted where the session's tasks run. The rest is done on this machine."""
    large, random = model.expansion, np.random.default_rng(seed)
    most = COMPRESSION_SHARE * session.budget // (3 * source.row_bytes + 80 * large.n_outputs)
    size = int(min(source.n_rows, max(_ROWS, _ROWS_A_VECTOR * n_vectors), max(most, 2 * n_vectors)))
    rows = np.sort(random.choice(source.n_rows, size, replace=False))
    kept = np.flatnonzero(usable(rows, whole := read_rows(session, source, rows)))
    if not len(kept):
        raise ValueError("these rows have weight 0 or were held out from training; compress on the training rows")
    if len(kept) < size:
        rows, whole, size = rows[kept], whole[kept], len(kept)
    parts = random.permutation(size) % np.clip(size // _PART_ROWS, *_PARTS)
    block = whole[:, : model.n_features] if whole.ndim == 2 else whole  # other features change both models alike
    test, checked, fitted = (
        np.flatnonzero(mask | (size < _LEAST_ROWS)) for mask in (parts == 0, parts == 1, parts > 1)
    )
    imitation = Imitation.of(model, _outputs(session, large, block))
    small, is_moved = replace(large, intercepts=large.intercepts - imitation.origin), False
    is_kept = n_vectors >= large.vectors.n_rows and large.routing is None
    n_vectors = min(n_vectors, max(large.vectors.n_rows, 1))
    if not is_kept:
        with reporting(None), Session(replace(session.resources, client=None)) as local, serial_blas():
            training, own = block[fitted], imitation.on(fitted)
            small, table = _chosen(local, large, training, own, n_vectors, seed), own.table
            room = MATRIX_SHARE * local.budget
            can = block.ndim == 2 and can_move(large.kernel, n_vectors, block.shape[1], large.n_outputs, room)
            latest, least = small, imitation.on(checked).error(_outputs(local, small, block[checked]))
            for done in range(_ROUNDS if can else 0):
                if session.on_progress:
                    session.on_progress(
                        Progress("moving the vectors", 0, done, _ROUNDS, n_vectors, None, done / _ROUNDS)
                    )
                latest = moved(local, latest, training, table._replace(cost=_cost(large) * table.cost), _STEPS_A_ROUND)
                if (error := imitation.on(checked).error(_outputs(local, latest, block[checked]))) < least:
                    small, least, is_moved = latest, error, True
    error = imitation.on(test).error(_outputs(session, small, block[test]))
    small = large if is_kept else replace(small, intercepts=small.intercepts + imitation.origin)
    return Compressed(small, is_moved, rows[test], whole[test], error)


def _cost(large: Expansion) -> float:
    """The largest coefficient is about C. With a smaller cost, the penalty would keep the small model too smooth."""
    return float(np.abs(large.coefficients.data).max(initial=_LEAST_COST))


def _chosen(session: Session, large: Expansion, block: Block, loss: Imitation, n_vectors: int, seed: int) -> Expansion:
    method = Method(seed=seed, max_iter=_MOST_STEPS)
    context = PrimalContext(
        session, Data(MemoryRows(block), None), method, Costs(_cost(large)), power=2, goal_share=1.0
    )
    state = RunState([PrimalState(None) for _ in range(large.n_outputs)])
    return train_reduced(context, state, ReducedProblem(large.kernel, loss, BasisSpec(n_vectors, "greedy")))[0]


def _outputs(session: Session, expansion: Expansion, block: Block) -> np.ndarray:
    return np.concatenate(list(outputs(session, expansion, MemoryRows(block))))
