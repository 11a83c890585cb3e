"""The stages on a cluster, whose workers keep the examples in parts.

A stage's metrics, global members and top trees are each fitted by one task, to a pool of the rows. One shuffle then
takes every row to its bucket in each of the trees, and another brings the results back beside their rows.
"""

import heapq
import logging
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import groupby, pairwise
from typing import Any, NamedTuple

import numpy as np

from streamsvm.budget import budget_bytes
from streamsvm.execution.executor import LazyBlock, unchanged
from streamsvm.execution.held import Held, cut, cut_from, part_count, stacked
from streamsvm.execution.memory_plan import MODEL_SHARE, part_rows
from streamsvm.execution.session import Session
from streamsvm.kernels.blas import serial_blas
from streamsvm.kernels.threads import ThreadGroup
from streamsvm.model.stages import CellTree
from streamsvm.problems.folds import workspace
from streamsvm.rows.source import RowSource, spans
from streamsvm.storage.files.column import PIECE_BYTES, Column, MemoryColumn
from streamsvm.trainers.staged.bench import Bench, Order
from streamsvm.trainers.staged.centres import Centred, global_member, logistic_member
from streamsvm.trainers.staged.examples import Examples, StoredExamples
from streamsvm.trainers.staged.learning.descent import Family
from streamsvm.trainers.staged.learning.learn import Learned, learn
from streamsvm.trainers.staged.local import BucketSolver, top_tree
from streamsvm.trainers.staged.members import Member, Shop
from streamsvm.trainers.staged.plan import Plan
from streamsvm.trainers.staged.trees import grafted

_log = logging.getLogger(__name__)


class _Layout(NamedTuple):
    """Of a stage's local members. Their buckets are numbered through them all."""

    plan: Plan
    orders: Sequence[Order]
    tops: list[CellTree]
    firsts: np.ndarray  # each member's first bucket, and then the number of buckets
    receivers: np.ndarray  # each bucket's


