"""Noticing that a file has changed."""

import os
import socket
from typing import NamedTuple


class FileStamp(NamedTuple):
    """A file's size and modification time, which tell its versions apart on every machine that shares it."""

    size: int
    modified: int

    @classmethod
    def of(cls, file: str | os.PathLike | int) -> "FileStamp":
        status = os.stat(file)
        return cls(status.st_size, status.st_mtime_ns)

    @classmethod
    def of_tree(cls, path: str | os.PathLike) -> "FileStamp":
        """For a folder, the total size and the latest time of all that it holds."""
        size, modified = cls.of(path)
        for folder, folders, files in os.walk(os.fspath(path)):
            for name in folders + files:
                own = cls.of(os.path.join(folder, name))
                size, modified = size + own.size, max(modified, own.modified)
        return cls(size, modified)


def require_same(path: str, found: FileStamp, expected: FileStamp) -> None:
    """The pickles of earlier releases have the stamp of a folder itself."""
    if found != expected and not (os.path.isdir(path) and FileStamp.of(path) == expected):
        raise changed(path)


def changed(path: str) -> ValueError:
    return ValueError(
        f"{path}, as seen on {socket.gethostname()}, has changed since it was opened; "
        "open it again, and leave it alone while it is in use"
    )
