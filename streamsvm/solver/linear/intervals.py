"""What a primal problem asks of each row: an output within an interval. The loss grows with the distance from that.

In classification the interval runs from 1 up, or from -1 down. In regression it is the tube around the target.
"""

from typing import NamedTuple

import numpy as np


class Intervals(NamedTuple):
    """Each is [row], or for several problems [problem, row]."""

    low: np.ndarray
    high: np.ndarray
    cost: np.ndarray

    @classmethod
    def margins(cls, signed_costs: np.ndarray) -> "Intervals":
        is_positive = signed_costs > 0
        return cls(np.where(is_positive, 1.0, -np.inf), np.where(is_positive, np.inf, -1.0), np.abs(signed_costs))

    @classmethod
    def tube(cls, targets: np.ndarray, epsilon: float, cost: np.ndarray) -> "Intervals":
        return cls(targets - epsilon, targets + epsilon, cost)

    def between(self, start: int, stop: int) -> "Intervals":
        return self.subset(slice(start, stop))

    def subset(self, index: np.ndarray | slice) -> "Intervals":
        return Intervals(*(part[..., index] for part in self))

    def residuals(self, outputs: np.ndarray) -> np.ndarray:
        return outputs - np.minimum(np.maximum(outputs, self.low), self.high)

    def are_active(self, outputs: np.ndarray) -> np.ndarray:
        """An active row is one whose loss has a curvature. They are the support vectors of the exact SVM."""
        return ((outputs <= self.low) | (outputs >= self.high)) & (self.cost > 0)

    def shortfalls(self, outputs: np.ndarray) -> np.ndarray:
        """How far each output is outside its interval, which is negative inside; 0 for a row that has no cost."""
        return np.maximum(self.low - outputs, outputs - self.high) * (self.cost > 0)

    def loss(self, outputs: np.ndarray, power: int) -> float:
        return float(self.cost @ np.abs(self.residuals(outputs)) ** power)

    def bounds(self, power: int) -> tuple[np.ndarray, np.ndarray]:
        """Of the dual variables β. Under a squared loss, only a row without cost has one that is not 0."""
        most = self.cost if power == 1 else np.where(self.cost > 0, np.inf, 0)
        return np.where(self.high < np.inf, -most, 0), np.where(self.low > -np.inf, most, 0)

    def separable_term(self, beta: np.ndarray, power: int) -> float:
        """The dual objective without its -½‖w‖². What remains is a sum over the rows."""
        used = np.flatnonzero(beta)
        beta, ends = beta[used], np.where(beta[used] > 0, self.low[used], self.high[used])
        return float(beta @ (ends if power == 1 else ends - beta / (4 * self.cost[used])))
