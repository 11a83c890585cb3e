"""An output that is a folder of files, which several machines write side by side."""

import errno
import os
import socket
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import NamedTuple
from uuid import uuid4

from streamsvm.storage.files.atomic import require_writable
from streamsvm.storage.files.remote import exists, is_url, located


def is_folder_name(path: str | os.PathLike) -> bool:
    return os.fspath(path).endswith("/")


def require_new(folder: str) -> None:
    """Raise now the error that writing it would end in. Earlier files in it could not be told from new ones."""
    with located(folder) as (system, name):
        is_used = system.exists(name) and (system.isfile(name) or bool(system.ls(name)))
    if is_used:
        raise FileExistsError(
            errno.EEXIST, "A folder to write must be new or empty; name another, or remove it", folder
        )
    require_writable(f"{folder}_SUCCESS" if is_url(folder) or os.path.isdir(folder) else folder)


class NewFolder(NamedTuple):
    path: str
    mark: str  # a file that shows other machines that they have the same folder

    def file(self, name: str) -> str:
        return f"{self.path}/{name}"

    @contextmanager
    def adding(self, name: str) -> Iterator[str]:
        """The path of a file to write. It is removed again if the job has failed meanwhile, and emptied the folder."""
        yield self.file(name)
        if not (exists(self.file(self.mark)) or exists(self.file("_SUCCESS"))):
            with suppress(FileNotFoundError), located(self.file(name)) as (system, path):
                system.rm_file(path)

    def why_unseen(self) -> str | None:
        """By this process."""
        try:
            if exists(self.file(self.mark)):
                return None
            cause = "it is not there"
        except (OSError, ValueError) as error:
            cause = str(error)
        advice = "name a folder on a shared disk, or a URL"
        return f"a worker on {socket.gethostname()} cannot write to {self.path} ({cause}); {advice}"


@contextmanager
def new_folder(path: str) -> Iterator[NewFolder]:
    """It gets the file _SUCCESS if the block succeeds. If not, what has been written is removed."""
    require_new(path)
    folder = NewFolder(path.rstrip("/") if is_url(path) else os.path.abspath(path), f"_started_{uuid4().hex}")
    if not is_url(path):
        os.makedirs(path, exist_ok=True)
    with located(folder.path) as (system, name):
        system.pipe_file(f"{name}/{folder.mark}", b"")
    try:
        yield folder
    except BaseException:
        with suppress(OSError), located(folder.path) as (system, name):
            system.rm_file(f"{name}/{folder.mark}")
            system.rm(system.find(name))
        raise
    with located(folder.path) as (system, name):
        system.pipe_file(f"{name}/_SUCCESS", b"")
        system.rm_file(f"{name}/{folder.mark}")
