"""Accuracy and the scores of a regression, summed a block of rows at a time."""

import math
import warnings
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import reduce
from typing import Any, Self

import numpy as np

from streamsvm.conversion.convert import temporary_dataset
from streamsvm.evaluation.holdout import Twins, require_unseen, twin_counts, twin_figures, twins_in
from streamsvm.execution.held import Held
from streamsvm.execution.session import Session
from streamsvm.fitting.fitted import Fitted
from streamsvm.fitting.inputs import is_dask
from streamsvm.fitting.raw_tables import on_its_rows
from streamsvm.fitting.sklearn_checks import require_finite_labels
from streamsvm.fitting.stretches import on_stretches, without_named_rows
from streamsvm.fitting.targets import real_values, require_weight, weights_between
from streamsvm.model.model import Model
from streamsvm.rows.validation import column_names
from streamsvm.storage.datasets.dataset import Dataset
from streamsvm.storage.tables.options import CellError, Followed


class Accuracy:
    """The weighted share of rows that are predicted correctly. With several labels, a row needs all of them right."""

    def __init__(self) -> None:
        self.rows, self.weight, self.correct = 0, 0.0, 0.0

    def add(self, predicted: np.ndarray, truth: np.ndarray, weights: np.ndarray | None = None) -> Self:
        ours, theirs = predicted.item(0), truth.item(0)
        if any(isinstance(ours, text) != isinstance(theirs, text) for text in (str, bytes)):
            raise ValueError(f"the model's labels are like {ours!r}, but the data's like {theirs!r}")
        weights = np.ones(len(truth)) if weights is None else weights
        self.correct += float(weights[(predicted == truth).reshape(len(truth), -1).all(axis=1)].sum())
        self.rows, self.weight = self.rows + len(truth), self.weight + float(weights.sum())
        return self

    def join(self, other: Self) -> Self:
        self.rows, self.weight, self.correct = (
            self.rows + other.rows,
            self.weight + other.weight,
            self.correct + other.correct,
        )
        return self

    @property
    def value(self) -> float:
        return self.correct / self.weight


class Errors:
    """Weighted sums over pairs of a prediction and a target, from which the scores of a regression follow."""

    def __init__(self) -> None:
        self.rows, self.weight, self._squared_error, self._absolute_error = 0, 0.0, 0.0, 0.0
        self._origin, self._sums, self._products = np.zeros(2), np.zeros(2), np.zeros((2, 2))

    def add(self, predicted: np.ndarray, truth: np.ndarray, weights: np.ndarray | None = None) -> Self:
        pairs = np.column_stack([predicted, real_values(truth)])
        weights = np.ones(len(truth)) if weights is None else weights
        self._squared_error += float(weights @ (pairs[:, 0] - pairs[:, 1]) ** 2)
        self._absolute_error += float(weights @ np.abs(pairs[:, 0] - pairs[:, 1]))
        self._origin = self._origin if self.rows else pairs[0].copy()  # near the means, so that little cancels
        pairs -= self._origin
        self._sums += weights @ pairs
        self._products += (weights * pairs.T) @ pairs
        self.rows, self.weight = self.rows + len(truth), self.weight + float(weights.sum())
        return self

    def join(self, other: Self) -> Self:
        self._origin = self._origin if self.rows else other._origin
        shift = other._origin - self._origin
        sums = other._sums + other.weight * shift
        self._products = self._products + other._products + np.outer(other._sums, shift) + np.outer(shift, sums)
        self._sums, self.rows, self.weight = self._sums + sums, self.rows + other.rows, self.weight + other.weight
        self._squared_error += other._squared_error
        self._absolute_error += other._absolute_error
        return self

    @property
    def value(self) -> float:
        """R², which is undefined for a single row."""
        spread, error = self._scatter()[1][1], self._squared_error
        return math.nan if self.rows < 2 else float(1 - error / spread if spread > 0 else error == 0)

    @property
    def mean_squared_error(self) -> float:
        return self._squared_error / self.weight

    def scores(self) -> dict[str, float]:
        return {"rmse": math.sqrt(self.mean_squared_error), "mae": self._absolute_error / self.weight, "r2": self.value}

    @property
    def squared_correlation(self) -> float:
        (ours, shared), (_, theirs) = self._scatter()
        return shared**2 / (ours * theirs) if ours * theirs else math.nan

    def _scatter(self) -> list[list[float]]:
        """The covariance matrix of predictions and targets, times the total weight."""
        return (self._products - np.outer(self._sums, self._sums) / self.weight).tolist()


def empty_score(fitted: Fitted) -> Any:
    return Errors() if fitted.model.scheme == "regression" else Accuracy()


def opened_to_score(fitted: Fitted, X: Any, y: Any) -> tuple[Any, Any]:
    """A table's model reads a raw frame as it does a file, so a line of totals is not scored."""
    table, names = fitted.model.table, column_names(X)
    if table and names and names != table.feature_names.tolist() and not isinstance(y, str) and not is_dask(y):
        like = Followed(replace(fitted.encoding(), weight=None, label=table.label if y is None else None))
        with suppress(CellError):  # it is raised again later, with the advice that suits a frame
            X = temporary_dataset(
                X, fitted.resources.scratch, fitted.resources.client, like=like, memory=fitted.resources.memory
            )
            y = on_its_rows(X, y, "y")
    return fitted.opened(X, y)


