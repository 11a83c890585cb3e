"""How held-out predictions are scored. A greater score is always better."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from sklearn import metrics
from sklearn.base import is_regressor

from streamsvm.estimators.inputs import Input
from streamsvm.estimators.inspection import AdviceWarning
from streamsvm.estimators.parameters import described
from streamsvm.estimators.scoring import Accuracy, Errors
from streamsvm.estimators.targets import count_classes
from streamsvm.estimators.verdicts import position_of
from streamsvm.problems.labels import LABEL_STEP
from streamsvm.rows.source import spans


@dataclass(frozen=True)
class Metric:
    name: str
    function: Callable[..., Any]
    on_decisions: bool = False  # it takes decision values rather than predictions
    is_score: bool = False  # it is what an estimator's own `score` gives
    is_supplied: bool = False  # it is a function of the user's
    is_scorer: bool = False  # it is one of scikit-learn's, which takes (estimator, rows, true)
    needs_probabilities: bool = False

    def __call__(self, truth: np.ndarray, outputs: np.ndarray) -> float:
        return float(self.function(truth[:, 0] if truth.shape[1:] == (1,) else truth, outputs))


def _estimator_score(score: type[Accuracy | Errors], truth: np.ndarray, predicted: np.ndarray) -> float:
    return score().add(predicted, truth).value


def _of_one_class(score: Callable[..., float], positive: Any, truth: np.ndarray, predicted: np.ndarray) -> float:
    is_true, is_predicted = truth == positive, predicted == positive
    return score(is_true, is_predicted, zero_division=0.0) if is_true.any() or is_predicted.any() else np.nan


def _average_precision(positive: Any, sign: int, truth: np.ndarray, decisions: np.ndarray) -> float:
    is_true = truth == positive
    return metrics.average_precision_score(is_true, sign * decisions.ravel()) if is_true.any() else np.nan


def _roc_auc(truth: np.ndarray, decisions: np.ndarray) -> float:
    if truth.ndim == 1 and decisions.size > len(truth):
        raise ValueError('metric="roc_auc" needs two classes, or multi-label data')
    return metrics.roc_auc_score(truth, decisions.reshape(truth.shape))


def _negated(loss: Callable[..., float], truth: np.ndarray, predicted: np.ndarray) -> float:
    return -loss(truth, predicted)


_FOR_LABELS = (
    Metric("accuracy", partial(_estimator_score, Accuracy), is_score=True),
    Metric("balanced_accuracy", metrics.balanced_accuracy_score),
    Metric("f1_macro", partial(metrics.f1_score, average="macro")),
    Metric("matthews_corrcoef", metrics.matthews_corrcoef),
    Metric("roc_auc", _roc_auc, on_decisions=True),
)
_FOR_ONE_CLASS = {"f1": metrics.f1_score, "precision": metrics.precision_score, "recall": metrics.recall_score}
_FOR_VALUES = (
    Metric("r2", partial(_estimator_score, Errors), is_score=True),
    Metric("neg_mean_squared_error", partial(_negated, metrics.mean_squared_error)),
    Metric("neg_mean_absolute_error", partial(_negated, metrics.mean_absolute_error)),
)


def metric_of(estimator: Any, metric: Any, positive: Any, inputs: Input) -> Metric:
    """For a name, a scorer, a function of (true, predicted), or None, which stands for accuracy or R²."""
    if metric in (*_FOR_ONE_CLASS, "average_precision") and not is_regressor(estimator):
        return _for_positive_class(metric, positive, inputs)
    if positive is not None and metric != "roc_auc":  # which is the same for either class
        raise ValueError(
            f'positive applies to the metrics "f1", "precision", "recall" and "average_precision"; got {metric!r}'
        )
    if hasattr(metric, "set_score_request"):
        return _of_scorer(estimator, repr(metric), metric)
    if callable(metric):
        return Metric(described(metric), metric, is_supplied=True)
    choices = _FOR_VALUES if is_regressor(estimator) else _FOR_LABELS
    for choice in choices:
        if metric in (None, choice.name):
            return choice
    if metric in metrics.get_scorer_names():
        is_for_values = metrics.get_scorer(metric)._score_func.__module__.endswith("_regression")
        if is_for_values == is_regressor(estimator):
            return _of_scorer(estimator, metric, metrics.get_scorer(metric))
    names = ", ".join(f'"{choice.name}"' for choice in choices)
    raise ValueError(
        f"metric for {type(estimator).__name__} must be {names}, another of scikit-learn's scorers for it, or a "
        f"function; got {metric!r}"
    )


def _of_scorer(estimator: Any, name: str, scorer: Any) -> Metric:
    needs_probabilities = getattr(scorer, "_response_method", None) in ("predict_proba", ("predict_proba",))
    if needs_probabilities and is_regressor(estimator):
        raise ValueError(f"the metric {name} needs probabilities of classes, which {type(estimator).__name__} lacks")
    return Metric(name, scorer, is_scorer=True, needs_probabilities=needs_probabilities)


def _for_positive_class(name: str, positive: Any, inputs: Input) -> Metric:
    """By default, that is the class that sorts last."""
    assert inputs.labels is not None
    blocks = (inputs.labels(*span) for span in spans(inputs.source.n_rows, LABEL_STEP))
    counts = count_classes(block.ravel() for block in blocks) if inputs.labels(0, 1).size == 1 else {}
    if len(classes := sorted(counts)) != 2:
        raise ValueError(f'metric="{name}" needs two classes; for more, use one such as "f1_macro"')
    place = 1 if positive is None else position_of(positive, classes)
    if positive is None and counts[classes[1]] > 2 * counts[classes[0]]:
        warnings.warn(
            f'metric="{name}" scores the class {classes[1]!r}, which most rows have, so it is high even for a '
            f"model that never finds {classes[0]!r}. To score that one, give positive={classes[0]!r} (--positive)",
            AdviceWarning,
            stacklevel=4,
        )
    title = name if place else f"{name} of {classes[0]}"
    if name == "average_precision":
        return Metric(title, partial(_average_precision, classes[place], 2 * place - 1), on_decisions=True)
    return Metric(title, partial(_of_one_class, _FOR_ONE_CLASS[name], classes[place]))
