"""Proximal Newton steps for the penalty ‖w‖₁ (Yuan, Ho and Lin, 2012), with an explicit Hessian.

The Hessian is that of a working set of features: those in use, and those whose gradient asks most to be. The dual
point is the derivative of the loss, scaled down until no feature's gradient is over 1.

Where the classes are nearly separable, each step finds only a few of the rows on the margin. So once most of the loss
is gone the penalty is made stronger, and the steps follow the path of the optimum as it is weakened again.
"""

from functools import partial

import numpy as np

from streamsvm.compiling.jit import ANY_ORDER, compiled, subroutine
from streamsvm.solver.factoring import damped_cholesky, require_finite
from streamsvm.solver.linear.design import Measure
from streamsvm.solver.linear.newton import ROUNDING, UNMEASURED, LossTerms, Newton
from streamsvm.solver.linear.products import add_multiple, dot

_LEAST_COLUMNS = 256
# The model ignores the rows beyond the margin, so its steps overshoot. The damping is a share of the diagonal.
_FIRST_DAMPING, _LEAST_DAMPING, _MORE_DAMPING, _LESS_DAMPING = 0.003, 1e-10, 12, 0.3
_SEPARABLE_LOSS = 0.1  # of the loss at the start
_NEAR_PATH, _LEAST_GAIN = 0.4, 0.003  # the relative gap, or else the gain of a step, at which the penalty is weakened
_ROUNDS, _SWEEPS, _MOST_DROPPED = 3, 12, 100
# Of the quadratic model's conditions, a violation may be left that is this share of the first, within these limits.
_REDUCTION, _LEAST_LEFT, _MOST_LEFT = 0.01, 1e-9, 0.1


def l1_measure(weights: np.ndarray, loss: float, gradient: np.ndarray, inside: int, strength: float = 1.0) -> Measure:
    """From the loss and its gradient. `strength` is the factor on the penalty."""
    share, objective = 1 / max(np.abs(gradient).max() / strength, 1), strength * np.abs(weights).sum() + loss
    dual_objective = share * (2 * loss - gradient @ weights) - share**2 * loss
    return Measure(objective, max(objective - dual_objective, 0), inside)


