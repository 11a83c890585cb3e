"""Fit what a model needs to give probabilities, as LIBSVM does, from decision values that come a block at a time.

A classifier gets Platt's sigmoid (1999) for each problem. A regression gets the scale of a Laplace distribution of its
errors (Lin and Weng, 2004). A one-class model gets ten quantiles of its decision values, LIBSVM's density marks.
"""

import warnings
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import reduce

import numpy as np

from streamsvm.execution.session import Session
from streamsvm.execution.settings import Checkpoint
from streamsvm.fitting.recipe import Recipe
from streamsvm.fitting.scores import Scores
from streamsvm.kernels.base import Kernel
from streamsvm.kernels.threads import Stopped
from streamsvm.model.expansion import Expansion
from streamsvm.model.model import Model
from streamsvm.passes.fingerprint import run_fingerprint
from streamsvm.passes.prediction import outputs
from streamsvm.problems.folds import calibration_folds, timeline_of, workspace
from streamsvm.problems.formulations import FEW_PROBLEMS, Problem
from streamsvm.problems.labels import Data, Labels, joined
from streamsvm.problems.strata import Strata, noise
from streamsvm.rows.classes import LABEL_STEP
from streamsvm.rows.source import spans
from streamsvm.rows.view import View
from streamsvm.storage.checkpoint_file import FORMAT, read_fingerprint
from streamsvm.storage.files.column import Column
from streamsvm.storage.hdf5.file import format_of
from streamsvm.storage.keys import blocks_of
from streamsvm.trainers.staged.plan import most_held_out
from streamsvm.trainers.trainer import N_FOLDS, Formulation, Trained, Trainer, Validation

_ROWS_AFTER_TIME_LIMIT = 500
_MARKS_PER_SIGN = 5
_SMALL_CLASS = 4 * N_FOLDS
_NAMES_SHOWN = 10
_GROUPS = "the digest of the groups of rows"
LabelledValues = Iterator[tuple[Labels, np.ndarray]]  # rows, and their [row, output] decision values


def calibrated(
    session: Session,
    formulation: Formulation,
    recipe: Recipe,
    trained: Trained,
    model: Model,
    checkpoint: Checkpoint | None,
) -> tuple[Model, bool, Validation | None]:
    """The model with its probabilities, and whether there was time for them. If not, they are from training rows.

    If the recipe asks for intervals, a sample of those rows' values comes back too.
    """
    trainer, seen = recipe.trainer, list[Validation]() if recipe.has_intervals else None
    calibration, is_complete = _Calibration(session, formulation.data, formulation.problems, trained, seen), True
    try:
        if model.scheme == "novelty":
            model = calibration.fitted(model, calibration.scores(calibration.in_sample(model.expansion)))
        elif formulation.data.times is not None:
            model = calibration.on_later_rows(model, formulation, trainer, checkpoint)
        else:
            data = formulation.data
            if checkpoint is not None:
                checkpoint, data = _with_its_groups(session, checkpoint, data, model.expansion.kernel)
            folds = calibration_folds(session, data, N_FOLDS, trainer.method.seed)
            fold_models = trainer.train_folds(session, formulation, trained, folds, checkpoint)
            model = calibration.on_folds(model, folds, fold_models)
    except Stopped:
        model, is_complete = replace(calibration, session=session.unhurried()).after_time_limit(model), False
    return replace(model, report=model.report.changed(seconds=session.seconds)), is_complete, _in_order(seen)


def _in_order(pieces: list[Validation] | None) -> Validation | None:
    if pieces is None:
        return None
    order = np.argsort((labels := joined([one.labels for one in pieces])).rows)
    return Validation(labels.subset(order), np.concatenate([one.outputs for one in pieces])[order])


def _with_its_groups(session: Session, checkpoint: Checkpoint, data: Data, kernel: Kernel) -> tuple[Checkpoint, Data]:
    """The folds' checkpoint, tied to their groups. One that this run saved without groups goes on without them."""
    if (keys := data.groups()) is None:
        return checkpoint, data
    saved = read_fingerprint(checkpoint.path) if format_of(checkpoint.path) == FORMAT else {}
    if saved and _GROUPS not in saved and saved == run_fingerprint(session, checkpoint, data, kernel):
        return checkpoint, Data(data.source, data.y, data.weight)
    digest = reduce(lambda checksum, block: zlib.crc32(block.tobytes(), checksum), blocks_of(keys), 0)
    return replace(checkpoint, parameters=checkpoint.parameters | {_GROUPS: f"{digest:x}"}), data


