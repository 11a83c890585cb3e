"""Delimited text, cut into blocks of whole rows and brought to the quoting of RFC 4180."""

import re
from collections.abc import Callable

import pyarrow as pa
from pyarrow import compute

_ESCAPE = re.compile(rb'\\(["\\])')


class Quoting:
    """Finds the quoted values. As in Arrow's reader, only a quote at the start of a field opens one."""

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
