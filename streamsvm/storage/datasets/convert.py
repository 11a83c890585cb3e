"""LIBSVM text or tables to an HDF5 dataset."""

import os
from collections.abc import Iterable, Iterator
from contextlib import closing
from typing import Any

import numpy as np

from streamsvm.budget import budget_bytes
from streamsvm.model.table import TableEncoding
from streamsvm.rows.block import csr
from streamsvm.rows.validation import column_names
from streamsvm.storage import model_file
from streamsvm.storage.datasets.alignment import require_first_index
from streamsvm.storage.datasets.batch_queue import RowBatch
from streamsvm.storage.datasets.builder import DatasetBuilder
from streamsvm.storage.datasets.dataset import open_dataset
from streamsvm.storage.files.atomic import naming_when_full
from streamsvm.storage.files.paths import expand
from streamsvm.storage.files.remote import exists, is_url, stamp_of
from streamsvm.storage.files.text import open_text
from streamsvm.storage.hdf5.file import format_of, has_hdf5_name, is_hdf5
from streamsvm.storage.libsvm.line import EXPECTED
from streamsvm.storage.libsvm.text import TextBlock, read_text
from streamsvm.storage.tables.listing import is_table, table_files
from streamsvm.storage.tables.options import Roles, TextForm, names_of


def convert(
    source: Any,
    destination: str | os.PathLike,
    *,
    append: bool = False,
    layout: str = "auto",
    memory: str | float = "auto",
    first_index: int | None = None,
    label: str | None = None,
    id: str | None = None,
    weight: str | None = None,
    drop: str | Iterable[str] = (),
    categorical: str | Iterable[str] = (),
    like: Any = None,
    delimiter: str | None = None,
    decimal: str = ".",
    date_format: str | None = None,
    encoding: str = "utf-8",
    skip_rows: int = 0,
    header: bool = True,
) -> None:
    """Convert LIBSVM text, or CSV, TSV or Parquet tables, to a dataset file, in constant memory.

    `source` is a path, a glob pattern, a list of them, a folder of tables, a data frame, or "-" for standard input;
    .gz, .bz2 and .xz files are decompressed. `layout` is "dense", "sparse" or "auto", which goes by density. With
    `append`, the rows follow those already in `destination`. The file changes only if everything succeeds.

    `memory` is the budget for converting, such as "256MB".

    `first_index` is the index of column 0: 1 as in LIBSVM, or 0 as in scikit-learn's `dump_svmlight_file`.
    By default it is 0 if the text has that index, and otherwise 1.

    The other parameters are for tables. `label`, `id` and `weight` each name a column. Every other column gives
    features, unless it is in `drop`; those in `categorical` hold categories, whatever they look like. `like` is a
    dataset or a fitted estimator, or the file of one, whose encoding of the columns is to be used.

    `delimiter` is by default that of the first line. `decimal` is "." or ",". `date_format` is as for `strptime`,
    for dates that are not in ISO's form. `encoding` is that of the text. `skip_rows` is the number of lines above the
    header. Without a `header`, the columns are named "1", "2" and so on.
    """
    require_first_index(first_index)
    roles = Roles(label, id, weight, names_of(drop), names_of(categorical))
    form = TextForm(delimiter, decimal, date_format, encoding, skip_rows, header)
    is_frame = column_names(source) is not None
    sources, budget = [] if is_frame else expand(source), budget_bytes(memory)
    _refuse_to_overwrite_text(sources, destination)
    with closing(DatasetBuilder(destination, append, layout, budget)) as builder:
        known = builder.table or (None if like is None else encoding_of(like))
        if is_frame or known or (roles, form) != (Roles(), TextForm()) or any(map(is_table, sources)):
            _add_tables(builder, source if is_frame else table_files(sources), roles, form, known, budget)
        else:
            _add_text(builder, sources, budget, first_index)
        builder.commit()


