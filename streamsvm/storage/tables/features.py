"""A table's feature columns as values, under an encoding that is either given or learned on the way."""

import math
import re
import warnings
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, Self

import numpy as np
import pyarrow as pa

from streamsvm.model.table import (
    CYCLE_DAYS,
    MISSING,
    MISSING_AMOUNTS,
    MISSING_WORDS,
    UNKNOWN,
    Kind,
    ListValues,
    TableColumn,
)
from streamsvm.storage.tables.amounts import Amounts, Unsettled
from streamsvm.storage.tables.kinds import kind_of, kind_of_text
from streamsvm.storage.tables.levels import Codes, Keyed, Levels, keys_of
from streamsvm.storage.tables.lists import Lists, has_lists_of_numbers
from streamsvm.storage.tables.numerals import Readings
from streamsvm.storage.tables.options import Roles, TextForm
from streamsvm.storage.tables.reading import FRAME, TableBatch
from streamsvm.storage.tables.spelling import as_categories, distinct_values, is_list, is_text

Values = np.ndarray | Unsettled | Keyed | ListValues  # of a batch, until the column is finished
_AMOUNT = re.compile(r"^\W{0,2}\d[\d.,]* ?\D{0,6}$|\b(19|20)\d\d\b|\d:\d\d")  # with a unit, a year or a time
_FEW_CATEGORIES = 10  # so few are never taken for ids
_MOST_SINGLE = 0.9  # the share of a category's rows whose value no other row has


class Extent(NamedTuple):
    """Of some numbers, dates or times."""

    n_missing: int
    fits_float32: bool
    total: float = 0.0
    low: float = math.inf
    high: float = -math.inf
    has_times: bool = False  # of the day


class FeatureColumn:
    """Reads a column of a known encoding. For each batch, `read` comes first, then `add`, then `count`.

    If stretches of the table are read apart, `adopt` and `join` take in what a copy has found in one of them.
    """

    def __init__(self, column: TableColumn, form: TextForm) -> None:
        self.column, self.name = column, column.name
        self.amounts = None if column.kind in ("category", "list") else Amounts(column, form, True)
        self.lists = Lists(column) if column.kind == "list" else None
        self.n_missing = self.n_unknown = 0
        self.fits_float32 = column.kind in ("number", "category") and _fits_float32(np.array([column.fill]))

    def read(self, batch: TableBatch) -> Readings | None:
        """None for categories and lists."""
        return None if self.amounts is None else self.amounts.read(batch)

    def add(self, batch: TableBatch, readings: Readings | None) -> Values:
        """The values of the rows that are kept."""
        if self.lists is not None:
            lists = self.lists.read(batch)
            self.n_missing, self.fits_float32 = self.n_missing + int(lists.is_missing.sum()), self.lists.fits_float32
            return lists
        if self.amounts is None or readings is None:
            try:
                distinct, places = distinct_values(cells := batch.column(self.name))
                words = as_categories(distinct, self.column.is_normalised)
            except pa.ArrowNotImplementedError:
                raise ValueError(
                    f"{batch.place}: the column {self.name!r} has {cells.type}, and no categories"
                ) from None
            return self._codes(batch, words, places)
        values = self.amounts.accept(batch, readings)
        if math.isnan(self.column.fill) and (is_missing := np.isnan(next(iter(readings.values())))).any():
            raise ValueError(f"{batch.where(int(is_missing.argmax()), self.name)}: the value is missing")
        return values

    def _codes(self, batch: TableBatch, words: list[str], places: np.ndarray) -> Values:
        codes = np.fromiter(map(self.column.code_of, words), np.int32)
        counts, is_missing = np.bincount(places), np.array([word in self.column.missing_marks for word in words])
        self.n_missing += int(counts[is_missing].sum())
        self.n_unknown += int(counts[(codes == UNKNOWN) & ~is_missing].sum())
        return codes[places]

    def extent_of(self, values: np.ndarray) -> Extent:
        """Of a batch's numbers, dates or times, once they are settled."""
        present = values[~np.isnan(values)] if np.isnan(values.min()) else values
        extent = Extent(len(values) - len(present), self.fits_float32 and _fits_float32(present))
        return self._measured(extent, present)

    def _measured(self, extent: Extent, present: np.ndarray) -> Extent:
        return extent

    def count(self, extent: Extent) -> None:
        self.n_missing, self.fits_float32 = self.n_missing + extent.n_missing, self.fits_float32 and extent.fits_float32

    @property
    def reading(self) -> tuple | None:
        """What the first values have decided about all later ones. None if there were none yet."""
        return self.amounts and self.amounts.column.unit, self.lists and self.lists.column.length

    def adopt(self, other: Self) -> None:
        """Take its `reading`."""
        if self.amounts is not None and other.amounts is not None:
            self.amounts.adopt(other.amounts)

    def join(self, other: Self, stretch: int) -> None:
        """Add its counts."""
        self.count(Extent(other.n_missing, other.fits_float32))
        self.n_unknown += other.n_unknown
        if self.amounts is not None and other.amounts is not None:
            self.amounts.join(other.amounts, stretch)
        if self.lists is not None and other.lists is not None:
            self.lists.join(other.lists)

    def finished(self) -> TableColumn | None:
        """None if the column is of no use."""
        return self.column if self.amounts is None else self.amounts.finished()

    def final(self, values: Values) -> Any:
        """What `add` returned, as the values of the `finished` column."""
        assert not isinstance(values, Keyed)
        if isinstance(values, ListValues):
            return values
        return np.asarray(values) if self.amounts is None else self.amounts.settled(values)


