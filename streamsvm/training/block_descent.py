"""Dual coordinate descent on rows that do not fit: selective block minimisation (Chang and Roth, 2011).

Each block is solved together with the rows nearest the margin from every other block, which stay in memory.
A pass also measures the loss of the weights that it began with, and so certifies the pass before it.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from streamsvm.kernels.team import Team
from streamsvm.rows.block import Block, stack
from streamsvm.solver.coordinate import Ascent, dual_gain, feasible
from streamsvm.solver.design import Design, Measure, shortfalls, total_loss
from streamsvm.storage.column import Column
from streamsvm.training.data import Labels
from streamsvm.training.linear_job import Course, Job, joined, stripes

_EPOCHS_PER_BLOCK = 24
_REDUCTION = 1e-3  # of a block's gap; the other blocks would undo more precise work


@dataclass(frozen=True, eq=False)
class _Rows:
    block: Block
    labels: Labels
    alpha: np.ndarray  # [row, problem]

    def subset(self, index: np.ndarray) -> "_Rows":
        return _Rows(self.block[index], self.labels.subset(index), self.alpha[index])

    @classmethod
    def of(cls, pieces: list["_Rows"]) -> "_Rows":
        alpha = np.concatenate([piece.alpha for piece in pieces])
        return cls(stack([piece.block for piece in pieces]), joined([piece.labels for piece in pieces]), alpha)


class BlockDescent:
    """`alpha` has a value for each row and problem. About `capacity` rows are held at once."""

    def __init__(self, job: Job, features: Callable[[Block], Design], alpha: Column, capacity: int) -> None:
        self.job, self.features, self.alpha = job, features, alpha
        self.n_blocks = -(-job.data.source.n_rows // (capacity // 2))
        self.quota = capacity // 2 // self.n_blocks
        self.gains = np.zeros(len(job.courses))
        self.kept: _Rows | None = None  # block by block, first those of the block that comes next

    def resume(self) -> None:
        """Make the α of an earlier fit feasible, and the weights theirs."""
        job = self.job
        weights = np.zeros((len(job.courses), len(job.courses[0].weights)))
        for block in range(self.n_blocks):
            job.session.executor.team.check()
            rows = self._read(block)
            design = self.features(rows.block)
            for number, course in enumerate(job.courses):
                cost = job.cost(course, rows.labels)
                alpha = rows.alpha[:, number] = feasible(rows.alpha[:, number], cost, job.power)
                weights[number] += design.summed(alpha * np.sign(cost))
                self.gains[number] += dual_gain(alpha, cost, job.power)
            self._write(block, rows.alpha)
        job.passes += 1
        for course, own in zip(job.courses, weights, strict=True):
            course.weights = own

    def run(self) -> None:
        job = self.job
        while numbers := [number for number, course in enumerate(job.courses) if not course.is_over]:
            opening, gains = {number: job.courses[number].weights.copy() for number in numbers}, self.gains.copy()
            totals = np.sum([self._visit(block, opening) for block in range(self.n_blocks)], axis=0)
            job.passes += 1
            for (number, weights), (loss, inside) in zip(opening.items(), totals, strict=True):
                course, penalty = job.courses[number], weights @ weights / 2
                job.record(course, Measure(penalty + loss, max(2 * penalty + loss - gains[number], 0), int(inside)))
                if course.is_over:
                    course.weights = weights
                else:
                    course.measure, course.iterations = None, course.iterations + 1

    def _visit(self, block: int, opening: dict[int, np.ndarray]) -> np.ndarray:
        """Improve the block. Returns its loss and its rows inside the margin, for each of the opening weights."""
        rows, size = self._gather(block)
        design, executor = self.features(rows.block), self.job.session.executor
        calls = [(design, rows, size, number, weights) for number, weights in opening.items()]
        totals, distance = [], np.full(size, np.inf)
        for total, own in executor.map("descend", self._improve, calls, executor.threads):
            totals.append(total)
            np.minimum(distance, own, out=distance)
        self._write(block, rows.alpha)
        nearest = np.argsort(distance, kind="stable")[: self.quota]
        self.kept = rows.subset(np.concatenate([np.arange(size, len(rows.alpha)), np.sort(nearest)]))
        return np.array(totals)

    def _gather(self, block: int) -> tuple[_Rows, int]:
        """The block's rows, then the others that are kept; and how many are the block's."""
        fresh, kept, self.kept = self._read(block), self.kept, None
        if kept is None:
            return fresh, len(fresh.alpha)
        is_own = np.isin(kept.labels.rows, fresh.labels.rows, kind="sort")
        fresh.alpha[np.searchsorted(fresh.labels.rows, kept.labels.rows[is_own])] = kept.alpha[is_own]
        kept = kept.subset(np.flatnonzero(~is_own))
        return _Rows.of([fresh, kept]), len(fresh.alpha)

    def _improve(
        self, team: Team, design: Design, rows: _Rows, size: int, number: int, opening: np.ndarray
    ) -> tuple[tuple[float, int], np.ndarray]:
        job = self.job
        course = job.courses[number]
        cost = job.cost(course, rows.labels)
        before = shortfalls(design.times(opening), cost)[:size]
        ascent = Ascent(design, cost, job.power, rows.alpha[:, number].copy(), course.weights)
        gain = ascent.gain()
        self._descend(team, course, ascent)
        self.gains[number] += ascent.gain() - gain
        rows.alpha[:, number] = ascent.alpha
        distance = np.where(cost == 0, np.inf, np.abs(shortfalls(design.times(course.weights), cost)))
        return (total_loss(before, cost[:size], job.power), np.count_nonzero(before > 0)), distance[:size]

    def _descend(self, team: Team, course: Course, ascent: Ascent) -> None:
        random, enough = np.random.default_rng([self.job.method.seed, course.iterations]), None
        for measure in ascent.rounds(team, random, _EPOCHS_PER_BLOCK):
            if enough is None:
                enough = max(_REDUCTION * measure.gap, self.job.target * measure.objective / (4 * self.n_blocks))
            if measure.gap <= enough:
                return

    def _read(self, block: int) -> _Rows:
        data, pieces = self.job.data, []
        for part in stripes(data.source.n_rows, self.n_blocks, block):
            span = (part.start, part.stop)
            pieces.append(_Rows(data.source.read(*span), data.labels(part), self.alpha.read(*span)))
        return _Rows.of(pieces)

    def _write(self, block: int, alpha: np.ndarray) -> None:
        for part in stripes(self.job.data.source.n_rows, self.n_blocks, block):
            own, alpha = np.split(alpha, [part.stop - part.start])
            self.alpha.write(part.start, own)
