"""Solve a problem whose rows are in memory: search in float32, and certify in float64.

Every update of the fit adds to a per-row bound on its error. When the search ends, the rows that could
decide the gap, given that bound, get their fit again in float64; if the gap then fails, the search goes on
in float64. A reported gap therefore holds whichever precision made the tiles.
"""

from functools import cached_property

import numpy as np

from streamsvm.kernels.points import FLOAT32, FLOAT64, Points, Subset
from streamsvm.kernels.standard import Kernel
from streamsvm.rows.block import Block
from streamsvm.solver.descent import Descent, Effort
from streamsvm.solver.dual import Conditions, Dual, Iterate, urgency

AIM = 0.9  # the search aims this far inside tol, which leaves room for rounding
SEARCH_SLACK, EXACT_SLACK = 0.1, 1e-5  # shares of tol that one update may lose to skipped tiles
_TOLERABLE_NOISE = 0.03  # in a slope, from one coefficient at its bound
_FEW_ROWS = 400


class Prepared:
    """A block, in each precision that its problems come to need. Threads may share one."""

    def __init__(self, kernel: Kernel, block: Block) -> None:
        self.kernel, self.block = kernel, block

    @cached_property
    def single(self) -> Points:
        return self.kernel.prepare(self.block, FLOAT32)

    @cached_property
    def double(self) -> Points:
        known = self.__dict__.get("single")
        return known if known is not None and known.dtype == FLOAT64 else self.kernel.prepare(self.block)

    @cached_property
    def places(self) -> np.ndarray | None:
        """Each row's place in the spatial order, if that order lets tiles be skipped."""
        points = self.__dict__.get("double") or self.single
        return np.argsort(points.order()) if points.is_local() else None

    def for_search(self, largest_coefficient: float) -> Points:
        """float32 where its error bound leaves the search something to see."""
        if self.block.shape[0] > _FEW_ROWS and self.single.roughness * largest_coefficient < _TOLERABLE_NOISE:
            return self.single
        return self.double


class Solve:
    """One problem on some rows of a prepared block. A NaN in the fit asks for that row's fit from β."""

    def __init__(self, rows: Prepared, index: np.ndarray, dual: Dual, start: Iterate, effort: Effort) -> None:
        self.rows, self.effort = rows, effort
        self.bound = float((dual.upper - dual.lower).max(initial=0))
        self.points = rows.for_search(self.bound)
        self.order = np.arange(len(index)) if rows.places is None else np.argsort(rows.places[index])
        self.index, self.dual, self.at = index[self.order], dual.rows(self.order), start.rows(self.order)
        self.everything = np.arange(len(index))

    def result(self) -> Iterate:
        """The iterate in the caller's order. After a stop signal only its β holds."""
        inverse = np.empty_like(self.order)
        inverse[self.order] = self.everything
        return self.at.rows(inverse)

    def search(self, tol: float) -> None:
        """Close the gap as far as the search's precision can see."""
        single = self.points.dtype == FLOAT32
        descent = self._descent(self.points, (SEARCH_SLACK if single else EXACT_SLACK) * tol)
        descent.refit(np.flatnonzero(np.isnan(self.at.fit)))
        if not self.at.beta.any() and not self.at.fit.any():
            descent.grow(self.everything)
        noise = 0.1 * self.points.roughness * self.bound if single else 0.0
        descent.run(self.everything, max(AIM * tol, noise))

    def close(self, tol: float) -> None:
        """Close the gap in float64, trusting the fit as it stands."""
        self._descent(self.rows.double, EXACT_SLACK * tol).run(self.everything, AIM * tol)

    def certify(self, tol: float) -> Conditions:
        """Go on until the gap, errors included, is within tol, or no progress is left to make.

        These rows must be the whole problem, since fits are recomputed from their β alone.
        """
        aim, stuck = AIM, False
        conditions = Conditions.of(self.dual, self.at)
        for _ in range(12):
            if conditions.certified_gap <= tol or self.effort.paused or stuck:
                break
            descent = self._descent(self.rows.double, EXACT_SLACK * tol)
            descent.levels[:] = conditions.levels
            descent.refit(np.flatnonzero(suspects(self.dual, self.at, conditions.levels, tol)))
            conditions = Conditions.of(self.dual, self.at)
            if conditions.certified_gap > tol:
                stuck = not descent.run(self.everything, aim * tol)
                conditions, aim = Conditions.of(self.dual, self.at), max(aim * 0.8, 0.2)
        return conditions

    def _descent(self, points: Points, slack: float) -> Descent:
        return Descent(Subset(points, self.index), self.dual, self.at, self.effort, slack)


def suspects(dual: Dual, at: Iterate, levels: np.ndarray, tol: float) -> np.ndarray:
    """Marks the rows whose error is large enough to hide a part of the gap."""
    return (at.error > 0.01 * tol) & (urgency(dual, at, levels) + at.error > -tol)
