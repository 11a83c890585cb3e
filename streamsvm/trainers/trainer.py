"""What every trainer is given and gives back, and the one loop that runs it.

A trainer says how to plan a `Training`, which can train, take a snapshot, restore one and give its result. The loop
adds checkpoints, signals and the time limit. `fitting/` adds the guard against an early stop, and probabilities.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager, nullcontext
from dataclasses import dataclass, replace
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from streamsvm.execution.run import Run
from streamsvm.execution.session import Session
from streamsvm.execution.settings import Checkpoint, Method
from streamsvm.kernels.base import Kernel
from streamsvm.kernels.threads import Stopped
from streamsvm.model.expansion import Expansion
from streamsvm.model.model import Model, Scheme
from streamsvm.model.report import Report
from streamsvm.model.table import TableEncoding
from streamsvm.passes.fingerprint import require_same, run_fingerprint
from streamsvm.passes.statistics import KernelSpec
from streamsvm.problems.formulations import Problem
from streamsvm.problems.labels import Data, Labels
from streamsvm.rows.classes import Classes
from streamsvm.rows.mask import RowMask
from streamsvm.storage.checkpoint_file import FORMAT, Snapshot, read_checkpoint, write_checkpoint
from streamsvm.storage.files.column import Column
from streamsvm.storage.hdf5.file import format_of

N_FOLDS = 5  # for probabilities


@dataclass(frozen=True)
class Formulation:
    """The training data, encoded, and the problems to solve on it. The model has an output for each problem."""

    data: Data
    problems: Sequence[Problem]
    kernel: Kernel | KernelSpec  # a specification is yet to be fitted to the rows
    scheme: Scheme = "multilabel"
    classes: Classes | None = None
    class_weights: np.ndarray | None = None
    target_scaling: tuple[float, float] | None = None
    is_logarithmic: bool = False  # whether the targets are the logarithms of the user's
    table: TableEncoding | None = None  # of the rows, so that a category's features can become one axis

    @property
    def unfitted_kernel(self) -> Kernel:
        """Enough of the kernel to plan the memory."""
        return self.kernel.for_planning() if isinstance(self.kernel, KernelSpec) else self.kernel

    def fitted_kernel(self, session: Session) -> Kernel:
        return self.kernel.fitted(session, self.data.source) if isinstance(self.kernel, KernelSpec) else self.kernel

    def has_weight(self, labels: Labels) -> np.ndarray:
        """Marks the rows whose own weight and whose class's weight are above 0. No other may influence the model."""
        by_class = self.class_weights
        return (labels.weight > 0) & (by_class is None or by_class.ndim == 2 or by_class[labels.y] > 0)

    def weighted_rows(self) -> RowMask | None:
        """The rows that `has_weight` marks, or None if that is all of them."""
        if self.data.weight is None and (self.class_weights is None or self.class_weights.all()):
            return None
        mask = RowMask(np.concatenate([self.has_weight(labels) for labels in self.data.label_blocks()]))
        return mask if len(mask) < self.data.source.n_rows else None

    def on_sample(self, data: Data) -> Self:
        return replace(self, data=data, problems=[problem.lenient() for problem in self.problems])

    def has_outputs_of(self, model: Model) -> bool:
        """Whether the model has one output for each of these problems, and for the same classes."""
        if self.classes is None or model.classes is None:
            return self.scheme == model.scheme
        return self.scheme == model.scheme and np.array_equal(self.classes.names, model.classes)


class Values(NamedTuple):
    """Decision values, with an entry for each row of each problem, problem after problem."""

    sizes: np.ndarray  # for each problem
    rows: np.ndarray
    is_positive: np.ndarray
    values: np.ndarray


class Validation(NamedTuple):
    """Some rows, in increasing order, and their [row, output] values from models that never saw their labels."""

    labels: Labels
    outputs: np.ndarray


class Judged(NamedTuple):
    """How an output is compared with a constant: by this power of its distance from the margin or the tube."""

    power: int = 1
    has_intercept: bool = True


@dataclass(frozen=True, eq=False)
class Trained:
    expansion: Expansion
    report: Report
    support: Any = None  # if the vectors are support vectors, the array of their rows
    scales: Any = None  # and for each problem, the factor from β to the model's coefficients; 1 but for ν-SVC
    kept: Any = None  # what the trainer wants back at a warm start, beside the model
    judged: Judged | None = Judged()  # None if the outputs mean nothing one by one  # noqa: RUF009
    is_unchecked: bool = False  # an approximation that ran to its end, of which no certificate is expected
    lacks_margin: bool = False
    eigenvalues: np.ndarray | None = None
    validation: Validation | None = None  # if the trainer validates as it goes
    # A shortcut to each row's value from the model of the other folds or, given None, of all rows. It may decline.
    values: Callable[[np.ndarray | None], Values | None] | None = None

    @property
    def fell_short(self) -> bool:
        return self.lacks_margin or not (self.report.converged or self.is_unchecked)

    def as_approximation(self, name: str, rows: int) -> "Trained":
        """This optimum, of a part of the rows, as an approximation to that of all `rows`."""
        report = self.report.as_approximation(name, rows)
        if self.lacks_margin:
            report = replace(report, message=self.report.message)
        return replace(self, report=report, is_unchecked=self.report.converged)


