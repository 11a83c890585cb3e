"""Train a reduced model from end to end: choose a basis, and find the best weights on it.

Minimise ½ βᵀKβ + ½ b² + C Σ loss(f(x_i)), where f(x) = Σ_j β_j K(basis_j, x) + b and K is the basis' Gram matrix.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from streamsvm.execution.memory_plan import REDUCED_ROWS_SHARE, ReducedPlan
from streamsvm.execution.settings import Checkpoint
from streamsvm.kernels.base import Kernel
from streamsvm.kernels.blas import serial_blas
from streamsvm.kernels.prepared import Prepared
from streamsvm.kernels.threads import Stopped, ThreadGroup
from streamsvm.model.expansion import Expansion
from streamsvm.model.report import Report
from streamsvm.primal.reduced.basis import FIRST_BATCH, MOST_SPARE, Basis, BasisSpec, draw_whole, grow
from streamsvm.primal.reduced.checkpoint import basis_checkpointed
from streamsvm.primal.reduced.loss import Loss, SquaredHinge
from streamsvm.primal.reduced.matrices import features
from streamsvm.primal.reduced.weights import Weights, total_costs
from streamsvm.primal.run import PrimalContext, RunState, primal_report
from streamsvm.primal.time_limit import fallback_context, use_class_means
from streamsvm.problems.formulations import FEW_PROBLEMS
from streamsvm.rows.source import MemoryRows
from streamsvm.solver.linear.design import Design

_FALLBACK_SIZE = 32


@dataclass(frozen=True)
class ReducedProblem:
    kernel: Kernel
    loss: Loss
    spec: BasisSpec


def train_reduced(
    context: PrimalContext,
    state: RunState,
    problem: ReducedProblem,
    start: Expansion | None = None,
    checkpoint: Checkpoint | None = None,
) -> tuple[Expansion, Report]:
    """With `start`, keep that model's basis, and start from its coefficients."""
    session, source, plan = context.session, context.data.source, _plan(context, state, problem)
    in_memory = (
        not session.executor.is_remote and source.n_rows * source.row_bytes <= REDUCED_ROWS_SHARE * session.budget
    )
    context = context.loaded() if in_memory else context
    basis = _first_basis(context, state, start)
    strides = np.full(len(state.primals), int(start is not None))  # 0 until the first stage is chosen
    with serial_blas():
        with basis_checkpointed(context, state, problem.kernel, basis, strides, checkpoint) as save:
            try:
                _choose_basis(context, state, problem, plan, basis, save)
                weights = _weights(context, state, problem, plan, basis)
                strides[strides == 0] = weights.first_stride()
                weights.minimise(strides, save)
            except Stopped:
                if session.executor.threads.stop.is_set():
                    raise KeyboardInterrupt from None
        expansion = _at_time_limit(context, state, problem, plan, basis) or _expansion(problem, basis, state)
    size = expansion.vectors.n_rows
    report = _as_reduced(primal_report(context, state, in_memory), f"a {problem.spec.choice} basis of {size:,} vectors")
    return expansion, replace(report, support_vectors=size, kernel_evaluations=state.feature_values)


def _first_basis(context: PrimalContext, state: RunState, start: Expansion | None) -> Basis:
    if start is None:
        return Basis(context.data.source.read(0, 0), np.zeros(0, np.int64))
    for primal, weights in zip(
        state.primals, np.vstack([start.intercepts, start.coefficients.toarray()]).T, strict=True
    ):
        primal.weights = weights
    return Basis(start.vectors.read(0, start.vectors.n_rows), np.zeros(0, np.int64), is_complete=True)


def _choose_basis(
    context: PrimalContext,
    state: RunState,
    problem: ReducedProblem,
    plan: ReducedPlan,
    basis: Basis,
    on_round: Callable[[], None],
) -> None:
    if basis.is_complete:
        return
    if problem.spec.choice == "random":
        draw_whole(context, state, problem.spec, basis)
    else:
        grow(context, state, problem.loss, plan, problem.kernel, problem.spec, basis, on_round)


def _weights(
    context: PrimalContext, state: RunState, problem: ReducedProblem, plan: ReducedPlan, basis: Basis
) -> Weights:
    costs = total_costs(context, problem.loss, len(state.primals))
    return Weights(context, state, problem.loss, plan, Prepared(problem.kernel, basis.block), costs)


def _expansion(problem: ReducedProblem, basis: Basis, state: RunState) -> Expansion:
    weights = np.column_stack([primal.weights for primal in state.primals])
    return Expansion(problem.kernel, MemoryRows(basis.block), sparse.csr_array(weights[1:]), weights[0])


def _at_time_limit(
    context: PrimalContext, state: RunState, problem: ReducedProblem, plan: ReducedPlan, basis: Basis
) -> Expansion | None:
    """A quick model, if `max_time` has left some problems without a single step."""
    if not (unstarted := state.unstarted()):
        return None
    quick, spec = fallback_context(context), problem.spec
    if len(unstarted) == len(state.primals) <= FEW_PROBLEMS or not isinstance(problem.loss, SquaredHinge):
        state, spec = state.restarted(), replace(spec, size=min(spec.size, _FALLBACK_SIZE))
        draw_whole(quick, state, spec, basis)
        _weights(quick, state, problem, plan, basis).minimise(np.ones(len(state.primals), int), lambda: None)
        return _expansion(problem, basis, state)
    if len(unstarted) == len(state.primals):
        draw_whole(replace(context, session=quick.session), state, spec, basis)
    vectors = Prepared(problem.kernel, basis.block)
    use_class_means(
        context, unstarted, lambda rows: Design.of(features(ThreadGroup(), vectors, rows)[1:].T, None, 1), 1
    )
    for primal in unstarted:
        primal.weights = np.roll(primal.weights, 1)  # a linear model has its intercept last
    return _expansion(problem, basis, state)


def _as_reduced(report: Report, approximation: str) -> Report:
    """Mark a report as an approximation: its figures hold for the models on the basis, not for the exact SVM."""
    message = "approximate: optimal among the models on this basis" if report.converged else report.message
    problems = tuple(_as_reduced(problem, approximation) for problem in report.problems)
    return replace(report, global_optimum=False, approximation=approximation, message=message, problems=problems)


def _plan(context: PrimalContext, state: RunState, problem: ReducedProblem) -> ReducedPlan:
    session, size = context.session, min(problem.spec.size, context.n_rows)
    spare = (min(size // 4 + FIRST_BATCH, MOST_SPARE), MOST_SPARE) if problem.spec.choice == "greedy" else (0, 0)
    shape = (len(state.primals), size, spare, problem.kernel.is_psd)
    return ReducedPlan.of(session.budget, context.data.source, session.executor.n_threads, *shape)
