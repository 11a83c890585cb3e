"""Kernel logistic regression for two classes, by Newton steps from a least-squares fit with the same metric.

Least squares is flat wherever one class prevails, and so ranks the rows there by its noise. Log-odds go on rising, so
the model is a mix of both.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit, logit

from streamsvm.kernels.learned.metrics import Points
from streamsvm.kernels.threads import ThreadGroup
from streamsvm.solver.ridge.whole import solve_whole
from streamsvm.trainers.staged.examples import Examples
from streamsvm.trainers.staged.learning.descent import CONSTANT

# The weights of the least-squares output and of the log-odds, three of which count as an output of 1.
MIXES = [np.array([1 - share, share / 3]) for share in (0.0, 0.05, 0.15, 0.4)]
_WHOLE_STEPS = 2
_VARIANCE, _MOST_VARIANCE = 2.0, 60.0  # of the log-odds under the prior; the first is divided by the ridge
_FIRST_DOUBT = 0.05  # of a class's share, the least probability that it starts with
_LEAST_CURVATURE = 1e-3  # of that at the classes' shares


@dataclass(frozen=True)
class Newton:
    """Targets and fitted values are ±1 less their mean, and log-odds are less those of the mean."""

    mean: float
    squared_ridge: float

    @property
    def ridge(self) -> float:
        return max(self.squared_ridge / _VARIANCE, 1 / _MOST_VARIANCE)

    @property
    def _share(self) -> float:
        return float(np.clip((1 + self.mean) / 2, 1e-9, 1 - 1e-9))

    def first_odds(self, fitted: np.ndarray) -> np.ndarray:
        share, chances = self._share, self._share + fitted.astype(np.float64) / 2
        return logit(chances.clip(_FIRST_DOUBT * share, 1 - _FIRST_DOUBT * (1 - share))) - logit(share)

    def step(self, odds: np.ndarray, targets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The targets of its least-squares problem, and the factors on the rows' weights."""
        share, chances = self._share, expit(odds.astype(np.float64) + logit(self._share))
        curvatures = np.maximum(chances * (1 - chances), _LEAST_CURVATURE * share * (1 - share))
        return odds + (share + targets / 2 - chances) / curvatures, curvatures

    def solve_whole(
        self, threads: ThreadGroup, points: Points, examples: Examples, fitted: np.ndarray, n_train: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """The coefficients, and for the rows from `n_train` on, the odds when each is left out of the last step."""
        odds = self.first_odds(fitted)
        for step in range(_WHOLE_STEPS):
            goals, curvatures = self.step(odds, examples.targets[:, 0])
            ridges = self.ridge / (examples.weights * curvatures[:, 0])
            first = n_train if step == _WHOLE_STEPS - 1 else len(goals)
            coefficients, residuals = solve_whole(threads, points, goals, ridges, first, CONSTANT)
            odds = goals - ridges[:, None] * coefficients
        return coefficients, goals[n_train:] - residuals
