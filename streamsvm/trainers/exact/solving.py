"""Solve active sets on the executor.

Each solve returns its outcome. Its coefficients also go into the problem's state as soon as the driver hears of
them, and so in the middle of a long solve too, which is how a checkpoint loses no more than one interval. On a
cluster, solves run in slices of time, so that the driver never knows much less than a worker does.
"""

import math
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from streamsvm.budget import release_freed
from streamsvm.kernels.operator import FLOAT32
from streamsvm.kernels.prepared import Prepared
from streamsvm.kernels.threads import Stopped
from streamsvm.problems.coefficients import union
from streamsvm.rows.source import in_groups
from streamsvm.solver.dual import Iterate
from streamsvm.trainers.exact.context import Context
from streamsvm.trainers.exact.state import DualState
from streamsvm.trainers.exact.tasks import DualTask, Outcome, Scope, solve_block, solve_duals

_SLICE_SECONDS = 0.1, 60.0  # the least and the most that a worker solves between two messages to the driver
_WATCHED_SECONDS = 2.0  # the first slice, if the progress is shown
_LISTENING_SHARE = 0.02  # of a short solve's time, for copying its β into the history
_BATCH_ROWS, _BATCHES_A_SLOT = 16_000, 4
_LEAST_COUNTED_ROWS = 100  # a smaller problem takes about as long
_ROUGH_GAP = 0.3  # of the targets' standard deviation, which for two classes is about the margin


class ActiveSet(NamedTuple):
    """Rows of one problem to solve together, while all other coefficients stay as they are."""

    state: DualState
    rows: np.ndarray
    tol: float
    scope: Scope = "part"
    dtype: np.dtype = FLOAT32
    k_beta: np.ndarray | None = None  # NaN, or None for all, where it is to come from the set's own β
    error: np.ndarray | None = None
    fixed_k_beta: np.ndarray | None = None  # what the vectors outside the set add to Kβ, if `k_beta` leaves that out
    n_blocks: int = 1  # if the set is one of several blocks that are solved side by side
    may_wait: bool = False  # whether its solution need not be in the state's β until that is settled


Solved = tuple[ActiveSet, Outcome]


@dataclass
class _Group:
    """The active sets of one task, and the latest outcome of each, with the steps of all its slices."""

    sets: Sequence[ActiveSet]
    outcomes: dict[int, Outcome] = field(default_factory=dict)

    def unfinished(self) -> dict[int, ActiveSet]:
        """Each set, as its last slice left it."""
        left = {}
        for number, active in enumerate(self.sets):
            if (last := self.outcomes.get(number)) is None:
                left[number] = active
            elif not last.finished:
                left[number] = active._replace(k_beta=last.at.k_beta, error=last.at.error)
        return left

    def take(self, outcomes: Sequence[Outcome], commit: Callable[[ActiveSet, Outcome], None]) -> None:
        for number, outcome in zip(self.unfinished(), outcomes, strict=True):
            commit(self.sets[number], outcome)
            earlier = self.outcomes[number].steps if number in self.outcomes else 0
            self.outcomes[number] = outcome._replace(steps=earlier + outcome.steps)


def _in_slices(
    groups: Iterable[Sequence[ActiveSet]],
    solve: Callable[[Iterator[list[ActiveSet]]], Iterator[Sequence[Outcome]]],
    commit: Callable[[ActiveSet, Outcome], None],
) -> Iterator[list[Solved]]:
    """Each group's final outcomes, in order. A group that paused is sent to `solve` again, ahead of new ones.

    Once a solve was stopped, nothing more is sent, and what the running ones return is still committed.
    """
    fresh, stopped = iter(groups), False
    begun: deque[_Group] = deque()
    sent: deque[_Group] = deque()
    paused: deque[_Group] = deque()

    def work() -> Iterator[list[ActiveSet]]:
        while not stopped:
            if paused:
                sent.append(paused.popleft())
            elif (sets := next(fresh, None)) is not None:
                begun.append(_Group(sets))
                sent.append(begun[-1])
            else:
                return
            yield list(sent[-1].unfinished().values())

    while True:
        for outcomes in solve(work()):
            sent[0].take(outcomes, commit)
            if (group := sent.popleft()).unfinished():
                paused.append(group)
            stopped = stopped or any(not (one.finished or one.paused) for one in outcomes)
            while begun and not begun[0].unfinished():
                group = begun.popleft()
                yield list(zip(group.sets, group.outcomes.values(), strict=True))
        if stopped:
            raise Stopped
        if not paused:
            return


def solve_together(context: Context, name: str, rows: np.ndarray, sets: Iterable[ActiveSet]) -> Iterator[Solved]:
    """Solve active sets that all lie within `rows`, which are read and prepared once."""
    executor = context.executor
    release_freed()
    shared = executor.share(f"{name}-rows", Prepared, context.kernel, context.rows(rows))
    n_variables = min(len(rows), context.problem_sizes.max()) * context.variables_per_row
    at_once = context.plan.solvers_for(len(rows), n_variables)

    def solve(groups: Iterator[list[ActiveSet]]) -> Iterator[list[Outcome]]:
        calls = ((shared, [_task(context, active, rows) for active in group]) for group in groups)
        return executor.map(name, solve_duals, calls, at_once)

    groups = _batches(context, sets) if executor.is_remote else ([active] for active in sets)
    for solved in _in_slices(groups, solve, partial(_commit, context)):
        yield from solved


