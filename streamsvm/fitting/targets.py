"""Labels and weights, checked and encoded into columns for training."""

import math
import warnings
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import cache, partial
from typing import Any

import numpy as np

from streamsvm.execution.held import Held
from streamsvm.execution.ranges import each_range
from streamsvm.execution.session import Session
from streamsvm.fitting.inputs import Input, Reader
from streamsvm.fitting.inspection import AdviceWarning
from streamsvm.fitting.sklearn_checks import as_column, is_classifier, require_classes, require_finite_labels
from streamsvm.passes.groups import group_keys
from streamsvm.problems.folds import workspace
from streamsvm.problems.labels import Data
from streamsvm.rows.classes import Classes, class_counts, label_step
from streamsvm.rows.source import MAX_CLASSES, spans
from streamsvm.storage.files.column import Column

_STEP = 1 << 16
STRATA_STEP = 1 << 16  # the shuffle of a search works within blocks, so a search file's folds depend on their size


def class_data(session: Session, inputs: Input) -> tuple[Data, Classes]:
    """The data for a classifier. Labels become positions among the sorted classes; an indicator matrix is kept."""
    n_rows, first = inputs.source.n_rows, _labels(inputs)(0, 1)
    if first.ndim == 2 and (first.shape[1] > 1 or inputs.label_names is not None):
        return _indicator_data(session, inputs, first.shape[1])
    if isinstance(held := inputs.labels, Held):
        counts = _within_limit(sum(each_range(session, n_rows, _STEP, _counted, held), Counter()))
    else:
        counts = count_classes(labels for _, labels in _blocks(inputs))
    found = sorted(counts)
    names = np.array(found, dtype=None if first.dtype.kind in "US" else first.dtype)
    codes = _encoded(session, inputs, partial(_codes, names), np.int16, warn=False)
    return _data(session, inputs, codes), Classes(names, np.array([counts[one] for one in found]))


def count_classes(blocks: Iterable[np.ndarray]) -> Counter:
    """Count the rows of each class, and check on the way that the labels are classes."""
    return _within_limit(class_counts(map(checked_classes, blocks)))


def _counted(first_row: int, labels: np.ndarray) -> Counter:
    return count_classes([labels])


def _codes(names: np.ndarray, labels: np.ndarray) -> np.ndarray:
    return np.searchsorted(names, labels).astype(np.int16)


def _encoded(session: Session, inputs: Input, function: Callable, dtype: type, warn: bool = True) -> Column:
    """A function of each label. If a cluster's workers hold the labels, it stays with them."""
    if isinstance(inputs.labels, Held):
        function(inputs.labels.take(np.zeros(1, np.int64)))  # which refuses a wrong type
        return inputs.labels.mapped(function, dtype)
    column = session.column("labels", inputs.source.n_rows, dtype)
    for start, labels in _blocks(inputs, warn):
        column.write(start, function(labels))
    return column


def _within_limit(counts: Counter | None) -> Counter:
    if counts is None or len(counts) > MAX_CLASSES:
        raise ValueError(f"y has more than {MAX_CLASSES:,} classes, the limit; for a numeric target use SVR")
    return counts


def stratum_sizes(estimator: Any, inputs: Input) -> Counter:
    """Their order decides which folds a seed gives."""
    return count_classes(np.sort(checked_classes(labels)) for labels in strata_of(estimator, inputs))


def strata_of(estimator: Any, inputs: Input) -> Iterator[np.ndarray]:
    """Each row's class, a block at a time. Unless every row has exactly one class, all rows form one stratum.

    So they do for an estimator that is no classifier.
    """
    read = inputs.labels if estimator is None or is_classifier(estimator) else None
    for start, stop in spans(inputs.source.n_rows, STRATA_STEP):
        labels = np.zeros(0) if read is None else read(start, stop)
        require_finite_labels(labels)
        yield labels.reshape(-1) if labels.size == stop - start else np.zeros(stop - start)


def groups_of(session: Session, inputs: Input) -> Column | None:
    """The keys of the rows that must share a fold, or None if every row is alone. A later copy is a fair test."""
    joins_copies = not inputs.are_groups_final and inputs.times is None
    return group_keys(session, inputs.source, inputs.groups, inputs.table if joins_copies else None)