class ProximalNewton(Newton):
    _strength = 1.0  # the factor on the penalty
    _reported = UNMEASURED
    _separable_loss = 0.0  # the loss at which to strengthen the penalty
    _excess = np.inf  # how far the largest gradient at `weights` is over the penalty's
    _has_new_columns = False

    def __init__(self, weights: np.ndarray, most_columns: int) -> None:
        self.weights = self.trial = weights
        self.most_columns, self._damping, self._diagonal = most_columns, _FIRST_DAMPING, np.zeros(len(weights))
        self.columns = (
            np.arange(len(weights)) if len(weights) <= min(most_columns, _LEAST_COLUMNS) else np.zeros(0, int)
        )

    @property
    def reported(self) -> Measure:
        return self._reported

    def advance(self, terms: LossTerms) -> None:
        require_finite(terms.hessian.trace() + terms.gradient.sum())
        trial, loss, largest = self.trial, terms.losses[0], np.abs(terms.gradient).max()
        norm, measured = np.abs(trial).sum(), partial(l1_measure, trial, loss, terms.gradient, terms.inside)
        found, penalty = measured(self._strength), self._strength * norm
        gain, excess = 1 - found.objective / self.measure.objective, largest / self._strength - 1
        if self.previous is None:
            self._separable_loss = _SEPARABLE_LOSS * loss
        elif gain > 0 and loss < self._separable_loss and norm:  # make the penalty equal the loss
            self._separable_loss = 0.0
            self._set_strength(loss / penalty)
        elif gain > 0 and self._strength > 1 and (found.gap < _NEAR_PATH * found.objective or gain < _LEAST_GAIN):
            self._set_strength(self._strength * min(3 * penalty / found.objective, 0.5))
        elif gain > -ROUNDING and 0 < excess < self._excess / 2:  # progress that the gap does not show yet
            self.measure = UNMEASURED
        self._move(terms, measured(self._strength))
        if self.weights is trial:
            self._reported, self._excess = measured(1), excess

    def _set_strength(self, strength: float) -> None:
        """The trial point is then accepted, since objectives under different penalties cannot be compared."""
        self._strength, self.measure = max(strength, 1), UNMEASURED

    def _penalties(self, points: np.ndarray) -> np.ndarray:
        return self._strength * np.abs(points).sum(axis=-1)

    def _step(self, terms: LossTerms) -> np.ndarray:
        found, own, gradient = self.weights.copy(), self.columns, terms.gradient / self._strength
        assert own is not None
        hessian, self._damping = terms.hessian, max(_LESS_DAMPING * self._damping, _LEAST_DAMPING)
        self._diagonal[own] = np.maximum(self._diagonal[own], hessian.diagonal())
        np.fill_diagonal(hessian, hessian.diagonal() + self._damping * self._diagonal[own] + 1e-12)
        hessian /= self._strength
        found[own] = model_minimum(hessian, gradient[own], found[own])
        violations = np.where(found == 0, np.abs(gradient) - 1, np.abs(gradient + np.sign(found)))
        n_used = int(np.count_nonzero(found))
        if n_used < 0.8 * self.most_columns:  # otherwise they take turns
            violations[found != 0] = np.inf
        size = min(self.most_columns, len(found), max(3 * n_used // 2, _LEAST_COLUMNS))
        self.columns = np.sort(np.argpartition(-violations, size - 1)[:size])
        self._has_new_columns = bool((violations[np.setdiff1d(self.columns, own)] > 0).any())
        return found

    def _backtrack(self, terms: LossTerms) -> None:
        """No gain is no reason to stop, if another working set, a weaker penalty or an undamped step is left."""
        super()._backtrack(terms)
        if self.is_stuck and (self._has_new_columns or self._strength > 1 or self._damping > _LEAST_DAMPING):
            self.trial, self.is_stuck, self._damping, self._diagonal[:] = self.weights, False, _LEAST_DAMPING, 0
            self._strength = max(self._strength / 2, 1)
        else:
            self._damping = min(_MORE_DAMPING * self._damping, 1)


def model_minimum(hessian: np.ndarray, gradient: np.ndarray, start: np.ndarray) -> np.ndarray:
    """The minimum of ‖w‖₁ plus a convex quadratic, whose gradient is given at `start`.

    Coordinate descent finds the signs, and linear solves the values.
    """
    point, slope = start.copy(), gradient.copy()
    goal = min(max(_REDUCTION * _descend(hessian, slope, point, 1), _LEAST_LEFT), _MOST_LEFT)
    for _ in range(_ROUNDS):
        if _descend(hessian, slope, point, _SWEEPS) < goal or not len(used := np.flatnonzero(point)):
            break
        lines, values = hessian[used], point[used]
        factor = damped_cholesky(lines.take(used, axis=1)).T
        _follow(factor, values, slope[used] + np.sign(values), np.zeros(len(used)))
        slope += (values - point[used]) @ lines
        point[used] = values
    return point


@compiled(fastmath=ANY_ORDER)
def _follow(factor: np.ndarray, values: np.ndarray, force: np.ndarray, direction: np.ndarray) -> None:
    """Move toward the minimum for these signs, and drop each value that reaches 0 on the way.

    `factor` is the upper Cholesky factor of the Hessian, and `force` the gradient with the penalty's.
    """
    size = len(values)
    for _ in range(_MOST_DROPPED):
        for i in range(size):
            direction[i] = -force[i]
        for i in range(size):
            direction[i] /= factor[i, i]
            add_multiple(direction[i + 1 :], factor[i, i + 1 :], -direction[i])
        length, first = 1.0, -1
        for i in range(size - 1, -1, -1):
            direction[i] = (direction[i] - dot(factor[i, i + 1 :], direction[i + 1 :], size - i - 1)) / factor[i, i]
            if values[i] * (values[i] + length * direction[i]) < 0:
                length, first = -values[i] / direction[i], i
        add_multiple(values, direction, length)
        if first < 0:
            return
        add_multiple(force, force, -length)
        values[first] = force[first] = 0.0
        _drop(factor, first)


@subroutine
def _drop(factor: np.ndarray, number: int) -> None:
    """Give a variable the identity's row and column. Givens rotations pass its row on to the later ones."""
    gone = factor[number]
    for i in range(number):
        factor[i, number] = 0.0
    for i in range(number + 1, len(factor)):
        radius = np.sqrt(factor[i, i] ** 2 + gone[i] ** 2)
        cosine, sine, line, rest = factor[i, i] / radius, gone[i] / radius, factor[i, i:], gone[i:]
        for j in range(len(line)):
            line[j], rest[j] = cosine * line[j] + sine * rest[j], cosine * rest[j] - sine * line[j]
        gone[i] = 0.0
    gone[number] = 1.0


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
                add_multiple(slope, line, change)
    return worst
