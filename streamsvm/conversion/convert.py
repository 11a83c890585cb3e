"""LIBSVM text or tables to a dataset."""

import os
from array import array
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from streamsvm.budget import budget_bytes
from streamsvm.model.recoding import without_limits
from streamsvm.model.table import ROLES
from streamsvm.rows.block import Block, csr
from streamsvm.rows.validation import column_names
from streamsvm.storage import model_file
from streamsvm.storage.datasets.alignment import require_first_index
from streamsvm.storage.datasets.batch_queue import RowBatch
from streamsvm.storage.datasets.builder import DatasetBuilder
from streamsvm.storage.datasets.dataset import Dataset, open_dataset
from streamsvm.storage.files.atomic import naming_when_full
from streamsvm.storage.files.paths import expand
from streamsvm.storage.files.scratch import Scratch
from streamsvm.storage.files.text import open_text
from streamsvm.storage.hdf5.file import format_of, is_hdf5
from streamsvm.storage.libsvm.line import EXPECTED
from streamsvm.storage.libsvm.text import TextBlock, read_text
from streamsvm.storage.model_parts import is_model_folder
from streamsvm.storage.outputs import require_apart
from streamsvm.storage.tables.listing import is_table
from streamsvm.storage.tables.options import Followed, Request, Roles, TextForm, names_of


@dataclass(frozen=True)
class _Said:
    """The parameters of `convert` that are about a table."""

    named: dict[str, Any]  # the column of each role
    drop: str | Iterable[str] = ()
    categorical: str | Iterable[str] = ()
    drop_ids: bool = False
    like: Any = None
    delimiter: str | None = None
    decimal: str | None = None
    date_format: str | Iterable[str] | None = None
    encoding: str = "utf-8"
    skip_rows: int = 0
    header: bool | None = None
    missing: Any = ()

    @cached_property
    def roles(self) -> Roles:
        return Roles(**self.named, drop=names_of(self.drop), categorical=names_of(self.categorical))

    @cached_property
    def form(self) -> TextForm:
        marks, formats = tuple(str(mark).strip() for mark in names_of(self.missing)), names_of(self.date_format)
        has_header = self.header is None or self.header
        return TextForm(self.delimiter, self.decimal, formats, self.encoding, self.skip_rows, has_header, marks)

    def is_of_table(self, source: Any) -> bool:
        """`drop_ids` does not make LIBSVM text a table."""
        is_described = (self.roles, self.form) != (Roles(), TextForm()) or self.like is not None
        return is_described or not isinstance(source, list) or any(map(is_table, source))

    def request(self, budget: int, is_appended: bool = False) -> Request:
        roles, form = replace(self.roles, drops_ids=self.drop_ids), self.form
        if self.like is None:
            return Request(roles, form, None, budget)
        known = _followed(self.like)
        earlier = TextForm(**dict(known.table.file_form))
        form = replace(form, earlier=earlier, header=earlier.header if self.header is None else self.header)
        return Request(roles, form, known._replace(grows=known.grows or is_appended), budget)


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
    group: str | None = None,
    time: str | None = None,
    drop: str | Iterable[str] = (),
    categorical: str | Iterable[str] = (),
    drop_ids: bool = False,
    like: Any = None,
    delimiter: str | None = None,
    decimal: str | None = None,
    date_format: str | Iterable[str] | None = None,
    encoding: str = "utf-8",
    skip_rows: int = 0,
    header: bool | None = None,
    missing: Any = (),
    client: Any = None,
) -> None:
    """Convert LIBSVM text, or CSV, TSV or Parquet tables, to a dataset file, in constant memory.

    `source` is a path, a glob pattern, a list of them, a folder of tables, a data frame, or "-" for standard input;
    .gz, .bz2 and .xz files are decompressed. `layout` is "dense", "sparse" or "auto", which goes by density. With
    `append`, the rows follow those already in `destination`. The file changes only if everything succeeds.

    `memory` is the budget for converting, such as "256MB".

    `first_index` is the index of column 0: 1 as in LIBSVM, or 0 as in scikit-learn's `dump_svmlight_file`.
    By default it is 0 if the text has that index, and otherwise 1.

    The other parameters are for tables. `label`, `id`, `weight`, `group` and `time` each name a column. In any
    validation, a group is never on both sides, and later rows test. Every other column gives features, unless it is in
    `drop`; those in `categorical` hold categories, whatever they look like. `like` is a dataset or a fitted estimator,
    or the file of one, whose encoding of the columns is to be used. An appended table may bring new categories.

    A column with another text in most rows is refused, since it is likely an id. With `drop_ids` it is left out if
    almost no value repeats, and otherwise holds categories, which suits `AutoSVC` and `AutoSVR`.

    The rest are needed only where a table does not show how it was written, and the encoding keeps them. `delimiter`
    separates the fields. `decimal` is "." or ",". `date_format` is a form for `strptime`, or a list of them. `encoding`
    is that of the text. `skip_rows` is the number of lines above the header. Without a `header`, the columns are
    named "1", "2" and so on. `missing` has further marks of a missing value, each as "MARK" or "COLUMN=MARK".

    With `client`, a Dask client or a scheduler's address, the workers read and encode a table, and this process only
    writes the file.
    """
    require_first_index(first_index)
    named = {"label": label, "id": id, "weight": weight, "group": group, "time": time}
    said = _Said(
        named, drop, categorical, drop_ids, like, delimiter, decimal, date_format, encoding, skip_rows, header, missing
    )
    source, budget = source if column_names(source) is not None else expand(source), budget_bytes(memory)
    with closing(DatasetBuilder(destination, append, layout, budget)) as builder:
        followed = (
            like.paths if isinstance(like, Dataset) else expand(like) if isinstance(like, str | os.PathLike) else []
        )
        sources = source if isinstance(source, list) else []
        require_apart(destination, sources if append else [*sources, *followed])
        said = replace(said, like=builder.earlier) if builder.table else said
        if not said.is_of_table(source):
            _add_text(builder, source, budget, first_index)
        elif builder.earlier is not None and builder.table is None:
            raise ValueError(f"{builder.path} was not made from a table, so none can be appended to it")
        else:
            with naming_when_full(builder.path):
                _add_tables(builder, source, said.request(budget, builder.earlier is not None), memory, client)
        builder.commit()


