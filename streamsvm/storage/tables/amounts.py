"""A column of numbers, dates or times, and the choice between the readings of its text.

Each file has one decimal mark, or one order of day and month, for the column. A batch that does not show which keeps
its values under each, until later rows, the file's other columns or the other files have settled it.
"""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from pyarrow import compute

from streamsvm.model.table import TableColumn
from streamsvm.storage.tables.dates import ORDERS, date_readings, order_of
from streamsvm.storage.tables.numerals import ONLY, OTHER_MARK, Readings, number_readings, unit_of, without_unit
from streamsvm.storage.tables.options import CellError, TextForm
from streamsvm.storage.tables.reading import TableBatch
from streamsvm.storage.tables.spelling import characters, cleaned, is_text, texts

_OTHERWISE = (
    "if it means that there is no value, give it in missing= (--missing); "
    "or if the column has categories, name it in categorical= (--categorical)"
)
_FAULTS = {
    "number": ("a finite number", "Save numbers without units or all with the same sign, and with one decimal mark"),
    "date": ("a date", 'Correct it, or give its form in date_format= (--date-format), such as "%d/%m/%Y"'),
    "time": ("a time", 'Correct it, or give its form in date_format= (--date-format), such as "%Hh%M"'),
}
_DOUBTS = {
    "number": (
        "has a decimal mark or a separator of thousands",
        'Give the decimal mark in decimal= (--decimal), as "," or "."',
    ),
    "date": (
        "may have its day, month and year in more than one order",
        'Give its form in date_format= (--date-format), such as "%d/%m/%Y" or "%m/%d/%Y"',
    ),
}


class Unsettled(NamedTuple):
    file: int
    readings: Readings


def file_in(stretch: int, file: int) -> int:
    """A file's number in the whole table, from that in its stretch."""
    return (stretch << 32) + file


class _Doubt(NamedTuple):
    fault: str
    candidates: frozenset[str]
    default: str | None


