"""A sample of the rows to train on: at random, by class, or where the classes meet.

The last follows Shin and Cho (2007): a row whose neighbours have mixed labels is likely to be a support vector.
"""

from collections.abc import Iterator
from contextlib import suppress
from numbers import Integral

import numpy as np

from streamsvm.budget import require
from streamsvm.execution.memory_plan import Plan
from streamsvm.execution.session import Session
from streamsvm.kernels.base import Kernel
from streamsvm.kernels.operator import FLOAT64, Subset
from streamsvm.kernels.prepared import Prepared
from streamsvm.kernels.threads import Stopped, ThreadGroup
from streamsvm.passes.statistics import sample_of
from streamsvm.problems.labels import Data
from streamsvm.problems.strata import Strata
from streamsvm.rows.block import Block
from streamsvm.rows.source import spans

_REFERENCE_ROWS = 2048
_NEIGHBOURS = 8
_LEAST_WEIGHT = 0.02  # some rows from deep inside a class keep the model right there too
_TILE = 64
_SAMPLING_BYTES = 400  # for each row of the sample


def sample_rows(session: Session, data: Data, kernel: Kernel, amount: float, selection: str, seed: int) -> np.ndarray:
    """The sample's rows, in increasing order. Every class is among them, however small the sample.

    `amount` is a number of rows if it is a whole number, and otherwise a share of them.
    """
    strata = Strata(data)
    total = int(strata.counts.sum())
    size = min(int(amount), total) if isinstance(amount, Integral) else max(round(amount * total), 1)
    require(session.budget, _SAMPLING_BYTES * size, f"a subsample of {size:,} rows")
    quotas = strata.proportional_quotas(size) if selection == "stratified" else strata.least_quotas(size)
    if selection == "neighbors":
        with suppress(Stopped):  # if time is up, a random sample still gives a model
            return strata.draw(size, quotas, seed, _sampling_weights(session, strata, kernel, seed + 1))
    return strata.draw(size, quotas, seed)


class _Reference:
    """Labelled rows among which neighbours are sought, by distance in the kernel's feature space."""

    def __init__(self, kernel: Kernel, block: Block, strata: np.ndarray) -> None:
        self.rows, self.strata = Prepared(kernel, block), strata
        operator = self.rows.operator(FLOAT64)
        tiles = (np.arange(*span) for span in spans(len(strata), _TILE))
        norms = np.concatenate(
            [operator.gram(tile, Subset(operator, tile), ThreadGroup()).diagonal() for tile in tiles]
        )
        self.half_norms = (norms - norms.min()) / 2  # the nearest z has the largest K(x, z) - K(z, z) / 2


def _sampling_weights(session: Session, strata: Strata, kernel: Kernel, seed: int) -> Iterator[np.ndarray]:
    """Each block's sampling weights. Neighbours come from a sample of fixed size, so the time is linear in the rows."""
    executor, data, source = session.executor, strata.data, strata.data.source
    plan = Plan.of(session.budget, source, sample_of(session, source), kernel, executor.n_threads)
    size = min(_REFERENCE_ROWS, plan.vector_rows)
    chosen = strata.draw(size, strata.proportional_quotas(size), seed)
    parts = (kernel, executor.rows(source, chosen), strata.of(data.labels(chosen)))
    reference = executor.share("reference", _Reference, *parts)
    for rows, _ in strata.blocks():
        pieces = spans(len(rows), min(plan.block_rows, max(len(rows) // executor.slots, _TILE)))
        calls = ((reference, executor.rows(source, rows[start:stop])) for start, stop in pieces)
        yield _LEAST_WEIGHT + np.concatenate([[], *executor.map("neighbors", _impurity, calls, executor.n_threads)])


def _impurity(threads: ThreadGroup, reference: _Reference, block: Block) -> np.ndarray:
    """The chance that two of a row's neighbours differ.

    The row's own label plays no part: a sample that favoured the mislabelled rows would teach the wrong answer.
    """
    references, count = reference.rows.operator(FLOAT64), min(_NEIGHBOURS, len(reference.strata))
    operator, impurity = references.prepare_like(block), np.empty(block.shape[0])
    for start, stop in spans(len(impurity), _TILE):
        threads.check()
        gram = references.gram(references.all().index, Subset(operator, np.arange(start, stop)), threads).T
        strata = reference.strata[np.argpartition(gram - reference.half_norms, -count, axis=1)[:, -count:]]
        impurity[start:stop] = (strata[:, :, None] != strata[:, None, :]).mean(axis=(1, 2))
    return impurity
