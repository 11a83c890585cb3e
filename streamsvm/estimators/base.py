"""What every estimator does alike: it names the parts of a fit, holds the result, and hands that to the tools."""

import copy
import html
import os
import warnings
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields, replace
from importlib.util import find_spec
from typing import Any, ClassVar, Self, TypeVar, overload

import numpy as np
from sklearn.base import BaseEstimator, clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.validation import check_is_fitted

from streamsvm.budget import budget_bytes
from streamsvm.estimators.parameters import (
    PARAMETERS,
    UNSET,
    Parameter,
    defining,
    documented,
    one_of,
    require_combinable,
    whole,
)
from streamsvm.estimators.pickling import migrated, reduce_estimator
from streamsvm.estimators.saving import save
from streamsvm.execution.held import Held
from streamsvm.execution.settings import Checkpoint, Method, Resources, seed_of
from streamsvm.explanation.explain import explained
from streamsvm.explanation.result import Explanation
from streamsvm.fitting import pipeline
from streamsvm.fitting.fitted import Fitted
from streamsvm.fitting.goals import Goal
from streamsvm.fitting.inputs import Input, read_input
from streamsvm.fitting.narration import say
from streamsvm.fitting.raw_tables import opened
from streamsvm.fitting.recipe import Recipe, Subsample, automatic_values
from streamsvm.model.model import Model
from streamsvm.model.report import Report
from streamsvm.model.table import ROLES, TableEncoding
from streamsvm.passes.statistics import KernelSpec
from streamsvm.storage.datasets.dataset import Dataset
from streamsvm.storage.files.remote import require_local
from streamsvm.storage.outputs import Kind, require_replaceable
from streamsvm.trainers.trainer import Fit, Notes, Trainer

_Estimator = TypeVar("_Estimator", bound="Estimator")


