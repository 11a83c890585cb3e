"""Which columns have moved since training, by the population stability index of their histograms."""

import warnings
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from scipy.special import chdtrc

from streamsvm.budget import budget_bytes
from streamsvm.evaluation.cells import value_text
from streamsvm.fitting.fitted import Fitted
from streamsvm.fitting.inputs import Input, in_encoding
from streamsvm.fitting.remembering import sample_from
from streamsvm.model.recoding import without_limits
from streamsvm.model.table import TableColumn, TableEncoding
from streamsvm.passes.profile import MOST_ROWS, bins_of, column_values
from streamsvm.rows.source import RowSource

_LEAST_INDEX = 0.1
_FALSE_ALARMS = 0.001  # the chance that any column is listed though none has moved


def moved_columns(fitted: Fitted, X: Any, source: RowSource) -> list[dict[str, Any]] | None:
    """The furthest first, or None if the model has no profile. `source` has the rows of X with the model's features."""
    if fitted.model.profile is None:
        return None
    return sorted(_moved(fitted, *_as_given(fitted.encoding(), X, source)), key=lambda one: -one["shift"])


def _as_given(table: TableEncoding, X: Any, source: RowSource) -> tuple[TableEncoding, RowSource]:
    """The rows with the gaps that the model fills, and the values beyond its limits, if X still has them."""
    columns = (replace(one, marks_missing=one.kind != "category") for one in without_limits(table).columns)
    with warnings.catch_warnings(action="ignore"):  # they were given when the rows were read for the model
        found = in_encoding(plain := replace(table, columns=tuple(columns)), X)
    return (plain, found.source) if isinstance(found, Input) and found.table == plain else (table, source)


def _moved(fitted: Fitted, table: TableEncoding, source: RowSource) -> Iterator[dict[str, Any]]:
    profile = fitted.model.profile
    assert profile is not None
    sample = sample_from(source, MOST_ROWS, budget_bytes(fitted.resources.memory))
    n_new, effects = sample.shape[0], profile.design_effects
    # New rows are taken to come in groups like the old, of which a thinner sample has fewer rows each.
    new_effects = np.minimum(1 + (effects - 1) * n_new / source.n_rows / profile.sampled_share, n_new)
    effects = (n_new * effects + profile.n_rows * new_effects) / (n_new + profile.n_rows)
    each = zip(table.columns, column_values(table, profile.centres, sample), effects, strict=True)
    for (column, values, effect), places in zip(each, map(slice, profile.starts, profile.starts[1:]), strict=True):
        marks = profile.marks[places]
        new_counts = np.bincount(bins_of(column, marks, values), minlength=len(marks))
        counts = np.array([profile.shares[places] * profile.n_rows, new_counts])
        used, sizes = counts[:, counts.any(axis=0)], counts.sum(axis=1, keepdims=True)
        before, now = (used + 0.5) / (sizes + used.shape[1] / 2)
        index, expected = float((now - before) @ np.log(now / before)), used.sum(axis=0) * sizes / sizes.sum()
        surprise = 2 * (used * np.log(np.where(used > 0, used / expected, 1))).sum()  # the G-test's statistic
        if index >= _LEAST_INDEX and chdtrc(used.shape[1] - 1, surprise / effect) < _FALSE_ALARMS / len(table.columns):
            yield {"column": column.name, "shift": index} | _largest_change(column, marks, counts / sizes)


def _largest_change(column: TableColumn, marks: np.ndarray, shares: np.ndarray) -> dict[str, Any]:
    """`shares` are [(before, now), bin]."""
    if column.kind == "category":
        kinds = [column.categories[int(level)] or "missing" for level in marks[:-1]] + ["new or rare"]
    else:
        kinds = [
            f"{'off centre by over' if column.length else 'above'} {value_text(column, end)}" for end in marks[:-2]
        ]
        kinds, shares = [*kinds, "missing"], np.c_[np.cumsum(shares[:, -2:0:-1], axis=1)[:, ::-1], shares[:, -1]]
    rise = shares[1] - shares[0]
    at = int((rise if column.kind == "category" else np.abs(rise)).argmax())
    return {"values": kinds[at], "before": float(shares[0, at]), "now": float(shares[1, at])}
