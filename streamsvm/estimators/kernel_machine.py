"""What the five exact kernel estimators share."""

import os
import warnings
from abc import abstractmethod
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from streamsvm.estimators.base import Estimator
from streamsvm.estimators.inputs import Given
from streamsvm.estimators.parameters import INCIDENTAL, described, kernel_of, seed_of
from streamsvm.estimators.targets import Classes
from streamsvm.kernels.standard import Kernel, Linear
from streamsvm.kernels.supplied import mercer_violation
from streamsvm.model.model import Model, Scheme
from streamsvm.model.report import Report
from streamsvm.rows.block import Block, dense, is_sparse
from streamsvm.rows.scaling import ColumnStatistics
from streamsvm.rows.source import spans
from streamsvm.training.checkpoint import Checkpoint
from streamsvm.training.data import Data
from streamsvm.training.options import Method
from streamsvm.training.problems import Problem
from streamsvm.training.result import Trained
from streamsvm.training.session import Session
from streamsvm.training.survey import Recipe, sample_of
from streamsvm.training.train import Continuity, train
from streamsvm.training.verification import verify
from streamsvm.training.warm_start import Earlier


class ScalingWarning(UserWarning):
    """The features' ranges suit neither each other nor the kernel."""


@dataclass(frozen=True)
class Task:
    """The training data, encoded, and the problems to solve on it."""

    data: Data
    problems: list[Problem]
    scheme: Scheme
    classes: Classes | None = None