@dataclass(kw_only=True, eq=False, repr=False)
class Estimator(BaseEstimator, ABC):
    """Parameters are dataclass fields, which gives each subclass the `__init__` that scikit-learn reads."""

    scale: str | None = "auto"
    memory: str | float = "auto"
    scratch: str | os.PathLike | None = None
    n_jobs: int | None = -1
    client: Any = None
    max_time: float | None = None
    random_state: Any = None
    verbose: int = 0

    _table: ClassVar[dict[str, Parameter]] = PARAMETERS
    _is_automatic: ClassVar[bool] = False  # whether it chooses its own model, and how to read a table
    _is_trial = False  # whether it is a search's own copy
    _is_update = False  # whether the next fit continues the last, also if it cannot start from that

    @abstractmethod
    def _goal(self) -> Goal: ...

    @abstractmethod
    def _kernel(self) -> KernelSpec: ...

    @abstractmethod
    def _trainer(self, method: Method) -> Trainer:
        """`method` has this estimator's tolerance, limit of steps and seed."""

    @documented()
    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Train the model, and return this estimator."""
        recipe, X, inputs = read_for(self, X, y, sample_weight)
        self._adopt(*pipeline.fit(recipe, X, inputs, self._continued()))
        return self._announced()

    def save(self, path: str | os.PathLike) -> None:
        """Write the model to `path`: in our format if it ends in `.h5` or `.hdf5`, and otherwise in LIBSVM's.

        A path that ends in `/` is a new folder, with a large automatic model in parts that a cluster's workers write.
        """
        save(self, path)

    def export(self, path: str | os.PathLike) -> None:
        """Write the model to `path` as an ONNX graph in float64, with its scaling and any table's encoding."""
        if find_spec("onnx") is None:
            raise ValueError('export needs the package onnx: pip install "streamsvm[onnx]"')
        from streamsvm.export.onnx_file import write_onnx

        require_replaceable(path, Kind.ONNX)
        write_onnx(path, (fitted := self.fitted_).model, fitted.breaks_ties, fitted.is_by_pairs)

    def to_sklearn(self) -> Any:
        """The model as a fitted scikit-learn pipeline, whose pickle needs no streamsvm."""
        from streamsvm.export.sklearn_pipeline import pipeline_of

        return pipeline_of((fitted := self.fitted_).model, fitted.breaks_ties, fitted.is_by_pairs)

    @property
    def fitted_(self) -> Fitted:
        """The model as plain data, with this estimator's resources and its way to count votes."""
        return Fitted.of(self._fitted(), type(self).__name__, vars(self), self._resources().for_prediction())

    @property
    def report_(self) -> Report:
        return self._fitted().report

    @property
    def columns_(self) -> dict[str, str]:
        """For a model of a table, how it reads each column."""
        if (table := self._fitted().table) is None:
            raise AttributeError("columns_ is only available for a model that was fitted to a table")
        return table.described()

    @property
    def feature_names_(self) -> np.ndarray:
        """The names of the features that `coef_`, `gamma_` and the vectors are about. A column may give several."""
        if (names := self._fitted().feature_names) is None:
            raise AttributeError("feature_names_ is only available if the columns had names")
        return np.asarray(names, dtype=object)

    def _parameters(self) -> dict[str, Any]:
        """All of our parameters. `get_params` has only those that a subclass's own `__init__` names."""
        return {field.name: getattr(self, field.name) for field in fields(self)}

    def _check_parameters(self) -> None:
        for name, value in (values := self._parameters()).items():
            if name in self._table:
                self._table[name].rule.check(name, value)
        require_combinable(values)
        if self.memory != "auto":
            budget_bytes(self.memory)

    def _recipe(self) -> Recipe:
        """No parameter may be "auto" any more."""
        own, checkpoint = self._parameters(), None
        steps, tol, seed = own.get("max_iter", -1), own.get("tol", Method.tol), seed_of(self.random_state)
        if (path := own.get("checkpoint")) is not None:
            parameters = {"the estimator": type(self).__name__} | defining(self.get_params(deep=False) | own)
            checkpoint = Checkpoint(path, own["checkpoint_interval"], parameters)
        return Recipe(
            type(self).__name__,
            self._goal(),
            self._kernel(),
            self._trainer(Method(tol, seed=seed, max_iter=None if steps < 0 else max(steps, 1))),
            self._resources(self.max_time),
            checkpoint,
            subsample=None if own.get("subsample") is None else Subsample(own["subsample"], own["selection"]),
            has_probabilities=self._fits_probabilities(),
            warm_start=own.get("warm_start", False),
            is_trial=self._is_trial,
            verbose=self.verbose,
            is_automatic=self._is_automatic,
            has_intervals=self._fits_intervals() and not self._is_trial,
            keeps_ids=own.get("keep_ids", False) and not self._is_trial,
        )

    def _resources(self, max_time: float | None = None) -> Resources:
        require_local(self.scratch, "scratch")
        return Resources(self.memory, self.scratch, self.n_jobs, self.client, max_time)

    def _fits_probabilities(self) -> bool:
        return vars(self).get("probability", False) not in (False, UNSET)

    def _fits_intervals(self) -> bool:
        return False

    def _adopt(self, model: Model, notes: Notes | None = None) -> None:
        self._model, self._notes = model, notes or Notes(vars(self).get("C", 1.0))
        names = model.feature_names if model.table is None else [column.name for column in model.table.columns]
        self.n_features_in_ = model.n_features - model.expansion.kernel.is_precomputed if names is None else len(names)
        self.__dict__.pop("feature_names_in_", None)
        if names is not None and not (model.table and model.table.is_array):
            self.feature_names_in_ = np.asarray(names, dtype=object)

    def _announced(self) -> Self:
        report, name = self.report_, type(self).__name__
        if self.verbose:
            say(f"{name} took {report.iterations:,} iterations and {report.seconds:.3g} s; {report.message}")
        if self._notes.fell_short:
            warnings.warn(f"{name}: {report.message}", ConvergenceWarning, stacklevel=3)
        return self

    def _fitted(self) -> Model:
        if not self.__sklearn_is_fitted__():
            check_is_fitted(self)
        return self._model

    def _last_fit(self) -> Fit | None:
        return Fit(self._model, self._notes) if self.__sklearn_is_fitted__() else None

    def _continued(self) -> Fit | None:
        return self._last_fit() if self._is_update or vars(self).get("warm_start") else None

    def __str__(self) -> str:
        """With a table's columns and an automatic choice. `repr` stays scikit-learn's, which pipelines nest."""
        lines = (f"  {name!r}: {reading}" for name, reading in getattr(self, "columns_", {}).items())
        choice = self.report_.choice_lines() if self.__sklearn_is_fitted__() else []
        return "\n".join([repr(self), *lines, *choice])

    def _html_repr(self) -> str:
        """What a notebook shows: scikit-learn's diagram, and under it how the columns of a table are read."""
        lines = (
            f"<tr><th>{html.escape(name)}</th><td style='text-align: left'>{html.escape(reading)}</td></tr>"
            for name, reading in getattr(self, "columns_", {}).items()
        )
        diagram, rows = super()._html_repr(), "".join(lines)
        return f"{diagram}<table><tr><th>column</th><th>read as</th></tr>{rows}</table>" if rows else diagram

    def __sklearn_is_fitted__(self) -> bool:
        return "_model" in vars(self)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = vars(self).get("kernel") == "precomputed"
        tags.input_tags.sparse = True
        return tags

    def __sklearn_clone__(self) -> Self:
        """scikit-learn's clone, but with the same client, which cannot be copied."""
        cloned = BaseEstimator.__sklearn_clone__(copy.copy(self))  # `__getstate__` leaves the client out of the copy
        cloned.client = self.client
        return cloned

    def __reduce__(self) -> tuple:
        return reduce_estimator(self)

    def __getstate__(self) -> dict[str, Any]:
        return dict(super().__getstate__()) | {"client": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state := migrated(state, self._parameters()))
        if "_model" in state:
            self._adopt(state["_model"], state["_notes"])