def solve_apart(
    context: Context,
    name: str,
    groups: Iterable[Sequence[ActiveSet]],
    at_once: int,
    rows_of: Callable[[np.ndarray], Any],
) -> Iterator[list[Solved]]:
    """Solve each group of active sets as a task on its own rows, for which `rows_of` gives what stands."""
    executor = context.executor

    def call(group: list[ActiveSet]) -> tuple:
        rows = union([active.rows for active in group])
        return context.kernel, rows_of(rows), [_task(context, one, rows) for one in group]

    release_freed()
    return _in_slices(
        groups, lambda work: executor.map(name, solve_block, map(call, work), at_once), partial(_commit, context)
    )


def _batches(context: Context, sets: Iterable[ActiveSet]) -> Iterator[list[ActiveSet]]:
    """Small sets in batches that repay a message, as long as that leaves a few batches for each slot."""
    most_sets = len(context.problem_sizes) / (_BATCHES_A_SLOT * context.executor.slots)
    most_rows = min(_BATCH_ROWS, context.plan.block_rows)
    return in_groups(sets, lambda active: max(len(active.rows), _LEAST_COUNTED_ROWS), most_rows, most_sets)


def _task(context: Context, active: ActiveSet, rows: np.ndarray) -> DualTask:
    state, size, plan = active.state, len(active.rows), context.plan
    dual = state.problem.dual(context.data.labels(active.rows))
    if active.fixed_k_beta is not None:
        dual = dual._replace(target=dual.target - active.fixed_k_beta[:, None])
    k_beta = np.full(size, np.nan) if active.k_beta is None else active.k_beta
    spare_rows = plan.active_rows / (plan.solvers + 1) - len(rows) * context.variables_per_row
    spare_bytes = max(spare_rows * plan.row_bytes, 0)
    return DualTask(
        index=np.searchsorted(rows, active.rows),
        dual=dual,
        start=Iterate(state.beta.at(active.rows), k_beta, np.zeros(size) if active.error is None else active.error),
        tol=active.tol,
        scope=active.scope,
        working_set=plan.working_set,
        most_steps=-(-state.steps_left(context.method.max_iter) // active.n_blocks),
        dtype=active.dtype,
        seconds=_slice_seconds(context),
        listener=None if context.executor.is_remote else _listener(context, active),
        damping=1 if context.is_narrow else active.n_blocks,
        wants_response=context.is_narrow and active.n_blocks > 1,
        cache_bytes=min(spare_bytes, context.method.cache_bytes),
        spare_bytes=spare_bytes,
    )


def _slice_seconds(context: Context) -> float:
    """Half an interval, so that saving after every other slice loses no more than a whole one.

    If someone watches the progress, slices start short. They double, since each pause costs a fresh gradient.
    """
    if not context.executor.is_remote:
        return math.inf
    watched = max(context.session.seconds, _WATCHED_SECONDS) if context.session.on_progress else math.inf
    return float(np.clip(min(context.run.save_interval / 2, watched), *_SLICE_SECONDS))


def _listener(context: Context, active: ActiveSet) -> Callable[[Callable[[], Outcome]], None]:
    """Takes over a running solve's β now and then, ever less often, for the history and the checkpoint."""
    heard, taken = time.monotonic(), 0.0

    def listen(so_far: Callable[[], Outcome]) -> None:
        nonlocal heard, taken
        pause = min(max(context.session.seconds / 4, 0.04, taken / _LISTENING_SHARE), 1.0)
        if (now := time.monotonic()) - heard >= pause or context.run.is_save_due():
            with context.run.lock:
                context.monitor.running[id(active)] = (outcome := so_far()).evaluations
                _take_coefficients(context, active, outcome)
            heard, taken = time.monotonic(), time.monotonic() - now

    return listen


def _take_coefficients(context: Context, active: ActiveSet, outcome: Outcome) -> None:
    state, monitor = active.state, context.monitor
    with monitor.run.lock:
        state.replace(active.rows, outcome.at.beta, active.may_wait and not outcome.paused)
        if outcome.steps or outcome.finished:
            state.multipliers = outcome.multipliers
        if outcome.gap is not None:
            monitor.record_gap(state, outcome.gap)
        monitor.tick(_slice_seconds(context) if outcome.paused else 0.0)


def _commit(context: Context, active: ActiveSet, outcome: Outcome) -> None:
    with context.run.lock:
        active.state.steps += outcome.steps
        active.state.evaluations += outcome.evaluations
        context.monitor.running.pop(id(active), None)
        active.state.certificate = outcome.certificate
        _take_coefficients(context, active, outcome)
    if not (outcome.finished or context.executor.is_remote):  # local solves have been heard from already
        context.executor.threads.check()


def rough_tol(context: Context, dual: DualState, rows: np.ndarray) -> float:
    """If the finish follows, it will move these coefficients again, so a rough solution is enough."""
    if context.method.finish != "exact":
        return context.method.tol
    spread = np.std(dual.problem.dual(context.data.labels(rows[:4096])).target) if len(rows) else 0.0
    return max(context.method.tol, _ROUGH_GAP * float(spread or 0.1))
