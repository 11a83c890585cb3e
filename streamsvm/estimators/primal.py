"""What the linear and the reduced estimators share: they minimise a primal objective, for one output at a time."""

import os
from abc import abstractmethod
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from streamsvm.estimators.classifying import ProbabilisticClassifier
from streamsvm.estimators.predicting import Predictor
from streamsvm.execution.session import Session
from streamsvm.kernels.threads import Stopped
from streamsvm.model.expansion import Expansion
from streamsvm.model.model import Model
from streamsvm.model.report import Report
from streamsvm.primal.run import PrimalContext, RunState
from streamsvm.problems.formulations import Classification, Split
from streamsvm.problems.labels import Data, Labels
from streamsvm.solver.linear.intervals import Intervals
from streamsvm.training.calibration import Calibration
from streamsvm.training.constants import SHRUNK, shrinkage
from streamsvm.training.held_out import refitted


@dataclass(kw_only=True, eq=False, repr=False)
class PrimalMachine(Predictor):
    C: float = 1.0
    client: Any = None
    checkpoint: str | os.PathLike | None = None
    checkpoint_interval: float = 60

    @abstractmethod
    def _shrunk(self, expansion: Expansion, factors: np.ndarray, intercepts: np.ndarray) -> Expansion: ...

    def _no_worse_than_constant(
        self, context: PrimalContext, state: RunState, expansion: Expansion, report: Report
    ) -> tuple[Expansion, Report]:
        if report.converged:
            return expansion, report

        def intervals_of(number: int, labels: Labels) -> Intervals:
            return context.costs.intervals(state.primals[number].split, labels)

        loss = (intervals_of, context.power, getattr(self, "fit_intercept", True))
        if (found := shrinkage(context.session, context.data, expansion, report, *loss)) is None:
            return expansion, report
        return self._shrunk(expansion, *found), report.changed(message=report.message + SHRUNK)


@dataclass(kw_only=True, eq=False, repr=False)
class PrimalClassifier(ProbabilisticClassifier, PrimalMachine):
    probability: bool = False

    @abstractmethod
    def _refit(self, session: Session, data: Data, splits: list[Split], model: Model) -> Expansion:
        """The decision functions for other weights of the same rows. `model` has been trained on all of them."""

    def _calibrated(self, session: Session, data: Data, splits: list[Split], model: Model, seed: int) -> Model:
        """The model with probabilities, if they were asked for."""
        if not self._fits_probabilities():
            return model
        calibration = Calibration(session, data, [Classification(split, 1.0) for split in splits])
        try:
            held_out = refitted(session, data, seed, lambda fold: self._refit(session, fold, splits, model))
            model = calibration.calibrate(model, held_out)
        except Stopped:
            model = calibration.after_time_limit(model)
        return replace(model, report=model.report.changed(seconds=session.seconds))
