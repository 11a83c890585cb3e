"""The folds of a cross-validation, and the stratified samples on which a search runs."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from itertools import starmap
from numbers import Integral
from typing import Any, NamedTuple, cast

import numpy as np

from streamsvm.budget import budget_bytes
from streamsvm.estimators.base import Predictor
from streamsvm.execution.memory_plan import PILOT_SHARE
from streamsvm.execution.session import Session
from streamsvm.execution.settings import seed_of
from streamsvm.fitting.inputs import Input, Reader
from streamsvm.fitting.targets import STRATA_STEP, count_classes, groups_of, strata_of, stratum_sizes
from streamsvm.passes.statistics import read_rows
from streamsvm.problems.folds import Blocks, assign_folds, assign_groups, permuted
from streamsvm.rows.mask import RowMask, read_at
from streamsvm.rows.source import MemoryRows, spans
from streamsvm.rows.view import View
from streamsvm.storage.datasets.groups import ONE_GROUP, Groups, rarity_ranks
from streamsvm.storage.datasets.timeline import Timeline
from streamsvm.storage.files.column import MemoryColumn
from streamsvm.storage.keys import Workspace

LEAST_CLASS_ROWS = 100


class Fold(NamedTuple):
    train: RowMask
    test: RowMask


def make_folds(estimator: Predictor, inputs: Input, folds: Any) -> list[Fold]:
    """The folds for `folds`, which is a number, a scikit-learn splitter, or pairs of training and test positions."""
    n_rows = inputs.source.n_rows
    if isinstance(folds, Integral) and 2 <= int(folds) <= n_rows:
        return (_stratified_folds if inputs.times is None else _forward_folds)(estimator, inputs, int(folds))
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


def with_groups(session: Session, inputs: Input) -> Input:
    """The input with the keys of the rows that must share a fold, which every subset of it then has too."""
    keys = groups_of(session, inputs)
    return replace(inputs, groups=None if keys is None else keys.read, are_groups_final=True)


def without_shared_groups(inputs: Input, folds: list[Fold]) -> list[Fold]:
    """Folds of rows in memory, without the test rows whose group is among the training rows."""
    if inputs.groups is None:
        return folds
    keys, kept = inputs.groups(0, inputs.source.n_rows), []
    for train, test in folds:
        rows = test.all()
        if len(rows := rows[(keys[rows] == 0) | ~np.isin(keys[rows], keys[train.all()])]):
            kept.append(Fold(train, _mask_of(rows, len(keys))))
    if not kept:
        raise ValueError("every held-out row has a copy or its id among the training rows; give folds of your own")
    return kept


def stratified_sample(estimator: Predictor, inputs: Input, stride: int) -> Input:
    """One row in `stride` of each class, and at least one. The sample for a multiple of `stride` lies within it."""
    return inputs if stride == 1 else subset(inputs, _sampled(estimator, inputs, stride, lambda strata: 1))


def drawn_sample(session: Session, estimator: Predictor, inputs: Input, size: int) -> Input:
    """A stratified sample of about that size, with enough of a rare class to score. It is read in if there is room."""
    stride, counts = -(-inputs.source.n_rows // size), stratum_sizes(estimator, inputs)
    names, least = sorted(counts), min(LEAST_CLASS_ROWS, size / len(counts) / 4)
    kept = np.array([least * stride / counts[name] for name in names])
    mask = _sampled(estimator, inputs, stride, lambda strata: kept[np.searchsorted(names, strata)])
    fits = len(mask) * inputs.source.row_bytes <= PILOT_SHARE * session.budget
    return loaded(session, inputs, mask.all()) if fits else subset(inputs, mask)


def _sampled(estimator: Predictor, inputs: Input, stride: int, kept: Callable[[np.ndarray], Any]) -> RowMask:
    """Of every `stride` rows of a class, as many as `kept` gives for it, rounded up."""
    blocks = assign_folds(strata_of(estimator, inputs), stride, {}, permuted, seed_of(estimator.random_state))
    pairs = zip(blocks, strata_of(estimator, inputs), strict=True)
    return RowMask(np.concatenate([numbers < kept(strata) for numbers, strata in pairs]))


def _stratified_folds(estimator: Predictor, inputs: Input, n_folds: int) -> list[Fold]:
    counts, seed = stratum_sizes(estimator, inputs), seed_of(estimator.random_state)
    if len(counts) == 2 and (rarest := counts.most_common()[-1])[1] == 1:
        raise ValueError(
            f"class {rarest[0]!r} has only one row, so the fold that holds it out would train on one class; "
            "cross-validation needs at least two rows of it"
        )
    if (numbers := _group_folds(estimator, inputs, n_folds, counts)) is None:
        numbers = np.concatenate(list(assign_folds(strata_of(estimator, inputs), n_folds, counts, permuted, seed)))
    folds = (Fold(RowMask(numbers != number), RowMask(numbers == number)) for number in range(n_folds))
    return [fold for fold in folds if len(fold.test)]  # there may be fewer groups than folds


def _forward_folds(estimator: Predictor, inputs: Input, n_folds: int) -> list[Fold]:
    """Each period but the first tests a model of all before it, if those rows have more than one class."""
    assert inputs.times is not None
    work, n_rows = Workspace(budget_bytes(estimator.memory), estimator.scratch), inputs.source.n_rows
    timeline = Timeline(work, inputs.times, n_rows, inputs.groups and work.read(inputs.groups, n_rows))
    splits = timeline.splits(np.arange(1, n_folds + 1) / (n_folds + 1), seed_of(estimator.random_state))
    least, folds = min(len(stratum_sizes(estimator, inputs)), 2), (Fold(*map(RowMask, masks)) for masks in splits)
    if not (kept := [fold for fold in folds if len(stratum_sizes(estimator, subset(inputs, fold.train))) >= least]):
        raise ValueError("all but the latest rows have one class, so no model of them can be tested on later ones")
    return kept


def _group_folds(estimator: Predictor, inputs: Input, n_folds: int, counts: Counter) -> np.ndarray | None:
    """Each row's fold, or None if no two rows belong together."""
    if inputs.groups is None:
        return None
    work, n_rows = Workspace(budget_bytes(estimator.memory), estimator.scratch), inputs.source.n_rows
    groups = Groups.of(work, [work.read(inputs.groups, n_rows)], rarity_ranks(strata_of(estimator, inputs), counts))
    if groups is None:
        return None

    def blocks() -> Blocks:
        return zip(starmap(np.arange, spans(n_rows, STRATA_STEP)), strata_of(estimator, inputs), strict=True)

    numbers = np.zeros(n_rows, np.min_scalar_type(n_folds))
    assign_groups(groups, blocks, n_folds, permuted, seed_of(estimator.random_state), MemoryColumn(numbers))
    if not numbers.any():
        raise ValueError(ONE_GROUP)
    for name in counts if len(counts) == 2 else ():
        if len({number for rows, strata in blocks() for number in np.unique(numbers[rows[strata == name]])}) == 1:
            raise ValueError(
                f"the rows of class {name!r} have one id or group, or are copies of one row, so the fold that "
                "holds them out would train on one class; cross-validation needs at least two different ones"
            )
    return numbers


