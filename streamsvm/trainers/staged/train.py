"""The trainer of the automatic model."""

from dataclasses import dataclass, replace

from streamsvm.execution.run import Run
from streamsvm.execution.session import Session
from streamsvm.execution.settings import Checkpoint
from streamsvm.kernels.blas import serial_blas
from streamsvm.trainers.staged.folds import Folds, validation_folds
from streamsvm.trainers.staged.gathering import gathered
from streamsvm.trainers.staged.layout import axes_of, fits_stages
from streamsvm.trainers.staged.learning.learn import BROAD_MANHATTAN
from streamsvm.trainers.staged.plan import Plan, n_outputs_of
from streamsvm.trainers.staged.stages import StagedTraining
from streamsvm.trainers.staged.training import Score
from streamsvm.trainers.staged.whole import WholeTraining
from streamsvm.trainers.trainer import Formulation, Trained, Trainer, Training


@dataclass(frozen=True)
class StagedTrainer(Trainer):
    """It takes a formulation's rows, labels and weights, and chooses the problems and the kernels itself."""

    folds: Folds | None = None  # by default, those of `validation_folds`
    score: Score | None = None  # by default, the squared error decides
    is_brief: bool = False  # whether few rows get only one family of metrics, for each of two folds

    def plan(self, run: Run, formulation: Formulation) -> Training:
        session, source, seed = run.session, formulation.data.source, self.method.seed
        folds = validation_folds(session, formulation, seed) if self.folds is None else self.folds
        plan = replace(self._plan(session, formulation), has_units=folds.units is not None)
        plan.require_room()
        rows = gathered(session, formulation, folds, plan)
        parts = run, plan.axes, plan, rows, source.n_features, seed, self.score
        return WholeTraining(*parts, (BROAD_MANHATTAN,) * self.is_brief) if plan.is_whole else StagedTraining(*parts)

    def solves_whole(self, session: Session, formulation: Formulation) -> bool:
        """Whether the rows are narrow and few enough for that, within the budget."""
        if not fits_stages(formulation):
            return False
        return (plan := self._plan(session, formulation)).is_whole and plan.least_budget <= session.budget

    def _plan(self, session: Session, formulation: Formulation) -> Plan:
        n_rows = formulation.data.source.n_rows if (counted := formulation.weighted_rows()) is None else len(counted)
        plan = Plan(session.budget, n_rows, axes_of(session, formulation)[0], n_outputs_of(formulation))
        return replace(plan, most_folds=2) if self.is_brief else plan

    def train(self, session: Session, formulation: Formulation, checkpoint: Checkpoint | None = None) -> Trained:
        with serial_blas():
            return super().train(session, formulation, checkpoint)
