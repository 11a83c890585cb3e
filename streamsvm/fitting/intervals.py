"""Fit a regression's intervals to held-out errors, by split conformal prediction.

Each error is divided by a local scale, so that the intervals widen where the errors do. The scale is a small automatic
model of the errors' sizes. Its metric is its own, since noise may grow along a column that the mean ignores. The
quantiles are taken within bands of the output, so that low and high predictions are covered alike.
"""

import math
from dataclasses import replace
from itertools import chain
from typing import Any

import numpy as np

from streamsvm.execution.memory_plan import PILOT_SHARE
from streamsvm.execution.ranges import each_range
from streamsvm.execution.session import Session
from streamsvm.execution.settings import Method
from streamsvm.fitting.inputs import Input
from streamsvm.kernels.standard import Linear
from streamsvm.model.errors import COVERAGES, ErrorModel
from streamsvm.model.expansion import Expansion
from streamsvm.model.model import Model
from streamsvm.model.table import TableColumn, TableEncoding
from streamsvm.passes.intervals import scales, with_outputs
from streamsvm.passes.statistics import each_row_key, read_rows
from streamsvm.problems.formulations import Regression
from streamsvm.problems.labels import Data
from streamsvm.problems.strata import noise
from streamsvm.rows.classes import LABEL_STEP
from streamsvm.rows.source import MemoryRows, RowSource, rows_within
from streamsvm.rows.view import View
from streamsvm.storage.files.column import MemoryColumn
from streamsvm.trainers.staged.folds import Folds
from streamsvm.trainers.staged.train import StagedTrainer
from streamsvm.trainers.trainer import Formulation, Validation

_LEAST_ROWS, _MOST_ROWS = 60, 4000  # that a scale is fitted to
_FLOOR = 0.3  # of the mean error, which is added to each, or the logarithms of the smallest would decide the scale
_BAND_ROWS, _MOST_BANDS = 150, 10
_TAIL_ROWS = 5  # beyond a band's last few errors, its quantiles grow as those of all the bands together do
_COMMON_SHARE = 0.01  # of the targets, which must be at an end of their range for that to count as a limit


