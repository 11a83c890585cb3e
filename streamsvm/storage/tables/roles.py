"""A table's labels, weights and ids."""

import re

import numpy as np
import pyarrow as pa

from streamsvm.model.table import LabelKind
from streamsvm.storage.hdf5.arrays import encoded
from streamsvm.storage.hdf5.texts import Texts
from streamsvm.storage.tables.options import LabelError, TextForm
from streamsvm.storage.tables.reading import TableBatch
from streamsvm.storage.tables.values import categories, kind_of, numbers, texts

_LONGEST_LABEL = 1000
_NOT_AS_A_NUMBER = re.compile(r"\s*(0\d|true|false)", re.IGNORECASE)  # these would not come back as they were written


def label_kind(batch: TableBatch, name: str, form: TextForm) -> LabelKind:
    if pa.types.is_boolean(batch.column(name).type):
        return "boolean"
    if kind_of(batch, name, form) != "number":
        return "text"
    return "text" if batch.is_text and any(map(_NOT_AS_A_NUMBER.match, categories(batch, name)[0])) else "number"


def labels(batch: TableBatch, name: str, kind: LabelKind, form: TextForm) -> np.ndarray:
    """Text is in UTF-8, and exactly as it was written."""
    try:
        return _labels(batch, name, kind, form)
    except ValueError as error:
        (fault := LabelError(str(error))).column = name
        raise fault from None


def _labels(batch: TableBatch, name: str, kind: LabelKind, form: TextForm) -> np.ndarray:
    if kind != "text":
        values = numbers(batch, name, "number", form)
        _require_all(batch, name, ~np.isnan(values), "the label is missing; fill it in, or remove the row")
        is_whole = np.abs(values).max() < 2**53 and (values == np.rint(values)).all()
        return values.astype(bool if kind == "boolean" else np.int64 if is_whole else np.float64)
    distinct, places = categories(batch, name, as_written=True)
    lengths = np.array([len(label) if label.strip() else 0 for label in distinct])[places]
    _require_all(batch, name, lengths > 0, "the label is missing; fill it in, or remove the row")
    _require_all(batch, name, lengths <= _LONGEST_LABEL, f"a label is limited to {_LONGEST_LABEL:,} characters")
    return encoded(np.array(distinct, object))[places]


def weights(batch: TableBatch, name: str, form: TextForm) -> np.ndarray:
    values = numbers(batch, name, "number", form)
    _require_all(batch, name, values >= 0, "a weight must be a number >= 0")
    return values


def ids(batch: TableBatch, name: str) -> Texts:
    column = texts(batch.column(name)).fill_null("")
    _, offsets, characters = column.buffers()
    ends = np.frombuffer(offsets, np.int32)[column.offset : column.offset + len(column) + 1]
    return Texts(np.diff(ends), np.frombuffer(characters or b"", np.uint8)[ends[0] : ends[-1]].copy())


def _require_all(batch: TableBatch, name: str, is_right: np.ndarray, fault: str) -> None:
    if not is_right.all():
        raise ValueError(f"{batch.where(int(is_right.argmin()), name)}: {fault}")
