"""Evaluate a fitted estimator on labelled rows."""

import warnings
from dataclasses import replace
from typing import Any

import numpy as np

from streamsvm.budget import budget_bytes
from streamsvm.evaluation.columns import column_at, column_starts, replaced
from streamsvm.evaluation.counting import evaluated, evaluated_by_workers
from streamsvm.evaluation.drift import moved_columns
from streamsvm.evaluation.holdout import recovered_split, twins_in
from streamsvm.evaluation.result import Evaluation
from streamsvm.evaluation.scoring import opened_to_score
from streamsvm.evaluation.verdicts import Verdicts
from streamsvm.execution.held import Held
from streamsvm.execution.memory_plan import PILOT_SHARE
from streamsvm.execution.settings import seed_of
from streamsvm.fitting.advice import FLAT
from streamsvm.fitting.fitted import require_predictor
from streamsvm.fitting.inputs import Input
from streamsvm.fitting.inspection import AdviceWarning
from streamsvm.rows.block import Block
from streamsvm.rows.mask import read_at
from streamsvm.rows.source import MemoryRows, rows_within
from streamsvm.storage.datasets.dataset import Dataset

_IMPORTANCE_ROWS = 5000
_MOST_COLUMNS, _REPEATS = 1000, 3
_USUAL_COVERAGE = 0.9


def evaluate(
    estimator: Any,
    X: Any,
    y: Any = None,
    *,
    positive: Any = None,
    threshold: float | None = None,
    importance: bool = False,
    holdout: float | None = None,
    coverage: float | None = None,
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
    holdout
        Score only those rows of the dataset `X` that were held out, as this share, from the estimator's training.
    coverage
        That of the intervals to score. By default it is 0.9 for a model that has them.
    """
    require_predictor(estimator)
    X, y = opened_to_score(fitted := estimator.fitted_, X, y)
    if holdout is not None:
        if not isinstance(X, Dataset) or y is not None:
            raise ValueError("holdout needs a table or a dataset with its own labels")
        X = recovered_split(fitted, X, holdout)[1]
    inputs, verdicts = fitted.aligned(X, y), Verdicts(fitted, positive, threshold)
    if coverage is not None:
        fitted.require_intervals(coverage)
    if inputs.labels is None:
        raise ValueError("evaluating needs y, or a dataset with labels")
    if importance and (n_columns := len(column_starts(fitted.model)) - 1) > _MOST_COLUMNS:
        raise ValueError(f"importance needs at most {_MOST_COLUMNS:,} columns; there are {n_columns:,}")
    coverage = None if fitted.model.errors is None else coverage or _USUAL_COVERAGE
    if isinstance(inputs.labels, Held):
        found = evaluated_by_workers(verdicts, inputs, coverage)
    else:
        found = evaluated(verdicts, inputs, twins_in(fitted, X, inputs), seeks_threshold=True, coverage=coverage)
    found = replace(found, drift=moved_columns(fitted, X, inputs.source))
    if unseen := (found.classes or [])[len(set(verdicts.classes)) :]:
        warnings.warn(f"the model has no class {unseen[0]!r}, so it gets all such rows wrong", stacklevel=2)
    _advise_if_constant(found, is_automatic=fitted.name.startswith("Auto"))
    return _with_importance(found, verdicts, inputs, seed_of(estimator.random_state)) if importance else found


def _advise_if_constant(found: Evaluation, is_automatic: bool) -> None:
    used = [one["class"] for one in found.by_class or [] if one["predicted"]]
    if len(used) == 1 and found.confusion is not None and found.scores["accuracy"] < 1:
        what, steps = repr(used[0]), ['class_weight="balanced" (--class-weight balanced)', "another threshold"]
    elif found._sample is not None and found._sample[1].std() < FLAT * found._sample[0].std():
        what, steps = "nearly the same value", [] if is_automatic else ["scale_target=True (--scale-target)"]
    else:
        return
    steps += ["columns that say more about the label"] if is_automatic else ["a larger C", "`streamsvm tune`"]
    warnings.warn(f"the model predicts {what} for every row; try {', or '.join(steps)}", AdviceWarning, stacklevel=3)


def _with_importance(found: Evaluation, verdicts: Verdicts, inputs: Input, seed: int) -> Evaluation:
    """Permutation importance (Breiman, 2001): how much a score falls when one column is shuffled among the rows."""
    assert inputs.labels is not None
    fitted, source = verdicts.fitted, inputs.source
    room = PILOT_SHARE * budget_bytes(fitted.resources.memory) / 2
    size = min(_IMPORTANCE_ROWS, rows_within(source, room), source.n_rows)
    rows = np.sort(np.random.default_rng(seed).choice(source.n_rows, size, replace=False))
    truth = read_at(inputs.labels, rows)
    is_ranked = found.threshold is not None and len(np.unique(truth)) > 1
    name = "roc_auc" if is_ranked else "r2" if found.classes is None else "accuracy"

    def score(block: Block) -> float:
        sample = replace(inputs, source=MemoryRows(block), labels=lambda start, stop: truth[start:stop])
        return evaluated(verdicts, sample).scores[name]

    block, random, losses = source.take(rows), np.random.default_rng(seed), []
    whole = score(block)
    for column, features in (column_at(fitted.model, at) for at in range(len(column_starts(fitted.model)) - 1)):
        shuffled = (block[:, features][random.permutation(size)] for _ in range(_REPEATS))
        own = [whole - score(replaced(block, features, values)) for values in shuffled]
        losses.append({"column": column.name, "importance": float(np.mean(own)), "deviation": float(np.std(own))})
    return replace(found, importance=sorted(losses, key=lambda one: -one["importance"]), importance_score=name)
