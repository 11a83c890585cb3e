"""LIBSVM text as blocks, and blocks as LIBSVM text."""

import bz2
import gzip
import lzma
import math
import os
import re
import sys
import zlib
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import numpy as np
from scipy import sparse

from streamsvm.budget import budget_bytes, require
from streamsvm.rows.block import Block, block_bytes, csr
from streamsvm.rows.source import spans
from streamsvm.storage.scanner import LABEL_SETS, MAX_INDEX, scan

_OPENERS: dict[str, Callable[..., Any]] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
_NUMBER = re.compile(r"[+-]?(?:\d+(?:\.\d*)?|\.\d+)(?:[eE][+-]?\d+)?", re.ASCII)
_LINE = re.compile(rb"([^\r\n]*)(?:\r\n?|\n)")
_EXPECTED = "a line of LIBSVM text looks like `1 3:0.5 7:2`"
_MAX_CHUNK = 1 << 20
_SHORT_LINES_GROWTH = 128  # bytes of memory allowed per byte of text, when a line may be two bytes
_LONG_LINE_GROWTH = 32


@dataclass(frozen=True, eq=False)
class TextBlock:
    """Some lines. `rows` is CSR and float64; its columns are the indices as written, 0 included."""

    rows: Block
    labels: np.ndarray  # the numbers that lead the lines, end to end
    label_counts: np.ndarray
    lines: np.ndarray  # each row's line number
    first_index: int  # 0 if index 0 is written here, even with the value 0; else 1

    @property
    def leading(self) -> np.ndarray:
        """The leading numbers with one row per line, when every line has equally many."""
        return self.labels.reshape(len(self.lines), -1)


def open_text(path: str | os.PathLike) -> AbstractContextManager[IO[bytes]]:
    """A file's bytes, decompressed according to its suffix; "-" is standard input."""
    if path == "-":
        return nullcontext(sys.stdin.buffer)
    return _OPENERS.get(Path(path).suffix.lower(), open)(path, "rb")


