"""Train all classes at once, as the single problem of Weston and Watkins (1999), with the Gram matrix in memory."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import cast

import numpy as np
from scipy import sparse

from streamsvm.budget import require
from streamsvm.execution.run import Run
from streamsvm.execution.session import Session
from streamsvm.execution.settings import Method
from streamsvm.kernels.base import Kernel
from streamsvm.kernels.operator import FLOAT64
from streamsvm.kernels.plain_sums import plain_sums
from streamsvm.kernels.threads import ThreadGroup
from streamsvm.model.expansion import Expansion
from streamsvm.model.report import Report
from streamsvm.passes.statistics import plan_of
from streamsvm.problems.formulations import Separation
from streamsvm.rows.block import Block
from streamsvm.rows.source import MemoryRows, spans
from streamsvm.solver.weston_watkins import MARGIN, JointSolution, WestonWatkins, margin_violations
from streamsvm.trainers.exact.audit import FEASIBILITY, INFEASIBLE, NO_CERTIFICATE, sampled
from streamsvm.trainers.exact.train import ExactTrainer
from streamsvm.trainers.trainer import Formulation, Trained, Trainer, Training

_STRIP = 256  # rows of the Gram matrix that are computed at once
_AUDITED_ROWS = 16
_MOST_STEPS = 20_000_000
_VARIABLE_BYTES = 96  # for each row and class


@dataclass(frozen=True)
class JointTrainer(Trainer):
    """It takes its costs from the problems of each class against the rest. Two classes pose the usual problem."""

    takes_linear_time = False

    def check(self, session: Session, formulation: Formulation) -> None:
        if formulation.scheme == "multilabel":
            raise ValueError('multi_class="weston_watkins" needs one class a row, not multi-label data; use "ovr"')
        if formulation.scheme != "binary":
            n_rows, n_classes = formulation.data.source.n_rows, len(formulation.problems)
            least = plan_of(session, formulation.data.source, formulation.unfitted_kernel).budget_for(n_rows)
            least += n_rows * (8 * (n_rows + 3 * _STRIP) + _VARIABLE_BYTES * n_classes)
            require(session.budget, least, f'multi_class="weston_watkins" on {n_rows:,} rows ("ovo" and "ovr" stream)')

    def plan(self, run: Run, formulation: Formulation) -> Training:
        if formulation.scheme == "binary":
            return ExactTrainer(self.method).plan(run, formulation)
        return _Training(self.method, run, formulation)


class _Training(Training):
    def __init__(self, method: Method, run: Run, formulation: Formulation) -> None:
        data, problem = formulation.data, cast(Separation, formulation.problems[0])
        labels, threads = data.labels(slice(0, data.source.n_rows)), ThreadGroup(run.session.executor.threads.size)
        bound = problem.cost * np.abs(problem.split.signed_weights(labels)[:, 0])
        self.method, self.run, self.n_rows, self.rows = method, run, data.source.n_rows, np.flatnonzero(bound)
        self.kernel, self.block = formulation.fitted_kernel(run.session), data.source.take(self.rows)
        gram = _gram(self.kernel, self.block, threads)
        self.solver = WestonWatkins(gram, labels.y[self.rows], bound[self.rows], len(formulation.problems))

    def train(self) -> Iterable[object]:
        method = self.method
        self.solver.solve(
            method.tol, method.max_iter or _MOST_STEPS, method.seed, self.run.session.executor.threads.check
        )
        return ()

    def result(self) -> Trained:
        solution, kernel = self.solver.solution(), self.kernel
        used = np.flatnonzero(solution.coefficients.any(axis=1))
        report = self.run.report(
            self.run.ending(solution.gap is not None and solution.gap <= self.method.tol),
            kernel.is_psd,
            last_gap=solution.gap,
            kkt_gap=solution.gap,
            objective=solution.objective,
            duality_gap=solution.duality_gap,
            passes=1,
            kernel_evaluations=len(self.rows) ** 2,
            iterations=solution.steps,
            support_vectors=len(used),
            rows=self.n_rows,
            strategy="batch",
        )
        if report.converged:
            report = _audited(report, self.solver, solution, kernel, self.block, self.method)
        vectors, coefficients = MemoryRows(kernel.stored_columns(self.block[used])), solution.coefficients[used]
        expansion = Expansion(kernel, vectors, sparse.csr_array(coefficients), solution.biases)
        return Trained(expansion, report, self.rows[used], np.ones(expansion.n_outputs), judged=None)


def _gram(kernel: Kernel, block: Block, threads: ThreadGroup) -> np.ndarray:
    operator = kernel.prepare(block, FLOAT64)
    gram = np.empty((operator.n_rows, operator.n_rows))
    for start, stop in spans(operator.n_rows, _STRIP):
        gram[start:stop] = operator.gram(np.arange(start, stop), operator.all(), threads)
    return gram


def _audited(
    report: Report, solver: WestonWatkins, solution: JointSolution, kernel: Kernel, block: Block, method: Method
) -> Report:
    """Check feasibility, and the margins of the worst row and a sample by the kernel's plain formula."""
    coefficients, own, bound = solution.coefficients, solver.own, solver.bound[:, None]
    alpha, is_vector = np.where(own, 0.0, -coefficients), np.asarray(coefficients.any(axis=1))
    rows = np.union1d(sampled(np.arange(len(own)), is_vector, _AUDITED_ROWS, method.seed), [solution.worst_row])
    values, rounding = plain_sums(kernel, block[rows], block, np.flatnonzero(is_vector), coefficients[is_vector])
    values += solution.biases
    shortfall = np.where(own[rows], 0.0, MARGIN - values[own[rows]][:, None] + values)
    violation = (margin_violations(shortfall, alpha[rows], bound[rows]) + 2 * rounding.max(axis=1)).max()
    drift = max(np.abs(coefficients.sum(axis=axis)).max() for axis in (0, 1))
    if not ((alpha >= 0).all() and (alpha <= bound).all() and drift <= FEASIBILITY * alpha.sum()):
        fault = INFEASIBLE
    elif not violation <= method.tol:
        fault = f"the margin conditions may fail by {violation:.3g}"
    else:
        return replace(report, audited_rows=len(rows))
    return report.without_certificate(NO_CERTIFICATE.format(fault))
