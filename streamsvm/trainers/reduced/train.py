"""Train a reduced model from end to end: choose a basis, and find the best weights on it.

Minimise ½ βᵀKβ + ½ b² + C Σ loss(f(x_i)), where f(x) = Σ_j β_j K(basis_j, x) + b and K is the basis' Gram matrix.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Self, cast

import numpy as np
from scipy import sparse

from streamsvm.execution.memory_plan import ReducedPlan
from streamsvm.execution.run import Run
from streamsvm.execution.session import Session
from streamsvm.kernels.base import Kernel
from streamsvm.kernels.blas import serial_blas
from streamsvm.kernels.prepared import Prepared
from streamsvm.kernels.threads import ThreadGroup
from streamsvm.model.expansion import Expansion
from streamsvm.model.report import Report
from streamsvm.passes.statistics import read_rows
from streamsvm.problems.formulations import FEW_PROBLEMS, Regression, Separation
from streamsvm.problems.labels import Data
from streamsvm.rows.block import csr, dense
from streamsvm.rows.classes import LABEL_STEP
from streamsvm.rows.mask import RowMask
from streamsvm.rows.source import MemoryRows, spans
from streamsvm.rows.view import View
from streamsvm.solver.linear.design import Design
from streamsvm.storage.checkpoint_file import Snapshot
from streamsvm.storage.hdf5.matrix import CSR_PARTS
from streamsvm.trainers.primal import Costs, PrimalContext, RunState, primal_report
from streamsvm.trainers.quick_models import fallback_context, use_class_means
from streamsvm.trainers.reduced.basis import FIRST_BATCH, MOST_SPARE, Basis, draw_whole, grow, rows_fit
from streamsvm.trainers.reduced.matrices import features
from streamsvm.trainers.reduced.objective import Loss, SquaredHinge, SquaredTube
from streamsvm.trainers.reduced.weights import Weights, total_costs
from streamsvm.trainers.trainer import Fit, Formulation, Judged, Trained, Trainer, Training

_FALLBACK_SIZE = 32


@dataclass(frozen=True)
class ReducedTrainer(Trainer):
    size: int
    choice: str
    start: Expansion | None = None  # its basis is kept, and its coefficients are the starting point
    kernel: Kernel | None = None  # if it must stay that of the start
    loss: Loss | None = None  # in place of that of the problems

    def plan(self, run: Run, formulation: Formulation) -> Training:
        return _Training(self, run, formulation)

    def started_from(self, trained: Trained) -> Self:
        start = trained.expansion
        return replace(self, size=start.vectors.n_rows, choice="random", start=start, kernel=start.kernel)

    def continuing(self, session: Session, formulation: Formulation, earlier: Fit) -> Self:
        source, start = formulation.data.source, earlier.model.expansion
        has_shape = start.coefficients.shape == (min(self.size, source.n_rows), len(formulation.problems))
        return replace(self, start=start) if has_shape and earlier.model.n_features == source.n_features else self


class _Training(Training):
    def __init__(self, trainer: ReducedTrainer, run: Run, formulation: Formulation) -> None:
        session, problems, start = run.session, formulation.problems, trainer.start
        # The basis is chosen as if the rows of weight 0 were not there. On a given basis they change nothing.
        self.source, self.weighted = formulation.data.source, formulation.weighted_rows() if start is None else None
        data = formulation.data if self.weighted is None else _only(session, formulation, self.weighted)
        self.kernel, self.state = trainer.kernel or formulation.fitted_kernel(session), RunState.of(problems)
        # The duality gap overstates the distance from the optimum by far, so there is no need to aim below tol.
        context = PrimalContext(run, data, trainer.method, Costs.of(problems[0]), 2, goal_share=1.0, activity="reduced")
        self.trainer, (self.loss, self.origin) = trainer, _posed(trainer, formulation)
        size = min(trainer.size, context.n_rows)
        spare = (min(size // 4 + FIRST_BATCH, MOST_SPARE), MOST_SPARE) if trainer.choice == "greedy" else (0, 0)
        shape = (len(problems), size, spare, self.kernel.is_psd)
        self.plan = ReducedPlan.of(session.budget, data.source, session.executor.n_threads, *shape)
        self.in_memory = rows_fit(context)
        self.context = context.loaded() if self.in_memory else context
        self.strides = np.full(len(problems), int(start is not None))  # 0 until the first stage is chosen
        self.basis = Basis(data.source.read(0, 0), np.zeros(0, np.int64))
        if start is not None:
            self.state.weights = np.vstack([start.intercepts - self.origin, start.coefficients.toarray()]).T
            self.basis = Basis(start.vectors.read(0, start.vectors.n_rows), self.basis.rows, is_complete=True)

    def train(self) -> Iterator[None]:
        context, state, basis, size = self.context, self.state, self.basis, self.trainer.size
        if context.run.save_interval < math.inf and basis.is_complete and not len(basis.rows) and basis.block.ndim == 1:
            raise ValueError(
                "checkpoint cannot be combined with warm_start on rows that are objects: no file holds those"
            )
        with serial_blas():
            if self.trainer.choice == "random" and not basis.is_complete:
                draw_whole(context, state, size, basis)
            if not basis.is_complete:
                yield from grow(context, state, self.loss, self.plan, self.kernel, size, basis)
            weights = self._weights(context, state)
            self.strides[self.strides == 0] = weights.first_stride()
            weights.minimise(self.strides)

    def snapshot(self) -> Snapshot:
        state, basis = self.state, self.basis
        stage = "done" if state.is_over else "weights" if basis.is_complete else "basis"
        rows, places = np.unique(basis.rows, return_inverse=True)  # the file counts the rows of weight 0 too
        rows = basis.rows if self.weighted is None else self.weighted[rows][places]
        arrays = {"basis/rows": rows, "weights": state.weights, "strides": self.strides}
        if basis.is_complete and not len(basis.rows):
            vectors = sparse.csr_array(basis.block)
            arrays |= {f"basis/{part}": getattr(vectors, part) for part in CSR_PARTS}
        return Snapshot({"strategy": "reduced", "stage": stage, "passes": state.passes}, arrays)

    def restore(self, snapshot: Snapshot) -> None:
        arrays, source, basis = snapshot.arrays, self.source, self.basis
        basis.rows, basis.is_complete = arrays["basis/rows"], snapshot.state["stage"] != "basis"
        if "basis/data" in arrays:
            vectors = csr(arrays["basis/data"], arrays["basis/indices"], arrays["basis/indptr"], source.n_features)
            basis.block = vectors if source.is_sparse else dense(vectors)
        else:
            rows, places = np.unique(basis.rows, return_inverse=True)
            basis.block = read_rows(self.context.session, source, rows)[places]
        if self.weighted is not None:
            blocks = (self.weighted[slice(*span)] for span in spans(len(self.weighted), LABEL_STEP))
            basis.rows = cast(np.ndarray, sum(np.searchsorted(block, basis.rows) for block in blocks))
        self.strides, self.state.weights = arrays["strides"], arrays["weights"]
        self.state.passes = snapshot.state["passes"]

    def result(self) -> Trained:
        with serial_blas():
            weights = (self._at_time_limit() if self.state.unstarted() else self.state).weights.T
        vectors = MemoryRows(self.basis.block)
        expansion = Expansion(self.kernel, vectors, sparse.csr_array(weights[1:]), weights[0] + self.origin)
        name = f"a {self.trainer.choice} basis of {vectors.n_rows:,} vectors"
        report = _as_reduced(primal_report(self.context, self.state, self.in_memory), name, self.source.n_rows)
        report = replace(report, support_vectors=vectors.n_rows, kernel_evaluations=self.state.feature_values)
        return Trained(expansion, report, judged=Judged(power=2))

    def _weights(self, context: PrimalContext, state: RunState) -> Weights:
        costs = total_costs(context, self.loss, len(state.primals))
        return Weights(context, state, self.loss, self.plan, Prepared(self.kernel, self.basis.block), costs)

    def _at_time_limit(self) -> RunState:
        """A state with quick weights for the problems that `max_time` has left without a single step."""
        context, state, size, unstarted = self.context, self.state, self.trainer.size, self.state.unstarted()
        quick = fallback_context(context)
        if len(unstarted) == len(state.primals) <= FEW_PROBLEMS or not isinstance(self.loss, SquaredHinge):
            state = state.restarted()
            draw_whole(quick, state, min(size, _FALLBACK_SIZE), self.basis)
            self._weights(quick, state).minimise(np.ones(len(state.primals), int))
            return state
        if len(unstarted) == len(state.primals):
            draw_whole(replace(context, run=quick.run), state, size, self.basis)
        vectors = Prepared(self.kernel, self.basis.block)
        use_class_means(
            context, unstarted, lambda rows: Design.of(features(ThreadGroup(), vectors, rows)[1:].T, None, 1), 1
        )
        for primal in unstarted:
            primal.weights = np.roll(primal.weights, 1)  # a linear model has its intercept last
        return state


def _only(session: Session, formulation: Formulation, weighted: RowMask) -> Data:
    """A view of the rows that have a weight, with a copy of their labels and weights."""
    data, done = formulation.data, 0
    y = session.column("weighted-labels", len(weighted), float if data.y is None else data.y.dtype)
    weight = session.column("weighted-weights", len(weighted), float)
    for labels in data.label_blocks():
        own = labels.subset(formulation.has_weight(labels))
        y.write(done, own.y)
        weight.write(done, own.weight)
        done += len(own.rows)
    return Data(View(data.source, cast(np.ndarray, weighted)), y, weight)


def _posed(trainer: ReducedTrainer, formulation: Formulation) -> tuple[Loss, float]:
    """The loss, and what it subtracts from the outputs.

    In regression that is the mean target, so that an offset in the targets changes nothing.
    """
    if trainer.loss is not None:
        return trainer.loss, 0.0
    if isinstance(first := formulation.problems[0], Regression):
        sums = [(labels.weight @ labels.y, labels.weight.sum()) for labels in formulation.data.label_blocks()]
        mean = float(np.divide(*np.sum(sums, axis=0)))
        return SquaredTube(first.epsilon, mean), mean
    return SquaredHinge(tuple(cast(Separation, problem).split for problem in formulation.problems)), 0.0


def _as_reduced(report: Report, name: str, rows: int) -> Report:
    """Mark a report as an approximation: its figures hold for the models on the basis, not for the exact SVM."""
    message = "approximate: optimal among the models on this basis" if report.converged else report.message
    problems = tuple(_as_reduced(problem, name, rows) for problem in report.problems)
    return replace(report, global_optimum=False, approximation=name, message=message, problems=problems, rows=rows)