class NewColumn(FeatureColumn):
    """Learns a column's encoding. Its kind is settled by the first batch in which it has values.

    Until then it is read as categories, since a word such as None is missing among numbers but not among those.
    """

    def __init__(self, column: TableColumn, form: TextForm, roles: Roles) -> None:
        super().__init__(column, form)
        self._form, self._is_stated, self._drops_ids = form, column.name in roles.categorical, roles.drops_ids
        self._kind: Kind | None = "category" if self._is_stated else None
        self.levels, self.is_id = Levels(), False
        self._n_rows, self._total, self._low, self._high, self._has_times = 0, 0.0, math.inf, -math.inf, False
        self._marks: Counter[str] = Counter()  # the rows of each word that may stand for a missing value
        self._final_codes: Codes
        self._place, self._is_untyped, self._is_coded = "", False, False

    def read(self, batch: TableBatch) -> Readings | None:
        if self._kind is None and has_lists_of_numbers(cells := batch.column(self.name)):
            if cells.null_count < len(cells):
                self._settle("list")
        elif self._kind is None and (kind := kind_of(batch, self.column)) is not None:
            self._settle(kind)
            self._is_stated = not is_text(cells := batch.column(self.name))
            self._is_coded = pa.types.is_dictionary(cells.type) and batch.place == FRAME
        return super().read(batch)

    def _settle(self, kind: Kind) -> None:
        self._kind = kind
        if kind == "list":
            self.n_missing, self.lists = self._n_rows, Lists(TableColumn(self.name, "list", is_normalised=True))
            self.fits_float32 = True
        elif kind != "category":
            self.amounts = Amounts(replace(self.column, kind=kind), self._form, False)
            self.n_missing, self.fits_float32 = self._n_rows, kind == "number"

    @property
    def reading(self) -> tuple | None:
        return None if self._kind is None else (self._kind, super().reading)

    def adopt(self, other: Self) -> None:
        if self._kind is None and other._kind is not None:
            self._settle(other._kind)
            self._is_stated, self._is_coded = other._is_stated, other._is_coded
            if self.lists is not None and other.lists is not None:
                self.lists.column = other.lists.column
        super().adopt(other)

    def join(self, other: Self, stretch: int) -> None:
        if other._kind is None and (self.amounts or self.lists):
            self.n_missing += other._n_rows
        else:
            super().join(other, stretch)
            self.count(Extent(0, True, other._total, other._low, other._high, other._has_times))
            self.levels.join(other.levels)
            self._marks.update(other._marks)
        if other._n_rows:
            self._n_rows, self._place, self._is_untyped = self._n_rows + other._n_rows, other._place, other._is_untyped

    def add(self, batch: TableBatch, readings: Readings | None) -> Values:
        self._n_rows, self._place = self._n_rows + len(batch.rows), batch.place
        self._is_untyped = batch.is_untyped(self.name)
        if self._kind is None and is_list(batch.column(self.name).type):  # they are all missing
            batch = batch._replace(columns={self.name: pa.nulls(len(batch.rows))})
        return super().add(batch, readings)

    def _codes(self, batch: TableBatch, words: list[str], places: np.ndarray) -> Values:
        counts, keys, marks = np.bincount(places), keys_of(words), {*MISSING_WORDS, *self.column.missing}
        is_mark = np.array([word in marks for word in words])
        for at in np.flatnonzero(is_mark):
            self._marks[words[at]] += int(counts[at])
        self.levels.add([word for word in words if word not in marks], counts[~is_mark], keys[~is_mark])
        return Keyed(keys, places)

    def _measured(self, extent: Extent, present: np.ndarray) -> Extent:
        if not len(present) or self._kind == "number":
            return extent._replace(total=present.sum())
        return Extent(*extent[:2], present.sum(), present.min(), present.max(), bool((present % 1).any()))

    def count(self, extent: Extent) -> None:
        super().count(extent)
        self._total, self._has_times = self._total + extent.total, self._has_times or extent.has_times
        self._low, self._high = min(self._low, extent.low), max(self._high, extent.high)

    def finished(self) -> TableColumn | None:
        if self.lists is not None:
            return self.lists.finished(self.n_missing)
        if self.amounts is None:
            return self._with_categories()
        if self.n_missing == self._n_rows:
            return None
        column = replace(self.amounts.finished(), marks_missing=self.n_missing > 0)
        mean = float(self._total / (self._n_rows - self.n_missing))
        if self._kind == "number":  # a fill that float32 holds lets whole numbers be stored in it
            return replace(column, fill=float(np.float32(mean)) if self.fits_float32 else mean)
        spanned = [name for name, days in CYCLE_DAYS.items() if name != "day" and self._high - self._low >= days]
        origin = float(max(math.floor(self._low), 0))  # one far in the past would cost the other dates their digits
        return replace(column, fill=mean, origin=origin, cycles=(*["day"] * self._has_times, *spanned))

    def _with_categories(self) -> TableColumn | None:
        words = list(self.levels.counts)
        real = ["None"] * bool(words or len(self._marks) > 1)
        if len(self._marks) > 1 and words and all(re.fullmatch("[A-Z]{2}", word) for word in words):
            real.append("NA")  # Namibia or North America, since a missing value is written in another way
        words += [word for word in real if word in self._marks and word not in self.column.missing]
        self.n_missing = sum(count for word, count in self._marks.items() if word not in words)
        if not words or (self._kind is None and "None" not in words):
            return None
        distinct = [word for word in words if word not in MISSING_AMOUNTS] or words
        if not self._is_stated:
            self._require_no_amounts(distinct)
            self.is_id = self._names_rows(self.levels.n_levels if self.levels.is_cut else len(distinct))
            if self.is_id:
                return None
            self._warn_of_amounts(distinct)
            self._warn_of_letter_case(distinct)
        if self.levels.is_cut:
            warnings.warn(
                f"{self._place}: the column {self.name!r} keeps the commonest {len(words):,} of about "
                f"{self.levels.n_levels:,} categories, and the others count as none of them. More memory= (--memory) "
                "would keep more",
                stacklevel=6,
            )
        categories = tuple(sorted([*words, *[MISSING] * (self.n_missing > 0)]))
        gaps = list(self._marks.keys() - {*categories})  # MISSING sorts first
        self._final_codes = Codes([*categories, *gaps], [*range(len(categories)), *[0] * len(gaps)])
        return replace(self.column, categories=categories, date_formats=())

    def _require_no_amounts(self, distinct: list[str]) -> None:
        kind = kind_of_text(pa.array(distinct), self.column.date_formats) if self._is_untyped else "category"
        if kind != "category":
            raise ValueError(
                f"{self._place}: most values of the column {self.name!r} are like a {kind}, but its first rows have "
                f"{distinct[0][:60]!r}. Correct those, give that in missing= (--missing), or name the column in "
                "categorical= (--categorical)"
            )

    def _names_rows(self, n_levels: int) -> bool:
        """Whether the column is to be left out. Unless ids are dropped, one that may well be an id is refused."""
        n_present = self._n_rows - self.n_missing
        if n_levels < _FEW_CATEGORIES or 2 * n_levels <= n_present:
            return False
        if self._drops_ids:
            return self.levels.n_single > _MOST_SINGLE * n_present
        raise ValueError(
            f"{self._place}: the column {self.name!r} has {'about ' * self.levels.is_cut}{min(n_levels, n_present):,} "
            f"different values in {n_present:,} rows. If it names the rows, give it as id= (--id); otherwise leave it "
            "out with drop= (--drop), or insist with categorical= (--categorical)"
        )

    def _warn_of_amounts(self, distinct: list[str]) -> None:
        amounts = list(filter(_AMOUNT.search, distinct))
        if not self._is_coded and len(distinct) >= 2 * _FEW_CATEGORIES and 2 * len(amounts) > len(distinct):
            warnings.warn(
                f"{self._place}: the column {self.name!r} is taken for {len(distinct):,} categories, such as "
                f"{amounts[0]!r}. If they are amounts or dates, save them as plain ones; if not, name the column in "
                "categorical= (--categorical)",
                stacklevel=6,
            )

    def _warn_of_letter_case(self, distinct: list[str]) -> None:
        known = set(distinct)
        pairs = ((word, other) for word in distinct for other in (word.lower(), word.upper()) if len(word) > 1)
        if pair := min((sorted(pair) for pair in pairs if pair[0] != pair[1] and pair[1] in known), default=None):
            warnings.warn(
                f"{self._place}: the column {self.name!r} has categories that differ only in letter case, such as "
                f"{pair[0]!r} and {pair[1]!r}. If they are one, spell them alike; if not, name the column in "
                "categorical= (--categorical)",
                stacklevel=6,
            )

    def final(self, values: Values) -> Any:
        if not isinstance(values, Keyed):
            return super().final(values)
        return np.full(len(values.places), np.nan) if self.amounts or self.lists else self._final_codes(values)


