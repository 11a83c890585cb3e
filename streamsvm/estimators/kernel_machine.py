"""What the five exact kernel estimators share: the exact trainer's options, its tools, and the fitted attributes."""

import warnings
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from sklearn.base import clone
from sklearn.utils.metaestimators import available_if

from streamsvm.compression.compress import compressed
from streamsvm.estimators.base import Predictor, read_for, recipe_of, with_model
from streamsvm.estimators.parameters import documented, require_streamable, whole
from streamsvm.estimators.roles import WithKernel
from streamsvm.execution.session import Session
from streamsvm.execution.settings import Method
from streamsvm.fitting import forecast, pipeline
from streamsvm.fitting.narration import narrated
from streamsvm.model.report import Report
from streamsvm.rows.block import Block
from streamsvm.trainers.exact.train import ExactTrainer, state_copies
from streamsvm.trainers.exact.verification import verify
from streamsvm.trainers.trainer import Notes as Notes  # the first release's pickles look for it here
from streamsvm.trainers.trainer import Trainer


@dataclass(kw_only=True, eq=False, repr=False)
class KernelMachine(WithKernel, Predictor):
    tol: float = 1e-3
    max_iter: int = -1
    probability: bool = False
    shrinking: bool = True
    cache_size: float = 200
    strategy: str = "auto"
    finish: str = "exact"
    chunk_size: int | None = None
    n_partitions: int | None = None
    subsample: float | None = None
    selection: str = "random"

    def _trainer(self, method: Method) -> Trainer:
        copies = state_copies(self._fits_probabilities(), self.checkpoint is not None)
        options = {name: getattr(self, name) for name in ("strategy", "finish", "chunk_size", "n_partitions")}
        method = replace(method, **options, cache_bytes=self.cache_size * 2**20, copies=copies)
        return ExactTrainer(method, keeps_gradients=bool(self.warm_start))

    @available_if(lambda self: require_streamable(self._parameters()))
    @documented()
    def partial_fit(self, X: Any, y: Any = None, classes: Any = None, sample_weight: Any = None) -> Self:
        """Learn from the next rows of a stream. Approximate, since only the rows near the margin are retained.

        The first call fixes gamma, the scaling and the classes: `classes` if given, and otherwise those in y.
        """
        if (earlier := self._last_fit()) is None:
            recipe, _, inputs = read_for(self, X, y, sample_weight)
        else:
            recipe, inputs = recipe_of(self), self.fitted_.aligned(X, y, sample_weight)
        self._adopt(*pipeline.partial_fit(recipe, inputs, classes, earlier))
        return self._announced()

    @documented(
        X="The rows that the model was trained on, in the same order.",
        audit_all="Whether to audit every row, which takes some fifty times as long.",
    )
    def verify(self, X: Any, y: Any = None, sample_weight: Any = None, *, audit_all: bool = False) -> Report:
        """Recompute the certificate from the training data, in float64, whatever training reported.

        Every row is checked. The extreme rows and a sample are then audited by the kernel's plain formula.
        """
        recipe, model, inputs = recipe_of(self), self._fitted(), self.fitted_.aligned(X, y, sample_weight)
        if not isinstance(recipe.trainer, ExactTrainer) and model.scheme != "binary":
            raise ValueError('verify checks two-class problems, and so no model of multi_class="weston_watkins"')
        with Session(self._resources()) as session:
            formulation = recipe.goal.as_in(model).formulate(session, inputs, recipe.kernel)
            return verify(session, formulation, model, self.tol, audit_all)

    @documented()
    def forecast(self, X: Any, y: Any = None, sample_weight: Any = None) -> forecast.Forecast:
        """Estimate the `seconds`, `support_vectors` and `model_bytes` of a fresh `fit`, from fits on small samples.

        With gamma="learn", the kernel has to be learned first, and that time is part of the forecast.
        """
        recipe, _, inputs = read_for(self, X, y, sample_weight)
        return pipeline.forecast_fit(recipe, inputs, forecast.FORECAST_TIME)

    @documented(
        X="Rows like those that the model was trained on. The new model imitates this one on a sample of them.",
        y="Their labels, which serve only to report what was lost. By default, a dataset's own.",
        n_vectors="The most vectors that the new model may have.",
    )
    def compress(self, X: Any, y: Any = None, *, n_vectors: int = 200) -> Self:
        """A new estimator with fewer vectors, which predicts faster. Its `report_.compression` says what was lost."""
        whole(1).check("n_vectors", n_vectors)
        fitted, seed = self.fitted_, recipe_of(self).trainer.method.seed
        with narrated(self.verbose):
            model = compressed(fitted, fitted.aligned(X, y), int(n_vectors), seed)
        small = clone(self).set_params(warm_start=False)
        if fitted.model.errors is not None and model.errors is None:
            warnings.warn("the smaller model has no intervals, which were for the larger one's errors", stacklevel=2)
            small.set_params(intervals=False)
        return with_model(small, model)

    @property
    def support_(self) -> np.ndarray:
        if (support := self._fitted().support) is None:
            raise AttributeError("this model does not record which training rows are its support vectors")
        return support[self._vector_order()]

    @property
    def support_vectors_(self) -> Block:
        vectors = self._fitted().expansion.vectors
        if self._model.expansion.kernel.is_precomputed:
            return np.empty((0, 0))
        return vectors.read(0, vectors.n_rows)[self._vector_order()]

    @property
    def n_support_(self) -> np.ndarray:
        model = self._fitted()
        if model.vector_classes is None or model.classes is None:
            return np.array([model.expansion.vectors.n_rows])
        return np.bincount(model.vector_classes, minlength=len(model.classes))

    @property
    def dual_coef_(self) -> np.ndarray:
        """[output, vector]; for one-vs-one, LIBSVM's layout, with a row for each class but the vector's own."""
        model, order = self._fitted().in_target_units(), self._vector_order()
        if model.scheme != "ovo" or model.vector_classes is None:  # a compressed model's vectors have no class
            return model.expansion.coefficients[order].toarray().T
        return model.pairwise_coefficients()[:, order]

    @property
    def coef_(self) -> np.ndarray:
        """The linear kernel's weights, on the features as scaled."""
        expansion = self._fitted().in_target_units().expansion
        if not expansion.is_linear:
            raise AttributeError("coef_ is only available when using a linear kernel")
        return expansion.linear_weights()

    @property
    def n_iter_(self) -> Any:
        report = self.report_
        counts = [max(one.iterations, 1) for one in report.problems or [report]]
        return counts[0] if self._model.classes is None else np.array(counts)

    @property
    def fit_status_(self) -> int:
        return int(not self.report_.converged)

    @property
    def shape_fit_(self) -> tuple[int, int]:
        if not self.report_.rows:
            raise AttributeError("this model does not record the number of its training rows")
        return self.report_.rows, self.n_features_in_

    def _vector_order(self) -> np.ndarray:
        """scikit-learn lists support vectors class by class."""
        model = self._fitted()
        if model.vector_classes is None:
            return np.arange(model.expansion.vectors.n_rows)
        return np.argsort(model.vector_classes, kind="stable")
