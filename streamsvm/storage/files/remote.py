"""Files at URLs, through fsspec, which also finds the credentials and the endpoint."""

import errno
import gc
import hashlib
import io
import os
import re
import shutil
import socket
import tempfile
import threading
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import IO, Any

import numpy as np

from streamsvm.rows.source import spans
from streamsvm.storage.files.column import PIECE_BYTES, raw_bytes, read_at, write_at
from streamsvm.storage.files.scratch import UnnamedFile
from streamsvm.storage.files.stamp import FileStamp, require_same

_URL = re.compile(r"[A-Za-z][\w+.:-]*://")
_REQUEST_BYTES = 4 * PIECE_BYTES
_PART_BYTES, _MOST_PARTS = 5 << 20, 9000  # S3 takes an upload in up to 10,000 parts of at least 5 MiB
# These are the stores' names for what a write changes. Other details, such as the time of access, change on reading.
_VERSION_KEYS = ("ETag", "etag", "LastModified", "last_modified", "Last-Modified", "mtime", "modify", "created")
_mutexes: dict[int, threading.Lock] = {}  # by process, since one that is held at a fork stays held


def is_url(path: str | os.PathLike) -> bool:
    return _URL.match(os.fsdecode(path)) is not None


def require_local(path: str | os.PathLike | None, role: str) -> None:
    if path is not None and is_url(path):
        raise ValueError(f"{role} must be a local path, and {path} is a URL")


@contextmanager
def located(url: str | os.PathLike) -> Iterator[tuple[Any, str]]:
    """The URL's file system and its path there. Each driver has errors of its own, and few of them name the URL."""
    import fsspec

    url, host = os.fspath(url), socket.gethostname()
    try:
        system, path = fsspec.url_to_fs(url)
        system.invalidate_cache(path)  # a listing that fsspec remembers would hide a replaced object
        yield system, path
    except ImportError as error:
        raise ValueError(f"{url} needs a driver that is not installed on {host}: {error}") from error
    except FileNotFoundError as error:
        raise FileNotFoundError(errno.ENOENT, f"No such object or bucket, as seen on {host}", url) from error
    except Exception as error:
        number = errno.EACCES if isinstance(error, PermissionError) else errno.EIO
        raise OSError(number, f"Cannot be used on {host} ({type(error).__name__}: {error})", url) from error


def place_of(path: str | os.PathLike) -> str:
    """One spelling for all paths and URLs of a file: its real path, or its driver's own URL without any caches."""
    if is_url(path):
        with located(os.fspath(path).rpartition("::")[2]) as (system, name):
            if "file" not in np.atleast_1d(system.protocol):
                return system.unstrip_protocol(name)
        path = name
    return os.path.realpath(path)


def stamp_of(path: str | os.PathLike) -> FileStamp:
    """The stamp of a local file, or that of an object, in which a digest of its version stands for the time."""
    if not is_url(path):
        return FileStamp.of_tree(path)
    with located(path) as (system, name):
        details = system.info(name)
    if details["type"] == "directory":
        raise IsADirectoryError(errno.EISDIR, "Is a folder, not a file", os.fspath(path))
    if details["size"] is None:
        raise ValueError(f"the server of {path} does not give its size, so it cannot be read by ranges; download it")
    version = " ".join(str(details.get(key)) for key in _VERSION_KEYS)
    return FileStamp(details["size"], int.from_bytes(hashlib.sha256(version.encode()).digest()[:8]))


def exists(path: str | os.PathLike) -> bool:
    """A store that cannot be reached is an error, or a fit would start afresh and overwrite its checkpoint."""
    if not is_url(path):
        return os.path.exists(path)
    try:
        stamp_of(path)
    except FileNotFoundError:
        return False
    return True


def first_bytes(url: str | os.PathLike, count: int) -> bytes:
    """The start of the object, which is empty if there is no such object."""
    with suppress(FileNotFoundError, IsADirectoryError):
        if size := stamp_of(url).size:
            with located(url) as (system, path):
                return system.cat_file(path, start=0, end=min(count, size))
    return b""


