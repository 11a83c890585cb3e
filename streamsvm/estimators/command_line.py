"""What the command line needs from an estimator beyond its public methods.

Most of it is for printing what LIBSVM's programs print, which scikit-learn's interface has no place for.
"""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from streamsvm.estimators.inputs import read_input
from streamsvm.estimators.predicting import Predictor
from streamsvm.estimators.preparing import prepared
from streamsvm.execution.session import Session
from streamsvm.model.model import single_class_model
from streamsvm.model.table import TableColumn, TableEncoding
from streamsvm.storage.datasets.dataset import Dataset
from streamsvm.training.forecast import Forecast


def require_valid_parameters(estimator: Predictor) -> None:
    """Raise now the error that `fit` would raise only after the data has been converted."""
    estimator._check_parameters()


def set_class_order(estimator: Predictor, classes: list) -> None:
    """Break tied votes, and list probabilities, in the order in which the `classes` first appear, as LIBSVM does."""
    model = estimator._fitted()
    if model.classes is not None and model.scheme in ("binary", "ovo"):
        order = np.searchsorted(model.classes, [1, -1] if classes == [-1, 1] else classes)  # LIBSVM puts +1 first
        estimator._adopt(replace(model, class_order=order))


def fit_single_class(estimator: Predictor, data: Dataset) -> None:
    """As `svm-train` does with one class, where `fit` refuses as scikit-learn's does."""
    kernel = estimator._kernel().fitted(1 / max(data.n_features, 1), None)
    model = single_class_model(np.asarray(data.labels(0, 1)), kernel, data.n_features + kernel.is_precomputed)
    origin: dict[str, Any] = {"first_index": data.first_index, "feature_names": data.feature_names, "table": data.table}
    estimator._adopt(replace(model, report=model.report.changed(rows=data.n_rows), **origin))


def table_for(estimator: Predictor, name: str, is_table: bool) -> TableEncoding | None:
    """How to encode the data of that name for this model. One that was fitted to a frame takes its columns."""
    model = estimator._fitted()
    if model.table is not None or not is_table:
        return model.table
    if model.feature_names is None:
        raise ValueError(
            f"{name} is a table, but the model's features have no names, so no column can be matched to them"
        )
    return TableEncoding(tuple(TableColumn(str(one), "number", math.nan) for one in model.feature_names))


def rough_forecast(estimator: Any, data: Dataset) -> Forecast:
    """Of a kernel machine's fit, from some seconds of pilot fits."""
    with Session(estimator._resources()) as session:
        inputs = prepared(estimator, session, read_input(estimator, estimator._kernel(), data))
        return estimator._rough_forecast(session, estimator._formulate(session, inputs))


def for_update(estimator: Any) -> Any:
    """A loaded estimator, set to train again with the parameters that it has, from its last fit if it can."""
    model = estimator._fitted()
    if model.report.strategy == "libsvm":
        raise ValueError("--update needs a model in our format (.h5); LIBSVM's does not record its parameters")
    if getattr(estimator, "_learns", bool)():
        estimator.set_params(kernel=estimator.kernel_, gamma="scale")
    can_start = model.support is not None and getattr(estimator, "multi_class", None) != "weston_watkins"
    estimator._is_update = True
    return estimator.set_params(warm_start=can_start)


def ordered_classes(estimator: Predictor) -> np.ndarray | None:
    """The classes in LIBSVM's order. None unless the estimator is a classifier."""
    model = estimator._fitted()
    return None if model.classes is None else model.classes[model.label_order]


def laplace_scale(estimator: Predictor) -> float | None:
    """The scale of the Laplace distribution of a regression's errors, if `probability=True` has fitted one."""
    return estimator._fitted().in_target_units().noise


def has_probabilities(estimator: Predictor) -> bool:
    return "predict_proba" in estimator._answers()


def probability_blocks(estimator: Predictor, X: Any) -> Iterator[tuple[np.ndarray, ...]]:
    """Predictions and probabilities as `svm-predict -b 1` gives them: a classifier predicts the likeliest class."""
    model = estimator._fitted()
    if (classes := ordered_classes(estimator)) is None or model.scheme == "multilabel":
        return estimator.predict_blocks(X, ["predict", "predict_proba"])
    ordered = (block[:, model.label_order] for block in estimator.predict_blocks(X, "predict_proba"))
    return ((classes[block.argmax(axis=1)], block) for block in ordered)
