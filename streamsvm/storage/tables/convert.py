"""Tables into a dataset, in one reading. The columns' values wait in a queue until their encoding is known."""

import itertools
import re
import warnings
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa

from streamsvm.budget import release_freed
from streamsvm.model.table import TableEncoding
from streamsvm.storage.datasets.batch_queue import BatchQueue, RowBatch
from streamsvm.storage.datasets.builder import BatchTotals, DatasetBuilder
from streamsvm.storage.tables import roles as role_columns
from streamsvm.storage.tables.features import KnownColumns, NewColumn, warn_of_counts
from streamsvm.storage.tables.options import Roles, TextForm
from streamsvm.storage.tables.reading import TableBatch

_Batch = TypeVar("_Batch")
_FULL_SHARE = 0.6
_UNNAMED = re.compile(r"Unnamed: \d+")
_NUMBER = re.compile(r"[-+]?[\d.,]+([eE][-+]?\d+)?")


@dataclass(frozen=True)
class _Waiting:
    values: dict[str, np.ndarray | None]
    others: RowBatch  # with rows of no features

    @property
    def nbytes(self) -> int:
        return self.others.nbytes + sum(200 + one.nbytes for one in self.values.values() if one is not None)


def add_tables(
    builder: DatasetBuilder, batches: Iterable[TableBatch], roles: Roles, form: TextForm, known: TableEncoding | None
) -> None:
    """With a `known` encoding, its label, id and weight are read if the table has them."""
    batches = _read_ahead(iter(batches))
    if (first := next(batches, None)) is None:
        raise ValueError("the data frame has no rows")
    if known is None:
        _add_with_new_encoding(builder, first, batches, roles, form)
    else:
        _add_with_known_encoding(builder, first, batches, roles, form, known)
    pa.default_memory_pool().release_unused()
    release_freed()


def _read_ahead(batches: Iterator[_Batch]) -> Iterator[_Batch]:
    """The next batch is made while this one is used."""
    with ThreadPoolExecutor(1) as pool:
        coming = pool.submit(next, batches, None)
        while (batch := coming.result()) is not None:
            coming = pool.submit(next, batches, None)
            yield batch


def _add_with_known_encoding(
    builder: DatasetBuilder,
    first: TableBatch,
    later: Iterator[TableBatch],
    roles: Roles,
    form: TextForm,
    known: TableEncoding,
) -> None:
    if changed := [one.name for one in known.columns if one.name in roles.drop] + [
        one.name for one in known.columns if one.name in roles.categorical and one.kind != "category"
    ]:
        raise ValueError(
            f"the column {changed[0]!r} keeps the encoding that it was given; drop or categorical cannot apply"
        )
    names: dict[str, Any] = {}
    for role in ("label", "id", "weight"):
        stored = getattr(known, role)
        is_there = stored in first.columns and stored not in roles.drop
        if role == "label" and is_there and first.columns[stored].null_count == len(first.rows):
            is_there = False  # a table of rows to predict may have the column, and leave it empty
        names[role] = getattr(roles, role) or (stored if is_there else None)
    if known.label is None and names["label"] is not None:
        names["label_kind"] = role_columns.label_kind(first, names["label"], form)
    reader = KnownColumns(table := replace(known, **names), form)
    for batch in itertools.chain([first], later):
        builder.add(replace(_other_columns(batch, table, form), rows=table.encoded(reader.values(batch))))
    builder.describe(table)
    reader.warn()