def with_intervals(session: Session, model: Model, formulation: Formulation, held: Validation, seed: int) -> Model:
    """`held` has some of the formulation's rows, which have the model's features."""
    data, values = formulation.data, held.outputs[:, 0].astype(np.float64)
    rows = View(data.source, held.labels.rows)
    sizes, scale, session = np.abs(held.labels.y - values), None, session.until(session.executor.threads.deadline)
    session.on_progress = None  # this is brief, and would look like the fit starting again
    if len(sizes) >= _LEAST_ROWS and sizes.any() and not session.is_late and model.expansion.has_features:
        keys = np.concatenate([own for _, own in each_row_key(session, rows)])
        keys = keys if (groups := data.groups()) is None else np.where(own := groups.take(held.labels.rows), own, keys)
        if found := _fitted_scale(session, rows, formulation.table, values, sizes, noise(keys), seed):
            scale, sizes = found
    n_bands = int(np.clip(len(sizes) // _BAND_ROWS, 1, _MOST_BANDS))
    cuts = _cuts(values, n_bands)
    bands = [sizes[np.searchsorted(cuts, values) == band] for band in range(len(cuts) + 1)]
    return replace(model, errors=ErrorModel(scale, cuts, _quantiles(bands)))


def _fitted_scale(
    session: Session,
    rows: RowSource,
    table: TableEncoding | None,
    values: np.ndarray,
    sizes: np.ndarray,
    lots: np.ndarray,
    seed: int,
) -> tuple[Expansion, np.ndarray] | None:
    """The scale, and each error divided by one that has not seen it. Copies and groups have the same `lots`."""
    most = min(_MOST_ROWS, rows_within(rows, PILOT_SHARE * session.budget), math.isqrt(session.budget // 12))
    share = min(most / len(lots), 1)
    used, others = np.flatnonzero(lots < share), np.flatnonzero(lots >= share)
    halves = (lots[used] < share / 2).astype(np.int8)
    if min(np.bincount(halves, minlength=2)) < _LEAST_ROWS / 4:
        return None
    sample = with_outputs(MemoryRows(read_rows(session, rows, used)), values[used])
    logs = np.log(sizes[used] + _FLOOR * sizes.mean())
    table = table and replace(table, columns=(*table.columns, TableColumn("", "number")))
    formulation = Formulation(Data(sample, MemoryColumn(logs)), [Regression(1.0)], Linear(), "regression", table=table)
    trainer = StagedTrainer(Method(seed=seed), Folds(MemoryColumn(halves)), is_brief=True)
    if not trainer.solves_whole(session, formulation) or (found := trainer.train(session, formulation)).fell_short:
        return None
    assert found.validation is not None
    divided = np.empty(len(sizes))
    divided[used] = sizes[used] / np.exp(found.validation.outputs[:, 0])
    if len(others):
        divided[others] = sizes[others] / scales(
            session.unhurried(), found.expansion, View(rows, others), values[others]
        )
    return found.expansion, divided


def _cuts(values: np.ndarray, n_bands: int) -> np.ndarray:
    """Equal outputs stay in one band, and no band is much too small."""
    ranked, cuts, last = np.sort(values), [], 0
    for place in np.arange(1, n_bands) * len(values) // n_bands:
        end = int(np.searchsorted(ranked, ranked[place], "right"))
        if min(end - last, len(values) - end) >= _BAND_ROWS / 2:
            cuts.append((ranked[end - 1] + ranked[end]) / 2)
            last = end
    return np.array(cuts)


def _quantiles(bands: list[np.ndarray]) -> np.ndarray:
    """A new error is as likely to fall into any of the n + 1 gaps that n errors leave, so those set the ranks."""

    def at(sizes: np.ndarray, coverages: np.ndarray | float) -> np.ndarray:
        return np.quantile(sizes, coverages, method="weibull")

    last = max(1 - _TAIL_ROWS / min(map(len, bands)), 0.5)
    ends = np.array([at(own, last) for own in bands])
    if len(bands) == 1 or not ends.all():
        return np.array([at(own, COVERAGES) for own in bands])
    pooled = np.concatenate([own / end for own, end in zip(bands, ends, strict=True)])
    growth = at(pooled, np.maximum(COVERAGES, last)) / at(pooled, last)
    return np.array([at(own, np.minimum(COVERAGES, last)) for own in bands]) * growth


def with_target_limits(session: Session, model: Model, inputs: Input) -> Model:
    """Its intervals leave out what the targets show to be impossible."""
    if model.errors is None or inputs.labels is None:
        return model
    found = each_range(session, inputs.source.n_rows, LABEL_STEP, _ends, inputs.labels, inputs.weights)
    own_ends, are_whole, sizes = zip(*found, strict=True)
    ends, is_whole, n_rows = list(chain(*own_ends)), all(are_whole), sum(sizes)
    low, high = (float(pick(ends)[0]) for pick in (min, max))
    n_low, n_high = (sum(count for end, count in ends if end == own) for own in (low, high))
    least = max(_COMMON_SHARE * n_rows, _TAIL_ROWS)
    floor, ceiling = low if n_low >= least else 0.0 if low >= 0 else None, high if n_high >= least else None
    return replace(model, errors=replace(model.errors, low=floor, high=ceiling, is_whole=is_whole))


def _ends(first_row: int, labels: Any, weights: Any) -> tuple[list[tuple], bool, int]:
    """The least and the greatest target with their counts, whether all are whole, and how many there are."""
    y = np.asarray(labels, np.float64).ravel()
    y = y if weights is None else y[np.asarray(weights) > 0]
    return (
        [(end, np.count_nonzero(y == end)) for end in ({y.min(), y.max()} if len(y) else ())],
        not (y % 1).any(),
        len(y),
    )
