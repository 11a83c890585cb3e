"""A table's labels, weights, ids, groups and times, and the names of its columns."""

import re
import warnings
from collections.abc import Iterable
from dataclasses import replace
from unicodedata import normalize

import numpy as np
import pyarrow as pa
from pyarrow import compute

from streamsvm.model.table import MISSING, MISSING_WORDS, LabelKind, TableColumn
from streamsvm.rows.source import MAX_CLASSES
from streamsvm.storage.hdf5.texts import Texts
from streamsvm.storage.tables.amounts import Amounts, Unsettled
from streamsvm.storage.tables.kinds import kind_of
from streamsvm.storage.tables.levels import keys_of
from streamsvm.storage.tables.numerals import Readings
from streamsvm.storage.tables.options import TextForm
from streamsvm.storage.tables.reading import TableBatch
from streamsvm.storage.tables.spelling import as_categories, as_written, distinct_values, is_text, packed, texts

_LONGEST_LABEL, _MOST_LABELS = 1000, 100_000
_PADDED = r"^\s*0\d+\s*$"  # as a number, it would not come back as it was written
_NO_GROUP = {*MISSING_WORDS} - {
    "NA",
    "None",
}  # those two may be real names, and joining too many rows is the safe error
_MISSING_LABEL = "the label is missing; fill it in, or remove the row"
_AS_TEXT = "unlike the first ones; to keep labels as text, give categorical= (--categorical)"


def folded(name: str) -> str:
    return normalize("NFC", name).casefold()


def spelt_as(name: str, names: Iterable[str]) -> str:
    """The one of the `names` that differs from this one only in its case, or else this one."""
    alike = [one for one in names if folded(one) == folded(name)]
    return alike[0] if len(alike) == 1 else name


def with_names(batch: TableBatch, wanted: Iterable[str]) -> TableBatch:
    """The batch with the `wanted` names for columns that have them in another case."""
    wanted = set(wanted)
    if not (lacking := wanted - batch.columns.keys()):
        return batch
    others: dict[str, list[str]] = {}
    for name in batch.columns.keys() - wanted:
        others.setdefault(folded(name), []).append(name)
    new = {alike[0]: name for name in lacking if len(alike := others.get(folded(name), [])) == 1}
    return batch._replace(
        columns={new.get(name, name): column for name, column in batch.columns.items()},
        spare=frozenset(new.get(name, name) for name in batch.spare),
        untyped=frozenset(new.get(name, name) for name in batch.untyped),
    )