def _mask_of(index: Any, n_rows: int) -> RowMask:
    rows, mask = np.asarray(index), np.zeros(n_rows, bool)
    if rows.ndim == 1 and rows.dtype.kind in "iu" and ((rows >= 0) & (rows < n_rows)).all():
        mask[rows] = True
    if not 0 < np.count_nonzero(mask) == rows.size:
        raise ValueError(f"each side of a fold must list some rows, once each, by positions from 0 to {n_rows - 1:,}")
    return RowMask(mask)


def subset(inputs: Input, mask: RowMask) -> Input:
    """A view of the masked rows. Nothing is read until it is needed."""
    readers: Any = {name: partial(_read_masked, read, mask) for name, read in readers_of(inputs).items()}
    return replace(inputs, source=View(inputs.source, cast(np.ndarray, mask)), **readers)


def readers_of(inputs: Input) -> dict[str, Reader]:
    """Those that it has, by the names of their fields."""
    return {name: read for name in ("labels", "weights", "groups", "times") if (read := vars(inputs)[name])}


def loaded(session: Session, inputs: Input, rows: np.ndarray) -> Input:
    """These rows, read into memory."""
    readers: Any = {name: MemoryColumn(read_at(read, rows)).read for name, read in readers_of(inputs).items()}
    return replace(inputs, source=MemoryRows(read_rows(session, inputs.source, rows)), **readers)


def _read_masked(read: Reader, mask: RowMask, start: int, stop: int) -> np.ndarray:
    return read_at(read, mask[slice(start, stop)])


@dataclass(frozen=True)
class Enrichment:
    """A search's samples keep more than their share of a rare class. Weights give each class its share back."""

    counts: Counter  # of each class in all the rows
    trained: Counter  # and in those of weight > 0

    @classmethod
    def of(cls, estimator: Any, inputs: Input, least_rows: int) -> "Enrichment | None":
        """None if even the smallest sample, of `least_rows`, has enough of every class without being given more."""
        if least_rows >= inputs.source.n_rows or len(counts := stratum_sizes(estimator, inputs)) < 2:
            return None
        if min(counts.values()) * least_rows >= LEAST_CLASS_ROWS * inputs.source.n_rows:
            return None
        if (weights := inputs.weights) is None:
            return cls(counts, counts)
        blocks = zip(strata_of(estimator, inputs), spans(inputs.source.n_rows, STRATA_STEP), strict=True)
        return cls(counts, count_classes(labels[weights(*span) > 0] for labels, span in blocks))

    def weights(self, sample: Input) -> Reader:
        """The class of which the sample has the least share keeps the weight 1."""
        labels, own = sample.labels, stratum_sizes(None, sample)
        assert labels is not None
        names = sorted(own)
        factors = np.array([self.counts[name] / own[name] for name in names])
        return lambda start, stop: factors[np.searchsorted(names, labels(start, stop).ravel())] / factors.max()

    def for_training(self, estimator: Any, sample: Input) -> Input:
        """The sample with its weights, so that its model leans to each class as one of all the rows would.

        The estimator's "balanced" weights become those of all the rows.
        """
        if estimator.class_weight == "balanced":
            mean = self.trained.total() / len(self.trained)
            estimator.class_weight = {name: mean / (self.trained[name] or 1) for name in self.counts}
        ours, given = self.weights(sample), sample.weights
        return replace(sample, weights=ours if given is None else lambda *span: ours(*span) * given(*span))