@dataclass(frozen=True)
class Notes:
    """All that a fit remembers beyond its model, for warm starts and `partial_fit`. A model file holds only C."""

    C: float
    vector_labels: Labels | None = None
    class_weights: np.ndarray | None = None
    fell_short: bool = False
    kept: Any = None  # the trainer's
    retained: Any = None  # that of `partial_fit`


class Fit(NamedTuple):
    model: Model
    notes: Notes


class Training(ABC):
    """One solve of a formulation, with all the state that changes as it goes."""

    kernel: Kernel

    @abstractmethod
    def train(self) -> Iterable[object]:
        """Yield wherever the work may be saved or stopped. Deep inside a loop, call the run's `tick` instead."""

    @abstractmethod
    def result(self) -> Trained:
        """The best model that can be had at once, also if `train` was stopped."""

    def snapshot(self) -> Snapshot:
        raise NotImplementedError("this trainer takes no checkpoint")

    def restore(self, snapshot: Snapshot) -> None:
        raise NotImplementedError("this trainer takes no checkpoint")


@dataclass(frozen=True)
class Trainer(ABC):
    """A way to solve formulations. Its fields are its settings. A new one needs only `plan`."""

    method: Method
    takes_linear_time: ClassVar[bool] = True  # in the rows; if not, a large fit that is watched is forecast first

    @abstractmethod
    def plan(self, run: Run, formulation: Formulation) -> Training:
        """Plan the memory, refuse a budget that is too small, and set up the starting point."""

    def check(self, session: Session, formulation: Formulation) -> None:  # noqa: B027
        """Refuse what cannot work, before any time is spent on choosing the kernel."""

    def started_from(self, trained: Trained) -> Self:
        """This trainer, set to start from what it has just trained on the same rows."""
        return self

    def continuing(self, session: Session, formulation: Formulation, earlier: Fit) -> Self:
        """This trainer, set to start from an earlier fit, whose rows and parameters may differ. Itself if it cannot."""
        return self

    def train(self, session: Session, formulation: Formulation, checkpoint: Checkpoint | None = None) -> Trained:
        run, threads = Run(session), session.executor.threads
        training = self.plan(run, formulation)
        with nullcontext() if checkpoint is None else _checkpointed(run, training, formulation.data, checkpoint):
            try:
                with closing(_each(training.train())) as steps:
                    for _ in steps:
                        run.tick()
                        threads.check()
            except Stopped:
                run.is_out_of_time = True
            if threads.stop.is_set():
                raise KeyboardInterrupt
        return training.result()

    def train_folds(
        self, session: Session, formulation: Formulation, full: Trained, folds: Column, checkpoint: Checkpoint | None
    ) -> Iterator[Expansion]:
        """For each fold in turn, the model of the other rows. `full` is that of all rows."""
        data, trainer = formulation.data, self.started_from(full)
        weights = session.column("fold-weights", data.source.n_rows, np.float64)
        for fold in range(N_FOLDS):
            for labels in data.label_blocks():
                weights.write(int(labels.rows[0]), labels.weight * (folds.take(labels.rows) != fold))
            yield trainer.train(session, replace(formulation, data=replace(data, weight=weights))).expansion


@contextmanager
def _checkpointed(run: Run, training: Training, data: Data, checkpoint: Checkpoint) -> Iterator[None]:
    path, fingerprint = checkpoint.path, run_fingerprint(run.session, checkpoint, data, training.kernel)

    def restore() -> None:
        if not checkpoint.is_derived:
            require_same(path, (saved := read_checkpoint(path)).fingerprint, fingerprint)
            training.restore(saved)
        elif format_of(path) == FORMAT and (saved := read_checkpoint(path)).fingerprint == fingerprint:
            training.restore(saved)

    def save() -> None:
        write_checkpoint(path, replace(training.snapshot(), fingerprint=fingerprint))

    with run.deferring_signals(), run.checkpointed(checkpoint, restore, save):
        yield


def _each(steps: Iterable[object]) -> Generator[object, None, None]:
    """Closing this closes a generator of the steps too, which then lets go of its threads and locks."""
    yield from steps
