"""The decision values that probabilities are fitted to, sorted by problem."""

from collections.abc import Iterator

import numpy as np

from streamsvm.execution.session import Session
from streamsvm.problems.formulations import Problem, Separation
from streamsvm.problems.labels import Labels
from streamsvm.rows.classes import LABEL_STEP
from streamsvm.rows.source import spans
from streamsvm.solver.sigmoid import Scored, fit_sigmoids
from streamsvm.trainers.trainer import Values


class Scores:
    """For each row of each problem, (decision value, weight signed by class), or else (value - target, weight).

    They are kept in memory or in a scratch file.
    """

    def __init__(self, session: Session, sizes: np.ndarray) -> None:
        self.threads, self.ends = session.executor.threads, np.cumsum(sizes)
        self.filled = self.ends - sizes
        self.column = session.column("scores", int(self.ends[-1]), (np.float64, (2,)))

    @classmethod
    def of(cls, session: Session, found: Values, labels: Labels, like: Problem) -> "Scores":
        """From all the values at once. `labels` are those of all rows, and the problems are `like` one."""
        scores, weights = cls(session, found.sizes), labels.weight[found.rows]
        if isinstance(like, Separation):
            scores.column.write(0, np.column_stack([found.values, np.where(found.is_positive, weights, -weights)]))
        else:
            scores.column.write(0, np.column_stack([found.values - labels.y[found.rows], weights]))
        return scores

    def append(self, number: int, problem: Problem, labels: Labels, values: np.ndarray) -> None:
        if isinstance(problem, Separation):
            entries = values, np.copysign(labels.weight, problem.split.signed_weights(labels)[:, 0])
        else:
            entries = values - labels.y, labels.weight
        self.column.write(int(self.filled[number]), np.column_stack(entries))
        self.filled[number] += len(values)

    def blocks(self) -> Iterator[Scored]:
        """Raises Stopped if time runs out."""
        for start, stop in spans(int(self.ends[-1]), LABEL_STEP):
            self.threads.check()
            first, last = np.searchsorted(self.ends, [start, stop - 1], "right")
            sizes = np.diff(np.minimum(self.ends[first : last + 1], stop), prepend=start)
            numbers = np.flatnonzero(sizes)
            yield Scored(first + numbers, sizes[numbers], *self.column.read(start, stop).T.copy())

    def class_sizes(self) -> np.ndarray:
        """[problem, (positive rows, negative rows)]"""
        sizes = np.zeros((2, len(self.ends)), np.int64)
        for block in self.blocks():
            sizes[:, block.numbers] += block.sums(*(np.array([block.weights > 0, block.weights < 0], np.int64)))
        return sizes.T

    def sigmoids(self) -> np.ndarray:
        if self.ends[-1] > LABEL_STEP:
            return fit_sigmoids(self.blocks, len(self.ends))
        blocks = list(self.blocks())
        return fit_sigmoids(lambda: blocks, len(self.ends))

    def shared_sigmoid(self) -> np.ndarray:
        """One for all the problems."""
        one = np.zeros(1, np.int64)
        blocks = [block._replace(numbers=one, sizes=one + len(block.values)) for block in self.blocks()]
        return fit_sigmoids(lambda: blocks, 1)[0]