class LabelColumn:
    """Reads labels as a `FeatureColumn` reads features. Text is kept as positions among the `classes`."""

    def __init__(
        self, column: TableColumn, form: TextForm, kind: LabelKind | None, classes: dict[str, int], is_new: bool = False
    ) -> None:
        """A `kind` of None is settled by the first batch."""
        self.column, self.name, self.kind, self.classes = column, column.name, kind, classes
        self.amounts = None if kind == "text" else Amounts(column, form, kind is not None)
        self._is_new, self._keys, self._is_warned = is_new or kind is None, dict[str, str](), False
        self.place = ""  # of the latest labels of text

    def read(self, batch: TableBatch) -> Readings | None:
        if self.kind is None and self.amounts is not None and not self._has_numbers(batch):
            self.kind, self.amounts = "text", None
        return None if self.amounts is None else self.amounts.read(batch)

    def _has_numbers(self, batch: TableBatch) -> bool:
        cells = batch.column(self.name)
        if pa.types.is_dictionary(cells.type):
            batch = batch._replace(columns={self.name: texts(cells)})
        kind = kind_of(batch._replace(is_text=True), replace(self.column, date_formats=()))
        return kind == "number" or (
            kind == "date" and is_text(cells) and compute.ascii_is_decimal(texts(cells)).true_count > 0
        )

    def add(self, batch: TableBatch, readings: Readings | None) -> np.ndarray | Unsettled:
        cells = batch.column(self.name)
        if self.kind is None:
            words = [word for word in as_categories(distinct_values(cells)[0], False) if word != MISSING]
            is_text_only = any(
                re.match(_PADDED, word) or (_is_whole(word) and abs(int(word)) >= 2**63) for word in words
            )
            self.kind = "boolean" if set(words) <= {"true", "false"} else "text" if is_text_only else "number"
            self.amounts = None if is_text_only else self.amounts
        if self.amounts is None or readings is None:
            return self._codes(batch)
        values, some = self.amounts.accept(batch, readings), next(iter(readings.values()))
        _require_all(batch, self.name, ~np.isnan(some), _MISSING_LABEL)
        if self._is_new and is_text(cells):
            is_padded = compute.match_substring_regex(texts(cells), _PADDED).to_numpy(zero_copy_only=False)
            _require_all(batch, self.name, ~is_padded, f"the label has a leading 0, {_AS_TEXT}")
        if np.abs(some).max() >= 2**53 and not pa.types.is_floating(cells.type):  # a float would round them
            distinct, places = distinct_values(cells)
            if all(map(_is_whole, words := as_categories(distinct, True))):
                fits = np.array([abs(int(word)) < 2**63 for word in words])[places]
                _require_all(batch, self.name, fits, f"the label has too many digits for a number, {_AS_TEXT}")
                return np.array(list(map(int, words)), np.int64)[places]
        return values

    def _codes(self, batch: TableBatch) -> np.ndarray:
        distinct, places = distinct_values(batch.column(self.name))
        words = as_written(distinct, self.column.is_normalised)
        lengths = np.array([0 if word.strip() in (MISSING, *self.column.missing) else len(word) for word in words])
        _require_all(batch, self.name, (lengths > 0)[places], _MISSING_LABEL)
        _require_all(
            batch,
            self.name,
            (lengths <= _LONGEST_LABEL)[places],
            f"a label is limited to {_LONGEST_LABEL:,} characters",
        )
        self.place = batch.place
        return self.codes_of(words, batch.place)[places]

    def codes_of(self, words: list[str], place: str) -> np.ndarray:
        """Their positions among the classes, which take in the new ones."""
        if self.column.is_normalised and not self.classes.keys() >= set(words):  # stray spaces make no new class
            spellings = {one.strip(): one for one in [*sorted(words, key=len, reverse=True), *self.classes]}
            words = [word if word in self.classes else spellings[word.strip()] for word in words]
        for word in words:
            if word not in self.classes:
                self._point_out(word, place)
                self.classes[word] = len(self.classes)
        if len(self.classes) > _MOST_LABELS:
            raise ValueError(f"{place}: the column {self.name!r} has more than {_MOST_LABELS:,} different labels")
        return np.array([self.classes[word] for word in words], np.int32)

    @property
    def reading(self) -> tuple | None:
        return None if self.kind is None else (self.kind, self.amounts and self.amounts.column.unit)

    def adopt(self, other: "LabelColumn") -> None:
        self.kind = self.kind or other.kind
        self.amounts = None if self.kind == "text" else self.amounts
        if self.amounts is not None and other.amounts is not None:
            self.amounts.adopt(other.amounts)

    def begin_stretch(self) -> None:
        """It finds its own classes. Whoever joins them warns of the doubtful ones."""
        self.classes, self._is_warned = {}, True

    def _point_out(self, label: str, place: str) -> None:
        """Warn of a label such as NA, and once of two that differ only in their case or full stops."""
        if not self._is_new or self._is_warned or len(self.classes) > MAX_CLASSES:
            return
        if label.strip() in MISSING_WORDS:
            message = f"{place}: the label {label!r} counts as a class; if it means that there is none, remove its rows"
            warnings.warn(message, stacklevel=5)
        key = label.strip(" .\t").casefold() if len(label) > 1 else label  # "a" and "A" are classes of letters
        if (other := self._keys.setdefault(key, label)) != label:
            warnings.warn(f"{place}: the labels {other!r} and {label!r} count as two classes", stacklevel=5)
            self._is_warned = True

    def final(self, values: np.ndarray | Unsettled) -> np.ndarray:
        if self.amounts is None:
            return np.asarray(values)
        values = self.amounts.settled(values)
        is_whole = values.dtype.kind == "i" or (np.abs(values).max() < 2**53 and (values == np.rint(values)).all())
        return values.astype(bool if self.kind == "boolean" else np.int64 if is_whole else np.float64)


def _is_whole(word: str) -> bool:
    return re.fullmatch(r"[-+]?[0-9]{1,100}", word) is not None


def weights(batch: TableBatch, amounts: Amounts, readings: Readings) -> np.ndarray | Unsettled:
    values = amounts.accept(batch, readings)
    _require_all(batch, amounts.column.name, next(iter(readings.values())) >= 0, "a weight must be a number >= 0")
    return values


def ids(batch: TableBatch, name: str) -> Texts:
    return packed(texts(batch.column(name)).fill_null(""))


def groups(batch: TableBatch, name: str) -> np.ndarray:
    """A key for each row's group, which is spelt as a category is. A row without one has the key 0."""
    distinct, places = distinct_values(batch.column(name))
    return keys_of([word * (word not in _NO_GROUP) for word in as_categories(distinct, True)])[places]


def time_column(batch: TableBatch, column: TableColumn) -> TableColumn:
    """With the kind of its first values."""
    if (kind := kind_of(batch._replace(is_text=True), column)) == "category":
        raise ValueError(
            f"{batch.place}: the column {column.name!r} is to put the rows in order of time, so it needs dates or "
            "numbers; if it has dates, give their form in date_format= (--date-format)"
        )
    return replace(column, kind=kind or "number")


def times(batch: TableBatch, amounts: Amounts, readings: Readings) -> np.ndarray | Unsettled:
    values, fault = amounts.accept(batch, readings), "the time is missing; fill it in, or remove the row"
    _require_all(batch, amounts.column.name, ~np.isnan(next(iter(readings.values()))), fault)
    return values


def _require_all(batch: TableBatch, name: str, is_right: np.ndarray, fault: str) -> None:
    if not is_right.all():
        raise ValueError(f"{batch.where(int(is_right.argmin()), name)}: {fault}")
