"""Train small problems in batches. Any that is left without an audited certificate goes to the usual trainer."""

import logging
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial

import numpy as np
from scipy import sparse

from streamsvm.execution.memory_plan import SCORES_SHARE
from streamsvm.execution.settings import Progress
from streamsvm.kernels.threads import Stopped
from streamsvm.model.expansion import Expansion
from streamsvm.model.report import Report, Step, combined, problem_report
from streamsvm.problems.formulations import Problem
from streamsvm.rows.source import MemoryRows
from streamsvm.trainers.exact.result import support_vectors
from streamsvm.trainers.exact.small.audit import audit_batch
from streamsvm.trainers.exact.small.batches import SmallProblems
from streamsvm.trainers.exact.small.solving import Figures, decision_values, solve_batch
from streamsvm.trainers.trainer import Trained

_log = logging.getLogger(__name__)
_SCORE_BYTES = 64  # for each row of each problem, while probabilities are fitted
Terms = tuple[np.ndarray, np.ndarray, np.ndarray]  # coefficients, with the row and the problem of each


def train_small(small: SmallProblems, train_others: Callable[[Sequence[Problem]], Trained]) -> Trained:
    figures, audited, terms = _solve_all(small)
    left, others = np.flatnonzero(audited == 0), None
    if len(left) == len(audited):
        return train_others(small.problems)
    if len(left):
        others = train_others([small.problems[number] for number in left.tolist()])
        entries = others.expansion.coefficients.tocoo()
        terms.append((entries.data, others.support[entries.row], left[entries.col]))
        figures.scale[left], figures.intercept[left] = others.scales, others.expansion.intercepts
    values, rows, numbers = map(np.concatenate, zip(*terms, strict=True))
    del terms
    is_vector = np.zeros(len(small.labels.rows), bool)
    is_vector[rows] = True
    support, places = np.flatnonzero(is_vector), np.cumsum(is_vector, dtype=np.int32) - 1
    coefficients = sparse.csr_array((values, (places[rows], numbers.astype(np.int32))), (len(support), len(audited)))
    vectors = support_vectors(small.session, small.kernel, MemoryRows(small.block), support)
    expansion = Expansion(small.kernel, vectors, coefficients, figures.intercept.copy())
    reports = partial(_reports, figures, audited, small.kernel.is_psd, small.session.seconds)
    report = _all_converged(figures, audited, reports) if others is None else _joined(reports, audited, others)
    report = report.changed(support_vectors=len(support), rows=len(is_vector), seconds=small.session.seconds)
    trained = Trained(expansion, report, support, figures.scale.copy())
    if others is not None:
        return replace(trained, lacks_margin=others.lacks_margin)
    has_room = _SCORE_BYTES * figures.rows.sum() <= SCORES_SHARE * small.session.budget
    return replace(trained, values=partial(decision_values, small)) if has_room else trained


def _solve_all(small: SmallProblems) -> tuple[Figures, np.ndarray, list[Terms]]:
    """Each problem's figures and audited rows, which are 0 unless it is optimal, and the optimal ones' coefficients."""
    count, n_rows, done = len(small.problems), len(small.labels.rows), 0
    figures, audited, terms = Figures(*np.zeros((len(Figures._fields), count))), np.zeros(count, np.int64), []
    with suppress(Stopped):
        for batch in small.batches():
            solved = solve_batch(small, batch)
            if not (is_optimal := solved.is_optimal).any():
                continue
            passes, counts = audit_batch(small, batch, solved)
            if n_failed := np.count_nonzero(is_optimal & ~passes):
                _log.warning("the audit refused %d small problem(s); solving them again, one at a time", n_failed)
            audited[batch.numbers] = counts * (is_optimal & passes)
            for column, own in zip(figures, solved.figures, strict=True):
                column[batch.numbers] = own
            values = solved.beta.sum(axis=1) * batch.each_entry(solved.figures.scale)
            kept = np.flatnonzero((values != 0) & batch.each_entry(is_optimal & passes))
            terms.append((values[kept], batch.rows[batch.places[kept]], batch.each_entry(batch.numbers)[kept]))
            done += len(batch.numbers)
            gap = float(solved.figures.gap.max())
            small.session.report(Progress("solving", 1, n_rows, n_rows, len(kept), gap, share=done / count))
    return figures, audited, terms


def _reports(
    figures: Figures, audited: np.ndarray, is_psd: bool, seconds: float, numbers: np.ndarray | slice = slice(None)
) -> tuple[Report, ...]:
    each = zip(*(column[numbers].tolist() for column in (*figures, audited)), strict=True)
    return tuple(
        problem_report(
            "converged",
            is_psd,
            None,
            gap,
            kkt_gap=gap,
            objective=objective,
            duality_gap=duality_gap,
            passes=1,
            kernel_evaluations=int(evaluations),
            iterations=int(steps),
            support_vectors=int(n_vectors),
            rows=int(n_rows),
            strategy="batch",
            history=(Step(seconds, gap, int(n_vectors)),),
            audited_rows=n_audited,
        )
        for gap, objective, duality_gap, _, _, steps, evaluations, n_vectors, n_rows, n_audited in each
    )


def _all_converged(figures: Figures, audited: np.ndarray, reports: Callable[..., tuple[Report, ...]]) -> Report:
    """As `combined`, but the problems' own reports are made only if they are asked for."""
    (worst,) = reports(figures.gap.argmax(axis=0, keepdims=True))
    if len(audited) == 1:
        return worst
    return worst.changed(
        objective=float(figures.objective.sum()),
        duality_gap=float(figures.duality_gap.sum()),
        kernel_evaluations=int(figures.evaluations.sum()),
        iterations=int(figures.steps.sum()),
        audited_rows=int(audited.sum()),
        problems=reports,
    )


def _joined(reports: Callable[..., tuple[Report, ...]], audited: np.ndarray, others: Trained) -> Report:
    ours, theirs = iter(reports(np.flatnonzero(audited))), iter(others.report.problems or [others.report])
    whole = combined([next(ours if is_ours else theirs) for is_ours in audited.tolist()])
    if n_unfinished := sum(report.objective is None for report in whole.problems):
        whole = combined(list(whole.problems), n_unfinished)
    return replace(whole, message=others.report.message) if whole.converged and others.lacks_margin else whole
