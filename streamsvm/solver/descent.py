"""The outer solver: working sets (Joachims, 1999), and shrinking by recursion."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from streamsvm.kernels.cache import CachedPoints
from streamsvm.kernels.points import Subset
from streamsvm.kernels.simd import PACK_BYTES, padded
from streamsvm.kernels.team import Team, workspace
from streamsvm.solver.dual import Conditions, Dual, Iterate, urgency
from streamsvm.solver.newton import MOST_FREE, newton_steps
from streamsvm.solver.patches import patches
from streamsvm.solver.selection import Ranking, rank
from streamsvm.solver.smo import Lanes, WorkingSet, solve_working_set

WORKING_SET = 1024
_GROWTH = 3  # from one sample to the next
_SAMPLE_GAP = 0.25  # enough for a sample, as a share of the targets' range
_INNER_CUT = 0.03  # of the gap, by one working set
_SHRINK_BELOW = 0.55  # the share of rows that want to move
_CORE_LEAN = 0.65  # of a core's size, geometrically, toward the rows that want to move
_CORE_CUT = 0.2  # of the gap, by a core whose margin is under _SAFE_MARGIN gaps
_SAFE_MARGIN = 0.3
_LEAST_CORE = 96
_NONE = np.zeros(0, np.int64)


@dataclass
class Effort:
    """What one solve may use, and how far it has come. `on_round` is called whenever β is at rest."""

    team: Team
    working_set: int = WORKING_SET
    most_steps: float = math.inf
    cache_bytes: float = 0
    clustered: bool = True  # whether the rows may be put in cluster order, which a narrow kernel rewards
    on_round: Callable[[], None] = lambda: None
    steps: int = 0
    evaluations: int = 0
    gap: float | None = None  # as last measured on the most rows so far
    gap_rows: int = 0

    @property
    def spent(self) -> bool:
        return self.steps >= self.most_steps


class Descent:
    """Improves an iterate in place. β is feasible at every moment, and the fit is up to date between calls.

    Row i of the problem is point `subset.index[i]`. A `slack` says that the rows are in spatial order under a
    narrow kernel, and how much each update of the fit may leave out.
    """

    def __init__(
        self, subset: Subset, dual: Dual, at: Iterate, levels: np.ndarray, effort: Effort, slack: float
    ) -> None:
        self.points, self.index = subset.points, subset.index
        self.dual, self.at, self.effort, self.slack = dual, at, effort, slack
        self.sides = at.beta.shape[1]
        self.flat_dual = Dual(dual.target.ravel(), dual.lower.ravel(), dual.upper.ravel(), dual.n_sums)
        self.flat = at._replace(beta=at.beta.reshape(-1))
        self.levels = levels  # per sum, the current estimate of its multiplier
        self.is_local = slack > 0
        self.is_kept = np.zeros(at.beta.size, bool)

    def grow(self, active: np.ndarray) -> None:
        """From β = 0, solve ever larger random samples roughly, so that most rows are met once, and late."""
        if len(active) <= _GROWTH * self.effort.working_set or self.is_local:
            self.attend(active)
        else:
            drawn = np.random.default_rng(len(active)).random(len(active)) < 1 / _GROWTH
            sample = active[drawn]
            before = self._net(sample)
            self.grow(sample)
            self.run(sample, _SAMPLE_GAP * float(np.ptp(self.dual.target[sample])))
            self.attend(active)
            self._update(active[~drawn], sample, before)

    def attend(self, rows: np.ndarray) -> None:
        """Announce that the work to come is on these rows."""
        if isinstance(self.points, CachedPoints):
            self.points.narrow(self.index[rows])

    def run(self, active: np.ndarray, goal: float) -> bool:
        """Bring the gap among the active rows down to `goal`. False if effort or precision ran out first."""
        kept = _NONE
        while True:
            self.effort.team.check()
            ranking, eager, free, gap = self._rank(active, kept)
            if len(active) >= self.effort.gap_rows:
                self.effort.gap, self.effort.gap_rows = max(gap, 0.0), len(active)
            if not gap > goal:
                return True
            self.effort.on_round()
            if self.effort.spent:
                return False
            if len(active) > 3 * _LEAST_CORE and eager < _SHRINK_BELOW * len(active):
                kept, progress = _NONE, self._shrink(active, ranking, eager, gap, goal)
            elif self._is_one_set(active):
                progress = self._step(self._variables(active), active, max(0.98 * goal, 3e-4 * gap))
            elif self.is_local or (self.points.is_radial and free > 1.5 * self.effort.working_set):
                kept, progress = _NONE, self._patch(active, ranking, gap, goal)
            else:
                fresh = _distinct(np.concatenate([ranking.held.ravel(), ranking.steepest]))
                fresh = fresh[(fresh >= 0) & ~self.is_kept[fresh]]
                variables = np.concatenate([fresh, kept])
                progress = self._step(np.sort(variables), active, max(0.98 * goal, _INNER_CUT * gap))
                kept = variables[self._is_free(variables)][: self.effort.working_set // 2]
            if not progress:
                return False

    def refit(self, rows: np.ndarray) -> None:
        """Compute the fit of these rows afresh."""
        self.at.fit[rows] = self.at.error[rows] = 0
        self._update(rows, np.arange(len(self.index)), 0.0)

    def _rank(self, active: np.ndarray, kept: np.ndarray) -> tuple[Ranking, int, int, float]:
        wanted = 0 if self.is_local or self._is_one_set(active) else self.effort.working_set - len(kept)
        ranking = Ranking.empty(self.dual.n_sums, wanted)
        self.is_kept[:] = False
        self.is_kept[kept] = True
        eager, free = rank(self.flat_dual, self.flat, active, self.levels, self.is_kept, ranking, self.effort.steps)
        up, down = ranking.excess[0::2], ranking.excess[1::2]
        for number in np.flatnonzero((up + down > 0) & (np.minimum(up, down) < 0)):  # all slopes are to one side of it
            self.levels[number] += (up[number] - down[number]) / 2
            eager = len(active)
        return ranking, eager, free, float((up + down).max())

    def _shrink(self, active: np.ndarray, ranking: Ranking, eager: int, gap: float, goal: float) -> bool:
        """Solve the rows nearest the margin as a smaller problem, then update the others once.

        The core's size lies between the number that want to move and the number active. That nests the
        cores, and the outer ones, whose updates cost the most, are seldom visited.
        """
        wish = urgency(self.dual.rows(active), self.at.rows(active), self.levels)
        wish[np.searchsorted(active, ranking.steepest[ranking.steepest >= 0] // self.sides)] = np.inf
        size = int(max(eager, _LEAST_CORE) ** _CORE_LEAN * len(active) ** (1 - _CORE_LEAN))
        order = np.argpartition(-wish, size)
        in_core = np.zeros(len(active), bool)
        in_core[order[:size]] = True
        core, margin = active[in_core], -wish[order[size]]
        before = self._net(core)
        finished = self.run(core, goal if margin > _SAFE_MARGIN * gap else max(goal, _CORE_CUT * gap))
        self._update(active[~in_core], core, before)
        return finished

    def _patch(self, active: np.ndarray, ranking: Ranking, gap: float, goal: float) -> bool:
        """Solve some neighbourhoods in turn, keeping only them up to date, then update the other rows once."""
        dual, at, size = self.dual.rows(active), self.at.rows(active), self.effort.working_set // self.sides
        self.levels[:] = Conditions.of(dual, at).levels
        wish = urgency(dual, at, self.levels)
        steepest = ranking.steepest[ranking.steepest >= 0] // self.sides
        near, wish = active[wish > -0.02 * gap], wish[wish > -0.02 * gap]
        most = 1 + int(len(near) / (4 * size))
        found = patches(
            Subset(self.points, self.index[near]), wish, size - 4, most if self.is_local else 1, self.effort.team
        )
        sets = [_distinct(np.concatenate([near[patch], steepest])) for patch in found]
        core = _distinct(np.concatenate(sets))
        before, steps = self._net(core), self.effort.steps
        for rows in sets:
            self._step(self._variables(rows), core, max(0.7 * goal, _INNER_CUT * gap))
        self._update(np.delete(active, np.searchsorted(active, core)), core, before)
        return self.effort.steps > steps

    def _is_one_set(self, active: np.ndarray) -> bool:
        """The room for a float64 Gram matrix holds a float32 one of √2 times the rows."""
        return len(active) * self.sides <= self.effort.working_set * math.sqrt(8 / self.points.dtype.itemsize)

    def _variables(self, rows: np.ndarray) -> np.ndarray:
        return rows if self.sides == 1 else (rows[:, None] * self.sides + np.arange(self.sides)).ravel()

    def _step(self, variables: np.ndarray, active: np.ndarray, goal: float) -> bool:
        """Solve one working set, and update the active rows. False if nothing could move."""
        dtype = self.points.dtype
        working = self._lay_out(variables)
        size, index = len(working.variables), self.index[working.variables // self.sides]
        gram = workspace("gram", size * padded(size, dtype), dtype).reshape(size, -1)
        self.effort.evaluations += self.points.fill_gram(index, Subset(self.points, index), gram, self.effort.team)
        lanes = Lanes(*workspace("lanes", 4 * size, dtype).reshape(4, -1))
        rows = variables if self.sides == 1 else _distinct(variables // self.sides)
        before = self._net(rows)
        most = min(max(6 * size, 2000), self.effort.most_steps - self.effort.steps)
        steps, gap = solve_working_set(gram, self.flat_dual, self.flat, working, lanes, goal, int(most))
        self.effort.steps += steps
        if gap > goal and not self.effort.spent:
            self._newton(working, gram, lanes)
        self._update(active, rows, before)
        return steps > 0

    def _lay_out(self, variables: np.ndarray) -> WorkingSet:
        groups = [variables]
        if self.dual.n_sums == 2:
            positive = self.flat_dual.upper[variables] > 0
            groups = [variables[positive], variables[~positive]]
        pack = PACK_BYTES // self.points.dtype.itemsize
        spans, laid, start = [], [], 0
        for group in groups:
            extra = -len(group) % pack
            spans.append((start, start + len(group), start + len(group) + extra))
            laid += [group, group[:1].repeat(extra)]
            start += len(group) + extra
        return WorkingSet(np.concatenate(laid), np.array(spans), self.levels)

    def _newton(self, working: WorkingSet, gram: np.ndarray, lanes: Lanes) -> None:
        free = np.flatnonzero((lanes.rise == 0) & (lanes.fall == 0))
        if 2 < len(free) <= MOST_FREE:
            variables = working.variables[free]
            beta = self.flat.beta[variables]
            bounds = np.array([self.flat_dual.lower[variables], self.flat_dual.upper[variables]])
            group = (free >= working.spans[0, 2]).astype(np.int64)
            newton_steps(gram[np.ix_(free, free)], lanes.slope[free], beta, bounds, group)
            self.flat.beta[variables] = beta

    def _is_free(self, variables: np.ndarray) -> np.ndarray:
        beta = self.flat.beta[variables]
        return (beta > self.flat_dual.lower[variables]) & (beta < self.flat_dual.upper[variables])

    def _net(self, rows: np.ndarray) -> np.ndarray:
        return self.flat.beta[rows] if self.sides == 1 else self.at.beta[rows].sum(axis=1)

    def _update(self, targets: np.ndarray, rows: np.ndarray, before: np.ndarray | float) -> None:
        """Add to the targets' fit what `rows` have changed since their coefficients were `before`."""
        change = self._net(rows) - before
        moved = np.flatnonzero(change)
        if len(moved) and len(targets):
            subset = Subset(self.points, self.index[targets])
            sums = self.points.combine(self.index[rows[moved]], change[moved], subset, self.effort.team, self.slack)
            self.at.fit[targets] += sums.values
            self.at.error[targets] += sums.error
            self.effort.evaluations += sums.evaluations


def _distinct(values: np.ndarray) -> np.ndarray:
    """np.unique, at a tenth of its overhead."""
    ordered = np.sort(values)
    return ordered[np.concatenate([[True], ordered[1:] != ordered[:-1]])]