@dataclass(kw_only=True, eq=False, repr=False)
class Predictor(Estimator):
    warm_start: bool = False
    checkpoint: str | os.PathLike | None = None
    checkpoint_interval: float = 60
    keep_ids: bool = False

    @documented()
    def predict(self, X: Any) -> np.ndarray:
        """A label or value for each row."""
        return (fitted := self.fitted_).gathered(fitted.predictions, X)

    @overload
    def predict_blocks(self, X: Any, method: str = "predict") -> Iterator[np.ndarray]: ...

    @overload
    def predict_blocks(self, X: Any, method: list[str] | tuple[str, ...]) -> Iterator[tuple[np.ndarray, ...]]: ...

    @documented(
        method='"predict", "decision_function" or "predict_proba". With a list of these names, each block is a tuple '
        "of their results, from one pass over the rows."
    )
    def predict_blocks(self, X: Any, method: str | Sequence[str] = "predict") -> Iterator[Any]:
        """Yield a method's result for consecutive blocks of rows, so that the whole need never be in memory."""
        return self.fitted_.blocks(X, method)

    @documented(method='"predict", "decision_function" or "predict_proba".')
    def predict_dask(self, X: Any, method: str = "predict") -> Any:
        """A method's result as a Dask array, which stays on the workers of `client`. That must be no mere address.

        For a Dask frame it has a chunk for each partition, so it can be assigned to a column.
        """
        return self.fitted_.on_cluster(X, method)

    @documented(
        background="Rows to compare with, in any form of X. By default, 16 that stand for the training rows.",
        permutations='How many orders of the columns to sample for each background row, or "all" for exact values, '
        'which need at most 16 columns. "auto" is "all" for up to 10 columns if that takes only seconds, and else 2.',
        similar="How many of the most similar training rows to list, if the model was fitted with keep_ids=True.",
    )
    def explain(
        self, X: Any, *, background: Any = None, permutations: int | str = "auto", similar: int = 5
    ) -> Explanation:
        """Each column's share of each row's prediction, or of a classifier's decision values. The shares add up."""
        (one_of("auto", "all") | whole(1)).check("permutations", permutations)
        whole(0).check("similar", similar)
        return explained(self.fitted_, X, background, permutations, similar)

    @property
    def intercept_(self) -> np.ndarray:
        return self._fitted().in_target_units().expansion.intercepts


