"""How held-out predictions are scored. A greater score is always better."""

import re
import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from inspect import signature
from typing import Any

import numpy as np
from sklearn import metrics
from sklearn.base import is_regressor

from streamsvm.estimators.parameters import described
from streamsvm.evaluation.scoring import Accuracy, Errors
from streamsvm.evaluation.verdicts import position_of
from streamsvm.execution.settings import Resources
from streamsvm.fitting.fitted import Answer, Fitted
from streamsvm.fitting.inputs import Input
from streamsvm.fitting.inspection import AdviceWarning
from streamsvm.fitting.targets import stratum_sizes
from streamsvm.model.model import Model
from streamsvm.rows.source import MemoryRows

_MOST_REPEATED = 1 << 17


@dataclass(frozen=True)
class Metric:
    name: str
    function: Callable[..., Any]
    on_decisions: bool = False  # it takes decision values rather than predictions
    is_score: bool = False  # it is what an estimator's own `score` gives
    is_supplied: bool = False  # it is a function of the user's
    is_scorer: bool = False  # it is one of scikit-learn's, which takes (estimator, rows, true)
    needs_probabilities: bool = False
    takes_weights: bool = True  # as `sample_weight`

    def __call__(self, truth: np.ndarray, outputs: np.ndarray, weights: np.ndarray | None = None) -> float:
        truth = truth[:, 0] if truth.shape[1:] == (1,) else truth
        if weights is None:
            return float(self.function(truth, outputs))
        if self.takes_weights:
            return float(self.function(truth, outputs, sample_weight=weights))
        return float(self.function(truth[rows := _repeated(weights)], outputs[rows]))

    def of_outputs(self, like: Any, model: Model, outputs: np.ndarray, truth: np.ndarray, weights: Any) -> float:
        """From a model's [row, output] values. `like` is an estimator of its kind."""
        answers = _Answers(like, model)
        if self.is_scorer:
            return self.of_estimator(answers, Input(MemoryRows(outputs)), truth, weights)
        if self.on_decisions and len(np.unique(truth)) < 2:
            return np.nan
        return self(truth, outputs if self.on_decisions else model.predictions(outputs), weights)

    def of_estimator(self, estimator: Any, test: Input, truth: np.ndarray, weights: np.ndarray | None) -> float:
        """For a scorer. It is undefined if it needs the rows to have just the model's classes, and they have not."""
        options = {"sample_weight": weights} if weights is not None and self.takes_weights else {}
        if weights is not None and not self.takes_weights:
            block, rows = test.source.read(0, len(truth)), _repeated(weights)
            test, truth = replace(test, source=MemoryRows(block[rows]), labels=None), truth[rows]
        try:
            return float(self.function(estimator, test, truth, **options))
        except ValueError:
            if self.needs_probabilities and truth.ndim == 1 and set(truth) != set(estimator.classes_):
                return np.nan
            raise


class _Answers:
    """What a scorer takes for an estimator. Its rows are the model's outputs."""

    def __init__(self, like: Any, model: Model) -> None:
        self.__sklearn_tags__, self.classes_ = like.__sklearn_tags__, model.classes
        for name, answer in Fitted(model, "", Resources()).answers().items():
            setattr(self, name, method := partial(self._answered, answer))
            vars(method)["__name__"] = name

    @staticmethod
    def _answered(answer: Answer, rows: Input) -> np.ndarray:
        return answer(rows.source.read(0, rows.source.n_rows))


def _repeated(weights: np.ndarray) -> np.ndarray:
    """Positions of rows, each about as often as its weight asks, for a metric that takes no weights."""
    ends = np.cumsum(weights)
    size = round(min(ends[-1] / weights.min(), max(_MOST_REPEATED, len(weights))))
    return np.searchsorted(ends, (np.arange(size) + 0.5) * ends[-1] / size)


def _estimator_score(score: Any, truth: np.ndarray, predicted: np.ndarray, sample_weight: Any = None) -> float:
    return score().add(predicted, truth, sample_weight).value


