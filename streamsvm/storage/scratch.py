"""A private folder for temporary files that does not outlive its process for long."""

import fcntl
import itertools
import os
import shutil
import socket
import tempfile
import threading
import weakref
from contextlib import suppress
from pathlib import Path
from typing import Self

_LOCK = "owner.lock"


class Scratch:
    """Made inside `folder` (default: the system's temporary one) when the first path is asked for.

    The owner holds a file lock, which the kernel drops however the process ends. A folder whose lock
    is free was therefore abandoned, and the next Scratch to be made beside it removes it.
    """

    def __init__(self, folder: str | os.PathLike | None = None) -> None:
        self._parent = Path(tempfile.gettempdir() if folder is None else folder).absolute()
        # Some shared file systems keep locks per host, so each host judges only its own folders.
        self._prefix = f".streamsvm-{socket.gethostname()}+"
        self._folder: Path | None = None
        self._serial = itertools.count()
        self._mutex = threading.Lock()
        for sibling in self._parent.glob(f"{self._prefix}*"):
            with suppress(OSError), open(sibling / _LOCK, "r+b") as lock:  # in use, or someone else's
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                shutil.rmtree(sibling)

    def path(self, name: str) -> Path:
        """A path that ends in `name` and that no other call returns. The file is not created."""
        with self._mutex:
            self._folder = self._folder or self._create()
            return self._folder / f"{next(self._serial)}-{name}"

    def _create(self) -> Path:
        self._parent.mkdir(parents=True, exist_ok=True)
        folder = Path(tempfile.mkdtemp(prefix=self._prefix, dir=self._parent))
        lock, unnamed = tempfile.mkstemp(dir=folder)
        self._remove = weakref.finalize(self, _remove, folder, lock, os.getpid())
        with suppress(OSError):  # without locks the folder still works, but nobody can tell it is abandoned
            fcntl.flock(lock, fcntl.LOCK_EX)
            os.rename(unnamed, folder / _LOCK)  # only now, so that it is never seen unlocked
        return folder

    def close(self) -> None:
        with self._mutex:
            if self._folder is not None:
                self._remove()
                self._folder = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()


def _remove(folder: Path, lock: int, owner: int) -> None:
    os.close(lock)
    if os.getpid() == owner:  # a forked child must leave its parent's files alone
        shutil.rmtree(folder, ignore_errors=True)
