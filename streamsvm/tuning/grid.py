"""Grid search by cross-validation, with the default grid of Hsu, Chang and Lin's practical guide (2003).

A cell is one combination of parameters. With `start_rows`, the search is successive halving (Jamieson and Talwalkar,
2016): each round scores the remaining cells on more rows, and keeps the best of them.
"""

import math
import os
import time
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import nullcontext
from dataclasses import dataclass, replace
from itertools import product
from numbers import Integral, Real
from typing import Any, cast

import numpy as np
from sklearn.base import clone

from streamsvm.estimators.base import Predictor, opened_for, recipe_of, settled, trial_copy
from streamsvm.estimators.metrics import Metric, metric_of
from streamsvm.estimators.parameters import NONE, PATH, defining, described, kernel_of, whole
from streamsvm.execution.run import Run
from streamsvm.execution.session import Session
from streamsvm.execution.settings import Progress
from streamsvm.fitting.fitted import require_predictor
from streamsvm.fitting.inputs import Input
from streamsvm.fitting.inspection import AdviceWarning
from streamsvm.fitting.narration import narrated
from streamsvm.model.table import TableEncoding
from streamsvm.passes.fingerprint import kernel_fingerprint
from streamsvm.tuning.folds import Enrichment, Fold, drawn_sample, make_folds, with_groups, without_shared_groups
from streamsvm.tuning.jobs import JobRunner, SearchJob
from streamsvm.tuning.learned import SearchSpace, learns_once, with_learned_kernel
from streamsvm.tuning.result import Cell, SearchResult, in_brief
from streamsvm.tuning.resume import checkpointed, folds_fingerprint, has_table_defaults, is_plain, metric_fingerprint
from streamsvm.tuning.validation import checked_input

_GROWTH = 3  # each round has this many times the rows of the one before, and this many times fewer cells
_TIMED_SECONDS = 3.0  # a round's pace means little before that
_LEAST_GAIN = 0.002  # of the score, from which a cell is better than another
_FINALISTS = 3  # cells that are kept, at the least
_PLAIN = (
    "goes on as it began, with no regard for repeated rows or for a rare class's share of its samples, so its scores "
    "may be too good. Delete it to start afresh"
)
_EPSILONS = [0.02, 0.1, 0.5]  # in standard deviations of the target


