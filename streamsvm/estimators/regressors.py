"""Support vector regression."""

from abc import abstractmethod
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from sklearn.base import RegressorMixin

from streamsvm.estimators.docstrings import documented, documented_score
from streamsvm.estimators.formulation import Formulation
from streamsvm.estimators.inputs import Input
from streamsvm.estimators.scoring import score_of
from streamsvm.estimators.streaming import StreamingMachine
from streamsvm.estimators.targets import regression_data
from streamsvm.execution.session import Session
from streamsvm.problems.formulations import NuRegression, Problem, Regression
from streamsvm.problems.labels import Data

_LARGE_TARGET = 1e4


@dataclass(kw_only=True, eq=False, repr=False)
class _KernelRegressor(RegressorMixin, StreamingMachine):
    C: float = 1.0
    scale_target: bool = False

    @abstractmethod
    def _problem(self) -> Problem: ...

    @documented_score
    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """R², the share of the variance that the model explains."""
        return score_of(self, X, y, sample_weight)

    def _formulate(self, session: Session, inputs: Input) -> Formulation:
        return self._formulation(*regression_data(session, inputs, self.scale_target))

    def _formulate_as_fitted(self, session: Session, inputs: Input) -> Formulation:
        return self._formulation(*regression_data(session, inputs, self._model.target_scaling))

    def _formulation(self, data: Data, scaling: tuple[float, float] | None) -> Formulation:
        return Formulation(data, [replace(self._problem(), origin=_origin(data))], "regression", target_scaling=scaling)


@documented()
@dataclass(kw_only=True, eq=False, repr=False)
class SVR(_KernelRegressor):
    """ε-support vector regression: errors within `epsilon` cost nothing."""

    epsilon: float = 0.1

    def _problem(self) -> Problem:
        return Regression(float(self.C), float(self.epsilon))


@documented()
@dataclass(kw_only=True, eq=False, repr=False)
class NuSVR(_KernelRegressor):
    """ν-support vector regression: `nu` sets the share of support vectors, and ε follows from it."""

    nu: float = 0.5

    def _problem(self) -> Problem:
        return NuRegression(float(self.C), nu=float(self.nu))


def _origin(data: Data) -> float:
    """What to subtract from the targets: their median if it is so large that the gradient would lose digits, or 0."""
    n_rows = data.source.n_rows
    labels = data.labels(np.arange(0, n_rows, 1 + n_rows // 256))
    targets = np.sort(labels.y[labels.weight > 0])
    median = float(targets[len(targets) // 2]) if len(targets) else 0.0
    return median if abs(median) > _LARGE_TARGET else 0.0
