"""The model of unusual rows: a kernel density estimate of the usual ones, with a threshold that is set afterwards.

Each number is standardised and then squashed by the inverse hyperbolic sine, so that a row which is odd in several
columns outranks one with a single long tail. The kernel is Laplace's on those values. Anomalies often come in clusters,
which would vouch for each other, so the most unusual rows of the sample are left out first: some by a wide kernel, and
then some by the narrow one that scores.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, cast

import numpy as np
from scipy import sparse

from streamsvm.execution.memory_plan import PILOT_SHARE
from streamsvm.execution.run import Run
from streamsvm.kernels.learned.axes import Axes
from streamsvm.kernels.learned.metrics import Manhattan, Points
from streamsvm.kernels.learned.tiles import gram, sums
from streamsvm.kernels.standard import Linear
from streamsvm.model.expansion import Expansion
from streamsvm.model.stages import Stages, Term
from streamsvm.passes.prediction import outputs
from streamsvm.passes.statistics import read_rows
from streamsvm.rows.block import Block, dense, is_sparse
from streamsvm.rows.source import MemoryRows, RowSource, rows_within
from streamsvm.rows.view import View
from streamsvm.trainers.staged.layout import axes_with, fits_stages, numbers_and_categories
from streamsvm.trainers.trainer import Formulation, Trained, Trainer, Training

_SAMPLE_ROWS, _THRESHOLD_ROWS, _SCALE_ROWS = 2000, 200_000, 300
_BEND = 2.0  # standard deviations, from which a number is squashed
_KNOTS = np.arange(-32, 33) / 2  # on the squashed scale; the last is some 3,000 deviations away
_LEVEL_DISTANCE = 2.0  # that a flag or a level adds, in standard deviations
_TAIL = 0.002  # of the rows at each end, which do not set a column's deviation
_NARROWNESS = 8.0  # the kernel that scores falls by e to this power over the median distance
_WIDE_WEIGHT = 1e-9  # of the wide kernel, which ranks the rows that are out of the narrow one's reach
_WIDE_SHARE, _NARROW_SHARE = 0.1, 0.03  # of the sample, that are left out


@dataclass(frozen=True)
class DensityTrainer(Trainer):
    share: float  # of the rows, that are to be below the threshold

    def plan(self, run: Run, formulation: Formulation) -> Training:
        if not fits_stages(formulation):
            raise ValueError("the rows are too wide for AutoOneClass; use OneClassSVM, or fewer columns")
        return _Training(run, formulation, self)


@dataclass
class _Training(Training):
    """It is brief, and so runs to its end whatever the time limit."""

    run: Run
    formulation: Formulation
    trainer: DensityTrainer

    def train(self) -> Iterator[None]:
        return iter(())

    def result(self) -> Trained:
        session, random = self.run.session.unhurried(), np.random.default_rng(self.trainer.method.seed)
        source = View(self.formulation.data.source, cast(Any, self.formulation.weighted_rows()))
        rows = _drawn(source, min(_SAMPLE_ROWS, rows_within(source, PILOT_SHARE * session.budget / 4)), random)
        axes, metric = _metric_of(self.formulation, sample := read_rows(session, source, rows))
        weights = self.formulation.data.labels(source.locate(rows)).weight
        stages = _density(axes, metric, axes.positions(sample), weights, random)
        nothing = MemoryRows(np.zeros((0, source.n_features))), sparse.csr_array((0, 1))
        expansion = Expansion(Linear(), *nothing, np.zeros(1), stages=stages)
        judged = View(source, _drawn(source, min(_THRESHOLD_ROWS, session.budget // 320), random))
        threshold = _threshold(np.concatenate(list(outputs(session, expansion, judged)))[:, 0], self.trainer.share)
        n_vectors = stages.terms[0].vectors.n_rows
        message = f"a kernel density estimate from {n_vectors:,} usual rows, which has nothing to optimise or certify"
        report = self.run.report("unchecked", rows=source.n_rows, strategy="density", support_vectors=n_vectors)
        expansion = replace(expansion, intercepts=np.array([-threshold]))
        return Trained(expansion, report.changed(message=message), judged=None, is_unchecked=True)


def _drawn(source: RowSource, size: int, random: np.random.Generator) -> np.ndarray:
    return np.sort(random.choice(source.n_rows, min(size, source.n_rows), replace=False))


def _metric_of(formulation: Formulation, sample: Block) -> tuple[Axes, Manhattan]:
    """All the features of a date or of a list weigh as much as the root of their number."""
    features, categories = numbers_and_categories(formulation, few_levels=0)
    table, columns = formulation.table, sparse.csc_array(sample) if is_sparse(sample) else sample
    widths = (
        [1 if one.kind == "category" else one.n_features - one.marks_missing for one in table.columns] if table else []
    )
    shares = np.repeat(widths, np.diff(table.starts)) ** -0.5 if table else np.ones(sample.shape[1])
    pieces = {one: _stretch(dense(columns[:, one : one + 1])[:, 0].astype(np.float64)) for one in features}
    axes = axes_with({one: knots for one, (knots, _) in pieces.items()}, categories)
    n_levels = axes.starts[-1] - len(axes.knots)
    warp = np.concatenate([*(shares[one] * heights for one, (_, heights) in pieces.items()), np.zeros(n_levels)])
    return axes, Manhattan(warp, np.full(n_levels, _LEVEL_DISTANCE))


def _stretch(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A number's knots, and its coordinates at them."""
    centre = float(np.median(values))
    if np.isin(values, (0, 1)).all():  # a flag, or a constant; a further value is further off still
        deviation = 1 / (_BEND * np.sinh(_LEVEL_DISTANCE / _BEND))
    else:
        deviation = values.clip(*np.quantile(values, [_TAIL, 1 - _TAIL])).std() or values.std()
        deviation = deviation if deviation > 1e-9 * abs(centre) else abs(centre) / _LEVEL_DISTANCE
    return centre + deviation * _BEND * np.sinh(_KNOTS / _BEND), _KNOTS


