"""Newton's method in the primal for a squared loss (Keerthi and DeCoste, 2005).

The objective is quadratic while the same rows stay outside their intervals, so a few steps end at the optimum.
With the gradient g, the dual point that is the negated slope of each loss leaves a gap of exactly ½‖g‖².
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy import linalg

from streamsvm.kernels.threads import ThreadGroup
from streamsvm.solver.factoring import damped_cholesky
from streamsvm.solver.linear.conjugate import ImplicitHessian
from streamsvm.solver.linear.design import Design, Measure
from streamsvm.solver.linear.intervals import Intervals

STEP_LENGTHS = np.array([1, 0.7, 0.5, 0.3, 0.15, 0.05, 1e-2, 1e-3, 1e-5, 1e-7])  # that a line search tries
ROUNDING = 1e-13  # of the objective
_MOST_CG_STEPS = 500
UNMEASURED = Measure(np.inf, np.inf, 0)


@dataclass(frozen=True)
class Loss:
    """A function of the shortfall: a parabola from 0 to `top`, and then a line. By default it is the squared hinge."""

    curvature: float = 2.0
    top: float = np.inf

    @classmethod
    def rounded_hinge(cls, width: float) -> "Loss":
        """The hinge with its corner rounded off (Chapelle, 2007)."""
        return cls(1 / width, width)

    def __call__(self, shortfall: np.ndarray) -> np.ndarray:
        clipped = shortfall.clip(0, self.top)
        return self.curvature * clipped * (shortfall - clipped / 2)

    def beta(self, intervals: Intervals, outputs: np.ndarray) -> np.ndarray:
        """The dual variables that go with these outputs: each row's cost times the negated slope of its loss."""
        return -self.curvature * intervals.cost * intervals.residuals(outputs).clip(-self.top, self.top)

    def is_curved(self, shortfall: np.ndarray) -> np.ndarray:
        return (shortfall > 0) & (shortfall < self.top)


@dataclass(eq=False)
class LossTerms:
    """The loss and its derivatives at a trial point, summed over the rows."""

    loss: Loss
    losses: np.ndarray  # at each of STEP_LENGTHS along the way from the previous point
    gradient: np.ndarray
    hessian: np.ndarray  # the change since the previous point, or with `columns` the whole of it on those features
    columns: np.ndarray | None = None
    inside: int = 0  # rows on the curved part of the loss

    @classmethod
    def empty(cls, loss: Loss, width: int, columns: np.ndarray | None) -> "LossTerms":
        size = width if columns is None else len(columns)
        return cls(loss, np.zeros(len(STEP_LENGTHS)), np.zeros(width), np.zeros((size, size)), columns)

    def add_rows(self, design: Design, intervals: Intervals, outputs: np.ndarray, previous: np.ndarray | None) -> None:
        """Add rows, given their outputs at the trial point and at the previous one, if there was one."""
        loss, now = self.loss, intervals.shortfalls(outputs)
        start, before = (
            (outputs, np.zeros(len(now))) if previous is None else (previous, intervals.shortfalls(previous))
        )
        near = np.flatnonzero((now > 0) | (before > 0))
        own, between = intervals.subset(near), start[near] + STEP_LENGTHS[:, None] * (outputs - start)[near]
        self.losses += loss(np.maximum(own.low - between, between - own.high)) @ own.cost
        self.gradient -= design.weighted_sum(loss.beta(intervals, outputs))
        is_curved, was_curved, amounts = loss.is_curved(now), loss.is_curved(before), loss.curvature * intervals.cost
        self.inside += int(np.count_nonzero(is_curved))
        if self.columns is not None:
            size = len(self.columns)
            self.hessian += design.columns(self.columns).scatter(np.flatnonzero(is_curved), amounts)[:size, :size]
            return
        if len(entering := np.flatnonzero(is_curved & ~was_curved)):
            self.hessian += design.scatter(entering, amounts)
        if len(leaving := np.flatnonzero(was_curved & ~is_curved)):
            self.hessian -= design.scatter(leaving, amounts)

    def merge(self, other: "LossTerms") -> "LossTerms":
        self.losses += other.losses
        self.gradient += other.gradient
        self.hessian += other.hessian
        self.inside += other.inside
        return self


