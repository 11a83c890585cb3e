"""Exact training, from end to end: a cheap warm start, then the finish and its audit."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np
from scipy import sparse

from streamsvm.budget import require
from streamsvm.execution.memory_plan import Plan, Problems, gram_lines
from streamsvm.execution.run import Run
from streamsvm.execution.session import Session
from streamsvm.execution.settings import Checkpoint, Method
from streamsvm.kernels.prepared import Prepared
from streamsvm.kernels.stored_gram import StoredGram
from streamsvm.kernels.supplied import Precomputed
from streamsvm.model.expansion import Expansion
from streamsvm.passes.statistics import plan_of, sample_of
from streamsvm.problems.formulations import FEW_PROBLEMS, Separation
from streamsvm.problems.labels import Labels
from streamsvm.problems.pairs import Pairs
from streamsvm.rows.source import MemoryRows, spans
from streamsvm.storage.checkpoint_file import Snapshot
from streamsvm.storage.files.column import Column
from streamsvm.trainers.exact.checkpoint import restore, snapshot_of
from streamsvm.trainers.exact.context import Context
from streamsvm.trainers.exact.finish import finish_and_audit
from streamsvm.trainers.exact.monitor import Monitor
from streamsvm.trainers.exact.parallel.pilot import repays_dividing
from streamsvm.trainers.exact.parallel.shards import Shards
from streamsvm.trainers.exact.result import result_of
from streamsvm.trainers.exact.small.batches import SmallProblems
from streamsvm.trainers.exact.small.train import train_small
from streamsvm.trainers.exact.starts.feasible import cold_states
from streamsvm.trainers.exact.starts.hierarchical import hierarchical
from streamsvm.trainers.exact.starts.incremental import incremental
from streamsvm.trainers.exact.starts.previous_model import (
    KeptGradients,
    PreviousModel,
    kernel_identity,
    recognised,
    start_from,
)
from streamsvm.trainers.exact.state import State, StoredRows
from streamsvm.trainers.exact.time_limit import fall_back_at_time_limit
from streamsvm.trainers.trainer import N_FOLDS, Fit, Formulation, Trained, Trainer, Training

_LARGE_ROWS = 15_000  # in a problem, from which it gains by clusters under a narrow kernel, and may by workers
_MANY_PAIRS = 1000  # for so many pairs of classes, the budget is checked at the outset
_FEW_PROBLEMS = 6  # so few are divided among the workers, even if only one has joined so far
# Threads solve blocks from so many rows and threads for each problem. Short of that, sharing each tile does as well.
_PARALLEL_ROWS, _NARROW_THREADS, _WIDE_THREADS = 100_000, 4, 16

# The warm starts, by the name that `strategy` gives them. Each is a generator. It improves the coefficients, keeps them
# feasible, and yields the state after each piece of work, when it may be saved. A resumed run calls it again with that
# state, whose `done` says where to go on.
WARM_STARTS: dict[str, Callable[[Context, State], Iterator[State]]] = {
    "batch": lambda context, state: iter(()),  # the finish does it all
    "incremental": incremental,
    "hierarchical": hierarchical,
}


@dataclass(frozen=True)
class ExactTrainer(Trainer):
    """Solves problems of one kind on the same rows. They share passes."""

    previous: PreviousModel | None = None
    keeps_gradients: bool = False  # for a later warm start
    takes_linear_time = False

    def check(self, session: Session, formulation: Formulation) -> None:
        data, problems, method = formulation.data, formulation.problems, self.method
        if _implied_strategy(method) == "hierarchical" and sample_of(session, data.source).ndim == 1:
            raise ValueError('strategy="hierarchical" needs rows of numbers, not other objects')
        if isinstance(problems, Pairs) and len(problems) > _MANY_PAIRS:
            pairs = Problems.of(data.label_bytes, len(problems), True, 1, method.copies)
            plan_of(session, data.source, formulation.unfitted_kernel, problems=pairs)

    def started_from(self, trained: Trained) -> Self:
        return replace(self, previous=PreviousModel(trained.expansion, trained.support, 1 / trained.scales))

    def continuing(self, session: Session, formulation: Formulation, earlier: Fit) -> Self:
        model, notes = earlier
        if model.support is None:
            raise ValueError("warm_start needs a model that records its support vectors' rows; this one does not")
        if not (formulation.has_outputs_of(model) and model.expansion.is_single):
            return self
        # Scaling β with C keeps it feasible, and keeps on their bound the vectors that were there.
        factors = formulation.problems[0].cost / notes.C / model.output_scales
        previous = PreviousModel(model.expansion, model.support, factors, notes.kept)
        labels = model.vector_classes if notes.vector_labels is None else notes.vector_labels.y
        return replace(self, previous=recognised(session, formulation.data, previous, labels))

    def train(self, session: Session, formulation: Formulation, checkpoint: Checkpoint | None = None) -> Trained:
        # So many pairs are solved sooner in batches, from a cold start, than one by one from a warm one.
        are_many = isinstance(formulation.problems, Pairs) and len(formulation.problems) > FEW_PROBLEMS
        may_start_cold = are_many or (self.previous is None and not self.keeps_gradients)
        if may_start_cold and checkpoint is None and (small := SmallProblems.of(session, formulation, self.method)):
            cold = partial(Trainer.train, ExactTrainer(self.method), session)
            return train_small(small, lambda left: cold(replace(formulation, problems=left, kernel=small.kernel)))
        return super().train(session, formulation, checkpoint)

    def plan(self, run: Run, formulation: Formulation) -> Training:
        is_free = _implied_strategy(self.method) is None and not run.session.executor.is_remote
        return _Training(
            self, *open_run(run, _by_lines(run.session, formulation) if is_free else formulation, self.method)
        )

    def train_folds(
        self, session: Session, formulation: Formulation, full: Trained, folds: Column, checkpoint: Checkpoint | None
    ) -> Iterator[Expansion]:
        """All folds are trained in one run, so that they share its passes and its checkpoint.

        With many problems and no checkpoint, each fold has its own run instead, which takes a fifth of the memory.
        """
        problems, expansion = formulation.problems, full.expansion
        at_once = N_FOLDS if checkpoint or len(problems) <= FEW_PROBLEMS else 1
        coefficients = sparse.hstack([expansion.coefficients] * at_once, "csr")
        repeated = replace(expansion, coefficients=coefficients, intercepts=np.tile(expansion.intercepts, at_once))
        previous = PreviousModel(repeated, full.support, np.tile(1 / full.scales, at_once))
        trainer = ExactTrainer(replace(self.method, copies=self.method.copies / at_once), previous)
        for first in range(0, N_FOLDS, at_once):
            outsides = [partial(_is_outside, folds, fold) for fold in range(first, first + at_once)]
            own = [replace(problem.lenient(), only=outside) for outside in outsides for problem in problems]
            models = trainer.train(session, replace(formulation, problems=own, kernel=expansion.kernel), checkpoint)
            yield from (models.expansion.selected(slice(*span)) for span in spans(len(own), len(problems)))


def state_copies(with_folds: bool, with_checkpoint: bool) -> float:
    """How many copies of each problem's state a fit holds. A checkpoint copies the state that it saves."""
    if with_checkpoint:
        return 1 + 2 * N_FOLDS if with_folds else 2
    return 2.5 if with_folds else 1


