"""LIBSVM's five problems."""

from abc import abstractmethod
from dataclasses import dataclass, replace

import numpy as np

from streamsvm.estimators.kernel_machine import KernelMachine
from streamsvm.estimators.parameters import FIXED_GAMMA, with_parameters
from streamsvm.estimators.roles import Classifier, Detector, Regressor
from streamsvm.execution.settings import Method
from streamsvm.fitting.goals import Classify, Describe, Goal, Regress
from streamsvm.problems.formulations import (
    Classification,
    Novelty,
    NuClassification,
    NuRegression,
    Regression,
    Separation,
    Split,
    lightest,
)
from streamsvm.rows.classes import Classes
from streamsvm.trainers.trainer import Trainer
from streamsvm.trainers.weston_watkins import JointTrainer


@dataclass(kw_only=True, eq=False, repr=False)
class _KernelClassifier(Classifier, KernelMachine):
    multi_class: str = "ovo"
    decision_function_shape: str = "ovr"
    break_ties: bool = False

    @abstractmethod
    def _problem(self, split: Split) -> Separation: ...

    def _goal(self) -> Goal:
        return Classify(self._problem, self.class_weight, is_pairwise=self.multi_class == "ovo")

    @property
    def class_weight_(self) -> np.ndarray:
        """Each class's factor on C; for multi-label data, [label, (without, with)]."""
        names = self.classes_
        if self._notes.class_weights is not None:
            return self._notes.class_weights
        if self.class_weight == "balanced":
            raise AttributeError('a model file does not record the class sizes behind class_weight="balanced"')
        shape = (len(names), 2) if self._model.scheme == "multilabel" else len(names)
        return Classes(names, np.ones(shape)).weights(self.class_weight)

    @property
    def probA_(self) -> np.ndarray:
        return self._sigmoids()[:, 0]

    @property
    def probB_(self) -> np.ndarray:
        """With two classes, scikit-learn's sigmoid is that of the first class and the negated decision value."""
        return self._sigmoids()[:, 1] * (-1 if self._model.scheme == "binary" else 1)

    def _sigmoids(self) -> np.ndarray:
        sigmoids = self._fitted().sigmoids
        return np.empty((0, 2)) if sigmoids is None else sigmoids


@with_parameters()
@dataclass(kw_only=True, eq=False, repr=False)
class SVC(_KernelClassifier):
    """C-support vector classification: `C` trades the width of the margin against the training errors."""

    C: float = 1.0

    def _problem(self, split: Split) -> Separation:
        return Classification(split, float(self.C))

    def _trainer(self, method: Method) -> Trainer:
        exact = super()._trainer(method)
        return JointTrainer(exact.method) if self.multi_class == "weston_watkins" else exact


@with_parameters()
@dataclass(kw_only=True, eq=False, repr=False)
class NuSVC(_KernelClassifier):
    """ν-support vector classification: `nu` bounds the share of margin errors and of support vectors."""

    nu: float = 0.5

    def _problem(self, split: Split) -> Separation:
        """Class weights count as sample weights do. Uneven ones can make any ν infeasible, so ν is then capped."""
        if split.weights is None:
            return NuClassification(split, float(self.nu))
        return NuClassification(replace(split, unit=lightest(split.weights)), float(self.nu), capped=True)


@with_parameters()
@dataclass(kw_only=True, eq=False, repr=False)
class SVR(Regressor, KernelMachine):
    """ε-support vector regression: errors within `epsilon` cost nothing."""

    epsilon: float = 0.1

    def _goal(self) -> Goal:
        return Regress(Regression(float(self.C), float(self.epsilon)), self.scale_target, self.log_target)


@with_parameters()
@dataclass(kw_only=True, eq=False, repr=False)
class NuSVR(Regressor, KernelMachine):
    """ν-support vector regression: `nu` sets the share of support vectors, and ε follows from it."""

    nu: float = 0.5

    def _goal(self) -> Goal:
        return Regress(NuRegression(float(self.C), nu=float(self.nu)), self.scale_target, self.log_target)


@with_parameters(gamma=FIXED_GAMMA)  # learning needs labels
@dataclass(kw_only=True, eq=False, repr=False)
class OneClassSVM(Detector, KernelMachine):
    """Predicts +1 inside a region that holds all but about a share `nu` of the training rows, and -1 outside."""

    nu: float = 0.5

    def _goal(self) -> Goal:
        return Describe("novelty", [Novelty(float(self.nu))], seeks_outliers=True)