def _fits_float32(values: np.ndarray) -> bool:
    with np.errstate(over="ignore"):
        return bool((values.astype(np.float32) == values).all())


def described(column: TableColumn, form: TextForm) -> TableColumn:
    """The column with the marks and the formats that the user gives now, ahead of its own."""
    marks = (mark for name, mark in form.marks if name is None or name.casefold() == column.name.casefold())
    spelt = (one for mark in marks for one in (mark, *as_categories(pa.array([mark]), column.is_normalised)))
    missing = tuple(dict.fromkeys([*spelt, *column.missing]))
    return replace(column, missing=missing, date_formats=tuple(dict.fromkeys(form.date_formats + column.date_formats)))


def warn_of_fills(columns: Sequence[FeatureColumn], is_known: bool) -> None:
    """A gap is no news in a column that has had some before."""
    filled = "are in columns that had none before"
    filled = filled if is_known else "were marked as such, and numbers and dates got the column's mean"
    gaps = {one.name: one.n_missing for one in columns if not one.column.has_gaps}
    _warn_of_counts(f"missing value(s) {filled}", gaps)
    unknown = {one.name: one.n_unknown for one in columns}
    _warn_of_counts("value(s) are of categories that training never saw, and count as none of them", unknown)


def _warn_of_counts(what: str, counts: Mapping[str, int]) -> None:
    if most := (+Counter(counts)).most_common():
        each = ", ".join(f"{count:,} in {name!r}" for name, count in most[:5]) + ", ..." * (len(most) > 5)
        warnings.warn(f"{sum(counts.values()):,} {what} ({each})", stacklevel=4)
