"""Proximal Newton steps for the penalty ‖w‖₁ (Yuan, Ho and Lin, 2012), with an explicit Hessian.

The Hessian is that of a working set of features: those in use, and those whose gradient asks most to be. The dual
point is the derivative of the loss, scaled down until no feature's gradient is over 1.
"""

import numpy as np
from scipy import linalg

from streamsvm.jit import compiled
from streamsvm.solver.linear.design import Measure
from streamsvm.solver.linear.newton import LossTerms, Newton, damped_cholesky

_LEAST_COLUMNS = 256
_ROUNDS, _SWEEPS = 8, 12
_SOLVED = 1e-9  # the largest violation that is left of the quadratic model's conditions


class ProximalNewton(Newton):
    def __init__(self, weights: np.ndarray, most_columns: int) -> None:
        self.weights = self.trial = weights
        self.most_columns = most_columns
        self.columns = (
            np.arange(len(weights)) if len(weights) <= min(most_columns, _LEAST_COLUMNS) else np.zeros(0, int)
        )

    def _penalties(self, points: np.ndarray) -> np.ndarray:
        return np.abs(points).sum(axis=-1)

    def _measured(self, terms: LossTerms) -> Measure:
        loss, share = terms.losses[0], 1 / max(np.abs(terms.gradient).max(), 1)
        objective = self._penalties(self.trial) + loss
        dual = share * (2 * loss - terms.gradient @ self.trial) - share**2 * loss
        return Measure(objective, max(objective - dual, 0), terms.inside)

    def _step(self, terms: LossTerms) -> np.ndarray:
        found, own = self.weights.copy(), self.columns
        assert own is not None
        found[own] = _minimum(terms.hessian, terms.gradient[own], found[own])
        violations = np.where(found == 0, np.abs(terms.gradient) - 1, np.abs(terms.gradient + np.sign(found)))
        n_used = np.count_nonzero(found)
        if n_used < 0.8 * self.most_columns:  # otherwise they take turns
            violations[found != 0] = np.inf
        size = min(self.most_columns, max(3 * n_used // 2, _LEAST_COLUMNS))
        self.columns = np.sort(np.argsort(-violations, kind="stable")[:size])
        self._has_new_columns = bool((violations[np.setdiff1d(self.columns, own)] > 0).any())
        return found

    def _backtrack(self, terms: LossTerms) -> None:
        """No gain on the old working set is no reason to stop, if the new one has more to offer."""
        super()._backtrack(terms)
        if self.is_stuck and self._has_new_columns:
            self.trial, self.is_stuck = self.weights, False


def _minimum(hessian: np.ndarray, gradient: np.ndarray, start: np.ndarray) -> np.ndarray:
    """Of the quadratic model plus the penalty. Coordinate descent finds the signs, and a linear solve the values."""
    hessian = hessian + np.diag(1e-10 * hessian.diagonal() + 1e-12)
    point, slope = start.copy(), gradient.copy()
    for _ in range(_ROUNDS):
        if _descend(hessian, slope, point, _SWEEPS) < _SOLVED or not len(used := np.flatnonzero(point)):
            break
        own, values, force = hessian[np.ix_(used, used)], point[used], slope[used] + np.sign(point[used])
        direction = -linalg.cho_solve((damped_cholesky(own), True), force, check_finite=False)
        first_zero = 1 / max((-direction / values).max(), 1)
        for length in (1, *np.geomspace(max(0.5, first_zero), first_zero, 4)):
            change = np.where((values + length * direction) * values > 0, length * direction, -values)
            if change @ (force + own @ change / 2) < 0:
                point[used] += change
                slope += change @ hessian[used]
                break
    return point


@compiled
def _descend(hessian: np.ndarray, slope: np.ndarray, point: np.ndarray, sweeps: int) -> float:
    """Returns the last sweep's largest violation."""
    worst = 0.0
    for _ in range(sweeps):
        worst = 0.0
        for j in range(len(point)):
            line, pull = hessian[j], hessian[j, j] * point[j] - slope[j]
            change = (pull - min(max(pull, -1.0), 1.0)) / line[j] - point[j]
            if change != 0:
                point[j], worst = point[j] + change, max(worst, abs(change) * line[j])
                for k in range(len(point)):
                    slope[k] += change * line[k]
    return worst