def _is_outside(folds: Column, fold: int, labels: Labels) -> np.ndarray:
    return folds.take(labels.rows) != fold


def _by_lines(session: Session, formulation: Formulation) -> Formulation:
    """The same problems. A symmetric precomputed matrix that does not fit in memory becomes a part of the kernel."""
    source, kernel = formulation.data.source, formulation.unfitted_kernel
    if not kernel.is_precomputed or source.n_rows <= plan_of(session, source, kernel).active_rows:
        return formulation
    gram = StoredGram(source, gram_lines(session.budget, source, session.executor.n_threads))
    if not gram.is_symmetric((rows := gram.rows()).read(0, source.n_rows)):
        return formulation
    return replace(formulation, data=replace(formulation.data, source=rows), kernel=gram)


class _Training(Training):
    def __init__(self, trainer: ExactTrainer, context: Context, state: State) -> None:
        # A small one-class problem has to aim below tol. The context keeps the user's, which decides `converged`.
        method = trainer.method
        goal = min(dual.problem.tolerance(method.tol, dual.totals) for dual in state.duals)
        self.context = replace(context, method=replace(method, tol=goal))
        self.state, self.kernel = state, Precomputed() if context.kernel.is_precomputed else context.kernel
        previous = trainer.previous if method.finish == "exact" else None
        self.known_k_beta = {} if previous is None else start_from(self.context, state, previous)
        self.keeps_gradients, self.gradients = trainer.keeps_gradients, list[StoredRows]()

    def train(self) -> Iterator[None]:
        context, state = self.context, self.state
        _warm_start(context, state)
        if state.stage == "finish":
            yield
            solved = finish_and_audit(context, state, self.known_k_beta)
            self.gradients = list({number: stored for number, stored in solved if self.keeps_gradients}.values())
        state.stage = "done"

    def snapshot(self) -> Snapshot:
        return snapshot_of(self.state)

    def restore(self, snapshot: Snapshot) -> None:
        self.known_k_beta = {}  # it belongs to the previous model's coefficients, which the checkpoint's replace
        restore(self.context, self.state, snapshot)

    def result(self) -> Trained:
        context, state = self.context, self.state
        if state.stage != "done":
            with context.run.lock:
                state.settle()
            fall_back_at_time_limit(context, state)
        if isinstance(context.kernel, StoredGram):
            state.passes = context.kernel.passes
        trained = result_of(context, state)
        trained = replace(trained, expansion=replace(trained.expansion, kernel=self.kernel))
        is_sound = len(self.gradients) == len(state.duals) and not any(dual.has_failed_audit for dual in state.duals)
        if is_sound and kernel_identity(context) and (trained.scales == 1).all():
            return replace(trained, kept=KeptGradients.of(context, self.gradients))
        return trained


