"""The audit: an independent check of what a finished run claims.

The certificate rests on the stored Kβ, on the tiles that made it and on their error bounds. The audit trusts none
of them. It checks that the final coefficients are feasible, computes Kβ for some rows from the raw data by the
kernel's plain formula, and compares. Whatever spoils the state, such as a stale gradient, wrong compiled code or
another kernel, spoils it for most rows, so a few are enough: those that set the gap, and a seeded sample.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from streamsvm.execution.executor import unchanged
from streamsvm.kernels.base import Kernel
from streamsvm.kernels.plain_sums import plain_sums, vectors_at_once
from streamsvm.kernels.threads import ThreadGroup
from streamsvm.problems.coefficients import Coefficients, union
from streamsvm.problems.strata import noise
from streamsvm.rows.block import Block
from streamsvm.rows.source import in_groups, spans
from streamsvm.solver.dual import Dual, Iterate
from streamsvm.trainers.exact.context import Context
from streamsvm.trainers.exact.state import AuditResult, DualState, StoredRows

FEASIBILITY = 1e-8  # of Σ|β|: how far rounding may have moved an equality constraint
INFEASIBLE = "the coefficients break their bounds or an equality constraint"
NO_CERTIFICATE = "no certificate: the audit found that {}"
PROBLEMS_AT_ONCE = 256
AGREEMENT = 0.1  # of tol: a disagreement that could mislead nobody, such as a kernel function's own rounding
# An audited row costs what a hundred rows do in tiles, and training meets every row with every vector at least once.
_ROWS_A_SAMPLE, _LEAST_SAMPLE, _MOST_SAMPLE = 8000, 6, 128
_FREE_WORK = 4e5  # operations that no fit notices, for which a small problem gets a larger sample
_TASK_WORK = 3e6


class _Piece(NamedTuple):
    """Some of one problem's rows against some of its vectors, each by position in the block that holds them."""

    number: int
    first_row: int  # among those that the problem has audited
    rows: np.ndarray
    vectors: np.ndarray
    coefficients: np.ndarray


def choose_rows(context: Context, state: DualState, dual: Dual, at: Iterate, rows: np.ndarray) -> StoredRows:
    """The rows to audit, with what the solver stored for them."""
    return rows_worth_auditing(rows, dual, at, sample_size(context, state), context.method.seed)


def choose_among(context: Context, state: DualState, first: StoredRows, second: StoredRows) -> StoredRows:
    """The rows to audit, out of those that were chosen from two parts of the data."""
    if not len(first.rows):
        return second
    rows, values = map(np.concatenate, zip(first, second, strict=True))
    rows, values = rows[order := rows.argsort()], values[order]
    dual, at = state.problem.dual(context.data.labels(rows)), Iterate(state.beta.at(rows), *values.T)
    return choose_rows(context, state, dual, at, rows)


def sample_size(context: Context, state: DualState) -> int:
    affordable = _FREE_WORK / (len(context.problem_sizes) * (len(state.beta.rows) + 1) * _pair_work(context))
    return int(min(max(state.n_members / _ROWS_A_SAMPLE, affordable, _LEAST_SAMPLE), _MOST_SAMPLE))


def rows_worth_auditing(rows: np.ndarray, dual: Dual, at: Iterate, size: int, seed: int) -> StoredRows:
    chosen = _worth_auditing(dual, at, rows, size, seed)
    return StoredRows(rows[chosen], np.column_stack([at.k_beta[chosen], at.error[chosen]]))


def audit(context: Context, duals: list[DualState], stored: dict[int, StoredRows]) -> dict[int, AuditResult]:
    """Check the stored rows of some problems against the raw data."""
    if not stored:
        return {}
    context.monitor.announce("auditing")
    betas = {number: duals[number].beta.net() for number in stored}
    sums = _recomputed(context, {number: own.rows for number, own in stored.items()}, betas)
    return {number: _judged(context, duals[number], own, *sums[number]) for number, own in stored.items()}


def is_feasible(context: Context, state: DualState) -> bool:
    """Whether β is on the problem's own rows, within its bounds, and keeps the equality constraints."""
    problem, beta = state.problem, state.beta
    labels = context.data.labels(beta.rows)
    if len(problem.members(labels)) < len(beta.rows):
        return False
    dual, totals = problem.dual(labels), beta.totals()
    excess = totals - state.totals
    drift = abs(excess[0] - excess[1]) if problem.n_constraints == 1 else np.abs(excess).max()
    return bool(
        ((dual.lower <= beta.values) & (beta.values <= dual.upper)).all() and drift <= FEASIBILITY * totals.sum()
    )


def sampled(rows: np.ndarray, preferred: np.ndarray, size: int, seed: int) -> np.ndarray:
    """Positions of up to `size` rows, half of them among the preferred, by a hash of the row's number and the seed.

    A sample of the samples of several blocks is therefore the sample of all their rows.
    """
    if len(rows) <= size:
        return np.arange(len(rows))
    keys, half = noise(rows + seed % 2**32), size // 2
    return np.concatenate([np.argpartition(keys, half)[:half], np.argpartition(-keys * preferred, half)[:half]])


