"""What every estimator does alike: check parameters and input, hold a model, evaluate it, save it."""

import copy
import os
import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass, fields, replace
from importlib.util import find_spec
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.validation import check_is_fitted

from streamsvm.budget import budget_bytes
from streamsvm.estimators.docstrings import documented
from streamsvm.estimators.inputs import Input, in_encoding, read_input
from streamsvm.estimators.known_rows import with_known_rows
from streamsvm.estimators.narration import narrated, say
from streamsvm.estimators.parameters import INCIDENTAL, RULES, Rule, described, strategy_rule
from streamsvm.estimators.pickling import reduce_estimator
from streamsvm.estimators.preparing import checkpoint_entry, last_fit_recoded, prepared
from streamsvm.estimators.saving import save
from streamsvm.execution.session import Session
from streamsvm.execution.settings import Checkpoint, Resources
from streamsvm.kernels.base import Kernel
from streamsvm.model.model import Model, Scheme
from streamsvm.model.recoding import recoded, without_limits
from streamsvm.model.report import Report
from streamsvm.passes.prediction import Then, outputs
from streamsvm.problems.labels import label_step
from streamsvm.rows.source import RowSource, spans
from streamsvm.rows.validation import column_names
from streamsvm.rows.view import aligned
from streamsvm.storage.datasets.alignment import warn_if_doubtful
from streamsvm.storage.files.remote import require_local
from streamsvm.storage.outputs import Kind, require_replaceable


