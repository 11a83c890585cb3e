"""Scores of validated outputs, by which an automatic fit chooses its stages and its model."""

import math
import warnings
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy import sparse
from sklearn.metrics import roc_auc_score

from streamsvm.fitting.automatic.link import Calibration, assumed_calibration, fitted_calibration
from streamsvm.fitting.inspection import AdviceWarning
from streamsvm.fitting.recipe import Measure
from streamsvm.fitting.solving import fit_of
from streamsvm.kernels.standard import Linear
from streamsvm.model.expansion import Expansion
from streamsvm.model.probability import probabilities
from streamsvm.model.report import Report
from streamsvm.problems.labels import Labels
from streamsvm.rows.source import MemoryRows, spans
from streamsvm.trainers.trainer import Formulation, Trained, Validation

_BLOCK_VALUES = 1 << 15
_OF_RARE_CLASSES, _RARE = ("balanced_accuracy", "f1", "f1_macro", "recall"), 0.4  # the latter of an even share
_FAR = 10  # standard deviations


class Verdict(NamedTuple):
    scores: dict[str, float]
    merit: tuple[float, float]  # the metric's score, and for a tie the negated mean loss; higher is better
    losses: np.ndarray  # each row's log loss or squared error, times its share of the weight
    calibration: Calibration | None
    validation: Validation

    def is_clearly_above(self, other: "Verdict") -> bool:
        """By the metric, and in the loss by two standard errors, or by half: a few rows may make up most of it."""
        gains = other.losses - self.losses
        enough = min(2 * math.sqrt(len(gains)) * gains.std(), other.losses.sum() / 2)
        return self.merit > other.merit and gains.sum() > enough


