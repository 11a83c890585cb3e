"""Sweeps of block coordinate descent, for a kernel so narrow that a row depends only on a few others.

The rows are in spatial order, so a *segment* of consecutive rows holds most of its own neighbours. While violators
are many, a sweep solves one segment after another. The few that it leaves have neighbours in other segments, and
later sweeps solve each of those with its own neighbours. A sweep takes time in proportion to the rows.
"""

from collections.abc import Iterator

import numpy as np

from streamsvm.kernels.operator import Subset
from streamsvm.solver.dual import KKTSummary
from streamsvm.solver.selection import ViolationScan
from streamsvm.solver.slack import solve_in_turn
from streamsvm.solver.subproblem import Subproblem, distinct

_NEARLY_VIOLATING = 0.1  # a row within this share of the largest violation of violating takes part
_LEAST_VIOLATION = 0.02  # a violation matters if it is over this share of the largest, and over a share of the goal
_REDUCTION, _GOAL_SHARE = 0.01, 0.45  # a set is solved to that share of the largest violation, or of the goal
_FEW_VIOLATORS = 0.05  # of the rows that take part
_LEAST_CLOSENESS = 0.003  # the kernel value from which a row is a neighbour
_ENOUGH = 0.5  # a sweep is to leave at most this share of the violations
_AMPLE_STEPS = 20  # for each variable. A sweep cannot stop midway, so it needs that many to be left.


def suits_sweeps(problem: Subproblem) -> bool:
    """Whether the kernel is narrow, and sweeps have gained enough so far."""
    limits = problem.whole.limits
    has_steps = limits.most_steps - limits.steps > _AMPLE_STEPS * problem.at.beta.size
    return problem.whole.skip_error > 0 and limits.segment <= limits.working_set and has_steps


def sweep(problem: Subproblem, goal: float) -> None:
    """Solve the sets with violators, the worst first, and then a few others, which help to take up the slack."""
    limits, violations = problem.whole.limits, _violations(problem)
    worst = float(violations.max())
    least = max(_LEAST_VIOLATION * worst, _GOAL_SHARE * goal)
    near = np.flatnonzero(violations > -_NEARLY_VIOLATING * worst)
    size, random = limits.segment // problem.variables_per_row - 2, np.random.default_rng(limits.steps)
    segments = np.split(near, np.arange(1 + random.integers(size), len(near), size))  # the cuts move between sweeps
    has_violators = np.array([violations[rows].max() > least for rows in segments])
    if np.count_nonzero(violations > least) < _FEW_VIOLATORS * len(near):
        sets = list(_packed(_neighbourhoods(problem, near, violations[near], least, size), size))
    else:
        sets = [rows for rows, has in zip(segments, has_violators, strict=True) if has]
    sets.sort(key=lambda rows: -violations[rows].max())
    sets += [segments[number] for number in random.permutation(np.flatnonzero(~has_violators))[: len(sets) // 4 + 1]]
    solve_in_turn(problem, sets, max(_GOAL_SHARE * goal, _REDUCTION * worst), 2 * worst)
    left = _violations(problem)
    if not left[left > least].sum() < _ENOUGH * violations[violations > least].sum():
        limits.segment *= 2


def _violations(problem: Subproblem) -> np.ndarray:
    multipliers = problem.whole.multipliers
    multipliers[:] = KKTSummary.of(problem.dual, problem.at).multipliers
    return ViolationScan.of(problem.flat_dual, problem.flat, multipliers).violations


def _neighbourhoods(
    problem: Subproblem, near: np.ndarray, violations: np.ndarray, least: float, size: int
) -> Iterator[np.ndarray]:
    """Up to `size` of the near rows around each violator that is not yet well inside a neighbourhood."""
    operator, index = problem.whole.operator, problem.index[near]
    search, is_covered = operator.neighbour_search(index), violations <= least
    for violator in np.flatnonzero(~is_covered):
        if not is_covered[violator]:
            found = search(centre := Subset(operator, index[violator : violator + 1]), _LEAST_CLOSENESS)
            closeness = operator.gram(centre.index, Subset(operator, index[found]), problem.whole.limits.threads)[0]
            closest = found[np.argsort(-closeness)[: min(size, np.count_nonzero(closeness > _LEAST_CLOSENESS))]]
            is_covered[closest[: (len(closest) + 1) // 2]] = True
            yield near[np.append(closest, violator)]


def _packed(neighbourhoods: Iterator[np.ndarray], size: int) -> Iterator[np.ndarray]:
    """Small neighbourhoods share a working set."""
    rows = np.zeros(0, np.int64)
    for own in neighbourhoods:
        joined = distinct(np.concatenate([rows, own]))
        if len(joined) > size and len(rows):
            yield rows
            joined = distinct(own)
        rows = joined
    if len(rows):
        yield rows
