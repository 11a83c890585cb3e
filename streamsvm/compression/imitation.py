"""The loss by which a small model learns a large one's outputs on some rows."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from streamsvm.model.model import Model, most_voted
from streamsvm.problems.labels import Labels
from streamsvm.solver.linear.intervals import Intervals

_WIDE_MARGIN = 3.0  # for outputs whose size counts too: those that are compared, or that give probabilities
_OTHER_PAIRS = 0.05  # the weight, for probabilities, of the pairs of classes that do not have a row's own


@dataclass(frozen=True)
class Imitation:
    """Beyond the margin, an output need only stay beyond it. That leaves the vectors to the boundary."""

    table: Intervals
    origin: float  # has been subtracted from the outputs

    @classmethod
    def of(cls, model: Model, outputs: np.ndarray) -> "Imitation":
        origin = float(outputs.mean()) if model.scheme == "regression" else 0.0
        margin, targets, cost = _margin(model, outputs), outputs.T - origin, np.ones(outputs.T.shape)
        if model.scheme == "ovo":  # a class that beats all its rivals wins, whatever they do among themselves
            winners, pairs = (
                most_voted(model.label_order, outputs),
                np.transpose(np.triu_indices(len(model.label_order), 1)),
            )
            cost[(pairs[:, :1] != winners) & (pairs[:, 1:] != winners)] = 0 if model.sigmoids is None else _OTHER_PAIRS
        low = np.where(targets <= -margin, -np.inf, np.minimum(targets, margin))
        high = np.where(targets >= margin, np.inf, np.maximum(targets, -margin))
        return cls(Intervals(low, high, cost), origin)

    def intervals(self, labels: Labels, problems: Sequence[int]) -> Intervals:
        return Intervals(*(part[np.ix_(np.array(problems), labels.rows)] for part in self.table))

    def on(self, rows: np.ndarray) -> "Imitation":
        return Imitation(Intervals(*(part[:, rows] for part in self.table)), self.origin)

    def error(self, outputs: np.ndarray) -> float:
        """The root mean square of what [row, output] values, less the origin, miss their intervals by."""
        return float(np.sqrt(np.average(self.table.residuals(outputs.T) ** 2, weights=self.table.cost)))


def _margin(model: Model, outputs: np.ndarray) -> float:
    if model.scheme == "regression" or model.density_marks is not None:
        return np.inf
    if model.scheme == "novelty":
        return float(np.quantile(np.abs(outputs), 0.75)) or np.inf
    return _WIDE_MARGIN if model.scheme == "ovr" or model.sigmoids is not None else 1.0