@dataclass(kw_only=True, eq=False, repr=False)
class KernelMachine(Estimator):
    kernel: Any = "rbf"
    degree: int = 3
    gamma: Any = "scale"
    coef0: float = 0.0
    tol: float = 1e-3
    max_iter: int = -1
    shrinking: bool = True
    cache_size: float = 200
    strategy: str = "auto"
    finish: str = "exact"
    chunk_size: int | None = None
    n_partitions: int | None = None
    client: Any = None
    checkpoint: str | os.PathLike | None = None
    checkpoint_interval: float = 60
    max_time: float | None = None
    warm_start: bool = False

    @abstractmethod
    def _task(self, session: Session, given: Given) -> Task: ...

    def verify(self, X: Any, y: Any = None, sample_weight: Any = None) -> Report:
        """Recompute the certificate from the training data, in float64, whatever training reported."""
        given = self._given(X, y, sample_weight)
        with Session(self._resources()) as session:
            task = self._task(session, given)
            return verify(session, task.data, self._model, task.problems, self.tol)

    def _kernel(self) -> Kernel:
        return kernel_of(self.kernel, self.degree, self.coef0)

    def _check_parameters(self) -> None:
        super()._check_parameters()
        if self.finish == "route" and self.strategy not in ("auto", "hierarchical"):
            raise ValueError(f'finish="route" needs strategy="hierarchical", not "{self.strategy}"')
        if self.kernel == "precomputed" and self.scale is not None:
            raise ValueError('scale cannot be combined with kernel="precomputed": its columns are not features')
        if self.kernel == "precomputed" and self.finish == "route":
            raise ValueError('finish="route" cannot be combined with kernel="precomputed": new rows have no cluster')

    def _train(self, session: Session, given: Given) -> Model:
        task = self._task(session, given)
        self._inspect(given, sample_of(session, given.source))
        continuity = Continuity(self._checkpoint(), self._earlier(task), keep_fits=bool(self.warm_start))
        trained = train(session, task.data, self._recipe(), task.problems, self._method(), continuity)
        self._fits, self._fitted_c = trained.fits, getattr(self, "C", 1.0)
        return self._model_of(task, trained)

    def _model_of(self, task: Task, trained: Trained) -> Model:
        one_label_each = task.classes is not None and not task.classes.is_multilabel
        return Model(
            task.scheme,
            trained.expansion,
            trained.report,
            task.data.source.n_features,
            support=trained.support,
            classes=None if task.classes is None else task.classes.names,
            vector_classes=task.data.labels(trained.support).y if one_label_each else None,
            scales=trained.scales,
        )

    def _recipe(self) -> Recipe:
        gamma = self.gamma if isinstance(self.gamma, str) or np.ndim(self.gamma) == 0 else tuple(self.gamma)
        return Recipe(self._kernel(), gamma, self.scale)

    def _method(self) -> Method:
        most = None if self.max_iter < 0 else max(self.max_iter, 1)
        seed = seed_of(self.random_state)
        return Method(self.tol, self.strategy, self.finish, self.chunk_size, self.n_partitions, seed, most)

    def _checkpoint(self) -> Checkpoint | None:
        if self.checkpoint is None:
            return None
        decisive = {
            name: described(value) for name, value in self.get_params(deep=False).items() if name not in INCIDENTAL
        }
        return Checkpoint(self.checkpoint, self.checkpoint_interval, {"the estimator": type(self).__name__} | decisive)

    def _earlier(self, task: Task) -> Earlier | None:
        if not (self.warm_start and self.__sklearn_is_fitted__()):
            return None
        model = self._model
        if model.support is None:
            raise ValueError("warm_start needs a model that records its support vectors' rows; this one does not")
        same_classes = task.classes is None or np.array_equal(task.classes.names, model.classes)  # type: ignore[arg-type]
        if not same_classes or model.scheme != task.scheme or model.expansion.routing is not None:
            return None
        scales = np.ones(len(task.problems)) if model.scales is None else model.scales
        # Scaling β with C keeps it feasible, and keeps on their bound the vectors that were there.
        growth = getattr(self, "C", 1.0) / self._fitted_c
        return Earlier(model.expansion, model.support, growth / scales, self._fits)

    def _adopt(self, model: Model) -> None:
        super()._adopt(model)
        self.__dict__.setdefault("_fits", None)
        self.__dict__.setdefault("_fitted_c", getattr(self, "C", 1.0))

    def _inspect(self, given: Given, sample: Block) -> None:
        """Refuse or warn about what a sample of the rows shows."""
        kernel, source = self._kernel(), given.source
        names = {leaf.name for leaf in kernel.leaves()}
        if sample.ndim == 1 and (self.scale or self.strategy == "hierarchical" or self.finish == "route"):
            raise ValueError('scale and strategy="hierarchical" need rows of numbers, not other objects')
        if names == {"precomputed"} and not given.is_from_text and source.n_features != source.n_rows + 1:
            raise ValueError(
                f"a precomputed kernel must be a square matrix; X is {source.n_rows}x{source.n_features - 1}"
            )
        if "function" in names and self.scale is None:
            for leaf in kernel.leaves():
                if leaf.name == "function" and (fault := mercer_violation(leaf, sample[:: 1 + sample.shape[0] // 100])):
                    message = f"the kernel function fails Mercer's condition: on a sample, its Gram matrix {fault}"
                    warnings.warn(f"{message}. The optimum found may not be the only one", stacklevel=4)
        elif self.scale is None and names != {"precomputed"} and np.ndim(self.gamma) == 0:
            warn_if_badly_scaled(sample)

    @property
    def support_(self) -> np.ndarray:
        support = self._fitted().support
        if support is None:
            raise AttributeError("this model does not record which training rows are its support vectors")
        return support[self._vector_order()]

    @property
    def support_vectors_(self) -> Block:
        vectors = self._fitted().expansion.vectors
        if self._model.expansion.kernel.name == "precomputed":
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
        """[output, vector]; for one-vs-one, LIBSVM's layout, with a line for each class but the vector's own."""
        model, order = self._fitted(), self._vector_order()
        if model.scheme != "ovo":
            return model.expansion.coefficients[order].toarray().T
        return model.pairwise_coefficients()[:, order]

    @property
    def intercept_(self) -> np.ndarray:
        return self._fitted().expansion.intercepts

    @property
    def coef_(self) -> np.ndarray:
        """The linear kernel's weights, on the features as scaled."""
        expansion = self._fitted().expansion
        if not isinstance(expansion.kernel, Linear) or expansion.routing is not None:
            raise AttributeError("coef_ is only available when using a linear kernel")
        weights = np.zeros((expansion.n_outputs, expansion.vectors.n_features))
        for start, stop in spans(expansion.vectors.n_rows, 4096):
            weights += dense(expansion.coefficients[start:stop].T @ expansion.vectors.read(start, stop))
        if (scaling := expansion.kernel.scaling) is None:
            return weights
        return weights * scaling.factor + np.outer(expansion.coefficients.sum(axis=0), scaling.offset)

    @property
    def n_iter_(self) -> Any:
        report = self.report_
        counts = [max(one.iterations, 1) for one in report.problems or [report]]
        return counts[0] if self._model.classes is None else np.array(counts)

    @property
    def fit_status_(self) -> int:
        return int(not self.report_.converged)

    def _vector_order(self) -> np.ndarray:
        """scikit-learn lists support vectors class by class."""
        classes = self._fitted().vector_classes
        return (
            np.arange(self._model.expansion.vectors.n_rows) if classes is None else np.argsort(classes, kind="stable")
        )


def warn_if_badly_scaled(sample: Block) -> None:
    """A feature with a range in the hundreds drowns the others, and makes the optimum slow to reach."""
    if is_sparse(sample):
        columns = np.unique(sample.indices, return_inverse=True)[1]
        sample = sparse.csr_array((sample.data, columns, sample.indptr), (sample.shape[0], columns.max(initial=0) + 1))
    statistics = ColumnStatistics.of(sample)
    ranges = (statistics.high - statistics.low)[statistics.high > statistics.low]
    if len(ranges) and ranges.max() > 100 and ranges.max() > 20 * ranges.min():
        warnings.warn(
            f"the features are badly scaled: their ranges run from {ranges.min():.3g} to {ranges.max():.3g}. "
            'Scaling them, with scale="minmax" or "standard" (--scale on the command line), usually gives a '
            "better model sooner",
            ScalingWarning,
            stacklevel=5,
        )
