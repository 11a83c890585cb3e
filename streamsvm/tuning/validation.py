"""Cross-validation."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from streamsvm.estimators.base import Predictor, continued_model, read_for, recipe_of, trial_copy
from streamsvm.execution.session import Session
from streamsvm.fitting.fitted import require_predictor
from streamsvm.fitting.inputs import Input
from streamsvm.fitting.preparing import in_order_of_gammas
from streamsvm.tuning.folds import make_folds, subset, with_groups


def held_out_predictions(estimator: Predictor, X: Any, y: Any = None, *, folds: Any = 5) -> np.ndarray:
    """For each row, in order, the prediction of a copy of `estimator` that was trained without that row's fold.

    `X` and `y` are as for its `fit`. `folds` is a number of folds (shuffled by the estimator's `random_state`, and
    stratified for a classifier, with the rows of one group or id in one fold), a scikit-learn splitter, or
    (train, test) pairs of row positions. If the rows have times, each fold tests a model of earlier rows, and the
    result is a masked array, in which the rows that no fold tests are masked.
    """
    return predict_held_out(estimator, checked_input(estimator, X, y), folds, lambda model, rows: model.predict(rows))


def predict_held_out(
    estimator: Predictor, inputs: Input, folds: Any, predict: Callable[[Any, Input], np.ndarray]
) -> np.ndarray:
    """Like `held_out_predictions`, but `predict(model, rows)` makes each fold's predictions."""
    with Session(recipe_of(estimator).resources.unlimited()) as session:
        inputs = with_groups(session, inputs)
    splits, n_rows = make_folds(estimator, inputs, folds), inputs.source.n_rows
    held_out = np.bitwise_or.reduce([fold.test.bits for fold in splits])
    n_tested, is_forward = np.bitwise_count(held_out).sum(), inputs.times is not None
    if sum(len(fold.test) for fold in splits) != n_tested or (n_tested < n_rows and not is_forward):
        raise ValueError("folds must hold out every row exactly once, to give one prediction for each")
    parts = [predict(trial_copy(estimator).fit(subset(inputs, train)), subset(inputs, test)) for train, test in splits]
    empty: Any = np.ma.masked_all if is_forward else np.empty
    predictions = empty((n_rows, *parts[0].shape[1:]), np.result_type(*{part.dtype for part in parts}))
    for fold, predicted in zip(splits, parts, strict=True):
        predictions[fold.test.all()] = predicted
    return predictions


def checked_input(estimator: Predictor, X: Any, y: Any, sample_weight: Any = None) -> Input:
    """The input, in a form that can be split into folds."""
    require_predictor(estimator)
    recipe, _, inputs = read_for(estimator, X, y, sample_weight)
    inputs = in_order_of_gammas(recipe.kernel, inputs, continued_model(estimator))
    # A Gram matrix's rows carry their numbers, as in LIBSVM's files, so a fold of them need not be square.
    return replace(inputs, first_index=0) if recipe.kernel.kernel.is_precomputed else inputs