def read_text(
    stream: IO[bytes],
    name: str,
    n_leading: int = LABEL_SETS,
    first_line: int = 1,
    memory: str | float = "auto",
) -> Iterator[TextBlock]:
    """Parse the rest of `stream`. Each line starts with `n_leading` numbers; by default, with its labels.

    `name` and `first_line` are for error messages.
    """
    budget, line, rest = budget_bytes(memory), first_line, b""
    size = max(4096, min(_MAX_CHUNK, budget // _SHORT_LINES_GROWTH))
    while True:
        try:
            fresh = stream.read(max(size, len(rest) // 4))
        except (EOFError, OSError, lzma.LZMAError, zlib.error) as error:
            raise ValueError(f"{name}, line {line} or later: the file is damaged or cut short ({error})") from error
        text = rest + fresh if fresh else rest + b"\n"
        end = text.rfind(b"\n") + 1 or text.rfind(b"\r", 0, -1) + 1  # a last CR may be half of a CRLF
        require(budget, _LONG_LINE_GROWTH * len(rest), f"the start of line {line} of {name}, which is very long")
        if end:
            whole = text if text.endswith(b"\n", 0, end) else text[:end] + b"\n"
            block, line = _parse(whole, name, line, n_leading)
            if block:
                yield block
        if not fresh:
            return
        rest = text[end:]


def _parse(text: bytes, name: str, line: int, n_leading: int) -> tuple[TextBlock | None, int]:
    """The rows up to the last line feed, and the number of the line after them."""
    end = text.rfind(b"\n") + 1
    view = np.frombuffer(text, np.uint8, end)
    # Room for the most that the text could hold; the pages that stay untouched cost nothing.
    marks, labels = np.empty((end // 2 + 2, 3), np.int64), np.empty(end // 2 + 1)
    indices, values = np.empty(end // 4 + 1, np.int32), np.empty(end // 4 + 1)
    marks[0], row, at = 0, 0, 0
    while True:
        at, line, row = scan(view, at, line, row, n_leading, marks, labels, indices, values)
        declined = _LINE.match(text, at, end)
        if not declined:
            return _block(marks[: row + 1], labels, indices, values, name) if row else None, line
        try:
            leading, pairs = _parse_line(declined[1].decode(errors="replace"), n_leading)
        except ValueError as error:
            raise ValueError(f"{name}, line {line}: {error}") from None
        if leading or pairs:
            n_values, n_labels, _ = marks[row]
            row += 1
            marks[row] = n_values + len(pairs), n_labels + len(leading), line
            labels[n_labels : marks[row, 1]] = leading
            indices[n_values : marks[row, 0]] = list(pairs)
            values[n_values : marks[row, 0]] = list(pairs.values())
        at, line = declined.end(), line + 1


def _block(marks: np.ndarray, labels: np.ndarray, indices: np.ndarray, values: np.ndarray, name: str) -> TextBlock:
    n_values, n_labels, _ = marks[-1]
    indices, values, lines = indices[:n_values].copy(), values[:n_values].copy(), marks[1:, 2].copy()
    first_index = int(indices.min(initial=1))
    rows = csr(values, indices, marks[:, 0], int(indices.max(initial=first_index)) + 1)
    if not rows.has_canonical_format:
        rows.sort_indices()
        line_of = np.repeat(lines, np.diff(rows.indptr))
        for at in np.flatnonzero((np.diff(rows.indices) == 0) & (np.diff(line_of) == 0))[:1]:
            raise ValueError(f"{name}, line {line_of[at]}: index {rows.indices[at]} appears twice")
    if (rows.data == 0).any():
        rows.eliminate_zeros()
    return TextBlock(rows, labels[:n_labels].copy(), np.diff(marks[:, 1]), lines, first_index)


def _parse_line(line: str, n_leading: int) -> tuple[list[float], dict[int, float]]:
    """A line that the scanner declined: it has a number that is hard to round, or a fault to explain."""
    if "\0" in line:
        raise ValueError("this is binary data or UTF-16, not plain text; save it as UTF-8")
    tokens = line.lstrip("\ufeff").partition("#")[0].split()  # joined files have byte order marks inside
    if not tokens:
        return [], {}
    if n_leading == LABEL_SETS:
        words = [] if ":" in tokens[0] else tokens.pop(0).split(",")
    else:
        words, tokens = tokens[:n_leading], tokens[n_leading:]
        if len(words) < n_leading or any(":" in word for word in words):
            raise ValueError(f"expected {n_leading} number(s) before the first index:value pair")
    is_list = n_leading == LABEL_SETS and len(words) > 1
    if is_list and not all(_NUMBER.fullmatch(word) and float(word).is_integer() for word in words):
        raise ValueError(
            f"{_quoted(','.join(words))} is not a label or a list of whole-number labels. "
            f"Is this a CSV file, or a decimal comma? Write numbers with a point; {_EXPECTED}"
        )
    leading, pairs = [_finite(word, "label") for word in words], {}
    for token in tokens:
        index, colon, value = token.partition(":")
        if not colon:
            raise ValueError(f"{_quoted(token)} is not an index:value pair; {_EXPECTED}")
        if index == "qid":
            continue
        if not (index.isascii() and index.isdigit()):
            raise ValueError(f"the index in {_quoted(token)} is not a whole number of 0 or more")
        if float(index) > MAX_INDEX:
            raise ValueError(f"index {_quoted(index)} is over the limit of {MAX_INDEX:,}; renumber the features")
        if int(index) in pairs:
            raise ValueError(f"index {int(index)} appears twice")
        if not value:
            raise ValueError(f"index {index} has no value after its colon")
        pairs[int(index)] = _finite(value, f"value of index {index}")
    return leading, pairs


def _finite(word: str, what: str) -> float:
    if _NUMBER.fullmatch(word) and math.isfinite(value := float(word)):
        return value
    advice = "write decimals with a point and no commas" if "," in word else _EXPECTED
    raise ValueError(f"the {what}, {_quoted(word)}, is not a finite number; {advice}")


def _quoted(word: str) -> str:
    return repr(word if len(word) <= 40 else word[:40] + "...")


def write_text(stream: IO[bytes], leading: np.ndarray, block: Block, first_index: int = 1) -> None:
    """Write a line per row: its label or row of `leading` numbers, then its nonzeros.

    Numbers get the fewest digits that read back as the same float64.
    """
    n_rows = block.shape[0]
    for start, stop in spans(n_rows, max(1, n_rows * (1 << 17) // max(block_bytes(block), 1))):
        rows = sparse.csr_array(block[start:stop], copy=True)
        rows.eliminate_zeros()
        heads = np.asarray(leading[start:stop], np.float64).reshape(stop - start, -1)
        # Formatting is the cost, and most data repeats few values: format each distinct one once.
        numbers, which = np.unique(np.concatenate([heads.ravel(), rows.data]), return_inverse=True)
        words = np.array([repr(number).removesuffix(".0") for number in numbers.tolist()], object)[which]
        columns, which = np.unique(rows.indices, return_inverse=True)
        keys = np.array([f"{column + first_index}:" for column in columns.tolist()], object)[which]
        pairs, bounds = (keys + words[heads.size :]).tolist(), rows.indptr.tolist()
        lines = zip(words[: heads.size].reshape(heads.shape).tolist(), bounds, bounds[1:], strict=False)
        stream.write("".join([" ".join(head + pairs[low:high]) + "\n" for head, low, high in lines]).encode())
