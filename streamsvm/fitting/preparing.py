"""The rows as a fit sees them: in an encoding, and later on a scale, that only its own rows of weight > 0 have set."""

import os
from dataclasses import replace
from typing import Any

import numpy as np

from streamsvm.execution.session import Session
from streamsvm.fitting.inputs import Input, in_encoding, require_names
from streamsvm.fitting.recipe import Recipe
from streamsvm.fitting.targets import weights_between
from streamsvm.model.limits import widened
from streamsvm.model.model import Model
from streamsvm.model.recoding import recoded, without_limits
from streamsvm.model.table import TableColumn, TableEncoding
from streamsvm.passes.encoding import refitted
from streamsvm.passes.statistics import KernelSpec
from streamsvm.rows.classes import label_step
from streamsvm.rows.mask import RowMask
from streamsvm.rows.source import spans
from streamsvm.rows.view import ToScale, View
from streamsvm.storage.checkpoint_file import read_fingerprint
from streamsvm.storage.files.remote import exists
from streamsvm.trainers.trainer import Fit

_TAIL = 0.01  # the share of the rows at each end of a column that its limits may cut off
_ENTRY = {"the rows that set the features": "those of weight > 0"}
_WAVE_NOISE = 1e-8
_STEP = 1 << 16


def prepared(session: Session, recipe: Recipe, inputs: Input, earlier: Model | None = None) -> Input:
    """`earlier` is the model that the fit continues."""
    if recipe.checkpoint is not None and not checkpoint_entry(recipe.checkpoint.path):
        return replace(inputs, source=ToScale(inputs.source, None, None))
    spec, inputs = recipe.kernel, in_order_of_gammas(recipe.kernel, inputs, earlier)
    if inputs.table is None and spec.scale is None:
        return inputs  # scikit-learn's gamma="scale" counts every row
    counted: Any = _counted(recipe.goal.ignored_classes(), inputs)
    if (own := inputs.table) is not None:
        # A far value is far from every support vector, but a linear model can follow a long tail to its end.
        tail = None if spec.scale != "mixed" else 0.0 if spec.kernel.is_linear else _TAIL
        rows = inputs.source if counted is None else View(inputs.source, counted)
        has_gamma_each = own.starts[-1] in map(len, _feature_gammas(spec))
        table = refitted(session, rows, own, tail, keeps_features=has_gamma_each)
        table = widened(table) if recipe.goal.seeks_outliers else table
        inputs = in_encoding(table, inputs)
        return replace(inputs, source=ToScale(inputs.source, counted, _noise(table), table.list_variances), table=table)
    return inputs if counted is None else replace(inputs, source=ToScale(inputs.source, counted, 0.0))


def in_order_of_gammas(spec: KernelSpec, inputs: Input, model: Model | None) -> Input:
    """If the fit continues a model with a gamma for each named feature, the rows with the features of that model."""
    if model is None or model.feature_names is None or model.n_features not in map(len, _feature_gammas(spec)):
        return inputs
    if inputs.table is None:
        require_names(model, inputs.feature_names)
        return inputs
    own = {column.name: column for column in inputs.table.columns}
    named = (TableColumn(name, "number", own[name].fill if name in own else 0.0) for name in model.feature_names)
    columns = tuple(named) if model.table is None else without_limits(model.table).columns
    return in_encoding(replace(inputs.table, columns=columns), inputs)


def in_new_encoding(earlier: Fit, table: TableEncoding | None) -> Fit:
    """An earlier fit with its vectors encoded as the new rows are, so that a warm start knows them."""
    model, old = earlier.model, earlier.model.expansion.vectors
    if model.table is None or table is None or not _kinds(table) <= _kinds(model.table):
        return earlier
    if (vectors := recoded(old, model.table, table)) is old:
        return earlier
    model = replace(model, expansion=replace(model.expansion, vectors=vectors), n_features=vectors.n_features)
    return Fit(model, earlier.notes if model.support is None else replace(earlier.notes, kept=None))  # stale gradients


def _kinds(table: TableEncoding) -> set[tuple[str, str]]:
    return {(one.name, one.kind) for one in table.columns}


def checkpoint_entry(path: str | os.PathLike) -> dict[str, str]:
    return features_entry(read_fingerprint(path) if exists(path) else {})


def features_entry(saved: dict[str, str]) -> dict[str, str]:
    """For a run's fingerprint. A saved run without this scaled all of its dataset's features, and goes on so."""
    return _ENTRY if not saved or _ENTRY.keys() <= saved.keys() else {}


def _noise(table: TableEncoding) -> np.ndarray:
    """A wave has the rounding error of its date, which is all that varies in it if the dates are weekly, say."""
    noise = np.zeros(table.starts[-1])
    for column, start in zip(table.columns, table.starts, strict=False):
        noise[start + 1 : start + 1 + 2 * len(column.cycles)] = _WAVE_NOISE
    return noise


def _counted(ignored: list[Any], inputs: Input) -> RowMask | None:
    """The rows whose own weight and whose class's weight are above 0. None for all, or for none, which is refused."""
    if inputs.weights is None and not ignored:
        return None
    counts = np.ones(n_rows := inputs.source.n_rows, bool)
    for start, stop in spans(n_rows, _STEP) if inputs.weights else ():
        counts[start:stop] = weights_between(inputs, start, stop) > 0
    if ignored and inputs.labels and inputs.label_names is None and (first := inputs.labels(0, 1)).size == 1:
        for start, stop in spans(n_rows, label_step(first.dtype)):
            counts[start:stop] &= [label not in ignored for label in inputs.labels(start, stop).ravel().tolist()]
    return RowMask(counts) if 0 < np.count_nonzero(counts) < n_rows else None


def _feature_gammas(spec: KernelSpec) -> list[Any]:
    return spec.kernel.feature_gammas + [spec.gamma] * (isinstance(spec.gamma, tuple) and spec.kernel.needs_gamma)
