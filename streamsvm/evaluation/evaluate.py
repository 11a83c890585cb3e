"""Evaluate a fitted estimator on labelled rows."""

import warnings
from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.utils import assert_all_finite

from streamsvm.budget import budget_bytes
from streamsvm.estimators.advice import FLAT
from streamsvm.estimators.inputs import Input
from streamsvm.estimators.inspection import AdviceWarning
from streamsvm.estimators.parameters import seed_of
from streamsvm.estimators.predicting import Predictor, require_predictor
from streamsvm.estimators.scoring import comparable
from streamsvm.estimators.verdicts import Verdicts
from streamsvm.evaluation.importance import columns_of, importance_of
from streamsvm.evaluation.result import Evaluation
from streamsvm.evaluation.tallies import ClassTally, RegressionTally
from streamsvm.execution.memory_plan import CURVE_POINT_BYTES, PILOT_SHARE
from streamsvm.rows.block import Block
from streamsvm.rows.mask import read_at
from streamsvm.rows.source import MemoryRows, rows_within

_IMPORTANCE_ROWS, _MOST_POINTS = 5000, 1 << 20


def evaluate(
    estimator: Predictor,
    X: Any,
    y: Any = None,
    *,
    positive: Any = None,
    threshold: float | None = None,
    importance: bool = False,
) -> Evaluation:
    """Score a fitted `estimator` on the rows `X`, in one pass within its memory budget. Every row counts alike.

    Parameters
    ----------
    X, y
        As for the estimator's `score`.
    positive
        Of two classes, the one that precision, recall and the threshold are about. By default it is the one that
        sorts last, unless the other has under a third of the rows.
    threshold
        Predict `positive` where its probability reaches this, or in a model without probabilities its decision value.
    importance
        Whether to measure each column's permutation importance too, on a sample of 5,000 rows.
    """
    require_predictor(estimator)
    inputs, verdicts = estimator._aligned_input(X, y), Verdicts(estimator, positive, threshold)
    if inputs.labels is None:
        raise ValueError("evaluating needs y, or a dataset with labels")
    columns = columns_of(estimator._fitted()) if importance else []
    found = _evaluated(verdicts, inputs)
    used = [one["class"] for one in found.by_class or [] if one["predicted"]]
    if len(used) == 1 and found.confusion is not None and found.scores["accuracy"] < 1:
        advice = 'a larger C, class_weight="balanced" (--class-weight balanced), another threshold, or `streamsvm tune`'
        warnings.warn(f"the model predicts {used[0]!r} for every row; try {advice}", AdviceWarning, stacklevel=2)
    if found._sample is not None and found._sample[1].std() < FLAT * found._sample[0].std():
        advice = "scale_target=True (--scale-target), a larger C, or `streamsvm tune`"
        warnings.warn(
            f"the model predicts nearly the same value for every row; try {advice}", AdviceWarning, stacklevel=2
        )
    if found.threshold is not None:
        found = replace(
            found, threshold=found.threshold | verdicts.threshold_for(found.positive, found.threshold["value"])
        )
    return _with_importance(found, verdicts, inputs, columns) if importance else found


def _evaluated(verdicts: Verdicts, inputs: Input) -> Evaluation:
    estimator, model, done = verdicts.estimator, verdicts.model, 0
    assert inputs.labels is not None
    if model.scheme == "regression":
        errors = RegressionTally(inputs.source.n_rows)
        for predicted in estimator._predictions(inputs):
            errors.add(
                *comparable(estimator, predicted, inputs.labels(done, done := done + len(predicted)), None)[::-1]
            )
        return errors.result()
    most_points = min(budget_bytes(estimator.memory) // CURVE_POINT_BYTES, _MOST_POINTS)
    tally = ClassTally(verdicts.classes, model.scheme == "multilabel", most_points)
    for predicted, scores, chances in verdicts.blocks(inputs):
        assert_all_finite(truth := inputs.labels(done, done := done + len(predicted)), input_name="y")
        truth = comparable(estimator, predicted, truth, inputs.label_names)[1]
        if inputs.label_names is not None and model.scheme == "multilabel":  # only the model's labels are scored
            truth = truth[:, np.isin(np.union1d(verdicts.classes, inputs.label_names), verdicts.classes)]
        is_voted = chances is not None and model.scheme == "ovo"  # votes are too coarse to rank rows by
        tally.add(truth, predicted, chances if is_voted else scores, chances)  # type: ignore[arg-type]
    return tally.result(verdicts.positive)


def _with_importance(found: Evaluation, verdicts: Verdicts, inputs: Input, columns: list) -> Evaluation:
    assert inputs.labels is not None
    estimator, source = verdicts.estimator, inputs.source
    room, seed = PILOT_SHARE * budget_bytes(estimator.memory) / 2, seed_of(estimator.random_state)
    size = min(_IMPORTANCE_ROWS, rows_within(source, room), source.n_rows)
    rows = np.sort(np.random.default_rng(seed).choice(source.n_rows, size, replace=False))
    truth = read_at(inputs.labels, rows)
    is_ranked = found.threshold is not None and len(np.unique(truth)) > 1
    name = "roc_auc" if is_ranked else "r2" if found.classes is None else "accuracy"

    def score(block: Block) -> float:
        sample = replace(inputs, source=MemoryRows(block), labels=lambda start, stop: truth[start:stop])
        with warnings.catch_warnings(action="ignore"):
            return _evaluated(verdicts, sample).scores[name]

    return replace(found, importance=importance_of(columns, source.take(rows), score, seed), importance_score=name)
