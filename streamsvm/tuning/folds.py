"""The folds of a cross-validation, and stratified samples of them."""

from collections.abc import Iterator, Mapping
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import is_classifier
from sklearn.utils import assert_all_finite

from streamsvm.estimators.inputs import Input
from streamsvm.estimators.parameters import seed_of
from streamsvm.estimators.predicting import Predictor
from streamsvm.estimators.targets import count_classes
from streamsvm.execution.memory_plan import PILOT_SHARE
from streamsvm.execution.session import Session
from streamsvm.problems.folds import assign_folds, permuted
from streamsvm.rows.mask import RowMask
from streamsvm.rows.source import spans
from streamsvm.tuning.subsets import loaded, subset

_STEP = 1 << 16  # labels in a block; the shuffle works within blocks, so a search file's folds depend on it
_LEAST_CLASS_ROWS = 100


class Fold(NamedTuple):
    train: RowMask
    test: RowMask


def make_folds(estimator: Predictor, inputs: Input, folds: Any) -> list[Fold]:
    """The folds for `folds`, which is a number, a scikit-learn splitter, or pairs of training and test positions."""
    n_rows = inputs.source.n_rows
    if isinstance(folds, Integral) and 2 <= int(folds) <= n_rows:
        return _stratified_folds(estimator, inputs, int(folds))
    if hasattr(folds, "get_n_splits"):
        folds = folds.split(np.empty((n_rows, 0)), inputs.labels and inputs.labels(0, n_rows))
    iterable = hasattr(folds, "__iter__") and not isinstance(folds, str)
    listed = [Fold(_mask_of(train, n_rows), _mask_of(test, n_rows)) for train, test in folds] if iterable else []
    if not listed:
        raise ValueError(
            f"folds must be a whole number from 2 to the number of rows ({n_rows:,}), a scikit-learn splitter, "
            f"or (train, test) pairs of row positions; got {folds!r}"
        )
    return listed


def stratified_sample(estimator: Predictor, inputs: Input, stride: int) -> Input:
    """One row in `stride` of each class, and at least one. The sample for a multiple of `stride` lies within it."""
    return inputs if stride == 1 else subset(inputs, RowMask(_fold_numbers(estimator, inputs, stride, {}) == 0))


def drawn_sample(session: Session, estimator: Predictor, inputs: Input, size: int) -> Input:
    """A stratified sample of about that size, with enough of a rare class to score. It is read in if there is room."""
    stride, counts = -(-inputs.source.n_rows // size), count_classes(_strata(estimator, inputs))
    names, least = sorted(counts), min(_LEAST_CLASS_ROWS, size / len(counts) / 4)
    kept = np.array([least * stride / counts[name] for name in names])
    blocks = assign_folds(_strata(estimator, inputs), stride, {}, permuted, seed_of(estimator.random_state))
    marks = (
        own < kept[np.searchsorted(names, strata)]
        for own, strata in zip(blocks, _strata(estimator, inputs), strict=True)
    )
    rows = np.flatnonzero(np.concatenate(list(marks)))
    if len(rows) * inputs.source.row_bytes <= PILOT_SHARE * session.budget:
        return loaded(session, inputs, rows)
    return subset(inputs, _mask_of(rows, inputs.source.n_rows))


def _stratified_folds(estimator: Predictor, inputs: Input, n_folds: int) -> list[Fold]:
    counts = count_classes(_strata(estimator, inputs))
    if len(counts) == 2 and (rarest := counts.most_common()[-1])[1] == 1:
        raise ValueError(
            f"class {rarest[0]!r} has only one row, so the fold that holds it out would train on one class; "
            "cross-validation needs at least two rows of it"
        )
    numbers = _fold_numbers(estimator, inputs, n_folds, counts)
    return [Fold(RowMask(numbers != number), RowMask(numbers == number)) for number in range(n_folds)]


def _fold_numbers(estimator: Predictor, inputs: Input, n_folds: int, counts: Mapping[Any, int]) -> np.ndarray:
    blocks = assign_folds(_strata(estimator, inputs), n_folds, counts, permuted, seed_of(estimator.random_state))
    return np.concatenate(list(blocks))


def _strata(estimator: Predictor, inputs: Input) -> Iterator[np.ndarray]:
    """Each row's class, a block at a time. Unless every row has exactly one class, all rows form one stratum."""
    for start, stop in spans(inputs.source.n_rows, _STEP):
        labels = inputs.labels(start, stop) if inputs.labels and is_classifier(estimator) else np.zeros(0)
        assert_all_finite(labels, input_name="y")
        yield labels.reshape(-1) if labels.size == stop - start else np.zeros(stop - start)


def _mask_of(index: Any, n_rows: int) -> RowMask:
    rows, mask = np.asarray(index), np.zeros(n_rows, bool)
    if rows.ndim == 1 and rows.dtype.kind in "iu" and ((rows >= 0) & (rows < n_rows)).all():
        mask[rows] = True
    if not 0 < np.count_nonzero(mask) == rows.size:
        raise ValueError(f"each side of a fold must list some rows, once each, by positions from 0 to {n_rows - 1:,}")
    return RowMask(mask)
