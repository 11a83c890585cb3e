"""The methods that every classifier has."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.base import ClassifierMixin
from sklearn.utils.metaestimators import available_if

from streamsvm.estimators.docstrings import documented, documented_score
from streamsvm.estimators.inputs import Input
from streamsvm.estimators.predicting import Predictor
from streamsvm.estimators.scoring import score_of
from streamsvm.estimators.targets import Classes
from streamsvm.model.model import Scheme
from streamsvm.model.probability import probabilities
from streamsvm.problems.formulations import Split
from streamsvm.problems.labels import Data


@dataclass(kw_only=True, eq=False, repr=False)
class Classifier(ClassifierMixin, Predictor):
    class_weight: Any = None

    @property
    def classes_(self) -> np.ndarray:
        classes = self._fitted().classes
        assert classes is not None
        return classes

    @documented()
    def decision_function(self, X: Any) -> np.ndarray:
        """With two classes, a value for each row that is positive for `classes_[1]`; otherwise a row of values."""
        return self._gathered(self._decision_blocks, X)

    @documented_score
    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Accuracy; for multi-label data, the share of rows with every label right."""
        return score_of(self, X, y, sample_weight)

    def _decision_blocks(self, inputs: Input) -> Iterator[np.ndarray]:
        return map(self._decisions, self._outputs(inputs))

    def _class_weights(self, data: Data, classes: Classes) -> np.ndarray:
        return classes.weights(self.class_weight)

    def _splits(self, data: Data, classes: Classes) -> tuple[Scheme, list[Split]]:
        """The model's scheme, and the classes that each output separates. Of over two, each meets all the rest."""
        weights, n_classes = self._class_weights(data, classes), len(classes.names)
        if classes.is_multilabel:
            return "multilabel", [Split(label, None, tuple(weights[label])) for label in range(n_classes)]
        if (n_present := np.count_nonzero(class_totals(data, classes) * weights)) < 2:
            weighted = "" if n_classes < 2 else " with a weight above zero"
            raise ValueError(f"The number of classes has to be greater than one; got {n_present} class{weighted}")
        split_weights = None if self.class_weight is None else tuple(weights)
        if n_classes == 2:
            return "binary", [Split(1, None, split_weights)]
        return "ovr", [Split(i, None, split_weights) for i in range(n_classes)]

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags


def _has_probabilities(estimator: Predictor) -> bool:
    if not estimator._fits_probabilities():
        raise AttributeError("predict_proba is not available when probability=False")
    return True


class ProbabilisticClassifier(Classifier):
    @available_if(_has_probabilities)
    @documented()
    def predict_proba(self, X: Any) -> np.ndarray:
        """The probability of each class, or of each label of multi-label data. It needs probability=True."""
        return self._gathered(lambda inputs: (probabilities(self._model, block) for block in self._outputs(inputs)), X)

    @available_if(_has_probabilities)
    @documented()
    def predict_log_proba(self, X: Any) -> np.ndarray:
        """The logarithm of `predict_proba`."""
        values = self.predict_proba(X)
        return np.log(values, out=values)


def class_totals(data: Data, classes: Classes) -> np.ndarray:
    """`classes.counts`, with each row counted by its sample weight."""
    if data.weight is None:
        return classes.counts
    totals = np.zeros(classes.counts.shape)
    for block in data.label_blocks():
        if classes.is_multilabel:
            totals += np.column_stack([np.einsum("r,rl->l", block.weight, block.y == mark) for mark in (0, 1)])
        else:
            totals += np.bincount(block.y, block.weight, len(totals))
    return totals
