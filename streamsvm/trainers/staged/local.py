"""A local term: the rows are cut into cells, and each cell is solved by itself.

The top of the tree comes from a sample. It shuffles the rows into buckets that fit in memory, each of which grows a
branch and solves its cells. The same shuffle, run backwards, puts the results beside their rows.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from streamsvm.kernels.learned.metrics import Metric, Points
from streamsvm.kernels.threads import ThreadGroup
from streamsvm.model.stages import CellTree
from streamsvm.passes.statistics import row_keys
from streamsvm.rows.source import spans
from streamsvm.solver.ridge.cells import solve_cells
from streamsvm.storage.files.column import Column
from streamsvm.trainers.staged.examples import StoredExamples, weight_of_copies, weighted_sums
from streamsvm.trainers.staged.learning.descent import CONSTANT
from streamsvm.trainers.staged.learning.learn import Learned
from streamsvm.trainers.staged.members import Member, Shop
from streamsvm.trainers.staged.plan import Plan
from streamsvm.trainers.staged.trees import grafted, grown, ticks_of

_BUCKET_FILL = 0.7  # of a block, since the sample only estimates a bucket's size


def top_tree(plan: Plan, examples: StoredExamples, metric: Metric, seed: list[int]) -> tuple[CellTree, np.ndarray]:
    """With the share of the rows in each bucket, as far as a sample of these examples shows."""
    random = np.random.default_rng(seed)
    sample = np.sort(random.choice(len(examples), min(len(examples), plan.block_rows), replace=False))
    most = max(int(_BUCKET_FILL * plan.block_rows * len(sample) / plan.n_rows), 1)
    most = len(sample) if len(sample) == plan.n_rows else most
    top, buckets = grown(metric.points(plan.axes, examples.positions.take(sample), np.float64), most, random)
    return top, np.bincount(buckets, minlength=top.n_cells) / len(sample)


def local_member(shop: Shop, examples: StoredExamples, learned: Learned, seed: list[int]) -> Iterator[float | Member]:
    """Yields the share of the work that is done, and at the end the member."""
    plan, metric = shop.plan, learned.metric
    top, _ = top_tree(plan, examples, metric, seed)

    def buckets_of(threads: ThreadGroup, start: int, stop: int) -> np.ndarray:
        threads.check()
        return top.cells(metric.points(plan.axes, examples.positions.read(start, stop), np.float64))

    shuffle, block_bytes = _Shuffle(shop, top.n_cells), plan.block_rows * plan.row_bytes
    for (start, _), buckets in zip(shop.blocks(), shop.each(buckets_of, shop.blocks(), block_bytes), strict=True):
        shuffle.count(start, buckets)
    shuffled = StoredExamples(*map(shuffle.forward, replace(examples, units=None).columns))
    solver = BucketSolver(shop, learned, shuffled, *shop.result_columns())
    calls = [(*shuffle.bounds[bucket : bucket + 2], [*seed, bucket]) for bucket in range(top.n_cells)]
    branches = []
    for branch in shop.each(solver.solve, calls, 2 * block_bytes + plan.cell_bytes(plan.cell_rows)):
        branches.append(branch)
        yield len(branches) / len(calls)
    coefficients, outputs = shuffle.backward(solver.coefficients), shuffle.backward(solver.outputs)
    yield Member(metric, coefficients, outputs, np.zeros(plan.n_outputs), tree=grafted(top, branches))


class _Shuffle:
    """A stable sort of columns by bucket, a block at a time."""

    def __init__(self, shop: Shop, n_buckets: int) -> None:
        self._shop, self._buckets = shop, shop.work.column(shop.plan.n_rows, np.int32)
        self.bounds = np.zeros(n_buckets + 1, np.int64)

    def count(self, start: int, buckets: np.ndarray) -> None:
        self._buckets.write(start, buckets)
        self.bounds[1:] += np.cumsum(np.bincount(buckets, minlength=len(self.bounds) - 1))

    def forward(self, column: Column) -> Column:
        if len(self.bounds) == 2:
            return column
        result = self._shop.work.column(len(column), column.dtype)
        for start, order, pieces in self._moves():
            values = column.read(start, start + len(order)).take(order, axis=0)
            for place, low, high in pieces:
                result.write(place, values[low:high])
        return result

    def backward(self, column: Column) -> Column:
        if len(self.bounds) == 2:
            return column
        result = self._shop.work.column(len(column), column.dtype)
        for start, order, pieces in self._moves():
            values = np.empty(len(order), column.dtype)
            values[order] = np.concatenate([column.read(place, place + high - low) for place, low, high in pieces])
            result.write(start, values)
        return result

    def _moves(self) -> Iterator[tuple[int, np.ndarray, list[list[int]]]]:
        """For each block: its start, its order, and for each bucket the place and the range of its rows."""
        places = self.bounds[:-1].copy()
        for start, stop in self._shop.blocks():
            self._shop.threads.check()
            buckets = self._buckets.read(start, stop).astype(np.min_scalar_type(len(places)))  # these sort by radix
            ends = np.cumsum(counts := np.bincount(buckets, minlength=len(places)))
            yield start, np.argsort(buckets, kind="stable"), np.c_[places, ends - counts, ends][counts > 0].tolist()
            places += counts


class _Distinct(NamedTuple):
    """A bucket's rows, with those merged that the metric cannot tell apart and that share a fold."""

    keys: np.ndarray
    rows: np.ndarray  # the first of each
    values: np.ndarray  # of the points
    is_held_out: np.ndarray
    targets: np.ndarray
    weights: np.ndarray
    counts: np.ndarray

    def merged(self) -> "_Distinct":
        _, firsts, places = np.unique(self.keys, True, True)
        weights, counts = np.bincount(places, self.weights), np.bincount(places, self.counts)
        targets = weighted_sums(places, self.targets, self.weights / weights[places], len(firsts))
        return _Distinct(*(part[firsts] for part in self[:4]), targets, weights, counts)  # type: ignore[call-arg]


