"""Exact kernel SVMs for data of any size."""

from importlib import import_module
from typing import Any

__version__ = "0.1.0"

# Names load on first use, so that `streamsvm --help` and `convert` never wait for scikit-learn.
_HOMES = {
    "convert": "storage.convert",
    "open_dataset": "storage.dataset",
    "DatasetWriter": "storage.writer",
    "SVC": "estimators.classifiers",
    "NuSVC": "estimators.classifiers",
    "SVR": "estimators.regressors",
    "NuSVR": "estimators.regressors",
    "OneClassSVM": "estimators.one_class",
    "LinearSVC": "estimators.linear",
    "ReducedSVC": "estimators.reduced",
    "load": "estimators.loading",
    "grid_search": "tuning.grid",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'streamsvm' has no attribute {name!r}")
    return getattr(import_module(f"streamsvm.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
