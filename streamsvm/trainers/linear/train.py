"""Linear training: choose the solver that suits the rows and the memory budget, and run it.

The solvers are Newton's method in the primal (Keerthi and DeCoste, 2005), dual coordinate descent (Hsieh, Chang,
Lin, Keerthi and Sundararajan, 2008), and block descent for rows that do not fit in memory (Chang and Roth, 2011).
"""

import math
import time
from collections.abc import Callable, Generator, Iterator
from contextlib import closing, nullcontext, suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import takewhile
from typing import Self

import numpy as np
from scipy import sparse

from streamsvm.execution.memory_plan import HESSIAN_SHARE, linear_rows
from streamsvm.execution.run import Run
from streamsvm.execution.session import Session
from streamsvm.kernels.blas import serial_blas
from streamsvm.kernels.standard import Linear
from streamsvm.kernels.threads import Stopped, ThreadGroup
from streamsvm.model.expansion import Expansion
from streamsvm.passes.statistics import sample_of
from streamsvm.problems.formulations import FEW_PROBLEMS
from streamsvm.rows.block import Block, csr
from streamsvm.rows.classes import LABEL_STEP
from streamsvm.rows.scaling import Scaling
from streamsvm.rows.source import MemoryRows, spans
from streamsvm.solver.linear.columns import column_descent, transposed
from streamsvm.solver.linear.coordinate import CoordinateDescent
from streamsvm.solver.linear.design import Design, Measure
from streamsvm.solver.linear.intervals import Intervals
from streamsvm.solver.linear.lasso import ProximalNewton
from streamsvm.solver.linear.newton import Loss, Newton, newton_cg
from streamsvm.solver.linear.small_newton import is_small, small_newton
from streamsvm.storage.checkpoint_file import Snapshot
from streamsvm.storage.files.column import Column, MemoryColumn
from streamsvm.trainers.linear.block_descent import BlockDescent
from streamsvm.trainers.linear.newton_passes import NewtonPasses, matrix_bytes
from streamsvm.trainers.primal import Costs, PrimalContext, PrimalState, RunState, primal_report, subsampled
from streamsvm.trainers.quick_models import fallback_context, use_class_means
from streamsvm.trainers.trainer import Fit, Formulation, Judged, Trained, Trainer, Training

# Up to so many features, an explicit Hessian is faster than conjugate gradients in memory, or than more passes.
_HESSIAN_FEATURES, _HESSIAN_FEATURES_STREAMED = 256, 2048
_MOST_COLUMNS = 4096  # in the working set of features under the penalty ‖w‖₁
_FAR_GAP = 0.25  # of the objective
_TINY_VALUES = 20_000
_SAMPLE_ROWS = 20_000
_WIDEST_CORNER, _NARROWEST_CORNER = 0.5, 0.003  # the widths over which the hinge's corner is rounded
_ROUGH_PASSES, _FINE_PASSES = 3, 25

_Measures = Generator[Measure, None, None]
# Improves one problem's weights in place, given the rows and their intervals.
_Solver = Callable[[ThreadGroup, PrimalContext, PrimalState, Design, Intervals], _Measures]