class ClusterBench(Bench):
    def __init__(self, session: Session, plan: Plan, examples: StoredExamples, mean: float) -> None:
        assert session.cluster is not None and isinstance(examples.positions, Held)
        self._session, self._cluster, self._plan, self.examples, self._mean = (
            session,
            session.cluster,
            plan,
            examples,
            mean,
        )
        self._positions, self._spans = examples.positions, list(pairwise(examples.positions.starts.tolist()))
        self._shared_plan = self._cluster.share("plan", unchanged, plan)
        self._pool: list[Any] = []

    def learned(self, families: Sequence[Family], seeds: Sequence[list[int]]) -> list[Learned]:
        calls = [(self._shared_plan, *own, *self._pooled()) for own in zip(families, seeds, strict=True)]
        return list(self._cluster.map("metric", _learned, calls, self._plan.at_once(self._plan.learner_bytes)))

    def members(self, orders: Sequence[Order]) -> Iterator[float | Member]:
        calls = [(self._shared_plan, self._mean, order, *self._pooled()) for order in orders]
        begun = zip(orders, self._cluster.map("centres", _begun, calls, 1), strict=True)
        for is_local, group in groupby(begun, lambda pair: pair[0].kind == "local"):
            own, found = zip(*group, strict=True)
            yield from self._local_members(own, found) if is_local else map(self._global_member, found)

    def _global_member(self, centred: Centred) -> Member:
        """Its outputs are computed when they are needed, which for most members is only on the held-out rows."""
        outputs = partial(_outputs, self._cluster.share("centres", unchanged, centred))
        return centred.member(self._positions.mapped(outputs, self.examples.targets.dtype))

    def take_from_targets(self, members: Sequence[Member]) -> None:
        cluster, columns = self._cluster, [self.examples.targets, *(one.outputs for one in members)]
        weights = [one.weight for one in members]
        calls = ((weights, *(cluster.values(one, span) for one in columns)) for span in self._spans)
        self._hold_targets(cluster.keep("residuals", _left, calls, cluster.n_threads))

    def outputs_on(self, rows: np.ndarray, members: Sequence[Member]) -> list[np.ndarray]:
        """In one task for each part. Those that were restored from a checkpoint are the driver's."""
        held = {one: one.outputs for one in members if isinstance(one.outputs, Held) and len(rows)}
        each = zip(*(outputs.pieces(rows) for outputs in held.values()), strict=True)
        parts = self._positions.link.results([LazyBlock(_unseen, own) for own in each]) if held else []
        found = dict(zip(held, map(np.concatenate, zip(*parts, strict=True)), strict=True))
        return [found[one] if one in found else super(ClusterBench, self).outputs_on(rows, [one])[0] for one in members]

    def as_rows(self, columns: Sequence[Column]) -> list[RowSource]:
        """The driver takes a copy, which outlasts the cluster, unless that is more than its budget holds of a model."""
        n_bytes = sum(len(one) * one.dtype.itemsize for one in columns)
        if stays := n_bytes > MODEL_SHARE * budget_bytes(self._session.resources.memory):
            _log.warning(
                "the model takes %dMB, so it stays in parts on the workers; save it before they end", n_bytes / 1e6
            )
        work, found = workspace(self._session), super().as_rows(columns)
        for place, column in enumerate(columns):
            if isinstance(column, Held):
                blocks = (column.read(*span) for span in spans(len(column), 1 + PIECE_BYTES // column.dtype.itemsize))
                copy = None if stays else super().as_rows([work.collected(blocks, len(column), column.dtype)])[0]
                found[place] = replace(column, copy=copy)
        return found

    def _hold_targets(self, parts: list[Any]) -> None:
        targets = self._cluster.held(parts, self._positions.starts, cut, np.zeros(0, self.examples.targets.dtype))
        self.examples, self._pool = replace(self.examples, targets=targets), []

    def _pooled(self) -> list[Any]:
        """Stand for the pool's rows in each part."""
        cluster = self._cluster
        if not isinstance(targets := self.examples.targets, Held):  # from a checkpoint
            sent = (((), targets.read(*span)) for span in self._spans)
            self._hold_targets(cluster.keep("residuals", _left, sent, cluster.n_threads))
        if not self._pool:
            calls = ((self._plan.pool_share, span[0], *self._values(span)) for span in self._spans)
            self._pool = cluster.share_each("pool", _in_pool, calls)
        return self._pool

    def _values(self, span: tuple[int, int]) -> list[Any]:
        return [self._cluster.values(column, span) for column in self.examples.columns]

    def _local_members(self, orders: Sequence[Order], begun: Sequence[Any]) -> Iterator[Member]:
        cluster, plan, (tops, shares) = self._cluster, self._plan, zip(*begun, strict=True)
        sent, returned = _sent_type(plan), _returned_type(plan)
        most = part_rows(plan.budget, cluster.n_threads, sent.itemsize)
        firsts = np.cumsum([0, *(top.n_cells for top in tops)])
        count = min(part_count(len(orders) * plan.n_rows, most, cluster.slots), int(firsts[-1]))
        layout = _Layout(plan, orders, list(tops), firsts, _dealt(np.concatenate(shares), count))
        shared, step = cluster.share("trees", unchanged, layout), max(2 * most // len(orders), 1)
        ranges = [(low + a, low + b) for low, high in self._spans for a, b in spans(high - low, step)]
        senders = [(shared, span[0], *self._values(span)[:4]) for span in ranges]
        solved = cluster.shuffle("cells", sent, _to_buckets, senders, _solved, [(shared,)] * count)
        starts = self._positions.starts
        receivers = [(len(orders), *span) for span in self._spans]
        parts = cluster.shuffle("return", returned, _to_parts, [(one, starts) for one in solved], _placed, receivers)
        branches: dict[int, CellTree] = {}
        for found in cluster.map("branches", _branches, zip(solved), cluster.n_threads):
            branches |= found
        for number, (order, top) in enumerate(zip(orders, tops, strict=True)):
            coefficients, outputs = (
                cluster.held(parts, starts, partial(cut_from, (number, name)), np.zeros(0, returned[name]))
                for name in ("coefficients", "outputs")
            )
            tree = grafted(
                top, [branches.get(one, CellTree.of_one_cell()) for one in range(*firsts[number : number + 2])]
            )
            yield Member(order.learned.metric, coefficients, outputs, np.zeros(plan.n_outputs), tree=tree)


def _sent_type(plan: Plan) -> np.dtype:
    own = [
        ("positions", "f4", (plan.n_axes,)),
        ("targets", "f4", (2, plan.n_outputs)),
        ("weights", "f4"),
        ("folds", "i1"),
    ]
    return np.dtype([("row", np.min_scalar_type(plan.n_rows)), ("bucket", "u4"), *own], align=True)


def _returned_type(plan: Plan) -> np.dtype:
    own = [("coefficients", "f4", (plan.n_outputs,)), ("outputs", "f4", (2, plan.n_outputs))]
    return np.dtype([("row", np.min_scalar_type(plan.n_rows)), ("member", "u4"), *own])


def _dealt(sizes: np.ndarray, count: int) -> np.ndarray:
    """A receiver for each bucket. The largest go first, each to the receiver that has least."""
    loads, receivers = [(0.0, number) for number in range(count)], np.zeros(len(sizes), np.int64)
    for bucket in np.argsort(-sizes, kind="stable"):
        load, receivers[bucket] = loads[0]
        heapq.heapreplace(loads, (load + sizes[bucket], loads[0][1]))
    return receivers


def _in_pool(share: float, first_row: int, *columns: np.ndarray) -> Examples:
    """Evenly spaced rows, so that the pool does not depend on the parts."""
    marks = np.floor(np.arange(first_row, first_row + len(columns[0]) + 1) * share)
    return Examples(*columns).subset(np.flatnonzero(np.diff(marks)))


def _stored(pieces: Sequence[Examples]) -> StoredExamples:
    return StoredExamples(*(MemoryColumn(stacked(*own)) for own in zip(*pieces, strict=True) if own[0] is not None))


def _learned(threads: ThreadGroup, plan: Plan, family: Family, seed: list[int], *pool: Examples) -> Learned:
    with serial_blas():
        return learn(threads, plan.axes, plan, _stored(pool), 0, family, seed)


def _begun(threads: ThreadGroup, plan: Plan, mean: float, order: Order, *pool: Examples) -> Any:
    """All of a member that takes only a sample of the rows: its centres' coefficients, or else its top tree."""
    shop, examples = Shop.of(plan, threads), _stored(pool)
    with serial_blas():
        if order.kind == "local":
            return top_tree(plan, examples, order.learned.metric, order.seed)
        parts = shop, examples, order.learned, order.seed
        steps = global_member(*parts) if order.kind == "global" else logistic_member(mean, *parts)
        try:
            while True:
                next(steps)
        except StopIteration as end:
            return end.value


def _outputs(centred: Centred, positions: np.ndarray) -> np.ndarray:
    with serial_blas():
        return stacked(*(centred.outputs(positions[slice(*span)]) for span in spans(len(positions), Centred.STEP)))


def _left(threads: ThreadGroup, weights: list[float], targets: np.ndarray, *outputs: np.ndarray) -> np.ndarray:
    return targets - sum(weight * own for weight, own in zip(weights, outputs, strict=True))


def _unseen(*outputs: np.ndarray) -> list[np.ndarray]:
    return [own[:, 1] for own in outputs]


def _to_buckets(threads: ThreadGroup, layout: _Layout, first_row: int, *columns: np.ndarray) -> tuple:
    plan, n_rows = layout.plan, len(positions := columns[0])
    records = np.empty((len(layout.orders), n_rows), _sent_type(plan))
    records["row"][0] = np.arange(first_row, first_row + n_rows)
    for name, values in zip(Examples._fields, columns, strict=False):
        records[name][0] = values
    records.view(np.uint8)[1:] = records.view(np.uint8)[0]
    for buckets, order, top, first in zip(records["bucket"], layout.orders, layout.tops, layout.firsts, strict=False):
        for start, stop in spans(n_rows, min(plan.block_rows, Centred.STEP)):
            threads.check()
            with serial_blas():
                buckets[start:stop] = first + top.cells(
                    order.learned.metric.points(plan.axes, positions[start:stop], np.float64)
                )
    return records.ravel(), layout.receivers[records["bucket"].ravel()]


def _solved(threads: ThreadGroup, pieces: list[np.ndarray], layout: _Layout) -> tuple[np.ndarray, dict[int, CellTree]]:
    """The results for these rows, and the branch of each bucket."""
    plan, shop = layout.plan, Shop.of(layout.plan, threads)
    results, branches, done = np.empty(sum(map(len, pieces)), _returned_type(plan)), {}, 0
    numbers, names = [np.ascontiguousarray(piece["bucket"]) for piece in pieces], Examples._fields[:4]
    for bucket in np.unique(np.concatenate(list(map(np.unique, numbers)))).tolist():
        places = [np.flatnonzero(own == bucket) for own in numbers]
        own, member = (
            results[done : (done := done + sum(map(len, places)))],
            np.searchsorted(layout.firsts, bucket, "right") - 1,
        )
        examples, start = StoredExamples(*(shop.work.column(len(own), pieces[0].dtype[name]) for name in names)), 0
        for records in (piece.take(at) for piece, at in zip(pieces, places, strict=True) if len(at)):
            for column, name in zip(examples.columns, names, strict=True):
                column.write(start, records[name])
            own["row"][start : (start := start + len(records))] = records["row"]
        own["member"] = member
        order = layout.orders[member]
        solver = BucketSolver(
            shop, order.learned, examples, MemoryColumn(own["coefficients"]), MemoryColumn(own["outputs"])
        )
        with serial_blas():
            branches[bucket] = solver.solve(threads, 0, len(own), [*order.seed, bucket - int(layout.firsts[member])])
    return results, branches


def _branches(threads: ThreadGroup, solved: tuple) -> dict[int, CellTree]:
    return solved[1]


def _to_parts(threads: ThreadGroup, solved: tuple, starts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return solved[0], np.searchsorted(starts, solved[0]["row"], "right") - 1


def _placed(threads: ThreadGroup, pieces: list[np.ndarray], n_members: int, start: int, stop: int) -> dict:
    """Each member's coefficients and outputs for the rows of one part."""
    found: dict[tuple[int, str], np.ndarray] = {}
    for name in ("coefficients", "outputs"):
        values = np.empty((n_members, stop - start), pieces[0].dtype[name])
        for piece in pieces:
            values[piece["member"], piece["row"] - start] = piece[name]
        found |= {(member, name): own for member, own in enumerate(values)}
    return found
