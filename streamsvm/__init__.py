"""Kernel models for tables, and exact SVMs, for data of any size."""

from importlib import import_module
from typing import TYPE_CHECKING

from streamsvm import compatibility as _compatibility

__version__ = "0.1.0"
_compatibility.install()


def _unpickle(*stored: object) -> object:
    """The one name of ours that a pickle holds, and so one that never moves."""
    return import_module("streamsvm.storage.pickling").unpickle(*stored)


# Names load on first use, so that `streamsvm --help` and `convert` never wait for scikit-learn.
# Type checkers and editors read the imports instead, and a test keeps the two lists alike.
if TYPE_CHECKING:
    from sklearn.exceptions import ConvergenceWarning as ConvergenceWarning

    from streamsvm import kernels as kernels
    from streamsvm.conversion.convert import convert as convert
    from streamsvm.estimators.automatic import AutoOneClass as AutoOneClass
    from streamsvm.estimators.automatic import AutoSVC as AutoSVC
    from streamsvm.estimators.automatic import AutoSVR as AutoSVR
    from streamsvm.estimators.linear import LinearSVC as LinearSVC
    from streamsvm.estimators.linear import LinearSVR as LinearSVR
    from streamsvm.estimators.reduced import KernelPCA as KernelPCA
    from streamsvm.estimators.reduced import ReducedSVC as ReducedSVC
    from streamsvm.estimators.reduced import ReducedSVR as ReducedSVR
    from streamsvm.estimators.saving import load as load
    from streamsvm.estimators.svm import SVC as SVC
    from streamsvm.estimators.svm import SVR as SVR
    from streamsvm.estimators.svm import NuSVC as NuSVC
    from streamsvm.estimators.svm import NuSVR as NuSVR
    from streamsvm.estimators.svm import OneClassSVM as OneClassSVM
    from streamsvm.evaluation.evaluate import evaluate as evaluate
    from streamsvm.evaluation.result import Evaluation as Evaluation
    from streamsvm.explanation.result import Explanation as Explanation
    from streamsvm.fitting.forecast import Forecast as Forecast
    from streamsvm.fitting.inspection import AdviceWarning as AdviceWarning
    from streamsvm.fitting.inspection import ScalingWarning as ScalingWarning
    from streamsvm.model.report import Report as Report
    from streamsvm.storage.datasets.dataset import Dataset as Dataset
    from streamsvm.storage.datasets.dataset import open_dataset as open_dataset
    from streamsvm.storage.datasets.writer import DatasetWriter as DatasetWriter
    from streamsvm.tuning.grid import grid_search as grid_search
    from streamsvm.tuning.result import SearchResult as SearchResult
else:
    _HOMES = {
        "convert": "streamsvm.conversion.convert",
        "open_dataset": "streamsvm.storage.datasets.dataset",
        "Dataset": "streamsvm.storage.datasets.dataset",
        "DatasetWriter": "streamsvm.storage.datasets.writer",
        "AutoSVC": "streamsvm.estimators.automatic",
        "AutoSVR": "streamsvm.estimators.automatic",
        "AutoOneClass": "streamsvm.estimators.automatic",
        "SVC": "streamsvm.estimators.svm",
        "NuSVC": "streamsvm.estimators.svm",
        "SVR": "streamsvm.estimators.svm",
        "NuSVR": "streamsvm.estimators.svm",
        "OneClassSVM": "streamsvm.estimators.svm",
        "LinearSVC": "streamsvm.estimators.linear",
        "LinearSVR": "streamsvm.estimators.linear",
        "ReducedSVC": "streamsvm.estimators.reduced",
        "ReducedSVR": "streamsvm.estimators.reduced",
        "KernelPCA": "streamsvm.estimators.reduced",
        "Forecast": "streamsvm.fitting.forecast",
        "load": "streamsvm.estimators.saving",
        "Report": "streamsvm.model.report",
        "grid_search": "streamsvm.tuning.grid",
        "SearchResult": "streamsvm.tuning.result",
        "evaluate": "streamsvm.evaluation.evaluate",
        "Evaluation": "streamsvm.evaluation.result",
        "Explanation": "streamsvm.explanation.result",
        "AdviceWarning": "streamsvm.fitting.inspection",
        "ScalingWarning": "streamsvm.fitting.inspection",
        "ConvergenceWarning": "sklearn.exceptions",
    }
    __all__ = [*_HOMES, "kernels"]

    def __getattr__(name):
        if name == "kernels":
            return import_module("streamsvm.kernels")
        if name not in _HOMES:
            raise AttributeError(f"module 'streamsvm' has no attribute {name!r}")
        return getattr(_imported(_HOMES[name]), name)

    def _imported(module):
        """With garbage collection paused, which would take a third of the time of importing the libraries."""
        import gc
        import sys

        if module in sys.modules or not gc.isenabled():
            return import_module(module)
        gc.disable()
        try:
            return import_module(module)
        finally:
            gc.enable()

    def __dir__():
        return [*__all__, "__version__"]
