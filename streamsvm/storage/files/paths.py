"""The files that a user names, by paths, patterns and URLs."""

import errno
import glob
import os
from collections.abc import Iterable

from streamsvm.storage.files.remote import is_url, matching

Paths = str | os.PathLike | Iterable[str | os.PathLike]


def expand(paths: Paths) -> list[str]:
    """Paths, with each pattern that is not itself a file's name replaced by its matches, sorted."""
    found = []
    for path in map(os.path.expanduser, [paths] if isinstance(paths, str | os.PathLike) else paths):
        if is_url(path):
            found += matching(path)
            continue
        matches = [path] if path == "-" or os.path.exists(path) else sorted(glob.glob(path))
        if not matches:
            raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), path)
        found += matches
    if not found:
        raise ValueError("the list of files is empty")
    return found