def _of_one_class(score: Callable[..., float], positive: Any, truth: Any, predicted: Any, **weights: Any) -> float:
    is_true, is_predicted = truth == positive, predicted == positive
    return score(is_true, is_predicted, zero_division=0.0, **weights) if is_true.any() or is_predicted.any() else np.nan


def _average_precision(positive: Any, sign: int, truth: np.ndarray, decisions: np.ndarray, **weights: Any) -> float:
    is_true = truth == positive
    return metrics.average_precision_score(is_true, sign * decisions.ravel(), **weights) if is_true.any() else np.nan


def _roc_auc(truth: np.ndarray, decisions: np.ndarray, **weights: Any) -> float:
    return metrics.roc_auc_score(truth, decisions.reshape(truth.shape), **weights)


def _neg_log_loss(estimator: Any, test: Input, truth: np.ndarray, sample_weight: Any = None) -> float:
    """scikit-learn's refuses a fold that lacks a class, and leaving such folds out would overstate the loss."""
    chances = estimator.predict_proba(test)
    if truth.size > len(truth):
        return -metrics.log_loss(truth, chances, sample_weight=sample_weight)
    own = (chances * (truth.reshape(-1, 1) == estimator.classes_)).sum(axis=1)
    return float(np.average(np.log(np.maximum(own, np.finfo(float).eps)), weights=sample_weight))


def _negated(loss: Callable[..., float], truth: np.ndarray, predicted: np.ndarray) -> float:
    return -loss(truth, predicted)


_FOR_LABELS = (
    Metric("accuracy", partial(_estimator_score, Accuracy), is_score=True),
    Metric("balanced_accuracy", metrics.balanced_accuracy_score),
    Metric("f1_macro", partial(metrics.f1_score, average="macro")),
    Metric("matthews_corrcoef", metrics.matthews_corrcoef),
    Metric("roc_auc", _roc_auc, on_decisions=True),
    Metric("neg_log_loss", _neg_log_loss, is_scorer=True, needs_probabilities=True),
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
    if metric == "roc_auc" and len(stratum_sizes(estimator, inputs)) > 2:
        raise ValueError('metric="roc_auc" needs two classes, or multi-label data')
    if hasattr(metric, "set_score_request"):
        return _of_scorer(estimator, repr(metric), metric)
    if callable(metric):
        return Metric(described(metric), metric, is_supplied=True, takes_weights=False)
    choices = _FOR_VALUES if is_regressor(estimator) else _FOR_LABELS
    for choice in choices:
        if metric in (None, choice.name):
            return choice
    if metric in metrics.get_scorer_names():
        is_for_values = _function_of(metrics.get_scorer(metric)).__module__.endswith("_regression")
        if is_for_values == is_regressor(estimator):
            return _of_scorer(estimator, metric, metrics.get_scorer(metric))
    names = ", ".join(f'"{choice.name}"' for choice in choices)
    raise ValueError(
        f"metric for {type(estimator).__name__} must be {names}, another of scikit-learn's scorers for it, or a "
        f"function; got {metric!r}"
    )


def _of_scorer(estimator: Any, name: str, scorer: Any) -> Metric:
    needs_probabilities = bool(re.search(r"response_method=('predict_proba'|\('predict_proba',\))", repr(scorer)))
    if needs_probabilities and is_regressor(estimator):
        raise ValueError(f"the metric {name} needs probabilities of classes, which {type(estimator).__name__} lacks")
    takes_weights = "sample_weight" in signature(_function_of(scorer)).parameters
    return Metric(name, scorer, is_scorer=True, needs_probabilities=needs_probabilities, takes_weights=takes_weights)


def _function_of(scorer: Any) -> Callable[..., Any]:
    """The metric of scikit-learn's that the scorer names, or else a stand-in that takes no weights."""
    named = re.match(r"make_scorer\((\w+)", repr(scorer))
    return vars(metrics).get(named[1] if named else "", lambda truth, predicted: None)


def _for_positive_class(name: str, positive: Any, inputs: Input) -> Metric:
    """By default, that is the class that sorts last."""
    counts = stratum_sizes(None, inputs)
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
