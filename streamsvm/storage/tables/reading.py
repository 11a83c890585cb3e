"""The batches of a table's rows. Every value of a CSV file is read as text, and `values.py` gives it its type."""

import csv
import io
import itertools
import re
import shutil
import warnings
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from pyarrow import compute, parquet
from pyarrow import csv as arrow_csv

from streamsvm.rows.source import spans
from streamsvm.rows.validation import column_names
from streamsvm.storage.files.remote import is_url
from streamsvm.storage.files.scratch import Scratch
from streamsvm.storage.files.text import naming_damage, open_text
from streamsvm.storage.tables.listing import PARQUET, suffix_of
from streamsvm.storage.tables.options import TextForm

_BLOCK_SHARE = 1 / 256  # of the budget; the reader holds up to 32 blocks ahead
_LEAST_BLOCK, _MOST_BLOCK = 1 << 18, 1 << 21
_POOL = pa.system_memory_pool()  # Arrow's own allocator keeps what is freed
_FRAME = "the data frame"
_ENCODING_ADVICE = (
    'the text is not {}; save it as UTF-8, or give encoding= (--encoding), such as "cp1252" or "utf-16"'.format
)


class TableBatch(NamedTuple):
    place: str  # the file, for messages
    rows: np.ndarray  # counting from 1, without the header
    columns: dict[str, pa.Array]
    is_text: bool  # whether the file has no types of its own

    def where(self, at: int, name: str) -> str:
        return f"{self.place}, row {self.rows[at]:,}, column {name!r}"

    def column(self, name: str) -> pa.Array:
        if name in self.columns:
            return self.columns[name]
        shown = ", ".join(repr(one[:60]) for one in itertools.islice(self.columns, 30))
        advice = (
            ". If those are not its columns, give delimiter= (--delimiter), skip_rows= (--skip-rows) for lines above "
            "the header, or header=False (--no-header)"
        )
        raise ValueError(f"{self.place} has no column {name!r}; it has {shown}{advice * self.is_text}")


def file_batches(paths: Sequence[str], form: TextForm, budget: int, scratch: Scratch) -> Iterator[TableBatch]:
    size = int(np.clip(_BLOCK_SHARE * budget, _LEAST_BLOCK, _MOST_BLOCK))
    has_rows = False
    for path in paths:
        place, done, is_text = "standard input" if path == "-" else path, 0, suffix_of(path) not in PARQUET
        with _local(path, scratch) as local, _explaining(place, form, is_text):
            for batch in _text_batches(local, place, form, size) if is_text else _parquet_batches(local, size):
                rows, done = np.arange(done + 1, done + 1 + len(batch)), done + len(batch)
                if is_text and all(column.null_count for column in batch.columns):  # spreadsheets write ,,,
                    is_used = np.any([compute.is_valid(one).to_numpy(False) for one in batch.columns], axis=0)
                    batch, rows = batch.filter(is_used), rows[is_used]
                if len(batch):
                    names = _checked_names(place, batch.schema.names)
                    yield TableBatch(place, rows, dict(zip(names, batch.columns, strict=True)), is_text)
                    has_rows = True
    if not has_rows:
        raise ValueError(f"{', '.join(paths[:3])}: there are no rows")


def frame_batch(frame: Any, wanted: Sequence[str] | None = None) -> TableBatch:
    """A frame of pandas, Polars or Arrow. Columns that are not `wanted` may hold anything."""
    names, columns = column_names(frame) or [], {}
    for name, key in zip(_checked_names(_FRAME, names), names, strict=True):
        try:
            column = frame[key] if wanted is None or name in wanted else pa.nulls(len(frame))
            column = column.to_arrow() if hasattr(type(column), "to_arrow") else column
            column = column if isinstance(column, pa.Array | pa.ChunkedArray) else pa.array(column, from_pandas=True)
        except (pa.ArrowException, KeyError) as error:
            raise ValueError(
                f"{_FRAME}'s column {name!r} has no single type, or no text for a name ({error})"
            ) from None
        columns[name] = column.combine_chunks() if isinstance(column, pa.ChunkedArray) else column
    return TableBatch(_FRAME, np.arange(1, len(frame) + 1), columns, False)


