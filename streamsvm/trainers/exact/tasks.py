"""The pure tasks that solve the dual on some rows. Threads and Dask workers run the same ones."""

import math
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np

from streamsvm.kernels.base import Kernel
from streamsvm.kernels.operator import FLOAT32
from streamsvm.kernels.prepared import Prepared
from streamsvm.kernels.threads import Stopped, ThreadGroup
from streamsvm.rows.block import Block
from streamsvm.solver.dual import Dual, Iterate, KKTSummary, duality_gap
from streamsvm.solver.in_memory import InMemorySolver
from streamsvm.solver.slack import response_of
from streamsvm.solver.subproblem import SolverLimits
from streamsvm.trainers.exact.state import Certificate

Scope = Literal["part", "whole"]  # of the problem's rows; a solve of the whole ends in a certificate


class Outcome(NamedTuple):
    """If the solve neither finished nor paused, only β holds of the iterate."""

    at: Iterate
    multipliers: np.ndarray
    gap: float | None
    steps: int
    evaluations: int
    finished: bool
    certificate: Certificate | None = None
    paused: bool = False
    response: Any = None  # if asked for: per row, about how much its β must rise to lower the bias by 1


@dataclass(frozen=True)
class DualTask:
    """One problem on the indexed rows of a block."""

    index: np.ndarray
    dual: Dual
    start: Iterate
    tol: float
    scope: Scope
    working_set: int
    most_steps: float
    dtype: np.dtype = FLOAT32  # the least precision to solve in
    seconds: float = math.inf  # after which the task is to pause
    listener: Callable[[Callable[[], Outcome]], None] | None = None  # offered the outcome so far, each round
    cache_bytes: float = 0
    spare_bytes: float = 0  # for the cache and for second-order steps
    damping: int = 1  # the step is chosen as if it counted so many times, and Kβ comes back as if it had
    wants_response: bool = False


def solve_dual(threads: ThreadGroup, rows: Prepared, task: DualTask, pause_at: float = math.inf) -> Outcome:
    """On the stop signal, returns what it has. From `pause_at` on, it brings Kβ up to date and returns."""
    limits = SolverLimits(threads, task.working_set, task.most_steps, task.cache_bytes, task.spare_bytes)
    solver = InMemorySolver(rows, task.index, *_magnified(task), limits, task.dtype, task.tol)

    def so_far() -> Outcome:
        return Outcome(
            _reduced(task, solver.result()),
            solver.multipliers.copy(),
            limits.gap,
            limits.steps,
            limits.evaluations,
            False,
        )

    def on_round() -> None:
        if task.listener:
            task.listener(so_far)
        if limits.steps and time.monotonic() >= pause_at:
            limits.most_steps = min(limits.steps, task.most_steps)

    limits.on_round = on_round
    try:
        solver.solve_uncertified()
        certifies = task.scope == "whole" and limits.most_steps == task.most_steps
        summary = solver.certify() if certifies else KKTSummary.of(solver.dual, solver.at)
    except Stopped:
        return so_far()
    finally:
        limits.on_round = lambda: None  # the cycle would keep the rows alive
    if limits.most_steps < task.most_steps:
        return so_far()._replace(paused=True)
    outcome = so_far()._replace(multipliers=summary.multipliers, gap=summary.gap, finished=True)
    if task.scope == "part":
        return outcome._replace(response=_response(threads, rows, task, outcome.at)) if task.wants_response else outcome
    gap = duality_gap(solver.dual, solver.at, summary.multipliers)
    return outcome._replace(certificate=Certificate(summary.certified_gap, summary.objective, gap))


def _magnified(task: DualTask) -> tuple[Dual, Iterate]:
    """A step that counts k times is an ordinary step in kβ, within k times the bounds, from the same gradient."""
    dual, start, k = task.dual, task.start, task.damping
    if k == 1:
        return dual, start
    return dual._replace(lower=k * dual.lower, upper=k * dual.upper), start._replace(beta=k * start.beta)


def _reduced(task: DualTask, at: Iterate) -> Iterate:
    """Back from kβ to β. Rounding must move no variable that stayed, and take none off its bound."""
    dual, k = task.dual, task.damping
    if k == 1:
        return at
    beta = np.clip(at.beta / k, dual.lower, dual.upper)
    for exact in (task.start.beta, dual.lower, dual.upper):
        beta = np.where(at.beta == k * exact, exact, beta)
    return at._replace(beta=beta)


def _response(threads: ThreadGroup, rows: Prepared, task: DualTask, at: Iterate) -> np.ndarray:
    response = np.zeros(len(task.index), np.float32)
    free = np.flatnonzero(((task.dual.lower < at.beta) & (at.beta < task.dual.upper)).any(axis=1))
    if len(free):
        free = free[rows.sorter(task.index[free])]
        with suppress(Stopped):  # the block's solution is worth returning without it
            response[free] = response_of(rows.operator_for(1.0), task.index[free], threads)
    return response


def solve_duals(threads: ThreadGroup, rows: Prepared, tasks: Sequence[DualTask]) -> list[Outcome]:
    """The tasks share one slice of time. Those that it does not reach come back as they were."""
    started = time.monotonic()
    outcomes: list[Outcome] = []
    for task in tasks:
        if outcomes and time.monotonic() >= started + task.seconds:
            outcomes.append(Outcome(task.start, np.zeros(task.dual.n_constraints), None, 0, 0, False, paused=True))
        else:
            outcomes.append(solve_dual(threads, rows, task, started + task.seconds))
    return outcomes


def solve_block(threads: ThreadGroup, kernel: Kernel, block: Block, tasks: Sequence[DualTask]) -> list[Outcome]:
    return solve_duals(threads, Prepared(kernel, block), tasks)
