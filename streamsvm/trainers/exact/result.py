"""From a finished, or interrupted, run to decision functions, and to a report of why each problem ended."""

from dataclasses import replace
from functools import partial

import numpy as np
from scipy import sparse

from streamsvm.execution.memory_plan import MODEL_SHARE
from streamsvm.execution.session import Session
from streamsvm.kernels.base import Kernel
from streamsvm.model.expansion import Expansion, Routing
from streamsvm.model.report import Ending, Report, combined
from streamsvm.problems.coefficients import Coefficients, as_columns
from streamsvm.problems.formulations import Separation
from streamsvm.rows.block import Block
from streamsvm.rows.source import MemoryRows, RowSource
from streamsvm.rows.view import Selection, View
from streamsvm.storage.hdf5.archive import read_archive, write_archive
from streamsvm.trainers.exact.audit import NO_CERTIFICATE
from streamsvm.trainers.exact.context import Context
from streamsvm.trainers.exact.state import Clusters, DualState, State
from streamsvm.trainers.trainer import Trained

_NO_MARGIN = "nu is too small for these classes: the margin is narrower than tol, so raise nu or lower tol"
_APPROXIMATIONS = {
    ("incremental", "none"): "one incremental pass",
    ("hierarchical", "none"): "one merge of the clusters' support vectors",
    ("hierarchical", "route"): "a sub-model for each cluster",
}


def result_of(context: Context, state: State) -> Trained:
    support, beta = as_columns([dual.beta.net() for dual in state.duals])
    scales = np.array([dual.problem.scale(dual.multipliers) for dual in state.duals])
    intercepts, routing = np.array([dual.problem.intercept(dual.multipliers) for dual in state.duals]), None
    if context.method.finish == "route" and state.clusters is not None and state.levels:
        routing, intercepts = _routing(state, state.clusters, support, beta), np.zeros(len(scales))
    else:
        beta.data *= np.repeat(scales, np.diff(beta.indptr))
    vectors = support_vectors(context.session, context.kernel, context.data.source, support)
    expansion = Expansion(context.kernel, vectors, beta.tocsr(), intercepts, routing)
    del beta  # with many problems, this and the reports are the peak
    report = report_of(context, state, scales, len(support))
    is_unchecked = state.stage == "done" and all(dual.certificate is None for dual in state.duals)
    has_no_margin = any(_lacks_margin(context, dual) for dual in state.duals)
    return Trained(expansion, report, support, scales, is_unchecked=is_unchecked, lacks_margin=has_no_margin)


def support_vectors(session: Session, kernel: Kernel, source: RowSource, support: np.ndarray) -> RowSource:
    return kept_rows(session, View(source, support, partial(_essentials, kernel)))


def kept_rows(session: Session, rows: RowSource) -> RowSource:
    """A copy that outlives the data: in memory, or if too large in a nameless file that goes when it does."""
    if rows.n_rows * rows.row_bytes <= MODEL_SHARE * session.budget:
        return MemoryRows(rows.read(0, rows.n_rows).copy())
    path = session.scratch.path("vectors.h5")
    with write_archive(path, "streamsvm-scratch", 1) as archive:
        archive.put_rows("vectors", rows)
    with read_archive(path, "streamsvm-scratch", 1) as stored:
        return stored.rows("vectors")


def _essentials(kernel: Kernel, block: Block, _: Selection) -> Block:
    return kernel.stored_columns(block)


def _routing(state: State, clusters: Clusters, support: np.ndarray, beta: sparse.csc_array) -> Routing:
    """Also scales `beta` into each leaf's coefficients."""
    assert clusters.leaves is not None
    leaves, n_leaves = clusters.leaves.take(support), clusters.tree.n_leaves
    intercepts = np.zeros((n_leaves, len(state.duals)))
    for number, dual in enumerate(state.duals):
        own = slice(*beta.indptr[number : number + 2])
        owners, multipliers = leaves[beta.indices[own]], clusters.multipliers[:, number]
        scales = np.array([dual.problem.scale(own_multipliers) for own_multipliers in multipliers])
        column = np.array([dual.problem.intercept(own_multipliers) for own_multipliers in multipliers])
        if isinstance(dual.problem, Separation):  # a leaf with one class predicts that class
            positive, negative = (np.bincount(owners, sign * beta.data[own] > 0, n_leaves) > 0 for sign in (1, -1))
            lone = positive != negative
            scales[lone], column[lone] = 0.0, np.where(positive[lone], 1.0, -1.0)
        known = ~np.isnan(column)
        intercepts[:, number] = np.where(known, column, column[known].mean() if known.any() else 0.0)
        beta.data[own] *= scales[owners]
    return Routing(clusters.tree, leaves, intercepts)


def report_of(context: Context, state: State, scales: np.ndarray, n_vectors: int) -> Report:
    """The report of all problems. It clears the state's coefficients, to free memory for the problems' reports."""
    reports, nothing = [], Coefficients.zero(1)
    for dual, scale in zip(state.duals, scales, strict=True):
        reports.append(_problem_report(context, state, dual, float(scale)))
        dual.beta = nothing
    whole = combined(reports, len(state.unfinished()) if state.stage != "done" else None)
    if whole.converged and any(_lacks_margin(context, dual) for dual in state.duals):
        whole = replace(whole, message=_NO_MARGIN)
    return replace(
        whole,
        support_vectors=n_vectors,
        rows=context.n_rows,
        seconds=context.session.seconds,
        levels=tuple(state.levels),
    )


def _lacks_margin(context: Context, dual: DualState) -> bool:
    is_solved = dual.certificate is not None and dual.n_members > 0
    return is_solved and dual.problem.lacks_margin(dual.multipliers, context.method.tol)


def _approximation(strategy: str, finish: str) -> str | None:
    is_exact = finish == "exact" or strategy == "batch"
    return None if is_exact else _APPROXIMATIONS.get((strategy, finish), f"the {strategy} warm start alone")


def _problem_report(context: Context, state: State, dual: DualState, scale: float) -> Report:
    certificate, audit, ending = dual.certificate, dual.audit, _ending(context, state, dual)
    if certificate is None:
        gap = dual.gap if ending == "time" else None
    else:
        gap = max(certificate.gap, 0.0 if audit is None else audit.gap)
    report = context.run.report(
        ending,
        context.kernel.is_psd,
        seconds=0.0,
        last_gap=dual.gap if ending == "time" else gap,
        kkt_gap=gap,
        objective=None if certificate is None else certificate.objective * scale**2,
        duality_gap=None if certificate is None else certificate.duality_gap * scale**2,
        passes=state.passes,
        kernel_evaluations=dual.evaluations,
        iterations=dual.steps,
        support_vectors=len(dual.beta.rows),
        rows=dual.n_members,
        strategy=state.strategy,
        approximation=_approximation(state.strategy, context.method.finish),
        history=tuple(dual.history),
        audited_rows=0 if audit is None else audit.rows,
    )
    if audit is not None and audit.fault:
        return report.without_certificate(NO_CERTIFICATE.format(audit.fault))
    return replace(report, message=_NO_MARGIN) if report.converged and _lacks_margin(context, dual) else report


def _ending(context: Context, state: State, dual: DualState) -> Ending:
    if (dual.certificate is None and state.stage == "done") or (dual.audit is not None and dual.audit.fault):
        return "unchecked"
    is_optimal, has_steps_left = dual.seems_optimal(context.tol), dual.steps_left(context.method.max_iter) > 0
    is_over = dual.certificate is not None and not is_optimal  # time can run out between the finish and the audit
    return context.run.ending(is_optimal and dual.audit is not None, has_steps_left, is_over)
