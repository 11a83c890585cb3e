"""Parallel block minimisation (Hsieh, Si and Dhillon, 2016): solve the blocks of an active set side by side.

Each block keeps its own Σβ, so the blocks' steps, or any of them, add up to a feasible β. Steps that are taken
together must not correct the same error twice, and how that is prevented depends on the kernel.

- Under a wide kernel, every row depends on every other. The rows go to k blocks at random, and each block is solved
  as if its step counted k times (Ma, Smith, Jaggi, Jordan, Richtárik and Takáč, 2015). The sum is then sure to descend.
- Under a narrow kernel, blocks are made of cells that hardly depend on each other, and take whole steps. Each ends
  with a bias of its own, so some Σβ is then moved between the blocks until their biases agree.

Whenever a round gains too little, the next has fewer blocks or larger cells. So the last violators are one active set.
"""

import math
from typing import Any

import numpy as np

from streamsvm.execution.executor import SharedRows
from streamsvm.problems.coefficients import Coefficients
from streamsvm.solver.dual import KKTSummary
from streamsvm.trainers.exact.active_sets import Violators
from streamsvm.trainers.exact.context import Context
from streamsvm.trainers.exact.parallel.cells import narrow_blocks
from streamsvm.trainers.exact.solving import ActiveSet, Solved, solve_apart

BLOCK_ROWS = 4000  # for each slot, in one round under a wide kernel
LEAST_BLOCK_ROWS = 1500
_ROUND_SHARE, _LARGE_ROUND = 0.1, 50_000  # few workers take this share of the rows in a round, up to so many
# More blocks of a wide kernel take less time, and leave more to correct. So there are only as many as make a block's
# Gram matrix this share of a slot's part of the scan: while violators wait for later rounds, and once none do.
_EARLY_SHARE, _LATE_SHARE = 1 / 32, 1 / 8
_REDUCTION = 0.03  # a block is solved until its gap is this share of the problem's
_GOAL_SHARE = 0.5  # or this share of the goal, which leaves room for what the blocks do to each other
_MANY_VIOLATORS = 0.05  # while over this share of the rows violate, a first turn through them all goes on to its end
_MOST_TURNS = 3
_ENOUGH = 0.7  # a round is to leave at most this share of the gap, or under a wide kernel of the sum of the violations
_NEGLIGIBLE = 0.2  # of the gap that the blocks were solved to
_LEAST_GAIN, _FIRST_GAIN, _MOST_GAIN = 0.5, 1.5, 4.0


