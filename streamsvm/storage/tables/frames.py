"""A data frame's rows, for a model that was trained on a table."""

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import compute

from streamsvm.model.table import TableColumn, TableEncoding
from streamsvm.rows.block import Block
from streamsvm.storage.tables.amounts import end_file
from streamsvm.storage.tables.features import FeatureColumn, warn_of_fills
from streamsvm.storage.tables.options import CellError, TextForm
from streamsvm.storage.tables.reading import TableBatch, frame_batch
from streamsvm.storage.tables.roles import LabelColumn, folded, with_names


def encoded_frame(frame: Any, table: TableEncoding) -> tuple[Block, Callable[[int, int], np.ndarray] | None]:
    """The features, and a reader of the labels if the frame has them. Those are checked only if they are read."""
    if not len(frame):
        raise ValueError("X has no rows")
    if table.is_array:
        if (rows := np.asarray(frame, np.float64)).shape[1:] != (len(table.columns),):
            raise ValueError(f"X has the shape {rows.shape}, but the model needs {len(table.columns)} columns")
        return table.encoded_array(rows), None
    values = frame_values(batch := _batch(frame, [column.name for column in table.columns], table), table.columns)
    if table.label is None or table.label not in batch.columns:
        return table.encoded(values), None
    reader = LabelColumn(table.column_of_role(table.label), TextForm(), table.label_kind, {})

    @cache
    def labels() -> np.ndarray:
        (found,) = _values(_batch(frame, [reader.name], table), [reader])
        return np.array(list(reader.classes))[found] if reader.kind == "text" else found

    return table.encoded(values), lambda start, stop: labels()[start:stop]


def frame_values(batch: TableBatch, known: Sequence[TableColumn]) -> list[Any]:
    """Those of each of the columns."""
    columns = [FeatureColumn(column, TextForm()) for column in known]
    values = _values(batch, columns)
    for column, own in zip(columns, values, strict=True):
        if column.amounts is not None:
            column.count(column.extent_of(own))
    warn_of_fills(columns, True)
    return values


def has_only_numbers(frame: Any) -> bool:
    """Whether every cell is a number or a boolean, with no gap."""
    is_plain = pa.types.is_integer, pa.types.is_floating, pa.types.is_boolean
    return all(
        any(test(column.type) for test in is_plain) and not compute.is_null(column, nan_is_null=True).true_count
        for column in frame_batch(frame).columns.values()
    )


def _batch(frame: Any, names: list[str], table: TableEncoding) -> TableBatch:
    needed = set(map(folded, names))
    return with_names(frame_batch(frame, lambda name: folded(name) in needed), table.names)


def _values(batch: TableBatch, columns: Sequence[FeatureColumn | LabelColumn]) -> list[np.ndarray]:
    amounts = [column.amounts for column in columns if column.amounts is not None]
    try:
        values: list[Any] = [column.add(batch, column.read(batch)) for column in columns]
        end_file(amounts)
        for one in amounts:
            one.finished()
    except CellError as error:  # its advice names options, which only `convert` has
        raise ValueError(f"{error.fault}. Give the column a type of numbers or of dates, with NaN for a gap") from None
    return [column.final(own) for column, own in zip(columns, values, strict=True)]