@dataclass(frozen=True, eq=False)
class Features:
    """What the weights multiply: the scaled row, then `constant`, whose weight gives the intercept."""

    scaling: Scaling | None
    constant: float

    def __call__(self, block: Block) -> Design:
        return Design.of(block, self.scaling, self.constant)

    def folded(self, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """[problem, feature] weights and the intercepts that give the same outputs from unscaled rows."""
        own, intercepts = weights[:, :-1], self.constant * weights[:, -1]
        if self.scaling is None:
            return own.copy(), intercepts
        return own * self.scaling.factor, intercepts + own @ self.scaling.offset


@dataclass(frozen=True, eq=False)
class LinearSolution:
    """What a warm start keeps. Any solution of the same shape is a valid start, whatever rows and C it came from."""

    weights: np.ndarray  # [problem, feature]
    alpha: Column | None  # [row, problem], if a dual solver ran: β, or in older pickles |β|
    C: float


@dataclass(frozen=True)
class LinearTrainer(Trainer):
    power: int  # of the loss
    constant: float  # the value of the intercept's feature, or 0
    dual: bool | None = None  # whether to solve a squared loss in the dual, if the rows are in memory; None is open
    penalty: str = "l2"
    start: LinearSolution | None = None

    def plan(self, run: Run, formulation: Formulation) -> Training:
        return _Training(self, run, formulation)

    def started_from(self, trained: Trained) -> Self:
        return replace(self, start=trained.kept)

    def continuing(self, session: Session, formulation: Formulation, earlier: Fit) -> Self:
        start, shape = earlier.notes.kept, (len(formulation.problems), formulation.data.source.n_features + 1)
        return replace(self, start=start) if start is not None and start.weights.shape == shape else self


class _Training(Training):
    """A loss that is not squared is always solved in the dual. Only Newton's passes are work for a cluster."""

    def __init__(self, trainer: LinearTrainer, run: Run, formulation: Formulation) -> None:
        session, source, problems = run.session, formulation.data.source, formulation.problems
        context = PrimalContext(run, formulation.data, trainer.method, Costs.of(problems[0]), trainer.power)
        self.context, self.state, self.is_l1 = context, RunState.of(problems), trainer.penalty == "l1"
        n_threads, itemsize = min(session.executor.n_threads, len(problems)), sample_of(session, source).dtype.itemsize
        self.capacity = linear_rows(session.budget, source, itemsize, n_threads, len(problems))  # the rows that fit
        self.kernel = formulation.fitted_kernel(session)
        self.features, width = Features(self.kernel.scaling, trainer.constant), source.n_features + 1

        has_room = matrix_bytes(context, self.state, width) <= HESSIAN_SHARE * session.budget
        passes_would_serve = self.is_l1 or (has_room and width <= _HESSIAN_FEATURES_STREAMED)
        self.in_memory = source.n_rows <= self.capacity and not (session.executor.is_remote and passes_would_serve)
        self.uses_hessian = has_room and width <= (_HESSIAN_FEATURES if self.in_memory else _HESSIAN_FEATURES_STREAMED)
        if (is_dual := trainer.dual) is None or not self.in_memory:
            is_dual = not (self.uses_hessian or self.is_l1) and (not self.in_memory or source.n_rows < width)
        start, has_beta = trainer.start, is_dual or trainer.power == 1
        self.beta = _starting_beta(context, self.state, start, self.in_memory) if has_beta else None
        self.has_start = start is not None  # without one, the zeros of empty features need never be touched
        starts = np.zeros((len(problems), width)) if start is None else start.weights.copy()
        for primal, own in zip(self.state.primals, starts, strict=True):
            primal.weights = own
        self.is_solved_for = np.ones(width, bool)  # the features that the state has weights for

    def train(self) -> Iterator[None]:
        self.context = self.context.loaded() if self.in_memory else self.context
        yield
        if self.in_memory and self.context.data.source.is_sparse and self.features.scaling is None:
            self._leave_out_empty_features()
        with nullcontext() if _is_tiny(self.context, self.state) else serial_blas():
            if self.is_l1:
                self._minimise_l1()
            elif self.beta is None:
                self._minimise_primal()
            else:
                self._maximise_dual(self.beta)

    def snapshot(self) -> Snapshot:
        """A checkpoint is only a start: any weights and any β are valid, even if other threads were changing them."""
        header = {
            "strategy": "linear",
            "stage": "done" if self.state.is_over else "weights",
            "passes": self.state.passes,
        }
        return Snapshot(header | {"has_column": self.beta is not None}, {"weights": self._weights()}, self.beta)

    def restore(self, snapshot: Snapshot) -> None:
        self.state.weights, self.has_start = snapshot.arrays["weights"], True
        if self.beta is not None and snapshot.state.get("has_column"):
            snapshot.read_column(self.beta)

    def result(self) -> Trained:
        context, state = self.context, self.state
        # With many classes, a first pass that `max_time` cut short has seen too few of them to give a usable model.
        if unsolved := state.primals if len(state.primals) > FEW_PROBLEMS and not state.passes else state.unstarted():
            _fall_back(context, RunState(unsolved), self.features)
        solution = LinearSolution(self._weights(), self.beta, context.costs.C)
        weights, intercepts = self.features.folded(solution.weights)
        each = np.arange(len(weights) + 1)
        identity = sparse.csr_array((np.ones(len(weights)), each[:-1], each))
        expansion = Expansion(Linear(), MemoryRows(weights), identity, intercepts)
        judged = Judged(context.power, bool(self.features.constant))
        return Trained(expansion, primal_report(context, state, self.in_memory), kept=solution, judged=judged)

    def _leave_out_empty_features(self) -> None:
        """Their best weight is 0. In a few rows of text or of hashed features, they are nearly all."""
        context = self.context
        block, is_used = context.data.source.read(0, context.n_rows), np.zeros_like(self.is_solved_for)
        is_used[block.indices] = is_used[0] = is_used[-1] = True
        if 2 * len(used := np.flatnonzero(is_used)) < len(is_used):
            places = np.cumsum(is_used, dtype=block.indices.dtype) - 1
            rows = MemoryRows(csr(block.data, places[block.indices], block.indptr, len(used) - 1))
            with context.run.lock:
                self.context, self.is_solved_for = replace(context, data=replace(context.data, source=rows)), is_used
                for primal in self.state.primals:
                    primal.weights = primal.weights[used] if self.has_start else np.zeros(len(used))

    def _weights(self) -> np.ndarray:
        """[problem, feature], with all the features."""
        weights, used = np.zeros((len(self.state.primals), len(self.is_solved_for))), np.flatnonzero(self.is_solved_for)
        for line, primal in zip(weights, self.state.primals, strict=True):
            line[used] = primal.weights
        return weights

    def _minimise_l1(self) -> None:
        """Coordinate descent goes first where it suits the rows, and Newton's method finishes what that leaves."""
        context, state, scaling = self.context, self.state, self.features.scaling
        source, has_offset = context.data.source, scaling is not None and scaling.offset.any()
        is_wide = source.is_sparse and source.n_features >= _HESSIAN_FEATURES
        if self.in_memory and is_wide and not has_offset and source.n_rows <= self.capacity / 2:
            self._descend_on_columns()
        most_columns = math.sqrt(HESSIAN_SHARE * context.session.budget / matrix_bytes(context, state, 1))
        solvers = [ProximalNewton(one.weights, int(np.clip(most_columns, 16, _MOST_COLUMNS))) for one in state.primals]
        NewtonPasses(context, state, self.features).minimise(solvers)

    def _descend_on_columns(self) -> None:
        """A problem that this leaves far from its optimum begins again, so that Newton's method can follow its path."""
        context, state, starts = self.context, self.state, self.state.weights
        design = _design(context, self.features)
        _solve_in_memory(context, state, design, partial(_column_descent, transposed(design)))
        context.executor.threads.check()
        for primal, start in zip(state.primals, starts, strict=True):
            gaps = [step.gap for step in primal.history]
            primal.is_over = gaps[-1] <= context.method.tol or primal.iterations >= context.most_iterations
            if not primal.is_over and min(gaps) > _FAR_GAP:
                primal.weights, primal.measure, primal.iterations, primal.history = start, None, 0, []

    def _minimise_primal(self) -> None:
        context, state, features = self.context, self.state, self.features
        self._start_from_sample()
        if not self.uses_hessian:
            _solve_in_memory(context, state, _design(context, features), _newton)
        elif self.in_memory and is_small(context.n_rows, context.data.source.n_features + 1, context.session.budget):
            _solve_in_memory(context, state, _design(context, features), _small_newton)
        else:
            _newton_by_passes(context, state, features, Loss())(math.inf)

    def _maximise_dual(self, beta: Column) -> None:
        context, state, features, is_warm = self.context, self.state, self.features, self._is_warm()
        if isinstance(beta, MemoryColumn) and self.in_memory:
            columns = dict(zip(state.primals, beta.array.T, strict=True))
            _solve_in_memory(context, state, _design(context, features), partial(_coordinate_descent, columns))
            return
        self._start_from_sample()
        descent = BlockDescent(replace(context, is_local=True), state, features, beta, self.capacity)
        if self.uses_hessian:
            descent.resume(_approach_hinge(context, state, features, self.capacity / 5))
        elif is_warm:
            descent.resume()
        descent.run()

    def _is_warm(self) -> bool:
        return any(primal.weights.any() for primal in self.state.primals)

    def _start_from_sample(self) -> None:
        """Newton's method starts from the optimum of a sample, which saves passes over all rows."""
        size = min(_SAMPLE_ROWS, self.capacity // 2)
        if self.uses_hessian and self.context.n_rows > 2 * size and not self._is_warm():
            trial = self.state.restarted()
            _newton_by_passes(subsampled(self.context, size), trial, self.features, Loss())(_FINE_PASSES)
            self.state.take_weights(trial)


def _is_tiny(context: PrimalContext, state: RunState) -> bool:
    """Whether threads, ours or those of BLAS, would take longer to start than the work does."""
    return context.n_rows * (context.data.source.n_features + 1) * len(state.primals) <= _TINY_VALUES


def _fall_back(context: PrimalContext, state: RunState, features: Features) -> None:
    """Give a quick model to the problems that `max_time` left without one."""
    if len(state.primals) > FEW_PROBLEMS:
        use_class_means(context, state.primals, features, features.constant)
    else:  # with the squared hinge, which reaches a fair model sooner than the hinge
        quick, trial = fallback_context(context), state.restarted()
        _solve_in_memory(quick, trial, _design(quick, features), _newton)
        state.take_weights(trial)


def _newton_by_passes(
    context: PrimalContext, state: RunState, features: Features, loss: Loss
) -> Callable[[float], None]:
    """Returns a function that continues Newton's method for at most a given number of passes."""
    solvers = [Newton(primal.weights) for primal in state.primals]
    return partial(NewtonPasses(context, state, features, loss).minimise, solvers)


def _approach_hinge(context: PrimalContext, state: RunState, features: Features, most_rounded: float) -> Loss:
    """Minimise ever sharper rounded hinges, until about `most_rounded` rows lie on the rounded part.

    Block descent is slow when many more rows are near the margin than memory holds. Just then the objective is nearly
    smooth, and Newton's method does well. Rounding the corner over a width h leaves a duality gap of about h² of the
    objective (the rounded hinge is that of Chapelle, 2007). Returns the last loss.
    """
    width, unit = _WIDEST_CORNER, _margin(context, state)
    while True:
        stage, loss = state.restarted(), Loss.rounded_hinge(width * unit)
        minimise = _newton_by_passes(context, stage, features, loss)
        try:
            minimise(_ROUGH_PASSES)
            rounded = sum(primal.history[-1].support_vectors for primal in stage.primals)
            if rounded <= 1.5 * most_rounded or width <= _NARROWEST_CORNER:
                minimise(_FINE_PASSES)
                return loss
        finally:
            state.take_weights(stage)
            state.passes += stage.passes
        width = max(width * max(most_rounded / rounded, 0.2), _NARROWEST_CORNER)


def _margin(context: PrimalContext, state: RunState) -> float:
    """The distance by which outputs are measured: 1, or in regression the spread of the targets."""
    if state.primals[0].split is not None:
        return 1.0
    return float(context.data.labels(np.arange(0, context.n_rows, 1 + context.n_rows // 1000)).y.std()) or 1.0


def _starting_beta(context: PrimalContext, state: RunState, start: LinearSolution | None, in_memory: bool) -> Column:
    """Zeros, or the β of `start` scaled with C, so that the variables that were at their bound stay there."""
    n_rows, dtype = context.n_rows, (np.float64, (len(state.primals),))
    beta = MemoryColumn(np.zeros(n_rows, dtype)) if in_memory else context.session.column("beta", n_rows, dtype)
    if start is not None and start.alpha is not None:
        for span in spans(min(n_rows, len(start.alpha)), 1 + LABEL_STEP // len(state.primals)):
            beta.write(span[0], start.alpha.read(*span) * (context.costs.C / start.C))
    return beta


def _design(context: PrimalContext, features: Features) -> Design:
    return features(context.data.source.read(0, context.n_rows))


def _solve_in_memory(context: PrimalContext, state: RunState, design: Design, solver: _Solver) -> None:
    """Solve the problems in parallel, each on one thread."""
    executor, labels = context.executor, context.data.labels(slice(0, context.n_rows))

    def solve(threads: ThreadGroup, primal: PrimalState) -> None:
        intervals = context.costs.intervals(primal.split, labels)
        with (
            suppress(Stopped),
            closing(solver(threads, context, primal, design, intervals)) as measures,
        ):
            for measure in measures:
                state.record(context, primal, measure)
                if primal.is_over:
                    break
            primal.is_over = True

    state.passes = 1
    primals = takewhile(lambda _: time.monotonic() <= executor.threads.deadline, state.primals)
    if _is_tiny(context, state):
        for primal in primals:
            solve(executor.threads, primal)
    else:
        list(executor.map("solve", solve, zip(primals), executor.n_threads))


def _coordinate_descent(
    columns: dict[PrimalState, np.ndarray],
    threads: ThreadGroup,
    context: PrimalContext,
    primal: PrimalState,
    design: Design,
    intervals: Intervals,
) -> _Measures:
    """`columns` has each problem's β, which is the start and receives the result."""
    beta = columns[primal]
    start = np.clip(beta, *intervals.bounds(context.power))
    primal.weights = design.weighted_sum(start)
    descent = CoordinateDescent(design, intervals, context.power, start, primal.weights, context.interior_bytes)
    for measure in descent.rounds(threads, np.random.default_rng(context.method.seed), context.most_iterations):
        beta[:], primal.iterations = descent.beta, math.ceil(min(descent.epochs, context.most_iterations))
        yield measure


def _column_descent(
    columns: sparse.csr_array,
    threads: ThreadGroup,
    context: PrimalContext,
    primal: PrimalState,
    design: Design,
    intervals: Intervals,
) -> _Measures:
    return _counted(threads, primal, column_descent(threads, columns, intervals, primal.weights))


def _newton(
    threads: ThreadGroup, context: PrimalContext, primal: PrimalState, design: Design, intervals: Intervals
) -> _Measures:
    return _counted(threads, primal, newton_cg(threads, design, intervals, primal.weights))


def _small_newton(
    threads: ThreadGroup, context: PrimalContext, primal: PrimalState, design: Design, intervals: Intervals
) -> _Measures:
    return _counted(threads, primal, small_newton(design, intervals, primal.weights))


def _counted(threads: ThreadGroup, primal: PrimalState, measures: Iterator[Measure]) -> _Measures:
    for steps, measure in enumerate(measures):
        primal.iterations = steps
        yield measure
        threads.check()