def _density(
    axes: Axes, metric: Manhattan, positions: np.ndarray, weights: np.ndarray, random: np.random.Generator
) -> Stages:
    def scaled(factor: float) -> Manhattan:
        return Manhattan(metric.warp * factor, metric.radii * factor)

    def points(own: Manhattan) -> Points:
        return own.points(axes, positions, np.float64)

    small = 1e-3 / axes.n_axes  # so that no kernel value is cut off
    distances = -np.log(gram(points(scaled(small)).subset(random.permutation(len(positions))[:_SCALE_ROWS]))) / small
    unit = np.median(apart) if len(apart := distances[distances > 1e-6]) else 1.0
    wide, narrow = scaled(1 / unit), scaled(_NARROWNESS / unit)
    for own, share in ((wide, _WIDE_SHARE), (narrow, _NARROW_SHARE)):
        coefficients = (weights / weights.sum()).astype(np.float32)[:, None]
        others = (sums(points(own), points(own), coefficients, 0.0) - coefficients)[:, 0]
        kept = np.sort(np.argsort(others, kind="stable")[int(np.ceil(share * (len(others) - 2))) :])
        positions, weights = positions[kept], weights[kept]
    vectors, coefficients = MemoryRows(positions), MemoryRows((weights / weights.sum()).astype(np.float32)[:, None])
    terms = (
        Term(own, vectors, coefficients, np.full(1, weight)) for own, weight in ((narrow, 1.0), (wide, _WIDE_WEIGHT))
    )
    return Stages(axes, tuple(terms), is_logarithmic=True)


def _threshold(scores: np.ndarray, share: float) -> float:
    """Midway between two scores. Equal rows get one verdict, so if they straddle the share, they are usual."""
    ranked, count = np.sort(scores), min(max(round(share * len(scores)), 1), len(scores) - 1)
    below = ranked[: np.searchsorted(ranked, ranked[count] - 1e-9)]
    return float((below[-1] + ranked[count]) / 2 if len(below) else ranked[0] - 1e-3)
