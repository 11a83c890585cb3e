"""Support vector classification."""

import math
from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from streamsvm.estimators.classifying import ProbabilisticClassifier
from streamsvm.estimators.docstrings import documented
from streamsvm.estimators.formulation import Formulation
from streamsvm.estimators.inputs import Input
from streamsvm.estimators.kernel_machine import FitResult
from streamsvm.estimators.parameters import UNSET
from streamsvm.estimators.predicting import Answer
from streamsvm.estimators.streaming import StreamingMachine
from streamsvm.estimators.targets import Classes, class_data, with_stream_classes
from streamsvm.execution.memory_plan import Plan, Problems
from streamsvm.execution.session import Session
from streamsvm.model.model import class_scores
from streamsvm.model.report import Report
from streamsvm.passes.statistics import sample_of
from streamsvm.problems.formulations import Classification, NuClassification, Separation, Split, lightest
from streamsvm.problems.labels import Data
from streamsvm.problems.pairs import Pairs
from streamsvm.rows.source import MAX_PAIRED_CLASSES
from streamsvm.training.weston_watkins import train_jointly

_MANY_PAIRS = 1000  # with more pairs of classes, the memory budget is checked before they are listed
# The values that these parameters may have in Weston and Watkins' problem.
_JOINT_SETTINGS: dict[str, tuple] = {
    "strategy": ("auto", "batch"),
    "finish": ("exact",),
    **dict.fromkeys(("chunk_size", "n_partitions", "subsample", "client", "checkpoint"), (None,)),
    "probability": (False, UNSET),
    "warm_start": (False,),
}


@dataclass(kw_only=True, eq=False, repr=False)
class _KernelClassifier(ProbabilisticClassifier, StreamingMachine):
    multi_class: str = "ovo"
    decision_function_shape: str = "ovr"
    break_ties: bool = False

    @abstractmethod
    def _problem(self, split: Split) -> Separation: ...

    @property
    def class_weight_(self) -> np.ndarray:
        """Each class's factor on C; for multi-label data, [label, (without, with)]."""
        names = self.classes_
        if self._notes.class_weights is not None:
            return self._notes.class_weights
        if self.class_weight == "balanced":
            raise AttributeError('a model file does not record the class sizes behind class_weight="balanced"')
        shape = (len(names), 2) if self._model.scheme == "multilabel" else len(names)
        return Classes(names, np.ones(shape)).weights(self.class_weight)

    @property
    def probA_(self) -> np.ndarray:
        return self._sigmoids()[:, 0]

    @property
    def probB_(self) -> np.ndarray:
        """With two classes, scikit-learn's sigmoid is that of the first class and the negated decision value."""
        return self._sigmoids()[:, 1] * (-1 if self._model.scheme == "binary" else 1)

    def _sigmoids(self) -> np.ndarray:
        sigmoids = self._fitted().sigmoids
        return np.empty((0, 2)) if sigmoids is None else sigmoids

    def _formulate(self, session: Session, inputs: Input) -> Formulation:
        return self._formulate_classes(session, *class_data(session, inputs))

    def _formulate_chunk(self, session: Session, inputs: Input, classes: Any) -> Formulation:
        if self.class_weight == "balanced":
            raise ValueError('partial_fit cannot know class_weight="balanced" for the whole stream; give a dict')
        data, found = class_data(session, inputs)
        names = found.names if classes is None else np.unique(classes)
        if self.__sklearn_is_fitted__():
            if classes is not None and not np.array_equal(names, self.classes_):
                raise ValueError(f"classes={names.tolist()} differs from the model's, {self.classes_.tolist()}")
            names = self.classes_
        data, known = with_stream_classes(session, data, found, names)
        # A chunk may lack any class, so its weights must not decide which classes count as present.
        return replace(self._formulate_classes(session, replace(data, weight=None), known), data=data)

    def _formulate_classes(self, session: Session, data: Data, classes: Classes) -> Formulation:
        n_pairs = math.comb(len(classes.names), 2)
        if self.multi_class == "ovo" and not classes.is_multilabel and n_pairs > _MANY_PAIRS:
            if len(classes.names) > MAX_PAIRED_CLASSES:
                raise ValueError(
                    f"y has more than {MAX_PAIRED_CLASSES:,} classes, the limit for one-vs-one; "
                    'use multi_class="ovr" or LinearSVC, or for a numeric target SVR'
                )
            sample, n_threads = sample_of(session, data.source), session.executor.n_threads
            pairs = Problems.of(data.label_bytes, n_pairs, True, 1, self._method().copies)
            Plan.of(session.budget, data.source, sample, self._kernel(), n_threads, problems=pairs)
        scheme, splits = self._splits(data, classes)
        if scheme == "ovr" and self.multi_class == "ovo":
            return Formulation(data, Pairs(self._problem(splits[0]), len(splits)), "ovo", classes)
        return Formulation(data, list(map(self._problem, splits)), scheme, classes)

    def _decisions(self, outputs: np.ndarray) -> np.ndarray:
        return class_scores(self._model.label_order, outputs) if self._counts_votes() else super()._decisions(outputs)

    def _decision_blocks(self, inputs: Input) -> Iterator[np.ndarray]:
        if self._counts_votes():
            return self._outputs(inputs, then=partial(class_scores, self._model.label_order))
        return super()._decision_blocks(inputs)

    def _counts_votes(self) -> bool:
        return self._model.scheme == "ovo" and self.decision_function_shape == "ovr"

    def _predictions(self, inputs: Input) -> Iterator[np.ndarray]:
        if self.break_ties and (self._model.scheme == "ovo" or self.decision_function_shape == "ovo"):
            return map(self._with_ties_broken, self._outputs(inputs))
        return super()._predictions(inputs)

    def _answers(self) -> dict[str, Answer]:
        return super()._answers() | ({"predict": self._with_ties_broken} if self.break_ties else {})

    def _with_ties_broken(self, outputs: np.ndarray) -> np.ndarray:
        if self.decision_function_shape == "ovo":
            raise ValueError("break_ties must be False when decision_function_shape is 'ovo'")
        if self._model.scheme == "ovo":
            return self.classes_[self._decisions(outputs).argmax(axis=1)]
        return self._model.predictions(outputs)


