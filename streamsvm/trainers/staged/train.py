"""The trainer of the automatic model."""

from dataclasses import dataclass

from streamsvm.execution.run import Run
from streamsvm.execution.session import Session
from streamsvm.execution.settings import Checkpoint
from streamsvm.kernels.blas import serial_blas
from streamsvm.model.table import TableEncoding
from streamsvm.storage.files.column import Column
from streamsvm.trainers.staged.examples import gathered
from streamsvm.trainers.staged.folds import validation_folds
from streamsvm.trainers.staged.layout import axes_of
from streamsvm.trainers.staged.plan import Plan, n_outputs_of
from streamsvm.trainers.staged.stages import StagedTraining
from streamsvm.trainers.staged.training import Score
from streamsvm.trainers.staged.whole import WholeTraining
from streamsvm.trainers.trainer import Formulation, Trained, Trainer, Training


@dataclass(frozen=True)
class StagedTrainer(Trainer):
    """It takes a formulation's rows, labels and weights, and chooses the problems and the kernels itself."""

    table: TableEncoding | None = None  # of the rows, so that a category's features become one axis
    folds: Column | None = None  # by default, those of `validation_folds`
    score: Score | None = None  # by default, the squared error decides

    def plan(self, run: Run, formulation: Formulation) -> Training:
        session, source, seed = run.session, formulation.data.source, self.method.seed
        axes, _ = axes_of(session, formulation, self.table)
        n_rows = source.n_rows if (counted := formulation.weighted_rows()) is None else len(counted)
        plan = Plan(session.budget, n_rows, axes, n_outputs_of(formulation))
        folds = validation_folds(session, formulation, self.table, seed) if self.folds is None else self.folds
        rows = gathered(session, formulation, self.table, folds, axes, plan)
        kind = WholeTraining if plan.is_whole else StagedTraining
        return kind(run, axes, plan, rows, source.n_features, seed, self.score)

    def train(self, session: Session, formulation: Formulation, checkpoint: Checkpoint | None = None) -> Trained:
        with serial_blas():
            return super().train(session, formulation, checkpoint)
