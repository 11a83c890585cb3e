"""What a run measured, and why each problem ended as it did."""

from dataclasses import replace

import numpy as np

from streamsvm.model.report import Ending, Report, combined
from streamsvm.problems.coefficients import Coefficients
from streamsvm.trainers.exact.audit import NO_CERTIFICATE
from streamsvm.trainers.exact.context import Context
from streamsvm.trainers.exact.dual_state import DualState
from streamsvm.trainers.exact.state import State

_NO_MARGIN = "nu is too small for these classes: the margin is narrower than tol, so raise nu or lower tol"
_APPROXIMATIONS = {
    ("incremental", "none"): "one incremental pass",
    ("hierarchical", "none"): "one merge of the clusters' support vectors",
    ("hierarchical", "route"): "a sub-model for each cluster",
}


def report_of(context: Context, state: State, scales: np.ndarray, n_vectors: int) -> Report:
    """The report of all problems. It clears the state's coefficients, to free memory for the problems' reports."""
    reports, nothing = [], Coefficients.zero(1)
    for dual, scale in zip(state.duals, scales, strict=True):
        reports.append(_problem_report(context, state, dual, float(scale)))
        dual.beta = nothing
    whole = combined(reports, len(state.unfinished()) if state.stage != "done" else None)
    if whole.converged and any(lacks_margin(context, dual) for dual in state.duals):
        whole = replace(whole, message=_NO_MARGIN)
    return replace(
        whole,
        support_vectors=n_vectors,
        rows=context.n_rows,
        seconds=context.session.seconds,
        levels=tuple(state.levels),
    )


def lacks_margin(context: Context, dual: DualState) -> bool:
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
    return replace(report, message=_NO_MARGIN) if report.converged and lacks_margin(context, dual) else report


def _ending(context: Context, state: State, dual: DualState) -> Ending:
    if (dual.certificate is None and state.stage == "done") or (dual.audit is not None and dual.audit.fault):
        return "unchecked"
    is_optimal, has_steps_left = dual.seems_optimal(context.tol), dual.steps_left(context.method.max_iter) > 0
    is_over = dual.certificate is not None and not is_optimal  # time can run out between the finish and the audit
    return context.run.ending(is_optimal and dual.audit is not None, has_steps_left, is_over)
