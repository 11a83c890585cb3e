"""LIBSVM text as blocks, and blocks as LIBSVM text."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import IO, Any

import numpy as np
from scipy import sparse

from streamsvm.budget import TEXT_CHUNK_SHARE, TEXT_LINE_SHARE, budget_bytes, too_small
from streamsvm.rows.block import Block, block_bytes, csr
from streamsvm.rows.source import spans
from streamsvm.storage.files.text import naming_damage, require_line_end
from streamsvm.storage.libsvm.line import parse_line
from streamsvm.storage.libsvm.scanner import LABEL_SETS, scan

_LINE = re.compile(rb"([^\r\n]*)(?:\r\n?|\n)")
_LINE_END = re.compile(rb"[\r\n]")
_LINE_BREAK = re.compile(rb"\r\n?|\n")
_MAX_CHUNK = 1 << 20
_PIECE_BYTES = 1 << 17  # as Python strings, values take some thirty times their size


@dataclass(frozen=True, eq=False)
class TextBlock:
    """Some lines. `rows` is CSR and float64; its columns are the indices as written, 0 included."""

    rows: Block
    labels: np.ndarray  # the numbers that lead the lines, end to end
    label_counts: np.ndarray
    lines: np.ndarray  # each row's line number
    first_index: int  # as stated; or else 0 if index 0 is written here, even with the value 0, and otherwise 1


def read_text(
    stream: IO[bytes],
    name: str,
    n_leading: int = LABEL_SETS,
    first_line: int = 1,
    memory: str | float = "auto",
    *,
    first_index: int | None = None,
    needs_line_end: bool = False,
) -> Iterator[TextBlock]:
    """Parse the rest of `stream`. Each line starts with `n_leading` numbers; by default, with its labels.

    `name` and `first_line` are for error messages. A `first_index` of 1 refuses index 0. `needs_line_end` is for
    files that programs write, where a last line without its end was cut short.
    """
    budget, line, rest = budget_bytes(memory), first_line, b""
    size = max(4096, min(_MAX_CHUNK, int(TEXT_CHUNK_SHARE * budget)))
    longest = max(size, int(TEXT_LINE_SHARE * budget))  # so only a chunk's first line can be too long
    while True:
        with naming_damage(f"{name}, line {line} or later"):
            fresh = _read(stream, max(size, len(rest) // 4))
        if needs_line_end and not fresh:
            *whole_lines, last = _LINE_BREAK.split(rest)
            require_line_end(last.decode(errors="replace"), f"{name}, line {line + len(whole_lines)}")
        text = rest + fresh if fresh else rest + b"\n"
        end = text.rfind(b"\n") + 1 or text.rfind(b"\r", 0, -1) + 1  # a last CR may be half of a CRLF
        if len(text) > longest and not _LINE_END.search(text, 0, longest + 1):
            raise too_small(budget, f"line {line} of {name}", f"it allows lines of up to {longest:,} bytes")
        if end:
            whole = text if text.endswith(b"\n", 0, end) else text[:end] + b"\n"
            block, line = _parse(whole, name, line, n_leading, first_index)
            if block:
                yield block
        if not fresh:
            return
        rest = text[end:]


def _read(stream: Any, size: int) -> bytes:
    """As `stream.read(size)`, which would not look at a signal while it waits for the rest from a pipe."""
    pieces = []
    while size > 0 and (piece := stream.read1(size)):
        pieces.append(piece)
        size -= len(piece)
    return b"".join(pieces)


def _parse(text: bytes, name: str, line: int, n_leading: int, first_index: int | None) -> tuple[TextBlock | None, int]:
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
            return _block(marks[: row + 1], labels, indices, values, name, first_index) if row else None, line
        try:
            leading, pairs = parse_line(declined[1].decode(errors="replace"), n_leading)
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


def _block(
    marks: np.ndarray, labels: np.ndarray, indices: np.ndarray, values: np.ndarray, name: str, stated: int | None
) -> TextBlock:
    n_values, n_labels, _ = marks[-1]
    indices, values, lines = indices[:n_values].copy(), values[:n_values].copy(), marks[1:, 2].copy()
    first_index = int(indices.min(initial=1 if stated is None else stated))
    if stated == 1 and first_index == 0:
        line = lines[np.searchsorted(marks[1:, 0], indices.argmin(), side="right")]
        raise ValueError(f"{name}, line {line}: there is an index 0, but the first index was given as 1")
    rows = csr(values, indices, marks[:, 0], int(indices.max(initial=first_index)) + 1)
    if not rows.has_canonical_format:
        rows.sort_indices()
        line_of = np.repeat(lines, np.diff(rows.indptr))
        for at in np.flatnonzero((np.diff(rows.indices) == 0) & (np.diff(line_of) == 0))[:1]:
            raise ValueError(f"{name}, line {line_of[at]}: index {rows.indices[at]} appears twice")
    if (rows.data == 0).any():
        rows.eliminate_zeros()
    return TextBlock(rows, labels[:n_labels].copy(), np.diff(marks[:, 1]), lines, first_index)


def write_text(
    stream: IO[str], leading: np.ndarray, block: Block, first_index: int = 1, shows_first_index: bool = False
) -> None:
    """Write a line per row: its label or row of `leading` numbers, then its nonzeros.

    Numbers get the fewest digits that read back as the same float64. With `shows_first_index`,
    the first line has that index even if its value is 0.
    """
    n_rows = block.shape[0]
    for start, stop in spans(n_rows, max(1, n_rows * _PIECE_BYTES // max(block_bytes(block), 1))):
        rows = sparse.csr_array(block[start:stop], copy=True)
        rows.eliminate_zeros()
        heads = np.asarray(leading[start:stop], np.float64).reshape(stop - start, -1)
        # Formatting is the cost, and most data repeats few values: format each distinct one once.
        numbers, which = np.unique(np.concatenate([heads.ravel(), rows.data]), return_inverse=True)
        words = np.array([repr(number).removesuffix(".0") for number in numbers.tolist()], object)[which]
        columns, which = np.unique(rows.indices, return_inverse=True)
        keys = np.array([f"{column + first_index}:" for column in columns.tolist()], object)[which]
        pairs, bounds = (keys + words[heads.size :]).tolist(), rows.indptr.tolist()
        starts = words[: heads.size].reshape(heads.shape).tolist()
        if shows_first_index and start == 0 and 0 not in rows.indices[: bounds[1]]:
            starts[0].append(f"{first_index}:0")
        lines = zip(starts, bounds, bounds[1:], strict=False)
        stream.write("".join([" ".join(head + pairs[low:high]) + "\n" for head, low, high in lines]))