def score_of(fitted: Fitted, X: Any, y: Any, sample_weight: Any) -> float:
    """The estimator's accuracy or R² on these rows. A dataset's own weights are for training only."""
    X, y = (X, y) if is_dask(sample_weight) else opened_to_score(fitted, X, y)  # it must be computed with its rows
    if (inputs := fitted.aligned(X, y, sample_weight)).labels is None:
        raise ValueError("scoring needs y, or a dataset with labels")
    require_unseen(fitted, X, inputs)
    if isinstance(inputs.labels, Held) and sample_weight is None:
        with Session(fitted.resources) as session:
            return reduce(
                type(empty_score(fitted)).join,
                on_stretches(session, without_named_rows(fitted), inputs, _scored).taken(),
            ).value
    score = _scored(fitted, replace(inputs, weights=None) if sample_weight is None else inputs)[0]
    require_weight(score.weight)
    return score.value


def _scored(fitted: Fitted, inputs: Any, first_row: int = 0) -> tuple[Any, None]:
    score, known = empty_score(fitted), KnownLabels(fitted.model)
    for predicted in fitted.predictions(inputs):
        span = score.rows, score.rows + len(predicted)
        require_finite_labels(truth := inputs.labels(*span))
        known.require_same_case(truth)
        weights = None if inputs.weights is None else weights_between(inputs, *span)
        score.add(*comparable(fitted, predicted, truth, inputs.label_names), weights)
    return score, None


class KnownLabels:
    """A model's classes, for finding the labels that are none of them."""

    def __init__(self, model: Model) -> None:
        classes = [-1, 1] if model.scheme == "novelty" else [] if model.classes is None else model.classes.tolist()
        self._classes = set(classes)
        self._by_case = {one.casefold(): one for one in classes if model.table and isinstance(one, str) and one[1:]}

    def unknown(self, truth: np.ndarray) -> set:
        return (
            set((truth if truth.dtype == object else np.unique(truth)).ravel().tolist()) - self._classes
            if self._classes
            else set()
        )

    def require_same_case(self, truth: np.ndarray) -> None:
        for label in self.unknown(truth) if self._by_case else ():
            if name := self._by_case.get(str(label).casefold()):
                raise ValueError(f"the label {label!r} differs from the class {name!r} only in case; spell it so")


def comparable(
    fitted: Fitted, predicted: np.ndarray, truth: np.ndarray, label_names: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray]:
    """Predictions and true labels in one shape. `label_names` names the columns of a multi-label dataset."""
    model = fitted.model
    if model.scheme == "multilabel" and label_names is not None:
        predicted, truth = _on_common_labels((predicted, model.classes), (truth, label_names))
    if truth.size != predicted.size:
        ours, theirs = (values.size // len(values) for values in (predicted, truth))
        raise ValueError(f"y has {theirs} column(s), but {fitted.name} predicts {ours}")
    return predicted, truth.reshape(predicted.shape)


def _on_common_labels(*sets: tuple[np.ndarray, Any]) -> list[np.ndarray]:
    """Widen two (indicator matrix, label names) pairs so that both have a column for every label of either."""
    all_names, widened = np.union1d(*(names for _, names in sets)), []
    for indicators, names in sets:
        widened.append(np.zeros((len(indicators), len(all_names)), np.int8))
        widened[-1][:, np.searchsorted(all_names, names)] = indicators.reshape(len(indicators), -1)
    return widened


class Summary:
    """`score` is of all the rows, and `without_twins` of those that have no twin in training, if some have one."""

    def __init__(
        self, fitted: Fitted, labels: Any, label_names: np.ndarray | None, is_table: bool, twins: Twins | None
    ) -> None:
        self._rows: Any = fitted, labels, twins and twins.is_new
        self._label_names, self._is_table, self._is_scored = label_names, is_table, labels is not None
        self._known, self._unknown, self._counts = KnownLabels(fitted.model), set[Any](), twin_counts(twins)
        self._all, self.without_twins = empty_score(fitted), empty_score(fitted)

    @classmethod
    def of(cls, fitted: Fitted, data: Dataset, seeks_twins: bool) -> Self:
        twins = twins_in(fitted, data) if seeks_twins and data.has_labels else None
        return cls(fitted, data.labels if data.has_labels else None, data.label_names, data.table is not None, twins)

    @property
    def score(self) -> Accuracy | Errors | None:
        return self._all if self._is_scored else None

    @property
    def twins(self) -> dict[str, Any] | None:
        return twin_figures(self._counts)

    def scored(self, blocks: Iterable[tuple]) -> Iterator[tuple]:
        """Each block, whose first part is the predictions, after the position of its first row."""
        start = 0
        for block in blocks:
            if self._is_scored:
                self._add(start, block[0])
            yield start, *block
            start += len(block[0])

    def without_rows(self) -> Self:
        """Once they are all scored, so that this is small enough to send."""
        self._rows = None
        return self

    def join(self, other: Self) -> Self:
        self._is_scored, self._unknown = self._is_scored and other._is_scored, self._unknown or other._unknown
        self._counts = self._counts + other._counts
        self._all.join(other._all)
        self.without_twins.join(other.without_twins)
        return self

    def warn(self) -> None:
        if self._unknown:
            outcome = "it gets all such rows wrong" if self._is_scored else "the predictions are not scored"
            warnings.warn(f"the model has no class {min(self._unknown)!r}, so {outcome}", stacklevel=1)

    def _add(self, start: int, predicted: np.ndarray) -> None:
        """In a table, an unknown label is more often a misspelling or a mark for "not known yet" than a new class."""
        (fitted, labels, are_new), span = self._rows, (start, start + len(predicted))
        truth = labels(*span)
        if truth.ndim == 1 and self._label_names is None and not self._unknown:
            self._unknown = self._known.unknown(truth)
            self._is_scored = not (self._unknown and self._is_table)
        if self._is_scored:
            predicted, truth = comparable(fitted, predicted, truth, self._label_names)
            self._all.add(predicted, truth)
            if are_new is not None and (is_new := are_new.read(*span)).any():
                self.without_twins.add(predicted[is_new], truth[is_new])
