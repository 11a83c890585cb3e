"""The delimiter and the header of a text table, as Python's `csv` module reads its first lines, and its quoting."""

import csv
import io
import itertools
import re
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

import pyarrow as pa
from pyarrow import compute

from streamsvm.storage.tables.options import TextForm

_DELIMITERS = "\t;|,"  # in order of preference, since a comma is the likeliest to be in a name or a number
_SAMPLE_ROWS = 100
_STATED = re.compile(rb'\s*"?sep=(.)"?\1*[\r\n]', re.IGNORECASE)  # Excel's first line
_QUOTED_WORDS = re.compile(rb'"[^"\r\n]*"( "[^"\r\n]*")+[\r\n]')  # the header of R's write.table
_NUMBER = re.compile(r"[-+]?[.,]?\d[\d.,]*([eE][-+]?\d+)?")
_ESCAPE = re.compile(rb'\\(["\\])')


@dataclass(frozen=True)
class Dialect:
    delimiter: str
    names: list[str]  # one for each field of a row; some may be empty
    n_lines: int  # those before the first row
    title: str = ""  # the first line above the header
    is_spaced: bool = False  # typed as "a, b, c"


class _Record(NamedTuple):
    fields: list[str]
    start: int  # the number of lines before it
    stop: int

    @property
    def filled(self) -> list[str]:
        return [field for field in map(str.strip, self.fields) if field]

    @property
    def has_number(self) -> bool:
        return any(map(is_number, self.fields))


def is_number(field: str) -> bool:
    return _NUMBER.fullmatch(field.strip()) is not None


def dialect_of(text: bytes, form: TextForm) -> Dialect | None:
    """That of the whole lines in `text`, which is UTF-8. None if they are all blank."""
    delimiters, n_above = form.delimiter or ((form.earlier and form.earlier.delimiter) or "") + _DELIMITERS, 0
    if stated := _STATED.match(text):
        delimiters, n_above = form.delimiter or stated[1].decode(), len(stated[0].splitlines())
        text = text[stated.end() :].removeprefix(b"\n")
    elif form.delimiter is None and _QUOTED_WORDS.match(text):
        delimiters = " "
    readings = {delimiter: _records(text, delimiter) for delimiter in delimiters}
    delimiter = max(delimiters, key=lambda one: _agreement(readings[one]))
    if form.delimiter is None and stated is None and not _agreement(readings[delimiter]):
        delimiter = "," if "," in readings else delimiter
    if not (records := readings[delimiter]):
        return None
    if not form.header:
        return Dialect(delimiter, [str(at + 1) for at in range(len(records[0].fields))], n_above)
    at = _header_among(records) if _agreement(records) and not form.skip_rows else 0
    header, lines = records[at], text.splitlines()
    is_spaced = len(header.fields) > 1 and all(name.startswith(" ") for name in header.fields[1:])
    if is_spaced:
        header = _records(b"\n".join(lines[header.start : header.stop]) + b"\n", delimiter, True)[0]._replace(
            stop=header.stop
        )
    names = _names(header.fields, records[at + 1 :], lines, delimiter)
    return Dialect(delimiter, names, n_above + header.stop, " ".join(records[0].filled) if at else "", is_spaced)


def _records(text: bytes, delimiter: str, is_spaced: bool = False) -> list[_Record]:
    """The first ones that are not blank."""
    rows = Quoting(delimiter, is_spaced).whole_rows(text)[0].decode()
    reader, records, start = csv.reader(io.StringIO(rows, newline=""), delimiter=delimiter), [], 0
    with suppress(csv.Error):  # a field is very long, and those before it must do
        for fields in reader:
            if any(map(str.strip, fields)):
                records.append(_Record(fields, start, reader.line_num))
            if len(records) == _SAMPLE_ROWS:
                break
            start = reader.line_num
    return records


def _width(records: list[_Record]) -> int:
    """The commonest number of fields above 1, and among equals the last."""
    counts = Counter(len(record.fields) for record in reversed(records) if len(record.fields) > 1)
    return max(counts, key=counts.__getitem__, default=1)


def _agreement(records: list[_Record]) -> float:
    """How well a delimiter fits: the share of the records that it splits alike, or 0 if it gives one column."""
    widths, width = [len(record.fields) for record in records], _width(records)
    if width == 1 or (widths[0] == 1 and 2 * widths.count(width) <= len(widths) - widths.index(width) + 1):
        return 0
    return widths.count(width) / len(widths)


