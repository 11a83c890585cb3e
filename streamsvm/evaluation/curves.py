"""ROC and precision-recall curves of any number of rows, and the threshold with the best F1 score."""

from typing import Any, NamedTuple

import numpy as np

from streamsvm.storage.keys import Workspace, blocks_of

_LEAST_POINTS = 512
_ROUNDING = 1e-10  # scores as close as this may change places when the rows are predicted in other blocks


class Curve(NamedTuple):
    """For each threshold, from the highest down, the positive and the negative rows that reach it."""

    thresholds: np.ndarray
    positives: np.ndarray
    negatives: np.ndarray

    @property
    def recall(self) -> np.ndarray:
        return self.positives / self.positives[-1]

    @property
    def precision(self) -> np.ndarray:
        return self.positives / (self.positives + self.negatives)

    @property
    def false_positive_rate(self) -> np.ndarray:
        return self.negatives / self.negatives[-1]

    def areas(self) -> dict[str, float]:
        roc = np.trapezoid(np.append(0, self.recall), np.append(0, self.false_positive_rate))
        return {"roc_auc": float(roc), "average_precision": float(np.diff(self.recall, prepend=0) @ self.precision)}


class Ranking:
    """The rows of one class and of the rest, by score. It is exact up to `most_points` different scores.

    Beyond that, neighbouring scores are merged into their mean, in groups that have a tiny share of either kind of row.
    """

    def __init__(self, most_points: int) -> None:
        self._most, self._waiting = max(most_points, _LEAST_POINTS), 0
        self._blocks = [np.zeros((3, 0))]  # (score, positives, negatives)

    def add(self, scores: np.ndarray, is_positive: np.ndarray) -> None:
        self._blocks.append(np.array([scores, is_positive, ~is_positive], np.float64))
        self._waiting += len(scores)
        if self._waiting > self._most:
            self._merge()

    def _merge(self) -> None:
        points = np.hstack(self._blocks)
        points = points[:, np.argsort(-points[0])]
        starts = np.flatnonzero(np.diff(points[0], prepend=np.inf))
        points = np.vstack([points[0, starts], np.add.reduceat(points[1:], starts, axis=1)])
        if len(starts) > self._most:
            shares = points[1:].cumsum(axis=1) / np.maximum(points[1:].sum(axis=1, keepdims=True), 1)
            places = np.arcsin(np.sqrt(shares)).sum(axis=0) / np.pi  # the groups are smallest at the two ends
            starts = np.flatnonzero(np.diff(np.floor(places * self._most), prepend=-1))
            points[0] *= points[1] + points[2]
            points = np.add.reduceat(points, starts, axis=1)
            points[0] /= points[1] + points[2]
        self._blocks, self._waiting = [points], 0

    def curve(self) -> Curve | None:
        """None unless there are rows of both kinds."""
        self._merge()
        ((scores, positives, negatives),) = self._blocks
        return Curve(scores, positives.cumsum(), negatives.cumsum()) if positives.any() and negatives.any() else None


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
