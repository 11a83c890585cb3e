"""Move Σβ between blocks that were solved apart, so that their biases agree.

Raising a block's free β by w lowers its bias by 1 if Kw = 1 on the free rows. Each block estimates its w, which is
called its response. The estimate tends to be too small, so the moves are scaled by what the last ones achieved.
"""

import numpy as np

from streamsvm.problems.coefficients import Coefficients
from streamsvm.trainers.exact.context import Context
from streamsvm.trainers.exact.slices import Solved

_NEGLIGIBLE = 0.2  # of the gap that the blocks were solved to
_LEAST_GAIN, _FIRST_GAIN, _MOST_GAIN = 0.5, 1.5, 4.0


class BiasBalance:
    def __init__(self) -> None:
        self.gain = _FIRST_GAIN
        self.excess: Coefficients | None = (
            None  # at the last move, for each free variable: its block's bias, less all's
        )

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
