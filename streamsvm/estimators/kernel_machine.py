"""What the five exact kernel estimators share."""

import os
from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from streamsvm.estimators.attributes import KernelAttributes
from streamsvm.estimators.inputs import Given
from streamsvm.estimators.inspection import inspect_sample
from streamsvm.estimators.parameters import INCIDENTAL, described, kernel_of, seed_of
from streamsvm.estimators.targets import Classes
from streamsvm.kernels.standard import Kernel
from streamsvm.model.model import Model, Scheme
from streamsvm.model.probability import probabilities
from streamsvm.model.report import Report
from streamsvm.training.calibration import Calibration
from streamsvm.training.checkpoint import Checkpoint
from streamsvm.training.data import Data
from streamsvm.training.held_out import held_out
from streamsvm.training.options import Method
from streamsvm.training.problems import Problem
from streamsvm.training.result import Trained
from streamsvm.training.session import Session
from streamsvm.training.survey import Recipe, sample_of
from streamsvm.training.train import Continuity, train
from streamsvm.training.verification import verify
from streamsvm.training.warm_start import Earlier


@dataclass(frozen=True)
class Task:
    """The training data, encoded, and the problems to solve on it."""

    data: Data
    problems: list[Problem]
    scheme: Scheme
    classes: Classes | None = None


@dataclass(kw_only=True, eq=False, repr=False)
class KernelMachine(KernelAttributes):
    kernel: Any = "rbf"
    degree: int = 3
    gamma: Any = "scale"
    coef0: float = 0.0
    tol: float = 1e-3
    max_iter: int = -1
    probability: bool = False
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
        inspect_sample(given, sample_of(session, given.source), self._recipe(), self._method())
        continuity = Continuity(self._checkpoint(), self._earlier(task), keep_fits=bool(self.warm_start))
        trained = train(session, task.data, self._recipe(), task.problems, self._method(), continuity)
        self._fits, self._fitted_c = trained.fits, getattr(self, "C", 1.0)
        return self._calibrated(session, task, trained, self._method())

    def _calibrated(self, session: Session, task: Task, trained: Trained, method: Method) -> Model:
        model, checkpoint = self._model_of(task, trained), self._checkpoint()
        if not self.probability:
            return model
        checkpoint = checkpoint and replace(checkpoint, path=f"{os.fspath(checkpoint.path)}.folds")
        values = held_out(session, task.data, task.problems, trained, method, checkpoint)
        model = Calibration(session, task.data, task.problems).applied(model, values)
        return replace(model, report=replace(model.report, seconds=session.seconds))

    def _probabilities(self, given: Given) -> Iterator[np.ndarray]:
        """A block at a time: [row, class] or [row, label], or for novelty detection [row, (inlier, outlier)]."""
        return (probabilities(self._model, block) for block in self._outputs(given))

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