class Judge:
    """The labels' weights include those of the classes. These steer the model, and are left out of its scores."""

    def __init__(self, formulation: Formulation, measure: Measure | None) -> None:
        self.formulation, self.measure, data, classes = formulation, measure, formulation.data, formulation.classes
        loss = "log_loss" if classes is not None else "log_rmse" if formulation.is_logarithmic else "rmse"
        self.metric = measure.name if measure else loss
        self.assumed, self._shares, means = None, np.ones(1), np.zeros(1)  # the targets are standardised
        if classes is not None:
            totals = classes.counts * (1 if formulation.class_weights is None else formulation.class_weights)
            if data.weight is not None:
                blocks = map(self.weighted, data.label_blocks())
                totals = np.sum([np.bincount(block.y, block.weight, len(classes.names)) for block in blocks], axis=0)
            self._shares = totals / totals.sum()
            self.assumed = assumed_calibration(self._shares)
            means = 2 * self._shares[-len(formulation.problems) :] - 1
        nothing = MemoryRows(np.zeros((0, data.source.n_features))), sparse.csr_array((0, len(means)))
        message = "the model is a constant, since no other validated better"
        report = Report(False, None, None, None, rows=data.source.n_rows, strategy="constant", message=message)
        self.constant = fit_of(
            formulation, Trained(Expansion(Linear(), *nothing, means), report, is_unchecked=True), None
        )

    def warn_of_rare_class(self) -> None:
        """Calibrated probabilities that agree with `predict` leave no threshold to choose."""
        if self.metric in _OF_RARE_CLASSES and self._shares.min() < _RARE / len(self._shares):
            message = (
                f"metric={self.metric!r} chooses among models, but each predicts the likeliest class, so seldom one "
                f'that has {self._shares.min():.1%} of the weight; add class_weight="balanced" to move the boundary'
            )
            warnings.warn(message, AdviceWarning, stacklevel=2)

    def warn_of_outliers(self) -> None:
        """For when the constant has won."""
        if self.formulation.classes is None:
            count, total, far = 0, 0.0, 0.0
            for labels in self.formulation.data.label_blocks():
                is_far, squares = (np.abs(labels.y) > _FAR) & (labels.weight > 0), labels.weight * labels.y**2
                count, total, far = count + int(is_far.sum()), total + squares.sum(), far + squares[is_far].sum()
            if far > total / 2:
                message = (
                    f"the model is a constant, perhaps because {count:,} extreme target(s) hold {far / total:.0%} of "
                    "the variance; correct or cap them, or give log_target=True (--log-target)"
                )
                warnings.warn(message, AdviceWarning, stacklevel=2)

    def weighted(self, labels: Labels) -> Labels:
        by_class = self.formulation.class_weights
        return labels if by_class is None else labels._replace(weight=labels.weight * by_class[labels.y])

    @property
    def steering(self) -> Callable[[Labels, np.ndarray], float] | None:
        """The staged trainer's score."""
        return None if self.measure is None else self._steering

    def _steering(self, labels: Labels, outputs: np.ndarray) -> float:
        """Where the rows leave the metric undefined, as for lack of a class, the squared error takes its place."""
        assert self.measure is not None
        is_calibrated = self.assumed is not None and not self.measure.is_of_ranks
        calibration = fitted_calibration(Validation(labels, outputs)) if is_calibrated else self.assumed
        if not math.isnan(score := self._measured(self.measure, labels, outputs, calibration)):
            return score
        targets = labels.y[:, None]
        if (classes := self.formulation.classes) is not None:
            targets = np.where(targets == np.arange(len(classes.names))[-outputs.shape[1] :], 1, -1)
        return -float(np.average(((outputs - targets) ** 2).mean(axis=1), weights=labels.weight))

    def constant_verdict(self, labels: Labels) -> Verdict:
        means = self.constant.model.expansion.intercepts
        return self.verdict(Validation(labels, np.broadcast_to(means, (len(labels.y), len(means)))), self.assumed)

    def verdict(self, validation: Validation, calibration: Calibration | None = None) -> Verdict:
        """A classifier's outputs are calibrated first, unless their `calibration` is given."""
        (labels, outputs), own = validation, self._own_weights(validation.labels)
        if self.assumed is None:
            model, losses = self.constant.model, (outputs[:, 0] - labels.y) ** 2
            predicted, truth = model.predictions(outputs.astype(np.float64)), model.predictions(labels.y[:, None])
            error, spread = own @ (predicted - truth) ** 2, own @ (truth - own @ truth) ** 2
            scores = {"rmse": math.sqrt(error), "r2": 1 - error / spread if np.ptp(truth) else math.nan}
            scores |= {"log_rmse": math.sqrt(own @ losses) * model.target_deviation} if model.is_logarithmic else {}
        else:
            calibration = calibration or fitted_calibration(validation)
            model, (losses, hits) = replace(self.constant.model, link=calibration.link), np.empty((2, len(own)))
            for start, stop in spans(len(own), 1 + _BLOCK_VALUES // outputs.shape[1]):
                chances, y = probabilities(model, outputs[start:stop] + calibration.shifts), labels.y[start:stop]
                losses[start:stop], hits[start:stop] = -np.log(chances[np.arange(len(y)), y]), chances.argmax(1) == y
            scores = {"accuracy": np.average(hits, weights=own), "log_loss": own @ losses}
            if outputs.shape[1] == 1 and np.ptp(labels.y):
                scores["roc_auc"] = roc_auc_score(labels.y, outputs[:, 0], sample_weight=own)
        losses *= labels.weight / labels.weight.sum()
        merit = -losses.sum()
        if self.measure is not None:
            try:
                merit = scores[self.metric] = self._measured(self.measure, labels, outputs, calibration)
            except ValueError:  # such as a logarithm of a prediction below 0, which must not end the other candidates
                merit = scores[self.metric] = math.nan
        scores = {name: float(value) for name, value in scores.items()}
        return Verdict(
            scores, (-math.inf if math.isnan(merit) else merit, -losses.sum()), losses, calibration, validation
        )

    def _measured(
        self, measure: Measure, labels: Labels, outputs: np.ndarray, calibration: Calibration | None
    ) -> float:
        model, weights = self.constant.model, self._own_weights(labels)
        truth = model.predictions(labels.y[:, None]) if model.classes is None else model.classes[labels.y]
        if calibration is not None:
            model, outputs = replace(model, link=calibration.link), outputs + calibration.shifts
        with warnings.catch_warnings(action="ignore"):  # a constant never predicts some classes
            return measure.score(model, outputs, truth, weights if np.ptp(weights) else None)

    def _own_weights(self, labels: Labels) -> np.ndarray:
        """They add up to 1."""
        by_class = self.formulation.class_weights
        weights = labels.weight if by_class is None else labels.weight / by_class[labels.y]
        return weights / weights.sum()
