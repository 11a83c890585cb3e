"""The two shuffles of a stage on a cluster: the rows go to their buckets and are solved, and the results go back."""

import heapq
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from streamsvm.kernels.blas import serial_blas
from streamsvm.kernels.threads import ThreadGroup
from streamsvm.model.stages import CellTree
from streamsvm.rows.source import spans
from streamsvm.storage.files.column import MemoryColumn
from streamsvm.trainers.staged.bench import Order
from streamsvm.trainers.staged.centres import Centred
from streamsvm.trainers.staged.examples import Examples, StoredExamples
from streamsvm.trainers.staged.local import BucketSolver
from streamsvm.trainers.staged.members import Shop
from streamsvm.trainers.staged.plan import Plan


class Layout(NamedTuple):
    """Of a stage's local members. Their buckets are numbered through them all."""

    plan: Plan
    orders: Sequence[Order]
    tops: list[CellTree]
    firsts: np.ndarray  # each member's first bucket, and then the number of buckets
    receivers: np.ndarray  # each bucket's


def sent_type(plan: Plan) -> np.dtype:
    own = [
        ("positions", "f4", (plan.n_axes,)),
        ("targets", "f4", (2, plan.n_outputs)),
        ("weights", "f4"),
        ("folds", "i1"),
    ]
    return np.dtype([("row", np.min_scalar_type(plan.n_rows)), ("bucket", "u4"), *own], align=True)


def returned_type(plan: Plan) -> np.dtype:
    own = [("coefficients", "f4", (plan.n_outputs,)), ("outputs", "f4", (2, plan.n_outputs))]
    return np.dtype([("row", np.min_scalar_type(plan.n_rows)), ("member", "u4"), *own])


def dealt(sizes: np.ndarray, count: int) -> np.ndarray:
    """A receiver for each bucket. The largest go first, each to the receiver that has least."""
    loads, receivers = [(0.0, number) for number in range(count)], np.zeros(len(sizes), np.int64)
    for bucket in np.argsort(-sizes, kind="stable"):
        load, receivers[bucket] = loads[0]
        heapq.heapreplace(loads, (load + sizes[bucket], loads[0][1]))
    return receivers


def to_buckets(threads: ThreadGroup, layout: Layout, first_row: int, *columns: np.ndarray) -> tuple:
    plan, n_rows = layout.plan, len(positions := columns[0])
    records = np.empty((len(layout.orders), n_rows), sent_type(plan))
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


def solved_buckets(
    threads: ThreadGroup, pieces: list[np.ndarray], layout: Layout
) -> tuple[np.ndarray, dict[int, CellTree]]:
    """The results for these rows, and the branch of each bucket."""
    plan, shop = layout.plan, Shop.of(layout.plan, threads)
    results, branches, done = np.empty(sum(map(len, pieces)), returned_type(plan)), {}, 0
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


def branches_of(threads: ThreadGroup, solved: tuple) -> dict[int, CellTree]:
    return solved[1]


def to_parts(threads: ThreadGroup, solved: tuple, starts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return solved[0], np.searchsorted(starts, solved[0]["row"], "right") - 1


def placed(threads: ThreadGroup, pieces: list[np.ndarray], n_members: int, start: int, stop: int) -> dict:
    """Each member's coefficients and outputs for the rows of one part."""
    found: dict[tuple[int, str], np.ndarray] = {}
    for name in ("coefficients", "outputs"):
        values = np.empty((n_members, stop - start), pieces[0].dtype[name])
        for piece in pieces:
            values[piece["member"], piece["row"] - start] = piece[name]
        found |= {(member, name): own for member, own in enumerate(values)}
    return found
