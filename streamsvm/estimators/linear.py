"""Linear support vector classification and regression."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from streamsvm.estimators.base import Predictor
from streamsvm.estimators.parameters import PRIMAL_TOL, Parameter, one_of, with_parameters
from streamsvm.estimators.roles import Classifier, Regressor
from streamsvm.execution.settings import Method
from streamsvm.fitting.goals import ClassifyAsLiblinear, Goal, Regress
from streamsvm.kernels.standard import Linear
from streamsvm.passes.statistics import KernelSpec
from streamsvm.problems.formulations import Classification, Regression
from streamsvm.trainers.linear.train import LinearTrainer
from streamsvm.trainers.trainer import Trainer

_MAX_ITER = "The most Newton steps or passes over the rows for each output; -1 for no limit."
_TUBES = one_of("epsilon_insensitive", "squared_epsilon_insensitive")


@dataclass(kw_only=True, eq=False, repr=False)
class _Linear(Predictor):
    loss: str
    dual: str | bool = "auto"
    tol: float = 1e-4
    fit_intercept: bool = True
    intercept_scaling: float = 1
    max_iter: int = 1000

    def _kernel(self) -> KernelSpec:
        return KernelSpec(Linear(), scale=self.scale)

    def _trainer(self, method: Method) -> Trainer:
        power, constant = 1 + self.loss.startswith("squared"), float(self.fit_intercept * self.intercept_scaling)
        dual = None if self.dual == "auto" else bool(self.dual)
        return LinearTrainer(method, power, constant, dual, vars(self).get("penalty", "l2"))

    @property
    def coef_(self) -> np.ndarray:
        """The weights, by output in a classifier. They apply to the features as given, since scaling is folded in."""
        weights = (model := self._fitted().in_target_units()).expansion.linear_weights()
        return weights[0] if model.scheme == "regression" else weights

    @property
    def n_iter_(self) -> int:
        return max(1, *(report.iterations for report in self.report_.problems or [self.report_]))


@with_parameters(
    tol=PRIMAL_TOL,
    max_iter=_MAX_ITER,
    multi_class=Parameter(one_of("ovr"), 'Only "ovr": a model for each class against the rest.'),
)
@dataclass(kw_only=True, eq=False, repr=False)
class LinearSVC(Classifier, _Linear):
    """LIBLINEAR's classifier, for any number of rows."""

    C: float = 1.0
    penalty: str = "l2"
    loss: str = "squared_hinge"
    multi_class: str = "ovr"

    def _goal(self) -> Goal:
        return ClassifyAsLiblinear(partial(Classification, C=float(self.C)), self.class_weight)


@with_parameters(tol=PRIMAL_TOL, max_iter=_MAX_ITER, loss=Parameter(_TUBES, f"One of {_TUBES.description}."))
@dataclass(kw_only=True, eq=False, repr=False)
class LinearSVR(Regressor, _Linear):
    """LIBLINEAR's regression, for any number of rows."""

    epsilon: float = 0.0
    loss: str = "epsilon_insensitive"

    def _goal(self) -> Goal:
        return Regress(Regression(float(self.C), float(self.epsilon)), self.scale_target, self.log_target)