def labelled_values(session: Session, data: Data, expansion: Expansion, rows: np.ndarray) -> LabelledValues:
    """The labels and the decision values of these rows, a block at a time."""
    done = 0
    for values in outputs(session, expansion, View(data.source, rows)):
        yield data.labels(rows[done : done + len(values)]), values
        done += len(values)


@dataclass(frozen=True)
class _Calibration:
    """Its methods raise Stopped if time runs out."""

    session: Session
    data: Data
    problems: Sequence[Problem]
    trained: Trained
    seen: list[Validation] | None = None  # gets a sample of the last values that were scored

    def on_folds(self, model: Model, folds: Column, fold_models: Iterator[Expansion]) -> Model:
        """The folds' models are trained only if they are asked for, which they are not if there is a shortcut."""
        scores = self._by_shortcut(folds) if self.seen is None else None
        return self._on_held_out(model, scores or self.scores(self._held_out(folds, fold_models)))

    def on_later_rows(
        self, model: Model, formulation: Formulation, trainer: Trainer, checkpoint: Checkpoint | None
    ) -> Model:
        """The latest rows calibrate, by a model of the others."""
        masks = next(timeline_of(self.session, self.data).splits([1 - 1 / N_FOLDS], trainer.method.seed))
        earlier, later = map(self._only, masks)
        found = trainer.started_from(self.trained).train(self.session, formulation.on_sample(earlier), checkpoint)
        self.session.executor.threads.check()
        places = (start + np.flatnonzero(masks[1][start:stop]) for start, stop in spans(len(masks[1]), 8 * LABEL_STEP))
        values = (one for rows in places for one in labelled_values(self.session, later, found.expansion, rows))
        return self._on_held_out(model, replace(self, data=later).scores(values))

    def _only(self, mask: np.ndarray) -> Data:
        weights = (labels.weight * mask[labels.rows] for labels in self.data.label_blocks())
        return replace(self.data, weight=workspace(self.session).collected(weights, len(mask), np.float64))

    def _on_held_out(self, model: Model, scores: Scores) -> Model:
        model = self.fitted(model, scores)
        return model if model.sigmoids is None else replace(model, sigmoids=self._corrected(model, scores))

    def after_time_limit(self, model: Model) -> Model:
        """Calibrate on a few training rows. That is overconfident, but quick."""
        strata, max_time, report = Strata(self.data), self.session.resources.max_time, model.report
        rows = strata.draw(_ROWS_AFTER_TIME_LIMIT, strata.proportional_quotas(_ROWS_AFTER_TIME_LIMIT), 0)
        reason = f"stopped at max_time={max_time:g} s after training" if report.converged else report.message
        fitted = "probabilities" if self.seen is None else "intervals"
        message = f"{reason}; for lack of time, {fitted} come from {len(rows)} training rows, not from held-out ones"
        report = replace(report, converged=False, global_optimum=False, message=message)
        return replace(for_all_rows(self._fitted_on_rows(model, rows), self.data, rows), report=report)

    def _held_out(self, folds: Column, fold_models: Iterator[Expansion]) -> LabelledValues:
        check = self.session.executor.threads.check
        check()
        for fold, expansion in enumerate(fold_models):
            check()
            for start, stop in spans(len(folds), 8 * LABEL_STEP):
                rows = start + np.flatnonzero(folds.read(start, stop) == fold)
                yield from labelled_values(self.session, self.data, expansion, rows)

    def _fitted_on_rows(self, model: Model, rows: np.ndarray) -> Model:
        """Calibrate on these training rows. If there are many problems, they share a sigmoid fitted to some of them."""
        if len(self.problems) <= FEW_PROBLEMS:
            values = labelled_values(self.session, self.data, model.expansion, rows)
            return self.fitted(model, self.scores(values, rows))
        numbers = np.arange(FEW_PROBLEMS) * len(self.problems) // FEW_PROBLEMS
        values = labelled_values(self.session, self.data, model.expansion.selected(numbers), rows)
        sigmoid = self._for_problems(numbers).scores(values, rows).shared_sigmoid()
        sigmoid[1] *= model.scheme != "ovo"  # a pair's order is arbitrary
        return replace(model, sigmoids=np.tile(sigmoid, (len(self.problems), 1)))

    def _corrected(self, model: Model, scores: Scores) -> np.ndarray:
        """The sigmoids, corrected for classes with very few rows.

        Holding out a row of a tiny class biases the fold's model against that class, so that the sigmoid
        can come out reversed. It is then fitted to the model's own values, as Platt does for a linear model.
        """
        assert model.sigmoids is not None and model.classes is not None
        sigmoids, sizes = model.sigmoids.copy(), scores.class_sizes()
        least, is_reversed = sizes.min(axis=1), (sigmoids[:, 0] >= 0) & (sizes.min(axis=1) > 0)
        is_tiny = (least == 1) | (is_reversed & (least < N_FOLDS)) | ((least == 0) & (self.data.times is not None))
        if len(numbers := np.flatnonzero(is_tiny)):
            if everywhere := self._by_shortcut(None):
                sigmoids[numbers] = everywhere.sigmoids()[numbers]
            else:
                values = self.in_sample(model.expansion.selected(numbers))
                sigmoids[numbers] = self._for_problems(numbers).scores(values).sigmoids()
            tiny = _classes(model, is_tiny[:, None] & (sizes < N_FOLDS))
            among = "to hold any out" if self.data.times is None else "among the latest"
            _warn(tiny, f"{among}, so their probabilities are fitted to training rows")
        if (is_small := (is_reversed & ~is_tiny)[:, None] & (sizes < _SMALL_CLASS)).any():
            _warn(_classes(model, is_small), "to predict held-out ones, so their probabilities run against predict")
        return sigmoids

    def _by_shortcut(self, folds: Column | None) -> Scores | None:
        if (shortcut := self.trained.values) is None:
            return None
        found = shortcut(None if folds is None else folds.read(0, len(folds)))
        labels = self.data.labels(slice(0, self.data.source.n_rows))
        return None if found is None else Scores.of(self.session, found, labels, self.problems[0])

    def _for_problems(self, numbers: np.ndarray) -> "_Calibration":
        return replace(self, problems=[self.problems[number] for number in numbers])

    def in_sample(self, expansion: Expansion) -> LabelledValues:
        for span in spans(self.data.source.n_rows, 8 * LABEL_STEP):
            yield from labelled_values(self.session, self.data, expansion, np.arange(*span))

    def scores(self, values: LabelledValues, rows: np.ndarray | None = None) -> Scores:
        """Sort the decision values by problem. They are for `rows`, or by default for all rows."""
        sizes = np.zeros(len(self.problems), np.int64)
        for labels in self.data.label_blocks() if rows is None else [self.data.labels(rows)]:
            sizes += [len(problem.members(labels)) for _, problem in self._each_problem()]
        scores = Scores(self.session, sizes)
        if self.seen is not None:
            self.seen.clear()
        for labels, block in values:
            if self.seen is not None:
                is_kept = (labels.weight > 0) & (noise(labels.rows) * sizes[0] < most_held_out(self.session.budget, 1))
                self.seen.append(Validation(labels.subset(is_kept), block[is_kept]))
            for number, problem in self._each_problem():
                if len(members := problem.members(labels)):
                    scores.append(number, problem, labels.subset(members), block[members, number])
        return scores

    def fitted(self, model: Model, scores: Scores) -> Model:
        if model.scheme == "regression":
            return replace(model, noise=_laplace_scale(scores))
        if model.scheme == "novelty":
            return replace(model, density_marks=_density_marks(scores))
        return replace(model, sigmoids=scores.sigmoids())

    def _each_problem(self) -> Iterator[tuple[int, Problem]]:
        """Like `enumerate(self.problems)`, but raises Stopped if time runs out."""
        for numbered in enumerate(self.problems):
            self.session.executor.threads.check()
            yield numbered


