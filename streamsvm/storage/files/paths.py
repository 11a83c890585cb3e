"""The files that a user names, by paths, patterns, folders and URLs."""

import errno
import glob
import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any

from streamsvm.storage.files.remote import exists, is_url, located

Paths = str | os.PathLike | Iterable[str | os.PathLike]


def expand(paths: Paths) -> list[str]:
    """Paths, with each pattern that is not itself a file's name replaced by its matches, sorted."""
    found: list[str] = []
    for path in map(os.path.expanduser, [paths] if isinstance(paths, str | os.PathLike) else paths):
        if is_url(path):
            found += [path] if is_folder(path) or exists(path) else _matching(path)
            continue
        matches = [path] if path == "-" or os.path.exists(path) else sorted(set(glob.glob(path, recursive=True)))
        if not matches:
            raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), path)
        found += matches
    if not found:
        raise ValueError("the list of files is empty")
    return found


def is_folder(path: str) -> bool:
    if not is_url(path):
        return os.path.isdir(path)
    with suppress(FileNotFoundError), located(path) as (system, name):
        return system.info(name)["type"] == "directory"
    return False


def _is_hidden(name: str) -> bool:
    """By the rule of Hadoop and Spark, under which `_kind=a` is a partition and so is not hidden."""
    return name.startswith(".") or (name.startswith("_") and "=" not in name)


def files_under(folder: str) -> list[str]:
    """Those that are not hidden, at any depth and through links, sorted."""
    if not is_url(folder):
        return sorted(_walk(folder, ()), key=lambda path: path.split(os.sep))
    with located(folder := folder.rstrip("/")) as (system, root):
        if _is_local(system):
            return files_under(root)
        system.invalidate_cache()
        below = sorted(name.removeprefix(root).lstrip("/").split("/") for name in system.find(root))
        shown = ["/".join(parts) for parts in below if parts[-1] and not any(map(_is_hidden, parts))]
        return [_url_of(f"{root}/{name}", folder, root, system) for name in shown]


def _walk(folder: str, above: tuple[str, ...]) -> Iterator[str]:
    """`glob` and `os.walk` would pass over a folder that cannot be read, and go round a loop of links."""
    if (real := os.path.realpath(folder)) not in above:
        for path in (os.path.join(folder, name) for name in os.listdir(folder) if not _is_hidden(name)):
            yield from _walk(path, (*above, real)) if os.path.isdir(path) else [path]


def _matching(url: str) -> list[str]:
    with located(url) as (system, pattern):
        system.invalidate_cache()
        names = glob.glob(pattern, recursive=True) if _is_local(system) else system.glob(pattern)
        # As in a shell, a wildcard does not match a leading dot.
        if not (names := sorted({name for name in names if name.count("/.") <= pattern.count("/.")})):
            raise FileNotFoundError
        return [_url_of(name, url, pattern, system) for name in names]


def _is_local(system: Any) -> bool:
    """fsspec does not follow links to folders, so it is not asked about these."""
    return "local" in system.protocol


def _url_of(name: str, url: str, path: str, system: Any) -> str:
    """`url` with `name` in place of its `path`. The rest of it may name a host or an archive, which `name` lacks."""
    return url.replace(path, name, 1) if path and path in url else system.unstrip_protocol(name)
