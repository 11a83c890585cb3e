"""One row, given as a dict, in some tens of microseconds.

Plain numbers, known categories and ISO dates are read here. Any other cell is read as a frame's would be.
"""

import math
import re
from collections.abc import Callable
from contextlib import suppress
from datetime import date, datetime, timedelta
from functools import partial
from numbers import Real
from typing import Any

import numpy as np
import pyarrow as pa
from scipy import sparse

from streamsvm.model.recoding import NumberFeatures
from streamsvm.model.table import UNKNOWN, TableColumn, TableEncoding
from streamsvm.rows.block import Block, dense
from streamsvm.storage.tables.frames import frame_values
from streamsvm.storage.tables.reading import TableBatch
from streamsvm.storage.tables.roles import spelt_as

_ROW, _MOST_WORDS, _DENSE_FEATURES = "the dict", 10_000, 1 << 16
_ISO_DATE = re.compile(r"[12]\d{3}-\d\d-\d\d([T ]\d\d:\d\d(:\d\d)?)?")
_EPOCH, _DAY = datetime(1970, 1, 1), timedelta(1)


class RowEncoder:
    def __init__(self, table: TableEncoding) -> None:
        self._width, self._numbers = table.starts[-1], NumberFeatures(table)
        self._readers = [(one.name, _reader(one)) for one in self._numbers.columns]
        placed = list(zip(table.columns, table.starts, strict=False))
        self._categories = [(one, start, dict[Any, int]()) for one, start in placed if one.kind == "category"]
        self._lists = [(one, start) for one, start in placed if one.length]

    def __call__(self, row: dict[Any, Any]) -> Block:
        features = np.zeros((1, self._width))
        places, computed = self._numbers(
            np.array([[read(_cell(row, name)) for name, read in self._readers]], np.float64)
        )
        features[:, places] = computed
        for column, start, known in self._categories:
            if (code := _code(column, known, _cell(row, column.name))) != UNKNOWN:
                features[0, start + code] = 1
        for column, start in self._lists:
            parts = column.list_features(_as_in_a_frame(column, _cell(row, column.name)))
            features[:, start : start + column.n_features] = np.hstack(list(map(dense, parts)))
        return sparse.csr_array(features) if self._width > _DENSE_FEATURES else features


def _cell(row: dict[Any, Any], name: str) -> Any:
    if name in row:
        return row[name]
    keys = {str(key).strip(): key for key in row}
    if (spelling := spelt_as(name, keys)) not in keys:
        raise ValueError(f"{_ROW} has no column {name!r}; it has {list(row)[:30]}. For a missing value, give None")
    return row[keys[spelling]]


def _as_in_a_frame(column: TableColumn, cell: Any) -> Any:
    if not column.length and np.ndim(cell):
        raise ValueError(
            f"a dict is one row, but its {column.name!r} has several values; give a data frame, or a list of dicts"
        )
    try:
        cells = pa.array([cell], from_pandas=True)
    except pa.ArrowException:
        raise ValueError(f"{_ROW}'s column {column.name!r} has {cell!r}, which cannot be read") from None
    return frame_values(TableBatch(_ROW, np.ones(1, np.int64), {column.name: cells}, False), [column])[0]


def _code(column: TableColumn, known: dict[Any, int], cell: Any) -> int:
    """`known` has the cells that were read before, with no cause for a warning."""
    key: Any = cell
    if type(cell) is not str:
        key = None if _is_gap(cell) else (type(cell), cell) if isinstance(cell, str | Real) else ...
    if key in known:
        return known[key]
    if type(cell) is not str or (code := column.code_of(cell)) == UNKNOWN or column.categories[code] != cell:
        code = int(_as_in_a_frame(column, cell)[0])
    if code != UNKNOWN and key is not ... and len(known) < _MOST_WORDS:
        known[key] = code
    return code


def _is_gap(cell: Any) -> bool:
    return cell is None or (isinstance(cell, float) and cell != cell)


def _reader(column: TableColumn) -> Callable[[Any], float]:
    is_plain = not (column.missing or column.date_formats or column.unit == "%" or column.kind == "time")
    return partial(_amount, column, (_number if column.kind == "number" else _days) if is_plain else lambda cell: None)


def _amount(column: TableColumn, plain: Callable[[Any], float | None], cell: Any) -> float:
    if (value := plain(cell)) is not None:
        return value
    return math.nan if column.marks_missing and _is_gap(cell) else _as_in_a_frame(column, cell)[0]


def _number(cell: Any) -> float | None:
    return float(cell) if isinstance(cell, float | int | np.integer | np.floating) and -1e38 < cell < 1e38 else None


def _days(cell: Any) -> float | None:
    if isinstance(cell, str) and _ISO_DATE.fullmatch(cell):
        with suppress(ValueError):
            cell = datetime.fromisoformat(cell)
    if type(cell) is date:
        return float((cell - _EPOCH.date()).days)
    return (cell - _EPOCH) / _DAY if isinstance(cell, datetime) and cell == cell and cell.tzinfo is None else None