def frame_batches(frame: Any) -> Iterator[TableBatch]:
    whole = frame_batch(frame)
    for start, stop in spans(len(whole.rows), 1 + _MOST_BLOCK // (8 * len(whole.columns))):
        columns = {name: column[start:stop] for name, column in whole.columns.items()}
        yield whole._replace(rows=whole.rows[start:stop], columns=columns)


def _checked_names(place: str, names: list[str]) -> list[str]:
    """Without the spaces around them. One that is empty gets pandas' name for it."""
    names = [name.strip() or f"Unnamed: {number}" for number, name in enumerate(names)]
    if len(set(names)) < len(names):
        raise ValueError(
            f"{place} has two columns named {Counter(names).most_common(1)[0][0]!r}; rename one, or if the file has "
            "no header, give header=False (--no-header)"
        )
    return names


@contextmanager
def _local(path: str, scratch: Scratch) -> Iterator[str]:
    """A file that Arrow can open more than once. Its threads must not call back into Python's own files."""
    if path != "-" and not is_url(path) and not path.lower().endswith((".xz", ".bz2")):
        yield path
        return
    copy = scratch.path("table")
    with open_text(path) as stream, open(copy, "wb") as file, naming_damage(path):
        shutil.copyfileobj(stream, file)
    yield str(copy)
    copy.unlink()


@contextmanager
def _explaining(place: str, form: TextForm, is_text: bool) -> Iterator[None]:
    try:
        yield
    except UnicodeError:
        raise ValueError(f"{place}: {_ENCODING_ADVICE(form.encoding)}") from None
    except (pa.ArrowException, OSError) as error:
        if getattr(error, "errno", None):
            raise
        message = str(error)
        if "UTF8" in message:
            message = f"{message}: {_ENCODING_ADVICE(form.encoding)}"
        elif found := re.search(r"Row #(\d+): Expected (\d+) columns, got (\d+): (.*)", message, re.DOTALL):
            message = (
                f"line {int(found[1]):,} has {found[3]} field(s), but the header has {found[2]}: {found[4][:80]!r}. "
                "A field with the delimiter in it needs quotes. If the header is not the first line, give skip_rows= "
                "(--skip-rows); if the delimiter is wrong, delimiter= (--delimiter)"
            )
        elif "straddl" in message:
            message = "a quote is never closed, or a row is too long for this budget (its limit is memory / 256)"
        elif not is_text:
            message = f"it is damaged, or no Parquet file ({message})"
        raise ValueError(f"{place}: {message}") from None


def _parquet_batches(path: str, size: int) -> Iterator[pa.RecordBatch]:
    schema = parquet.read_schema(path)
    texts = [one.name for one in schema if pa.types.is_string(one.type) or pa.types.is_large_string(one.type)]
    names = [name for name in schema.names if not name.startswith("__index_level_")]  # pandas' row numbers
    with parquet.ParquetFile(path, buffer_size=1 << 16, pre_buffer=False, read_dictionary=texts) as file:
        yield from file.iter_batches(1 + size // (8 * max(len(names), 1)), columns=names, use_threads=False)


def _text_batches(path: str, place: str, form: TextForm, size: int) -> Iterator[pa.RecordBatch]:
    delimiter = form.delimiter or _delimiter(path, place, form)
    options = {
        "read_options": arrow_csv.ReadOptions(
            use_threads=False,
            block_size=size,
            skip_rows=form.skip_rows,
            autogenerate_column_names=not form.header,
            encoding=form.encoding,
        ),
        "parse_options": arrow_csv.ParseOptions(delimiter=delimiter, newlines_in_values=True),
        "memory_pool": _POOL,
    }
    with arrow_csv.open_csv(path, **options) as reader:
        names = reader.schema.names
    types = dict.fromkeys(names, pa.string())
    as_text = arrow_csv.ConvertOptions(column_types=types, null_values=[""], strings_can_be_null=True)
    with arrow_csv.open_csv(path, **options, convert_options=as_text) as reader:
        for batch in reader:
            _check_quotes(batch, place, delimiter)
            if len(names) > 1 and all(name.startswith(" ") for name in names[1:]):  # it was typed as "a, b, c"
                batch = pa.record_batch([compute.ascii_ltrim(column, " ") for column in batch.columns], names)
            yield batch if form.header else batch.rename_columns([str(at + 1) for at in range(len(names))])


def _check_quotes(batch: pa.RecordBatch, place: str, delimiter: str) -> None:
    """The reader takes all that follows a stray quote for one value, up to the next quote or the end of the file.

    Such a value has just the delimiters that whole rows would have. So may one that was quoted on purpose.
    """
    field, last = rf"[^\n\x{{{ord(delimiter):x}}}]*", batch.num_columns - 1

    def fields(n_delimiters: int) -> str:
        return rf"({field}\x{{{ord(delimiter):x}}}){{{min(n_delimiters, 1000)}}}{field}"

    for at, (name, column) in enumerate(zip(batch.schema.names, batch.columns, strict=True)):
        if b"\n" not in (column.buffers()[2] or pa.py_buffer(b"")).to_pybytes():
            continue
        pattern = rf"^{fields(last - at)}(\n{fields(last)})*(\n{fields(at)}|\n{fields(last)}\n)$"
        for value in column.filter(compute.match_substring_regex(column, pattern))[:1].to_pylist():
            if value.endswith("\n"):
                raise ValueError(f"{place}, column {name!r}: a quote is never closed, so {value[:80]!r} is one value")
            message = f"{place}, column {name!r}: {value[:80]!r} is read as one value, since it is between quotes"
            warnings.warn(f"{message}. If it is meant to be several rows, remove the quotes", stacklevel=1)


def _delimiter(path: str, place: str, form: TextForm) -> str:
    """That of the first line, by Python's `csv` module."""
    with io.TextIOWrapper(pa.input_stream(path), form.encoding) as text:
        lines = itertools.islice(iter(lambda: text.readline(_LEAST_BLOCK), ""), form.skip_rows, None)
        header = next((line for line in lines if line.strip()), None)
    if header is None:
        raise ValueError(f"{place}: the file is empty; it has not even a header")
    if suffix_of(place) in (".tsv", ".tab") and "\t" in header:
        return "\t"
    sniffer = csv.Sniffer()
    sniffer.preferred = list("\t;|,")  # a comma is the likeliest to be in a name
    try:
        return sniffer.sniff(header[:2000].lstrip("\ufeff"), ",;\t|").delimiter
    except csv.Error:  # one column
        return ","
