"""How closely a warm start solves its parts."""

import numpy as np

from streamsvm.trainers.exact.context import Context
from streamsvm.trainers.exact.dual_state import DualState

_ROUGH_GAP = 0.3  # of the targets' standard deviation, which for two classes is about the margin


def rough_tol(context: Context, dual: DualState, rows: np.ndarray) -> float:
    """If the finish follows, it will move these coefficients again, so a rough solution is enough."""
    if context.method.finish != "exact":
        return context.method.tol
    spread = np.std(dual.problem.dual(context.data.labels(rows[:4096])).target) if len(rows) else 0.0
    return max(context.method.tol, _ROUGH_GAP * float(spread or 0.1))
