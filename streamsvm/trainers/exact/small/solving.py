"""Solve a batch, and measure each problem's certificate. The formulas are those of `solver/dual.py`."""

import math
from typing import NamedTuple

import numpy as np

from streamsvm.kernels.operator import FLOAT64, ROUNDOFF
from streamsvm.problems.formulations import Problem
from streamsvm.solver.dual import Dual
from streamsvm.solver.in_memory import AIM
from streamsvm.solver.many import ManyDuals, ManySolutions, solve_many
from streamsvm.trainers.exact.small.batches import Batch, SmallProblems, runs_from
from streamsvm.trainers.trainer import Values

_MOST_LINEAR_STEPS = 25_000  # with explicit features, the usual trainer finishes in less time than more would take


class Figures(NamedTuple):
    """An array of each, with an entry for each problem. The objectives are the model's, with its scale."""

    gap: np.ndarray  # errors included
    objective: np.ndarray
    duality_gap: np.ndarray
    scale: np.ndarray
    intercept: np.ndarray
    steps: np.ndarray
    evaluations: np.ndarray
    support_vectors: np.ndarray
    rows: np.ndarray


class SolvedBatch(NamedTuple):
    beta: np.ndarray  # [entry, variable]
    k_beta: np.ndarray
    error: np.ndarray  # for each problem, a bound on that of its Kβ
    totals: np.ndarray  # [problem, 2], of the starting β
    multipliers: np.ndarray  # [problem, constraint]
    tol: np.ndarray  # for each problem
    is_optimal: np.ndarray  # by the solver's own figures
    figures: Figures


def solve_batch(small: SmallProblems, batch: Batch, is_fold: bool = False) -> SolvedBatch:
    """In a fold, the rows that are left out have bounds of 0."""
    dual, method, count = batch.dual, small.method, len(batch.numbers)
    totals, tol, problems = np.zeros((count, 2)), np.full(count, method.tol), []
    if not small.problems[0].starts_at_zero:
        sums = np.column_stack([batch.reduced(np.add, dual.upper), -batch.reduced(np.add, dual.lower)])
        order = np.lexsort(sums.T)
        for alike in np.split(order, 1 + np.flatnonzero(np.diff(sums[order], axis=0).any(axis=1))):
            problem, own = small.problems[int(batch.numbers[alike[0]])], sums[alike[0]]
            problem = problem.lenient() if is_fold else problem
            totals[alike] = problem.totals(own)
            tol[alike] = problem.tolerance(method.tol, totals[alike[0]])
            problems.append((problem.sized(own), alike))
    duals = ManyDuals(batch.starts, batch.places, dual, totals, AIM * tol)
    most_steps = min(method.max_iter or math.inf, _MOST_LINEAR_STEPS if small.kernel.is_linear else math.inf)
    found = solve_many(batch.lines, duals, most_steps, small.session.executor.threads)
    return _measured(small, batch, found, totals, tol, problems)


