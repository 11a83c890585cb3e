"""Running scores of predictions, and the lines in which LIBSVM prints them."""

from typing import Any

import numpy as np


class Accuracy:
    def __init__(self) -> None:
        self.correct = self.rows = 0

    def add(self, predicted: np.ndarray, truth: np.ndarray) -> None:
        ours, theirs = predicted[:1].tolist()[0], truth[:1].tolist()[0]
        if isinstance(ours, str) != isinstance(theirs, str):
            raise ValueError(f"the model's labels are like {ours!r}, but the data's like {theirs!r}")
        self.correct += int((predicted == truth).reshape(len(truth), -1).all(axis=1).sum())
        self.rows += len(truth)

    def report(self) -> dict[str, Any]:
        return {"rows": self.rows, "correct": self.correct, "accuracy": self.correct / self.rows}

    def test_lines(self) -> list[str]:
        return [f"Accuracy = {self.correct / self.rows * 100:g}% ({self.correct}/{self.rows}) (classification)"]

    def validation_lines(self) -> list[str]:
        return [f"Cross Validation Accuracy = {100 * self.correct / self.rows:g}%"]


class Errors:
    def __init__(self) -> None:
        self.rows, self._squared_error = 0, 0.0
        self._origin: np.ndarray | None = None  # near the means, so that little cancels
        self._sums, self._products = np.zeros(2), np.zeros((2, 2))

    def add(self, predicted: np.ndarray, truth: np.ndarray) -> None:
        if truth.dtype.kind == "U" or truth.ndim > 1:
            raise ValueError(f"a regression model is scored against numbers, but the data has {truth[0].tolist()!r}")
        pairs = np.column_stack([predicted, truth])
        self._origin = pairs[0].copy() if self._origin is None else self._origin
        self.rows += len(truth)
        self._squared_error += float(((predicted - truth) ** 2).sum())
        pairs -= self._origin
        self._sums += pairs.sum(axis=0)
        self._products += pairs.T @ pairs

    def report(self) -> dict[str, Any]:
        (ours, shared), (_, theirs) = (self._products - np.outer(self._sums, self._sums) / self.rows).tolist()
        return {
            "rows": self.rows,
            "mean_squared_error": self._squared_error / self.rows,
            "squared_correlation": shared**2 / (ours * theirs) if ours * theirs else np.nan,
        }

    def test_lines(self) -> list[str]:
        return [f"{line} (regression)" for line in self._lines()]

    def validation_lines(self) -> list[str]:
        return [f"Cross Validation {line}" for line in self._lines()]

    def _lines(self) -> list[str]:
        report = self.report()
        return [
            f"Mean squared error = {report['mean_squared_error']:g}",
            f"Squared correlation coefficient = {report['squared_correlation']:g}",
        ]
