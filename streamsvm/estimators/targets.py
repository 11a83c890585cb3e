"""Labels and weights, checked and encoded into columns for training."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.utils import assert_all_finite, column_or_1d
from sklearn.utils.multiclass import check_classification_targets

from streamsvm.estimators.inputs import Given, Reader
from streamsvm.rows.source import spans
from streamsvm.storage.column import Column
from streamsvm.training.data import Data
from streamsvm.training.session import Session

MAX_CLASSES = 1000
_STEP = 1 << 16


@dataclass(frozen=True, eq=False)
class Classes:
    """`counts` is [class], or for multi-label data [label, (without, with)]."""

    names: np.ndarray
    counts: np.ndarray

    @property
    def is_multilabel(self) -> bool:
        return self.counts.ndim == 2

    def weights(self, class_weight: Any) -> np.ndarray:
        """Shaped as `counts`."""
        if class_weight == "balanced":
            return self.counts.mean(axis=-1, keepdims=True) / np.maximum(self.counts, 1)
        names, given = self.names.tolist(), class_weight or {}
        if unknown := [name for name in given if name not in names] if set(names) - set(given) else []:
            raise ValueError(f"class_weight has {unknown[0]!r}, which is not among the classes {names[:20]}")
        weights = np.array([given.get(name, 1.0) for name in names], dtype=np.float64)
        if not (np.isfinite(weights) & (weights >= 0)).all():
            raise ValueError(f"class_weight must have numbers >= 0; got {class_weight!r}")
        return np.column_stack([np.ones(len(names)), weights]) if self.is_multilabel else weights


def class_data(session: Session, given: Given) -> tuple[Data, Classes]:
    """Labels become positions among the sorted classes; an indicator matrix stays one."""
    n_rows, first = given.source.n_rows, _labels(given)(0, 1)
    if first.ndim == 2 and (first.shape[1] > 1 or given.label_names is not None):
        return _indicator_data(session, given, first.shape[1])
    counts: Counter = Counter()
    for _, labels in _blocks(given):
        if labels.dtype.kind in "fOc":
            assert_all_finite(labels, input_name="y")
            check_classification_targets(labels[:1] if labels.dtype.kind == "O" else _most_fractional(labels))
        counts.update(dict(zip(*np.unique(labels, return_counts=True), strict=True)))
        if len(counts) > MAX_CLASSES:
            raise ValueError(f"y has more than {MAX_CLASSES:,} classes, the limit; for a numeric target use SVR")
    names = np.array(sorted(counts), dtype=None if first.dtype.kind in "US" else first.dtype)
    codes = session.column("labels", n_rows, np.int16)
    for start, labels in _blocks(given, warn=False):
        codes.write(start, np.searchsorted(names, labels))
    return Data(given.source, codes, _weights(session, given)), Classes(
        names, np.array([counts[name] for name in names])
    )


def value_data(session: Session, given: Given) -> Data:
    values = session.column("targets", given.source.n_rows, np.float64)
    for start, labels in _blocks(given):
        if labels.dtype.kind in "USc":
            raise ValueError(f"regression needs real numbers for y, but it has {labels[0]!r}")
        assert_all_finite(numbers := labels.astype(np.float64), input_name="y")
        values.write(start, numbers)
    return Data(given.source, values, _weights(session, given))


def unlabelled_data(session: Session, given: Given) -> Data:
    return Data(given.source, None, _weights(session, given))


def _labels(given: Given) -> Reader:
    if given.labels is None:
        raise ValueError("This estimator requires y to be passed, but the target y is None and X has no labels")
    return given.labels


def _blocks(given: Given, warn: bool = True) -> Iterator[tuple[int, np.ndarray]]:
    for start, stop in spans(given.source.n_rows, _STEP):
        yield start, column_or_1d(_labels(given)(start, stop), warn=warn and start == 0)


def _most_fractional(labels: np.ndarray) -> np.ndarray:
    return labels[[np.argmax(np.abs(labels - np.round(labels)))]]


def _indicator_data(session: Session, given: Given, n_labels: int) -> tuple[Data, Classes]:
    n_rows = given.source.n_rows
    column, present = session.column("labels", n_rows, (np.int8, (n_labels,))), np.zeros(n_labels, np.int64)
    for start, stop in spans(n_rows, max(_STEP // n_labels, 1)):
        marks = _labels(given)(start, stop)
        if not ((marks == 0) | (marks == 1)).all():
            raise ValueError(f"y has {n_labels} columns, so it must be a multi-label indicator matrix of 0 and 1")
        column.write(start, marks.astype(np.int8))
        present += np.count_nonzero(marks, axis=0)
    names = np.arange(n_labels) if given.label_names is None else given.label_names
    return Data(given.source, column, _weights(session, given)), Classes(
        names, np.column_stack([n_rows - present, present])
    )


def _weights(session: Session, given: Given) -> Column | None:
    if given.weights is None:
        return None
    column, total = session.column("weights", given.source.n_rows, np.float64), 0.0
    for start, stop in spans(given.source.n_rows, _STEP):
        weights = np.asarray(given.weights(start, stop), dtype=np.float64)
        if weights.ndim != 1:
            raise ValueError("sample_weight must have one number for each row")
        if len(bad := np.flatnonzero(~(np.isfinite(weights) & (weights >= 0)))):
            raise ValueError(f"sample_weight must be finite and >= 0, but row {start + bad[0]:,} has {weights[bad[0]]}")
        column.write(start, weights)
        total += weights.sum()
    if total == 0:
        raise ValueError("sample_weight is zero for every row")
    return column
