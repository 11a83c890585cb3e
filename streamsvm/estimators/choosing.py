"""Choices of a model that follow from the data, or from an earlier model."""

import warnings
from dataclasses import replace
from typing import Any

import numpy as np

from streamsvm.budget import budget_bytes
from streamsvm.estimators.base import read_for, recipe_of, with_model
from streamsvm.estimators.reduced import ReducedSVC, ReducedSVR
from streamsvm.estimators.svm import SVC, SVR
from streamsvm.execution.memory_plan import most_basis_vectors, most_support_vectors
from streamsvm.execution.settings import in_words
from streamsvm.fitting.forecast import ROUGH_TIME
from streamsvm.fitting.pipeline import forecast_fit, with_origin
from streamsvm.model.model import single_class_model
from streamsvm.storage.datasets.dataset import Dataset
from streamsvm.trainers.exact.train import ExactTrainer

_MOST_CLASSES = 50  # more whole numbers than this are taken for amounts
_LONGEST_EXACT_SECONDS, _LEAST_LONG_ROWS = 1800, 100_000
_BASIS_VECTORS, _REDUCED_TOL = 1000, 0.1  # on many rows, the duality gap far overstates the distance from the optimum


def has_amounts(data: Dataset) -> bool:
    """Whether a table's labels are amounts, which call for a regression, rather than classes."""
    if data.table is None or not data.has_labels or data.table.label_kind != "number":
        return False
    return (counts := data.class_counts()) is None or len(counts) > _MOST_CLASSES or any(one % 1 for one in counts)


def affordable(estimator: Any, data: Dataset) -> tuple[Any, str]:
    """The estimator or, if its exact fit to a table would take too long, an approximation and the reason for it."""
    recipe, _, inputs = read_for(estimator, data)
    method, budget = recipe.trainer.method, budget_bytes(estimator.memory)
    is_steered = recipe.subsample or recipe.resources.max_time or method.chunk_size or method.strategy != "auto"
    is_open = isinstance(recipe.trainer, ExactTrainer) and method.finish == "exact" and not is_steered
    if data.table is None or data.n_rows < _LEAST_LONG_ROWS or not is_open:
        return estimator, ""
    if (exact := forecast_fit(recipe, inputs, ROUGH_TIME)).seconds < _LONGEST_EXACT_SECONDS:
        estimator._expected = exact
        return estimator, ""
    reason, kind = f"the exact model would take about {in_words(exact.seconds)}", {SVC: ReducedSVC, SVR: ReducedSVR}
    if exact.support_vectors <= most_support_vectors(budget) or type(estimator) not in kind:
        return estimator.set_params(finish="route"), f"{reason}, so this one is routed, which is approximate"
    reduced, size = kind[type(estimator)](), min(_BASIS_VECTORS, most_basis_vectors(budget))
    shared = {name: value for name, value in estimator.get_params().items() if name in reduced.get_params()}
    reduced.set_params(
        **shared | {"max_iter": reduced.max_iter, "n_basis": size, "basis": "random", "tol": _REDUCED_TOL}
    )
    return reduced, (
        f"{reason}, and its {exact.support_vectors:,} support vectors would not fit in the memory budget, so this one "
        f"is reduced to {size:,} vectors, which is approximate"
    )


def for_update(estimator: Any) -> Any:
    """A loaded estimator, set to train again with its parameters and learned gammas, from its last fit if it can."""
    model, recipe = estimator.fitted_.model, recipe_of(estimator)
    if model.is_libsvms:
        raise ValueError("an update needs a model in our format (.h5); LIBSVM's does not record its parameters")
    if recipe.learns_kernel:
        estimator.set_params(kernel=estimator.kernel_, gamma="scale")
    estimator._is_update = True
    return estimator.set_params(warm_start=model.support is not None and isinstance(recipe.trainer, ExactTrainer))


def fit_as_libsvm(estimator: Any, data: Dataset, classes: list) -> None:
    """`fit`, with two habits of svm-train's. `classes` are in the order of their first rows.

    One class gives a model that always predicts it, where `fit` refuses as scikit-learn's does. And tied votes go to
    the class that appears first, unless the rows are a table's, whose order should not matter.
    """
    if len(classes) == 1 and data.label_names is None and hasattr(estimator, "verify"):
        warnings.warn(f"the data has only the class {classes[0]!r}, so the model always predicts it", stacklevel=1)
        recipe, _, inputs = read_for(estimator, data)
        kernel = recipe.kernel.kernel.fitted(1 / max(data.n_features, 1), None)
        model = single_class_model(np.asarray(data.labels(0, 1)), kernel, inputs.source.n_features)
        with_model(estimator, with_origin(replace(model, report=model.report.changed(rows=data.n_rows)), inputs))
        return
    model = estimator.fit(data).fitted_.model
    if model.classes is not None and model.scheme in ("binary", "ovo") and data.table is None:
        order = np.searchsorted(model.classes, [1, -1] if classes == [-1, 1] else classes)  # LIBSVM puts +1 first
        with_model(estimator, replace(model, class_order=order))
