"""Temporary files and folders that do not outlive their process for long."""

import fcntl
import itertools
import os
import shutil
import socket
import tempfile
import threading
import time
import weakref
from contextlib import suppress
from pathlib import Path
from typing import Self

_PREFIX, _LOCK = ".streamsvm-", "owner.lock"
_ABANDONED_SECONDS = 24 * 3600


class Descriptor:
    """An open file for positional reads and writes. It is closed once nothing refers to it."""

    def __init__(self, number: int) -> None:
        self.number = number
        weakref.finalize(self, os.close, number)


class UnnamedFile(Descriptor):
    """A temporary file that goes when this object does, however the process ends."""

    def __init__(self, folder: str | os.PathLike | None = None) -> None:
        if folder is not None:
            os.makedirs(folder, exist_ok=True)
        number, name = tempfile.mkstemp(dir=folder)
        super().__init__(number)
        os.unlink(name)


class Scratch:
    """A private folder, made inside `folder` (default: the system's temporary one) when a path is first asked for.

    The owner holds a file lock, which the kernel drops however the process ends. A folder whose lock
    is free was therefore abandoned, and the next Scratch to be made beside it removes it. A forked
    process gets a folder of its own.
    """

    def __init__(self, folder: str | os.PathLike | None = None, sweeps_now: bool = True) -> None:
        """Without `sweeps_now`, abandoned folders are looked for only once a path is needed."""
        self._parent = None if folder is None else Path(folder).absolute()
        self._own_prefix = f"{_PREFIX}{socket.gethostname()}+"
        self._folders: dict[int, tuple[Path, weakref.finalize]] = {}  # by process, as are the mutexes
        self._mutexes: dict[int, threading.Lock] = {}
        self._serial, self._is_swept = itertools.count(), False
        if sweeps_now:
            self._sweep()

    def _sweep(self) -> None:
        self._is_swept = True
        with suppress(OSError):  # there may be no temporary folder, which matters only once a path is needed
            for sibling in self._place().glob(f"{_PREFIX}*+*"):
                self._remove_if_abandoned(sibling)

    def _place(self) -> Path:
        return self._parent or Path(tempfile.gettempdir()).absolute()

    def _remove_if_abandoned(self, folder: Path) -> None:
        """Some shared file systems keep locks per host, so another host's folder must also have lain untouched."""
        with suppress(OSError), open(folder / _LOCK, "r+b") as lock:  # in use, or someone else's
            touched = max(path.stat().st_mtime for path in (folder, *folder.iterdir()))
            if folder.name.startswith(self._own_prefix) or time.time() - touched > _ABANDONED_SECONDS:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                shutil.rmtree(folder)

    def path(self, name: str) -> Path:
        """A path that ends in `name` and that no other call returns. The file is not created."""
        with self._mutexes.setdefault(process := os.getpid(), threading.Lock()):
            if process not in self._folders:
                self._folders[process] = self._create()
            return self._folders[process][0] / f"{next(self._serial)}-{name}"

    def _create(self) -> tuple[Path, weakref.finalize]:
        if not self._is_swept:
            self._sweep()
        (parent := self._place()).mkdir(parents=True, exist_ok=True)
        folder = Path(tempfile.mkdtemp(prefix=self._own_prefix, dir=parent))
        lock, unnamed = tempfile.mkstemp(dir=folder)
        remove = weakref.finalize(self, _remove, folder, lock, os.getpid())
        with suppress(OSError):  # without locks the folder still works, but nobody can tell it is abandoned
            fcntl.flock(lock, fcntl.LOCK_EX)
            os.rename(unnamed, folder / _LOCK)  # only now, so that it is never seen unlocked
        return folder, remove

    def close(self) -> None:
        with self._mutexes.setdefault(process := os.getpid(), threading.Lock()):
            if process in self._folders:
                self._folders.pop(process)[1]()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()


def _remove(folder: Path, lock: int, owner: int) -> None:
    os.close(lock)
    if os.getpid() == owner:  # a forked child must leave its parent's files alone
        shutil.rmtree(folder, ignore_errors=True)
