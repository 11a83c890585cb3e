"""ROC and precision-recall curves of any number of rows."""

from typing import NamedTuple

import numpy as np

_LEAST_POINTS = 512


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
