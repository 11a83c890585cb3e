"""L-BFGS (Liu and Nocedal, 1989), whose first matrix is the Hessian of a sample of the rows (Byrd and others, 2011).

If few rows are active, the sample has them all, and the method is Newton's.
"""

from collections import deque

import numpy as np

from streamsvm.solver.linear.design import Measure
from streamsvm.trainers.reduced.matrices import Factor
from streamsvm.trainers.reduced.objective import Objective, Sample, Totals, Trial

_PAIRS = 20
_STALE = 0.2  # a Hessian is made again when this share of the active rows has changed
_VALUE_COST = 60  # a kernel value in a pass takes as long as so many multiplications in a matrix product
_MOST_FAILURES = 6  # line searches in a row
_ROUNDING = 1e-13  # of the objective


class QuasiNewton:
    """One problem's solver. A pass evaluates its `trial`, `advance` takes the result, and `aim` makes the next."""

    def __init__(self, objective: Objective, penalty: Factor, problem: int, weights: np.ndarray, cost: float) -> None:
        """`cost` is that of all the rows together."""
        self.objective, self.penalty, self.problem, self.weights = objective, penalty, problem, weights
        self.gradient, self.direction = np.zeros((2, len(weights)))
        self.value, self.decrease, self.failures = np.inf, np.inf, 0
        self.hessian: Factor | None = None
        self.pairs: deque[tuple[np.ndarray, np.ndarray]] = deque(maxlen=_PAIRS)  # steps, and changes of the gradient
        self.active_rows, self.active_cost = float(objective.context.n_rows), cost
        self.rate = self._next_rate()
        self.sampled_rows, self.changed_cost, self.work = 0, 0.0, 0.0  # in the Hessian, and since it was made

    @property
    def trial(self) -> Trial:
        return Trial(self.problem, self.weights, self.direction, self.rate)

    @property
    def is_stuck(self) -> bool:
        return self.failures >= _MOST_FAILURES

    def measure(self) -> Measure:
        """The penalty alone has the curvature R, so the optimum is at most ½ gᵀR⁻¹g below the objective."""
        whitened = self.penalty.whitened(self.gradient)
        return Measure(self.value, float(whitened @ whitened / 2), int(self.active_rows))

    def restart(self, growth: float) -> None:
        """The next pass is on so many times as many rows, and has to measure the present point."""
        self.direction, self.failures = np.zeros(len(self.weights)), 0
        self.active_rows *= growth
        self.rate = self._next_rate()

    def forget_value(self) -> None:
        """The next pass is more precise, so its results cannot be compared with the last."""
        self.value, self.failures = np.inf, 0

    def advance(self, totals: Totals) -> None:
        """Take the best of the steps. If none helps, the direction is shortened for the next pass."""
        steps = totals.steps
        at_start, along = self.penalty.times(self.weights), self.penalty.times(self.direction)
        points, pulls = self.weights + steps[:, None] * self.direction, at_start + steps[:, None] * along
        values, gradients = totals.loss + (points * pulls).sum(axis=1) / 2, totals.gradient + pulls
        if not np.isfinite(values[-1]):
            raise ValueError("the features or the targets are too large for float64 arithmetic; scale them")
        slopes, best = gradients @ self.direction, int(values.argmin())
        if self.direction.any() and self.value < np.inf:
            first_slope = self.gradient @ self.direction
            if abs(values[best] - self.value) <= _ROUNDING * self.value:
                best = int(np.abs(slopes).argmin())
                has_helped = abs(slopes[best]) < abs(first_slope) / 2
            else:
                has_helped = values[best] < self.value
            if not has_helped:
                root = first_slope / (first_slope - slopes[-1]) if slopes[-1] > 0 > first_slope else 1.0
                self.direction, self.failures = self.direction * steps[-1] * max(root, 1e-3), self.failures + 1
                return
            if (change := gradients[best] - self.gradient) @ self.direction > 0:
                self.pairs.append((points[best] - self.weights, change))
        self.weights, self.gradient, self.value, self.failures = points[best], gradients[best], float(values[best]), 0
        self.active_rows, self.active_cost = totals.active_rows[best], totals.active_cost[best]
        self.changed_cost += totals.changed_cost[best]

    def aim(self, sample: Sample, pass_rows: float) -> None:
        """Choose the next direction. `sample` is from the last pass, which had `pass_rows`."""
        if self.failures:
            return
        self.work += _VALUE_COST * pass_rows
        if self.hessian is None or self._is_stale():
            self.hessian = None  # so that its memory is free for the next
            self.hessian, self.sampled_rows = self.objective.hessian(self.penalty, self.trial, sample, self.active_rows)
            self.changed_cost = self.work = 0.0
            self.pairs.clear()
        self.direction = -self._inverse_times(self.hessian, self.gradient)
        self.decrease, self.rate = float(-self.gradient @ self.direction / 2), self._next_rate()
        self.failures = 0 if self.decrease > 0 else _MOST_FAILURES

    def _next_rate(self) -> float:
        wanted = self.objective.sample_rows
        return np.inf if self.active_rows <= wanted or not self.active_cost else wanted / self.active_cost

    def _is_stale(self) -> bool:
        available = self.active_rows if self.rate == np.inf else min(self.active_rows, self.rate * self.active_cost)
        if self.changed_cost > _STALE * self.active_cost or available > 2 * self.sampled_rows + 16:
            return True
        size = self.objective.size
        return self.rate == np.inf and self.changed_cost > 0 and self.work >= (available + size) * size

    def _inverse_times(self, hessian: Factor, vector: np.ndarray) -> np.ndarray:
        """The two-loop recursion."""
        amounts = []
        for step, change in reversed(self.pairs):
            amounts.append(step @ vector / (step @ change))
            vector = vector - amounts[-1] * change
        vector = hessian.solve(vector)
        for step, change in self.pairs:
            vector += (amounts.pop() - change @ vector / (step @ change)) * step
        return vector
