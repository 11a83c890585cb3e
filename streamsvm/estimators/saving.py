"""An estimator to a model file, and back."""

import os
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import numpy as np

import streamsvm
from streamsvm.budget import budget_bytes
from streamsvm.estimators.parameters import LOCAL, PARAMETERS
from streamsvm.execution.memory_plan import MODEL_SHARE
from streamsvm.execution.settings import Method, Resources
from streamsvm.fitting.fitted import Fitted
from streamsvm.kernels.base import Kernel
from streamsvm.model.model import Scheme
from streamsvm.passes.model_folder import write_model_folder
from streamsvm.storage.datasets.alignment import require_first_index
from streamsvm.storage.datasets.dataset import Dataset
from streamsvm.storage.files.folders import is_folder_name
from streamsvm.storage.files.paths import is_folder
from streamsvm.storage.hdf5.file import is_hdf5
from streamsvm.storage.libsvm.model import read_libsvm_model, require_libsvm_can_hold, write_libsvm_model
from streamsvm.storage.model_file import StoredModel, is_model_name, read_model, write_model
from streamsvm.storage.outputs import Kind, require_replaceable

# An estimator is stored under its public name, which does not depend on the module that defines it.
_EXACT = "SVC", "NuSVC", "SVR", "NuSVR", "OneClassSVM"
_ESTIMATORS: tuple[str, ...] = *_EXACT, "LinearSVC", "LinearSVR", "ReducedSVC", "ReducedSVR", "KernelPCA"
_ESTIMATORS += "AutoSVC", "AutoSVR", "AutoOneClass"


def public_class(estimator: Any) -> Any:
    """The one of our estimators that this is or extends, or None."""
    ours = (cls for cls in type(estimator).__mro__ if cls.__module__.startswith(f"{__package__}."))
    return next((cls for cls in ours if cls.__name__ in _ESTIMATORS), None)


def save(estimator: Any, path: str | os.PathLike) -> None:
    """In our format to `.h5` or `.hdf5`, and in LIBSVM's to any other name. A subclass is saved as its base."""
    model, cls = estimator._fitted(), public_class(estimator)
    parameters = {name: getattr(estimator, name) for name in cls._get_param_names() if name not in LOCAL}
    if "C" in parameters:
        parameters["C"] = estimator._notes.C  # a warm start rescales from this C, whatever was set after the fit
    if isinstance(parameters["random_state"], np.random.RandomState):  # it has moved on since the fit
        parameters["random_state"] = None
    stored = StoredModel(cls.__name__, parameters, model)
    if is_folder_name(path):
        write_model_folder(estimator.fitted_.resources, os.fspath(path), stored)
    else:
        require_replaceable(path, Kind.MODEL)
        (write_model if is_model_name(path) else write_libsvm_model)(path, stored)


def require_savable(estimator: Any, path: str | os.PathLike, classes: np.ndarray | None, data: Dataset) -> None:
    """Raise now if the format that `path` asks for could not hold a model of data with these classes."""
    if is_model_name(path):
        return
    parameters, spec = estimator._parameters(), estimator._kernel()
    scheme = _scheme(parameters, classes, data.label_names is not None)
    gamma = (1.0, 1.0) if spec.gamma == "learn" and parameters["kernel"] == "rbf" else spec.gamma
    kernel = spec.kernel.fitted(gamma if isinstance(gamma, tuple) else None, None)
    traits = {"is_scaled": spec.scale not in (None, "auto"), "is_routed": parameters.get("finish") == "route"}
    traits["is_automatic"] = estimator._is_automatic
    require_libsvm_can_hold(path, kernel, scheme, classes, parameters, **traits, is_from_table=data.table is not None)


def require_savable_when_compressed(estimator: Any, path: str | os.PathLike) -> None:
    if not is_model_name(path):
        model, parameters = estimator._fitted(), estimator._parameters()
        kernel, traits = model.expansion.kernel, {"is_routed": False, "is_compressed": True}
        traits |= {"is_scaled": kernel.leaves()[0].scaling is not None, "is_from_table": model.table is not None}
        require_libsvm_can_hold(path, kernel, model.scheme, model.classes, parameters, **traits)


def _scheme(parameters: dict[str, Any], classes: np.ndarray | None, is_multilabel: bool) -> Scheme:
    """The scheme that the model will have, as far as it matters to the format."""
    if is_multilabel:
        return "multilabel"
    if classes is None or len(classes) <= 2:
        return "binary"
    return "ovo" if parameters.get("multi_class") == "ovo" else "ovr"


def load(
    path: str | os.PathLike, *, kernel: Any = None, memory: str | float = "auto", first_index: int | None = None
) -> Any:
    """The fitted estimator in the model file or folder at `path`, which is in our format or in LIBSVM's.

    A file holds no code, so a model with a kernel function needs as `kernel` what it was trained with. Support
    vectors that would take too much of `memory` stay on disk, and are read in blocks. `first_index` is as for
    `convert`, and concerns only LIBSVM's files, since ours record it.
    """
    stored = _read(path, kernel, memory, first_index)
    kind = getattr(streamsvm, stored.estimator)
    _require_known(path, stored.parameters, kind._get_param_names())
    parameters = {name: value for name, value in stored.parameters.items() if name not in LOCAL}
    estimator = kind(**parameters, memory=memory)
    estimator._adopt(stored.model)
    return estimator


def load_fitted(path: str | os.PathLike, resources: Resources, first_index: int | None) -> Fitted:
    """What `load(path).fitted_` gives, without the estimator, whose base classes take a second to import."""
    stored = _read(path, None, resources.memory, first_index)
    _require_known(path, stored.parameters, PARAMETERS)
    defaults = {"tol": Method.tol} if stored.model.is_libsvms else {}
    return Fitted.of(stored.model, stored.estimator, defaults | stored.parameters, resources)


def _read(path: str | os.PathLike, kernel: Any, memory: str | float, first_index: int | None) -> StoredModel:
    require_first_index(first_index)
    budget = budget_bytes(memory)
    if is_folder(os.fspath(path)) or is_hdf5(path) or is_model_name(path):
        stored = read_model(path, MODEL_SHARE * budget, partial(_functions, path, kernel))
    else:
        _functions(path, kernel, [])
        stored = read_libsvm_model(path, budget, MODEL_SHARE * budget, first_index)
    _require_known(path, [stored.estimator], _ESTIMATORS)
    return stored


def _require_known(path: str | os.PathLike, names: Iterable[str], known: Iterable[str]) -> None:
    if unknown := set(names) - set(known):
        raise ValueError(f"{path} uses {min(unknown)!r}, which this streamsvm does not know; upgrade streamsvm")


def _functions(path: str | os.PathLike, kernel: Any, names: list[str]) -> list[Callable]:
    """The user's functions in `kernel`, in order and once each, if they are as many as the file names."""
    functions = [] if kernel is None else [kernel]
    if isinstance(kernel, Kernel):
        found = kernel.functions
        functions = [function for at, function in enumerate(found) if function not in found[:at]]
    if functions and not names:
        raise ValueError(f"{path} has its own kernel, with no function to supply; leave out kernel=")
    if len(functions) != len(names) or not all(map(callable, functions)):
        raise ValueError(
            f"{path} was trained with a kernel function ({', '.join(names)}), which a file cannot hold; "
            "pass the same kernel again: streamsvm.load(path, kernel=...)"
        )
    return functions
