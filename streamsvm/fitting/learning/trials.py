"""Trials of a kernel with the real SVM: train on some rows of a neighbourhood, and score the others."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, cast

import numpy as np
from scipy import special

from streamsvm.execution.memory_plan import LEARNING_SHARE, NEIGHBOURHOOD_SHARE, Plan, Problems
from streamsvm.execution.session import Session, reporting
from streamsvm.execution.settings import Method, Resources
from streamsvm.fitting.learning.neighbourhoods import N_FOLDS, Neighbourhoods
from streamsvm.kernels.base import Kernel
from streamsvm.kernels.threads import Stopped, ThreadGroup
from streamsvm.passes.prediction import outputs
from streamsvm.problems.formulations import Problem, Separation
from streamsvm.problems.labels import Data, Labels
from streamsvm.rows.block import Block
from streamsvm.rows.source import MemoryRows, rows_within
from streamsvm.storage.files.column import MemoryColumn
from streamsvm.trainers.exact.train import ExactTrainer
from streamsvm.trainers.trainer import Formulation

WHOLE_ROWS = 30_000  # up to so many rows, a trial has them all
_ROWS, _NEIGHBOURHOODS = 5000, 16
_ENOUGH_TESTS = 4000  # rows; small data gets more folds, up to so many
_STEPS_A_ROW = 50
_SHARPNESS = 10  # of the smoothed error, for margins in units of their spread (Keerthi, Sindhwani and Chapelle, 2007)


class Split(NamedTuple):
    train: np.ndarray
    test: np.ndarray


class Scores(NamedTuple):
    """The weighted loss of each test row."""

    rows: np.ndarray
    losses: np.ndarray


def splits_for(rows: Neighbourhoods, kernel: Kernel) -> list[Split]:
    """Folds of all the rows if they are few, and otherwise one fold of each of some neighbourhoods."""
    most = rows_within(rows.data.source, NEIGHBOURHOOD_SHARE * rows.session.budget)
    if rows.n_rows <= min(WHOLE_ROWS, most):
        every = rows.all_rows()
        folds = np.unique(rows.folds(every))[: -(-N_FOLDS * _ENOUGH_TESTS // rows.n_rows)]
        pairs = [(every, fold) for fold in folds]
    else:
        size = min(_ROWS, max(most // 4, 100))
        count = int(np.clip(min(most, 2 * rows.n_rows) // size, 1, _NEIGHBOURHOODS))
        pairs = [(own, 0) for own in rows.cut(kernel, size, count, 0)]
    splits = (Split(own[rows.folds(own) != fold], own[rows.folds(own) == fold]) for own, fold in pairs)
    return [split for split in splits if len(split.train) and len(split.test)]


@dataclass(frozen=True)
class _Trial:
    problems: Sequence[Problem]
    method: Method
    resources: Resources
    deadline: float  # by the calendar's clock, which workers share


class Trials:
    """Trials on splits that were cut for one kernel, which also serve its multiples."""

    def __init__(
        self, rows: Neighbourhoods, kernel: Kernel, problems: Sequence[Problem], method: Method, deadline: float
    ) -> None:
        self.rows, self.splits, session = rows, splits_for(rows, kernel), rows.session
        self.read = rows.reader([own for split in self.splits for own in split]) if self.splits else None
        largest, budget = max((len(split.train) for split in self.splits), default=0), LEARNING_SHARE * session.budget
        shape = Problems(len(problems))
        plan = Plan.of(session.budget, rows.data.source, rows.sample[:512], kernel, 1)
        needs = plan.budget_for(2 * largest) + 2 * shape.streamed_bytes
        self.at_once = int(np.clip(budget // needs, 1, session.executor.n_threads))
        memory = session.budget if self.at_once == 1 else budget // self.at_once
        own = Method(10 * method.tol, seed=method.seed, max_iter=_STEPS_A_ROW * max(largest, 1000))
        resources = Resources(memory, session.resources.scratch)
        self.trial = _Trial([problem.lenient() for problem in problems], own, resources, deadline)

    def scores(self, kernels: list[Kernel]) -> list[Scores]:
        """Raises `Stopped` if the deadline has cut a trial short."""
        if self.read is None:  # each neighbourhood is copies of a few rows, which are all on one side
            return [Scores(np.zeros(0, np.int64), np.zeros(0))] * len(kernels)
        labels, count = self.rows.data.labels, len(self.splits)
        calls = (
            (self.trial, kernel, self.read(split.train), labels(split.train), self.read(split.test), labels(split.test))
            for kernel in kernels
            for split in self.splits
        )
        losses = list(self.rows.session.executor.map("trial", _losses, calls, self.at_once))
        if time.time() >= self.trial.deadline:
            raise Stopped
        tested = np.concatenate([split.test for split in self.splits])
        return [Scores(tested, np.concatenate(losses[at : at + count])) for at in range(0, len(losses), count)]


def _losses(
    threads: ThreadGroup, trial: _Trial, kernel: Kernel, block: Block, labels: Labels, test_block: Block, test: Labels
) -> np.ndarray:
    threads.check()
    if (left := trial.deadline - time.time()) <= 0:
        raise Stopped
    resources = replace(trial.resources, n_jobs=threads.size, max_time=left if left < np.inf else None)
    problems = _among(trial.problems, labels)
    if not problems:  # there is one class, which any kernel predicts
        return test.weight * (test.y != labels.y[0])
    with reporting(None), Session(resources) as session:
        data = Data(MemoryRows(block), MemoryColumn(labels.y), MemoryColumn(labels.weight))
        expansion = ExactTrainer(trial.method).train(session, Formulation(data, problems, kernel)).expansion
        values = np.concatenate(list(outputs(session, expansion, MemoryRows(test_block))))
    if not isinstance(problems[0], Separation):
        return test.weight * (values[:, 0] - test.y) ** 2
    return _smoothed_errors(cast(list[Separation], problems), values, test)


def _among(problems: Sequence[Problem], labels: Labels) -> list[Problem]:
    """Without the pairs of classes that the rows do not have."""
    if not isinstance(problems[0], Separation) or problems[0].split.negative is None:
        return list(problems)
    present = set(np.unique(labels.y).tolist())
    return [pair for pair in cast(list[Separation], problems) if {pair.split.positive, pair.split.negative} <= present]


def _smoothed_errors(problems: list[Separation], values: np.ndarray, test: Labels) -> np.ndarray:
    """A row counts as right if it is on its own side in all its problems."""
    margins, weights = np.full(len(values), np.inf), np.zeros(len(values))
    for problem, column in zip(problems, values.T, strict=True):
        own = problem.members(test)
        signed = problem.split.signed_weights(test.subset(own))[:, 0]
        margins[own] = np.minimum(margins[own], np.sign(signed) * column[own] / (column.std() or 1e-300))
        weights[own] = np.maximum(weights[own], np.abs(signed))
    return np.where(weights > 0, weights * special.expit(-_SHARPNESS * margins), 0.0)
