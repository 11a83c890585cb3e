"""What classifiers, regressors, detectors of outliers and the estimators with a kernel each have in common."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.base import ClassifierMixin, OutlierMixin, RegressorMixin
from sklearn.utils.metaestimators import available_if

from streamsvm.estimators.base import Estimator, Predictor
from streamsvm.estimators.parameters import documented, kernel_of
from streamsvm.evaluation.scoring import score_of
from streamsvm.kernels.base import Kernel
from streamsvm.model.probability import probabilities
from streamsvm.passes.statistics import KernelSpec

_documented_score = documented(sample_weight="A number >= 0 for each row. A dataset's own weights do not count.")


def _has_probabilities(estimator: Predictor) -> bool:
    if not estimator._fits_probabilities():
        raise AttributeError("predict_proba is not available when probability=False")
    return True


@dataclass(kw_only=True, eq=False, repr=False)
class Classifier(ClassifierMixin, Predictor):
    class_weight: Any = None
    probability: bool = False

    @property
    def classes_(self) -> np.ndarray:
        classes = self._fitted().classes
        assert classes is not None
        return classes

    @documented()
    def decision_function(self, X: Any) -> np.ndarray:
        """With two classes, a value for each row that is positive for `classes_[1]`; otherwise a row of values."""
        return (fitted := self.fitted_).gathered(fitted.decisions, X)

    @available_if(_has_probabilities)
    @documented()
    def predict_proba(self, X: Any) -> np.ndarray:
        """The probability of each class, or of each label of multi-label data. It needs probability=True."""
        fitted = self.fitted_
        return fitted.gathered(lambda rows: (probabilities(fitted.model, block) for block in fitted.outputs(rows)), X)

    @available_if(_has_probabilities)
    @documented()
    def predict_log_proba(self, X: Any) -> np.ndarray:
        """The logarithm of `predict_proba`."""
        values = self.predict_proba(X)
        return np.log(values, out=values)

    @_documented_score
    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Accuracy; for multi-label data, the share of rows with every label right."""
        return score_of(self.fitted_, X, y, sample_weight)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags


@dataclass(kw_only=True, eq=False, repr=False)
class Regressor(RegressorMixin, Predictor):
    C: float = 1.0
    scale_target: Any = "auto"
    log_target: bool = False
    intervals: bool = False

    @documented(coverage="The share of new rows whose target is to be within their interval.")
    def predict_interval(self, X: Any, coverage: float = 0.9) -> np.ndarray:
        """[row, (low, high)]. The intervals widen where the errors do. It needs a fit with intervals=True."""
        (fitted := self.fitted_).require_intervals(coverage)
        return fitted.gathered(lambda rows: (block[1] for block in fitted.intervals(rows, coverage)), X)

    def _fits_intervals(self) -> bool:
        return bool(self.intervals)

    @_documented_score
    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """R², the share of the variance that the model explains."""
        return score_of(self.fitted_, X, y, sample_weight)


@dataclass(kw_only=True, eq=False, repr=False)
class Detector(OutlierMixin, Predictor):
    @documented()
    def decision_function(self, X: Any) -> np.ndarray:
        """A value for each row: positive inside the region, and negative outside."""
        return (fitted := self.fitted_).gathered(fitted.decisions, X)

    @documented()
    def score_samples(self, X: Any) -> np.ndarray:
        """The decision values without the intercept; the lower, the more unusual the row."""
        return self.decision_function(X) + self.offset_

    @property
    def offset_(self) -> np.ndarray:
        return -self.intercept_


@dataclass(kw_only=True, eq=False, repr=False)
class WithKernel(Estimator):
    kernel: Any = "rbf"
    degree: int = 3
    gamma: Any = "scale"
    coef0: float = 0.0

    @property
    def kernel_(self) -> Kernel:
        """The kernel that was used, with its gammas and weights. It applies to the features as scaled."""
        return self._fitted().expansion.kernel.fitted(None, None)

    @property
    def gamma_(self) -> Any:
        """The gamma that was used: a number, or an array with one for each feature. Several kernels give a list."""
        found = (vars(leaf).get("gamma") for leaf in self._fitted().expansion.kernel.leaves())
        if not (gammas := [np.array(one) if isinstance(one, tuple) else one for one in found if one is not None]):
            raise AttributeError("gamma_ is not available, since the kernel has no gamma")
        return gammas[0] if len(gammas) == 1 else gammas

    def _kernel(self) -> KernelSpec:
        gamma = "auto" if self.gamma is None else self.gamma if np.ndim(self.gamma) == 0 else tuple(self.gamma)
        return KernelSpec(kernel_of(self.kernel, self.degree, self.coef0), gamma, self.scale)