@documented()
@dataclass(kw_only=True, eq=False, repr=False)
class SVC(_KernelClassifier):
    """C-support vector classification: `C` trades the width of the margin against the training errors."""

    C: float = 1.0

    def _problem(self, split: Split) -> Separation:
        return Classification(split, float(self.C))

    def verify(self, X: Any, y: Any = None, sample_weight: Any = None, *, audit_all: bool = False) -> Report:
        if self.multi_class == "weston_watkins" and self._fitted().scheme != "binary":
            raise ValueError('verify checks two-class problems, and so no model of multi_class="weston_watkins"')
        return super().verify(X, y, sample_weight, audit_all=audit_all)

    def _check_parameters(self) -> None:
        super()._check_parameters()
        if self.multi_class != "weston_watkins":
            return
        for name, allowed in _JOINT_SETTINGS.items():
            if (value := getattr(self, name)) not in allowed:
                raise ValueError(
                    f'multi_class="weston_watkins" is one solve in memory, and cannot be combined with '
                    f'{name}={value!r}; use "ovo" or "ovr"'
                )

    def _solve(self, session: Session, formulation: Formulation) -> FitResult:
        """With two classes, Weston and Watkins' problem is the usual one."""
        if self.multi_class != "weston_watkins" or formulation.scheme == "binary":
            return super()._solve(session, formulation)
        if formulation.classes is None or formulation.classes.is_multilabel:
            raise ValueError('multi_class="weston_watkins" needs one class a row, not multi-label data; use "ovr"')
        costs, method = self.C * formulation.classes.weights(self.class_weight), self._method()
        trained = train_jointly(session, formulation.data, self._spec_of(formulation), costs, method)
        return self._calibrated(session, formulation, trained, method)


@documented()
@dataclass(kw_only=True, eq=False, repr=False)
class NuSVC(_KernelClassifier):
    """ν-support vector classification: `nu` bounds the share of margin errors and of support vectors."""

    nu: float = 0.5

    def _check_parameters(self) -> None:
        super()._check_parameters()
        if self.multi_class == "weston_watkins":
            raise ValueError('multi_class="weston_watkins" has no ν form; use SVC, or "ovo" or "ovr"')

    def _problem(self, split: Split) -> Separation:
        """Class weights count as sample weights do. Uneven ones can make any ν infeasible, so ν is then capped."""
        if split.weights is None:
            return NuClassification(split, float(self.nu))
        return NuClassification(replace(split, unit=lightest(split.weights)), float(self.nu), capped=True)
