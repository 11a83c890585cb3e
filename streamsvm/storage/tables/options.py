"""What a user says about a table, and which files are tables."""

import codecs
import os
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from streamsvm.storage.files.text import naming_damage, open_text
from streamsvm.storage.libsvm.line import parse_line
from streamsvm.storage.libsvm.scanner import LABEL_SETS

PARQUET, DELIMITED = (".parquet", ".pq"), (".csv", ".tsv", ".tab")
_COMPRESSED = (".gz", ".bz2", ".xz", ".zst")


class LabelError(ValueError):
    """A fault in the label's column, which prediction can do without."""

    column: str


@dataclass(frozen=True)
class Roles:
    """The columns that are not features of the usual kind."""

    label: str | None = None
    id: str | None = None
    weight: str | None = None
    drop: tuple[str, ...] = ()
    categorical: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        named = [name for name in (self.label, self.id, self.weight) if name is not None]
        if others := [name for name in (*named, *self.drop, *self.categorical) if not isinstance(name, str)]:
            raise ValueError(f"a column is given by its name; got {others[0]!r}")
        if twice := [name for name in named if [*named, *self.drop].count(name) > 1]:
            raise ValueError(f"the column {twice[0]!r} can be only one of label, id, weight and drop")


@dataclass(frozen=True)
class TextForm:
    """How a file was saved."""

    delimiter: str | None = None
    decimal: str = "."
    date_format: str | None = None
    encoding: str = "utf-8"
    skip_rows: int = 0
    header: bool = True

    def __post_init__(self) -> None:
        if self.delimiter is not None and not (len(self.delimiter) == 1 and self.delimiter.isascii()):
            raise ValueError(f"delimiter must be one ASCII character; got {self.delimiter!r}")
        if self.decimal not in (".", ","):
            raise ValueError(f'decimal must be "." or ","; got {self.decimal!r}')
        if not isinstance(self.skip_rows, int) or self.skip_rows < 0:
            raise ValueError(f"skip_rows must be a whole number >= 0; got {self.skip_rows!r}")
        try:
            codecs.lookup(self.encoding)
        except LookupError:
            raise ValueError(f'encoding must be a name such as "cp1252" or "utf-16"; got {self.encoding!r}') from None


def names_of(names: str | Iterable[str] | None) -> tuple[str, ...]:
    return (names,) if isinstance(names, str) else tuple(names or ())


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
