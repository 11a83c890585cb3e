"""A row's values as a model reads them, in words."""

import numpy as np

from streamsvm.model.report import figure
from streamsvm.model.table import TableColumn


def cell_text(column: TableColumn, features: np.ndarray) -> str:
    """From one row's features of the column. A value at one of the column's limits may have been beyond it."""
    if column.kind == "category":
        return (column.categories[features.argmax()] or "missing") if features.any() else "a new category"
    if column.marks_missing and features[-1]:
        return "missing"
    if column.length:
        return "a list"
    value = float(features[0]) + column.origin
    if value in (*column.far_below[1:], *column.far_above[1:]):
        return "far from all others"
    if column.low is not None and column.low == column.high:
        return "any, since it never varied"
    is_held = [limit is not None and abs(value - limit) <= 1e-7 * abs(limit) for limit in (column.low, column.high)]
    return "≤ " * is_held[0] + "≥ " * is_held[1] + value_text(column, value)


def value_text(column: TableColumn, value: float) -> str:
    if column.kind == "number" or column.length:
        return figure(float(f"{value:.7g}")) if abs(value) >= 1e5 else f"{round(value, 12) + 0:,.6g}"
    moment = str(np.datetime64(round(1440 * value), "m")).replace("T", " ")
    return moment[-5:] if column.kind == "time" else moment.removesuffix(" 00:00")