def _add_with_new_encoding(
    builder: DatasetBuilder, first: TableBatch, later: Iterator[TableBatch], roles: Roles, form: TextForm
) -> None:
    table = TableEncoding((), roles.label, id=roles.id, weight=roles.weight)
    if roles.label is not None and roles.label in roles.categorical:
        table = replace(table, label_kind="text")
    elif roles.label is not None:
        table = replace(table, label_kind=role_columns.label_kind(first, roles.label, form))
    columns = [NewColumn(name, name in roles.categorical, form) for name in _feature_columns(first, roles, form)]
    queue, totals = builder.new_queue(), BatchTotals()
    spellings = role_columns.Spellings()
    for batch in itertools.chain([first], later):
        if table.label is not None and table.label_kind == "text":
            spellings.add(batch, table.label)
        elif table.label is not None:
            role_columns.refuse_padded_numbers(batch, table.label)
        if extra := [name for name in batch.columns.keys() - first.columns if not _is_spare(name, roles)]:
            raise ValueError(
                f"{batch.place} has the column {min(extra)!r}, which {first.place} lacks; "
                "leave it out with drop= (--drop)"
            )
        totals.add(others := _other_columns(batch, table, form))
        queue.add(_Waiting({column.name: column.add(batch) for column in columns}, others))
    if empty := [column.name for column in columns if not column.n_present]:
        warnings.warn(f"left out for having no values: {', '.join(map(repr, empty))}", stacklevel=4)
    if not (columns := [column for column in columns if column.n_present]):
        raise ValueError(f"{first.place} has no column that is left for features; it has {list(first.columns)[:30]}")
    builder.describe(table := replace(table, columns=tuple(column.finished() for column in columns)))
    _add_encoded(builder, table, columns, queue, totals)
    missing = {column.name: column.n_rows - column.n_present for column in columns}
    warn_of_counts("missing value(s) were marked as such, and numbers and dates got the column's mean", missing)


def _add_encoded(
    builder: DatasetBuilder,
    table: TableEncoding,
    columns: list[NewColumn],
    queue: BatchQueue[_Waiting],
    totals: BatchTotals,
) -> None:
    """If few entries are 0, all are stored. The file's size is then known, and the features need not wait again."""

    def encoded(waiting: _Waiting, keeps_zeros: bool) -> RowBatch:
        pairs, n_rows = zip(columns, table.columns, strict=True), len(waiting.others.labels)
        values = [new.final(column, waiting.values[new.name], n_rows) for new, column in pairs]
        return replace(waiting.others, rows=table.encoded(values, keeps_zeros))

    sample = encoded(next(iter(queue)), False).rows
    if builder.layout == "auto" and (sample != 0).sum() > _FULL_SHARE * table.entries * sample.shape[0]:
        builder.totals, builder.layout = totals, "sparse" if table.is_sparse else "dense"
        batches = _read_ahead(encoded(waiting, True) for waiting in queue.drain())
        dtype = np.float32 if all(column.fits_float32 for column in columns) else np.float64
        builder.add_later(batches, table.starts[-1], table.entries * totals.n_rows, dtype)
    else:
        for waiting in queue.drain():
            builder.add(encoded(waiting, False))


def _is_spare(name: str, roles: Roles) -> bool:
    return name in roles.drop or bool(_UNNAMED.fullmatch(name) and name not in roles.categorical)


def _feature_columns(first: TableBatch, roles: Roles, form: TextForm) -> list[str]:
    for name in roles.categorical:
        first.column(name)
    named = {roles.label, roles.id, roles.weight}
    numeric = [name for name in first.columns if _NUMBER.fullmatch(name)]
    is_doubtful = numeric and all(name is None or name in numeric for name in named)
    if first.is_text and form.header and is_doubtful and numeric != list(map(str, range(len(numeric)))):
        raise ValueError(
            f"{first.place}: the first line has the number {numeric[0]}, so it seems to be no header. Add one, or give "
            "header=False (--no-header), which names the columns 1, 2 and so on"
        )
    if lacking := [name for name in roles.drop if name not in first.columns]:
        warnings.warn(f"{first.place} has no column {lacking[0]!r} to drop", stacklevel=5)
    for name, column in first.columns.items():
        if _is_spare(name, roles) and name not in {*named, *roles.drop} and column.null_count < len(column):
            message = (
                f"{first.place}: the column {name!r} is left out, since one without a name usually numbers the rows"
            )
            warnings.warn(message, stacklevel=5)
    return [name for name in first.columns if name not in named and not _is_spare(name, roles)]


def _other_columns(batch: TableBatch, table: TableEncoding, form: TextForm) -> RowBatch:
    n_rows, label = len(batch.rows), table.label
    return RowBatch(
        np.empty((n_rows, 0), np.float32),
        np.full(n_rows, np.nan) if label is None else role_columns.labels(batch, label, table.label_kind, form),
        weights=None if table.weight is None else role_columns.weights(batch, table.weight, form),
        ids=None if table.id is None else role_columns.ids(batch, table.id),
    )