def _data(session: Session, inputs: Input, y: Column) -> Data:
    groups = cache(lambda: groups_of(session, inputs))
    return Data(inputs.source, y, weight_column(session, inputs), groups, inputs.groups, inputs.times)


def with_stream_classes(session: Session, data: Data, found: Classes, names: np.ndarray) -> tuple[Data, Classes]:
    """Recode a chunk's labels from its own classes, `found`, to the sorted `names` of the whole stream's classes."""
    known = names.tolist()
    if unknown := [name for name in found.names.tolist() if name not in known]:
        raise ValueError(
            f"y has {unknown[0]!r}, which is not among the classes {known[:20]}; "
            "name all classes in the first call of partial_fit, with classes="
        )
    if len(names) < 2 and not found.is_multilabel:
        raise ValueError("the first call of partial_fit has only 1 class; name all of them, with classes=")
    places = np.searchsorted(names, found.names)
    dtype = np.dtype((np.int8, (len(names),)) if found.is_multilabel else np.int16)
    column = session.column("labels", data.source.n_rows, dtype)
    for labels in data.label_blocks():
        codes = np.zeros(len(labels.rows), dtype)
        if found.is_multilabel:
            codes[:, places] = labels.y
        else:
            codes[:] = places[labels.y]
        column.write(int(labels.rows[0]), codes)
    return replace(data, y=column), Classes(names, np.ones((len(names), *found.counts.shape[1:])))


def regression_data(
    session: Session, inputs: Input, scaling: Any = False, takes_logs: bool = False
) -> tuple[Data, tuple[float, float] | None]:
    """The data and its targets' scaling. `scaling` is that (mean, deviation), or says whether to find one."""
    data = _data(session, inputs, _encoded(session, inputs, real_values, np.float64))
    if takes_logs:
        list(each_range(session, data.source.n_rows, data.label_step, _require_positive, data.y, data.weight))
        data = _changed(data, _logarithms)
    if not scaling:
        return data, None
    mean, deviation = scaling if isinstance(scaling, tuple) else target_scaling(session, data)
    return _changed(data, partial(_standardised, mean, deviation)), (mean, deviation)


def _changed(data: Data, function: Callable[[np.ndarray], np.ndarray]) -> Data:
    if isinstance(targets := data.y, Held):
        return replace(data, y=targets.mapped(function, np.float64))
    assert targets is not None
    for start, stop in spans(len(targets), _STEP):
        targets.write(start, function(targets.read(start, stop)))
    return data


def _require_positive(first_row: int, y: np.ndarray, weights: np.ndarray | None) -> None:
    if len(bad := np.flatnonzero((y <= 0) & (weights is None or weights > 0))):
        row = first_row + bad[0] + 1
        raise ValueError(f"log_target needs targets above 0, but row {row:,} (counting from 1) has {y[bad[0]]:g}")


def _logarithms(y: np.ndarray) -> np.ndarray:
    return np.log(np.where(y > 0, y, 1))


def _standardised(mean: float, deviation: float, y: np.ndarray) -> np.ndarray:
    return (y - mean) / deviation


def target_scaling(session: Session, data: Data) -> tuple[float, float]:
    """The targets' weighted mean and standard deviation. That of equal targets counts as 1."""
    counted = (block.y[block.weight > 0] for block in data.label_blocks())
    origin = next(y[0] for y in counted if len(y))  # near the mean, so that little cancels
    moments = each_range(session, data.source.n_rows, data.label_step, partial(_moments, origin), data.y, data.weight)
    weight, first, second = np.sum(list(moments), axis=0)
    if not np.isfinite(second):
        raise ValueError("the targets' variance overflows float64; divide them by a constant first")
    return float(origin + first / weight), math.sqrt(max(second / weight - (first / weight) ** 2, 0)) or 1.0


def _moments(origin: float, first_row: int, y: np.ndarray, weights: np.ndarray | None) -> list[float]:
    y, weights = (y, np.ones(len(y))) if weights is None else (y[weights > 0], weights[weights > 0])
    return [weights @ (y - origin) ** power for power in range(3)]


def on_driver(session: Session, data: Data) -> Data:
    """With its labels in a column of this machine's, for a trainer that reads them again and again."""
    if not isinstance(data.y, Held):
        return data
    blocks = (labels.y for labels in data.label_blocks())
    return replace(data, y=workspace(session).collected(blocks, data.source.n_rows, data.y.dtype))


