"""One pass over the rows that fills an evaluation's tallies, on this machine or on a cluster's workers."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from streamsvm.budget import budget_bytes
from streamsvm.evaluation.curves import THRESHOLD_ROW, Thresholds, threshold_rows
from streamsvm.evaluation.holdout import Twins, twin_counts, twin_figures, twins_of_stretch
from streamsvm.evaluation.result import Evaluation
from streamsvm.evaluation.scoring import KnownLabels, comparable
from streamsvm.evaluation.tallies import ClassTally, RegressionTally
from streamsvm.evaluation.verdicts import Verdicts
from streamsvm.execution.memory_plan import CURVE_POINT_BYTES
from streamsvm.execution.ranges import each_range
from streamsvm.execution.session import Session
from streamsvm.fitting.fitted import Fitted
from streamsvm.fitting.inputs import Input
from streamsvm.fitting.sklearn_checks import require_finite_labels
from streamsvm.fitting.stretches import on_stretches, without_named_rows
from streamsvm.storage.files.column import Column, MemoryColumn
from streamsvm.storage.keys import STEP, Workspace, blocks_of

_MOST_POINTS = 1 << 20
_MOST_SENT_POINTS = 1 << 18  # by all of a cluster's workers together


class _Whole(NamedTuple):
    """Of all the rows that are evaluated."""

    n_rows: int
    most_points: int  # of the curves
    coverage: float | None


def evaluated(
    verdicts: Verdicts,
    inputs: Input,
    twins: Twins | None = None,
    seeks_threshold: bool = False,
    coverage: float | None = None,
) -> Evaluation:
    resources, n_rows = verdicts.fitted.resources, inputs.source.n_rows
    budget, rows, thresholds = budget_bytes(resources.memory), None, None
    if seeks_threshold and _has_threshold(verdicts):
        rows = Workspace(budget, resources.scratch).column(n_rows, THRESHOLD_ROW)
        each = partial(_each_block, rows)
        thresholds = Thresholds(each, 1, verdicts.has_probabilities)
    tallies = _tallied(verdicts, inputs, twins, rows, _Whole(n_rows, most := _most_points(budget), coverage))
    return _concluded(verdicts, tallies, twin_counts(twins), thresholds, most)


def evaluated_by_workers(verdicts: Verdicts, inputs: Input, coverage: float | None) -> Evaluation:
    fitted, n_rows = verdicts.fitted, inputs.source.n_rows
    with Session(fitted.resources) as session:
        whole = _Whole(n_rows, min(_most_points(session.budget), _MOST_SENT_POINTS), coverage)
        positive = None if verdicts.positive is None else verdicts.classes[verdicts.positive]
        task, counts = partial(_of_stretch, positive, verdicts.threshold, whole), twin_counts(None)
        stretches, tallies = (
            on_stretches(session, without_named_rows(fitted), inputs, task),
            _tallies(verdicts, whole, 0, n_rows),
        )
        for own_tallies, own_counts in stretches.taken():
            counts += own_counts
            for tally, own in zip(tallies, own_tallies, strict=True):
                tally.join(own)
        rows = stretches.held(THRESHOLD_ROW)
        thresholds = Thresholds(
            lambda function: each_range(session, n_rows, STEP, function, rows),
            whole.most_points / n_rows,
            verdicts.has_probabilities,
        )
        return _concluded(
            verdicts, tallies, counts, thresholds if _has_threshold(verdicts) else None, whole.most_points
        )


def _of_stretch(
    positive: Any, threshold: float | None, whole: _Whole, fitted: Fitted, inputs: Input, first_row: int
) -> tuple:
    verdicts, twins = Verdicts(fitted, positive, threshold), twins_of_stretch(fitted, inputs)
    rows = MemoryColumn(np.zeros(inputs.source.n_rows, THRESHOLD_ROW)) if _has_threshold(verdicts) else None
    return (_tallied(verdicts, inputs, twins, rows, whole, first_row), twin_counts(twins)), rows and rows.array


def _each_block(rows: Column, function: Any) -> Iterator[Any]:
    return (function(0, block) for block in blocks_of(rows))


def _most_points(budget: int) -> int:
    return min(budget // CURVE_POINT_BYTES, _MOST_POINTS)


def _has_threshold(verdicts: Verdicts) -> bool:
    return verdicts.model.scheme not in ("regression", "multilabel") and len(np.unique(verdicts.classes)) == 2


def _tallies(verdicts: Verdicts, whole: _Whole, first_row: int, n_rows: int) -> list[Any]:
    """Of some rows, and of those among them that have no twin."""
    scheme, classes = verdicts.model.scheme, np.unique(verdicts.classes)  # a model of one class has it twice
    if scheme == "regression":
        return [RegressionTally(whole.n_rows, whole.coverage, first_row) for _ in range(2)]
    return [ClassTally(classes, scheme == "multilabel", whole.most_points * n_rows // whole.n_rows) for _ in range(2)]


def _tallied(
    verdicts: Verdicts, inputs: Input, twins: Twins | None, rows: Column | None, whole: _Whole, first_row: int = 0
) -> list[Any]:
    """It fills `rows` with the `threshold_rows`."""
    tallies, done = _tallies(verdicts, whole, first_row, inputs.source.n_rows), 0
    for block in _blocks(verdicts, inputs, whole.coverage):
        start, done = done, done + len(truth := block[0])
        tallies[0].add(*block)
        if twins is not None and (is_new := twins.is_new.read(start, done)).any():
            tallies[1].add(*(None if part is None else part[is_new] for part in block))
        if rows is not None:
            is_true = truth[:, None] == np.unique(verdicts.classes)
            rows.write(start, threshold_rows(block[2] if block[3] is None else block[3], is_true))
    return tallies


def _concluded(
    verdicts: Verdicts, tallies: list[Any], counts: np.ndarray, thresholds: Thresholds | None, most_points: int
) -> Evaluation:
    found = tallies[0].result(verdicts.positive)
    position = None if found.positive is None else found.classes.index(found.positive)
    if thresholds is not None and position is not None and found.positive in found._curves:
        found = replace(found, threshold=thresholds.best(position, found._curves[found.positive], most_points))
    if figures := twin_figures(counts):
        scores = tallies[1].result(position).scores if figures["share"] < 1 else None
        found = replace(found, twins=figures | {"scores_without": scores})
    return found


def _blocks(verdicts: Verdicts, inputs: Input, coverage: float | None) -> Iterator[tuple]:
    """The arguments of a tally's `add`, for each block of rows."""
    fitted, model, done = verdicts.fitted, verdicts.model, 0
    assert inputs.labels is not None
    if model.scheme == "regression":
        blocks: Any = zip(fitted.predictions(inputs)) if coverage is None else fitted.intervals(inputs, coverage)
        for predicted, *intervals in blocks:
            truth = inputs.labels(done, done := done + len(predicted))
            yield *comparable(fitted, predicted, truth, None)[::-1], *intervals
        return
    known = KnownLabels(model)
    for predicted, scores, chances in verdicts.aligned_blocks(inputs):
        require_finite_labels(truth := inputs.labels(done, done := done + len(predicted)))
        known.require_same_case(truth)
        truth = comparable(fitted, predicted, truth, inputs.label_names)[1]
        if inputs.label_names is not None and model.scheme == "multilabel":  # only the model's labels are scored
            truth = truth[:, np.isin(np.union1d(verdicts.classes, inputs.label_names), verdicts.classes)]
        is_voted = chances is not None and model.scheme == "ovo"  # votes are too coarse to rank rows by
        yield truth, predicted, chances if is_voted else scores, chances