def for_all_rows(model: Model, data: Data, rows: np.ndarray) -> Model:
    """The model, whose sigmoids were fitted to these rows, with each class as likely as it is among all of them.

    Drawing rows by their class adds a constant to the log odds (King and Zeng, 2001).
    """
    if model.sigmoids is None or model.classes is None:
        return model
    n_classes, sigmoids = len(model.classes), model.sigmoids.copy()

    def sides(labels: Labels) -> np.ndarray:
        """[(with, without), class] sums of weights."""
        own = labels.weight @ labels.y if labels.y.ndim == 2 else np.bincount(labels.y, labels.weight, n_classes)
        return np.array([own, labels.weight.sum() - own])

    with np.errstate(all="ignore"):
        own, rest = np.log(sides(data.labels(rows)) / sum(map(sides, data.label_blocks())))
        first, second = np.triu_indices(n_classes if model.scheme == "ovo" else 0, 1)
        shifts = own[first] - own[second] if model.scheme == "ovo" else (own - rest)[-len(sigmoids) :]
    sigmoids[:, 1] += np.where(np.isfinite(shifts), shifts, 0)
    return replace(model, sigmoids=sigmoids)


def _classes(model: Model, is_chosen: np.ndarray) -> np.ndarray:
    """The classes at the marked [problem, (positive, negative)] places. "The rest" counts as the class it opposes."""
    assert model.classes is not None
    if model.scheme == "ovo":
        sides = np.transpose(np.triu_indices(len(model.classes), 1))
    else:
        sides = np.array([[1, 0]]) if model.scheme == "binary" else np.arange(len(is_chosen))[:, None].repeat(2, axis=1)
    return model.classes[np.flatnonzero(np.bincount(sides[is_chosen]))]


