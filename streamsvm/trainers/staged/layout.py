"""The axes of some rows, which do not depend on their labels."""

from typing import Any, cast

import numpy as np
from scipy import sparse

from streamsvm.execution.session import Session
from streamsvm.kernels.learned.axes import Axes
from streamsvm.model.table import TableEncoding
from streamsvm.passes.statistics import read_rows
from streamsvm.rows.block import dense, is_sparse
from streamsvm.rows.source import RowSource, rows_within
from streamsvm.rows.view import View
from streamsvm.trainers.staged.plan import MOST_AXES, MOST_SPARSE_AXES, SAMPLE_SHARE
from streamsvm.trainers.trainer import Formulation

_PIECES = 64
_SAMPLE_ROWS = 50_000


def fits_stages(formulation: Formulation) -> bool:
    """Whether the rows are narrow enough to be held as dense positions."""
    source, table = formulation.data.source, formulation.table
    if table is not None:
        return table.entries <= MOST_AXES
    return source.n_features <= (MOST_SPARSE_AXES if source.is_sparse else MOST_AXES)


def axes_of(session: Session, formulation: Formulation) -> tuple[Axes, np.ndarray]:
    """The axes, and the positions of the sample of rows that set their knots."""
    source, table, counted = formulation.data.source, formulation.table, cast(Any, formulation.weighted_rows())
    rows = source if counted is None else View(source, counted)
    width = source.n_features if table is None else table.entries
    n_bytes = SAMPLE_SHARE * session.budget
    size = min(rows.n_rows, _SAMPLE_ROWS, rows_within(rows, n_bytes), max(int(n_bytes / (8 * width)), 2))
    sample = read_rows(session, rows, np.sort(np.random.default_rng(0).choice(rows.n_rows, size, replace=False)))
    features, categories = numbers_and_categories(formulation)
    columns = sparse.csc_array(sample) if is_sparse(sample) else sample
    knots = {one: _knots(dense(columns[:, one : one + 1])[:, 0]) for one in features}
    knots = {feature: own for feature, own in knots.items() if len(own) > 1}
    axes = axes_with(knots if knots or categories else {0: np.array([0.0, 1.0])}, categories)  # a metric needs an axis
    return axes, axes.positions(sample)


def numbers_and_categories(formulation: Formulation, few_levels: int = 2) -> tuple[list[int], dict[int, int]]:
    """The features that are axes of their own, and the first feature and the number of levels of each category.

    A category with up to `few_levels` is no axis. Of two levels, one feature says it all, unless a third turns up.
    """
    table, is_numeric, categories = (
        formulation.table,
        np.ones(formulation.data.source.n_features, bool),
        dict[int, int](),
    )
    for column, start in zip(table.columns, table.starts, strict=False) if table else ():
        if column.kind == "category":
            n_levels = len(column.categories)
            is_numeric[start + (n_levels == 2 == few_levels) : start + n_levels] = False
            categories |= {start: n_levels} if n_levels > few_levels else {}
    return np.flatnonzero(is_numeric).tolist(), categories


def axes_with(knots: dict[int, np.ndarray], categories: dict[int, int]) -> Axes:
    sizes = [*map(len, knots.values()), *(n_levels + 1 for n_levels in categories.values())]
    return Axes(np.array([*knots, *categories]), np.cumsum([0, *sizes]), np.concatenate([*knots.values(), []]))


def _knots(values: np.ndarray) -> np.ndarray:
    """Close together where there are many rows or many different values, and with a few for a long tail."""
    distinct, counts = np.unique(values.astype(np.float64), return_counts=True)
    if len(distinct) <= _PIECES + 1:
        return distinct
    widths = np.diff(distinct / 4)
    gaps = 0.4 * (counts[1:] + counts[:-1]) / (2 * len(values)) + 0.5 / len(widths) + 0.1 * widths / widths.sum()
    marks = np.append(0, np.cumsum(np.minimum(gaps, 1 / _PIECES)))
    return distinct[np.unique(np.searchsorted(marks / marks[-1], np.linspace(0, 1, _PIECES + 1)))]


def as_positions(source: RowSource, table: TableEncoding | None) -> RowSource:
    """The same rows, to be read in blocks that leave room for their positions."""
    view = View(source)
    view.row_bytes = source.row_bytes + 16 * min(source.n_features if table is None else table.entries, MOST_AXES)
    return view
