"""Working sets that trade Σβ with those that are still to be solved.

Under a narrow kernel, distant working sets depend on each other only through the equality constraint, which gives
them one bias. If each kept its own Σβ, it would end with a bias of its own, and those would even out only slowly.

So each set is solved together with a *slack* variable, which stands for all the sets to come. Their bias falls about
linearly as their Σβ rises, at a rate that is estimated from their free variables, and that line is the slack's
gradient. The last set takes up whatever slack is left, so that β is feasible again.
"""

from dataclasses import replace

import numpy as np

from streamsvm.kernels.operator import KernelOperator, Subset
from streamsvm.kernels.threads import ThreadGroup
from streamsvm.solver.subproblem import Subproblem, distinct

_RESPONSE_ERROR = 0.1
_TINY = 1e-300
_ROUNDING = 1e-15  # of a set's bounds; so small a change in Σβ counts as none


def solve_in_turn(problem: Subproblem, sets: list[np.ndarray], goal: float, gap: float) -> None:
    """Solve each set of rows to the gap `goal`. If the slack cannot be taken up in the end, nothing changes."""
    chosen = distinct(np.concatenate(sets))
    part, sets = problem.shrunk(chosen), [np.searchsorted(chosen, rows) for rows in sets]
    shares = _responses(part)
    totals = np.array([shares[rows].sum(axis=0) for rows in sets])
    to_come = np.concatenate([np.cumsum(totals[:0:-1], axis=0)[::-1], np.zeros_like(totals[:1])])
    opened = _OpenProblem(part, goal)
    opened.plan_updates(len(sets))
    for rows, (response, pull) in zip(sets, to_come, strict=True):
        problem.whole.limits.threads.check()
        opened.solve_set(rows, response, pull, gap)
    if opened.close(sets, gap):
        problem.unshrink(chosen, opened.closed())
        problem.whole.latest_beta[part.rows] = part.at.beta


def response_of(operator: KernelOperator, free: np.ndarray, threads: ThreadGroup) -> np.ndarray:
    """How much the β of each free row must rise to lower the bias by 1, which is the w that solves Kw = 1.

    The estimate is 1 / K1, since nearby rows have about equal w. The rows should be in spatial order.
    """
    sums = operator.matvec(free, np.ones(len(free)), Subset(operator, free), threads, _RESPONSE_ERROR)
    return 1 / np.maximum(sums.values, 1)


def _responses(problem: Subproblem) -> np.ndarray:
    """[row, (response, pull), constraint]. A free variable's pull is its response times its negative gradient."""
    dual, at, whole = problem.dual, problem.at, problem.whole
    is_free = (dual.lower < at.beta) & (at.beta < dual.upper)
    free, shares = np.flatnonzero(is_free.any(axis=1)), np.zeros((len(problem), 2, dual.n_constraints))
    if len(free):
        response = response_of(whole.operator, problem.index[free], whole.limits.threads)[:, None] * is_free[free]
        pull = response * (dual.target[free] - at.k_beta[free, None])
        constraints = dual.rows(free).by_constraint(np.arange(2))
        for number in range(dual.n_constraints):
            shares[free, :, number] = (np.stack([response, pull]) * (constraints == number)).sum(axis=2).T
    return shares


class _OpenProblem(Subproblem):
    """A subproblem with a further row for each equality constraint, whose first variable is that constraint's slack.

    Its β is not feasible until it is closed, and so it is kept out of the whole problem's `latest_beta`.
    """

    def __init__(self, part: Subproblem, goal: float) -> None:
        self.part, self.goal, count = part, goal, part.dual.n_constraints
        rows = np.append(np.arange(len(part)), np.full(count, len(part) - 1))
        dual, at = part.dual.rows(rows), part.at.rows(rows)
        whole = replace(part.whole, index=part.index[rows], latest_beta=np.empty_like(at.beta))
        super().__init__(whole, np.arange(len(rows)), dual, at)
        self.slacks = self.variables_per_row * np.arange(len(part), len(rows))
        self.surplus, self.curvatures = np.zeros(count), np.zeros(count)  # how far each Σβ has risen, and 1 / response

    def solve_set(self, rows: np.ndarray, response: np.ndarray, pull: np.ndarray, force: float) -> None:
        """`response` and `pull` are those of the sets to come. With no response, `force` drives the slack out."""
        dual, beta, variables = self.flat_dual, self.flat.beta, self.variables(rows)
        room = float((dual.upper[variables] - dual.lower[variables]).sum())
        for number, (slack, surplus) in enumerate(zip(self.slacks, self.surplus.tolist(), strict=True)):
            if response[number] > 0:
                least, most, bias = -room, room, (pull[number] + surplus) / response[number]
            else:
                least, most = min(surplus, 0), max(surplus, 0)
                bias = self.whole.multipliers[number] + np.sign(surplus) * force
            # The sign of its upper bound says which constraint a variable belongs to.
            beta[slack] = -most if number else abs(least) + abs(surplus) + _TINY
            dual.lower[slack], dual.upper[slack], dual.target[slack] = beta[slack] + least, beta[slack] + most, bias
            self.curvatures[number] = 1 / response[number] if response[number] > 0 else 0.0
        self.at.k_beta[len(self.part) :] = 0
        before = beta[variables]
        self.solve(np.concatenate([variables, self.slacks]), self.goal)
        is_second = (dual.upper[variables] <= 0) & (len(self.slacks) == 2)
        self.surplus += np.bincount(is_second, beta[variables] - before, len(self.slacks))
        self.surplus[np.abs(self.surplus) <= _ROUNDING * room] = 0

    def close(self, sets: list[np.ndarray], force: float) -> bool:
        """Drive any slack that is left into the sets. False if they do not take it."""
        nothing = np.zeros(len(self.slacks))
        for number, rows in enumerate(3 * sets[::-1]):
            if not self.surplus.any():
                break
            self.solve_set(rows, nothing, nothing, force * 2.0 ** min(number + 1, 10))
        return not self.surplus.any()

    def closed(self) -> Subproblem:
        """The subproblem that this was made from, with the progress since."""
        for own, ours in zip(self.part.at, self.at, strict=True):
            own[:] = ours[: len(own)]
        return self.part

    def _gram(self, variables: np.ndarray) -> np.ndarray:
        gram, lanes = super()._gram(variables), np.flatnonzero(variables >= self.slacks[0])
        gram[lanes], gram[:, lanes] = 0, 0
        gram[lanes, lanes] = self.curvatures[(variables[lanes] - self.slacks[0]) // self.variables_per_row]
        return gram

    def _apply(self, chosen: np.ndarray, change: np.ndarray) -> None:
        super()._apply(chosen[: -len(self.slacks)], change[: -len(self.slacks)])
