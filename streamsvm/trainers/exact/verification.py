"""Recompute a model's certificate from the data, in float64, trusting nothing that training reported."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import islice

import numpy as np

from streamsvm.execution.run import Run
from streamsvm.execution.session import Session
from streamsvm.execution.settings import Method
from streamsvm.model.model import Model
from streamsvm.model.report import Report
from streamsvm.passes.statistics import block_digest
from streamsvm.problems.coefficients import Coefficients
from streamsvm.problems.labels import Data
from streamsvm.rows.classes import LABEL_STEP
from streamsvm.rows.source import spans
from streamsvm.solver.dual import KKTSummary, duality_gap
from streamsvm.solver.finish import FINAL
from streamsvm.trainers.exact.audit import FEASIBILITY, PROBLEMS_AT_ONCE, audit
from streamsvm.trainers.exact.context import Context
from streamsvm.trainers.exact.result import report_of
from streamsvm.trainers.exact.starts.feasible import bounded
from streamsvm.trainers.exact.starts.previous_model import PreviousModel
from streamsvm.trainers.exact.state import AuditResult, DualState, State, StoredRows
from streamsvm.trainers.exact.streamed import finish_streamed
from streamsvm.trainers.exact.train import open_run
from streamsvm.trainers.exact.updates import DriverStore
from streamsvm.trainers.trainer import Formulation


def verify(session: Session, formulation: Formulation, model: Model, tol: float, audit_all: bool) -> Report:
    """The gap covers the intercepts too. Raises ValueError if the model is no feasible point of these problems."""
    expansion, problems = model.expansion, formulation.problems
    if not formulation.has_outputs_of(model):
        raise ValueError("the model was not trained on this data: their classes differ, or multi_class does")
    if model.support is None or not expansion.is_single:
        raise ValueError("only a single model that records which rows are its support vectors can be verified")
    context, state = open_run(Run(session), replace(formulation, kernel=expansion.kernel), Method(tol, "incremental"))
    _require_own_vectors(context, model, model.support)
    scales = model.output_scales
    betas = PreviousModel(expansion, model.support, 1 / scales).betas()
    lack_tubes = [_move_to(context.data, dual, beta) for dual, beta in zip(state.duals, betas, strict=True)]
    summaries = finish_streamed(context, state, DriverStore(context, state), dict.fromkeys(range(len(problems)), FINAL))
    for number, dual in enumerate(state.duals):
        assert dual.certificate is not None
        gap = _intercept_gap(dual, summaries[number], expansion.intercepts[number], scales[number])
        if lack_tubes[number]:
            gap = max(gap, _tube_width(summaries[number]))
            dual.certificate = dual.certificate._replace(duality_gap=_tubeless_duality_gap(state, number))
        dual.certificate = dual.certificate._replace(gap=max(dual.certificate.gap, gap))
    _audit(context, state, _all_rows(context, state) if audit_all else [_chosen_rows(state)])
    state.stage = "done"
    report = report_of(context, state, scales, len(model.support))
    if report.converged or report.kkt_gap is None:
        return replace(report, strategy="verify")
    failure = f"not optimal: the gap over all rows is {report.kkt_gap:.3g}, above tol={tol:g}"
    return replace(report, strategy="verify", message=failure)


def _intercept_gap(dual: DualState, summary: KKTSummary, intercept: float, scale: float) -> float:
    """By how much some row's condition fails with the model's intercept, beyond what float64 can hold of that."""
    offset = dual.problem.intercept(np.zeros_like(dual.multipliers))  # the part that no multiplier explains
    return float(summary.bias_violation((intercept - offset) / scale) - np.spacing(abs(intercept / scale)))


def _tubeless_duality_gap(state: State, number: int) -> float:
    """Half the difference of ν-SVR's two multipliers is ε, so without a tube they are equal."""
    assert state.gradients is not None
    store, multipliers = state.gradients, np.full(2, state.duals[number].multipliers.mean())
    pages = (page for _, own in store.blocks([number], LABEL_STEP) for page in own)
    return sum(duality_gap(*store.iterate(page), multipliers) for page in pages)


def _audit(context: Context, state: State, batches: Iterable[dict[int, StoredRows]]) -> None:
    for stored in batches:
        while some := {number: stored.pop(number) for number in list(islice(stored, PROBLEMS_AT_ONCE))}:
            for number, result in audit(context, state.duals, some).items():
                dual = state.duals[number]
                dual.audit, dual.to_audit = result if dual.audit is None else dual.audit.joined(result), None
    for dual in state.duals:
        assert dual.certificate is not None
        dual.audit = dual.audit or AuditResult(0, np.zeros((1, 2)))  # a problem with no rows
        dual.certificate = dual.certificate._replace(gap=max(dual.certificate.gap, dual.audit.gap))


def _chosen_rows(state: State) -> dict[int, StoredRows]:
    return {number: dual.to_audit for number, dual in enumerate(state.duals) if dual.to_audit is not None}


def _all_rows(context: Context, state: State) -> Iterator[dict[int, StoredRows]]:
    assert state.gradients is not None
    store, step = state.gradients, min(context.plan.block_rows, 1 + LABEL_STEP // len(state.duals))
    for span, pages in store.blocks(range(len(state.duals)), step):
        context.monitor.announce(rows_done=span.start)
        context.monitor.tick()
        yield {page.number: StoredRows(page.rows, store.read(page)) for page in pages}


def _move_to(data: Data, state: DualState, beta: Coefficients) -> bool:
    """Give a cold state the model's β, if that is feasible. Returns whether a part of ν-SVR's totals is unused.

    Training puts that part into both variables of some rows, where it cancels. The model does not say which rows,
    and other rows than those would widen the gap, so the state gets none of it.
    """
    problem, labels, totals = state.problem, data.labels(beta.rows), state.beta.totals()
    labels = labels.subset(problem.members(labels))
    state.beta = Coefficients.of(labels.rows, bounded(beta.at(labels.rows), problem.dual(labels)))
    unused, rounding = totals - state.beta.totals(), FEASIBILITY * max(totals.sum(), np.abs(beta.values).sum())
    faults = [abs(unused[0] - unused[1])]
    if problem.n_constraints == 2:
        faults.append(-unused[0] if problem.variables_per_row == 2 else abs(unused[0]))
    if max(faults) > rounding or not state.beta.net().is_near(beta, FEASIBILITY):
        raise ValueError(
            "the model's coefficients break this data's bounds or equality constraint: "
            "it was trained with other labels or weights, or on only a part of the rows"
        )
    return problem.n_constraints == 2 and bool(unused[0] > rounding)


def _tube_width(summary: KKTSummary) -> float:
    """The ε that the rows ask for. Complementary slackness wants 0 while a part of the totals is unused."""
    return float(summary.extremes[0, 0] + summary.extremes[1, 1]) / 2


def _require_own_vectors(context: Context, model: Model, support: np.ndarray) -> None:
    source, kernel = context.data.source, model.expansion.kernel
    if len(support) and support[-1] >= source.n_rows:
        raise ValueError(
            f"the model was not trained on this data: it uses row {support[-1]:,} of only {source.n_rows:,}"
        )
    for start, stop in spans(len(support), context.plan.block_rows):
        ours = model.expansion.vectors.read(start, stop)
        theirs = kernel.stored_columns(source.take(support[start:stop]))
        if block_digest(ours, start) != block_digest(theirs, start):
            raise ValueError(
                "the model was not trained on this data: its support vectors differ from the rows that they "
                f"name, between rows {support[start]:,} and {support[stop - 1]:,}"
            )