class Blocks:
    """How one problem's active sets are divided, from round to round."""

    def __init__(self, context: Context) -> None:
        self.context, self.slots, self.biases = context, context.executor.slots, _BiasBalance()
        self.caution = 1  # doubles after each round that gains too little
        self.rounds, self.visited = 0, 0.0  # the latter is the share of the rows that have had their turn
        self.turn: float | None = None
        self.forget()

    def forget(self) -> None:
        """Do not judge the last round, since it had no blocks, or the gradient has been recomputed after it."""
        self.objective = self.remaining = math.inf

    def most_rows(self, summary: KKTSummary) -> float:
        """Under a wide kernel a step changes every row's gradient, so most rows had better wait for a later round."""
        self.slots = self.context.executor.slots  # workers come and go
        room = self.context.capacity * 2 // 3  # each block is a copy of its rows
        if self.context.is_narrow:
            return room
        is_cold = summary.objective == 0  # then a rough model from a few rows shows which others matter at all
        size = max(BLOCK_ROWS * self.slots, min(_ROUND_SHARE * self.context.n_rows, _LARGE_ROUND))
        return min(max(BLOCK_ROWS if is_cold else size, 3 * summary.free[:, 0].sum()), room)

    def count(self, active: ActiveSet, summary: KKTSummary, violators: Violators) -> int:
        """The number of blocks for this round."""
        is_narrow, holds_all, size = self.context.is_narrow, violators.threshold < 0, len(active.rows)
        remaining = summary.gap if is_narrow else violators.total
        if summary.objective >= self.objective or remaining > _ENOUGH * self.remaining:
            self.caution *= 2
        self._plan_turn(active, violators)
        if is_narrow:
            most: float = self.slots if self.caution < self.slots else 1
        else:
            share = _LATE_SHARE if holds_all else _EARLY_SHARE
            most = min(self.slots / self.caution, math.sqrt(size * self.slots / (share * active.state.n_members)))
        self.forget()
        if (count := max(round(min(most, size / LEAST_BLOCK_ROWS)), 1)) > 1:
            self.objective, self.remaining = summary.objective, remaining if holds_all else math.inf
        return count

    def _plan_turn(self, active: ActiveSet, violators: Violators) -> None:
        """If more rows violate than a round holds, the next round takes random rows, whether they violate or not.

        Under a wide kernel the violators of a region are mostly of one class, and can hardly move without the others.
        """
        n_members, most = active.state.n_members, violators.size
        if self.turn is not None:
            self.visited += len(active.rows) / n_members
            most = min(most, int(_MANY_VIOLATORS * n_members)) if self.visited < 1 else most
        is_due = not self.context.is_narrow and self.visited < _MOST_TURNS and len(active.state.beta.rows) > 0
        self.turn = self.visited if is_due and violators.n_violators > most else None

    def solve(self, active: ActiveSet, count: int, goal: float, gap: float) -> None:
        """Take one step of so many blocks."""
        context = self.context
        block = context.rows(active.rows)
        rows_of: Any = context.rows
        if not (context.shards and context.shards.are_replicated):
            shared = SharedRows(context.executor, "active-rows", active.rows, block)
            block, rows_of = shared.block, shared.some
        assert active.k_beta is not None
        like = active._replace(tol=max(_GOAL_SHARE * goal, _REDUCTION * gap), n_blocks=count)
        groups = [
            [like._replace(rows=active.rows[own], k_beta=active.k_beta[own])]
            for own in self._divided(block, len(active.rows), count)
        ]
        solved = [one for (one,) in solve_apart(context, "block", groups, context.plan.solvers, rows_of)]
        if context.is_narrow:
            self.biases.equalise(context, solved)

    def _divided(self, rows: Any, size: int, count: int) -> list[np.ndarray]:
        """The positions of each block's rows in the active set."""
        context, self.rounds = self.context, self.rounds + 1
        seed = (context.method.seed % 2**32, self.rounds)
        if context.is_narrow:
            largest_cell = 2 * size // min(max(self.slots // self.caution, 1), count)
            call = (context.kernel, rows, count, min(largest_cell, 2 * size // 3), seed)
            (owners,) = context.executor.map("cells", narrow_blocks, [call], 1)
        else:
            owners = np.random.default_rng(seed).integers(count, size=size, dtype=np.min_scalar_type(count))
        ends = np.cumsum(np.bincount(owners))[:-1]
        return [own for own in np.split(np.argsort(owners, kind="stable"), ends) if len(own)]


class _BiasBalance:
    """Moves Σβ between blocks that were solved apart, so that their biases agree.

    Raising a block's free β by w lowers its bias by 1 if Kw = 1 on the free rows. Each block estimates its w, which is
    called its response. The estimate tends to be too small, so the moves are scaled by what the last ones achieved.
    """

    def __init__(self) -> None:
        self.gain = _FIRST_GAIN
        # At the last move, for each free variable: its block's bias, less that of all.
        self.excess: Coefficients | None = None

    def equalise(self, context: Context, solved: list[Solved]) -> None:
        """With two equality constraints, each has its own multiplier and its own move."""
        state, tol = solved[0][0].state, solved[0][0].tol
        rows, response, multipliers = _free_rows(solved)
        dual, beta = state.problem.dual(context.data.labels(rows)), state.beta.at(rows)
        is_free, constraints = (dual.lower < beta) & (beta < dual.upper), dual.by_constraint(np.arange(2))
        members = [is_free & (constraints == number) for number in range(dual.n_constraints)]
        weights, excess = response[:, None] * is_free, np.zeros_like(beta)
        for own, biases in zip(members, multipliers.T[:, :, None], strict=True):
            if own.any():
                excess += own * (biases - (own * weights * biases).sum() / weights[own].sum())
        self._learn(rows, weights, excess)
        self.excess = Coefficients(rows, excess) if np.abs(excess).max(initial=0) > _NEGLIGIBLE * tol else None
        if self.excess is None:
            return
        step = np.clip(self.gain * weights * excess, dual.lower - beta, dual.upper - beta)
        moved = np.clip(beta + sum(_balanced(own * step) for own in members), dual.lower, dual.upper)
        with context.run.lock:
            state.beta = state.beta.replaced(rows, Coefficients.of(rows, moved))

    def _learn(self, rows: np.ndarray, weights: np.ndarray, excess: np.ndarray) -> None:
        """A secant step: a move that left a share s of the excess should have been 1 / (1 - s) times as large."""
        if self.excess is not None and (before := self.excess.at(rows)).any():
            # Rows that are now in one block have one excess, so compare with the mean of what they had.
            _, blocks = np.unique(excess, return_inverse=True)
            blocks, own = blocks.ravel(), weights.ravel()
            before = (np.bincount(blocks, own * before.ravel()) / np.bincount(blocks, own).clip(min=1e-300))[blocks]
            left = (own * before * excess.ravel()).sum() / max((own * before**2).sum(), 1e-300)
            self.gain = float(np.clip(self.gain / (1 - np.clip(left, -0.5, 0.5)), _LEAST_GAIN, _MOST_GAIN))


def _free_rows(solved: list[Solved]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """In increasing order, the rows with a free variable, their responses, and their blocks' multipliers."""
    free = [np.flatnonzero(outcome.response) for _, outcome in solved]
    rows = np.concatenate([active.rows[own] for (active, _), own in zip(solved, free, strict=True)])
    response = np.concatenate([outcome.response[own] for (_, outcome), own in zip(solved, free, strict=True)])
    multipliers = np.repeat([outcome.multipliers for _, outcome in solved], list(map(len, free)), axis=0)
    order = np.argsort(rows, kind="stable")
    return rows[order], response[order].astype(np.float64), multipliers[order]


def _balanced(step: np.ndarray) -> np.ndarray:
    """The step with its rising or its falling part scaled down, so that it adds up to 0."""
    rise, fall = np.maximum(step, 0), np.maximum(-step, 0)
    total = min(rise.sum(), fall.sum())
    return total * (rise / rise.sum() - fall / fall.sum()) if total > 0 else np.zeros_like(step)
