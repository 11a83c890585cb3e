"""Support vector regression."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.base import RegressorMixin

from streamsvm.estimators.inputs import Given
from streamsvm.estimators.kernel_machine import Task
from streamsvm.estimators.streaming import StreamingMachine
from streamsvm.estimators.targets import value_data
from streamsvm.training.problems import NuRegression, Problem, Regression
from streamsvm.training.session import Session


@dataclass(kw_only=True, eq=False, repr=False)
class _KernelRegressor(RegressorMixin, StreamingMachine):
    C: float = 1.0

    @abstractmethod
    def _problem(self) -> Problem: ...

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """R², the share of the variance that the model explains."""
        origin, sums = None, np.zeros(4)
        for predicted, truth, weights in self._against_truth(X, y, sample_weight):
            origin = float(truth[0]) if origin is None else origin  # near the mean, so that little cancels
            shifted = truth.astype(np.float64) - origin
            sums += [(weights * terms).sum() for terms in (1, shifted, shifted**2, (truth - predicted) ** 2)]
        weight, total, squares, errors = sums
        spread = squares - total**2 / weight
        return float(1 - errors / spread if spread > 0 else errors == 0)

    def _task(self, session: Session, given: Given) -> Task:
        return Task(value_data(session, given), [self._problem()], "regression")


@dataclass(kw_only=True, eq=False, repr=False)
class SVR(_KernelRegressor):
    """ε-support vector regression: errors within `epsilon` cost nothing."""

    epsilon: float = 0.1

    def _problem(self) -> Problem:
        return Regression(float(self.C), float(self.epsilon))


@dataclass(kw_only=True, eq=False, repr=False)
class NuSVR(_KernelRegressor):
    """ν-support vector regression: `nu` sets the share of support vectors, and ε follows from it."""

    nu: float = 0.5

    def _problem(self) -> Problem:
        return NuRegression(float(self.C), nu=float(self.nu))
