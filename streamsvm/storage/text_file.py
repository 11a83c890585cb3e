"""Opening and creating text files, which are compressed if their names say so."""

import bz2
import gzip
import lzma
import os
import sys
import zlib
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path
from typing import IO, Any

from streamsvm.storage.atomic import replacing

_OPENERS: dict[str, Callable[..., Any]] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}


def open_text(path: str | os.PathLike) -> AbstractContextManager[IO[bytes]]:
    """A file's bytes; "-" is standard input."""
    return nullcontext(sys.stdin.buffer) if path == "-" else _opener(path)(path, "rb")


@contextmanager
def naming_damage(place: str | os.PathLike) -> Iterator[None]:
    """Each decompressor has errors of its own, and none names the file."""
    try:
        yield
    except (EOFError, OSError, lzma.LZMAError, zlib.error) as error:
        raise ValueError(f"{place}: the file is damaged or cut short ({error})") from error


@contextmanager
def create_text(path: str | os.PathLike) -> Iterator[IO[str]]:
    """A file that replaces `path` only if the block succeeds."""
    with replacing(path) as temporary, _opener(path)(temporary, "wt", encoding="utf-8") as stream:
        yield stream


def _opener(path: str | os.PathLike) -> Callable[..., Any]:
    return _OPENERS.get(Path(path).suffix.lower(), open)
