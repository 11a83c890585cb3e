"""Which files are tables, and what the folders around them say about their rows."""

import glob
import logging
import os
import re
import warnings
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import PurePath
from typing import NamedTuple
from urllib.parse import unquote

from streamsvm.storage.files.paths import files_under, is_folder
from streamsvm.storage.files.remote import first_bytes, is_url, located
from streamsvm.storage.files.text import COMPRESSED, name_in, naming_damage, open_text
from streamsvm.storage.libsvm.line import parse_line
from streamsvm.storage.libsvm.scanner import LABEL_SETS

PARQUET, DELIMITED = (".parquet", ".pq"), (".csv", ".tsv", ".tab")
PARQUET_SIGNATURE = b"PAR1\x15"  # the last byte begins a page or the footer, and tells it from a column called PAR1
_PART = re.compile(r"(part-(\w-)?\d+.*|\d{6}_\d+(_copy_\d+)?(\.\w+)?|\d+\.part(\.\w+)?)")  # of Spark, Hive and Dask
_MARKER = re.compile(
    r"_(SUCCESS|(started|committed)_.*|\w*metadata|delta_log|logs)|README(\.\w+)?|.*(\.crc|\$folder\$)"
)
_NO_ROWS = re.compile(r"(?i)(readme|licen[cs]e).*|.*(\.(md|h5|hdf5|model|crc|png|svg|pdf|py|ipynb)|\$folder\$)")
_LAKES = {"_delta_log": "a Delta Lake", ".hoodie": "a Hudi", "metadata/*.metadata.json*": "an Iceberg"}
_NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"
_log = logging.getLogger(__name__)


class TableFile(NamedTuple):
    path: str
    partition: dict[str, str | None]  # the columns in the names of its folders, such as region=north
    incidental: frozenset[str]  # those of them that only say where the whole table is kept


def suffix_of(path: str | os.PathLike) -> str:
    """The one before that of any compression."""
    name = PurePath(name_in(path).lower())
    return (name.with_suffix("") if name.suffix in COMPRESSED else name).suffix


def is_parquet(path: str) -> bool:
    """By its first bytes. Those of a pipe are not looked at, since they can be read only once."""
    if is_url(path):
        return first_bytes(path, len(PARQUET_SIGNATURE)) == PARQUET_SIGNATURE
    if not os.path.isfile(path):
        return False
    with open(path, "rb") as file:
        return file.read(len(PARQUET_SIGNATURE)) == PARQUET_SIGNATURE


def is_table(path: str) -> bool:
    """By its name, or as Parquet by its content. But a file of LIBSVM text stays one, whatever it is called."""
    if suffix_of(path) in PARQUET or is_folder(path) or is_parquet(path):
        return True
    if suffix_of(path) not in DELIMITED:
        return False
    with open_text(path) as stream, naming_damage(path):
        lines = stream.read(1 << 16).decode(errors="replace").splitlines()
    line = next((line for line in lines if line.partition("#")[0].strip()), "")
    try:
        parse_line(line if len(line) < 1000 else line[:1000].rpartition(" ")[0] or line, LABEL_SETS)
    except ValueError:
        return True
    return False


def tables_under(folder: str) -> list[str]:
    return list(filter(_is_part, files_under(folder)))


def table_files(paths: list[str]) -> list[TableFile]:
    """The files that the paths stand for, each once. The paths may be the matches of a pattern such as `folder/*`."""
    found: dict[str, tuple[str, dict[str, str | None]]] = {}
    columns: set[str] = set()
    for named in (path.removeprefix("file://") for path in paths):
        if len(paths) > 1 and _is_marker(named):
            continue
        for path in _parts_of(named) if is_folder(named) else [named]:
            partition, identity = _partition(path), path if is_url(path) else os.path.realpath(path)
            columns |= partition.keys() - _partition(os.path.join(named, "")).keys()
            if identity not in found or len(partition) > len(found[identity][1]):  # a link may lack the partition
                found[identity] = path, partition
    if not found:
        raise ValueError(f"{', '.join(paths[:3])}: there is no .csv, .tsv or .parquet file there")
    _refuse_lakes(identity for identity in found if suffix_of(identity) not in DELIMITED and identity != "-")
    values: dict[str, set[str | None]] = {}
    for _, partition in found.values():
        for name, value in partition.items():
            values.setdefault(name, set()).add(value)
    incidental = frozenset(name for name in values if name not in columns and len(values[name]) == 1)
    if len(found) > 1:
        shown = ", ".join(repr(name) for name in values if name not in incidental)
        _log.info("the table has %d files%s", len(found), shown and f", whose folders give the column(s) {shown}")
    return [TableFile(path, dict.fromkeys(values) | partition, incidental) for path, partition in found.values()]


def _is_part(path: str) -> bool:
    return suffix_of(path) in PARQUET + DELIMITED or bool(_PART.fullmatch(name_in(path))) or is_parquet(path)


def _is_marker(path: str) -> bool:
    """Whether it is what a job writes beside its rows, such as _SUCCESS, or has left unfinished."""
    return "_temporary" in PurePath(path).parts or bool(_MARKER.fullmatch(name_in(path)))


def _parts_of(folder: str) -> list[str]:
    is_part = {path: _is_part(path) for path in files_under(folder)}
    if others := [path for path in is_part if not is_part[path] and not _NO_ROWS.fullmatch(name_in(path))]:
        warnings.warn(
            f"{len(others):,} file(s) in {folder} are left out, since they are not named as tables, such as "
            f"{others[0]}; a pattern reads files of any name",
            stacklevel=1,
        )
    return [path for path in is_part if is_part[path]]


def _partition(path: str) -> dict[str, str | None]:
    folders = path.partition("?")[0].split("/")[:-1] if is_url(path) else path.split(os.sep)[:-1]
    pairs = (map(unquote, folder.split("=", 1)) for folder in folders if "=" in folder[1:])
    return {name: None if value in ("", _NULL_PARTITION) else value for name, value in pairs}


def _refuse_lakes(paths: Iterable[str]) -> None:
    """Such a table keeps the files of its earlier versions, and only its log tells which rows are live."""
    for folder in sorted({folder for path in paths for folder in _folders_above(path)}):
        for marker, lake in _LAKES.items():
            if _has(folder, marker):
                raise ValueError(
                    f"{folder} is {lake} table ({marker.partition('/')[0]} is in it), whose files also hold rows that "
                    "were changed or deleted; export its current rows to Parquet in another folder, and name that"
                )


def _folders_above(path: str) -> Iterator[str]:
    if not path.startswith(("http://", "https://")):  # a web server has no folders to ask about
        while (folder := os.path.dirname(path)) != path and (is_url(folder) or not is_url(path)):
            yield (path := folder)


def _has(folder: str, pattern: str) -> bool:
    with suppress(OSError), located(folder) as (system, name):  # a user may read a file, and not the folders above it
        return bool(system.glob(f"{glob.escape(name.rstrip('/'))}/{pattern}"))
    return False