@dataclass(kw_only=True, eq=False, repr=False)
class Estimator(BaseEstimator, ABC):
    """Parameters are dataclass fields, which gives each subclass the `__init__` that scikit-learn reads."""

    scale: str | None = None
    memory: str | float = "auto"
    scratch: str | os.PathLike | None = None
    n_jobs: int | None = -1
    max_time: float | None = None
    random_state: Any = None
    verbose: int = 0

    _rules: ClassVar[dict[str, Rule]] = RULES
    _is_trial = False  # whether it is a search's own copy, which gives no advice
    _is_update = False  # whether it is to train again with the gammas of its model, also if it cannot start from that

    @abstractmethod
    def _kernel(self) -> Kernel:
        """As the parameters give it."""

    @abstractmethod
    def _train(self, session: Session, inputs: Input) -> Model: ...

    @documented()
    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Train the model, and return this estimator."""
        self._check_parameters()
        inputs = read_input(self, self._kernel(), X, y, sample_weight)
        with narrated(self.verbose), Session(self._resources(self.max_time)) as session:
            inputs = prepared(self, session, inputs)
            with last_fit_recoded(self, inputs.table):
                model = self._train(session, inputs)
        model = replace(model, first_index=inputs.first_index, feature_names=inputs.feature_names, table=inputs.table)
        self._adopt(with_known_rows(model, X, inputs, session.resources))
        self._announce()
        return self

    def save(self, path: str | os.PathLike) -> None:
        """Write the model to `path`: in our format if it ends in `.h5` or `.hdf5`, and otherwise in LIBSVM's."""
        save(self, path)

    def export(self, path: str | os.PathLike) -> None:
        """Write the model to `path` as an ONNX graph in float64, with its scaling and any table's encoding."""
        if find_spec("onnx") is None:
            raise ValueError('export needs the package onnx: pip install "streamsvm[onnx]"')
        from streamsvm.export.onnx_file import write_onnx

        require_replaceable(path, Kind.ONNX)
        write_onnx(path, self._fitted(), *self._voting())

    def to_sklearn(self) -> Any:
        """The model as a fitted pipeline of scikit-learn's own classes, which needs no streamsvm."""
        from streamsvm.export.sklearn_pipeline import pipeline_of

        return pipeline_of(self._fitted(), *self._voting())

    def _voting(self) -> tuple[bool, bool]:
        """Whether decision values settle tied votes, and whether they are given by pairs of classes."""
        return bool(getattr(self, "break_ties", False)), getattr(self, "decision_function_shape", None) == "ovo"

    @property
    def report_(self) -> Report:
        return self._fitted().report

    def _fell_short(self) -> bool:
        """Whether the last fit gave less than was asked of it."""
        return not self.report_.converged

    def _announce(self) -> None:
        report, name = self.report_, type(self).__name__
        if self.verbose:
            say(f"{name} took {report.iterations:,} iterations and {report.seconds:.3g} s; {report.message}")
        if self._fell_short():
            warnings.warn(f"{name}: {report.message}", ConvergenceWarning, stacklevel=3)

    def _parameters(self) -> dict[str, Any]:
        """All of our parameters. `get_params` has only those that a subclass's own `__init__` names."""
        return {field.name: getattr(self, field.name) for field in fields(self)}

    def _check_parameters(self) -> None:
        rules = {"strategy": strategy_rule()} | self._rules
        for name, value in self._parameters().items():
            if name in rules:
                rules[name].check(name, value)
        if self.memory != "auto":
            budget_bytes(self.memory)

    def _checkpoint(self, learned: dict[str, str] | None = None) -> Checkpoint | None:
        """`learned` is what the run has found out, and must have again when it is resumed."""
        if getattr(self, "checkpoint", None) is None:
            return None
        parameters = self.get_params(deep=False) | self._parameters()
        defining = {name: described(value) for name, value in parameters.items() if name not in INCIDENTAL}
        defining = {"the estimator": type(self).__name__} | defining | checkpoint_entry(self) | (learned or {})
        return Checkpoint(parameters["checkpoint"], parameters["checkpoint_interval"], defining)

    def _resources(self, max_time: float | None = None) -> Resources:
        require_local(self.scratch, "scratch")
        return Resources(self.memory, self.scratch, self.n_jobs, getattr(self, "client", None), max_time)

    def _adopt(self, model: Model) -> None:
        self._model = model
        self.n_features_in_ = model.n_features - (model.expansion.kernel.is_precomputed)
        self.__dict__.pop("feature_names_in_", None)
        if model.feature_names is not None:
            self.feature_names_in_ = np.asarray(model.feature_names, dtype=object)

    def _fitted(self) -> Model:
        if "_model" not in self.__dict__:
            check_is_fitted(self)
        return self._model

    def _aligned_input(self, X: Any, y: Any = None, sample_weight: Any = None) -> Input:
        """Input for a fitted model, with its columns checked and lined up."""
        model = self._fitted()
        X = X if model.table is None else in_encoding(model.table, X)
        self._check_names(column_names(X))  # first, since a frame with a wrong column may be all NaN
        inputs = read_input(self, model.expansion.kernel, X, y, sample_weight)
        self._check_names(inputs.feature_names)
        source = inputs.source
        if model.first_index is None and getattr(source, "is_first_index_guessed", False):
            warn_if_doubtful("the data", source.n_features, model.n_features)
        if inputs.is_from_text:  # an absent feature is a zero, so any width is right
            source = aligned(source, inputs.first_index, model.first_index, model.n_features)
        elif source.n_features != model.n_features and not self._may_be_wider(source):
            extra = model.n_features - self.n_features_in_
            raise ValueError(
                f"X has {source.n_features - extra} features, but {type(self).__name__} is expecting "
                f"{self.n_features_in_} features as input."
            )
        if inputs.table is None and model.table is not None:  # the model's features as an array
            source = recoded(source, without_limits(model.table), model.table)
        return replace(inputs, source=source, first_index=model.first_index if inputs.is_from_text else None)

    def _may_be_wider(self, source: RowSource) -> bool:
        """LIBSVM's model files record only the highest index that a support vector uses."""
        return self._model.report.strategy == "libsvm" and source.n_features > self._model.n_features

    def _check_names(self, names: Any) -> None:
        fitted = self._model.feature_names
        if names is not None and fitted is not None and list(names) != list(fitted):
            raise ValueError(_name_mismatch(list(fitted), list(names)))

    def _gathered(self, blocks: Callable[[Input], Iterator[np.ndarray]], X: Any) -> np.ndarray:
        """The blocks for X as one array, which is filled as they come so that they are not held beside it."""
        inputs, whole, done = self._aligned_input(X), np.empty(0), 0
        for block in blocks(inputs):
            if not done:
                whole = np.empty((inputs.source.n_rows, *block.shape[1:]), block.dtype)
            whole[done : done + len(block)] = block
            done += len(block)
        return whole

    def _outputs(self, inputs: Input, labels_of: Scheme | None = None, then: Then = np.asarray) -> Iterator[np.ndarray]:
        """[row, output] decision values, or what `then` makes of them, in blocks whose labels are small too."""
        classes, resources, tol = self._model.classes, self._resources().for_prediction(), getattr(self, "tol", np.inf)
        for block in outputs(resources, self._model.expansion, inputs.source, labels_of, then, tol):
            step = len(block) if classes is None else label_step(classes.dtype)
            yield from (block[start:stop] for start, stop in spans(len(block), step))

    def __sklearn_is_fitted__(self) -> bool:
        return "_model" in self.__dict__

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = getattr(self, "kernel", None) == "precomputed"
        tags.input_tags.sparse = True
        return tags

    def __sklearn_clone__(self) -> Self:
        """scikit-learn's clone, but with the same client, which cannot be copied."""
        cloned = BaseEstimator.__sklearn_clone__(copy.copy(self))  # `__getstate__` leaves the client out of the copy
        if hasattr(self, "client"):
            cloned.client = self.client
        return cloned

    def __reduce__(self) -> tuple:
        return reduce_estimator(self)

    def __getstate__(self) -> dict[str, Any]:
        state = dict(super().__getstate__())
        return state | {"client": None} if "client" in state else state


def _name_mismatch(fitted: list[str], inputs: list[str]) -> str:
    """In the words that scikit-learn's users, and its checks, know."""
    message = "The feature names should match those that were passed during fit.\n"
    unseen, missing = sorted(set(inputs) - set(fitted)), sorted(set(fitted) - set(inputs))
    for title, names in (("unseen at fit time", unseen), ("seen at fit time, yet now missing", missing)):
        if names:
            message += f"Feature names {title}:\n" + "".join(f"- {name}\n" for name in names[:5])
    return message if unseen or missing else message + "Feature names must be in the same order as they were in fit.\n"