class Newton:
    """Newton's method with an explicit Hessian. It holds no rows: the caller sums the `LossTerms` at each `trial`."""

    previous: np.ndarray | None = None
    columns: np.ndarray | None = None  # the features whose Hessian is wanted, if not all
    measure = UNMEASURED  # of `weights`
    is_stuck = False

    def __init__(self, weights: np.ndarray) -> None:
        self.weights = self.trial = weights
        self._hessian = np.eye(len(weights))

    @property
    def reported(self) -> Measure:
        """The measure of `weights` in the user's problem, even while the steps are taken in an easier one."""
        return self.measure

    def advance(self, terms: LossTerms) -> None:
        self._hessian += terms.hessian
        gradient, objective = self.trial + terms.gradient, self._penalties(self.trial) + terms.losses[0]
        self._move(terms, Measure(objective, gradient @ gradient / 2, terms.inside))

    def _move(self, terms: LossTerms, found: Measure) -> None:
        """Accept the trial point and try a Newton step from it, or else backtrack along the line that led to it."""
        best, self.previous = self.measure, self.trial
        is_no_worse = found.objective <= best.objective * (1 + ROUNDING)
        is_better = found.objective < best.objective * (1 - ROUNDING) or (is_no_worse and found.gap < best.gap / 2)
        if is_better or self.trial is self.weights:
            self.weights, self.measure = self.trial, found
            self.trial = self._step(terms)
        else:
            self._backtrack(terms)

    def _penalties(self, points: np.ndarray) -> np.ndarray:
        return np.square(points).sum(axis=-1) / 2

    def _step(self, terms: LossTerms) -> np.ndarray:
        factor = damped_cholesky(self._hessian), True
        return self.weights - linalg.cho_solve(factor, self.weights + terms.gradient, check_finite=False)

    def _backtrack(self, terms: LossTerms) -> None:
        points = self.weights + STEP_LENGTHS[:, None] * (self.trial - self.weights)
        objectives = terms.losses + self._penalties(points)
        self.trial = points[objectives.argmin()]
        self.is_stuck = not objectives.min() < self.measure.objective * (1 - 2 * ROUNDING)


def newton_cg(threads: ThreadGroup, design: Design, intervals: Intervals, weights: np.ndarray) -> Iterator[Measure]:
    """Newton's method with conjugate gradients, for rows in memory that have too many features for a Hessian.

    It improves `weights` in place, and yields a measurement before each step.
    """
    last = np.inf
    while True:
        outputs = design.times(weights)
        inside = np.flatnonzero(intervals.shortfalls(outputs) > 0)
        gradient = weights - design.weighted_sum(Loss().beta(intervals, outputs))
        objective = weights @ weights / 2 + intervals.loss(outputs, 2)
        yield Measure(objective, gradient @ gradient / 2, len(inside))
        if not objective < last or not gradient.any():
            return
        last, direction = objective, _direction(threads, design, inside, 2 * intervals.cost, gradient)
        weights += direction * _step_length(weights, direction, intervals, outputs, design.times(direction))


def _direction(
    threads: ThreadGroup, design: Design, inside: np.ndarray, amounts: np.ndarray, gradient: np.ndarray
) -> np.ndarray:
    # The plain diagonal can do worse than no preconditioner; a blend does not (Hsia, Chiang and Lin, 2018).
    diagonal = 1 + 0.01 * design.scatter_diagonal(inside, amounts)
    hessian = ImplicitHessian.of(design, inside, amounts[inside], is_dual=False)
    return hessian.solve(threads, -gradient, diagonal, 0.1, _MOST_CG_STEPS)


def _step_length(
    weights: np.ndarray, direction: np.ndarray, intervals: Intervals, outputs: np.ndarray, rate: np.ndarray
) -> float:
    """The minimum along the direction, by Newton's method on its derivative, which is piecewise linear."""
    step, low, high = 1.0, 0.0, np.inf
    for _ in range(30):
        residuals = intervals.residuals(outputs + step * rate)
        active_rate = 2 * intervals.cost * rate * (residuals != 0)
        derivative = (weights + step * direction) @ direction + active_rate @ residuals
        change = derivative / (direction @ direction + active_rate @ rate)
        if abs(change) <= 1e-3 * step:
            break
        low, high = (low, step) if derivative > 0 else (step, high)
        step = step - change if low < step - change < high else (low + high) / 2
    return step
