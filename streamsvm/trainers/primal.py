"""A run of a primal trainer: what stays the same, where each problem stands, and the report of it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from streamsvm.execution.executor import Executor
from streamsvm.execution.memory_plan import INTERIOR_SHARE
from streamsvm.execution.run import Run
from streamsvm.execution.session import Session
from streamsvm.execution.settings import Method, Progress
from streamsvm.execution.threads import ThreadExecutor
from streamsvm.model.report import Report, Step, combined
from streamsvm.problems.formulations import Problem, Regression, Separation, Split
from streamsvm.problems.labels import Data, Labels, joined
from streamsvm.rows.block import stack
from streamsvm.rows.source import MemoryRows
from streamsvm.solver.linear.design import Measure
from streamsvm.solver.linear.intervals import Intervals
from streamsvm.storage.files.column import MemoryColumn

# The solvers aim at this share of tol: the last digit is cheap, and the weights converge later than the objective.
_GOAL_SHARE = 0.1
_STRIPES = (8, 32)  # the least and the most stripes, or runs of consecutive rows, in a block
_STRIPE_ROWS = 256  # a shorter read spends most of its time on overhead


class Costs(NamedTuple):
    """What turns labels into each problem's intervals."""

    C: float
    epsilon: float = 0.0

    @classmethod
    def of(cls, problem: Problem) -> "Costs":
        return cls(problem.cost, problem.epsilon if isinstance(problem, Regression) else 0.0)

    def intervals(self, split: Split | None, labels: Labels) -> Intervals:
        if split is None:
            return Intervals.tube(labels.y, self.epsilon, self.C * labels.weight)
        return Intervals.margins(self.C * split.signed_weights(labels)[:, 0])


@dataclass(frozen=True, eq=False)
class PrimalContext:
    """What stays the same throughout a run. `method.tol` bounds the duality gap as a share of the objective."""

    run: Run
    data: Data
    method: Method
    costs: Costs
    power: int  # of the distance from an interval: 1 for the hinge loss, and 2 for its square
    goal_share: float = _GOAL_SHARE
    activity: str = "linear"  # in reports of progress
    is_local: bool = False  # whether to keep to this process, even if the session has a cluster

    @property
    def session(self) -> Session:
        return self.run.session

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

    @classmethod
    def of(cls, problems: Sequence[Problem]) -> "RunState":
        return cls([PrimalState(problem.split if isinstance(problem, Separation) else None) for problem in problems])

    @property
    def weights(self) -> np.ndarray:
        """[problem, feature]"""
        return np.array([primal.weights for primal in self.primals])

    @weights.setter
    def weights(self, weights: np.ndarray) -> None:
        for primal, own in zip(self.primals, weights, strict=True):
            primal.weights = own.copy()

    @property
    def is_over(self) -> bool:
        return all(primal.is_over for primal in self.primals)

    def record(self, context: PrimalContext, primal: PrimalState, measure: Measure) -> None:
        """Note a measurement over every row, and whether it ends the problem."""
        gap = float(measure.gap / measure.objective) if measure.objective else 0.0
        gap = gap if math.isfinite(measure.objective) else math.nan  # an overflow proves nothing
        primal.measure, primal.is_over = measure, not gap > context.goal or primal.iterations >= context.most_iterations
        # Within tol, the rest of the way to the goal is taken only while each round halves the gap.
        primal.is_over |= bool(primal.history) and primal.history[-1].gap / 2 < gap <= context.method.tol
        primal.history.append(Step(context.session.seconds, gap, int(measure.support_vectors)))
        context.run.tick()
        rows = context.n_rows
        context.session.report(Progress(context.activity, self.passes, rows, rows, measure.support_vectors, gap))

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
        has_converged = measure is not None and primal.history[-1].gap <= context.method.tol
        reports.append(
            context.run.report(
                context.run.ending(has_converged, primal.iterations < context.most_iterations, primal.is_over),
                last_gap=gap,
                kkt_gap=gap,
                objective=None if measure is None else float(measure.objective),
                duality_gap=None if measure is None else float(measure.gap),
                passes=state.passes,
                iterations=primal.iterations,
                support_vectors=0 if measure is None else int(measure.support_vectors),
                rows=context.n_rows,
                strategy="batch" if in_memory else "incremental",
                history=tuple(primal.history),
            )
        )
    return combined(reports)


def stripes(n_rows: int, n_blocks: int, block: int) -> list[slice]:
    """The rows of one block, as runs from all through the data, so that the blocks of sorted data are still alike."""
    per_block = int(np.clip(n_rows // n_blocks // _STRIPE_ROWS, *_STRIPES))
    edges = (np.arange(per_block)[:, None] * n_blocks + [block, block + 1]) * n_rows // (per_block * n_blocks)
    return [slice(start, stop) for start, stop in edges.tolist() if stop > start]


def subsampled(context: PrimalContext, size: int) -> PrimalContext:
    """The same problems on about `size` rows in memory, weighted to stand for all."""
    data, n_rows = context.data, context.n_rows
    parts = stripes(n_rows, max(n_rows // size, 1), 0)
    labels = joined([data.labels(part) for part in parts])
    rows = MemoryRows(stack([data.source.read(part.start, part.stop) for part in parts]))
    sample = Data(rows, MemoryColumn(labels.y), MemoryColumn(labels.weight * n_rows / rows.n_rows))
    return replace(context, data=sample, is_local=True)