def settled(estimator: _Estimator, table: TableEncoding | None) -> _Estimator:
    """A shallow copy, checked, whose "auto" parameters have the values that suit rows from this table, or from none."""
    estimator._check_parameters()
    return _with_automatic_values(estimator, table)


def _with_automatic_values(estimator: _Estimator, table: TableEncoding | None) -> _Estimator:
    own, values = object.__new__(type(estimator)), vars(estimator) | estimator._parameters()
    automatic = automatic_values(estimator._kernel().kernel, table is not None)
    own.__dict__ = values | {name: value for name, value in automatic.items() if values.get(name) == "auto"}
    return own


def recipe_of(estimator: Estimator, table: TableEncoding | None = None) -> Recipe:
    """The parts of the estimator's fit to rows from this table, or from none. Raises if a parameter is wrong."""
    return settled(estimator, table)._recipe()


def opened_for(estimator: Estimator, X: Any, y: Any, sample_weight: Any) -> tuple[Any, Any, Any]:
    """The same arguments, with a raw table as a dataset. A wrong parameter is refused before a table is read."""
    estimator._check_parameters()
    roles = {role: name for role, name in estimator._parameters().items() if role in ROLES and name is not None}
    roles = roles if estimator._is_automatic else {}  # another's subclass may have such a parameter of its own
    resources, kernel = estimator._resources(estimator.max_time), estimator._kernel().kernel
    return opened(resources, kernel, X, y, sample_weight, None, estimator._is_automatic, roles)


def read_for(estimator: Estimator, X: Any, y: Any = None, sample_weight: Any = None) -> tuple[Recipe, Any, Input]:
    """For a fit to these arguments: its recipe, X with a raw table as a dataset, and the input."""
    X, y, sample_weight = opened_for(estimator, X, y, sample_weight)
    recipe = _with_automatic_values(estimator, X.table if isinstance(X, Dataset | Input) else None)._recipe()
    inputs = read_input(recipe.name, recipe.resources, recipe.kernel.kernel, X, y, sample_weight)
    if isinstance(inputs.labels, Held) and not recipe.is_automatic:  # other trainers keep the labels on the driver
        inputs = replace(inputs, labels=inputs.labels.read)
    return recipe, X, inputs


def continued_model(estimator: Estimator) -> Model | None:
    """The model that the estimator's next fit would continue."""
    earlier = estimator._continued()
    return earlier and earlier.model


def trial_copy(estimator: _Estimator, **parameters: Any) -> _Estimator:
    """An unfitted copy for a search, without a checkpoint. It takes those of the `parameters` that it has."""
    known, ours = estimator.get_params(deep=False), estimator._parameters()
    trial = clone(estimator).set_params(**{name: value for name, value in parameters.items() if name in known})
    # A subclass may set ours without naming them in its `__init__`.
    fixed = {name: ours[name] for name in ("scale", "scale_target", "log_target") if name in ours} | {
        "checkpoint": None
    }
    trial.__dict__ |= {name: value for name, value in (fixed | parameters).items() if name in ours}
    trial._is_trial = True
    return trial


def with_model(estimator: _Estimator, model: Model) -> _Estimator:
    """The estimator, holding this model in place of its own."""
    estimator._adopt(model, replace(estimator._notes, kept=None) if estimator.__sklearn_is_fitted__() else None)
    return estimator
