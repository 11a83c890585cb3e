"""The batches of a table's rows, from files or a data frame."""

import io
import itertools
import re
import shutil
from collections import Counter
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext, suppress
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np
import pyarrow as pa
from pyarrow import compute

from streamsvm.rows.source import spans
from streamsvm.rows.validation import column_names
from streamsvm.storage.files.remote import RemoteFile, is_url
from streamsvm.storage.files.scratch import Scratch
from streamsvm.storage.files.text import naming_damage, open_text
from streamsvm.storage.tables.batch_size import LIST_VALUE_BYTES, MOST_BYTES
from streamsvm.storage.tables.delimited import DelimitedFile, utf8_pieces
from streamsvm.storage.tables.listing import PARQUET, PARQUET_SIGNATURE, TableFile, is_parquet, suffix_of, table_files
from streamsvm.storage.tables.options import Request, TextForm
from streamsvm.storage.tables.parquet_file import ParquetFile
from streamsvm.storage.tables.spelling import is_list

FRAME = "the data frame"
NO_ROWS = f"{FRAME} has no rows"
_FIRST_COLUMNS = 3  # these are always read from text, since a line of totals is known by a word in one of them
_EXPORT = "save its table as CSV or Parquet"
_OTHER_FORMATS = {  # by their first bytes
    b"PK\3\4": f"a zip archive, or a workbook such as Excel's; unpack it, or {_EXPORT}",
    b"\xd0\xcf\x11\xe0": f"an Excel workbook; {_EXPORT}",
    b"\x89HDF": "already an HDF5 file, not a table; use it as it is",
    b"\x1f\x8b": "compressed with gzip; end its name in .gz",
    b"BZh91AY": "compressed with bzip2; end its name in .bz2",
    b"\xfd7zXZ": "compressed with xz; end its name in .xz",
    b"\x28\xb5\x2f\xfd": "compressed with Zstandard; end its name in .zst",
    b"ARROW1\0": f"an Arrow or Feather file; {_EXPORT}",
    b"Obj\1": f"an Avro file; {_EXPORT}",
    b"SQLite format": f"an SQLite database; {_EXPORT}",
}
_UNNAMED = re.compile(r"Unnamed: \d+(\.\d+)*|__index_level_\d+__|__null_dask_index__|\.\.\.1")
_COUNTERS = ("index", "level_0", "row_nr")  # from pandas' `reset_index` and Polars' `with_row_index`


