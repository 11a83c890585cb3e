"""The training rows become examples, in this machine's columns or in parts on a cluster's workers."""

from functools import partial
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np

from streamsvm.execution.held import cut_from, stacked
from streamsvm.execution.memory_plan import part_rows
from streamsvm.execution.ranges import each_range
from streamsvm.execution.session import Session
from streamsvm.kernels.learned.axes import Axes
from streamsvm.kernels.threads import ThreadGroup
from streamsvm.passes.statistics import each_block
from streamsvm.problems.folds import workspace
from streamsvm.problems.labels import Labels, joined
from streamsvm.rows.block import Block
from streamsvm.rows.source import spans
from streamsvm.trainers.staged.examples import Gathered, StoredExamples
from streamsvm.trainers.staged.folds import Folds
from streamsvm.trainers.staged.layout import as_positions
from streamsvm.trainers.staged.plan import Plan
from streamsvm.trainers.trainer import Formulation

_LEAST_WEIGHT = 1e-20  # of the mean, so that float32 holds a ridge divided by it


class _Some(NamedTuple):
    """What some consecutive rows become."""

    columns: list[np.ndarray]  # as in `StoredExamples`
    held_out: np.ndarray  # places among those
    labels: Labels  # theirs


class _Coding(NamedTuple):
    """How labels become targets and weights."""

    plan: Plan
    class_weights: np.ndarray | None
    is_regression: bool
    mean: Any = 0.0
    total: float = 1.0  # of the weights

    def sums(self, first_row: int, y: np.ndarray, weights: np.ndarray | None) -> np.ndarray:
        """That of the weights, and then those of the weighted targets."""
        labels = self._labels(first_row, y, weights)
        blocks = (labels.subset(slice(*span)) for span in spans(len(y), self.plan.block_rows))
        return np.sum([np.append(own.weight.sum(), own.weight @ self._targets(own)) for own in blocks], axis=0)

    def some(self, positions: np.ndarray, first_row: int, y: Any, weights: Any, *folds: Any) -> _Some:
        """`folds` are the rows' values in the columns of `Folds`."""
        labels, (numbers, is_scored, units) = self._labels(first_row, y, weights), folds
        labels = labels.subset(used := np.flatnonzero(labels.weight > 0))
        targets = (self._targets(labels) - self.mean).astype(np.float32)[:, None].repeat(2, 1)
        shares = np.maximum(labels.weight / self.total * self.plan.n_rows, _LEAST_WEIGHT).astype(np.float32)
        is_held = (numbers < (self.plan.n_folds if self.plan.is_whole else 1)) & (is_scored is None or is_scored)
        columns = [positions[used], targets, shares, numbers[used], *([] if units is None else [units[used]])]
        return _Some(columns, held_out := np.flatnonzero(is_held[used]), labels.subset(held_out))

    def _labels(self, first_row: int, y: np.ndarray, weights: np.ndarray | None) -> Labels:
        weights = np.ones(len(y)) if weights is None else weights
        weights = weights if self.class_weights is None else weights * self.class_weights[y]
        return Labels(np.arange(first_row, first_row + len(y)), y, weights)

    def _targets(self, labels: Labels) -> np.ndarray:
        if self.is_regression:
            return labels.y[:, None]
        n_outputs = self.plan.n_outputs
        return np.where(labels.y[:, None] == (np.arange(n_outputs) if n_outputs > 1 else 1), 1.0, -1.0)


def gathered(session: Session, formulation: Formulation, folds: Folds, plan: Plan) -> Gathered:
    """One pass over the labels, and one over the rows."""
    data, coding = formulation.data, _Coding(plan, formulation.class_weights, formulation.scheme == "regression")
    sums: Any = sum(each_range(session, data.source.n_rows, plan.block_rows, coding.sums, data.y, data.weight))
    coding = coding._replace(mean=sums[1:] / sums[0], total=sums[0])
    dtypes = ("f4", (plan.n_axes,)), ("f4", (2, plan.n_outputs)), "f4", "i1", *["u8"] * plan.has_units
    gather = _on_workers if session.cluster and not plan.is_whole else _on_this_machine
    stored, held_out, labels = gather(session, formulation, coding, [data.y, data.weight, *folds], dtypes)
    return Gathered(
        stored, coding.mean, np.concatenate(held_out), joined(labels), not coding.is_regression and plan.n_outputs == 1
    )


def _on_this_machine(
    session: Session, formulation: Formulation, coding: _Coding, columns: list[Any], dtypes: Any
) -> tuple:
    plan, source = coding.plan, as_positions(formulation.data.source, formulation.table)
    stored = StoredExamples(*(workspace(session).column(plan.n_rows, dtype) for dtype in dtypes))
    done, held_out, labels = 0, [], []
    for first_row, positions in each_block(session, source, partial(_positions, plan.axes)):
        for start, stop in spans(len(positions), plan.block_rows):
            values = (one and one.read(first_row + start, first_row + stop) for one in columns)
            some = coding.some(positions[start:stop], first_row + start, *values)
            for column, own in zip(stored.columns, some.columns, strict=True):
                column.write(done, own)
            held_out.append(done + some.held_out)
            labels.append(some.labels)
            done += len(some.columns[0])
    return stored, held_out, labels


def _on_workers(session: Session, formulation: Formulation, coding: _Coding, columns: list[Any], dtypes: Any) -> tuple:
    cluster = session.cluster
    assert cluster is not None
    source = formulation.data.source
    row_bytes = source.row_bytes + sum(np.dtype(dtype).itemsize for dtype in dtypes) + 16 * coding.plan.n_outputs
    calls = (
        (coding, cluster.rows(source, slice(*span)), span[0], *(cluster.values(one, span) for one in columns))
        for span in cluster.stretches(source, part_rows(session.budget, cluster.n_threads, row_bytes))
    )
    parts = cluster.keep("examples", _part, calls, cluster.n_threads)
    found = zip(parts, cluster.map("held", _held_out, zip(parts), cluster.n_threads), strict=True)
    used, sizes, held_out, labels = zip(*((part, *own) for part, own in found if own[0]), strict=True)
    starts = list(accumulate(sizes, initial=0))
    stored = (
        cluster.held(list(used), starts, partial(cut_from, at), np.zeros(0, one)) for at, one in enumerate(dtypes)
    )
    return StoredExamples(*stored), list(map(np.add, starts, held_out)), list(labels)


def _positions(axes: Axes, threads: ThreadGroup, block: Block, first_row: int) -> tuple[int, np.ndarray]:
    return first_row, axes.positions(block)


def _part(threads: ThreadGroup, coding: _Coding, block: Block, *others: Any) -> tuple:
    """The columns, and then the held-out places and labels."""
    pieces = spans(block.shape[0], coding.plan.block_rows)
    some = coding.some(stacked(*(coding.plan.axes.positions(block[slice(*span)]) for span in pieces)), *others)
    return *some.columns, some.held_out, some.labels


def _held_out(threads: ThreadGroup, part: tuple) -> tuple[int, np.ndarray, Labels]:
    return len(part[0]), part[-2], part[-1]
