"""Which files are tables."""

import os
from collections.abc import Iterable
from pathlib import Path

from streamsvm.storage.files.text import naming_damage, open_text
from streamsvm.storage.libsvm.line import parse_line
from streamsvm.storage.libsvm.scanner import LABEL_SETS

PARQUET, DELIMITED = (".parquet", ".pq"), (".csv", ".tsv", ".tab")
_COMPRESSED = (".gz", ".bz2", ".xz", ".zst")


def suffix_of(path: str | os.PathLike) -> str:
    """The one before that of any compression."""
    name = Path(os.fspath(path).lower())
    return (name.with_suffix("") if name.suffix in _COMPRESSED else name).suffix


def is_table(path: str) -> bool:
    """By its name. But a file of LIBSVM text stays one, whatever it is called."""
    if suffix_of(path) in PARQUET or os.path.isdir(path):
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
    """At any depth, except those that are hidden or whose names begin with _."""
    named = (one for one in sorted(Path(folder).rglob("*")) if suffix_of(one) in PARQUET + DELIMITED)
    shown = (one for one in named if not any(part[0] in "._" for part in one.relative_to(folder).parts))
    return [str(one) for one in shown if one.is_file()]


def table_files(paths: Iterable[str]) -> list[str]:
    """The paths, with each folder replaced by its tables."""
    found = []
    for path in paths:
        if not (files := tables_under(path) if os.path.isdir(path) else [path]):
            raise ValueError(f"{path} is a folder with no .csv, .tsv or .parquet file in it")
        found += files
    return found
