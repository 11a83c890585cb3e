"""When SMO stalls, take an interior-point step on all the rows, or on as many near the margin as it repays.

A step may cost about as much as SMO has spent on the problem so far. So a problem that SMO would soon have finished
loses at most a constant factor. It may cost far more once SMO is unlikely to finish within its limit on steps.
"""

import math
from collections.abc import Callable

import numpy as np
from scipy import linalg

from streamsvm.kernels.blas import serial_blas
from streamsvm.kernels.operator import FLOAT64, KernelOperator, Subset
from streamsvm.kernels.threads import ThreadGroup
from streamsvm.rows.source import spans
from streamsvm.solver.descent import descend, start_from_samples
from streamsvm.solver.dual import KKTSummary, kkt_violations
from streamsvm.solver.linear.design import Design
from streamsvm.solver.second_order.interior import TYPICAL_STEPS, interior_point
from streamsvm.solver.second_order.systems import FeatureSystem, ImplicitDesign, NewtonSystem, RowSystem
from streamsvm.solver.subproblem import Subproblem

# SMO counts as stalled after so many steps for each variable. Explicit features make a second-order step cheap.
_STALLED_STEPS, _STALLED_LINEAR_STEPS, _LEAST_STEPS = 12, 2, 4000
_MULTIPLICATIONS_A_STEP = 1e5  # that a matrix product makes in the time of an SMO step, with its share of the updates
_MOST_COMPLETE_STEPS = 3
# After so many steps with a gap of so many goals, a step on all the free rows may cost so many times more.
_HOPELESS_STEPS, _HOPELESS_GAP, _HOPELESS_COST = 2e6, 100, 20
_MANY_ROWS = 1500  # from which a Cholesky factor of full rank costs too much to serve as features
_LEAST_BYTES = 2e6
_ROW_NUMBERS = 40  # that the interior-point method holds for each variable
_BLOCK = 64
_NEGLIGIBLE = 1e-13  # of a row's own kernel value


