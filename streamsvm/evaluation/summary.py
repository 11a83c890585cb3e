"""The score of predictions that are on their way to a file."""

import warnings
from typing import Any

import numpy as np

from streamsvm.evaluation.holdout import twins_in
from streamsvm.evaluation.scoring import Accuracy, Errors, comparable, empty_score
from streamsvm.fitting.fitted import Fitted
from streamsvm.storage.datasets.dataset import Dataset


class Summary:
    """`score` is of all the rows, and `without_twins` of those that have no twin in training, if some have one."""

    def __init__(self, fitted: Fitted, data: Dataset, seeks_twins: bool) -> None:
        self._fitted, self._data, model = fitted, data, fitted.model
        self._classes = np.array([-1, 1]) if model.scheme == "novelty" else model.classes
        self._is_scored, self._checks_labels = data.has_labels, self._classes is not None and data.label_names is None
        self._twins = twins_in(fitted, data) if seeks_twins and data.has_labels else None
        self._all, self.without_twins = empty_score(fitted), empty_score(fitted)

    @property
    def score(self) -> Accuracy | Errors | None:
        return self._all if self._is_scored else None

    @property
    def twins(self) -> dict[str, Any] | None:
        return None if self._twins is None else self._twins.figures()

    def add(self, start: int, predicted: np.ndarray) -> None:
        truth = self._data.labels(*(span := (start, start + len(predicted)))) if self._is_scored else None
        if truth is not None and self._checks_labels:
            self._check(truth)
        if truth is None or not self._is_scored:
            return
        predicted, truth = comparable(self._fitted, predicted, truth, self._data.label_names)
        self._all.add(predicted, truth)
        if self._twins is not None and (is_new := self._twins.is_new.read(*span)).any():
            self.without_twins.add(predicted[is_new], truth[is_new])

    def _check(self, truth: np.ndarray) -> None:
        """In a table, an unknown label is more often a misspelling or a mark for "not known yet" than a new class."""
        assert self._classes is not None
        if truth.ndim > 1 or not (unseen := set(np.unique(truth).tolist()) - set(self._classes.tolist())):
            return
        self._checks_labels, self._is_scored = False, self._data.table is None
        outcome = "it gets all such rows wrong" if self._is_scored else "the predictions are not scored"
        warnings.warn(f"the model has no class {min(unseen)!r}, so {outcome}", stacklevel=1)