class TableBatch(NamedTuple):
    place: str  # the file, for messages
    rows: np.ndarray  # counting from 1 in each file, without the header and blank lines
    columns: dict[str, pa.Array]  # those that are not needed may hold only nulls
    is_text: bool  # whether the file has no types of its own
    spare: frozenset[str] = frozenset()  # columns such as a library's index, which are used only if they are named
    untyped: frozenset[str] = frozenset()  # columns from the names of folders, which are text in any file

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

    def is_untyped(self, name: str) -> bool:
        """Whether the column's text may stand for numbers."""
        return self.is_text or name in self.untyped

    def pieces(self, row_bytes: int, most_bytes: int) -> Iterator[Self]:
        for start, stop in spans(len(self.rows), 1 + most_bytes // row_bytes):
            columns = {name: column[start:stop] for name, column in self.columns.items()}
            yield self._replace(rows=self.rows[start:stop], columns=columns)

    def apart(self) -> Self:
        """A copy to send elsewhere, since the pickle of an Arrow slice has all that it was cut from."""
        return self._replace(columns={name: pa.concat_arrays([one]) for name, one in self.columns.items()})

    def without_empty_rows(self) -> Self:
        """Spreadsheets write them, as `,,,`."""
        is_empty = np.ones(len(self.rows), bool)
        for name, column in self.columns.items():
            if self.is_text and name not in self.untyped and pa.types.is_string(column.type):
                is_empty &= compute.ascii_is_space(column).fill_null(True).to_numpy(False)
            elif not self.is_text:
                is_empty &= column.is_null().to_numpy(False)
            if not is_empty.any():
                return self
        kept = pa.array(~is_empty)
        columns = {name: column.filter(kept) for name, column in self.columns.items()}
        return self._replace(rows=self.rows[~is_empty], columns=columns)


def every_column(name: str) -> bool:
    return True


def file_batches(
    paths: Sequence[str], request: Request, scratch: Scratch, is_needed: Callable[[str], bool] = every_column
) -> Iterator[TableBatch]:
    """`paths` are files and folders. Columns that are not needed are not read."""
    has_header = has_rows = False
    for part in table_files(list(paths)):
        own_header, own_rows = yield from batches_in(part, request, scratch, is_needed)
        has_header, has_rows = has_header or own_header, has_rows or own_rows
    if not has_rows:
        cause = "there are no rows" if has_header else "the file is empty; it has not even a header"
        raise ValueError(f"{', '.join('standard input' if path == '-' else path for path in paths[:3])}: {cause}")


def batches_in(
    part: TableFile, request: Request, scratch: Scratch, is_needed: Callable[[str], bool]
) -> Generator[TableBatch, None, tuple[bool, bool]]:
    """Returns whether the file has a header, and whether it has rows."""
    place, has_rows = "standard input" if part.path == "-" else part.path, False
    with _opened(part.path, place, request.form, request.budget, scratch, is_needed) as file:
        for batch in _batches_of(file, part, place, is_needed) if file.names else ():
            has_rows = True
            yield batch
        return bool(file.names), has_rows


def _batches_of(
    file: DelimitedFile | ParquetFile, part: TableFile, place: str, is_needed: Callable[[str], bool]
) -> Iterator[TableBatch]:
    names, schema = _checked_names(place, file.names), file.schema if isinstance(file, ParquetFile) else None
    n_first = _FIRST_COLUMNS if schema is None else 0
    needed = [at for at, name in enumerate(names) if at < n_first or is_needed(name)] or [0]
    own = set(map(str.casefold, names))
    partition = {name: value for name, value in part.partition.items() if name.casefold() not in own}
    ranges = named_ranges(schema, file.n_rows) if isinstance(file, ParquetFile) else {}
    ranges = {name: numbers for name, numbers in ranges.items() if name.casefold() not in own}
    done, spare = 0, None
    for arrays in file.batches(needed):
        if not (n_rows := len(arrays[0])):
            continue
        start, done = done, done + n_rows
        columns = dict.fromkeys(names, pa.nulls(n_rows))
        columns |= {names[at]: _without_views(column) for at, column in zip(needed, arrays, strict=True)}
        columns |= {name: pa.array(numbers[start:done]) for name, numbers in ranges.items()}
        columns |= {name: pa.repeat(pa.scalar(value, pa.string()), n_rows) for name, value in partition.items()}
        if spare is None:
            spare = index_columns(columns, schema) | {*ranges} | (part.incidental & partition.keys())
        yield TableBatch(place, np.arange(start + 1, done + 1), columns, schema is None, spare, frozenset(partition))


def frame_batch(frame: Any, is_needed: Callable[[str], bool] = every_column) -> TableBatch:
    """A frame of pandas, Polars or Arrow. Columns that are not needed may hold anything."""
    keys, n_rows = column_names(frame) or [], len(frame)
    schema = frame.schema if isinstance(frame, pa.Table | pa.RecordBatch) else None
    names = _checked_names(FRAME, keys)
    readers = {name: partial(frame.__getitem__, key) for name, key in zip(names, keys, strict=True)}
    indexes = {name: partial(pa.array, numbers) for name, numbers in named_ranges(schema, n_rows).items()}
    if hasattr(type(frame), "set_index"):
        levels = [name for name in frame.index.names if isinstance(name, str)]
        indexes = {name.strip(): partial(frame.index.get_level_values, name) for name in levels}
    own, columns = set(map(str.casefold, names)), {}
    indexes = {name: read for name, read in indexes.items() if name.casefold() not in own}
    for name, read in (readers | indexes).items():
        try:
            columns[name] = _as_array(read()) if is_needed(name) else pa.nulls(n_rows)
        except (pa.ArrowException, KeyError) as error:
            if name not in indexes:
                raise ValueError(
                    f"{FRAME}'s column {name!r} has no single type, or no text for a name ({error})"
                ) from None
    spare = index_columns(columns, schema) | (indexes.keys() & columns.keys())
    return TableBatch(FRAME, np.arange(1, n_rows + 1), columns, False, spare)


def frame_batches(frame: Any, is_needed: Callable[[str], bool] = every_column) -> Iterator[TableBatch]:
    whole = frame_batch(frame, is_needed)
    lists = [column for column in whole.columns.values() if is_list(column.type)]
    n_values = sum(compute.max(compute.list_value_length(column)).as_py() or 0 for column in lists)
    return whole.pieces(8 * len(whole.columns) + LIST_VALUE_BYTES * n_values, MOST_BYTES)


def _as_array(column: Any) -> pa.Array:
    column = column.to_arrow() if hasattr(type(column), "to_arrow") else column
    column = column if isinstance(column, pa.Array | pa.ChunkedArray) else pa.array(column, from_pandas=True)
    return _without_views(column.combine_chunks() if isinstance(column, pa.ChunkedArray) else column)


def _without_views(column: pa.Array) -> pa.Array:
    """Arrow can neither take from its views of strings and bytes, nor filter them."""
    kind = column.type
    if pa.types.is_dictionary(kind) and pa.types.is_string_view(kind.value_type):
        return pa.DictionaryArray.from_arrays(column.indices, _without_views(column.dictionary), ordered=kind.ordered)
    if pa.types.is_string_view(kind):
        return column.cast(pa.large_string())
    return column.cast(pa.large_binary()) if pa.types.is_binary_view(kind) else column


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
def _opened(
    path: str, place: str, form: TextForm, budget: int, scratch: Scratch, is_needed: Callable[[str], bool]
) -> Iterator[DelimitedFile | ParquetFile]:
    """The file's reader, chosen by its first bytes. Parquet is read from its end, so it must be a local file."""
    if not is_url(path) and is_parquet(path):
        with _explaining(place, None):
            yield ParquetFile(path, budget, scratch)
        return
    # A name such as rows.parquet.gz may say only how the pages are compressed.
    with io.BufferedReader(RemoteFile(path)) if is_parquet(path) else open_text(path) as stream:
        with naming_damage(place):
            start = stream.read(16)
        if other := next((what for signature, what in _OTHER_FORMATS.items() if start.startswith(signature)), None):
            raise ValueError(f"{place} is {other}")
        if not start.startswith(PARQUET_SIGNATURE) and not (start and suffix_of(path) in PARQUET):
            with _explaining(place, form):
                yield DelimitedFile(utf8_pieces(start, stream, form), place, form, budget, is_needed)
            return
        with open(copy := scratch.path("table"), "wb") as file, naming_damage(place):
            file.write(start)
            shutil.copyfileobj(stream, file)
    with _explaining(place, None):
        yield ParquetFile(str(copy), budget, scratch)
    copy.unlink()


@contextmanager
def _explaining(place: str, form: TextForm | None) -> Iterator[None]:
    """Name the file and the cause. Parquet has no `form`."""
    try:
        with nullcontext() if form is None else naming_damage(place):
            yield
    except UnicodeError:
        raise ValueError(
            f"{place}: the text is not {form.encoding if form else 'utf-8'}; save it as UTF-8, or give encoding= "
            '(--encoding), such as "cp1252" or "utf-16"'
        ) from None
    except (pa.ArrowException, OSError) as error:
        if getattr(error, "errno", None) or isinstance(error, MemoryError):
            raise
        raise ValueError(f"{place}: {error if form else f'it is damaged, or no Parquet file ({error})'}") from None


def index_columns(columns: Mapping[str, pa.Array], schema: pa.Schema | None = None) -> frozenset[str]:
    """Those in which a library numbers or names the rows, and so may leak. pandas notes some in `schema`."""
    noted = {name.strip() for name in _noted(schema) if isinstance(name, str)}
    counters = {name for name in _COUNTERS if name in columns and _counts_rows(columns[name])}
    return frozenset(name for name in columns if name in noted or name in counters or _UNNAMED.fullmatch(name))


def named_ranges(schema: pa.Schema | None, n_rows: int) -> dict[str, range]:
    """pandas stores an index of evenly spaced numbers as a note, and not as a column."""
    notes = [note for note in _noted(schema) if isinstance(note, dict) and isinstance(note["name"], str)]
    ranges = {note["name"].strip(): range(note["start"], note["stop"], note["step"]) for note in notes}
    return {name: numbers for name, numbers in ranges.items() if len(numbers) == n_rows}


def _noted(schema: pa.Schema | None) -> list[Any]:
    return [] if schema is None else (schema.pandas_metadata or {}).get("index_columns", [])


def _counts_rows(column: pa.Array) -> bool:
    """A real feature may be called "index" too. Row numbers differ, or if frames were joined, mostly go up by one."""
    if pa.types.is_integer(column.type) or pa.types.is_string(column.type):
        with suppress(pa.ArrowInvalid):
            numbers = column.drop_null().cast(pa.int64()).to_numpy()
            is_distinct = len(np.unique(numbers)) == len(numbers)
            return len(numbers) > 1 and numbers.min() >= 0 and (is_distinct or np.mean(np.diff(numbers) == 1) > 0.75)
    return False