def _worth_auditing(dual: Dual, at: Iterate, rows: np.ndarray, size: int, seed: int) -> np.ndarray:
    """In increasing order: the rows at each end of the gap, the one with the largest error bound, and a sample."""
    if not len(rows):
        return np.zeros(0, np.int64)
    error, variables_per_row = at.error[:, None], at.beta.shape[1]
    violations = _violations(dual, at.beta, dual.target - at.k_beta[:, None])
    extremes = [(side + error).argmax() // variables_per_row for side in violations]
    marked = np.zeros(len(rows), bool)
    marked[[*extremes, at.error.argmax()]] = marked[sampled(rows, np.asarray(at.beta.any(axis=1)), size, seed)] = True
    return np.flatnonzero(marked)


def _violations(dual: Dual, beta: np.ndarray, negative_gradient: np.ndarray) -> Iterator[np.ndarray]:
    """For each equality constraint, the negative gradient where β can rise, then the gradient where it can fall."""
    for own in [True] if dual.n_constraints == 1 else [dual.upper > 0, dual.upper <= 0]:
        yield np.where(own & (beta < dual.upper), negative_gradient, -np.inf)
        yield np.where(own & (beta > dual.lower), -negative_gradient, -np.inf)


def _judged(
    context: Context, state: DualState, stored: StoredRows, k_beta: np.ndarray, rounding: np.ndarray
) -> AuditResult:
    dual, tol = state.problem.dual(context.data.labels(stored.rows)), context.method.tol
    violations = _violations(dual, state.beta.at(stored.rows), dual.target - k_beta[:, None])
    ends = np.reshape([(side - rounding[:, None]).max(initial=-np.inf) for side in violations], (-1, 2)).copy()
    result, differences = AuditResult(len(k_beta), ends), np.abs(k_beta - stored.values[:, 0])
    if len(wrong := np.flatnonzero(~(differences <= stored.values[:, 1] + rounding + AGREEMENT * tol))):
        worst = wrong[differences[wrong].argmax()]
        return result._replace(fault=f"row {stored.rows[worst]:,}'s gradient is off by {differences[worst]:.3g}")
    if state.seems_optimal(context.tol):
        violation = max(result.gap, (ends + state.multipliers[:, None] * [-1, 1]).max())
        if not violation <= context.tol:
            return result._replace(fault=f"the optimality conditions fail by {violation:.3g}")
    return result


def _recomputed(
    context: Context, audited: dict[int, np.ndarray], betas: dict[int, Coefficients]
) -> dict[int, np.ndarray]:
    """For each problem, [(Kβ, a bound on its rounding), audited row]. All problems share each reading of the rows.

    This is not the blocked product that training uses, so that a fault in that cannot hide from the audit.
    """
    executor, source, plan = context.executor, context.data.source, context.plan
    sums = {number: np.zeros((2, len(rows))) for number, rows in audited.items()}
    all_rows, all_vectors = union(list(audited.values())), union([beta.rows for beta in betas.values()])
    for start, stop in spans(len(all_rows), plan.block_rows):
        rows = all_rows[start:stop]
        block = executor.share("audited-rows", unchanged, executor.rows(source, rows))
        for first, last in spans(len(all_vectors), plan.vector_rows):
            vectors = all_vectors[first:last]
            held = executor.share("audited-vectors", unchanged, executor.rows(source, vectors))
            pieces = _pieces(audited, betas, rows, vectors, vectors_at_once(source.row_bytes))
            tasks = in_groups(pieces, lambda one: len(one.rows) * len(one.vectors) * _pair_work(context), _TASK_WORK)
            calls = ((context.kernel, block, held, task) for task in tasks)
            for answers in executor.map("audit", _sum_pieces, calls, executor.n_threads):
                for number, at, own in answers:
                    sums[number][:, at : at + own.shape[1]] += own
            del held, calls
    return sums


def _pieces(
    audited: dict[int, np.ndarray], betas: dict[int, Coefficients], rows: np.ndarray, vectors: np.ndarray, step: int
) -> Iterator[_Piece]:
    """The work between a block of rows and a batch of vectors, `step` vectors at a time."""
    for number, own in audited.items():
        first, last = np.searchsorted(own, [rows[0], rows[-1] + 1])
        places, beta = np.searchsorted(rows, own[first:last]), betas[number].between(vectors[0], vectors[-1] + 1)
        for start, stop in spans(len(beta.rows) if len(places) else 0, step):
            some = np.searchsorted(vectors, beta.rows[start:stop])
            yield _Piece(number, int(first), places, some, beta.values[start:stop, 0])


def _pair_work(context: Context) -> float:
    return context.data.source.row_bytes / 8 + 20


def _sum_pieces(threads: ThreadGroup, kernel: Kernel, rows: Block, vectors: Block, pieces: list[_Piece]) -> list[tuple]:
    answers = []
    for piece in pieces:
        threads.check()
        sums = plain_sums(kernel, rows[piece.rows], vectors, piece.vectors, piece.coefficients)
        answers.append((piece.number, piece.first_row, sums))
    return answers
