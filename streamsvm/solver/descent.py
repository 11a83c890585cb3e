"""The outer solver: the decomposition method with shrinking (Joachims, 1999).

Scan for KKT violations, select a working set, solve it by SMO, update the gradient, and repeat. When most rows stay
at their bounds, the problem is shrunk to the others. The same loop solves the shrunk problem, which may shrink again,
and then the rows that were left out have their gradient updated once.
"""

import math

import numpy as np

from streamsvm.kernels.operator import Subset
from streamsvm.solver.dual import Iterate, KKTSummary
from streamsvm.solver.selection import ViolationScan, neighbourhoods, worst_violators
from streamsvm.solver.subproblem import Subproblem, distinct
from streamsvm.solver.sweeps import suits_sweeps, sweep

_SAMPLE_GROWTH = 4  # each sample has so many times the rows of the one before
_SAMPLE_GAP = 0.5  # a sample is solved to this share of the range of the targets

# A working set is solved until the gap is this share of what it was, or the set is within its share of the goal.
_REDUCTION = 0.03
_FULL_REDUCTION = 3e-4  # for a working set that holds all the violators
_GOAL_SHARE = 0.98
_NEIGHBOURHOOD_GOAL_SHARE = 0.7  # less, since the rows around a neighbourhood will disturb it again

_NEWEST_WEIGHT, _MEAN_SHARE = 0.2, 0.7  # in the running mean of the gradient; of a working set that this selects

_SHRINK_BELOW = 0.45  # a problem is shrunk when less than this share of its rows are violators
_LEAST_SHRUNK_ROWS = 96
_VIOLATOR_WEIGHT = 0.65  # in the geometric mean that gives the size of a shrunk problem
_CHEAP_UPDATE = 3e6  # an update of fewer kernel values costs less than shrinking in several stages would
# A shrunk problem is solved to the goal if the rows left out are this share of the gap away from violating.
# Otherwise some of them will soon violate, and it is solved only to _SHRUNK_REDUCTION of the gap.
_SAFE_DISTANCE, _SHRUNK_REDUCTION = 0.3, 0.2

_NEIGHBOURHOODS_FROM = 1.5  # working sets are neighbourhoods once the free variables would fill so many of them
_SLOW_STEPS = 12  # for each free variable. Texts, which are nearly orthogonal and have no neighbours, need fewer.
_NEARLY_VIOLATING = 0.02  # a row within this share of the gap of violating may join a neighbourhood
_NONE = np.zeros(0, np.int64)


def descend(problem: Subproblem, goal: float) -> bool:
    """Bring the gap down to `goal`. False if the limit on steps, or that of the precision, came first."""
    limits, selector = problem.whole.limits, _Selector(problem)
    while True:
        limits.threads.check()
        scan = _scan(problem)
        gap = scan.gap
        limits.note_gap(gap, len(problem))
        if not gap > goal:
            return True
        limits.on_round()
        if limits.is_exhausted:
            return False
        if _should_shrink(len(problem), scan.n_violators):
            progress, selector = _solve_shrunk(problem, scan, goal), _Selector(problem)
        elif _is_one_working_set(problem, len(problem)):
            progress = problem.solve(np.arange(problem.at.beta.size), max(_GOAL_SHARE * goal, _FULL_REDUCTION * gap))
        elif suits_sweeps(problem):
            sweep(problem, goal)
            progress, selector = True, _Selector(problem)  # a sweep that gains little counts toward giving sweeps up
        elif _suits_neighbourhoods(problem, scan):
            progress, selector = _solve_neighbourhoods(problem, gap, goal), _Selector(problem)
        else:
            progress = problem.solve(selector.next_set(scan), max(_GOAL_SHARE * goal, _REDUCTION * gap))
        if not progress:
            return False


def start_from_samples(problem: Subproblem) -> None:
    """From β = 0, roughly solve ever larger random samples, so that most rows join when β is nearly right."""
    whole = problem.whole
    if len(problem) <= _SAMPLE_GROWTH * whole.limits.working_set or whole.skip_error:
        whole.operator.restrict_to(problem.index)
        return
    drawn = np.flatnonzero(np.random.default_rng(len(problem)).random(len(problem)) < 1 / _SAMPLE_GROWTH)
    sample = problem.shrunk(drawn)
    start_from_samples(sample)
    descend(sample, _SAMPLE_GAP * float(np.ptp(sample.dual.target)))
    whole.operator.restrict_to(problem.index)
    problem.unshrink(drawn, sample)


def _scan(problem: Subproblem) -> ViolationScan:
    """Scan for KKT violations. They are measured from the multiplier, so recentre one that lies outside [M, m]."""
    multipliers = problem.whole.multipliers
    scan = ViolationScan.of(problem.flat_dual, problem.flat, multipliers)
    for constraint, (up, low) in enumerate(scan.worst_violations.reshape(-1, 2).tolist()):
        if up + low > 0 and min(up, low) < 0:
            multipliers[constraint] += (up - low) / 2
            # The new multiplier is only a guess, so every row counts as a violator and none is shrunk away.
            scan = ViolationScan.of(problem.flat_dual, problem.flat, multipliers)._replace(n_violators=len(problem))
    return scan


def _should_shrink(n_rows: int, n_violators: int) -> bool:
    return n_rows > 3 * _LEAST_SHRUNK_ROWS and n_violators < _SHRINK_BELOW * n_rows


def _is_one_working_set(problem: Subproblem, n_rows: int) -> bool:
    """Whether so many rows make one working set. In float32, the same memory holds √2 times as many as in float64."""
    whole = problem.whole
    return n_rows * problem.variables_per_row <= whole.limits.working_set * math.sqrt(8 / whole.operator.dtype.itemsize)