class BucketSolver(NamedTuple):
    shop: Shop
    learned: Learned
    examples: StoredExamples  # in the order of the buckets, as are the results
    coefficients: Column
    outputs: Column

    def solve(self, threads: ThreadGroup, start: int, stop: int, seed: list[int]) -> CellTree:
        """A bucket may be of any size if its rows are mostly copies, so it is read a block at a time."""
        plan = self.shop.plan
        blocks = [(start + low, start + high) for low, high in spans(stop - start, plan.block_rows)]
        points, last = self._read(*blocks[-1])
        distinct, last_keys = last.merged(), last.keys
        del last
        for block in blocks[:-1]:
            distinct = _Distinct(*map(np.concatenate, zip(distinct, self._read(*block)[1], strict=True))).merged()
        points = points._replace(values=distinct.values)
        tree, cells = grown(points, plan.cell_rows, np.random.default_rng(seed))
        coefficients, outputs = self._solved(threads, points, distinct, cells)
        for low, high in blocks:
            places = np.searchsorted(distinct.keys, last_keys if high == stop else self._read(low, high)[1].keys)
            self.outputs.write(low, outputs[places])
            self.coefficients.write(
                low, coefficients[places] * (distinct.rows[places] == np.arange(low, high))[:, None]
            )
        return tree

    def _read(self, start: int, stop: int) -> tuple[Points, _Distinct]:
        positions, targets, weights, folds, _ = self.examples.read(start, stop)
        points = self.learned.metric.points(self.shop.plan.axes, positions, np.float64)
        keys, rows = row_keys(ticks_of(points)) + folds.astype(np.uint64), np.arange(start, stop)
        return points, _Distinct(keys, rows, points.values, folds == 0, targets, weights, np.ones(len(rows)))

    def _solved(
        self, threads: ThreadGroup, points: Points, distinct: _Distinct, cells: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        plan, order = self.shop.plan, np.argsort(2 * cells + distinct.is_held_out, kind="stable")
        bounds, n_train = np.append(0, np.cumsum(np.bincount(cells))), np.bincount(cells, ~distinct.is_held_out)
        ridges = self.learned.ridge / weight_of_copies(distinct.weights, distinct.counts)
        coefficients, outputs = np.empty_like(distinct.targets[:, 0]), np.empty_like(distinct.targets)

        def solve_some(some: slice) -> None:
            own_bounds = bounds[some.start : some.stop + 1]
            targets = distinct.targets[rows := order[own_bounds[0] : own_bounds[-1]]]
            layout = own_bounds - own_bounds[0], n_train[some]
            coefficients[rows], left = solve_cells(
                threads, points.subset(rows), *layout, targets, ridges[rows], CONSTANT
            )
            outputs[rows] = targets - left * _with_copies_seen(distinct, rows, ridges[rows], coefficients[rows], left)

        most = plan.at_once(2 * plan.cell_bytes(plan.cell_rows)) * threads.size // self.shop.threads.size
        threads.each(solve_some, len(n_train), max(min(len(n_train), most), 1))
        return coefficients, outputs


def _with_copies_seen(
    distinct: _Distinct, rows: np.ndarray, ridges: np.ndarray, coefficients: np.ndarray, residuals: np.ndarray
) -> np.ndarray:
    """[row, track, 1]: the share of a residual that stays if only one copy is left out. Held-out rows keep it all.

    New rows will repeat such a row too, and this term has already learned it, so later stages must not do so again.
    """
    first, counts = residuals[:, 0].astype(np.float64), distinct.counts[rows]
    precisions = (coefficients * first).sum(axis=1) / ((first**2).sum(axis=1) + 1e-300)  # the diagonal of A⁻¹
    noise = np.clip(ridges * precisions, 1e-9, 1)  # the ridge's share of the variance of a residual
    shares = noise / (noise + (1 - noise) * np.sqrt(1 - 1 / counts))
    return np.stack([shares, np.where(distinct.is_held_out[rows], 1, shares)], axis=1)[:, :, None]
