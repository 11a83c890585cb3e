"""The audit of `exact/audit.py`, for a whole batch at once.

A row's kernel values by the plain formula serve every problem that it is in. So a few rows of each class are
audited in all their problems, and with them the rows that set the gaps of the problems that are nearest to failing.
"""

import numpy as np

from streamsvm.kernels.operator import FLOAT64, ROUNDOFF
from streamsvm.problems.strata import noise
from streamsvm.rows.source import spans
from streamsvm.trainers.exact.audit import AGREEMENT, FEASIBILITY
from streamsvm.trainers.exact.small.batches import Batch, SmallProblems, runs_from
from streamsvm.trainers.exact.small.solving import SolvedBatch

_WORST_PROBLEMS = 3
_LEAST_SAMPLE = 6
_VALUES_AT_ONCE = 1 << 18


def audit_batch(small: SmallProblems, batch: Batch, solved: SolvedBatch) -> tuple[np.ndarray, np.ndarray]:
    """For each problem, whether it passes, and the number of its rows that were audited."""
    dual, coefficients = batch.dual, solved.beta.sum(axis=1)
    entries = np.flatnonzero(_chosen_rows(small, batch, solved)[batch.places])
    owners = np.searchsorted(batch.starts, entries, "right") - 1
    k_beta, rounding = _recomputed(small, batch, coefficients, entries, owners)
    tol, own, beta = solved.tol[owners], dual.rows(entries), solved.beta[entries]
    agrees = np.abs(k_beta - solved.k_beta[entries]) <= solved.error[owners] + rounding + AGREEMENT * tol
    residual = own.target - k_beta[:, None] - own.by_constraint(solved.multipliers[owners].T[:, :, None])
    violation = np.maximum(residual * (beta < own.upper), -residual * (beta > own.lower)).max(axis=1)
    passes = _is_feasible(batch, solved)
    passes[owners[~(agrees & (violation - rounding <= tol))]] = False
    counts = np.bincount(owners, minlength=len(passes))
    return passes & (counts > 0), counts


def _is_feasible(batch: Batch, solved: SolvedBatch) -> np.ndarray:
    dual, beta = batch.dual, solved.beta
    rise, fall = batch.reduced(np.add, np.maximum(beta, 0)), -batch.reduced(np.add, np.minimum(beta, 0))
    over, under = rise - solved.totals[:, 0], fall - solved.totals[:, 1]
    drift = np.abs(over - under) if dual.n_constraints == 1 else np.maximum(np.abs(over), np.abs(under))
    is_inside = batch.reduced(np.logical_and, (dual.lower <= beta) & (beta <= dual.upper))
    return is_inside & (drift <= FEASIBILITY * (rise + fall))


def _chosen_rows(small: SmallProblems, batch: Batch, solved: SolvedBatch) -> np.ndarray:
    """Marks some of the batch's rows."""
    is_chosen, keys = np.zeros(len(batch.rows), bool), np.full(len(batch.rows), 2.0)
    keys[batch.places] = 0  # a row that is in no problem comes last
    order = np.lexsort((keys + noise(batch.rows + small.method.seed % 2**32), batch.groups))
    firsts = np.flatnonzero(np.diff(batch.groups[order], prepend=-1))
    is_chosen[order.take(firsts[:, None] + np.arange(-(-_LEAST_SAMPLE // len(firsts))), mode="clip")] = True
    for problem in np.argsort(solved.figures.gap)[-_WORST_PROBLEMS:].tolist():
        own = slice(*batch.starts[problem : problem + 2])
        beta, negative_gradient = solved.beta[own], batch.dual.target[own] - solved.k_beta[own, None]
        if batch.dual.n_constraints == 2:
            negative_gradient -= np.where(batch.dual.upper[own] > 0, *solved.multipliers[problem])
        up = np.where(beta < batch.dual.upper[own], negative_gradient, -np.inf).argmax()
        low = np.where(beta > batch.dual.lower[own], negative_gradient, np.inf).argmin()
        is_chosen[batch.places[own][[up // beta.shape[1], low // beta.shape[1]]]] = True
    return is_chosen


def _recomputed(
    small: SmallProblems, batch: Batch, coefficients: np.ndarray, entries: np.ndarray, owners: np.ndarray
) -> np.ndarray:
    """[(Kβ, a bound on its rounding), entry] for these entries, whose problems are the `owners`."""
    terms, sums = np.flatnonzero(coefficients), np.zeros((2, len(entries)))
    if not len(terms):
        return sums
    (rows, lines), (vectors, columns) = (_numbered(batch, own) for own in (entries, terms))
    firsts = np.searchsorted(terms, batch.starts)
    counts, vectors, coefficients = np.diff(firsts), small.block[vectors], coefficients[terms]
    for start, stop in spans(len(rows), max(_VALUES_AT_ONCE // vectors.shape[0], 1)):
        small.session.executor.threads.check()
        gram, error = small.kernel.plain(small.block[rows[start:stop]], vectors)
        error = error + ROUNDOFF[FLOAT64] * (counts.max() + 2) * np.abs(gram)
        if len(some := np.flatnonzero((lines >= start) & (lines < stop) & (counts[owners] > 0))):
            sizes = counts[owners[some]]
            own, begins = runs_from(firsts[owners[some]], sizes), np.cumsum(sizes) - sizes
            at, weights = ((lines[some] - start) * gram.shape[1]).repeat(sizes) + columns[own], coefficients[own]
            sums[0, some] = np.add.reduceat(gram.take(at) * weights, begins)
            sums[1, some] = np.add.reduceat(error.take(at) * np.abs(weights), begins)
    return sums


def _numbered(batch: Batch, entries: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The distinct rows of these entries, and each entry's position among them."""
    is_used = np.zeros(len(batch.rows), bool)
    is_used[places := batch.places[entries]] = True
    return batch.rows[is_used], (np.cumsum(is_used) - 1)[places]
