"""What a model is for. A goal encodes the labels and weights, and states the problems to solve on them."""

import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from streamsvm.execution.session import Session
from streamsvm.fitting.inputs import Input
from streamsvm.fitting.targets import class_data, regression_data, weight_column, with_stream_classes
from streamsvm.model.model import Model, Scheme
from streamsvm.passes.statistics import KernelSpec
from streamsvm.problems.formulations import Problem, Regression, Separation, Split
from streamsvm.problems.labels import Data
from streamsvm.problems.pairs import Pairs
from streamsvm.rows.classes import Classes, balanced
from streamsvm.rows.source import MAX_PAIRED_CLASSES
from streamsvm.trainers.trainer import Formulation

_LARGE_TARGET = 1e4


class Goal(ABC):
    seeks_outliers = False

    @abstractmethod
    def formulate(self, session: Session, inputs: Input, kernel: KernelSpec) -> Formulation: ...

    def ignored_classes(self) -> list[Any]:
        return []

    def as_in(self, model: Model) -> "Goal":
        """This goal, with whatever the model has fixed."""
        return self

    def for_stream(self, model: Model | None, classes: Any) -> "Goal":
        """The goal of a chunk for `partial_fit`, which has made the `model` so far and was given the `classes`."""
        if classes is not None:  # scikit-learn's regressors take sample_weight in this place
            advice = "to give weights, name them as sample_weight="
            warnings.warn(f"only a classifier takes classes, so this estimator ignores classes; {advice}", stacklevel=4)
        return self if model is None else self.as_in(model)


@dataclass(frozen=True)
class Classify(Goal):
    problem: Callable[[Split], Separation]
    class_weight: Any = None
    is_pairwise: bool = False  # or else each of over two classes meets all the rest

    def formulate(self, session: Session, inputs: Input, kernel: KernelSpec) -> Formulation:
        return self._posed(*class_data(session, inputs), kernel)

    def ignored_classes(self) -> list[Any]:
        weights = self.class_weight if isinstance(self.class_weight, dict) else {}
        return [name for name, weight in weights.items() if not weight]

    def for_stream(self, model: Model | None, classes: Any) -> Goal:
        if self.class_weight == "balanced":
            raise ValueError('partial_fit cannot know class_weight="balanced" for the whole stream; give a dict')
        given, known = None if classes is None else np.unique(classes), None if model is None else model.classes
        if given is not None and known is not None and not np.array_equal(given, known):
            raise ValueError(f"classes={given.tolist()} differs from the model's, {known.tolist()}")
        return _ClassifyChunk(self.problem, self.class_weight, self.is_pairwise, given if known is None else known)

    def _weights(self, data: Data, classes: Classes) -> np.ndarray:
        return classes.weights(self.class_weight)

    def _against_the_rest(self, number: int, weights: tuple[float, ...] | None) -> Split:
        return Split(number, None, weights)

    def _posed(self, data: Data, classes: Classes, kernel: KernelSpec) -> Formulation:
        classes = replace(classes, counts=_class_totals(data, classes, np.sign))  # rows of weight 0 do not count
        weights, n_classes = self._weights(data, classes), len(classes.names)
        posed = partial(Formulation, data, kernel=kernel, classes=classes, class_weights=weights)
        if classes.is_multilabel:
            return posed([self.problem(Split(label, None, tuple(own))) for label, own in enumerate(weights)])
        if (n_present := np.count_nonzero(classes.counts * weights)) < 2:
            weighted = "" if n_classes < 2 else " with a weight above zero"
            raise ValueError(f"The number of classes has to be greater than one; got {n_present} class{weighted}")
        given = None if self.class_weight is None else tuple(weights)
        if n_classes == 2:
            return posed([self.problem(Split(1, None, given))], scheme="binary")
        if not self.is_pairwise:
            return posed([self.problem(self._against_the_rest(one, given)) for one in range(n_classes)], scheme="ovr")
        if n_classes > MAX_PAIRED_CLASSES:
            raise ValueError(
                f"y has more than {MAX_PAIRED_CLASSES:,} classes, the limit for one-vs-one; "
                'use multi_class="ovr" or LinearSVC, or for a numeric target SVR'
            )
        return posed(Pairs(self.problem(Split(0, None, given)), n_classes), scheme="ovo")


class ClassifyAsLiblinear(Classify):
    """Sample weights count in "balanced", and a class's weight does not count where it is among the rest."""

    def _weights(self, data: Data, classes: Classes) -> np.ndarray:
        is_balanced = self.class_weight == "balanced"
        return balanced(_class_totals(data, classes, np.asarray)) if is_balanced else super()._weights(data, classes)

    def _against_the_rest(self, number: int, weights: tuple[float, ...] | None) -> Split:
        return Split(number) if weights is None else Split(number, None, (1.0, weights[number]), is_by_side=True)


@dataclass(frozen=True)
class _ClassifyChunk(Classify):
    names: np.ndarray | None = None  # of the whole stream's classes; by default those of this chunk

    def formulate(self, session: Session, inputs: Input, kernel: KernelSpec) -> Formulation:
        data, found = class_data(session, inputs)
        data, known = with_stream_classes(session, data, found, found.names if self.names is None else self.names)
        # A chunk may lack any class, so its weights must not decide which classes count as present.
        return replace(self._posed(replace(data, weight=None), known, kernel), data=data)


@dataclass(frozen=True)
class Regress(Goal):
    problem: Regression
    scale_target: bool | tuple[float, float] | None  # whether to standardise the targets, or their (mean, deviation)
    log_target: bool = False

    def formulate(self, session: Session, inputs: Input, kernel: KernelSpec) -> Formulation:
        data, scaling = regression_data(session, inputs, self.scale_target, self.log_target)
        problem = replace(self.problem, origin=_origin(data))
        return Formulation(
            data, [problem], kernel, "regression", target_scaling=scaling, is_logarithmic=bool(self.log_target)
        )

    def as_in(self, model: Model) -> Goal:
        return replace(self, scale_target=model.target_scaling, log_target=model.is_logarithmic)


@dataclass(frozen=True)
class Describe(Goal):
    """Needs no labels."""

    scheme: Scheme
    problems: Sequence[Problem] = ()
    seeks_outliers: bool = False

    def formulate(self, session: Session, inputs: Input, kernel: KernelSpec) -> Formulation:
        data = Data(inputs.source, None, weight_column(session, inputs))
        return Formulation(data, self.problems, kernel, self.scheme)


def _class_totals(data: Data, classes: Classes, share: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
    """`classes.counts`, with each row counted by the `share` of its sample weight."""
    if data.weight is None:
        return classes.counts
    totals = np.zeros(classes.counts.shape)
    for _, y, weight in data.label_blocks():
        if classes.is_multilabel:
            totals += np.column_stack([np.einsum("r,rl->l", share(weight), y == mark) for mark in (0, 1)])
        else:
            totals += np.bincount(y, share(weight), len(totals))
    return totals


def _origin(data: Data) -> float:
    """What to subtract from the targets: their median if it is so large that the gradient would lose digits, or 0."""
    n_rows = data.source.n_rows
    labels = data.labels(np.arange(0, n_rows, 1 + n_rows // 256))
    targets = np.sort(labels.y[labels.weight > 0])
    median = float(targets[len(targets) // 2]) if len(targets) else 0.0
    return median if abs(median) > _LARGE_TARGET else 0.0
