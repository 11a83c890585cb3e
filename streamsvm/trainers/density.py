"""The model of unusual rows: a kernel density estimate of the usual ones, with a threshold that is set afterwards.

The kernel is Laplace's. Each number is scaled by its usual range and squashed beyond that, so that a row which is odd
in several columns outranks one with a single long tail. Only a value far beyond all the others counts steeply again.
Anomalies often come in clusters, which would vouch for each other, so the most unusual rows of the sample are left out.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, cast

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
from streamsvm.rows.scaling import differ
from streamsvm.rows.source import MemoryRows, RowSource, rows_within
from streamsvm.rows.view import View
from streamsvm.trainers.staged.layout import axes_with, fits_stages, numbers_and_categories
from streamsvm.trainers.trainer import Formulation, Trained, Trainer, Training

_SAMPLE_ROWS, _THRESHOLD_ROWS, _SCALE_ROWS = 2000, 200_000, 300
_TAIL, _FAR_TAIL = 0.01, 0.001  # of the rows, beyond each end of a column's usual range and of its wide one
_BEND = 0.15  # of the usual range, beyond which a number is squashed
_DEVIATION_WEIGHT = 0.4  # of the number in pairs of standard deviations, squashed likewise, beside the usual range's 1
_RARE_WEIGHT = 0.2  # of the range of a column that has one value in almost every row
_FAR, _FAR_SLOPE = 3.0, 0.3  # wide ranges; and median distances for each factor e by which a value is further still
_KNOTS = np.sinh(np.linspace(-14, 14, 113)) / 10  # in usual ranges
_LEVEL_RADIUS = 1.4  # as far as a flag sets two rows apart
# The kernels that choose the usual rows and that score fall by e to these powers over the median distance.
_CHOOSING, _SCORING = 4.0, 10.0
_WIDE_WEIGHT = 1e-9  # of a wide kernel, which ranks the rows that are out of the narrow one's reach
_LEFT_OUT = 0.15  # of the sample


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
        stages = _density(axes, metric, axes.positions(sample), weights)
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
    """Its median distance is 1. All the features of a date or of a list weigh as much as the root of their number."""
    features, categories = numbers_and_categories(formulation, few_levels=0)
    shares, columns = np.ones(sample.shape[1]), sparse.csc_array(sample) if is_sparse(sample) else sample
    if table := formulation.table:
        shares = np.repeat(
            [max(one.entries - one.marks_missing, 1) ** -0.5 for one in table.columns], np.diff(table.starts)
        )
    stretches = {one: _stretch(dense(columns[:, one : one + 1])[:, 0].astype(np.float64)) for one in features}
    axes = axes_with({one: own.knots for one, own in stretches.items()}, categories)
    levels = np.zeros(axes.starts[-1] - len(axes.knots))
    warp = np.concatenate([*(shares[one] * own.heights for one, own in stretches.items()), levels])
    small = 1e-3 / axes.n_axes  # so that no kernel value is cut off
    some = axes.positions(sample[:: 1 + sample.shape[0] // _SCALE_ROWS])
    distances = (
        -np.log(gram(_points(axes, _scaled(metric := Manhattan(warp, levels + _LEVEL_RADIUS), small), some))) / small
    )
    metric = _scaled(metric, 1 / np.median(apart) if len(apart := distances[distances > 1e-6]) else 1.0)
    return axes, replace(metric, warp=metric.warp + np.concatenate([*(own.far for own in stretches.values()), levels]))


class _Stretch(NamedTuple):
    knots: np.ndarray
    heights: np.ndarray  # the coordinates at them
    far: np.ndarray  # what is added to those, in median distances


def _stretch(values: np.ndarray) -> _Stretch:
    centre = float(np.median(values))
    low, high, least, most = np.quantile(values, [_TAIL, 1 - _TAIL, _FAR_TAIL, 1 - _FAR_TAIL], method="nearest")
    deviation, weight = values.clip(least, most).std(), 1.0
    if not differ(low, high):
        low, high, deviation, weight = values.min(), values.max(), values.std(), _RARE_WEIGHT
    usual = high - low if differ(low, high) else abs(centre) or 1.0
    knots = np.unique(np.r_[centre + usual * _KNOTS, low, high])
    inside, offsets = knots.clip(low, high), knots - centre
    heights = weight * (inside - centre) / usual + _BEND * np.arcsinh((knots - inside) / (_BEND * usual))
    deviation = deviation if differ(low, high) and not np.isin(values, (0, 1)).all() else usual / 2.4
    heights += _DEVIATION_WEIGHT * np.arcsinh(offsets / (2 * deviation))
    far = np.log(np.maximum(np.abs(offsets) / (_FAR * (most - least if differ(least, most) else usual)), 1))
    return _Stretch(knots, heights, _FAR_SLOPE * np.copysign(far, offsets))


def _scaled(metric: Manhattan, factor: float) -> Manhattan:
    return Manhattan(metric.warp * factor, metric.radii * factor)


def _points(axes: Axes, metric: Manhattan, positions: np.ndarray) -> Points:
    return metric.points(axes, positions, np.float64)


def _density(axes: Axes, metric: Manhattan, positions: np.ndarray, weights: np.ndarray) -> Stages:
    points, shares = _points(axes, _scaled(metric, _CHOOSING), positions), (weights / weights.sum()).astype(np.float32)
    of_others = sums(points, points, shares[:, None], 0.0)[:, 0] - shares
    kept = np.sort(np.argsort(of_others, kind="stable")[int(np.ceil(_LEFT_OUT * (len(shares) - 2))) :])
    rows = MemoryRows(positions[kept]), MemoryRows(shares[kept, None] / shares[kept].sum())
    terms = Term(_scaled(metric, _SCORING), *rows, np.ones(1)), Term(metric, *rows, np.full(1, _WIDE_WEIGHT))
    return Stages(axes, terms, is_logarithmic=True)


def _threshold(scores: np.ndarray, share: float) -> float:
    """Midway between two scores. Equal rows get one verdict, so if they straddle the share, they are usual."""
    ranked, count = np.sort(scores), min(max(round(share * len(scores)), 1), len(scores) - 1)
    below = ranked[: np.searchsorted(ranked, ranked[count] - 1e-9)]
    return float((below[-1] + ranked[count]) / 2 if len(below) else ranked[0] - 1e-3)
