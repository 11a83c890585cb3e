"""`partial_fit`, for the kernel estimators."""

import warnings
from dataclasses import replace
from typing import Any, Self

from sklearn.utils.metaestimators import available_if

from streamsvm.estimators.docstrings import documented
from streamsvm.estimators.formulation import Formulation
from streamsvm.estimators.inputs import Input, read_input
from streamsvm.estimators.inspection import inspect_sample
from streamsvm.estimators.kernel_machine import FitResult, KernelMachine
from streamsvm.estimators.narration import narrated
from streamsvm.estimators.preparing import prepared
from streamsvm.execution.session import Session
from streamsvm.model.model import Model
from streamsvm.passes.statistics import sample_of
from streamsvm.training.partial_fit import Retained, Stream


def _can_stream(estimator: KernelMachine) -> bool:
    conflicts = {
        "probability=True": estimator._fits_probabilities(),
        'kernel="precomputed"': estimator.kernel == "precomputed",
        'finish="route"': estimator.finish == "route",
        'multi_class="weston_watkins"': getattr(estimator, "multi_class", None) == "weston_watkins",
        "subsample": estimator.subsample is not None,
        "checkpoint": estimator.checkpoint is not None,
        "max_time": estimator.max_time is not None,
    }
    for name, applies in conflicts.items():
        if applies:
            raise AttributeError(f"partial_fit cannot be combined with {name}; leave that out, or use fit")
    return True


class StreamingMachine(KernelMachine):
    _retained: Retained | None = None

    @available_if(_can_stream)
    @documented()
    def partial_fit(self, X: Any, y: Any = None, classes: Any = None, sample_weight: Any = None) -> Self:
        """Learn from the next rows of a stream. Approximate, since only the rows near the margin are retained.

        The first call fixes gamma, the scaling and the classes: `classes` if given, and otherwise those in y.
        """
        self._check_parameters()
        previous = self._model if self.__sklearn_is_fitted__() else None
        inputs = (
            self._aligned_input(X, y, sample_weight)
            if previous
            else read_input(self, self._kernel(), X, y, sample_weight)
        )
        with narrated(self.verbose), Session(self._resources()) as session:
            inputs = inputs if previous else prepared(self, session, inputs)
            formulation = self._formulate_chunk(session, inputs, classes)
            stream, retained = self._stream(session, inputs, formulation, previous), self._retained
            if previous and retained is None:
                retained = stream.resume(previous, self._notes.vector_labels, formulation.data)
            trained, retained, vectors = stream.update(retained, formulation.data)
        trained = trained.as_approximation("the rows that partial_fit retained", retained.seen)
        model = replace(
            self._model_of(formulation, trained, vectors),
            n_features=trained.expansion.vectors.n_features,
            first_index=(previous or inputs).first_index,
            feature_names=(previous or inputs).feature_names,
            table=(previous or inputs).table,
        )
        self._adopt(model)
        self._keep_notes(formulation, FitResult(model, trained.fell_short), vectors)
        self._retained = retained
        self._announce()
        return self

    def _formulate_chunk(self, session: Session, inputs: Input, classes: Any) -> Formulation:
        if classes is not None:  # scikit-learn's regressors take sample_weight in this place
            advice = "to give weights, name them as sample_weight="
            warnings.warn(f"{type(self).__name__} ignores classes; {advice}", stacklevel=3)
        return (
            self._formulate_as_fitted(session, inputs)
            if self.__sklearn_is_fitted__()
            else self._formulate(session, inputs)
        )

    def _stream(self, session: Session, inputs: Input, formulation: Formulation, previous: Model | None) -> Stream:
        method = replace(self._method(), finish="exact")
        if previous is None:
            inspect_sample(inputs, sample_of(session, inputs.source), self._kernel_spec(), method)
            spec = self._spec_of(self._with_learned_kernel(session, formulation))
            return Stream(session, spec.fitted(session, inputs.source), formulation.problems, method)
        if previous.report.compression is not None and previous.support is None:
            raise ValueError("partial_fit cannot continue a compressed model, whose vectors are not support vectors")
        if previous.scheme != formulation.scheme or previous.expansion.routing is not None:
            raise ValueError("partial_fit cannot continue a model with another multi_class, finish or kind of labels")
        return Stream(session, previous.expansion.kernel, formulation.problems, method)

    def _adopt(self, model: Model) -> None:
        super()._adopt(model)
        self._retained = None
