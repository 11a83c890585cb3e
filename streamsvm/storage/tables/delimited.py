"""The batches of a CSV or TSV file. They are parsed strictly, and every value stays text."""

import codecs
import csv
import itertools
import logging
import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import IO

import numpy as np
import pyarrow as pa
from pyarrow import compute
from pyarrow import csv as arrow_csv

from streamsvm.storage.tables.batch_size import WIDE, batch_bytes, require_room_for_columns
from streamsvm.storage.tables.dialect import Dialect, Quoting, dialect_of, is_number
from streamsvm.storage.tables.notes import Note
from streamsvm.storage.tables.options import TextForm

_POOL = pa.system_memory_pool()  # Arrow's own allocator keeps what is freed
_PIECE_BYTES, _SAMPLE_LINES = 1 << 15, 16
_COLUMN_BYTES = 14_000  # measured over a whole conversion
_PARSER_BYTES, _PARSER_SHARE = 70_000, 1 / 3  # what Arrow's parser may take for a column, and of the budget
_ROW_SHARE, _LEAST_ROW_LIMIT, _MOST_ROW_LIMIT = 1 / 32, 1 << 20, 1 << 26
_NO_ROW = re.compile(r"\s*(```|\(\d+ rows?( affected)?\))?\s*")  # blank, Markdown's fence, or a database's count
_REST_OF_LINE, _QUOTED = re.compile(rb"[^\r\n]*"), re.compile(rb'"[^"]*"')
_log = logging.getLogger(__name__)


def utf8_pieces(start: bytes, stream: IO[bytes], form: TextForm) -> Iterator[bytes]:
    """The `stream`, whose first bytes are in `start`. The encoding from training applies unless the text is UTF-8."""
    pieces = itertools.chain([start + stream.read(_PIECE_BYTES)], iter(partial(stream.read, _PIECE_BYTES), b""))
    encoding = form.encoding
    if _is_utf8(encoding) and form.earlier and not _is_utf8(form.earlier.encoding):
        for piece in pieces:
            if piece.isascii() and b"\0" not in piece:
                yield piece
                continue
            piece += next(pieces, b"")
            if b"\0" in piece or "\ufffd" in piece.decode(errors="replace")[:-1]:
                encoding = form.earlier.encoding
            pieces = itertools.chain([piece], pieces)
            break
    yield from pieces if _is_utf8(encoding) else map(str.encode, codecs.iterdecode(pieces, encoding))


def _is_utf8(encoding: str) -> bool:
    return codecs.lookup(encoding).name == "utf-8"


