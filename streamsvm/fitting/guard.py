"""A fit that stops early never returns a model that is worse than a constant.

Each unfinished output is compared with the best constant, by the problem's own loss on a sample of the rows. One that
loses is shrunk toward a constant, by the factor and with the intercept that make that loss least.
"""

from dataclasses import replace

import numpy as np

from streamsvm.execution.session import Session
from streamsvm.passes.prediction import outputs
from streamsvm.problems.formulations import FEW_PROBLEMS
from streamsvm.rows.view import View
from streamsvm.solver.linear.intervals import Intervals
from streamsvm.trainers.trainer import Formulation, Trained

_SHRUNK = "; the model was shrunk toward a constant, which did better"
_SAMPLE_ROWS, _LATE_SAMPLE_ROWS = 4000, 500
_FACTORS = np.append(0.5 ** np.arange(12), 1e-12)  # never 0, so that a warm start can undo it
_BISECTIONS = 50


def guarded(session: Session, formulation: Formulation, trained: Trained) -> Trained:
    """The factors go into the scales, so that β stays what the solver left, and the report's figures are still its."""
    data, expansion, report, judged = formulation.data, trained.expansion, trained.report, trained.judged
    if not trained.fell_short or judged is None or formulation.scheme == "novelty" or expansion.routing is not None:
        return trained
    numbers = np.flatnonzero([not one.converged for one in report.problems or [report] * expansion.n_outputs])
    if not len(numbers) or (session.is_late and len(numbers) > FEW_PROBLEMS):  # many have had their own comparison
        return trained
    size = min(_LATE_SAMPLE_ROWS if session.is_late else _SAMPLE_ROWS, data.source.n_rows)
    rows = np.sort(np.random.default_rng(0).choice(data.source.n_rows, size, replace=False))
    labels, sample, unhurried, improved = data.labels(rows), View(data.source, rows), session.unhurried(), {}
    for some in np.array_split(numbers, -(-len(numbers) // FEW_PROBLEMS)):
        values = np.concatenate(list(outputs(unhurried, expansion.selected(some), sample)))
        for number, own in zip(some.tolist(), values.T, strict=True):
            intervals = formulation.problems[number].intervals(labels)
            if found := _improved(intervals, own, expansion.intercepts[number], *judged):
                improved[number] = found
    if not improved:
        return trained
    factors, intercepts = np.ones(expansion.n_outputs), expansion.intercepts.copy()
    factors[list(improved)], intercepts[list(improved)] = np.transpose(list(improved.values()))
    expansion = replace(expansion.scaled(factors), intercepts=intercepts)
    scales = None if trained.scales is None else trained.scales * factors
    return replace(trained, expansion=expansion, scales=scales, report=report.changed(message=report.message + _SHRUNK))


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
