"""ROC and precision-recall curves of any number of rows, and the threshold with the best F1 score."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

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
        self._take([np.array([scores, is_positive, ~is_positive], np.float64)])

    def join(self, other: "Ranking") -> None:
        self._take(other._blocks)

    def _take(self, blocks: list[np.ndarray]) -> None:
        self._blocks += blocks
        self._waiting += sum(block.shape[1] for block in blocks)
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


THRESHOLD_ROW = np.dtype([("value", np.float64, 2), ("is_true", bool, 2)])


def threshold_rows(values: np.ndarray, is_true: np.ndarray) -> np.ndarray:
    """For each row and each of two classes, what a threshold applies to and whether the row has the class."""
    block = np.empty(len(values), THRESHOLD_ROW)
    block["value"], block["is_true"] = values, is_true
    return block


def _ranking_of(position: int, points_a_row: float, first_row: int, rows: np.ndarray) -> Ranking:
    (ranking := Ranking(int(points_a_row * len(rows)))).add(rows["value"][:, position], rows["is_true"][:, position])
    return ranking


def _reaching(position: int, value: float, first_row: int, rows: np.ndarray) -> np.ndarray:
    hits = rows["is_true"][rows["value"][:, position] >= value, position]
    return np.array([len(hits), hits.sum()])


class Thresholds:
    """`each` gives the results of a function for ranges of the `threshold_rows`, as `each_range` does."""

    def __init__(self, each: Callable[[Any], Iterable[Any]], points_a_row: float, is_on_probabilities: bool) -> None:
        self._each, self._points_a_row, self._is_on_probabilities = each, points_a_row, is_on_probabilities

    def best(self, position: int, by_decision_value: Curve, most_points: int) -> dict[str, Any]:
        """A curve may have merged some scores, so the figures are counted from the rows."""
        ranking = Ranking(most_points)
        for own in self._each(partial(_ranking_of, position, self._points_a_row)):
            ranking.join(own)
        curve = ranking.curve()
        assert curve is not None
        value = self._best_cut(curve)
        reached, right = np.sum(list(self._each(partial(_reaching, position, value))), axis=0).tolist()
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
