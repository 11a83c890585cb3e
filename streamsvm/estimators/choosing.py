"""Choices of a model that follow from the data, or from an earlier model."""

import warnings
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from streamsvm.estimators.base import read_for, recipe_of, with_model
from streamsvm.fitting.pipeline import with_origin
from streamsvm.fitting.preparing import in_new_encoding
from streamsvm.kernels.base import Composite, Kernel
from streamsvm.model.model import single_class_model
from streamsvm.model.table import TableEncoding
from streamsvm.storage.datasets.dataset import Dataset
from streamsvm.trainers.exact.train import ExactTrainer
from streamsvm.trainers.trainer import Fit, Notes

_MOST_CLASSES = 50  # more whole numbers than this are taken for amounts


def has_amounts(data: Dataset) -> bool:
    """Whether a table's labels are amounts, which call for a regression, rather than classes."""
    if data.table is None or not data.has_labels or data.table.label_kind != "number":
        return False
    return (counts := data.class_counts()) is None or len(counts) > _MOST_CLASSES or any(one % 1 for one in counts)


def for_update(estimator: Any) -> Any:
    """A loaded estimator, set to train again with its parameters and learned gammas, from its last fit if it can."""
    model, recipe = estimator.fitted_.model, recipe_of(estimator)
    if model.is_libsvms:
        raise ValueError("an update needs a model in our format (.h5); LIBSVM's does not record its parameters")
    if recipe.learns_kernel:
        estimator.set_params(kernel=estimator.kernel_, gamma="scale")
    estimator._is_update = True
    return estimator.set_params(warm_start=model.support is not None and isinstance(recipe.trainer, ExactTrainer))


def with_new_categories(estimator: Any, table: TableEncoding | None) -> Any:
    """If its gammas are one for each feature, with one for each new category too: the median of its column's."""
    model, spec = estimator.fitted_.model, recipe_of(estimator).kernel
    kernel = spec.kernel.fitted(spec.gamma if isinstance(spec.gamma, tuple) else None, None)
    if table is None or (old := model.table) is None or model.n_features not in map(len, kernel.feature_gammas):
        return estimator
    found = {column.name: column.categories for column in table.columns}
    columns = (
        replace(one, categories=tuple(sorted({*one.categories, *found.get(one.name, ())}))) if one.categories else one
        for one in old.columns
    )
    if (new := replace(old, columns=tuple(columns))) == old:
        return estimator

    def widened(gammas: tuple[float, ...]) -> Iterator[float]:
        for before, after, start in zip(old.columns, new.columns, old.starts, strict=False):
            own = dict(zip(before.feature_names, gammas[start:], strict=False))
            usual = float(np.median(list(own.values())))
            yield from (own.get(name, usual) for name in after.feature_names)

    def wider(part: Any) -> Kernel:
        if isinstance(part, Composite):
            return replace(part, parts=tuple(map(wider, part.parts)))
        return replace(part, gamma=tuple(widened(part.gamma))) if part.feature_gammas else part

    model = in_new_encoding(Fit(model, Notes(1.0)), new).model
    with_model(estimator, replace(model, table=new, feature_names=new.feature_names))
    return estimator.set_params(kernel=wider(kernel), **({"gamma": "scale"} if isinstance(spec.gamma, tuple) else {}))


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