def encoding_of(owner: Any) -> TableEncoding:
    """That of a dataset or an estimator, or of the file of one."""
    if isinstance(found := owner, TableEncoding):
        return owner
    if isinstance(owner, str | os.PathLike):
        is_model = format_of(owner) == model_file.FORMAT
        found = model_file.read_model(owner, 0, list).model if is_model else open_dataset(owner)
    if (table := getattr(getattr(found, "_model", found), "table", None)) is None:
        raise ValueError(f"like must be a dataset or a model that was made from a table; {owner!r} is not")
    return table


def _add_tables(
    builder: DatasetBuilder, source: Any, roles: Roles, form: TextForm, known: TableEncoding | None, budget: int
) -> None:
    from streamsvm.storage.tables.convert import add_tables
    from streamsvm.storage.tables.reading import file_batches, frame_batches

    if builder.earlier is not None and builder.table is None:
        raise ValueError(f"{builder.path} was not made from a table, so none can be appended to it")
    if isinstance(source, list) and (stored := next(filter(is_hdf5, source), None)):
        raise ValueError(f"{stored} is already an HDF5 file, not a table; use it as it is")
    batches = file_batches(source, form, budget, builder.scratch) if isinstance(source, list) else frame_batches(source)
    with naming_when_full(builder.path):
        add_tables(builder, batches, roles, form, known)


def _add_text(builder: DatasetBuilder, sources: list[str], budget: int, first_index: int | None) -> None:
    builder.is_first_index_stated &= first_index is not None
    for path in sources:
        name = "standard input" if path == "-" else path
        for block in _blocks(path, name, budget, first_index):
            if builder.totals.n_labelled == builder.totals.n_rows and not block.label_counts.all():
                builder.first_unlabelled = f"{name}, line {block.lines[block.label_counts.argmin()]}"
            builder.add(_batch(block))


def _refuse_to_overwrite_text(sources: list[str], destination: str | os.PathLike) -> None:
    """`convert a.txt b.txt`, with the output forgotten, must not destroy b.txt."""
    is_file = exists(destination) if is_url(destination) else os.path.isfile(destination)
    if not is_file or stamp_of(destination).size == 0 or is_hdf5(destination):
        return
    if is_url(destination):
        is_source = os.fspath(destination) in sources
    else:
        is_source = any(path != "-" and not is_url(path) and os.path.samefile(destination, path) for path in sources)
    if is_source or not has_hdf5_name(destination):
        raise ValueError(f"{destination} exists and is not an HDF5 file; name another output, or remove it")


def _blocks(path: str, name: str, budget: int, first_index: int | None) -> Iterator[TextBlock]:
    if is_hdf5(path):
        raise ValueError(f"{name} is already an HDF5 file, not LIBSVM text; use it as it is")
    has_rows = has_values = False
    with open_text(path) as stream:
        for block in read_text(stream, name, memory=budget, first_index=first_index):
            has_rows, has_values = True, has_values or block.rows.nnz > 0
            if not has_values and block.label_counts.min() > 1:
                raise ValueError(
                    f"{name}, line {block.lines[0]}: this looks like a CSV file, with commas and no "
                    f"index:value pairs; {EXPECTED}. For a table, name its label with label= (--label)"
                )
            yield block
    if not has_rows:
        raise ValueError(f"{name}, line 1: the file is empty; it has no rows")


def _batch(block: TextBlock) -> RowBatch:
    rows, counts, first = block.rows, block.label_counts, block.first_index
    np.subtract(rows.indices, first, out=rows.indices)
    rows = csr(rows.data, rows.indices, rows.indptr, rows.shape[1] - first)
    if counts.max() > 1:
        names, columns = np.unique(block.labels, return_inverse=True)
        sets = csr(np.ones(len(columns), np.int8), columns, np.append(0, np.cumsum(counts)), len(names))
        return RowBatch(rows, sets, names, first_index=first)
    labels = np.full(len(counts), np.nan)
    labels[counts > 0] = block.labels
    return RowBatch(rows, labels, first_index=first)
