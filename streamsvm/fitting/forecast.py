"""Forecast a fit from pilot fits on random samples, each twice as large as the last.

Time, work and support vectors each grow about as a power of the rows. The powers are read from the last pilots.
"""

import time
import warnings
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np

from streamsvm.compiling.jit import compile_clock
from streamsvm.execution.memory_plan import PILOT_SHARE
from streamsvm.execution.session import Session, reporting
from streamsvm.execution.settings import Progress
from streamsvm.fitting.recipe import Recipe
from streamsvm.fitting.solving import solved
from streamsvm.passes.statistics import read_rows
from streamsvm.rows.source import MemoryRows
from streamsvm.trainers.trainer import Formulation

_FIRST_SHARE, _FIRST_ROWS = 1 / 128, (64, 2000)
_LEAST_PILOTS = 3
_TIME_POWERS = 1.0, 2.3
_SURE_SHARE = 0.8  # of the forecast work. Progress past it counts ever less, so that it stays under 1.
_EARLY_SHARE = 0.1  # until so much is done, the time left rests more on the forecast than on the pace


class Pilot(NamedTuple):
    rows: int
    seconds: float
    kernel_evaluations: int
    support_vectors: int
    model_bytes: float


@dataclass(frozen=True)
class Forecast:
    """What a fit on all `rows` is likely to take and to give, from pilots of up to `pilot_rows` in `pilot_seconds`."""

    rows: int
    seconds: float
    support_vectors: int
    model_bytes: int
    pilot_rows: int
    pilot_seconds: float
    kernel_evaluations: int = field(repr=False)


class Allowance(NamedTuple):
    """The time for the pilots: a share of the forecast, but within limits in seconds."""

    share: float
    least: float
    most: float


# Shorter pilots would mostly measure what does not grow with the rows.
FORECAST_TIME = Allowance(0.055, 1.5, np.inf)
# A fit whose progress is shown makes a rougher forecast of its own, from so many rows.
ROUGH_TIME, _PACED_ROWS = Allowance(0.03, 0.0, 15.0), 100_000


def forecast(session: Session, recipe: Recipe, whole: Formulation, allowance: Allowance) -> Forecast:
    """The pilots have the recipe's settings, and the kernel of all the rows."""
    n_rows, random = whole.data.source.n_rows, np.random.default_rng(recipe.trainer.method.seed)
    whole = replace(whole, kernel=whole.fitted_kernel(session))

    def pilot(size: int) -> Pilot | None:
        data = whole.data.subset(rows := np.sort(random.choice(n_rows, size, replace=False)))
        if size * data.source.row_bytes <= PILOT_SHARE * session.budget:  # scattered rows are slow to read
            data = replace(data, source=MemoryRows(read_rows(session, whole.data.source, rows)))
        labels = data.labels(slice(0, size))
        is_one_class = whole.classes is not None and len(np.unique(labels.y[labels.weight > 0], axis=0)) < 2
        if size < n_rows and (is_one_class or not labels.weight.any()):
            return None
        with reporting(None), Session(session.resources.unlimited()) as own, compile_clock() as compiling:
            started = time.monotonic()
            with warnings.catch_warnings(action="ignore"):
                model = solved(own, _shrunk(recipe, size / n_rows), whole.on_sample(data)).model
            seconds, vectors = time.monotonic() - started - compiling(), model.expansion.vectors
        # A model file has each vector with its row, its class and its coefficients.
        n_bytes = vectors.n_rows * (vectors.row_bytes + 14) + 12 * model.expansion.coefficients.nnz
        return Pilot(size, seconds, model.report.kernel_evaluations, vectors.n_rows, n_bytes)

    return extrapolated(n_rows, pilot, allowance)