def _warm_start(context: Context, state: State) -> None:
    if state.stage == "warm" or context.method.finish == "route":  # routing needs each row's leaf, even when done
        for _ in WARM_STARTS[state.strategy](context, state):
            context.monitor.tick()
    if state.stage == "warm":
        state.stage = "finish" if context.method.finish == "exact" or state.strategy == "batch" else "done"


def open_run(run: Run, formulation: Formulation, method: Method) -> tuple[Context, State]:
    """Plan the memory, load the rows if they fit, fit the kernel to them, and choose the strategy."""
    session, data, problems = run.session, formulation.data, formulation.problems
    source, executor, per_row = data.source, session.executor, problems[0].variables_per_row
    sample, n_variables = sample_of(session, source), source.n_rows * per_row
    plan_for = partial(Plan.of, session.budget, source, sample, formulation.unfitted_kernel, executor.n_threads)
    is_pairwise = isinstance(problems[0], Separation) and problems[0].split.negative is not None
    plan = plan_for(problems=Problems.of(data.label_bytes, len(problems), is_pairwise, per_row, method.copies))
    if method.strategy == "batch" and n_variables > plan_for().active_rows:
        purpose = f'strategy="batch" on {source.n_rows:,} rows (the other strategies stream)'
        require(session.budget, plan.budget_for(n_variables), purpose)
    kernel = formulation.fitted_kernel(session)
    rows_fit = n_variables <= plan.active_rows
    if rows_fit and not executor.is_remote:
        data = replace(data, source=MemoryRows(source.read(0, source.n_rows)))
    duals = cold_states(data, problems)
    sizes = np.array([dual.n_members for dual in duals])

    is_large = sizes.max() >= _LARGE_ROWS
    has_features = sample.ndim == 2  # a kernel function may take any objects instead
    is_narrow = is_large and has_features and Prepared(kernel, sample).is_narrow()
    state = State(duals, "batch")
    monitor = Monitor(run, state, source.n_rows, method.tol)
    parts = (session, executor, monitor, formulation, data, kernel, method, plan, method.tol, per_row, sizes)
    context, strategy = Context(*parts, bool(is_narrow)), _implied_strategy(method)
    may_be_whole = executor.is_remote and rows_fit and strategy in (None, "batch")
    if may_be_whole and not (is_large and repays_dividing(context, sample)):
        return context, state
    strategy = strategy or ("hierarchical" if is_narrow else None)
    if executor.is_remote:
        is_parallel = len(problems) <= max(executor.slots, _FEW_PROBLEMS)
        has_shards = not plan.is_crowded and (is_parallel or strategy == "hierarchical" or not rows_fit)
    else:
        threads = _NARROW_THREADS if is_narrow else _WIDE_THREADS
        is_parallel = executor.slots >= threads * len(problems) and sizes.max() >= _PARALLEL_ROWS
        has_shards = is_parallel and 3 * n_variables <= plan.active_rows
    state.strategy = strategy or ("batch" if rows_fit or is_parallel else "incremental")
    shard_rows = plan.shard_rows(executor.n_threads, per_row * sizes.sum() / source.n_rows)
    shards = Shards(executor, data, shard_rows) if has_shards else None
    return replace(context, is_parallel=bool(is_parallel), shards=shards), state


def _implied_strategy(method: Method) -> str | None:
    if method.strategy != "auto":
        return method.strategy
    if method.finish == "route" or method.n_partitions:
        return "hierarchical"
    return "incremental" if method.finish == "none" or method.chunk_size else None
