"""The dual on some of the rows, with the others held fixed: what shrinking and working sets operate on."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from streamsvm.compiling.jit import compiled
from streamsvm.kernels.cpu.simd import PACK_BYTES, padded
from streamsvm.kernels.operator import KernelOperator, NeighbourSearch, Subset
from streamsvm.kernels.threads import ThreadGroup, workspace
from streamsvm.rows.source import spans
from streamsvm.solver.dual import K_BETA_ROUNDING, Dual, Iterate
from streamsvm.solver.newton import MOST_FREE, newton_steps
from streamsvm.solver.smo import Lanes, WorkingSet, solve_working_set

_SEARCHED_ROWS = 16_384  # under a narrow kernel, an update of more rows first searches for those that it can reach
_VECTORS_A_SEARCH = 8192
_NEWTON_EFFORT = 5e-4  # in SMO steps, for each cubed free variable
WORKING_SET, SEGMENT = 1024, 384  # variables


@dataclass
class SolverLimits:
    """What one solve may use, and how far it has come.

    `on_round` is called between working sets, when β is feasible and may be saved.
    """

    threads: ThreadGroup
    working_set: int = WORKING_SET
    most_steps: float = math.inf
    cache_bytes: float = 0
    spare_bytes: float = 0  # for the matrices of a second-order step
    on_round: Callable[[], None] = lambda: None
    steps: int = 0
    evaluations: int = 0
    newton_effort: float = 0  # the SMO steps that would have taken as long as the working sets' Newton steps
    stalls_at: float = math.inf  # the effort at which SMO is to give way to a second-order step
    gap: float | None = None  # the last one measured on the largest subproblem so far, which had `gap_rows` rows
    gap_rows: int = 0
    segment: int = SEGMENT  # the variables in each working set of a sweep; it doubles after a sweep that gains little

    @property
    def effort(self) -> float:
        return self.steps + self.newton_effort

    @property
    def has_stalled(self) -> bool:
        return self.effort >= self.stalls_at

    @property
    def is_exhausted(self) -> bool:
        return self.steps >= self.most_steps or self.has_stalled

    def note_gap(self, gap: float, n_rows: int) -> None:
        if n_rows >= self.gap_rows:
            self.gap, self.gap_rows = max(gap, 0.0), n_rows


@dataclass(frozen=True, eq=False)
class WholeProblem:
    """What all the subproblems of one problem share. Row i of the problem is row `index[i]` of the operator."""

    operator: KernelOperator
    index: np.ndarray
    latest_beta: np.ndarray  # β after the last working set of any subproblem, for when the solve is stopped
    multipliers: np.ndarray  # the present estimate for each equality constraint
    limits: SolverLimits
    skip_error: float  # the error that skipped tiles may add to Kβ in one update; 0 unless the kernel is narrow


class Subproblem:
    """It holds its own copy of the dual and the iterate of its `rows`, whose Kβ is up to date between calls.

    `flat_dual` and `flat` are views of those with one entry for each variable. A `chosen` argument has positions
    among the subproblem's own rows.
    """

    def __init__(self, whole: WholeProblem, rows: np.ndarray, dual: Dual, at: Iterate) -> None:
        self.whole, self.rows, self.dual, self.at = whole, rows, dual, at
        self.index, self.variables_per_row = whole.index[rows], at.beta.shape[1]
        self.flat_dual = Dual(dual.target.ravel(), dual.lower.ravel(), dual.upper.ravel(), dual.n_constraints)
        self.flat = Iterate(at.beta.reshape(-1), at.k_beta, at.error)
        self._planned, self._skip_error = 0, whole.skip_error  # see `plan_updates`

    def __len__(self) -> int:
        return len(self.rows)

    def shrunk(self, chosen: np.ndarray) -> "Subproblem":
        """The subproblem on the chosen rows. This one falls out of date until `unshrink`."""
        return Subproblem(self.whole, self.rows[chosen], self.dual.rows(chosen), self.at.rows(chosen))

    def unshrink(self, chosen: np.ndarray, part: "Subproblem") -> None:
        """Take over the progress of `part = shrunk(chosen)`, and update the Kβ of the other rows."""
        change = part.coefficients() - self.coefficients(chosen)
        for own, theirs in zip(self.at, part.at, strict=True):
            own[chosen] = theirs
        others = np.ones(len(self), bool)
        others[chosen] = False
        self._update_k_beta(np.flatnonzero(others), part.index, change)

    def recompute(self, chosen: np.ndarray) -> None:
        """Compute the Kβ of these rows afresh. The subproblem must be the whole problem."""
        self.at.k_beta[chosen] = self.at.error[chosen] = 0
        self._update_k_beta(chosen, self.index, self.coefficients())

    def plan_updates(self, count: int) -> None:
        """The next so many updates share what one may skip. It is added to the errors now, for all of them."""
        self._planned, self._skip_error = count, self.whole.skip_error / count
        self.at.error[:] += self.whole.skip_error

    def variables(self, chosen: np.ndarray) -> np.ndarray:
        """The variables of the chosen rows."""
        per_row = self.variables_per_row
        return chosen if per_row == 1 else (chosen[:, None] * per_row + np.arange(per_row)).ravel()

    def free_among(self, variables: np.ndarray) -> np.ndarray:
        beta = self.flat.beta[variables]
        return variables[(beta > self.flat_dual.lower[variables]) & (beta < self.flat_dual.upper[variables])]

    def coefficients(self, chosen: np.ndarray | slice = slice(None)) -> np.ndarray:
        """The coefficient of each row, which is the sum of its variables."""
        return self.flat.beta[chosen] if self.variables_per_row == 1 else self.at.beta[chosen].sum(axis=1)

    def solve(self, variables: np.ndarray, goal: float) -> bool:
        """Solve a working set, given in increasing order, to the gap `goal`, and update Kβ. False if nothing moved."""
        limits, working = self.whole.limits, self._padded(variables)
        size, gram = len(working.variables), self._gram(working.variables)
        lanes = Lanes(*workspace("lanes", 4 * size, gram.dtype).reshape(4, -1))
        chosen = variables if self.variables_per_row == 1 else distinct(variables // self.variables_per_row)
        before, most_steps = self.coefficients(chosen), min(max(6 * size, 2000), limits.most_steps - limits.steps)
        steps, gap = solve_working_set(gram, self.flat_dual, self.flat, working, lanes, goal, int(most_steps))
        limits.steps += steps
        if gap > goal and not limits.is_exhausted:
            self._newton(working, gram, lanes)
        self._moved_from(chosen, before)
        return steps > 0

    def move(self, chosen: np.ndarray, beta: np.ndarray) -> None:
        """Give the chosen rows this β, and update Kβ."""
        before, self.at.beta[chosen] = self.coefficients(chosen), beta
        self._moved_from(chosen, before)

    def _moved_from(self, chosen: np.ndarray, before: np.ndarray) -> None:
        self.whole.latest_beta[self.rows[chosen]] = self.at.beta[chosen]
        self._apply(chosen, self.coefficients(chosen) - before)

    def _gram(self, variables: np.ndarray) -> np.ndarray:
        operator, limits = self.whole.operator, self.whole.limits
        size, index = len(variables), self.index[variables // self.variables_per_row]
        gram = workspace("gram", size * padded(size, operator.dtype), operator.dtype).reshape(size, -1)
        limits.evaluations += operator.fill_gram(index, Subset(operator, index), gram, limits.threads)
        return gram

    def _apply(self, chosen: np.ndarray, change: np.ndarray) -> None:
        """Update every row's Kβ for a change in the coefficients of the chosen rows."""
        self._update_k_beta(None, self.index[chosen], change)

    def _update_k_beta(self, targets: np.ndarray | None, vectors: np.ndarray, change: np.ndarray) -> None:
        """Update the Kβ of the target rows, or of all, for a `change` in the coefficients of `vectors`."""
        whole, moved, n_targets = self.whole, np.flatnonzero(change), len(self if targets is None else targets)
        if not (len(moved) and n_targets):
            return
        vectors, change = vectors[moved], change[moved]
        # Preparing the search costs more than one update for a few vectors saves.
        repays = self._planned or len(vectors) > _SEARCHED_ROWS or "_search" in vars(self)
        if not (whole.skip_error and n_targets > _SEARCHED_ROWS and repays):
            self._add_product(np.arange(len(self)) if targets is None else targets, vectors, change, whole.skip_error)
            return
        if not self._planned:
            self.plan_updates(1)
        self._planned -= 1
        is_target = np.full(len(self), targets is None)
        if targets is not None:
            is_target[targets] = True
        least = self._skip_error / np.abs(change).sum()
        for start, stop in spans(len(vectors), _VECTORS_A_SEARCH):
            near, own = self._search(Subset(whole.operator, vectors[start:stop]), least), change[start:stop]
            self._add_product(near[is_target[near]], vectors[start:stop], own, least * np.abs(own).sum())

    @cached_property
    def _search(self) -> NeighbourSearch:
        return self.whole.operator.neighbour_search(self.index)

    def _add_product(self, places: np.ndarray, vectors: np.ndarray, change: np.ndarray, skip_error: float) -> None:
        if len(places):
            operator, limits = self.whole.operator, self.whole.limits
            index = self.index if len(places) == len(self) else self.index[places]
            sums = operator.matvec(vectors, change, Subset(operator, index), limits.threads, skip_error)
            _add(self.at.k_beta, self.at.error, places, np.ascontiguousarray(sums.values), sums.error)
            limits.evaluations += sums.evaluations

    def _padded(self, variables: np.ndarray) -> WorkingSet:
        groups = [variables]
        if self.dual.n_constraints == 2:
            positive = self.flat_dual.upper[variables] > 0
            groups = [variables[positive], variables[~positive]]
        pack = PACK_BYTES // self.whole.operator.dtype.itemsize
        extents, pieces, start = [], [], 0
        for group in groups:
            extra = -len(group) % pack
            extents.append((start, start + len(group), start + len(group) + extra))
            pieces += [group, group[:1].repeat(extra)]
            start += len(group) + extra
        return WorkingSet(np.concatenate(pieces), np.array(extents), self.whole.multipliers)

    def _newton(self, working: WorkingSet, gram: np.ndarray, lanes: Lanes) -> None:
        """SMO is converging slowly, so take Newton steps on the free variables."""
        free = np.flatnonzero((lanes.up_mask == 0) & (lanes.low_mask == 0))
        if 2 < len(free) <= MOST_FREE:
            variables = working.variables[free]
            beta = self.flat.beta[variables]
            bounds = np.array([self.flat_dual.lower[variables], self.flat_dual.upper[variables]])
            constraint = (free >= working.spans[0, 2]).astype(np.int64)
            newton_steps(gram[np.ix_(free, free)], lanes.negative_gradient[free], beta, bounds, constraint)
            self.flat.beta[variables] = beta
            self.whole.limits.newton_effort += _NEWTON_EFFORT * len(free) ** 3


@compiled
def _add(k_beta: np.ndarray, error: np.ndarray, places: np.ndarray, values: np.ndarray, errors: np.ndarray) -> None:
    for i in range(len(places)):
        place = np.uint64(places[i])
        k_beta[place] += values[i]
        error[place] += errors[i] + K_BETA_ROUNDING * abs(k_beta[place])


def distinct(values: np.ndarray) -> np.ndarray:
    """np.unique, at a tenth of its overhead."""
    ordered = np.sort(values)
    return ordered[np.concatenate([[True], ordered[1:] != ordered[:-1]])]