def _suits_neighbourhoods(problem: Subproblem, scan: ViolationScan) -> bool:
    """Whether the kernel is narrow, or leaves too many free variables for one working set and is radial or slow."""
    whole = problem.whole
    has_many_free = scan.n_free > _NEIGHBOURHOODS_FROM * whole.limits.working_set
    is_slow = whole.limits.steps > _SLOW_STEPS * scan.n_free
    return whole.skip_error > 0 or (has_many_free and (whole.operator.is_radial or is_slow))


class _Selector:
    """Selects working sets that follow one another.

    Under a wide kernel, each set's solution swings the gradient of every row, so most violators are only the last
    swing's. The mean gradient of the recent sets shows which variables are really on the wrong bound.
    """

    def __init__(self, problem: Subproblem) -> None:
        self.problem, self.last = problem, _NONE

    def next_set(self, scan: ViolationScan) -> np.ndarray:
        """With the maximal violating pairs and, against zigzagging, the last set's free variables."""
        problem, limits, multipliers = self.problem, self.problem.whole.limits, self.problem.whole.multipliers
        chosen = problem.free_among(self.last)[: limits.working_set // 2]
        room = limits.working_set - len(scan.worst)
        if len(self.last):
            self.mean.k_beta[:] += _NEWEST_WEIGHT * (problem.flat.k_beta - self.mean.k_beta)
            self.mean_multipliers += _NEWEST_WEIGHT * (multipliers - self.mean_multipliers)
            chosen = self._joined(chosen, self.mean, self.mean_multipliers, int(_MEAN_SHARE * (room - len(chosen))))
        else:
            self.mean: Iterate = problem.flat._replace(k_beta=problem.flat.k_beta.copy())
            self.mean_multipliers: np.ndarray = multipliers.copy()
        self.last = self._joined(chosen, problem.flat, multipliers, room - len(chosen), scan.maximal_violators)
        return distinct(self.last)

    def _joined(
        self, chosen: np.ndarray, at: Iterate, multipliers: np.ndarray, size: int, others: np.ndarray = _NONE
    ) -> np.ndarray:
        """The newly chosen variables come first, so that they are the ones to be kept."""
        seed = self.problem.whole.limits.steps + len(chosen)
        violators = worst_violators(self.problem.flat_dual, at, multipliers, chosen, size, seed)
        return np.concatenate([distinct(np.concatenate([violators, others])), chosen])


def _solve_shrunk(problem: Subproblem, scan: ViolationScan, goal: float) -> bool:
    """Shrink the problem to the violators and the rows that are nearest to violating, solve that, and unshrink.

    Its size is a geometric mean of the number of violators and the number of rows. So the problem shrinks in
    several stages, and the largest ones, whose gradients cost the most to update, are seldom visited.
    """
    scan.violations[scan.maximal_violators // problem.variables_per_row] = np.inf
    n_violators = max(scan.n_violators, _LEAST_SHRUNK_ROWS)
    size = int(n_violators**_VIOLATOR_WEIGHT * len(problem) ** (1 - _VIOLATOR_WEIGHT))
    if len(problem) * n_violators < _CHEAP_UPDATE:
        size = min(size, int(n_violators / _SHRINK_BELOW))
    ranked = np.argpartition(scan.violations, -size - 1)
    chosen, distance = np.sort(ranked[-size:]), -scan.violations[ranked[-size - 1]]  # of the nearest row left out
    if _is_one_working_set(problem, size) and not _should_shrink(size, scan.n_violators):
        return problem.solve(problem.variables(chosen), max(_GOAL_SHARE * goal, _FULL_REDUCTION * scan.gap))
    shrunk = problem.shrunk(chosen)
    is_safe = distance > _SAFE_DISTANCE * scan.gap
    finished = descend(shrunk, goal if is_safe else max(goal, _SHRUNK_REDUCTION * scan.gap))
    problem.unshrink(chosen, shrunk)
    return finished


def _solve_neighbourhoods(problem: Subproblem, gap: float, goal: float) -> bool:
    """Shrink the problem to some neighbourhoods, solve each as a working set, and unshrink."""
    sets, set_goal = _select_neighbourhoods(problem), max(_NEIGHBOURHOOD_GOAL_SHARE * goal, _REDUCTION * gap)
    if len(sets) == 1:
        return problem.solve(problem.variables(sets[0]), set_goal)
    chosen = distinct(np.concatenate(sets))
    shrunk = problem.shrunk(chosen)
    shrunk.plan_updates(len(sets))
    moved = [shrunk.solve(shrunk.variables(np.searchsorted(chosen, rows)), set_goal) for rows in sets]
    problem.unshrink(chosen, shrunk)
    return any(moved)


def _select_neighbourhoods(problem: Subproblem) -> list[np.ndarray]:
    """The rows of one neighbourhood, or under a narrow kernel of enough to cover a quarter of the near violators."""
    whole, size = problem.whole, problem.whole.limits.working_set // problem.variables_per_row
    whole.multipliers[:] = KKTSummary.of(problem.dual, problem.at).multipliers
    scan = ViolationScan.of(problem.flat_dual, problem.flat, whole.multipliers)
    near = np.flatnonzero(scan.violations > -_NEARLY_VIOLATING * scan.gap)
    most = 1 + len(near) // (4 * size) if whole.skip_error else 1
    # Each set leaves four places for the maximal violating pairs, without which it might make no progress.
    found = neighbourhoods(
        Subset(whole.operator, problem.index[near]), scan.violations[near], size - 4, most, whole.limits.threads
    )
    pairs = scan.maximal_violators // problem.variables_per_row
    return [distinct(np.concatenate([near[positions], pairs])) for positions in found]
