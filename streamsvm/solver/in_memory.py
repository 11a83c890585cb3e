"""Solve one problem whose rows are in memory."""

from collections.abc import Collection, Mapping

import numpy as np

from streamsvm.kernels.cache import CachedOperator
from streamsvm.kernels.operator import EXTENDED, FLOAT32, FLOAT64, KernelOperator
from streamsvm.kernels.prepared import Prepared, Request
from streamsvm.rows.block import block_bytes
from streamsvm.solver.dual import Dual, Iterate, KKTSummary
from streamsvm.solver.duplicates import DuplicateRows
from streamsvm.solver.finish import (
    SKIPPED_SHARE,
    Attempt,
    Summaries,
    finish,
    inexact_vectors,
    is_affordable,
    objective_needs_recheck,
    rows_to_recheck,
)
from streamsvm.solver.second_order.stalls import StallBreaker
from streamsvm.solver.subproblem import SolverLimits, Subproblem, WholeProblem

AIM = 0.8  # of tol, which leaves room for rounding
_PRECISE_AIM = 0.95  # after a recheck, when each variable that moves costs a line of kernel values in float64
_MANY_ROWS = 5000  # from which preparing all of them in float64 takes noticeable time
_DISTINCT_SHARE = 0.97  # of the rows, under which merging the duplicates repays its copies


class InMemorySolver:
    """One problem on the indexed rows of a prepared block. To the finish, it is the `Gradients` of problem 0.

    A NaN in the start's Kβ asks for that row's to be computed from β. `dtype` is the least precision to solve in.
    """

    def __init__(
        self,
        rows: Prepared,
        index: np.ndarray,
        dual: Dual,
        start: Iterate,
        limits: SolverLimits,
        dtype: np.dtype,
        tol: float,
    ) -> None:
        self.rows, self.limits, self.tol = rows, limits, tol
        bound = float((dual.upper - dual.lower).max(initial=0))
        self.operator = rows.operator_for(bound) if dtype == FLOAT32 else rows.operator(FLOAT64)
        self.rounding = self.operator.likely_error * bound if self.operator.dtype == FLOAT32 else 0.0
        self.duplicates = None
        if len(index) > 2 * limits.working_set and rows.row_ids().max() < _DISTINCT_SHARE * rows.block.shape[0]:
            self.duplicates = DuplicateRows(rows.row_ids()[index], dual, start)
            index, (dual, start) = index[self.duplicates.representatives], self.duplicates.merged(dual, start)
        self.is_narrow, self.order = rows.is_narrow(), rows.sorter(index)
        self.multipliers = np.zeros(dual.n_constraints)
        self.index, self.dual, self.at = index[self.order], dual.rows(self.order), start.rows(self.order)
        self.latest = self.at.beta.copy()
        self.everything = np.arange(len(index))
        self.stalls = StallBreaker(rows.operator, self.index, rows.kernel.is_linear)

    def result(self) -> Iterate:
        """The iterate in the caller's order. After a stop signal only its β holds."""
        inverse = np.empty_like(self.order)
        inverse[self.order] = self.everything
        at = self.at._replace(beta=self.latest).rows(inverse)
        return at if self.duplicates is None else self.duplicates.expanded(at)

    def solve_uncertified(self) -> None:
        """Close the gap as far as the solver's precision can see."""
        operator, n_rows = self.operator, len(self.index)
        self._problem(operator, self.index).recompute(np.flatnonzero(np.isnan(self.at.k_beta)))
        if operator.is_costly and self.limits.cache_bytes and n_rows > self.limits.working_set and not self.is_narrow:
            operator = cached = CachedOperator(operator, self.limits.cache_bytes, n_rows)
            self.limits.spare_bytes -= cached.memory.nbytes
        problem = self._problem(operator, self.index)
        if is_warm := self.at.beta.any() or self.at.k_beta.any():
            operator.restrict_to(self.index)
        self.stalls.descend(problem, max(AIM * self.tol, 0.1 * self.rounding), is_cold=not is_warm)

    def certify(self) -> KKTSummary:
        """After solving, run the finish. The rows must be the whole problem, since Kβ is rechecked from their β."""
        *_, summaries = finish(self, {0: Attempt(is_stuck=True)}, self.tol)
        return summaries[0]

    def scan(self, numbers: Collection[int], dtype: np.dtype) -> Summaries:
        return {0: KKTSummary.of(self.dual, self.at)}  # the solver keeps its own gradient up to date

    def solve(self, summaries: Summaries, attempts: Mapping[int, Attempt]) -> list[int]:
        self.multipliers[:] = summaries[0].multipliers
        problem = self._problem(self.rows.operator(FLOAT64), self.index)
        return [] if self.stalls.descend(problem, _PRECISE_AIM * attempts[0].goal(self.tol)) else [0]

    def recheck(self, summaries: Summaries) -> None:
        """If the rechecked rows and the support vectors are few of many, only they are prepared in float64."""
        marked = rows_to_recheck(self.dual, self.at, summaries[0].multipliers, self.tol)
        if objective_needs_recheck(self.rounding, int(np.count_nonzero(self.at.beta)), self.tol):
            marked |= inexact_vectors(self.at, self.tol)
        if not marked.any():
            return
        needed = np.flatnonzero(marked | self.at.beta.any(axis=1))
        if self.operator.dtype == FLOAT32 and len(marked) > _MANY_ROWS and 2 * len(needed) < len(marked):
            operator = Prepared(self.rows.kernel, self.rows.block[self.index[needed]]).operator(FLOAT64)
            index = np.zeros_like(self.index)
            index[needed] = np.arange(len(needed))  # no other row is read
        else:
            operator, index = self.rows.operator(FLOAT64), self.index
        self._problem(operator, index).recompute(np.flatnonzero(marked))

    def recheck_extended(self, summaries: Summaries) -> list[int]:
        chosen = np.flatnonzero(rows_to_recheck(self.dual, self.at, summaries[0].multipliers, self.tol))
        coefficients, block = self.at.beta.sum(axis=1), self.rows.block
        vectors = np.flatnonzero(coefficients)
        if not is_affordable(len(chosen), len(vectors), block_bytes(block) / block.shape[0]):
            return []
        request = Request(self.index[vectors], coefficients[vectors], self.index[chosen])
        (sums,) = self.rows.sums(block, [request], EXTENDED, 0.0, self.limits.threads)
        self.at.k_beta[chosen], self.at.error[chosen] = sums.values, sums.error
        return [0]

    def _problem(self, operator: KernelOperator, index: np.ndarray) -> Subproblem:
        skip_error = SKIPPED_SHARE[operator.dtype] * self.tol if self.is_narrow else 0.0
        whole = WholeProblem(operator, index, self.latest, self.multipliers, self.limits, skip_error)
        return Subproblem(whole, self.everything, self.dual, self.at)
