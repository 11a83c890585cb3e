"""The folds in which the rows are validated.

Copies of a row share a fold, or validation would reward learning them by heart. But where each copy is an observation
of its own, new rows will repeat it too, and learning it by heart is right. Its copies are then spread over the folds.
"""

from functools import partial
from typing import Any, NamedTuple

import numpy as np

from streamsvm.execution.session import Session
from streamsvm.kernels.learned.axes import Axes
from streamsvm.kernels.threads import ThreadGroup
from streamsvm.model.table import TableEncoding
from streamsvm.passes.statistics import each_block, row_keys
from streamsvm.problems.folds import workspace
from streamsvm.problems.labels import Labels
from streamsvm.rows.block import Block
from streamsvm.rows.source import spans
from streamsvm.storage.files.column import Column
from streamsvm.storage.keys import joined
from streamsvm.trainers.staged.layout import as_positions, axes_of, fits_stages
from streamsvm.trainers.staged.plan import held_out_share, n_outputs_of
from streamsvm.trainers.trainer import N_FOLDS, Formulation

_LEAST_EXPECTED = 0.1  # copies of a row by chance, from which it is bound to recur
_COUNTED_ROWS = 10_000  # different ones
_DISAGREEING_SHARE = 0.15  # of the repeats
_MANY_COPIES = 10


class _Likely(NamedTuple):
    """The rows whose values are all so common that they would recur if the columns were independent."""

    axes: Axes
    logs: np.ndarray  # of each slot's share of the rows
    least: float

    def among(self, block: Block) -> np.ndarray:
        positions = self.axes.positions(block)
        totals = self.logs[positions.astype(np.int64) + self.axes.starts[:-1]].sum(axis=1)
        return (totals >= self.least) & (positions % 1 == 0).all(axis=1)


class _Census:
    """A sample of the different rows, those with the lowest keys, each with its count and the range of its labels."""

    def __init__(self) -> None:
        self.keys, self.counts, self.lows, self.highs = np.zeros(0, np.uint64), *np.zeros((3, 0))

    def add(self, keys: np.ndarray, labels: Labels) -> None:
        is_used = (labels.weight > 0) & (keys <= self.keys[-1] if len(self.keys) == _COUNTED_ROWS else True)
        keys, y = np.append(self.keys, keys[is_used]), labels.y[is_used]
        order = np.argsort(keys)
        keys, starts = np.unique(keys[order], return_index=True)
        parts = (np.add, self.counts, np.ones(len(y))), (np.minimum, self.lows, y), (np.maximum, self.highs, y)
        merged = [merge.reduceat(np.append(old, new)[order], starts) for merge, old, new in parts]
        self.keys, self.counts, self.lows, self.highs = (one[:_COUNTED_ROWS] for one in (keys, *merged))

    @property
    def has_separate_copies(self) -> bool:
        """A record that was copied keeps its label, and a table that was copied has as many of each row."""
        repeats, mean = self.counts - 1, self.counts.mean()
        disagree = repeats[self.lows < self.highs].sum() > _DISAGREEING_SHARE * repeats.sum()
        return bool(disagree or (np.median(self.counts) >= _MANY_COPIES and self.counts.var() >= mean / 2))


def validation_folds(session: Session, formulation: Formulation, table: TableEncoding | None, seed: int) -> Column:
    """Each row's fold. Of many rows, fold 0 has fewer than the others, and is the only one to be held out."""
    source, counted, census = formulation.data.source, formulation.weighted_rows(), _Census()
    n_rows = source.n_rows if counted is None else len(counted)
    likely = _likely(session, formulation, table, n_rows) if fits_stages(formulation, table) else None
    folds_of = partial(_folds, held_out_share(session.budget, n_rows, n_outputs_of(formulation)), seed)
    folds = workspace(session).column(source.n_rows, np.int8)
    for start, keys, is_likely in each_block(session, as_positions(source, table), partial(_keys, likely)):
        stop = start + len(keys)
        folds.write(start, folds_of(np.where(is_likely, np.arange(start, stop, dtype=np.uint64), keys)))
        census.add(keys, formulation.data.labels(slice(start, stop)))
    for start, stop in spans(source.n_rows if census.has_separate_copies else 0, _COUNTED_ROWS):
        folds.write(start, folds_of(np.arange(start, stop, dtype=np.uint64)))
    return folds


def _likely(session: Session, formulation: Formulation, table: TableEncoding | None, n_rows: int) -> _Likely | None:
    axes, sample = axes_of(session, formulation, table)
    slots = (sample.astype(np.int64) + axes.starts[:-1])[sample % 1 == 0]
    logs = np.log(np.bincount(slots, minlength=axes.starts[-1]) / len(sample) + 1e-300)
    least = np.log(_LEAST_EXPECTED / n_rows)
    return _Likely(axes, logs, least) if np.maximum.reduceat(logs, axes.starts[:-1]).sum() >= least else None


def _keys(likely: _Likely | None, threads: ThreadGroup, block: Block, start: int) -> tuple[int, np.ndarray, Any]:
    return start, row_keys(block), likely is not None and likely.among(block)


def _folds(share: float, seed: int, keys: np.ndarray) -> np.ndarray:
    keys = joined(keys, np.full(1, seed + 1))
    others = 1 + (keys % np.uint64(N_FOLDS - 1)).astype(np.int8)
    return np.where(keys < share * 2.0**64, np.int8(0), others)