def set_pace(session: Session, recipe: Recipe, formulation: Formulation) -> None:
    """Let a large fresh fit that someone watches report the time that is left."""
    listener, n_rows = session.on_progress, formulation.data.source.n_rows
    is_large = n_rows >= _PACED_ROWS and not recipe.trainer.takes_linear_time
    if listener is not None and is_large and recipe.resources.max_time is None:
        listener(Progress("forecasting", 0, 0, n_rows, 0, None))
        expected = forecast(session, recipe, formulation, ROUGH_TIME)
        session.on_progress = Pace(listener, expected, counts_work=not recipe.has_probabilities)
        session.report(Progress("starting", 0, 0, n_rows, 0, None))


def _shrunk(recipe: Recipe, share: float) -> Recipe:
    """With nothing to resume, and with counts of rows, clusters and steps that suit that share of the rows."""

    def part(count: Any) -> Any:
        return max(round(int(count) * share), 1) if isinstance(count, Integral) else count

    method, subsample = recipe.trainer.method, recipe.subsample
    counts = {name: part(getattr(method, name)) for name in ("chunk_size", "n_partitions", "max_iter")}
    method = replace(method, **counts)
    subsample = subsample and subsample._replace(amount=part(subsample.amount))
    return replace(recipe, trainer=replace(recipe.trainer, method=method), subsample=subsample, checkpoint=None)


def extrapolated(n_rows: int, pilot: Callable[[int], Pilot | None], allowance: Allowance) -> Forecast:
    """A pilot whose sample is unfit to train on gives None."""
    started, pilots = time.monotonic(), list[Pilot]()
    size = min(int(np.clip(_FIRST_SHARE * n_rows, *_FIRST_ROWS)), n_rows)
    while True:
        pilots += filter(None, [pilot(size)])
        spent = time.monotonic() - started
        if size == n_rows:
            break
        if len(pilots) >= _LEAST_PILOTS:
            allowed = np.clip(allowance.share * _seconds(pilots, n_rows), allowance.least, allowance.most)
            if spent + _seconds(pilots, 2 * size) > allowed:
                break
        size = min(2 * size, n_rows)
    vectors = min(_grown(pilots, "support_vectors", n_rows, (0.0, 1.0)), n_rows)
    n_bytes = pilots[-1].model_bytes * vectors / max(pilots[-1].support_vectors, 1)
    work = _grown(pilots, "kernel_evaluations", n_rows, _TIME_POWERS)
    return Forecast(n_rows, _seconds(pilots, n_rows), round(vectors), round(n_bytes), size, spent, round(work))


def _seconds(pilots: list[Pilot], n_rows: int) -> float:
    return _grown(pilots, "seconds", n_rows, _TIME_POWERS)


def _grown(pilots: list[Pilot], name: str, n_rows: int, powers: tuple[float, float]) -> float:
    sizes, values = np.log([(pilot.rows, max(getattr(pilot, name), 1e-6)) for pilot in pilots[-3:]]).T
    slopes = np.diff(values) / np.diff(sizes)
    power = np.clip(np.average(slopes, weights=np.arange(1, len(slopes) + 1)), *powers) if len(slopes) else powers[0]
    return float(np.exp(values[-1] + power * (np.log(n_rows) - sizes[-1])))


class Pace:
    """Passes a fit's progress on, with its share of the forecast work and the time left."""

    def __init__(self, listener: Callable[[Progress], None], expected: Forecast, counts_work: bool) -> None:
        """Unless the progress `counts_work` for the whole fit, the clock has to serve."""
        self.listener, self.expected, self.counts_work = listener, expected, counts_work
        self.started, self.share = time.monotonic(), 0.0

    def __call__(self, progress: Progress) -> None:
        expected, elapsed = self.expected, time.monotonic() - self.started
        done = progress.work / max(expected.kernel_evaluations, 1) if self.counts_work else elapsed / expected.seconds
        self.share = max(self.share, done if done < _SURE_SHARE else 1 - (1 - _SURE_SHARE) * _SURE_SHARE / done)
        prior = max(_EARLY_SHARE - self.share, 0)
        total = (elapsed + prior * expected.seconds) / (self.share + prior)
        self.listener(progress._replace(share=self.share, seconds_left=(1 - self.share) * total))