def temporary_dataset(
    source: Any, folder: str | os.PathLike | None, client: Any = None, patience: float | None = None, **options: Any
) -> Dataset:
    """As `convert` would write it, but to a file that goes when the dataset is closed, or is no longer in use.

    A table that the workers of a `client` can read stays with them instead. It waits `patience` seconds for the first.
    """
    if client is not None:
        _await_a_worker(client, patience)
        roles = {role: options.get(role) for role in ROLES}
        said = _Said(roles, **{name: options[name] for name in options.keys() & _Said.__annotations__})
        source, memory = source if column_names(source) is not None else expand(source), options.get("memory", "auto")
        if said.is_of_table(source) and (
            found := _on_workers(source, said.request(budget_bytes(memory)), memory, client)
        ):
            return found.dataset()
    return _temporary(folder, partial(convert, source, **options))


def temporary_rows(blocks: Iterable[Block], folder: str | os.PathLike | None, budget: int) -> Dataset:
    """Such a dataset of these rows, which have no labels."""

    def write(path: str | os.PathLike) -> None:
        with closing(DatasetBuilder(path, False, "auto", budget)) as builder:
            for block in blocks:
                builder.add(RowBatch(block, np.full(block.shape[0], np.nan)))
            builder.commit()

    return _temporary(folder, write)


def _temporary(folder: str | os.PathLike | None, write: Callable[[str | os.PathLike], None]) -> Dataset:
    scratch = Scratch(folder)
    with ExitStack() as on_error:
        on_error.enter_context(scratch)
        write(path := scratch.path("data.h5"))
        data = open_dataset(path)
        data.own_scratch, data.is_temporary = scratch, True
        on_error.pop_all()
    return data


def _followed(like: Any) -> Followed:
    """The encoding of a dataset or an estimator, or of the file of one."""
    if isinstance(found := like, Followed):
        table = like.table
    else:
        if isinstance(like, str | os.PathLike):
            is_model = is_model_folder(like) or format_of(like) == model_file.FORMAT
            found = model_file.read_model(like, 0, list).model if is_model else open_dataset(like)
        table = getattr(getattr(found, "_model", found), "table", None)
        if table is None:
            raise ValueError(f"like must be a dataset or a model that was made from a table; {like!r} is not")
        like = Followed(table, is_a_models=not isinstance(found, Dataset))
    return like._replace(table=without_limits(table))  # a model applies its own


def _add_tables(builder: DatasetBuilder, source: Any, request: Request, memory: str | float, client: Any) -> None:
    from streamsvm.storage.tables.convert import add_tables, earlier_in
    from streamsvm.storage.tables.encoder import needed_columns
    from streamsvm.storage.tables.reading import file_batches

    if client is not None and (found := _on_workers(source, request, memory, client, earlier_in(builder))):
        builder.classes, builder.left_out, _ = found.earlier
        builder.describe(found.encoder.table)
        for batch in found.batches():
            builder.add(batch)
    elif isinstance(source, list):
        add_tables(builder, file_batches(source, request, builder.scratch, needed_columns(request)), request)
    else:
        add_tables(builder, _frame_batches(source, needed_columns(request)), request)


def _await_a_worker(client: Any, seconds: float | None) -> None:
    from streamsvm.execution.session import Session
    from streamsvm.execution.settings import Resources

    if seconds is not None:
        with Session(Resources(client=client, max_time=seconds)):
            pass


def _on_workers(source: Any, request: Request, memory: str | float, client: Any, earlier: Any = None) -> Any:
    """None if it is a frame of this process's own, or files that the workers cannot read."""
    from streamsvm.conversion.on_workers import encoded_on_workers
    from streamsvm.execution.dask.partitions import Partitions
    from streamsvm.execution.settings import Resources
    from streamsvm.storage.tables.encoder import Earlier

    source = Partitions(source, []) if hasattr(type(source), "to_delayed") else source
    if not isinstance(source, list | Partitions):
        return None
    return encoded_on_workers(Resources(memory, client=client), source, request, earlier or Earlier({}, array("q"), 0))


def _frame_batches(frame: Any, is_needed: Callable[[str], bool]) -> Iterator[Any]:
    """A Dask frame is computed a partition at a time."""
    from streamsvm.storage.tables.reading import frame_batches

    parts: Iterable[Any] = [frame]
    done = 0
    if hasattr(type(frame), "partitions_in_turn"):
        parts = frame.partitions_in_turn()
    elif hasattr(type(frame), "to_delayed"):
        parts = (one.compute() for one in frame.to_delayed())
    for part in parts:
        yield from (batch._replace(rows=batch.rows + done) for batch in frame_batches(part, is_needed))
        done += len(part)


def _add_text(builder: DatasetBuilder, sources: list[str], budget: int, first_index: int | None) -> None:
    builder.is_first_index_stated &= first_index is not None
    for path in sources:
        name = "standard input" if path == "-" else path
        for block in _blocks(path, name, budget, first_index):
            if builder.totals.n_labelled == builder.totals.n_rows and not block.label_counts.all():
                builder.first_unlabelled = f"{name}, line {block.lines[block.label_counts.argmin()]}"
            builder.add(_batch(block))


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
