"""The rule for every output: it replaces only a file of its own kind, and never one that is being read.

A shell turns an unquoted `day*.txt` into several arguments, of which the last is taken for the output. So a file's
kind goes by its content, whatever it is called.
"""

import csv
import io
import os
import re
from collections.abc import Iterable
from enum import Enum

from streamsvm.storage.files.remote import RemoteFile, exists, is_url, place_of
from streamsvm.storage.files.text import naming_damage, open_text
from streamsvm.storage.hdf5.file import format_of, is_hdf5

_HEAD_BYTES = 1 << 20


class Kind(Enum):
    DATASET = "a dataset"
    MODEL = "a model"
    RUN = "a checkpoint"
    HDF5 = "a dataset or other HDF5 file"
    ROWS = "LIBSVM text"
    TABLE = "a table"
    RANGES = "a range file"
    SCORES = "a table of a search's scores"
    TEXT = "predictions or other text"
    PICTURE = "a picture"
    ONNX = "an ONNX file"
    OTHER = "a file that streamsvm did not write"


_FORMATS = {"dataset": Kind.DATASET, "model": Kind.MODEL, "checkpoint": Kind.RUN, "search": Kind.RUN}
_STARTS = {
    rb"\x89PNG|%PDF|<\?xml[^\0]*<svg": Kind.PICTURE,
    rb"\x08.\x12\x09streamsvm": Kind.ONNX,  # its first fields are a version and the producer's name
    rb"(\xef\xbb\xbf)?(\s|#.*\n)*svm_type\s": Kind.MODEL,
    rb"(y\s+(\S+\s+){4})?x\r?\n\S+ \S+\r?\n": Kind.RANGES,
}
_RESULT = re.compile(r"(?s)(probability|score)_.*|low|high|score|is_anomaly|(reason|value|effect|similar)_\d+")
_ROW = re.compile(rb"^(\xef\xbb\xbf)?([-+.,\deE]*[ \t]+)?(qid:\d+[ \t]+)?\d+: *[-+.\deE]+\s", re.MULTILINE)


def require_replaceable(path: str | os.PathLike, kind: Kind) -> None:
    """Raise if a file of this kind at `path` would destroy a file of another kind."""
    if (found := kind_of(path)) and found != kind:
        state = "exists and is not an HDF5 file of our rows: it is" if kind == Kind.DATASET else "is"
        raise ValueError(f"{path} {state} {found.value}, and {kind.value} would replace it; name another, or remove it")


def require_apart(path: str | os.PathLike, others: Iterable[str | os.PathLike]) -> None:
    """Raise if `path` is one of the `others`, by whatever link or spelling of a URL."""
    place = place_of(path)
    for other in map(place_of, others):
        if place == other or (os.path.exists(place) and os.path.exists(other) and os.path.samefile(place, other)):
            raise ValueError(f"{path} is named twice, and writing it would destroy the other; name another output")


def kind_of(path: str | os.PathLike) -> Kind | None:
    """None if there is nothing to lose: no file, a few words, or the remains of a file that cannot be read."""
    if not (exists(path) if is_url(path) else os.path.isfile(path)):
        return None
    if is_hdf5(path):
        try:
            return _FORMATS.get((format_of(path) or "").removeprefix("streamsvm-"), Kind.HDF5)
        except ValueError as error:
            if "is damaged" in str(error):
                return None
            raise
    head = head_of(path)
    if kind := next((kind for start, kind in _STARTS.items() if re.match(start, head)), None):
        return kind
    if head.startswith(b"PAR1"):
        return _table_kind(_parquet_columns(path))
    if b"\0" in head:
        return Kind.OTHER
    return Kind.ROWS if _ROW.search(head + b"\n") else _text_kind(head.decode(errors="replace"))


def head_of(path: str | os.PathLike) -> bytes:
    """The start of a file, decompressed. If that fails, a zero byte, which no text has."""
    try:
        with open_text(path) as stream, naming_damage(path):
            return stream.read(_HEAD_BYTES)
    except ValueError:
        return b"\0"


def _parquet_columns(path: str | os.PathLike) -> list[str]:
    import pyarrow.parquet

    try:
        return pyarrow.parquet.read_schema(RemoteFile(path) if is_url(path) else path).names
    except (ValueError, OSError):
        return []


def _text_kind(text: str) -> Kind | None:
    """A table has a delimiter in most of its lines."""
    lines = text.strip().splitlines()
    for delimiter in ",\t":
        header = next(csv.reader(io.StringIO(text[: csv.field_size_limit()], None), delimiter=delimiter), [])
        if (kind := _table_kind(header)) != Kind.TABLE:
            return kind
    if len(lines) < 2:
        return None if len(text) < _HEAD_BYTES else Kind.OTHER
    if all(map(_is_label_set, lines[:-1])):
        return Kind.TEXT
    for delimiter in ",;\t|":
        if sum(delimiter in re.sub('"[^"]*"', "", line) for line in lines) > len(lines) / 2:
            return Kind.TABLE
    return Kind.TEXT


def _table_kind(columns: list[str]) -> Kind:
    if columns[1:2] in (["prediction"], ["rank"]) and all(map(_RESULT.fullmatch, columns[2:])):
        return Kind.TEXT if columns[1] == "prediction" or "is_anomaly" in columns else Kind.TABLE
    return Kind.SCORES if re.search(r",rows(,fold_\d+)+$", ",".join(columns)) else Kind.TABLE


def _is_label_set(line: str) -> bool:
    """Multi-label predictions have commas too, between whole numbers that increase."""
    found = re.fullmatch(r"(labels|(?:-?\d{1,18}(?:,-?\d{1,18})*)?)( [^,;\t|]*)?", line)
    labels = list(map(int, re.findall(r"-?\d+", found[1]))) if found else []
    return bool(found) and labels == sorted(set(labels))