@np.errstate(all="ignore")  # a problem whose figures overflow is not optimal
def _measured(
    small: SmallProblems,
    batch: Batch,
    found: ManySolutions,
    totals: np.ndarray,
    tol: np.ndarray,
    problems: list[tuple[Problem, np.ndarray]],
) -> SolvedBatch:
    """Each of the `problems` stands for those with the same sums of bounds. There are none if every scale is 1."""
    dual, beta, sizes = batch.dual, found.beta, np.diff(batch.starts)
    negative_gradient = dual.target - found.k_beta[:, None]
    gap, multipliers = _gaps_and_multipliers(batch, beta, negative_gradient)
    largest, value_error = small.operator.limits()
    error = batch.reduced(np.add, np.abs(beta)) * (value_error + ROUNDOFF[FLOAT64] * (found.lines + 4) * largest)
    gap = np.maximum(gap + 2 * error + 8 * ROUNDOFF[FLOAT64] * np.abs(dual.target).max(), 0)
    residual = negative_gradient - dual.by_constraint(batch.each_entry(multipliers).T[:, :, None])
    duality_gap = batch.reduced(np.add, (np.where(residual > 0, dual.upper, dual.lower) - beta) * residual)
    objective = -0.5 * batch.reduced(np.add, beta * (dual.target + negative_gradient))
    scale, intercept, is_optimal = np.ones(len(sizes)), multipliers[:, 0] + small.problems[0].origin, gap <= tol
    for problem, alike in problems:
        own = multipliers[alike].T
        scale[alike], intercept[alike] = problem.scale(own), problem.intercept(own)
        is_optimal[alike] &= np.logical_not(problem.lacks_margin(own, tol[alike[0]]))
    shared = np.diff(np.arange(len(sizes) + 1) * batch.evaluations // len(sizes))
    evaluations = shared + found.lines * sizes * bool(len(batch.lines.terms))
    counts = (found.steps, evaluations, batch.reduced(np.add, np.sign(np.count_nonzero(beta, axis=1))), sizes)
    figures = Figures(gap, objective * scale**2, duality_gap * scale**2, scale, intercept, *counts)
    return SolvedBatch(beta, found.k_beta, error, totals, multipliers, tol, is_optimal, figures)


def _gaps_and_multipliers(batch: Batch, beta: np.ndarray, negative_gradient: np.ndarray) -> tuple[np.ndarray, ...]:
    dual, gaps, multipliers = batch.dual, [], []
    for number in range(dual.n_constraints):
        in_up, in_low = beta < dual.upper, beta > dual.lower
        if dual.n_constraints == 2:
            member = (dual.upper > 0) == (number == 0)
            in_up, in_low = in_up & member, in_low & member
        m = batch.reduced(np.maximum, np.where(in_up, negative_gradient, -np.inf))
        M = batch.reduced(np.minimum, np.where(in_low, negative_gradient, np.inf))
        middle = np.where(np.isinf(m), np.where(np.isinf(M), 0, M), np.where(np.isinf(M), m, (m + M) / 2))
        is_free = (in_up & in_low).astype(np.float64)
        n_free = batch.reduced(np.add, is_free)
        gaps.append(m - M)
        multipliers.append(np.where(n_free > 0, batch.reduced(np.add, is_free * negative_gradient) / n_free, middle))
    return np.max(gaps, axis=0), np.transpose(multipliers)


def decision_values(small: SmallProblems, folds: np.ndarray | None) -> Values | None:
    """Each row's value from the model of the other folds, or without `folds` from that of all rows.

    Probabilities are fitted to these. All folds share a batch's kernel values. None if some problem is too hard
    to solve in a batch.
    """
    parts, sizes = [], np.zeros(len(small.problems), np.int64)
    for batch in small.batches():
        values = _values(small, batch, is_fold=False) if folds is None else _held_out(small, batch, folds)
        if values is None:
            return None
        sizes[batch.numbers] = np.diff(batch.starts)
        parts.append((batch.numbers, batch.rows[batch.places], batch.dual.upper[:, 0] > 0, values))
    starts, total = np.cumsum(sizes) - sizes, sizes.sum()
    found = Values(sizes, np.empty(total, np.int64), np.empty(total, bool), np.empty(total))
    while parts:
        numbers, *columns = parts.pop()
        at = runs_from(starts[numbers], sizes[numbers])
        for whole, own in zip(found[1:], columns, strict=True):
            whole[at] = own
    return found


def _held_out(small: SmallProblems, batch: Batch, folds: np.ndarray) -> np.ndarray | None:
    """A small batch has all its folds solved in one call."""
    own, held_out, every = folds[batch.rows][batch.places], np.zeros(len(batch.places)), np.arange(folds.max() + 1)
    for some in [every] if len(every) * len(own) <= small.plan.entries else every[:, None]:
        is_held_out = own == some[:, None]
        if (values := _values(small, _without(batch, is_held_out), is_fold=True)) is None:
            return None
        held_out += (values.reshape(len(some), -1) * is_held_out).sum(axis=0)
    return held_out


def _without(batch: Batch, is_held_out: np.ndarray) -> Batch:
    """A copy of the batch's problems for each line of [fold, entry] marks. The marked rows have bounds of 0."""
    count, dual, is_kept = len(is_held_out), batch.dual, ~is_held_out[:, :, None]
    lower, upper = ((bound * is_kept).reshape(-1, bound.shape[1]) for bound in (dual.lower, dual.upper))
    ends = batch.starts[1:] + len(batch.places) * np.arange(count)[:, None]
    return batch._replace(
        numbers=np.concatenate([batch.numbers] * count),
        starts=np.append(0, ends),
        places=np.concatenate([batch.places] * count),
        dual=Dual(np.concatenate([dual.target] * count), lower, upper, dual.n_constraints),
    )


def _values(small: SmallProblems, batch: Batch, is_fold: bool) -> np.ndarray | None:
    solved = solve_batch(small, batch, is_fold)
    if not (solved.figures.gap <= solved.tol).all():
        return None
    return solved.k_beta * batch.each_entry(solved.figures.scale) + batch.each_entry(solved.figures.intercept)
