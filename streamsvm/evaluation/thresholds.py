"""The threshold with the best F1 score, as a short number that gives that score again."""

from typing import Any

import numpy as np

from streamsvm.evaluation.curves import Curve, Ranking
from streamsvm.storage.keys import Workspace, blocks_of

_ROUNDING = 1e-10  # scores as close as this may change places when the rows are predicted in other blocks


class Thresholds:
    """Keeps, for each row and each of two classes, what a threshold applies to and whether the row has the class."""

    def __init__(self, work: Workspace, n_rows: int, is_on_probabilities: bool) -> None:
        self._rows = work.column(n_rows, [("value", np.float64, 2), ("is_true", bool, 2)])
        self._is_on_probabilities = is_on_probabilities

    def write(self, start: int, values: np.ndarray, is_true: np.ndarray) -> None:
        block = np.empty(len(values), self._rows.dtype)
        block["value"], block["is_true"] = values, is_true
        self._rows.write(start, block)

    def best(self, position: int, by_decision_value: Curve, most_points: int) -> dict[str, Any]:
        """A curve may have merged some scores, so the figures are counted from the rows."""
        ranking = Ranking(most_points)
        for block in blocks_of(self._rows):
            ranking.add(block["value"][:, position], block["is_true"][:, position])
        curve, reached, right = ranking.curve(), 0, 0
        assert curve is not None
        value = self._best_cut(curve)
        for block in blocks_of(self._rows):
            hits = block["is_true"][block["value"][:, position] >= value, position]
            reached, right = reached + len(hits), right + int(hits.sum())
        true, found = int(curve.positives[-1]), {"value": value, "on": "decision value", "decision_value": value}
        if self._is_on_probabilities:
            at = np.searchsorted(by_decision_value.positives + by_decision_value.negatives, reached)
            found |= {"on": "probability", "decision_value": float(by_decision_value.thresholds[at : at + 2].mean())}
        return found | {
            "precision": right / max(reached, 1),
            "recall": right / true,
            "f1": 2 * right / (true + reached),
        }

    def _best_cut(self, curve: Curve) -> float:
        highs = curve.thresholds
        lows = np.append(highs[1:], highs[-1] - max(1, abs(highs[-1])))
        f1 = 2 * curve.positives / (curve.positives + curve.negatives + curve.positives[-1])
        at = int(np.where(highs - lows > _ROUNDING * np.maximum(np.abs(highs), 1), f1, -1).argmax())
        if self._is_on_probabilities and at == len(highs) - 1:
            return 0.0
        middle, gap = float(highs[at] + lows[at]) / 2, highs[at] - lows[at]
        shortened = (float(f"{middle:.{digits}g}") for digits in range(1, 18))
        return next(value for value in shortened if abs(value - middle) <= gap / 4)
