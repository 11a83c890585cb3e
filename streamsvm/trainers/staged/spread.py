"""The stages on a cluster, whose workers keep the examples in parts.

A stage's metrics, global members and top trees are each fitted by one task, to a pool of the rows. One shuffle then
takes every row to its bucket in each of the trees, and another brings the results back beside their rows.
"""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import pairwise
from typing import Any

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
from streamsvm.trainers.staged.buckets import (
    Layout,
    branches_of,
    dealt,
    placed,
    returned_type,
    sent_type,
    solved_buckets,
    to_buckets,
    to_parts,
)
from streamsvm.trainers.staged.centres import Centred, global_member, logistic_member
from streamsvm.trainers.staged.examples import Examples, StoredExamples
from streamsvm.trainers.staged.learning.descent import Family
from streamsvm.trainers.staged.learning.learn import Learned, learn
from streamsvm.trainers.staged.local import top_tree
from streamsvm.trainers.staged.members import Member, Shop
from streamsvm.trainers.staged.plan import Plan
from streamsvm.trainers.staged.trees import grafted

_log = logging.getLogger(__name__)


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
        """The logistic one would keep all workers but one waiting, so the driver fits it while they solve the cells."""
        centred, local, logistic = (
            [one for one in orders if one.kind == kind] for kind in ("global", "local", "logistic")
        )
        yield from map(self._global_member, self._begun(centred))
        pieces = (
            self._positions.link.results([LazyBlock(unchanged, (one,)) for one in self._pooled()]) if logistic else []
        )
        solving = self._local_members(local, list(self._begun(local))) if local else iter(())
        shop, last = Shop.of(self._plan, self._cluster.threads), []
        for _, learned, seed in logistic:
            last.append((yield from logistic_member(self._mean, shop, _stored(pieces), learned, seed)))
        yield from solving
        yield from map(self._global_member, last)

    def _begun(self, orders: Sequence[Order]) -> Iterator[Any]:
        calls = [(self._shared_plan, order, *self._pooled()) for order in orders]
        return self._cluster.map("centres", _begun, calls, 1) if orders else iter(())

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
        """The workers begin at once. The result waits for them."""
        cluster, plan, (tops, shares) = self._cluster, self._plan, zip(*begun, strict=True)
        sent, returned = sent_type(plan), returned_type(plan)
        most = part_rows(plan.budget, cluster.n_threads, sent.itemsize)
        firsts = np.cumsum([0, *(top.n_cells for top in tops)])
        count = min(part_count(len(orders) * plan.n_rows, most, cluster.slots), int(firsts[-1]))
        layout = Layout(plan, orders, list(tops), firsts, dealt(np.concatenate(shares), count))
        shared, step = cluster.share("trees", unchanged, layout), max(2 * most // len(orders), 1)
        ranges = [(low + a, low + b) for low, high in self._spans for a, b in spans(high - low, step)]
        senders = [(shared, span[0], *self._values(span)[:4]) for span in ranges]
        solved = cluster.shuffle("cells", sent, to_buckets, senders, solved_buckets, [(shared,)] * count)
        starts = self._positions.starts
        receivers = [(len(orders), *span) for span in self._spans]
        parts = cluster.shuffle("return", returned, to_parts, [(one, starts) for one in solved], placed, receivers)
        return self._collected(layout, solved, parts)

    def _collected(self, layout: Layout, solved: list[Any], parts: list[Any]) -> Iterator[Member]:
        cluster, (plan, orders, tops, firsts, _), starts = self._cluster, layout, self._positions.starts
        returned, branches = returned_type(plan), dict[int, CellTree]()
        for found in cluster.map("branches", branches_of, zip(solved), cluster.n_threads):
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


def _in_pool(share: float, first_row: int, *columns: np.ndarray) -> Examples:
    """Evenly spaced rows, so that the pool does not depend on the parts."""
    marks = np.floor(np.arange(first_row, first_row + len(columns[0]) + 1) * share)
    return Examples(*columns).subset(np.flatnonzero(np.diff(marks)))


def _stored(pieces: Sequence[Examples]) -> StoredExamples:
    return StoredExamples(*(MemoryColumn(stacked(*own)) for own in zip(*pieces, strict=True) if own[0] is not None))


def _learned(threads: ThreadGroup, plan: Plan, family: Family, seed: list[int], *pool: Examples) -> Learned:
    with serial_blas():
        return learn(threads, plan.axes, plan, _stored(pool), 0, family, seed)


def _begun(threads: ThreadGroup, plan: Plan, order: Order, *pool: Examples) -> Any:
    """All of a member that takes only a sample of the rows: its centres' coefficients, or else its top tree."""
    shop, examples = Shop.of(plan, threads), _stored(pool)
    with serial_blas():
        if order.kind == "local":
            return top_tree(plan, examples, order.learned.metric, order.seed)
        steps = global_member(shop, examples, order.learned, order.seed)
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