def _warn(classes: np.ndarray, consequence: str) -> None:
    names = ", ".join(map(repr, classes[:_NAMES_SHOWN].tolist()))
    more = f" and {len(classes) - _NAMES_SHOWN:,} more" if len(classes) > _NAMES_SHOWN else ""
    warnings.warn(f"probability=True: the classes {names}{more} have too few rows {consequence}", stacklevel=2)


def _laplace_scale(errors: Scores) -> float:
    """The mean absolute error, without the errors beyond five standard deviations."""

    def mean_within(limit: float) -> float:
        sums = np.zeros(2)
        for block in errors.blocks():
            weights = block.weights * (np.abs(block.values) <= limit)
            sums += weights @ np.abs(block.values), weights.sum()
        return float(sums[0] / sums[1])

    return mean_within(5 * np.sqrt(2) * mean_within(np.inf))


def _density_marks(values: Scores) -> np.ndarray | None:
    """The midpoints of ten bins: five share the negative decision values equally, and five share the others."""
    n_rows, negatives = int(values.ends[0]), sum(np.count_nonzero(block.values < 0) for block in values.blocks())
    if min(negatives, n_rows - negatives) < _MARKS_PER_SIGN:
        message = f"probabilities need {_MARKS_PER_SIGN} training rows on each side of the boundary; the model has none"
        warnings.warn(message, stacklevel=2)
        return None
    steps = np.arange(_MARKS_PER_SIGN + 1)
    below = steps[:-1] * negatives // _MARKS_PER_SIGN
    above = negatives - 1 + steps[1:] * (n_rows - negatives) // _MARKS_PER_SIGN
    edges = np.insert(_order_statistics(values, np.concatenate([below, above])), _MARKS_PER_SIGN, 0.0)
    return (edges[:-1] + edges[1:]) / 2


def _order_statistics(values: Scores, ranks: np.ndarray) -> np.ndarray:
    """The values of these ranks. They are found by bisection, since the values may be too many to sort."""
    largest = max(np.abs(block.values).max() for block in values.blocks())
    low, high = np.full(len(ranks), -largest), np.full(len(ranks), largest)
    for _ in range(54):
        middle = (low + high) / 2
        reached = sum((block.values <= middle[:, None]).sum(axis=1) for block in values.blocks()) > ranks
        low, high = np.where(reached, low, middle), np.where(reached, middle, high)
    return high
