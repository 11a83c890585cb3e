"""The folds in which the rows are validated.

Copies of a row share a fold, or validation would reward learning them by heart. But where each copy is an observation
of its own, new rows will repeat it too, and learning it by heart is right. Its copies are then spread over the folds.

The rows of a group share a fold too. If the rows have times, fold 0 has the latest, and is the only one that tests.
"""

from collections.abc import Iterable
from functools import partial
from itertools import starmap
from typing import Any, NamedTuple

import numpy as np

from streamsvm.execution.held import cut_from
from streamsvm.execution.memory_plan import part_rows, reading_rows
from streamsvm.execution.session import Session
from streamsvm.kernels.learned.axes import Axes
from streamsvm.kernels.threads import ThreadGroup
from streamsvm.passes.statistics import each_block, row_keys
from streamsvm.problems.folds import calibration_folds, timeline_of, workspace
from streamsvm.problems.labels import Labels
from streamsvm.problems.strata import noise
from streamsvm.rows.block import Block
from streamsvm.rows.source import spans
from streamsvm.storage.datasets.groups import ONE_GROUP, Groups
from streamsvm.storage.files.column import Column
from streamsvm.storage.keys import STEP, blocks_of, joined
from streamsvm.trainers.staged.layout import as_positions, axes_of, fits_stages
from streamsvm.trainers.staged.plan import held_out_share, most_held_out, n_outputs_of
from streamsvm.trainers.trainer import N_FOLDS, Formulation

_LEAST_EXPECTED = 0.1  # copies of a row by chance, from which it is bound to recur
_COUNTED_ROWS = 10_000  # different ones
_DISAGREEING_SHARE = 0.15  # of the repeats
_MANY_COPIES = 10
_PERIODS = 10
_DRIVER_ROWS = 10_000  # of more, a cluster's workers keep the folds


class Folds(NamedTuple):
    """The last two are for rows with groups or times."""

    numbers: Column
    is_scored: Column | None = None  # marks the rows that may test a model without their fold
    units: Column | None = None  # keys of the groups or else the periods, which a metric's learning leaves out whole

    def among_first(self, n_folds: int, rows: np.ndarray) -> np.ndarray:
        """Marks those of the rows that test, if so many folds are held out in turn."""
        return (self.numbers.take(rows) < n_folds) & (self.is_scored is None or self.is_scored.take(rows))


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
        self._merge(keys[is_used], np.ones(np.count_nonzero(is_used)), y := labels.y[is_used], y)

    def join(self, other: "_Census") -> None:
        self._merge(other.keys, other.counts, other.lows, other.highs)

    def _merge(self, keys: np.ndarray, counts: np.ndarray, lows: np.ndarray, highs: np.ndarray) -> None:
        order = np.argsort(keys := np.append(self.keys, keys))
        keys, starts = np.unique(keys[order], return_index=True)
        parts = (np.add, self.counts, counts), (np.minimum, self.lows, lows), (np.maximum, self.highs, highs)
        merged = [merge.reduceat(np.append(old, new)[order], starts) for merge, old, new in parts]
        self.keys, self.counts, self.lows, self.highs = (one[:_COUNTED_ROWS] for one in (keys, *merged))

    @property
    def has_separate_copies(self) -> bool:
        """A record that was copied keeps its label, and a table that was copied has as many of each row."""
        repeats, mean = self.counts - 1, self.counts.mean()
        disagree = repeats[self.lows < self.highs].sum() > _DISAGREEING_SHARE * repeats.sum()
        return bool(disagree or (np.median(self.counts) >= _MANY_COPIES and self.counts.var() >= mean / 2))