@contextmanager
def _staged(system: Any, path: str, source: IO[bytes], size: int) -> Iterator[Any]:
    """An upload of `source`, which nobody sees until it is committed, unless the driver ignores `autocommit`."""
    staged = system.open(path, "wb", block_size=max(_PART_BYTES, size // _MOST_PARTS), autocommit=False)
    try:
        with staged:
            shutil.copyfileobj(source, staged, PIECE_BYTES)
        yield staged
    except BaseException:
        with suppress(Exception):  # the first error is the one to report
            staged.discard()
        raise


def upload(file: str | os.PathLike, url: str | os.PathLike) -> None:
    size = os.path.getsize(file)
    with open(file, "rb") as source, located(url) as place, _staged(*place, source, size) as staged:
        staged.commit()


def require_uploadable(url: str | os.PathLike) -> None:
    """Raise now the error that an upload would end in, by beginning one and dropping it.

    That is done under another name, since some drivers write the object as soon as it is opened.
    """
    with located(url) as (system, path):
        trial = f"{path}.{uuid.uuid4().hex}.trial"
        with _staged(system, trial, io.BytesIO(b"\0"), 1) as staged:
            staged.discard()
        if system.exists(trial):
            system.rm_file(trial)


class RemoteFile(io.RawIOBase):
    """One version of an object, read by ranges. Threads and forked processes may share `fill`.

    Training reads rows many times, and picks scattered ones. So each piece is fetched when it is first needed, and
    then kept at its own offset in a sparse temporary file, as long as the temporary folder has room.
    """

    def __init__(self, url: str | os.PathLike) -> None:
        self.url, self.stamp = os.fspath(url), stamp_of(url)
        self._position = 0
        self._kept = bytearray(-(-self.stamp.size // PIECE_BYTES))
        self._copy: UnnamedFile | None = None
        with suppress(OSError):  # no folder is writable
            self._copy = UnnamedFile()

    def fill(self, out: np.ndarray, offset: int) -> None:
        if (stop := offset + out.nbytes) > self.stamp.size:
            raise OSError("the file ends early")
        if self._copy and self._keep(self._copy, offset // PIECE_BYTES, -(-stop // PIECE_BYTES)):
            read_at(self._copy.number, out, offset)
            return
        for low, high in spans(out.nbytes, _REQUEST_BYTES):
            with _turn_to_fetch():
                raw_bytes(out)[low:high] = self._fetched(offset + low, offset + high)

    def _keep(self, copy: UnnamedFile, first: int, end: int) -> bool:
        """Fetch those of these pieces that the copy lacks. The result is false if there is no room for them."""
        while (first := self._kept.find(0, first, end)) >= 0:
            if shutil.disk_usage(tempfile.gettempdir()).free < 2 * PIECE_BYTES * self._kept.count(0):
                return False
            with _turn_to_fetch():  # another thread may have fetched the piece meanwhile
                run = self._kept[first : min(end, first + _REQUEST_BYTES // PIECE_BYTES)]
                if count := len(run.partition(b"\1")[0]):
                    start, stop = first * PIECE_BYTES, min((first + count) * PIECE_BYTES, self.stamp.size)
                    write_at(copy.number, np.frombuffer(self._fetched(start, stop), np.uint8), start)
                    self._kept[first : first + count] = b"\1" * count
        return True

    def _fetched(self, start: int, stop: int) -> bytes:
        """The stamp is checked after the request, so bytes that pass are those of the version that was opened."""
        try:
            with located(self.url) as (system, path):
                content = system.cat_file(path, start=start, end=stop)
        finally:
            require_same(self.url, stamp_of(self.url), self.stamp)
        if len(content) != stop - start:
            raise ValueError(f"the server of {self.url} does not serve ranges of bytes; download the file")
        return content

    def readinto(self, buffer: Any) -> int:
        out = np.frombuffer(buffer, np.uint8)[: max(self.stamp.size - self._position, 0)]
        if len(out):
            self.fill(out, self._position)
        self._position += len(out)
        return len(out)

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self.stamp.size)[whence]
        return self._position

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True


@contextmanager
def _turn_to_fetch() -> Iterator[None]:
    """A process makes one request at a time, which bounds its buffers, and collects no garbage meanwhile.

    h5py holds its lock while it waits for bytes. If fsspec's thread freed an h5py object then, both would wait forever.
    """
    with _mutexes.setdefault(os.getpid(), threading.Lock()):
        was_collecting = gc.isenabled()
        gc.disable()
        try:
            yield
        finally:
            if was_collecting:
                gc.enable()