def real_values(labels: np.ndarray) -> np.ndarray:
    if isinstance(first := labels.item(0), str | bytes | complex):
        raise ValueError(f"regression needs real numbers for y, but it has {first!r}")
    require_finite_labels(numbers := labels.astype(np.float64))
    return numbers


def weights_between(inputs: Input, start: int, stop: int) -> np.ndarray:
    assert inputs.weights is not None
    weights = np.asarray(inputs.weights(start, stop), dtype=np.float64)
    if weights.ndim != 1:
        raise ValueError("sample_weight must have one number for each row")
    if len(bad := np.flatnonzero(~(np.isfinite(weights) & (weights >= 0)))):
        raise ValueError(f"sample_weight must be finite and >= 0, but row {start + bad[0]:,} has {weights[bad[0]]}")
    return weights


def require_weight(total: float) -> None:
    if total == 0:
        raise ValueError("sample_weight is zero for every row")


def _labels(inputs: Input) -> Reader:
    if inputs.labels is None:
        raise ValueError("This estimator requires y to be passed, but the target y is None and X has no labels")
    return inputs.labels


def _blocks(inputs: Input, warn: bool = True) -> Iterator[tuple[int, np.ndarray]]:
    """Blocks of labels, with their first rows. A block of long text labels makes the later blocks shorter."""
    start, n_rows, step = 0, inputs.source.n_rows, label_step(_labels(inputs)(0, 1).dtype)
    while start < n_rows:
        labels = as_column(_labels(inputs)(start, min(start + step, n_rows)), warn and start == 0)
        yield start, labels
        start, step = start + step, min(step, label_step(labels.dtype))


def checked_classes(labels: np.ndarray) -> np.ndarray:
    """scikit-learn's check is slow, so it gets only the label that is likeliest to fail it."""
    if labels.dtype.kind == "O":
        if 0 < len(others := [label for label in labels if not isinstance(label, str)]) < len(labels):
            raise ValueError(f"y mixes text with {others[0]!r}; every row needs a label, and all of one kind")
        require_classes(labels[:1])
    elif labels.dtype.kind == "c" or (labels.dtype.kind == "f" and not _are_whole(labels)):
        require_finite_labels(labels)
        require_classes(labels[[np.argmax(np.abs(labels - np.round(labels)))]])
    return labels


def _are_whole(labels: np.ndarray) -> bool:
    return bool(np.abs(labels).max() < 2.0**62 and (labels == np.round(labels)).all())


def _indicator_data(session: Session, inputs: Input, n_labels: int) -> tuple[Data, Classes]:
    n_rows = inputs.source.n_rows
    column, present = session.column("labels", n_rows, (np.int8, (n_labels,))), np.zeros(n_labels, np.int64)
    is_one_hot = n_labels > 1
    for start, stop in spans(n_rows, max(_STEP // n_labels, 1)):
        indicators = _labels(inputs)(start, stop)
        if not ((indicators == 0) | (indicators == 1)).all():
            raise ValueError(f"y has {n_labels} columns, so it must be a multi-label indicator matrix of 0 and 1")
        column.write(start, indicators.astype(np.int8))
        present += np.count_nonzero(indicators, axis=0)
        is_one_hot = is_one_hot and bool((np.count_nonzero(indicators, axis=1) == 1).all())
    if is_one_hot:
        warnings.warn(
            "y has exactly one 1 in each row, but a matrix stands for several labels, so some rows will be given none "
            "or two. For one class a row, pass y.argmax(axis=1), or open_dataset(..., one_hot=True) (--one-hot)",
            AdviceWarning,
            stacklevel=6,
        )
    names = np.arange(n_labels) if inputs.label_names is None else inputs.label_names
    classes = Classes(names, np.column_stack([n_rows - present, present]))
    return _data(session, inputs, column), classes


def weight_column(session: Session, inputs: Input) -> Column | None:
    if inputs.weights is None:
        return None
    column, total = session.column("weights", inputs.source.n_rows, np.float64), 0.0
    for start, stop in spans(inputs.source.n_rows, _STEP):
        column.write(start, weights := weights_between(inputs, start, stop))
        total += weights.sum()
    require_weight(total)
    return column
