"""What a model needs to give probabilities, as LIBSVM defines it, from decision values that stream by."""

import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from streamsvm.model.model import Model
from streamsvm.rows.source import spans
from streamsvm.solver.sigmoid import fit_sigmoid
from streamsvm.training.data import LABEL_STEP, Data, Labels
from streamsvm.training.held_out import Evaluated, evaluated
from streamsvm.training.problems import Problem, Separation
from streamsvm.training.session import Session
from streamsvm.training.strata import Strata

_STOPGAP_ROWS = 500
_MARKS_A_SIDE = 5


@dataclass(frozen=True)
class Calibration:
    session: Session
    data: Data
    problems: Sequence[Problem]

    def applied(self, model: Model, held_out: Evaluated) -> Model:
        """Raises Stopped if time runs out.

        `held_out` is lazy. Novelty detection grades the training rows' own values, and never starts it.
        """
        return self._fitted(model, self._in_sample(model) if model.scheme == "novelty" else held_out)

    def stopgap(self, model: Model) -> Model:
        """Time is up. The model's values on a few of its own rows are optimistic, but better than none."""
        strata, resources, report = Strata(self.data), self.session.resources, model.report
        rows = strata.draw(_STOPGAP_ROWS, strata.proportional_quotas(_STOPGAP_ROWS), 0)
        with Session(replace(resources, max_time=None, client=None)) as session:
            model = self._fitted(model, evaluated(session, self.data, model.expansion, rows), rows)
        ending = f"stopped at max_time={resources.max_time:g} s after training" if report.converged else report.message
        message = (
            f"{ending}; for lack of time, probabilities come from {len(rows)} training rows, not from held-out ones"
        )
        return replace(model, report=replace(report, converged=False, global_optimum=False, message=message))

    def _in_sample(self, model: Model) -> Evaluated:
        for span in spans(self.data.source.n_rows, 8 * LABEL_STEP):
            yield from evaluated(self.session, self.data, model.expansion, np.arange(*span))

    def _fitted(self, model: Model, values: Evaluated, rows: np.ndarray | None = None) -> Model:
        sizes = np.zeros(len(self.problems), np.int64)
        for labels in self.data.label_blocks() if rows is None else [self.data.labels(rows)]:
            sizes += [len(problem.members(labels)) for problem in self.problems]
        scores = _Scores(self.session, sizes)
        for labels, block in values:
            for number, problem in enumerate(self.problems):
                members = problem.members(labels)
                scores.append(number, _scored(problem, labels.subset(members), block[members, number]))
        if model.scheme == "regression":
            return replace(model, noise=_laplace_scale(scores))
        if model.scheme == "novelty":
            return replace(model, density_marks=_density_marks(scores))
        return replace(model, sigmoids=np.array([fit_sigmoid(partial(scores.blocks, n)) for n in range(len(sizes))]))


class _Scores:
    """For each problem, two numbers for each of its rows, in memory or in scratch."""

    def __init__(self, session: Session, sizes: np.ndarray) -> None:
        self.starts = np.cumsum(sizes) - sizes
        self.ends = self.starts.copy()
        self.column = session.column("scores", int(sizes.sum()), (np.float64, (2,)))

    def append(self, number: int, entries: np.ndarray) -> None:
        self.column.write(int(self.ends[number]), entries)
        self.ends[number] += len(entries)

    def blocks(self, number: int = 0) -> Iterator[np.ndarray]:
        first = int(self.starts[number])
        for start, stop in spans(int(self.ends[number]) - first, LABEL_STEP):
            yield self.column.read(first + start, first + stop)


def _scored(problem: Problem, labels: Labels, values: np.ndarray) -> np.ndarray:
    """The value and the weight, signed by class; without classes, the value less the target, and the weight."""
    if isinstance(problem, Separation):
        return np.column_stack([values, np.copysign(labels.weight, problem.split.signed_weights(labels)[:, 0])])
    return np.column_stack([values - labels.y, labels.weight])


def _laplace_scale(errors: _Scores) -> float:
    """The mean absolute error, without the errors beyond five standard deviations."""

    def mean_within(limit: float) -> float:
        sums = np.zeros(2)
        for block in errors.blocks():
            size, weight = np.abs(block[np.abs(block[:, 0]) <= limit]).T
            sums += weight @ size, weight.sum()
        return float(sums[0] / sums[1])

    return mean_within(5 * np.sqrt(2) * mean_within(np.inf))


def _density_marks(values: _Scores) -> np.ndarray | None:
    """The middles of ten bins: five with equally many of the negative values, and five of the others."""
    n_rows, negatives = int(values.ends[0]), sum(np.count_nonzero(block[:, 0] < 0) for block in values.blocks())
    if min(negatives, n_rows - negatives) < _MARKS_A_SIDE:
        message = f"probabilities need {_MARKS_A_SIDE} training rows on each side of the boundary; the model has none"
        warnings.warn(message, stacklevel=2)
        return None
    steps = np.arange(_MARKS_A_SIDE + 1)
    below = steps[:-1] * negatives // _MARKS_A_SIDE
    above = negatives - 1 + steps[1:] * (n_rows - negatives) // _MARKS_A_SIDE
    edges = np.insert(_ranked(values, np.concatenate([below, above])), _MARKS_A_SIDE, 0.0)
    return (edges[:-1] + edges[1:]) / 2


def _ranked(values: _Scores, ranks: np.ndarray) -> np.ndarray:
    """The values at these places in sorted order, by bisection, since they may be too many to sort."""
    largest = max(np.abs(block[:, 0]).max() for block in values.blocks())
    low, high = np.full(len(ranks), -largest), np.full(len(ranks), largest)
    for _ in range(54):
        middle = (low + high) / 2
        reached = sum((block[:, 0] <= middle[:, None]).sum(axis=1) for block in values.blocks()) > ranks
        low, high = np.where(reached, low, middle), np.where(reached, middle, high)
    return high