class DelimitedFile:
    """Reads the `pieces` of its text once. A file with only blank lines has no `names`."""

    def __init__(
        self, pieces: Iterator[bytes], place: str, form: TextForm, budget: int, is_needed: Callable[[str], bool]
    ) -> None:
        self._pieces, self._place, self._budget = pieces, place, budget
        self._limit = int(min(max(_ROW_SHARE * budget, _LEAST_ROW_LIMIT), _MOST_ROW_LIMIT))
        self._text = b""  # whole lines that are read, but not yet parsed
        self._tail = b""  # the start of the line after them
        self._n_lines, self._has_warned = 0, False
        self._extend(0)
        self._text = self._text.removeprefix(codecs.BOM_UTF8)
        if b"\0" in self._text[:2] or self._text.count(b"\0") > len(self._text) // 4:  # as in UTF-16
            raise UnicodeError
        self._skip(form.skip_rows)
        self._dialect = self._sniffed(form, is_needed)
        self.names = self._dialect.names
        require_room_for_columns(len(self.names), _COLUMN_BYTES, budget)
        self._skip(self._dialect.n_lines)
        if self._dialect.title:
            Note(f"{place}: the header is line {self._n_lines}, below the title {self._dialect.title[:80]!r}").tell()
        _log.debug("%s: the delimiter is %r", place, self._dialect.delimiter)

    def _sniffed(self, form: TextForm, is_needed: Callable[[str], bool]) -> Dialect:
        """The lines that were skipped in training are skipped again if that finds more of the needed columns."""
        while _count_lines(self._text) < _SAMPLE_LINES and len(self._text) < self._limit // 2:
            if not self._extend(len(self._text)):
                break
        while (dialect := dialect_of(self._text, form)) is None:
            if b'"' in self._text:
                self._extend_row()
            elif self._text:
                self._skip(_count_lines(self._text))
            else:
                return Dialect(",", [], 0)
        if form.earlier and (n_above := form.earlier.skip_rows) and not form.skip_rows:
            below = dialect_of(b"".join(self._text.splitlines(True)[n_above:]), replace(form, skip_rows=n_above))
            readings = [dialect, replace(below, n_lines=n_above + below.n_lines)] if below else [dialect]
            return max(readings, key=lambda one: sum(is_needed(name.strip()) for name in one.names))
        return dialect

    def batches(self, needed: list[int]) -> Iterator[list[pa.Array]]:
        """The columns at these positions, some rows at a time."""
        quoting = Quoting(self._dialect.delimiter, self._dialect.is_spaced)
        size = batch_bytes(self._budget, len(self.names), 2)
        is_wide = len(self.names) > max(min(WIDE, _PARSER_SHARE * self._budget / _PARSER_BYTES), 1)
        parse = self._wide_columns if is_wide else self._columns
        while self._extend(size - len(self._text)) or self._text:
            rows, n_bytes = quoting.whole_rows(self._text, self._check_quotes)
            if not n_bytes:
                self._extend_row()
                continue
            columns = parse(rows, needed)
            self._n_lines, self._text = self._n_lines + _count_lines(self._text[:n_bytes]), self._text[n_bytes:]
            yield [compute.ascii_ltrim(column, " ") for column in columns] if self._dialect.is_spaced else columns

    def _extend(self, n_bytes: int) -> bool:
        """Read about so many bytes, and at least one line. The result is false at the end of the file."""
        while pieces := list(itertools.islice(self._pieces, 2 + max(n_bytes, len(self._tail)) // _PIECE_BYTES)):
            text = b"".join([self._tail, *pieces])
            # A carriage return at the very end may be the first half of a line break.
            stop = text.rfind(b"\n") + 1 or text.rfind(b"\r", 0, -1) + 1
            self._text, self._tail = self._text + text[:stop], text[stop:]
            if stop:
                return True
            if len(self._tail) > self._limit:
                raise self._too_long(self._text, "")
        last, self._tail = self._tail, b""
        self._text += last and last.removesuffix(b"\r") + b"\n"
        return bool(last)

    def _extend_row(self) -> None:
        """Read on, since the first row of the text has a quote that is still open."""
        if len(self._text) > self._limit:
            raise self._too_long(b"", "a quote is never closed, or ")
        if not self._extend(len(self._text)):
            raise ValueError(f"{self._where(b'')}: a quote is never closed, in {_shown(self._text)}")

    def _where(self, before: bytes) -> str:
        """The line that follows this start of the text."""
        return f"{self._place}: line {self._n_lines + _count_lines(before) + 1:,}"

    def _too_long(self, before: bytes, doubt: str) -> ValueError:
        return ValueError(
            f"{self._where(before)}: {doubt}the row has more than {self._limit / 1e6:.0f} MB; a row may have a 32nd "
            f"of memory= (--memory), up to {_MOST_ROW_LIMIT / 1e6:.0f} MB"
        )

    def _skip(self, n_lines: int) -> None:
        while n_lines and (self._text or self._extend(0)):
            lines = self._text.splitlines(keepends=True)[:n_lines]
            self._text = self._text[sum(map(len, lines)) :]
            self._n_lines, n_lines = self._n_lines + len(lines), n_lines - len(lines)
        if not self._text:
            self._extend(0)

    def _columns(self, rows: bytes, needed: list[int]) -> list[pa.Array]:
        keys, ragged = list(map(str, range(len(self.names)))), []

        def on_ragged(row: arrow_csv.InvalidRow) -> str:
            if _NO_ROW.fullmatch(row.text.replace(self._dialect.delimiter, "")):
                return "skip"
            ragged.append(row)
            return "error"

        if not rows.isascii():
            rows.decode()  # Arrow would not check the columns that it leaves out
        reading = arrow_csv.ReadOptions(use_threads=False, block_size=len(rows) + 1, column_names=keys)
        parsing = arrow_csv.ParseOptions(
            delimiter=self._dialect.delimiter,
            newlines_in_values=True,
            ignore_empty_lines=len(keys) > 1,  # with one column, an empty line is a row with no value
            invalid_row_handler=on_ragged,
        )
        as_text = arrow_csv.ConvertOptions(
            check_utf8=False,
            column_types=dict.fromkeys(keys, pa.string()),
            null_values=[""],
            strings_can_be_null=True,
            include_columns=[keys[at] for at in needed],
        )
        try:
            table = arrow_csv.read_csv(pa.BufferReader(rows), reading, parsing, as_text, _POOL)
        except pa.ArrowInvalid:
            if not ragged:
                raise
            start = re.search(rb"(?<![^\r\n])%b[\r\n]" % re.escape(ragged[0].text.encode()), rows)
            raise self._ragged(
                rows[: start.start() if start else 0], ragged[0].text, ragged[0].actual_columns
            ) from None
        return [column.chunk(0) if column.num_chunks == 1 else column.combine_chunks() for column in table.columns]

    def _wide_columns(self, rows: bytes, needed: list[int]) -> list[pa.Array]:
        """By Python's parser, as slices of one array, so that a column takes little memory of its own."""
        lines, arrays = rows.splitlines(keepends=True), [pa.array([], pa.string())]
        reader = csv.reader(map(bytes.decode, lines), delimiter=self._dialect.delimiter)
        try:
            for fields in reader:
                if len(fields) == len(self.names):
                    arrays.append(pa.array(fields, pa.string()))
                elif not _NO_ROW.fullmatch("".join(fields)):
                    *before, line = lines[: reader.line_num]
                    raise self._ragged(b"".join(before), line.decode(), len(fields))
        except csv.Error:  # a field is too long for it
            return self._columns(rows, needed)
        n_rows = len(arrays) - 1
        values = pa.concat_arrays(arrays).take(np.add.outer(needed, len(self.names) * np.arange(n_rows)).ravel())
        values = compute.if_else(compute.equal(values, ""), None, values)
        return [values.slice(at * n_rows, n_rows) for at in range(len(needed))]

    def _ragged(self, before: bytes, line: str, n_fields: int) -> ValueError:
        advice = "A field with the delimiter in it needs quotes, and a column of row names needs a name in the header"
        return ValueError(
            f"{self._where(before)} has {n_fields} field(s), but the header has {len(self.names)}: {line[:80]!r}. "
            f"{advice if n_fields > len(self.names) else 'If it is no row, remove it'}. If the header is not the first "
            "line, give skip_rows= (--skip-rows); if the delimiter is wrong, delimiter= (--delimiter)"
        )

    def _check_quotes(self, start: int, stop: int) -> None:
        """All that follows a stray quote is one value, up to the next quote. This is a value with line breaks.

        If it is stray, it has just the delimiters that whole rows would have. So may one that was quoted on purpose,
        but hardly with numbers in the same column of each line.
        """
        text, delimiter = self._text, self._dialect.delimiter.encode()
        line_start = text.rfind(b"\n", 0, start) + 1 if text.endswith(b"\n") else 0
        line_start = max(text.rfind(b"\r", line_start, start) + 1, line_start)
        before, after = text[line_start:start], next(_REST_OF_LINE.finditer(text, stop))[0]
        is_sure = after.lstrip(b" ")[:1] not in (delimiter, b"") and delimiter != b" "  # the quote closes no field
        lines = (_QUOTED.sub(b"", before) + text[start:stop] + _QUOTED.sub(b"", after)).splitlines()
        if not is_sure:
            rows = [line.decode(errors="replace").split(self._dialect.delimiter) for line in lines if line.strip()]
            if {len(row) for row in rows} != {len(self.names)} or len(self.names) == 1:
                return
            has_numbers = any(all(map(is_number, column)) for column in zip(*rows, strict=True))
            is_sure = has_numbers or len(rows) > 3 or delimiter == b"\t"
        if is_sure:
            raise ValueError(
                f"{self._where(text[:start])}: a stray quote makes one value of {len(lines):,} lines, "
                f"{_shown(text[start:stop])}; remove it, or put the whole field in quotes and double those within it"
            )
        if not self._has_warned:
            self._has_warned = True
            Note(
                f"{self._where(text[:start])}: {_shown(text[start:stop])} is read as one value, since it is between "
                "quotes. If it is meant to be several rows, remove the quotes",
                is_warning=True,
            ).tell()


def _count_lines(text: bytes) -> int:
    return text.count(b"\n") or text.count(b"\r")


def _shown(text: bytes) -> str:
    return repr(text[:80].decode(errors="replace"))
