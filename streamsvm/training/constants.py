"""A fit that stops early never returns a model that is worse than a constant.

Each unfinished output is compared with the best constant, by the problem's own loss on a sample of the rows. One that
loses is shrunk toward a constant, by the factor and with the intercept that make that loss least.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from streamsvm.exact.result import Trained
from streamsvm.execution.session import Session
from streamsvm.model.expansion import Expansion
from streamsvm.model.report import Report
from streamsvm.passes.prediction import outputs
from streamsvm.problems.formulations import FEW_PROBLEMS, Problem, Separation
from streamsvm.problems.labels import Data, Labels
from streamsvm.rows.view import View
from streamsvm.solver.linear.intervals import Intervals
from streamsvm.training.held_out import select_outputs

SHRUNK = "; the model was shrunk toward a constant, which did better"
_SAMPLE_ROWS, _LATE_SAMPLE_ROWS = 4000, 500
_FACTORS = np.append(0.5 ** np.arange(12), 1e-12)  # never 0, so that a warm start can undo it
_BISECTIONS = 50

IntervalsOf = Callable[[int, Labels], Intervals]  # of one output; a row that takes no part has no cost


def no_worse_than_constant(session: Session, data: Data, problems: Sequence[Problem], trained: Trained) -> Trained:
    """The factors go into the scales, so that β stays what the solver left, and the report's figures are still its."""
    expansion, report = trained.expansion, trained.report
    if expansion.routing is not None:
        return trained

    def intervals_of(number: int, labels: Labels) -> Intervals:
        problem, weights = problems[number], np.zeros(len(labels.rows))
        weights[problem.members(labels)] = 1
        if isinstance(problem, Separation):
            return Intervals.margins(weights * problem.split.signed_weights(labels)[:, 0])
        return Intervals.tube(labels.y, getattr(problem, "epsilon", 0.0), weights * labels.weight)

    if (found := shrinkage(session, data, expansion, report, intervals_of)) is None:
        return trained
    report = report.changed(message=report.message + SHRUNK)
    return replace(trained, expansion=shrunk_by(expansion, *found), scales=trained.scales * found[0], report=report)


def shrinkage(
    session: Session,
    data: Data,
    expansion: Expansion,
    report: Report,
    intervals_of: IntervalsOf,
    power: int = 1,
    has_intercept: bool = True,
) -> tuple[np.ndarray, np.ndarray] | None:
    """For each output, the factor on its coefficients, and its intercept. None if the model may stay as it is."""
    reports, is_changed = report.problems or [report], False
    factors, intercepts = np.ones(len(reports)), expansion.intercepts.copy()
    numbers = np.flatnonzero([not one.converged for one in reports])
    is_late = session.seconds > (session.resources.max_time or np.inf)
    if is_late and len(numbers) > FEW_PROBLEMS:  # they have had their own quick comparison, and there is no time
        return None
    size = min(_LATE_SAMPLE_ROWS if is_late else _SAMPLE_ROWS, data.source.n_rows)
    rows = np.sort(np.random.default_rng(0).choice(data.source.n_rows, size, replace=False))
    labels = data.labels(rows)
    with Session(replace(session.resources, max_time=None, client=None)) as unhurried:
        for some in np.array_split(numbers, -(-len(numbers) // FEW_PROBLEMS)) if len(numbers) else ():
            values = np.concatenate(list(outputs(unhurried, select_outputs(expansion, some), View(data.source, rows))))
            for number, own in zip(some.tolist(), values.T, strict=True):
                intervals = intervals_of(number, labels)
                if found := _improved(intervals, own, intercepts[number], power, has_intercept):
                    (factors[number], intercepts[number]), is_changed = found, True
    return (factors, intercepts) if is_changed else None


def _improved(
    intervals: Intervals, values: np.ndarray, intercept: float, power: int, has_intercept: bool
) -> tuple[float, float] | None:
    """A sample that some constant fits without any loss, as one of a single class, shows nothing."""
    used = np.flatnonzero(intervals.cost)
    if not len(used):
        return None
    intervals, values = intervals.subset(used), values[used]
    shrunk = _FACTORS[:, None] * (values - intercept)
    biases = _best_biases(intervals, shrunk, power) if has_intercept else np.zeros(len(shrunk))
    losses = np.abs(intervals.residuals(shrunk + biases[:, None])) ** power @ intervals.cost
    if not 0 < losses[-1] < intervals.loss(values, power):
        return None
    best = int(np.argmax(losses <= losses.min() * (1 + 1e-9)))
    return float(_FACTORS[best]), float(biases[best])


def _best_biases(intervals: Intervals, values: np.ndarray, power: int) -> np.ndarray:
    """For each line of values. The loss is convex in the bias, so bisection finds where its slope changes sign."""
    ends = np.concatenate([intervals.low, intervals.high])
    ends = ends[np.isfinite(ends)]
    low, high = ends.min() - values.max(axis=1), ends.max() - values.min(axis=1)
    for _ in range(_BISECTIONS):
        middle = (low + high) / 2
        residuals = intervals.residuals(values + middle[:, None])
        is_above = (np.sign(residuals) if power == 1 else residuals) @ intervals.cost > 0
        low, high = np.where(is_above, low, middle), np.where(is_above, middle, high)
    return (low + high) / 2


def shrunk_by(expansion: Expansion, factors: np.ndarray, intercepts: np.ndarray) -> Expansion:
    coefficients = expansion.coefficients.copy()
    coefficients.data = coefficients.data * factors[coefficients.indices]
    return replace(expansion, coefficients=coefficients, intercepts=intercepts)
