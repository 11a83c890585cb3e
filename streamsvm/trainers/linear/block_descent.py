"""Dual coordinate descent on rows that do not fit in memory: selective block minimisation (Chang and Roth, 2011).

Each block is solved together with a cache, which holds the rows nearest the margin from every other block.
A pass also measures the loss of the weights that it began with, and so gives the duality gap of the pass before it.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from streamsvm.kernels.threads import ThreadGroup
from streamsvm.problems.labels import Labels, joined
from streamsvm.rows.block import Block, stack
from streamsvm.solver.linear.coordinate import CoordinateDescent
from streamsvm.solver.linear.design import Design, Measure
from streamsvm.solver.linear.intervals import Intervals
from streamsvm.solver.linear.newton import Loss
from streamsvm.storage.files.column import Column
from streamsvm.trainers.primal import PrimalContext, RunState, stripes

# Coordinate descent stops after so many epochs, or when the rows' part of the duality gap has fallen to this share.
_BLOCK_STOP = 16, 0.01  # the other blocks would undo more precise work
_CACHE_STOP = 400, 0.0


@dataclass(frozen=True, eq=False)
class _DualRows:
    """Some rows, with their labels and their β."""

    block: Block
    labels: Labels
    beta: np.ndarray  # [row, problem]

    def subset(self, index: np.ndarray) -> "_DualRows":
        return _DualRows(self.block[index], self.labels.subset(index), self.beta[index])

    @classmethod
    def of(cls, pieces: list["_DualRows"]) -> "_DualRows":
        beta = np.concatenate([piece.beta for piece in pieces])
        return cls(stack([piece.block for piece in pieces]), joined([piece.labels for piece in pieces]), beta)


class BlockDescent:
    """`beta` has a value for each row and problem. About `capacity` rows are held at once."""

    def __init__(
        self, context: PrimalContext, state: RunState, features: Callable[[Block], Design], beta: Column, capacity: int
    ) -> None:
        self.context, self.state, self.features, self.beta = context, state, features, beta
        self.n_blocks = -(-context.n_rows // (capacity // 2))
        self.quota = capacity // 2 // self.n_blocks  # how many rows of each block are cached
        self.separable_terms = np.zeros(len(state.primals))  # each problem's `separable_term` over all rows
        self.cache: _DualRows | None = None  # in the order in which their blocks will be visited

    def resume(self, loss: Loss | None = None) -> None:
        """Start from the stored β, or from the derivative of `loss` at the weights. The weights are set to match."""
        context, state, cached = self.context, self.state, []
        weights = np.zeros((len(state.primals), len(state.primals[0].weights)))
        for block in range(self.n_blocks):
            context.executor.threads.check()
            rows = self._read(block)
            design, distances = self.features(rows.block), []
            for number, primal in enumerate(state.primals):
                intervals, outputs = context.costs.intervals(primal.split, rows.labels), design.times(primal.weights)
                beta = rows.beta[:, number] if loss is None else loss.beta(intervals, outputs)
                beta = rows.beta[:, number] = np.clip(beta, *intervals.bounds(context.power))
                weights[number] += design.weighted_sum(beta)
                self.separable_terms[number] += intervals.separable_term(beta, context.power)
                distances.append(_distances(intervals, outputs))
            self._write(block, rows.beta)
            cached.append(rows.subset(self._nearest(distances)))
        state.passes += 1
        self.cache = _DualRows.of(cached)
        for primal, own in zip(state.primals, weights, strict=True):
            primal.weights = own

    def run(self) -> None:
        """Make passes until every problem is over."""
        context, state = self.context, self.state
        while numbers := [number for number, primal in enumerate(state.primals) if not primal.is_over]:
            self._solve_cache(numbers)
            initial = {number: state.primals[number].weights.copy() for number in numbers}
            separable = self.separable_terms.copy()
            totals = np.sum([self._visit(block, initial) for block in range(self.n_blocks)], axis=0)
            state.passes += 1
            for (number, weights), (loss, inside) in zip(initial.items(), totals, strict=True):
                primal, penalty = state.primals[number], weights @ weights / 2
                gap = max(2 * penalty + loss - separable[number], 0)
                state.record(context, primal, Measure(penalty + loss, gap, int(inside)))
                if primal.is_over:
                    primal.weights = weights
                else:
                    primal.measure, primal.iterations = None, primal.iterations + 1

    def _solve_cache(self, numbers: list[int]) -> None:
        """Solve the cached rows alone, and precisely. Once they include all free variables, that is the optimum."""
        if (rows := self.cache) is not None and len(rows.beta):
            design, executor = self.features(rows.block), self.context.executor
            calls = [(design, rows, number, *_CACHE_STOP) for number in numbers]
            list(executor.map("cache", self._improve, calls, executor.n_threads))

    def _visit(self, block: int, initial: dict[int, np.ndarray]) -> np.ndarray:
        """Improve the block's β. Returns its loss and how many of its rows are inside the margin, at `initial`."""
        context, state, (rows, size) = self.context, self.state, self._gather(block)
        design, executor, totals = self.features(rows.block), context.executor, []
        for number, weights in initial.items():
            intervals = context.costs.intervals(state.primals[number].split, rows.labels).between(0, size)
            outputs = design.times(weights)[:size]
            totals.append((intervals.loss(outputs, context.power), np.count_nonzero(intervals.shortfalls(outputs) > 0)))
        calls = [(design, rows, number, *_BLOCK_STOP) for number in initial]
        distances = [own[:size] for own in executor.map("descend", self._improve, calls, executor.n_threads)]
        self._write(block, rows.beta)
        self.cache = rows.subset(np.concatenate([np.arange(size, len(rows.beta)), self._nearest(distances)]))
        return np.array(totals)

    def _nearest(self, distances: list[np.ndarray]) -> np.ndarray:
        """The rows to cache: those that are nearest to the margin of any problem."""
        return np.sort(np.argsort(np.min(distances, axis=0), kind="stable")[: self.quota])

    def _gather(self, block: int) -> tuple[_DualRows, int]:
        """The block's rows followed by the cached rows of the other blocks, and the number of the block's rows."""
        own_rows, cached, self.cache = self._read(block), self.cache, None
        if cached is None:
            return own_rows, len(own_rows.beta)
        is_own = np.isin(cached.labels.rows, own_rows.labels.rows, kind="sort")
        own_rows.beta[np.searchsorted(own_rows.labels.rows, cached.labels.rows[is_own])] = cached.beta[is_own]
        cached = cached.subset(np.flatnonzero(~is_own))
        return _DualRows.of([own_rows, cached]), len(own_rows.beta)

    def _improve(
        self, threads: ThreadGroup, design: Design, rows: _DualRows, number: int, most_epochs: int, reduction: float
    ) -> np.ndarray:
        """Run coordinate descent on the rows. Returns their distances from the margin."""
        context, primal = self.context, self.state.primals[number]
        intervals, start = context.costs.intervals(primal.split, rows.labels), rows.beta[:, number].copy()
        spare_bytes = context.interior_bytes * (most_epochs == _CACHE_STOP[0])
        descent = CoordinateDescent(design, intervals, context.power, start, primal.weights, spare_bytes)
        before, enough = intervals.separable_term(descent.beta, context.power), None
        random = np.random.default_rng([context.method.seed, primal.iterations])
        for measure in descent.rounds(threads, random, most_epochs):
            if enough is None:
                share = measure.objective - (1 - 1 / self.n_blocks) * (primal.weights @ primal.weights) / 2
                enough = max(reduction * measure.gap, context.goal * share / 4)
            if measure.gap <= enough:
                break
        self.separable_terms[number] += intervals.separable_term(descent.beta, context.power) - before
        rows.beta[:, number] = descent.beta
        return _distances(intervals, design.times(primal.weights))

    def _read(self, block: int) -> _DualRows:
        data, pieces = self.context.data, []
        for part in stripes(data.source.n_rows, self.n_blocks, block):
            span = (part.start, part.stop)
            pieces.append(_DualRows(data.source.read(*span), data.labels(part), self.beta.read(*span)))
        return _DualRows.of(pieces)

    def _write(self, block: int, beta: np.ndarray) -> None:
        for part in stripes(self.context.n_rows, self.n_blocks, block):
            own, beta = np.split(beta, [part.stop - part.start])
            self.beta.write(part.start, own)


def _distances(intervals: Intervals, outputs: np.ndarray) -> np.ndarray:
    return np.where(intervals.cost == 0, np.inf, np.abs(intervals.shortfalls(outputs)))