def grid_search(
    estimator: Predictor,
    X: Any,
    y: Any = None,
    *,
    grid: Mapping[str, Any] | None = None,
    folds: Any = 5,
    metric: str | Callable[..., float] | None = None,
    start_rows: int | None = None,
    checkpoint: str | os.PathLike | None = None,
    refit: bool = True,
    sample_weight: Any = None,
    positive: Any = None,
    max_rows: int | None = None,
) -> SearchResult:
    """Cross-validate every combination of the values in `grid`, and train on all rows with the best.

    Parameters
    ----------
    estimator
        One of this package's. Its `n_jobs`, `memory` and `client` serve the whole search.
    X, y
        As for the estimator's `fit`.
    grid
        A list of values for each parameter. By default, powers of 2 for C and gamma.
        With gamma="learn", the kernel is learned once, and multiples of its gammas are searched.
    folds
        A number of folds, a scikit-learn splitter, or (train, test) pairs of row positions.
    metric
        A name such as "f1" or "roc_auc", a scorer of scikit-learn's or its name, or a function of
        (true, predicted) for which greater is better. By default "accuracy", or "r2" for regression.
    start_rows
        Begin on a sample of at least this size, and drop the worse combinations as it grows.
    checkpoint
        A file to save the scores in, and to resume from.
    refit
        Whether to train `best_estimator_` on all rows.
    sample_weight
        A number >= 0 for each row, which counts in training and not in the scores.
    positive
        The class that "f1", "precision", "recall" and "average_precision" are about; by default the last.
    max_rows
        Search on a sample of about this many rows, if there are more. A rare class gets more than its share of a
        sample, and is weighed back.
    """
    (NONE | whole(10)).check("max_rows", max_rows)
    if max_rows is not None and not isinstance(folds, Integral):
        raise ValueError("max_rows draws a sample, so folds must be a number")
    (NONE | whole(10)).check("start_rows", start_rows)
    (NONE | PATH).check("checkpoint", checkpoint)
    require_predictor(estimator)
    X, y, sample_weight = opened_for(estimator, X, y, sample_weight)  # so that the refit need not read a table again
    inputs = checked_input(estimator, X, y, sample_weight)
    given, estimator = estimator, settled(estimator, inputs.table)
    if inputs.table is not None and isinstance(folds, Integral) and has_table_defaults(checkpoint):
        start_rows, max_rows = start_rows or 1500, max_rows or 18_000
    if inputs.labels is None:
        raise ValueError("a search needs y, or a dataset with labels, to score its predictions")
    axes = _checked_axes(estimator, default_grid(estimator, inputs.table, checkpoint) if grid is None else grid)
    metric_used, space = metric_of(estimator, metric, positive, inputs), SearchSpace(estimator, axes, inputs, folds, {})
    with narrated(estimator.verbose, "jobs"), Session(recipe_of(estimator).resources.unlimited()) as session:
        if learns_once(estimator, axes):
            space = with_learned_kernel(session, space, checkpoint)
        is_local, inputs, size = space.folds is not folds, space.inputs, space.inputs.source.n_rows
        if max_rows is not None and not is_local and size > max_rows:
            inputs, size = drawn_sample(session, estimator, inputs, max_rows), max_rows
        inputs, strides = with_groups(session, inputs), _strides(inputs.source.n_rows, start_rows)
        enrichment = Enrichment.of(estimator, space.inputs, size // strides[0])
        if (inputs.groups or enrichment) and is_plain(checkpoint):
            warnings.warn(f"checkpoint {checkpoint} {_PLAIN}", AdviceWarning, stacklevel=2)
            inputs, enrichment = replace(inputs, groups=None), None
        splits = make_folds(estimator, inputs, space.folds)
        splits = without_shared_groups(inputs, splits) if is_local else splits
        search = _Search(space.estimator, space.axes, metric_used, splits, strides, enrichment)
        run, saving = Run(session), cast(Any, nullcontext())
        if checkpoint is not None:
            fingerprint = search.fingerprint(inputs) | folds_fingerprint(session, inputs, search.folds)
            saving = checkpointed(run, checkpoint, fingerprint | space.fingerprint, search.scores)
        with saving:
            best = search.run(run, JobRunner(session, space.estimator, inputs))
    table = list(search.table(inputs.source.n_rows))
    search.warn_if_on_edge(best)
    weights = {} if sample_weight is None else {"sample_weight": sample_weight}
    fitted = clone(given).set_params(**table[best].params).fit(X, y, **weights) if refit else None
    return SearchResult(search.metric.name, table[best].params, table[best].score, fitted, table)


def _checked_axes(estimator: Predictor, grid: Any) -> dict[str, list[Any]]:
    """Each parameter's values as a list, once every combination is known to be valid."""
    if not isinstance(grid, Mapping) or not grid:
        raise ValueError(f'grid must give some parameters their values, as in {{"nu": [0.1, 0.3]}}; got {grid!r}')
    parameters = estimator.get_params(deep=False)
    for name, values in grid.items():
        if name not in parameters:
            raise ValueError(f"grid has {name!r}, which is not a parameter of {type(estimator).__name__}")
        if not isinstance(values, list | tuple | range | np.ndarray) or not len(values):
            raise ValueError(f"grid[{name!r}] must be a list of at least one value; got {values!r}")
    axes = {name: values.tolist() if isinstance(values, np.ndarray) else list(values) for name, values in grid.items()}
    for values in product(*axes.values()):
        settled(type(estimator)(**parameters | dict(zip(axes, values, strict=True))), None)
    return axes


def _strides(n_rows: int, start_rows: int | None) -> list[int]:
    """For each round, its stride: the round's sample has one row in that many. The last stride is 1."""
    strides = [1]
    while start_rows is not None and n_rows >= start_rows * strides[0] * _GROWTH:
        strides.insert(0, strides[0] * _GROWTH)
    return strides


@dataclass
class _Search:
    """Cells are known by their positions in `cells`. `scores` is [round, cell, fold], and NaN until it is known."""

    estimator: Predictor
    axes: dict[str, list[Any]]
    metric: Metric
    folds: list[Fold]
    strides: list[int]
    enrichment: Enrichment | None

    def __post_init__(self) -> None:
        self.cells = [dict(zip(self.axes, values, strict=True)) for values in product(*self.axes.values())]
        self.scores = np.full((len(self.strides), len(self.cells), len(self.folds)), np.nan)

    def fingerprint(self, inputs: Input) -> dict[str, str]:
        """What a saved search must share with this one, apart from the data."""
        parameters = self.estimator.get_params(deep=False)
        kernels = [kernel_of(one, 0, 0) for one in self.axes.get("kernel", [parameters.get("kernel")]) if callable(one)]
        functions = kernel_fingerprint(kernels, inputs.source) | metric_fingerprint(self.metric)
        return (
            {name: text for name, text in defining(parameters).items() if name not in self.axes}
            | functions
            | {
                "the estimator": type(self.estimator).__name__,
                "the grid": ", ".join(f"{name}={described(values)}" for name, values in self.axes.items()),
                "the metric": self.metric.name,
                "the number of rounds": str(len(self.strides)),
            }
        )

    def run(self, run: Run, runner: JobRunner) -> int:
        """Run all rounds, and return the best cell."""
        remaining = list(range(len(self.cells)))
        for number, (stride, scores) in enumerate(zip(self.strides, self.scores, strict=True)):
            jobs = product(self._paths(remaining), range(len(self.folds)))
            missing = [(path, fold) for path, fold in jobs if np.isnan(scores[path, fold]).any()]
            results = runner.scores((self._job(path, fold, stride) for path, fold in missing), len(missing), stride)
            started = time.monotonic()
            for done, ((path, fold), result) in enumerate(zip(missing, results, strict=True), 1):
                scores[path, fold] = result
                run.tick()
                if run.session.on_progress:
                    run.session.report(self._progress(number, done, len(missing), time.monotonic() - started))
            remaining = self._ranked(remaining, scores)[: max(math.ceil(len(remaining) / _GROWTH), _FINALISTS)]
        return remaining[0]

    def _progress(self, number: int, done: int, n_jobs: int, seconds: float) -> Progress:
        """Each round is taken to be as long as this one, since it has fewer cells in proportion to its rows."""
        later, scores = len(self.strides) - 1 - number, self.scores[number]
        left = seconds / done * (n_jobs * (1 + later) - done) if seconds > _TIMED_SECONDS else None
        scored = np.flatnonzero(~np.isnan(scores).any(axis=1))
        best = scored[scores[scored].mean(axis=1).argmax()] if len(scored) else None
        note = "" if best is None else f"best {scores[best].mean():.4g} at {in_brief(self.cells[best])}"
        share = (number + done / n_jobs) / len(self.strides)
        return Progress("searching", number + 1, done, n_jobs, 0, None, share, left, note)

    def table(self, n_rows: int) -> Iterator[Cell]:
        """Each cell, with the scores of the last round that it took part in."""
        for params, rounds in zip(self.cells, self.scores.transpose(1, 0, 2), strict=True):
            last = max(np.flatnonzero(~np.isnan(rounds).all(axis=1)), default=0)
            first = n_rows // self.strides[0], _mean(rounds[0])
            yield Cell(params, _mean(rounds[last]), tuple(rounds[last].tolist()), n_rows // self.strides[last], first)

    def warn_if_on_edge(self, best: int) -> None:
        """If the best cell has an end of the range of C or gamma, and gains on the cell beside it."""
        for name in ("C", "gamma"):
            values, own = self.axes.get(name, []), self.cells[best].get(name)
            if len(values) < 3 or not all(isinstance(one, Real) for one in values) or min(values) < own < max(values):
                continue
            place, further = (1, "smaller") if own == min(values) else (-2, "larger")
            beside = self.cells[best] | {name: sorted(values)[place]}
            other = next(at for at, cell in enumerate(self.cells) if all(cell[key] is beside[key] for key in cell))
            shared = [scores for scores in self.scores if not np.isnan(scores[other]).all()]
            if shared and _mean(shared[-1][best] - shared[-1][other]) > _LEAST_GAIN * abs(_mean(shared[-1][best])):
                advice = f"Widen the grid (--log2{name[0].lower()})"
                if name == "C" and not getattr(self.estimator, "scale_target", True):
                    advice += ", or give scale_target=True (--scale-target)"
                message = (
                    f"the best cell has {name} = {own:g}, at the edge of the grid, so a {further} one may be better"
                )
                warnings.warn(f"{message}. {advice}", AdviceWarning, stacklevel=3)

    def _cost(self, cell: int) -> float | None:
        cost = self.cells[cell].get("C", vars(self.estimator).get("C"))
        return None if cost is None else float(cost)

    def _paths(self, cells: list[int]) -> list[list[int]]:
        """Group the cells into paths. A path's cells differ in C alone, and are sorted by it."""
        paths = defaultdict(list)
        for cell in sorted(cells, key=lambda cell: (self._cost(cell) or 0, cell)):
            paths[tuple(id(value) for name, value in self.cells[cell].items() if name != "C")].append(cell)
        return list(paths.values())

    def _job(self, path: list[int], fold: int, stride: int) -> SearchJob:
        estimator = trial_copy(self.estimator, **self.cells[path[0]])
        return SearchJob(estimator, list(map(self._cost, path)), self.folds[fold], stride, self.metric, self.enrichment)

    def _ranked(self, cells: list[int], scores: np.ndarray) -> list[int]:
        """The cells from best to worst. A tie goes to the smaller C, whose model is the smoother."""
        means = {cell: mean for cell in cells if not math.isnan(mean := _mean(scores[cell]))}
        if not means:
            raise ValueError(f"the metric {self.metric.name} is undefined on every fold; try fewer folds")
        return sorted(means, key=lambda cell: (-round(means[cell], 12), self._cost(cell) or 0, cell))


def _mean(scores: np.ndarray) -> float:
    return math.nan if np.isnan(scores).all() else float(np.nanmean(scores))


def default_grid(
    estimator: Predictor, table: TableEncoding | None = None, checkpoint: Any = None
) -> dict[str, list[Any]]:
    """LIBSVM's values of C and of gamma, for those of the two that change this estimator's model."""
    estimator, recipe = settled(estimator, table), recipe_of(estimator, table)
    costs, gammas = _powers(-5, 15), _powers(-15, 3)
    if table is not None and estimator.scale == "mixed" and has_table_defaults(checkpoint):
        usual = -round(math.log2(table.entries))
        costs, gammas = _powers(-3, 9), _powers(usual - 6, usual + 4)
    if recipe.learns_kernel:  # learning finds the gammas, and needs no extreme C to make up for them
        costs, gammas = _powers(-3, 7), ["learn"]
    axes = {
        "C": "C" in vars(estimator) and costs,
        "gamma": (recipe.kernel.kernel.needs_gamma or gammas == ["learn"]) and gammas,
        "epsilon": hasattr(estimator, "epsilon") and getattr(estimator, "scale_target", False) and _EPSILONS,
    }
    return {name: list(values) for name, values in axes.items() if values}


def _powers(first: int, last: int) -> list[Any]:
    return [2.0**power for power in range(first, last + 1, 2)]
