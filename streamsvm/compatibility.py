"""The module paths and class names that old pickles hold, and where those are now."""

import sys
from importlib import import_module
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

# For each module that has moved, its classes that a pickle may name. A class that is renamed or moved again is
# changed on the right-hand side here.
MOVED = {
    "estimators.classifiers": {"SVC": "estimators.svm.SVC", "NuSVC": "estimators.svm.NuSVC"},
    "estimators.one_class": {"OneClassSVM": "estimators.svm.OneClassSVM"},
    "estimators.regressors": {"SVR": "estimators.svm.SVR", "NuSVR": "estimators.svm.NuSVR"},
    "kernels.composite": {"Sum": "kernels.base.Sum", "Product": "kernels.base.Product"},
    "storage.column": {"MemoryColumn": "storage.files.column.MemoryColumn"},
    "storage.dataset": {"Dataset": "storage.datasets.dataset.Dataset"},
    "storage.part": {"Names": "storage.datasets.part.Names", "Stamp": "storage.files.stamp.FileStamp"},
    "training": {},
    "training.forecast": {"Forecast": "fitting.forecast.Forecast"},
    "training.data": {"Labels": "problems.labels.Labels"},
    "training.linear": {"Solution": "trainers.linear.train.LinearSolution"},
    "training.retention": {"Retained": "fitting.stream.Retained"},
    "training.track": {"Coefficients": "problems.coefficients.Coefficients"},
    "training.warm_start": {
        "Earlier": "trainers.exact.starts.previous_model.PreviousModel",
        "Fits": "trainers.exact.starts.previous_model.KeptGradients",
    },
}


class _MovedModules(MetaPathFinder, Loader):
    """Asked only for modules that do not exist, since it comes after Python's own finders."""

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        package, _, module = name.partition(".")
        return ModuleSpec(name, self, is_package=True) if package == "streamsvm" and module in MOVED else None

    def exec_module(self, module: ModuleType) -> None:
        for old_name, place in MOVED[module.__name__.removeprefix("streamsvm.")].items():
            home, _, name = place.rpartition(".")
            setattr(module, old_name, getattr(import_module(f"streamsvm.{home}"), name))


def install() -> None:
    sys.meta_path.append(_MovedModules())
