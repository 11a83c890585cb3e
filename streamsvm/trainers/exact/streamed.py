"""The finish's steps for rows that are scanned in passes, by threads or by workers."""

from collections.abc import Collection, Iterator, Mapping
from functools import partial
from typing import Any, Protocol

import numpy as np

from streamsvm.kernels.operator import EXTENDED, FLOAT32, FLOAT64
from streamsvm.kernels.prepared import Prepared
from streamsvm.passes.statistics import sample_of
from streamsvm.problems.coefficients import union
from streamsvm.rows.source import spans
from streamsvm.solver.dual import Dual, Iterate, KKTSummary, duality_gap
from streamsvm.solver.finish import (
    Attempt,
    Summaries,
    finish,
    inexact_vectors,
    is_affordable,
    objective_needs_recheck,
    rows_to_recheck,
)
from streamsvm.trainers.exact.active_sets import Violators, active_set
from streamsvm.trainers.exact.audit import choose_among, rows_worth_auditing, sample_size
from streamsvm.trainers.exact.context import Context
from streamsvm.trainers.exact.parallel.blocks import Blocks
from streamsvm.trainers.exact.solving import ActiveSet, solve_together
from streamsvm.trainers.exact.state import Certificate, Question, State, StoredRows

_LEAST_ACTIVE_ROWS = 256  # for one of many problems
_FILLED_SHARE, _MOST_FILLED = 1 / 32, 16_384  # of the rows, and in all
_LIKELY_SHARE = 0.01  # of its bound, which a rounding error is likely to reach


class Store(Protocol):
    """Kβ for every row of some problems: `updates.DriverStore`, or `parallel.gradients.ShardedStore`."""

    def update(self, dtype: np.dtype) -> Iterator[None]:
        """Add to every Kβ what the coefficients have changed since it was stored. Yields after each pass."""

    def recompute(self, marks: Mapping[int, Question], dtype: np.dtype) -> None:
        """Replace the Kβ of the rows that each problem's question marks with its value in `dtype`."""

    def ask(self, questions: Mapping[int, Question]) -> Iterator[tuple[int, Any]]:
        """Put each problem's question to all its rows, a part at a time. Yields the problem's number and an answer."""


def finish_streamed(context: Context, state: State, store: Store, attempts: dict[int, Attempt]) -> Summaries:
    """Finish these problems, and give each its certificate. Returns their last summaries."""
    gradients = StreamedGradients(context, state, store, attempts)
    finished: Summaries = {}
    for summaries in finish(gradients, attempts, context.method.tol):
        gradients.certify(summaries)
        finished |= summaries
    return finished


