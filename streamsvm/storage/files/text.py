"""Opening and creating text files, which are compressed if their names say so."""

import bz2
import gzip
import io
import itertools
import lzma
import os
import re
import sys
import zlib
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import partial
from pathlib import Path
from typing import IO, Any

from streamsvm.storage.files.atomic import replacing
from streamsvm.storage.files.column import PIECE_BYTES
from streamsvm.storage.files.remote import RemoteFile, is_url


def _open_by_arrow(codec: str, file: Any, mode: str, encoding: str | None = None) -> IO[Any]:
    """For the forms of compression that Python lacks."""
    import pyarrow as pa

    if mode == "rb":
        return io.BufferedReader(pa.input_stream(file, codec))
    return io.TextIOWrapper(pa.output_stream(file, codec), encoding)


_OPENERS: dict[str, Callable[..., Any]] = {
    ".gz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
    ".zst": partial(_open_by_arrow, "zstd"),
    ".lz4": partial(_open_by_arrow, "lz4"),
}
COMPRESSED = tuple(_OPENERS)
_DECOMPRESSORS: dict[str, Callable[[], Any]] = {".bz2": bz2.BZ2Decompressor, ".xz": lzma.LZMADecompressor}
_PACKED_BYTES = 1 << 16
FORMULA, NUMBER = r"(=|[-+@\t\r][\s\S])", r"[-+]\d*\.?\d+([eE][-+]?\d+)?"  # how a spreadsheet tells them


def as_text(value: str) -> str:
    """A spreadsheet would run text that starts like a formula, unless an apostrophe comes first."""
    return f"'{value}" if re.match(FORMULA, value) and not re.fullmatch(NUMBER, value) else value


def name_in(path: str | os.PathLike) -> str:
    """The file's own name. A web address may go on after it, with a query."""
    path = os.fspath(path)
    return Path(path.partition("?")[0] if path.startswith(("http://", "https://")) else path).name


def open_text(path: str | os.PathLike) -> AbstractContextManager[IO[bytes]]:
    """A file's bytes; "-" is standard input."""
    if path == "-":
        return nullcontext(sys.stdin.buffer)
    remote = RemoteFile(path) if is_url(path) else None
    if decompressor := _DECOMPRESSORS.get(Path(name_in(path)).suffix.lower()):
        return io.BufferedReader(_Streams(remote or io.FileIO(path), decompressor))
    if remote is None:
        return _opener(path)(path, "rb")
    stream = io.BufferedReader(remote, PIECE_BYTES)
    return stream if _opener(path) is open else _opener(path)(stream, "rb")


class _Streams(io.RawIOBase):
    """Compressed streams end to end. `bz2.open` and `lzma.open` stop quietly at one that does not start well."""

    def __init__(self, file: io.FileIO | RemoteFile, decompressor: Callable[[], Any]) -> None:
        self._file, self._new = file, decompressor
        self._stream = decompressor()

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        text = b""
        while not text:
            packed = b""
            if self._stream.eof:
                if not (packed := self._after_padding()):
                    break
                self._stream = self._new()
            elif self._stream.needs_input and not (packed := self._file.read(_PACKED_BYTES)):
                raise EOFError("it ends inside a compressed stream")
            text = self._stream.decompress(packed, min(len(buffer), _PACKED_BYTES))
        buffer[: len(text)] = text
        return len(text)

    def _after_padding(self) -> bytes:
        """The start of the next stream, if there is one. Zeros may follow a stream."""
        pieces = itertools.chain([self._stream.unused_data], iter(lambda: self._file.read(_PACKED_BYTES), b""))
        return next(filter(None, (piece.lstrip(b"\0") for piece in pieces)), b"")

    def close(self) -> None:
        self._file.close()
        super().close()


def require_line_end(line: str, place: str) -> None:
    """For a file that a program wrote, where a number that was cut short would still read as a number."""
    if line.strip() and "#" not in line and not line.endswith("\n"):
        raise ValueError(
            f"{place}: the last line has no line feed, so the file seems to be cut short; "
            "copy it again, or if it is whole, end that line"
        )


@contextmanager
def naming_damage(place: str | os.PathLike) -> Iterator[None]:
    """Each decompressor has errors of its own, and none names the file."""
    try:
        yield
    except (EOFError, OSError, lzma.LZMAError, zlib.error) as error:
        if isinstance(error, OSError) and error.errno:  # from the system, so no fault of the file's
            raise OSError(error.errno, error.strerror, os.fspath(place)) from error
        raise ValueError(
            f"{place}: the file is cut short, or its content is not in the compressed form that its name says ({error})"
        ) from error


@contextmanager
def create_text(path: str | os.PathLike) -> Iterator[IO[str]]:
    """A file that replaces `path` only if the block succeeds."""
    with replacing(path) as temporary, _opener(path)(temporary, "wt", encoding="utf-8") as stream:
        yield stream


def _opener(path: str | os.PathLike) -> Callable[..., Any]:
    return _OPENERS.get(Path(name_in(path)).suffix.lower(), open)
