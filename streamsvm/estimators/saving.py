"""An estimator to a model file."""

import os
from typing import Any

import numpy as np

from streamsvm.model.model import Scheme
from streamsvm.storage.datasets.dataset import Dataset
from streamsvm.storage.libsvm.model import require_libsvm_can_hold, write_libsvm_model
from streamsvm.storage.model_file import StoredModel, is_model_name, write_model
from streamsvm.storage.outputs import Kind, require_replaceable

# An estimator is stored under its public name, which does not depend on the module that defines it.
ESTIMATORS = (
    "SVC",
    "NuSVC",
    "SVR",
    "NuSVR",
    "OneClassSVM",
    "LinearSVC",
    "LinearSVR",
    "ReducedSVC",
    "ReducedSVR",
    "KernelPCA",
)
# These describe the machine that trained a model, and stay there.
LOCAL_SETTINGS = {"client", "memory", "scratch", "n_jobs", "checkpoint", "checkpoint_interval"}


def public_class(estimator: Any) -> Any:
    """The one of our estimators that this is or extends, or None."""
    ours = (cls for cls in type(estimator).__mro__ if cls.__module__.startswith(f"{__package__}."))
    return next((cls for cls in ours if cls.__name__ in ESTIMATORS), None)


def save(estimator: Any, path: str | os.PathLike) -> None:
    """In our format to `.h5` or `.hdf5`, and in LIBSVM's to any other name. A subclass is saved as its base."""
    model, cls = estimator._fitted(), public_class(estimator)
    parameters = {name: getattr(estimator, name) for name in cls._get_param_names() if name not in LOCAL_SETTINGS}
    if "C" in parameters and hasattr(estimator, "_notes"):
        parameters["C"] = estimator._notes.C  # a warm start rescales from this C, whatever was set after the fit
    if isinstance(parameters["random_state"], np.random.RandomState):  # it has moved on since the fit
        parameters["random_state"] = None
    require_replaceable(path, Kind.MODEL)
    write = write_model if is_model_name(path) else write_libsvm_model
    write(path, StoredModel(cls.__name__, parameters, model))


def require_savable(estimator: Any, path: str | os.PathLike, classes: np.ndarray | None, data: Dataset) -> None:
    """Raise now if the format that `path` asks for could not hold a model of data with these classes."""
    if is_model_name(path):
        return
    parameters, scheme = estimator._parameters(), _scheme(estimator, classes, data.label_names is not None)
    gamma = parameters.get("gamma", "scale")
    gamma = (1.0, 1.0) if isinstance(gamma, str) and gamma == "learn" and estimator.kernel == "rbf" else gamma
    kernel = estimator._kernel().fitted(tuple(gamma) if np.ndim(gamma) else None, None)
    traits = {"is_scaled": estimator.scale is not None, "is_routed": parameters.get("finish") == "route"}
    require_libsvm_can_hold(path, kernel, scheme, classes, parameters, **traits, is_from_table=data.table is not None)


def require_savable_when_compressed(estimator: Any, path: str | os.PathLike) -> None:
    if not is_model_name(path):
        model, parameters = estimator._fitted(), estimator._parameters()
        kernel, traits = model.expansion.kernel, {"is_scaled": estimator.scale is not None, "is_routed": False}
        traits["is_from_table"] = model.table is not None
        require_libsvm_can_hold(path, kernel, model.scheme, model.classes, parameters, **traits, is_compressed=True)


def _scheme(estimator: Any, classes: np.ndarray | None, is_multilabel: bool) -> Scheme:
    """The scheme that the model will have, as far as it matters to the format."""
    if is_multilabel:
        return "multilabel"
    if classes is None or len(classes) <= 2:
        return "binary"
    return "ovo" if getattr(estimator, "multi_class", "ovr") == "ovo" else "ovr"
