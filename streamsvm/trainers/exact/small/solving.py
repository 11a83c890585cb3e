"""Solve a batch, and measure each problem's certificate. The formulas are those of `solver/dual.py`."""

import math
from typing import NamedTuple

import numpy as np

from streamsvm.kernels.operator import FLOAT64, ROUNDOFF
from streamsvm.problems.formulations import Problem
from streamsvm.solver.in_memory import AIM
from streamsvm.solver.many import ManyDuals, ManySolutions, solve_many
from streamsvm.trainers.exact.small.batches import Batch, SmallProblems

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
