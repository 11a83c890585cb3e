"""A run of a primal trainer: what stays the same, where each problem stands, and the report of it."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from streamsvm.execution.executor import Executor
from streamsvm.execution.memory_plan import INTERIOR_SHARE
from streamsvm.execution.session import Session
from streamsvm.execution.settings import Method, Progress
from streamsvm.execution.threads import ThreadExecutor
from streamsvm.model.report import Ending, Report, Step, combined, problem_report
from streamsvm.problems.formulations import Split
from streamsvm.problems.labels import Data, Labels
from streamsvm.rows.source import MemoryRows
from streamsvm.solver.linear.design import Measure
from streamsvm.solver.linear.intervals import Intervals

# The solvers aim at this share of tol: the last digit is cheap, and the weights converge later than the objective.
_GOAL_SHARE = 0.1


class Costs(NamedTuple):
    """What turns labels into each problem's intervals."""

    C: float
    epsilon: float = 0.0

    def intervals(self, split: Split | None, labels: Labels) -> Intervals:
        if split is None:
            return Intervals.tube(labels.y, self.epsilon, self.C * labels.weight)
        return Intervals.margins(self.C * split.signed_weights(labels)[:, 0])


@dataclass(frozen=True, eq=False)
class PrimalContext:
    """What stays the same throughout a run. `method.tol` bounds the duality gap as a share of the objective."""

    session: Session
    data: Data
    method: Method
    costs: Costs
    power: int  # of the distance from an interval: 1 for the hinge loss, and 2 for its square
    goal_share: float = _GOAL_SHARE
    activity: str = "linear"  # in reports of progress
    is_local: bool = False  # whether to keep to this process, even if the session has a cluster
    save: Callable[[], None] = lambda: None  # saves a checkpoint, if one is due

    @property
    def n_rows(self) -> int:
        return self.data.source.n_rows

    @property
    def goal(self) -> float:
        """The relative duality gap at which the solvers stop."""
        return self.goal_share * self.method.tol

    @property
    def most_iterations(self) -> float:
        return math.inf if self.method.max_iter is None else self.method.max_iter

    @property
    def executor(self) -> Executor:
        own = self.session.executor
        return ThreadExecutor(own.threads) if self.is_local and own.is_remote else own

    @property
    def interior_bytes(self) -> float:
        """For each thread's interior-point steps."""
        return INTERIOR_SHARE * self.session.budget / self.executor.n_threads

    def loaded(self) -> "PrimalContext":
        """The same, with the rows read into memory."""
        rows = MemoryRows(self.data.source.read(0, self.n_rows))
        return replace(self, data=replace(self.data, source=rows), is_local=True)


@dataclass(eq=False)
class PrimalState:
    """Where one binary problem stands."""

    split: Split | None  # None in regression
    weights: np.ndarray = field(default_factory=lambda: np.zeros(1))  # with the intercept's among them
    measure: Measure | None = None  # of `weights`, over every row
    iterations: int = 0
    is_over: bool = False  # nothing more will be done, for a reason other than time
    history: list[Step] = field(default_factory=list)


@dataclass(eq=False)
class RunState:
    """Where all the problems stand, and the work that they have shared."""

    primals: list[PrimalState]
    passes: int = 0
    feature_values: int = 0  # the kernel evaluations of a reduced model

    def record(self, context: PrimalContext, primal: PrimalState, measure: Measure) -> None:
        """Note a measurement over every row, and whether it ends the problem."""
        gap = float(measure.gap / measure.objective) if measure.objective else 0.0
        gap = gap if math.isfinite(measure.objective) else math.nan  # an overflow proves nothing
        primal.measure, primal.is_over = measure, not gap > context.goal or primal.iterations >= context.most_iterations
        # Within tol, the rest of the way to the goal is taken only while each round halves the gap.
        primal.is_over |= bool(primal.history) and primal.history[-1].gap / 2 < gap <= context.method.tol
        primal.history.append(Step(context.session.seconds, gap, int(measure.support_vectors)))
        context.save()
        if listener := context.session.on_progress:
            listener(
                Progress(context.activity, self.passes, context.n_rows, context.n_rows, measure.support_vectors, gap)
            )

    def unstarted(self) -> list[PrimalState]:
        """The problems that `max_time` left without a single step."""
        return [primal for primal in self.primals if not (primal.is_over or primal.weights.any())]

    def restarted(self) -> "RunState":
        """A state with the same weights and no measurements, in which to solve an easier version of the problems."""
        return RunState([PrimalState(primal.split, primal.weights.copy()) for primal in self.primals])

    def take_weights(self, other: "RunState") -> None:
        for primal, theirs in zip(self.primals, other.primals, strict=True):
            primal.weights, primal.measure = theirs.weights, None


def primal_report(context: PrimalContext, state: RunState, in_memory: bool) -> Report:
    """The report of all problems. Its `kkt_gap` is the duality gap as a share of the objective."""
    reports = []
    for primal in state.primals:
        measure, gap = primal.measure, primal.history[-1].gap if primal.history else None
        reports.append(
            problem_report(
                _ending(context, primal),
                is_convex=True,
                max_time=context.session.resources.max_time,
                last_gap=gap,
                kkt_gap=gap,
                objective=None if measure is None else float(measure.objective),
                duality_gap=None if measure is None else float(measure.gap),
                passes=state.passes,
                iterations=primal.iterations,
                support_vectors=0 if measure is None else int(measure.support_vectors),
                rows=context.n_rows,
                seconds=context.session.seconds,
                strategy="batch" if in_memory else "incremental",
                history=tuple(primal.history),
            )
        )
    return combined(reports)


def _ending(context: PrimalContext, primal: PrimalState) -> Ending:
    if primal.measure is not None and primal.history[-1].gap <= context.method.tol:
        return "converged"
    if not primal.is_over:
        return "time"
    return "iterations" if primal.iterations >= context.most_iterations else "precision"