class Amounts:
    """`column` says how the text was written in training, if there was any. `form` is what the user says now."""

    def __init__(self, column: TableColumn, form: TextForm, is_known: bool) -> None:
        self.column, self._form, self._is_known = column, form, is_known
        self._is_number = column.kind == "number"
        self._seen: set[str] = set()  # the conventions of the files so far
        self._formats: set[str] = set()  # those that fit
        self._has_thousands, self._is_new = False, not is_known
        self._choices: dict[int, str] = {}
        self._doubts: dict[int, _Doubt] = {}
        self._file = 0
        each = (self._readings(pa.array([mark]), [form.decimal or "."], ("",))[0] for mark in column.missing)
        marks = np.array([values[0] for own in each for values in own.values()])
        self.missing_values = marks[np.abs(marks) < 1e38]  # so that the mark -999 finds -999.0, in any type
        self._begin_file()

    def _begin_file(self) -> None:
        self._candidates = list(OTHER_MARK if self._is_number else ORDERS)
        self._fault, self._held = "", set[str]()
        self._ranges: dict[str, tuple[float, float]] = {}

    def _readings(
        self, cells: pa.Array, decimals: Iterable[str], missing: tuple[str, ...]
    ) -> tuple[Readings, list[str]]:
        if self._is_number:
            return number_readings(cells, missing, list(decimals)), []
        return date_readings(cells, self.column.kind, missing, self.column.date_formats)

    def read(self, batch: TableBatch) -> Readings:
        cells = batch.column(self.column.name)
        cells = self._without_unit(texts(cells)) if self._is_number and is_text(cells) else cells
        readings, formats = self._readings(cells, self._candidates, self.column.missing_marks)
        self._formats.update(formats)
        if len(marks := self.missing_values):
            marks = np.append(marks, marks.astype(np.float32)) if cells.type == pa.float32() else marks
            for key, one in readings.items():  # a day stands for all its moments, such as 9999-12-31 23:59:59
                is_marked = np.isin(one, marks) | (self.column.kind == "date" and np.isin(np.floor(one), marks))
                readings[key] = np.where(is_marked, np.nan, one)
        if self.column.unit == "%":  # without the sign, 12% may be written as 12 or as 0.12
            is_signed = compute.match_substring(texts(batch.column(self.column.name)), "%").fill_null(False)
            is_bare = ~is_signed.to_numpy(zero_copy_only=False)
            readings = {key: np.where(is_bare & (np.abs(one) > 0), np.inf, one) for key, one in readings.items()}
        return readings

    def _without_unit(self, cells: pa.Array) -> pa.Array:
        """A column has one sign of currency, and any other stays unread. Its first rows say if it has percentages."""
        if not self.column.unit and (unit := unit_of(cells)) and (unit != "%" or self._is_new):
            self.column = replace(self.column, unit=unit)
        self._is_new = False
        return without_unit(cleaned(cells, self.column.missing_marks), self.column.unit) if self.column.unit else cells

    def accept(self, batch: TableBatch, readings: Readings) -> np.ndarray | Unsettled:
        """The values, from what `read` gave for these rows. One that no reading fits is an error."""
        if ONLY not in readings:
            stated = {order_of(one) for one in self._formats.intersection(self._form.date_formats)} - {ONLY}
            allowed = [key for key in self._candidates if key in (stated or readings)]
            if not readings.keys() & allowed:  # a format that earlier rows have ruled out
                readings = {self._candidates[0]: np.where(np.isnan(next(iter(readings.values()))), np.nan, np.inf)}
            readings = {key: readings[key] for key in readings if key in allowed} or readings
        fitting = {key: values for key, values in readings.items() if not np.isinf(values).any()}
        if not fitting:
            what, advice = _FAULTS[self.column.kind]
            what = f"a number with {self.column.unit}" if self.column.unit else what
            at = max(int(np.isinf(values).argmax()) for values in readings.values())
            raise CellError(f"{self._cell(batch, at)} is not {what} like the others", f"{advice}; {_OTHERWISE}")
        first, *others = fitting.values()
        if ONLY in fitting:
            return first
        self._candidates = list(fitting)
        self._note(batch, fitting)
        differing = [np.nan_to_num(first - one) != 0 for one in others]
        if not (differs := np.any(differing, axis=0)).any():
            return first
        self._fault = self._fault or f"{self._cell(batch, int(differs.argmax()))} {_DOUBTS[self.column.kind][0]}"
        return Unsettled(self._file, fitting)

    def _cell(self, batch: TableBatch, at: int) -> str:
        return f"{batch.where(at, self.column.name)}: {str(batch.column(self.column.name)[at])[:60]!r}"

    def _note(self, batch: TableBatch, fitting: Readings) -> None:
        if self._is_number and is_text(cells := batch.column(self.column.name)):
            text = characters(texts(cells))
            self._held.update(mark for mark in OTHER_MARK if mark.encode() in text)
            return
        for key, values in fitting.items():
            low, high = self._ranges.get(key, (np.inf, -np.inf))
            self._ranges[key] = np.fmin.reduce(values, initial=low), np.fmax.reduce(values, initial=high)

    @property
    def shown(self) -> str | None:
        """The decimal mark that this file's values prove."""
        return self._candidates[0] if self._is_number and len(self._candidates) == 1 else None

    @property
    def is_changed(self) -> bool:
        return not self._is_known or self.shown != (self.column.decimal or ".")

    def end_file(self, shown: set[str], changed: set[str]) -> None:
        """The marks that the file's columns prove, and those among them that training did not have there."""
        column, candidates = self.column, set(self._candidates)
        plain = next(iter(self._held)) if len(self._held) == 1 else None  # the mark, if there are no thousands
        clues: list[set[Any]]
        if self._is_number:
            stored = column.decimal or "."
            is_as_stored = self._is_known and (column.has_thousands or plain == stored)
            clues = [{self._form.decimal}, changed, {stored} if is_as_stored else set(), shown]
        else:
            clues = [set(map(order_of, self._formats)), set(map(order_of, self._form.date_formats))]
            clues = [clues[0] & clues[1], {column.date_order}, *clues, self._narrower(candidates)]
        choice = next((found.pop() for clue in (candidates, *clues) if len(found := candidates & clue) == 1), None)
        if choice is not None and (self._fault or self._held or self._ranges or choice == ","):
            self._choices |= {self._file: choice} if self._fault else {}
            self._seen.add(choice)
            self._has_thousands |= OTHER_MARK.get(choice) in self._held
        elif self._fault:
            default = "." if plain == "." and column.decimal != "," else None
            self._doubts[self._file] = _Doubt(self._fault, frozenset(self._narrower(candidates)), default)
        self._file += 1
        self._begin_file()

    def _narrower(self, candidates: set[str]) -> set[str]:
        """31/01/24 could be a day of 2031, but then the days of one month would be spread over decades."""
        spans = {key: high - low for key, (low, high) in self._ranges.items() if key in candidates}
        return candidates - {"ymd"} if spans.get("ymd", 0) > 3 * min(spans.values(), default=0) + 366 else candidates

    def adopt(self, other: "Amounts") -> None:
        """Take the sign that another stretch of the table has shown."""
        self.column, self._is_new = other.column if other.column.unit else self.column, self._is_new and other._is_new

    def join(self, other: "Amounts", stretch: int) -> None:
        self._seen |= other._seen
        self._formats |= other._formats
        self._has_thousands |= other._has_thousands
        self._choices |= {file_in(stretch, file): choice for file, choice in other._choices.items()}
        self._doubts |= {file_in(stretch, file): doubt for file, doubt in other._doubts.items()}

    def finished(self) -> TableColumn:
        """The column with how its text was written. What nothing has settled by now is an error."""
        for file, (fault, candidates, default) in self._doubts.items():
            found = self._seen & candidates
            if (choice := found.pop() if len(found) == 1 else default) is None:
                raise CellError(fault, _DOUBTS[self.column.kind][1])
            self._choices[file] = choice
        agreed = next(iter(self._seen)) if len(self._seen) == 1 else ""
        if self._is_number:
            column = self.column
            has_thousands = bool(self._form.decimal) or (column.has_thousands and agreed in ("", column.decimal))
            decimal = self._form.decimal or agreed or column.decimal
            return replace(column, decimal=decimal, has_thousands=has_thousands or self._has_thousands)
        formats = tuple(one for one in self.column.date_formats if one in self._formats or self._is_known)
        stated = next(filter(None, map(order_of, self._form.date_formats)), "")
        return replace(self.column, date_order=agreed or stated or self.column.date_order, date_formats=formats)

    def settled(self, values: np.ndarray | Unsettled) -> np.ndarray:
        return values.readings[self._choices[values.file]] if isinstance(values, Unsettled) else values


def end_file(columns: list[Amounts]) -> None:
    """One program wrote all of a file's numbers, so a column that shows its decimal mark settles the others."""
    proven = [(column.shown, column.is_changed) for column in columns if column.shown is not None]
    shown, changed = {mark for mark, _ in proven}, {mark for mark, is_changed in proven if is_changed}
    for column in columns:
        column.end_file(shown, changed)
