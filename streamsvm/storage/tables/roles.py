"""A table's labels, weights and ids."""

import re
import warnings

import numpy as np
import pyarrow as pa
from pyarrow import compute

from streamsvm.model.table import MISSING, MISSING_WORDS, LabelKind
from streamsvm.rows.source import MAX_CLASSES
from streamsvm.storage.hdf5.arrays import encoded
from streamsvm.storage.hdf5.texts import Texts
from streamsvm.storage.tables.options import LabelError, TextForm
from streamsvm.storage.tables.reading import TableBatch
from streamsvm.storage.tables.values import categories, kind_of, numbers, texts

_LONGEST_LABEL = 1000
_PADDED = r"^\s*0\d+\s*$"  # as a number, it would not come back as it was written


def label_kind(batch: TableBatch, name: str, form: TextForm) -> LabelKind:
    distinct = categories(batch, name)[0]
    if set(distinct) <= {"true", "false", MISSING}:
        return "boolean"
    is_typed = pa.types.is_primitive(batch.column(name).type) or pa.types.is_decimal(batch.column(name).type)
    kind = kind_of(batch if is_typed else batch._replace(is_text=True), name, form)
    return "number" if kind == "number" and not any(re.match(_PADDED, one) for one in distinct) else "text"


def refuse_padded_numbers(batch: TableBatch, name: str) -> None:
    """For labels that began as plain numbers."""
    if pa.types.is_string(column_type := batch.column(name).type) or pa.types.is_large_string(column_type):
        is_padded = compute.match_substring_regex(batch.column(name), _PADDED).fill_null(False)
        fault = (
            "the label has a leading 0, unlike the first ones; to keep "
            "labels as text, give categorical= (--categorical)"
        )
        _require_all(batch, name, ~is_padded.to_numpy(zero_copy_only=False), fault)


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


class Spellings:
    """Warns once of two labels that differ only in their case, or in the spaces and full stops around them.

    It also warns of a label such as NA, which is a class like any other.
    """

    def __init__(self) -> None:
        self._seen: dict[str, str] = {}
        self._is_over = False

    def add(self, batch: TableBatch, name: str) -> None:
        for label in () if self._is_over else categories(batch, name, as_written=True)[0]:
            if label.strip() in MISSING_WORDS and label.strip() and label not in self._seen.values():
                message = (
                    f"{batch.place}: the label {label!r} counts as a class; "
                    "if it means that there is none, remove its rows"
                )
                warnings.warn(message, stacklevel=5)
            key = label.strip(" .\t").casefold() if len(label) > 1 else label  # "a" and "A" are classes of letters
            if (other := self._seen.setdefault(key, label)) != label and not self._is_over:
                warnings.warn(f"{batch.place}: the labels {other!r} and {label!r} count as two classes", stacklevel=5)
            self._is_over |= other != label or len(self._seen) > MAX_CLASSES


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