def validation_folds(session: Session, formulation: Formulation, seed: int) -> Folds:
    """Of many rows, only some of fold 0 are held out."""
    data, work, counted = formulation.data, workspace(session), formulation.weighted_rows()
    n_rows, n_outputs = data.source.n_rows if counted is None else len(counted), n_outputs_of(formulation)
    places = [slice(*span) for span in spans(data.source.n_rows, STEP)]
    units: Column | None
    blocks: Iterable[Any]
    if data.times is not None:
        timeline, numbers = timeline_of(session, data), _by_content(session, formulation, n_rows, 0.0, seed)
        is_trained, is_scored = next(timeline.splits([1 - 1 / N_FOLDS], seed))
        for at in places:
            numbers.write(at.start, numbers.read(at.start, at.stop) * is_trained[at])
        units = data.groups() or work.mapped(lambda period: period.astype(np.uint64) + 1, timeline.periods(_PERIODS))
        n_first, blocks = int(is_scored.sum()), (is_scored[at] for at in places)
    elif data.stated_groups is not None and Groups.of(work, [work.read(data.stated_groups, data.source.n_rows)]):
        numbers, units = calibration_folds(session, data, N_FOLDS, seed), data.groups()
        if not any(block.any() for block in blocks_of(numbers)):
            raise ValueError(ONE_GROUP)
        n_first, blocks = sum(int((block == 0).sum()) for block in blocks_of(numbers)), (True for _ in places)
    else:
        share = held_out_share(session.budget, n_rows, n_outputs)
        by_content = _on_workers if session.cluster and n_rows > _DRIVER_ROWS else _by_content
        return Folds(by_content(session, formulation, n_rows, share, seed))
    share = most_held_out(session.budget, n_outputs) / max(n_first, 1)
    marks = (own & (noise(np.arange(at.start, at.stop)) < share) for own, at in zip(blocks, places, strict=True))
    return Folds(numbers, work.collected(marks, data.source.n_rows, bool), units)


def _by_content(session: Session, formulation: Formulation, n_rows: int, share: float, seed: int) -> Column:
    """Fold 0 gets this share of the rows, of which `n_rows` have weight."""
    source, census, folds_of = formulation.data.source, _Census(), partial(_folds, share, seed)
    likely = _likely(session, formulation, n_rows) if fits_stages(formulation) else None
    folds = workspace(session).column(source.n_rows, np.int8)
    for start, keys, is_likely in each_block(session, as_positions(source, formulation.table), partial(_keys, likely)):
        stop = start + len(keys)
        folds.write(start, folds_of(np.where(is_likely, np.arange(start, stop, dtype=np.uint64), keys)))
        census.add(keys, formulation.data.labels(slice(start, stop)))
    for start, stop in spans(source.n_rows if census.has_separate_copies else 0, _COUNTED_ROWS):
        folds.write(start, folds_of(np.arange(start, stop, dtype=np.uint64)))
    return folds


def _on_workers(session: Session, formulation: Formulation, n_rows: int, share: float, seed: int) -> Column:
    """The same as `_by_content`."""
    cluster = session.cluster
    assert cluster is not None
    data, census, folds_of = formulation.data, _Census(), partial(_folds, share, seed)
    likely = _likely(session, formulation, n_rows) if fits_stages(formulation) else None
    step = reading_rows(session.budget, as_positions(data.source, formulation.table), cluster.n_threads)
    ranges = cluster.stretches(data.source, part_rows(session.budget, cluster.n_threads, data.source.row_bytes))
    calls = (
        (
            likely,
            folds_of,
            step,
            cluster.rows(data.source, slice(*span)),
            span,
            *(cluster.values(one, span) for one in (data.y, data.weight)),
        )
        for span in ranges
    )
    parts = cluster.keep("folds", _part, calls, cluster.n_threads)
    for own in cluster.map("census", _census_in, zip(parts), cluster.n_threads):
        census.join(own)
    pick = partial(cut_from, int(census.has_separate_copies))
    return cluster.held(parts, [0, *(stop for _, stop in ranges)], pick, np.zeros(0, np.int8))


def _part(
    threads: ThreadGroup,
    likely: Any,
    folds_of: Any,
    step: int,
    block: Block,
    span: tuple[int, int],
    y: Any,
    weights: Any,
) -> tuple:
    """The folds by the rows' values, those by their numbers, and their census."""
    labels, census = Labels(np.arange(*span), y, np.ones(len(y)) if weights is None else weights), _Census()
    keys, numbers = np.empty(len(y), np.uint64), labels.rows.astype(np.uint64)
    for some in starmap(slice, spans(len(y), step)):
        _, own, is_likely = _keys(likely, threads, block[some], 0)
        keys[some] = np.where(is_likely, numbers[some], own)
        census.add(own, labels.subset(some))
    return folds_of(keys), folds_of(numbers), census


def _census_in(threads: ThreadGroup, part: tuple) -> _Census:
    return part[2]


def _likely(session: Session, formulation: Formulation, n_rows: int) -> _Likely | None:
    axes, sample = axes_of(session, formulation)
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
