"""Kernel logistic regression for two classes, by Newton steps from a least-squares fit with the same metric.

Least squares is flat wherever one class prevails, and so ranks the rows there by its noise. Log-odds go on rising.
"""

import numpy as np
from scipy.special import expit, logit

from streamsvm.kernels.learned.metrics import Points
from streamsvm.kernels.threads import ThreadGroup
from streamsvm.solver.ridge.whole import solve_whole
from streamsvm.trainers.staged.learning.descent import CONSTANT

_STEPS = 2
_VARIANCE, _MOST_VARIANCE = 2.0, 60.0  # of the log-odds under the prior; the first is divided by the ridge
_FIRST_DOUBT = 0.05  # of a class's share, the least probability that it starts with
_LEAST_CURVATURE = 1e-3  # of that at the classes' shares


def solve_logistic(
    threads: ThreadGroup,
    points: Points,
    targets: np.ndarray,
    fitted: np.ndarray,
    weights: np.ndarray,
    ridge: float,
    n_train: int,
) -> tuple[np.ndarray, np.ndarray]:
    """The coefficients, and for the rows from `n_train` on, the outputs when each is left out of the last step.

    The targets and their `fitted` values are [row, 1] probabilities. The outputs are log-odds less those of the mean.
    """
    share = float(np.clip(weights @ targets[:, 0] / weights.sum(), 1e-6, 1 - 1e-6))
    variances = min(_VARIANCE / ridge, _MOST_VARIANCE) * weights[:, None]
    odds = logit(np.clip(fitted, _FIRST_DOUBT * share, 1 - _FIRST_DOUBT * (1 - share), dtype=np.float64))
    for step in range(_STEPS):
        chances = expit(odds)
        curvatures = np.maximum(chances * (1 - chances), _LEAST_CURVATURE * share * (1 - share))
        goals, ridges = odds - logit(share) + (targets - chances) / curvatures, 1 / (variances * curvatures)
        first = n_train if step == _STEPS - 1 else len(goals)
        coefficients, residuals = solve_whole(threads, points, goals, ridges[:, 0], first, CONSTANT)
        odds = logit(share) + goals - ridges * coefficients
    return coefficients, goals[n_train:] - residuals