class StallBreaker:
    """For one problem, over all its solves. `operator_of` gives the kernel operator on its rows in a precision."""

    def __init__(self, operator_of: Callable[[np.dtype], KernelOperator], index: np.ndarray, is_linear: bool) -> None:
        self.operator_of, self.index, self.is_linear = operator_of, index, is_linear
        self.n_steps = self.n_complete = 0  # the second-order steps that were taken, and those on all rows
        self.ruled_out_rank = 0

    def descend(self, problem: Subproblem, goal: float, is_cold: bool = False) -> bool:
        """As `descend`, with second-order steps wherever that stalls. From β = 0 it starts with samples."""
        limits = problem.whole.limits
        patience = _LEAST_STEPS + problem.at.beta.size * (_STALLED_LINEAR_STEPS if self.is_linear else _STALLED_STEPS)
        while True:
            wait = _LEAST_STEPS if self.n_complete else max(patience, limits.effort / 2)
            limits.stalls_at = math.inf if problem.whole.skip_error else limits.effort + wait
            if is_cold:
                start_from_samples(problem)
                is_cold = False
            is_solved, has_stalled, limits.stalls_at = descend(problem, goal), limits.has_stalled, math.inf
            if is_solved or limits.is_exhausted or not has_stalled:
                return is_solved
            summary = KKTSummary.of(problem.dual, problem.at)
            is_rounding = problem.whole.operator.dtype == FLOAT64 and 2 * summary.gap < summary.certified_gap
            if self.n_complete >= _MOST_COMPLETE_STEPS or (self.n_steps and is_rounding):
                return False
            with serial_blas():
                self._step(problem, summary, goal)

    def _step(self, problem: Subproblem, summary: KKTSummary, goal: float) -> None:
        limits, dual = problem.whole.limits, problem.dual
        violations = kkt_violations(dual, problem.at, summary.multipliers)
        ranked = np.argsort(-violations)[: np.count_nonzero((dual.upper > dual.lower).all(axis=1))]
        cost = _MULTIPLICATIONS_A_STEP * limits.effort / TYPICAL_STEPS * (1 + self.n_complete * 1e3)
        size = max(limits.spare_bytes, _LEAST_BYTES) / 8
        is_hopeless = limits.steps > _HOPELESS_STEPS and summary.gap > _HOPELESS_GAP * goal
        found = self._on_features(problem, ranked, cost, size)
        found = found or self._on_rows(problem, ranked, cost, size, summary, is_hopeless)
        if found is None:
            return
        chosen, system = found
        beta, own = problem.at.beta[chosen], dual.rows(chosen)
        negative_gradient = own.target - problem.at.k_beta[chosen, None] - own.by_constraint(summary.multipliers)
        new, steps = interior_point(system, own, beta, negative_gradient, goal, limits.threads)
        limits.steps += steps
        self.n_steps += 1
        self.n_complete += len(chosen) == len(ranked)
        before = problem.at.rows(np.arange(len(problem)))
        problem.move(chosen, new)
        after = KKTSummary.of(dual, problem.at)
        if after.objective < summary.objective or after.gap < summary.gap:
            problem.whole.multipliers[:] = after.multipliers
            return
        for ours, earlier in zip(problem.at, before, strict=True):
            ours[:] = earlier
        problem.whole.latest_beta[problem.rows] = before.beta

    def _on_features(
        self, problem: Subproblem, ranked: np.ndarray, cost: float, size: float
    ) -> tuple[np.ndarray, NewtonSystem] | None:
        """A system of all the rows, or of as many as `size` numbers hold, if the kernel's rank is low enough."""
        operator, limits = self.operator_of(FLOAT64), problem.whole.limits
        rank = int(min(math.sqrt(cost / len(ranked)), math.sqrt(size / 16), len(ranked) / 3))
        chosen = np.sort(ranked[: int(size / 2 / (_ROW_NUMBERS * problem.variables_per_row))])
        if self.is_linear and (values := operator.features(self.index[chosen])) is not None:
            design = Design.centred(values)
            return (chosen, FeatureSystem(design)) if len(design.offset) <= max(rank, 32) else None
        if (rank := min(rank, int(size / 2 / len(chosen)))) < 1.4 * self.ruled_out_rank + 1:
            return None
        values, made = cholesky_features(operator, self.index[chosen], rank, limits.threads)
        limits.evaluations += made
        if values is None:
            self.ruled_out_rank = rank
            return None
        return chosen, FeatureSystem(Design.centred(values))

    def _on_rows(
        self, problem: Subproblem, ranked: np.ndarray, cost: float, size: float, summary: KKTSummary, is_hopeless: bool
    ) -> tuple[np.ndarray, NewtonSystem] | None:
        """A system of the rows nearest the margin. It must have all the free ones, unless memory cannot hold those."""
        limits, most = problem.whole.limits, min(len(ranked), int(math.sqrt(size / 4)))
        n_free = summary.free[:, 0].sum()
        count, least = most, min(int((1.1 if is_hopeless and self.n_steps else 1.3) * n_free) + 50, most)
        if RowSystem.cost(least) > cost * (_HOPELESS_COST if is_hopeless and least > n_free else 1):
            return None
        while RowSystem.cost(count) > cost and count > least:
            count = max(count * 19 // 20, least)
        chosen, operator = np.sort(ranked[:count]), self.operator_of(FLOAT64)
        index, most_rank = self.index[chosen], count // 4 if count > _MANY_ROWS else count + 1
        values, made = cholesky_features(operator, index, most_rank, limits.threads)
        limits.evaluations += made
        if values is None:
            limits.evaluations += count**2
            gram = operator.gram(index, Subset(operator, index), limits.threads)
            return chosen, RowSystem(ImplicitDesign(gram), limits.threads)
        design = Design.centred(values)
        is_low_rank = FeatureSystem.cost(count, len(design.offset)) < RowSystem.cost(count)
        return chosen, FeatureSystem(design) if is_low_rank else RowSystem(design, limits.threads)


def cholesky_features(
    operator: KernelOperator, index: np.ndarray, most_rank: int, threads: ThreadGroup
) -> tuple[np.ndarray | None, int]:
    """[row, feature], or None if the rank is over `most_rank`, and the number of kernel values that were made.

    These explicit features are a Cholesky factor of the Gram matrix. Its pivots are drawn a block at a time, in
    proportion to what the factor still misses of the diagonal (Chen, Epperly, Tropp and Webber, 2022).
    """
    pieces = (index[start:stop] for start, stop in spans(len(index), _BLOCK))
    diagonal = np.concatenate([operator.gram(own, Subset(operator, own), threads).diagonal() for own in pieces])
    factor, missing = np.empty((min(most_rank + _BLOCK, len(index)), len(index))), diagonal.copy()
    rank, made, random = 0, _BLOCK * len(index), np.random.default_rng(0)
    while len(open_rows := np.flatnonzero(missing > _NEGLIGIBLE * np.abs(diagonal) * (1 + rank / _BLOCK))):
        if rank >= most_rank:
            return None, made
        threads.check()
        pivots = open_rows[np.argsort(random.exponential(size=len(open_rows)) / missing[open_rows])[:_BLOCK]]
        lines = operator.gram(index[pivots], Subset(operator, index), threads) - factor[:rank, pivots].T @ factor[:rank]
        scales = 1 / np.sqrt(missing[pivots])
        # A pivot that the block's others nearly explain is left for later, since it would magnify their errors.
        upper, order, count, _ = linalg.lapack.dpstrf(lines[:, pivots] * scales * scales[:, None], 1e-3)
        kept, made = order[:count] - 1, made + lines.size
        new = linalg.solve_triangular(upper[:count, :count], lines[kept] * scales[kept, None], "T", check_finite=False)
        factor[rank : rank + count], rank = new, rank + count
        missing -= np.einsum("fr,fr->r", new, new)
        missing[pivots[kept] if count else pivots] = 0
    return factor[:rank].T, made
