"""Exact training, from end to end: a cheap warm start, then the finish and its audit."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from streamsvm.budget import require
from streamsvm.exact.checkpoint import checkpointed
from streamsvm.exact.context import Context
from streamsvm.exact.finish import finish_and_audit
from streamsvm.exact.monitor import Monitor
from streamsvm.exact.parallel.shards import Shards
from streamsvm.exact.result import Trained, result_of
from streamsvm.exact.small.batches import SmallProblems
from streamsvm.exact.small.train import train_small
from streamsvm.exact.starts.feasible import cold_states
from streamsvm.exact.starts.previous_model import KeptGradients, PreviousModel, kernel_identity, start_from
from streamsvm.exact.starts.table import WARM_STARTS
from streamsvm.exact.state import State
from streamsvm.exact.time_limit import fall_back_at_time_limit
from streamsvm.execution.memory_plan import Plan, Problems
from streamsvm.execution.session import Session
from streamsvm.execution.settings import Checkpoint, Method
from streamsvm.kernels.base import Kernel
from streamsvm.kernels.prepared import Prepared
from streamsvm.kernels.threads import Stopped
from streamsvm.passes.statistics import KernelSpec, sample_of
from streamsvm.problems.formulations import FEW_PROBLEMS, Problem, Separation
from streamsvm.problems.labels import Data
from streamsvm.problems.pairs import Pairs
from streamsvm.rows.source import MemoryRows

_LARGE_ROWS = 15_000  # in a problem, from which it gains by clusters under a narrow kernel, and by workers
_FEW_PROBLEMS = 6  # so few are divided among the workers, even if only one has joined so far
# Threads solve blocks from so many rows and threads for each problem. Short of that, sharing each tile does as well.
_PARALLEL_ROWS, _NARROW_THREADS, _WIDE_THREADS = 100_000, 4, 16


@dataclass(frozen=True)
class Continuity:
    """What a run takes from earlier ones, and leaves for later ones."""

    checkpoint: Checkpoint | None = None
    previous: PreviousModel | None = None
    keep_gradients: bool = False


def train(
    session: Session,
    data: Data,
    kernel: Kernel | KernelSpec,
    problems: Sequence[Problem],
    method: Method,
    continuity: Continuity | None = None,
) -> Trained:
    """Solve problems of one kind on the same rows. They share passes, and the result has an output for each."""
    continuity = continuity or Continuity()
    # So many pairs are solved sooner in batches, from a cold start, than one by one from a warm one.
    are_many = isinstance(problems, Pairs) and len(problems) > FEW_PROBLEMS
    may_start_cold = are_many or (continuity.previous is None and not continuity.keep_gradients)
    if (
        may_start_cold
        and continuity.checkpoint is None
        and (small := SmallProblems.of(session, data, kernel, problems, method))
    ):
        return train_small(small, partial(_train_each, session, data, small.kernel, method, continuity))
    return _train_each(session, data, kernel, method, continuity, problems)


def _train_each(
    session: Session,
    data: Data,
    kernel: Kernel | KernelSpec,
    method: Method,
    continuity: Continuity,
    problems: Sequence[Problem],
) -> Trained:
    context, state = open_run(session, data, kernel, problems, method)
    # A small one-class problem has to aim below tol. The context keeps the user's, which decides `converged`.
    goal = min(dual.problem.tolerance(method.tol, dual.totals) for dual in state.duals)
    context = replace(context, method=replace(method, tol=goal))
    previous = continuity.previous if method.finish == "exact" else None
    previous_k_beta = {} if previous is None else start_from(context, state, previous)
    to_keep = {}
    with checkpointed(context, state, continuity.checkpoint) as resumed:
        try:
            _warm_start(context, state)
            if state.stage == "finish":
                # The previous Kβ is that of the previous model's coefficients, which a checkpoint replaces.
                solved = finish_and_audit(context, state, {} if resumed else previous_k_beta)
                to_keep = {number: stored for number, stored in solved if continuity.keep_gradients}
            state.stage = "done"
        except Stopped:
            if context.executor.threads.stop.is_set():
                raise KeyboardInterrupt from None
    if state.stage != "done":
        with context.monitor.lock:
            state.settle()
        fall_back_at_time_limit(context, state)
    trained = result_of(context, state)
    is_sound = not any(dual.has_failed_audit for dual in state.duals)
    if len(to_keep) == len(problems) and is_sound and kernel_identity(context) and (trained.scales == 1).all():
        return replace(trained, gradients=KeptGradients.of(context, list(to_keep.values())))
    return trained


def _warm_start(context: Context, state: State) -> None:
    if state.stage == "warm" or context.method.finish == "route":  # routing needs each row's leaf, even when done
        for _ in WARM_STARTS[state.strategy](context, state):
            context.monitor.tick()
    if state.stage == "warm":
        state.stage = "finish" if context.method.finish == "exact" or state.strategy == "batch" else "done"


def open_run(
    session: Session, data: Data, kernel: Kernel | KernelSpec, problems: Sequence[Problem], method: Method
) -> tuple[Context, State]:
    """Plan the memory, load the rows if they fit, fit the kernel to them, and choose the strategy."""
    source, executor, per_row = data.source, session.executor, problems[0].variables_per_row
    sample, n_variables = sample_of(session, source), source.n_rows * per_row
    unfitted = kernel.for_planning() if isinstance(kernel, KernelSpec) else kernel
    plan_for = partial(Plan.of, session.budget, source, sample, unfitted, executor.n_threads)
    is_pairwise = isinstance(problems[0], Separation) and problems[0].split.negative is not None
    plan = plan_for(problems=Problems.of(data.label_bytes, len(problems), is_pairwise, per_row, method.copies))
    if method.strategy == "batch" and n_variables > plan_for().active_rows:
        purpose = f'strategy="batch" on {source.n_rows:,} rows (the other strategies stream)'
        require(session.budget, plan.budget_for(n_variables), purpose)
    if isinstance(kernel, KernelSpec):
        kernel = kernel.fitted(session, data.source)
    rows_fit = n_variables <= plan.active_rows
    if rows_fit and not executor.is_remote:
        data = replace(data, source=MemoryRows(source.read(0, source.n_rows)))
    duals = cold_states(data, problems)
    sizes = np.array([dual.n_members for dual in duals])

    is_large = sizes.max() >= _LARGE_ROWS
    has_features = sample.ndim == 2  # a kernel function may take any objects instead
    is_narrow = is_large and has_features and Prepared(kernel, sample).is_narrow()
    strategy = _implied_strategy(method) or ("hierarchical" if is_narrow else None)
    if executor.is_remote:
        are_few = len(problems) <= max(executor.slots, _FEW_PROBLEMS)
        is_parallel = are_few and (is_large or not rows_fit or strategy not in (None, "batch"))
        has_shards = not plan.is_crowded and (is_parallel or strategy == "hierarchical" or not rows_fit)
    else:
        threads = _NARROW_THREADS if is_narrow else _WIDE_THREADS
        is_parallel = executor.slots >= threads * len(problems) and sizes.max() >= _PARALLEL_ROWS
        has_shards = is_parallel and 3 * n_variables <= plan.active_rows
    state = State(duals, strategy or ("batch" if rows_fit or is_parallel else "incremental"))
    monitor = Monitor(session, state, source.n_rows, method.tol)
    shard_rows = plan.shard_rows(executor.n_threads, per_row * sizes.sum() / source.n_rows)
    shards = Shards(executor, data, shard_rows) if has_shards else None
    parts = (session, executor, monitor, data, kernel, method, plan, method.tol, per_row, sizes)
    return Context(*parts, bool(is_narrow), bool(is_parallel), shards), state


def _implied_strategy(method: Method) -> str | None:
    if method.strategy != "auto":
        return method.strategy
    if method.finish == "route" or method.n_partitions:
        return "hierarchical"
    return "incremental" if method.finish == "none" or method.chunk_size else None
