"""Which columns have moved since training, by the population stability index of their histograms."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy.special import chdtrc

from streamsvm.budget import budget_bytes
from streamsvm.evaluation.cells import value_text
from streamsvm.fitting.fitted import Fitted
from streamsvm.fitting.remembering import sample_from
from streamsvm.model.table import TableColumn
from streamsvm.passes.profile import MOST_ROWS, bin_counts, column_values
from streamsvm.rows.source import RowSource

_LEAST_INDEX = 0.1
_FALSE_ALARMS = 0.001  # the chance that any column is listed though none has moved


def moved_columns(fitted: Fitted, source: RowSource) -> list[dict[str, Any]] | None:
    """The furthest first. None if the model has no profile of its columns."""
    if fitted.model.profile is None:
        return None
    return sorted(_moved(fitted, source), key=lambda one: -one["shift"])


def _moved(fitted: Fitted, source: RowSource) -> Iterator[dict[str, Any]]:
    profile, table = fitted.model.profile, fitted.encoding()
    assert profile is not None
    sample = sample_from(source, MOST_ROWS, budget_bytes(fitted.resources.memory))
    each = zip(
        table.columns, column_values(table, profile.centres, sample), profile.starts, profile.starts[1:], strict=False
    )
    for column, values, start, stop in each:
        marks = profile.marks[start:stop]
        counts = np.array([profile.shares[start:stop] * profile.n_rows, bin_counts(column, marks, values)])
        used, sizes = counts[:, counts.any(axis=0)], counts.sum(axis=1, keepdims=True)
        before, now = (used + 0.5) / (sizes + used.shape[1] / 2)
        index, expected = float((now - before) @ np.log(now / before)), used.sum(axis=0) * sizes / sizes.sum()
        surprise = 2 * (used * np.log(np.where(used > 0, used / expected, 1))).sum()  # the G-test's statistic
        if index >= _LEAST_INDEX and chdtrc(used.shape[1] - 1, surprise) < _FALSE_ALARMS / len(table.columns):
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