def _header_among(records: list[_Record]) -> int:
    """The header's position. Lines are taken for a title only if they cannot be the header and rows of the table."""
    width = _width(records)
    rows = [record.fields for record in records if len(record.fields) == width]
    used = [at for at in range(1, width) if any(row[at].strip() for row in rows)]  # an index has no name

    def is_complete(record: _Record) -> bool:
        return len(record.fields) > max(used, default=0) and all(record.fields[at].strip() for at in used)

    first = next((at for at, one in enumerate(records) if len(one.filled) > 1 or is_complete(one)), 0)
    if first and records[first].has_number and len(records[first - 1].fields) == width <= 2:
        return 0  # the second of two columns has no name
    for at, (record, row) in enumerate(itertools.pairwise(records[first:]), first):
        above = [one.filled for one in records[first:at]]
        has_rows = sum(len(one) > 2 for one in above) > 2 or any(one[1:] and is_number(one[0]) for one in above[1:])
        if has_rows or any(len({*one} & {*record.filled}) > 1 for one in above):
            break
        if is_complete(record):
            is_set_apart = row.start > record.stop and is_complete(row) and not row.has_number
            if is_set_apart and any(one.has_number for one in records[at + 2 : at + 3]):
                continue  # a title with delimiters in it, and a blank line below
            is_header = not record.has_number and len({*record.filled}) == len(record.filled)
            is_narrow = all(2 * len(filled) <= width for filled in above)
            return at if is_header and (row.has_number or is_narrow) else first
    return first


def _names(header: list[str], rows: list[_Record], lines: list[bytes], delimiter: str) -> list[str]:
    """The header, fitted to rows that lack its last delimiter, or have one more, or begin with R's row names."""
    width = _width(rows)
    rows = [row for row in rows if len(row.fields) == width]
    if not rows or width == len(header):
        return header
    if not any(map(str.strip, header[width:])) and not any("".join(row.fields[len(header) :]).strip() for row in rows):
        return (header + [""] * width)[:width]
    firsts = [row.fields[0] for row in rows]
    if width == len(header) + 1 and len(set(firsts)) == len(firsts):
        are_quoted = all(lines[row.start].startswith(b'"') for row in rows)
        are_counted = len(firsts) > 2 and firsts in ([str(at + one) for at in range(len(rows))] for one in (0, 1))
        if are_quoted or are_counted or (delimiter == "\t" and not any(map(is_number, firsts))):
            return ["", *header]
    return header


class Quoting:
    """Cuts text into whole rows, quoted as in RFC 4180. As in Arrow, only a quote that starts a field opens a value."""

    def __init__(self, delimiter: str, is_spaced: bool = False) -> None:
        """`is_spaced` is for text that was typed as `a, "b", c`."""
        self._delimiter = delimiter.encode()
        edge = rb"\x%02x\r\n" % ord(delimiter)
        start, end = rb"(?<![^%b])" % edge, rb"(?![^%b])" % edge
        within = rb"(?<=[^%b])" % edge + rb"(?<![%b] )" % edge * is_spaced
        plain = rb'%b(?:"[^"\r\n]*+(?<!\\)")++%b' % (start, end)  # on one line, and with no backslash before a quote
        self._plain = re.compile(rb'(?:[^"]*+(?:%b|%b"))*+[^"]*+' % (plain, within))
        self._all_plain = rb'^((("([^"\r\n]*[^"\r\n\\])?")+|[^"%b]*)[%b])*$' % (edge, edge)
        self._escaped = re.compile(rb'"((?:[^"\\]++|\\[^"])*+\\"(?:[^"\\]++|\\.)*+)"%b' % end, re.DOTALL)
        self._doubled = re.compile(rb'"(?:[^"]++|"")*+"')

    def whole_rows(self, text: bytes, on_lines: Callable[[int, int], None] | None = None) -> tuple[bytes, int]:
        """The rows that end within `text`, which ends a line, and how many of its bytes they took.

        `on_lines` gets the start and the end of each quoted value that has a line break.
        """
        if b'"' not in text or compute.match_substring_regex(pa.scalar(text), self._all_plain).as_py():
            return text, len(text)  # Arrow's patterns are several times faster than Python's
        pieces: list[bytes] = []
        copied = at = row_start = n_whole = copied_whole = 0
        while (opening := text.find(b'"', at)) >= 0:
            if (opening := self._plain.match(text, opening).end()) == len(text):  # type: ignore[union-attr]
                break
            if after_break := max(text.rfind(b"\n", at, opening), text.rfind(b"\r", at, opening)) + 1:
                row_start, n_whole, copied_whole = after_break, len(pieces), copied
            escaped = self._escaped.match(text, opening)
            if (value := escaped or self._doubled.match(text, opening)) is None:
                return b"".join([*pieces[:n_whole], text[copied_whole:row_start]]), row_start
            at, is_after_space = value.end(), text[opening - 1 : opening] == b" " != self._delimiter
            if escaped or is_after_space:
                quoted = b'"%b"' % _ESCAPE.sub(_doubling, escaped[1]) if escaped else value[0]
                pieces += [text[copied : opening - is_after_space], quoted]
                copied = at
            if on_lines and (b"\n" in value[0] or b"\r" in value[0]):
                on_lines(opening, at)
        return b"".join([*pieces, text[copied:]]), len(text)


def _doubling(escape: re.Match[bytes]) -> bytes:
    return escape[1].replace(b'"', b'""')
