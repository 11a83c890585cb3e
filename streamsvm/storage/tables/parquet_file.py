"""The batches of a Parquet file, within a budget."""

import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from streamsvm.storage.files.scratch import Scratch
from streamsvm.storage.tables.batch_size import LIST_VALUE_BYTES, batch_bytes, require_room_for_columns
from streamsvm.storage.tables.spelling import is_list, is_string

_PAGE_BYTES, _BUFFER_BYTES = 1 << 20, 1 << 16  # a page and a dictionary, as writers make them by default
_READER_BYTES = 100_000  # what Arrow holds for a column beside its pages
_PAGES_SHARE = 1 / 4  # of the budget, for the pages of the columns that are read together
_COLUMN_BYTES, _PROBE_ROWS = 19_000, 16
_DICTIONARY_ENCODINGS = {"PLAIN_DICTIONARY", "RLE_DICTIONARY"}
_USUAL_LENGTH = 2048  # of lists that are all missing, and that another file may give a length


class ParquetFile:
    def __init__(self, path: str, budget: int, scratch: Scratch) -> None:
        self._path, self._budget, self._scratch, self._metadata = path, budget, scratch, None
        with self._opened() as file:
            self._metadata, self.schema = file.metadata, file.schema_arrow
            self._leaves = {path[0]: at for at, path in enumerate(file.reader.column_paths)}
        self.names: list[str] = self.schema.names
        self.n_rows: int = self._metadata.num_rows
        require_room_for_columns(len(self.names), _COLUMN_BYTES, budget)

    def _opened(self, dictionaries: list[str] | None = None) -> Any:
        from pyarrow import parquet

        return parquet.ParquetFile(
            self._path,
            metadata=self._metadata,
            buffer_size=_BUFFER_BYTES,
            pre_buffer=False,
            read_dictionary=dictionaries,
            coerce_int96_timestamp_unit="us",  # nanoseconds wrap around after the year 2262
        )

    def batches(self, needed: list[int]) -> Iterator[list[pa.Array]]:
        """The columns at these positions, some rows at a time."""
        fields = [self.schema.field(at) for at in needed]
        names, (held, row_bytes, repeated) = [field.name for field in fields], self._sizes(fields)
        texts = [field.name for field in fields if is_string(field.type)]
        with self._opened([name for name in texts if name in repeated]) as file:
            for name in set(texts) - repeated:  # a long text may be stored once for many rows
                for probe in itertools.islice(file.iter_batches(_PROBE_ROWS, columns=[name], use_threads=False), 1):
                    row_bytes += probe.nbytes // len(probe)
            n_rows = 1 + batch_bytes(self._budget, len(names), 8) // row_bytes
            turns = np.cumsum(held) // max(_PAGES_SHARE * self._budget, 8 * _PAGE_BYTES)
            if not turns.any():
                for batch in file.iter_batches(n_rows, columns=names, use_threads=False):
                    yield batch.select(names).columns  # the name "a.b" also brings the field b of a column a
                return
            groups = [[names[at] for at in np.flatnonzero(turns == turn)] for turn in np.unique(turns)]
            for row_group in range(file.num_row_groups):
                yield from self._in_turns(file, row_group, groups, n_rows)

    def _sizes(self, fields: list[pa.Field]) -> tuple[list[int], int, set[str]]:
        """The bytes that reading each column holds, those of a row, and the columns with few different values.

        Arrow keeps every different value of a row group if it reads the column as a dictionary.
        """
        assert self._metadata is not None
        every = map(self._metadata.row_group, range(self._metadata.num_row_groups))
        groups = [group for group in every if group.num_rows]
        held, row_bytes, repeated = [], 1, set()
        for field in fields:
            leaf = self._leaves.get(field.name)
            chunks: list[Any] = [] if leaf is None else [group.column(leaf) for group in groups]
            sizes = [(chunk.total_uncompressed_size, chunk.num_values) for chunk in chunks]
            held.append(_READER_BYTES + 2 * min(max(sizes, default=(0,))[0], 2 * _PAGE_BYTES))
            # Some releases of Polars leave `has_dictionary_page` false, though they write such a page.
            is_coded = is_string(field.type) and all(_DICTIONARY_ENCODINGS & set(one.encodings) for one in chunks)
            if is_coded and all(size < 2 * count + _PAGE_BYTES for size, count in sizes):
                repeated.add(field.name)
                sizes = []
            if is_list(field.type):
                row_bytes += LIST_VALUE_BYTES * _length(field.type, chunks, groups)
            row_bytes += max([8, *(size // count for size, count in sizes if size > _BUFFER_BYTES)])
        return held, row_bytes, repeated

    def _in_turns(self, file: Any, row_group: int, groups: list[list[str]], n_rows: int) -> Iterator[list[pa.Array]]:
        """Read a few columns at a time into a scratch file, and then put each batch's columns together."""
        path, starts = self._scratch.path("columns"), []
        with open(path, "w+b") as spill:
            for names in groups:
                starts.append([spill.tell()])
                for batch in file.iter_batches(n_rows, [row_group], names, use_threads=False):
                    batch = batch.select(names).replace_schema_metadata()  # pandas' notes describe every column
                    with pa.ipc.new_stream(spill, batch.schema) as writer:
                        writer.write(batch)
                    starts[-1].append(spill.tell())
            for spans in zip(*map(itertools.pairwise, starts), strict=True):
                columns = []
                for start, stop in spans:
                    spill.seek(start)
                    columns += pa.ipc.open_stream(spill.read(stop - start)).read_next_batch().columns
                yield columns
        path.unlink()


def _length(kind: pa.DataType, chunks: list[Any], groups: list[Any]) -> int:
    """That of a column's lists. Parquet counts a missing list as one value, which is null."""
    if pa.types.is_fixed_size_list(kind):
        return int(kind.list_size)
    longest = 0
    for chunk, group in zip(chunks, groups, strict=False):
        n_missing = (chunk.is_stats_set and chunk.statistics.null_count) or 0
        longest = max(longest, (chunk.num_values - n_missing) // max(group.num_rows - n_missing, 1))
    return longest or _USUAL_LENGTH