class StreamedGradients:
    """The `Gradients` of the finish. All the problems share each pass."""

    def __init__(self, context: Context, state: State, store: Store, numbers: Collection[int]) -> None:
        self.context, self.state, self.store = context, state, store
        self.duals, self.tol = state.duals, context.method.tol
        self.blocks = {number: Blocks(context) for number in numbers if context.is_parallel}

    def scan(self, numbers: Collection[int], dtype: np.dtype) -> Summaries:
        for _ in self.store.update(dtype):
            self.state.passes += 1
        summaries = {number: KKTSummary.none(self.duals[number].problem.n_constraints) for number in numbers}
        for number, summary in self.store.ask(dict.fromkeys(numbers, _summary)):
            summaries[number] += summary
        with self.context.run.lock:
            for number, summary in summaries.items():
                self.duals[number].multipliers = summary.multipliers
                self.context.monitor.record_gap(self.duals[number], summary.gap)
        return summaries

    def solve(self, summaries: Summaries, attempts: Mapping[int, Attempt]) -> Iterator[int]:
        context = self.context
        noisy = {n for n in self.blocks.keys() & summaries.keys() if _is_noise(summaries[n], attempts[n])}
        yield from noisy
        numbers = [number for number in summaries if number not in noisy]
        for first, last in spans(len(numbers), max(4 * context.plan.active_rows // _LEAST_ACTIVE_ROWS, 1)):
            found = self._violators({number: summaries[number] for number in numbers[first:last]})
            context.monitor.announce("solving")
            sets = {}
            for number, violators in found.items():
                summary, attempt = summaries[number], attempts[number]
                active = active_set(self.duals[number], violators, summary.gap, attempt.goal(self.tol), attempt.dtype)
                blocks = self.blocks.get(number)
                count = blocks.count(active, summary, violators) if blocks else 1
                if blocks and count > 1:
                    blocks.solve(active, count, attempt.goal(self.tol), summary.gap)
                else:
                    sets[number] = active
            yield from self._solve_whole(sets)
        yield from (number for number in numbers if self.duals[number].steps_left(context.method.max_iter) <= 0)

    def recheck(self, summaries: Summaries) -> None:
        sample = Prepared(self.context.kernel, sample_of(self.context.session, self.context.data.source))
        likely_error, betas = sample.operator(FLOAT32).likely_error, {n: self.duals[n].beta.values for n in summaries}
        with_vectors = [
            number
            for number, beta in betas.items()
            if objective_needs_recheck(likely_error * np.abs(beta).max(initial=0), len(beta), self.tol)
        ]
        marks = self._with_multipliers(_doubtful, summaries) | self._with_multipliers(_inexact, with_vectors)
        self.store.recompute(marks, FLOAT64)
        for number in summaries.keys() & self.blocks.keys():
            self.blocks[number].forget()

    def recheck_extended(self, summaries: Summaries) -> list[int]:
        counts, row_bytes = dict.fromkeys(summaries, 0), self.context.data.source.row_bytes
        for number, count in self.store.ask(self._with_multipliers(_count_doubtful, summaries)):
            counts[number] += count
        numbers = [n for n, count in counts.items() if is_affordable(count, len(self.duals[n].beta.rows), row_bytes)]
        self.store.recompute(self._with_multipliers(_doubtful, numbers), EXTENDED)
        return numbers

    def certify(self, summaries: Summaries) -> None:
        """Measure the duality gaps, and choose the rows to audit."""
        context, duals = self.context, self.duals
        questions = {
            n: partial(_closing, duals[n].multipliers, sample_size(context, duals[n]), context.method.seed)
            for n in summaries
        }
        gaps, chosen = dict.fromkeys(summaries, 0.0), dict.fromkeys(summaries, StoredRows.zero(2))
        for number, (gap, stored) in self.store.ask(questions) if questions else ():
            gaps[number] += gap
            chosen[number] = choose_among(context, duals[number], chosen[number], stored)
        with context.run.lock:
            for number, summary in summaries.items():
                duals[number].certificate = Certificate(summary.certified_gap, summary.objective, gaps[number])
                duals[number].to_audit = chosen[number]

    def _with_multipliers(self, function: Any, numbers: Collection[int]) -> dict[int, Question]:
        return {number: partial(function, self.duals[number].multipliers, self.tol) for number in numbers}

    def _violators(self, summaries: Summaries) -> dict[int, Violators]:
        capacity, found = self.context.capacity, {}
        for number, summary in summaries.items():
            size = min(capacity, max(4 * capacity // len(summaries), _LEAST_ACTIVE_ROWS))
            if blocks := self.blocks.get(number):
                size = max(min(size, int(blocks.most_rows(summary))), min(size, _LEAST_ACTIVE_ROWS))
            # Rows near the margin save passes, but one thread solves them, and a cluster sends them through the driver.
            n_members = self.duals[number].n_members
            filled_to = min(_FILLED_SHARE * n_members, _MOST_FILLED) if blocks or self.context.shards else n_members
            found[number] = Violators(size, n_members, filled_to, blocks.turn if blocks else None)
        questions = {number: found[number].question(summary) for number, summary in summaries.items()}
        for number, answer in self.store.ask(questions):
            found[number].take(answer)
        return found

    def _solve_whole(self, sets: dict[int, ActiveSet]) -> Iterator[int]:
        """Solve each set as one task. Yields the problems that could take no step."""
        for group, rows in _sharing_rows(sets, self.context.plan.active_rows) if sets else ():
            solved = solve_together(self.context, "active", rows, (sets[number] for number in group))
            yield from (
                n for n, (_, outcome) in zip(group, solved, strict=True) if outcome.finished and not outcome.steps
            )


def _is_noise(summary: KKTSummary, attempt: Attempt) -> bool:
    """Whether the gap is about what float32 gets wrong, so that more rounds before the recheck would be wasted."""
    return attempt.dtype == FLOAT32 and summary.gap < _LIKELY_SHARE * (summary.certified_gap - summary.gap)


def _summary(rows: np.ndarray, dual: Dual, at: Iterate) -> KKTSummary:
    return KKTSummary.of(dual, at)


def _doubtful(multipliers: np.ndarray, tol: float, rows: np.ndarray, dual: Dual, at: Iterate) -> np.ndarray:
    return rows_to_recheck(dual, at, multipliers, tol)


def _count_doubtful(multipliers: np.ndarray, tol: float, rows: np.ndarray, dual: Dual, at: Iterate) -> int:
    return int(rows_to_recheck(dual, at, multipliers, tol).sum())


def _inexact(multipliers: np.ndarray, tol: float, rows: np.ndarray, dual: Dual, at: Iterate) -> np.ndarray:
    return rows_to_recheck(dual, at, multipliers, tol) | inexact_vectors(at, tol)


def _closing(
    multipliers: np.ndarray, size: int, seed: int, rows: np.ndarray, dual: Dual, at: Iterate
) -> tuple[float, StoredRows]:
    return duality_gap(dual, at, multipliers), rows_worth_auditing(rows, dual, at, size, seed)


def _sharing_rows(sets: dict[int, ActiveSet], most_rows: int) -> Iterator[tuple[list[int], np.ndarray]]:
    """Groups of problems whose active sets fit in memory together, each with all their rows."""
    group: list[int] = []
    rows = np.zeros(0, np.int64)
    for number, active in sets.items():
        joined = union([rows, active.rows])
        if group and len(joined) > most_rows:
            yield group, rows
            group, joined = [], active.rows
        group.append(number)
        rows = joined
    yield group, rows
