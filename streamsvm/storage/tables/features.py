"""A table's feature columns as values, under an encoding that is either given or learned on the way."""

import math
import re
import warnings
from collections import Counter
from collections.abc import Mapping

import numpy as np
import pyarrow as pa

from streamsvm.model.table import CYCLE_DAYS, MISSING, UNKNOWN, Kind, TableColumn, TableEncoding
from streamsvm.storage.tables.options import TextForm
from streamsvm.storage.tables.reading import TableBatch
from streamsvm.storage.tables.values import categories, kind_of, kind_of_text, numbers

MAX_CATEGORIES = 10_000
_AMOUNT = re.compile(r"^\W{0,2}\d[\d.,]* ?\D{0,6}$|\b(19|20)\d\d\b|\d:\d\d")  # with a unit, a year or a time
_FEW_CATEGORIES = 10  # so few are never taken for ids


class KnownColumns:
    """Reads the columns of an encoding, and counts what it has to fill in."""

    def __init__(self, table: TableEncoding, form: TextForm) -> None:
        self.table, self.form = table, form
        self.missing: Counter[str] = Counter()
        self.unknown: Counter[str] = Counter()

    def values(self, batch: TableBatch) -> list[np.ndarray]:
        return [self._values(batch, column) for column in self.table.columns]

    def _values(self, batch: TableBatch, column: TableColumn) -> np.ndarray:
        if column.kind != "category":
            values = numbers(batch, column.name, column.kind, self.form)
            self.missing[column.name] += int((is_missing := np.isnan(values)).sum())
            if math.isnan(column.fill) and is_missing.any():  # the model was not trained on a table
                raise ValueError(f"{batch.where(int(is_missing.argmax()), column.name)}: the value is missing")
            return values
        distinct, places = categories(batch, column.name)
        codes = np.array([column.codes.get(value, UNKNOWN) for value in distinct], np.int32)
        counts, is_missing = np.bincount(places, minlength=len(codes)), np.array([one == MISSING for one in distinct])
        self.missing[column.name] += int(counts[is_missing].sum())
        self.unknown[column.name] += int(counts[(codes == UNKNOWN) & ~is_missing].sum())
        return codes[places]

    def warn(self) -> None:
        warn_of_counts("missing value(s) were filled in as in training", self.missing)
        warn_of_counts("value(s) are of categories that training never saw, and count as none of them", self.unknown)


def warn_of_counts(what: str, counts: Mapping[str, int]) -> None:
    if most := (+Counter(counts)).most_common():
        each = ", ".join(f"{count:,} in {name!r}" for name, count in most[:5]) + ", ..." * (len(most) > 5)
        warnings.warn(f"{sum(counts.values()):,} {what} ({each})", stacklevel=4)


class NewColumn:
    """Learns one column's encoding from its batches. Its kind is settled by the first batch in which it has values."""

    def __init__(self, name: str, is_categorical: bool, form: TextForm) -> None:
        self.name, self.is_stated, self.form = name, is_categorical, form
        self.kind: Kind | None = "category" if is_categorical else None
        self.n_rows = self.n_present = 0
        self.total, self.low, self.high, self.has_times = 0.0, math.inf, -math.inf, False
        self.fits_float32 = True
        self.codes: dict[str, int] = {}  # in order of appearance
        self.place, self.is_text = "", False

    def add(self, batch: TableBatch) -> np.ndarray | None:
        """The batch's values, with categories in provisional codes. None as long as all have been missing."""
        self.n_rows, self.place, self.is_text = self.n_rows + len(batch.rows), batch.place, batch.is_text
        self.kind = self.kind or kind_of(batch, self.name, self.form)
        if self.kind is None:
            return None
        if self.kind == "category":
            return self._add_categories(batch)
        values = numbers(batch, self.name, self.kind, self.form)
        present = values[~np.isnan(values)] if np.isnan(values.min()) else values
        if len(present):
            self.n_present, self.total = self.n_present + len(present), self.total + present.sum()
        with np.errstate(over="ignore"):
            self.fits_float32 = (
                self.fits_float32 and self.kind == "number" and (present.astype(np.float32) == present).all()
            )
        if len(present) and self.kind != "number":
            self.low, self.high = min(self.low, present.min()), max(self.high, present.max())
            self.has_times = self.has_times or bool((present % 1).any())
        return values

    def _add_categories(self, batch: TableBatch) -> np.ndarray:
        distinct, places = categories(batch, self.name)
        codes = np.array([self.codes.setdefault(value, len(self.codes)) for value in distinct], np.int32)[places]
        self.n_present += int(np.count_nonzero(codes != self.codes.get(MISSING, UNKNOWN)))
        if len(self.codes) > MAX_CATEGORIES:
            raise self._too_many(f"more than {MAX_CATEGORIES:,} different values, the limit for categories")
        return codes

    def _too_many(self, count: str) -> ValueError:
        return ValueError(
            f"{self.place}: the column {self.name!r} has {count}. If it names the rows, give it as id= (--id); "
            "otherwise leave it out with drop= (--drop)"
        )

    def finished(self) -> TableColumn:
        assert self.kind is not None
        has_missing = self.n_present < self.n_rows
        if self.kind == "category":
            self._check_categories()
            return TableColumn(self.name, "category", categories=tuple(sorted({*self.codes, *[MISSING] * has_missing})))
        mean = float(self.total / max(self.n_present, 1))
        if self.kind == "number":  # a fill that float32 holds lets whole numbers be stored in it
            rounded = float(np.float32(mean)) if self.fits_float32 else mean
            return TableColumn(self.name, "number", rounded, has_missing)
        spanned = [name for name, days in CYCLE_DAYS.items() if name != "day" and self.high - self.low >= days]
        cycles = (*["day"] * self.has_times, *spanned)
        return TableColumn(self.name, self.kind, mean, has_missing, float(math.floor(self.low)), cycles)

    def _check_categories(self) -> None:
        if self.is_stated:
            return
        distinct = [value for value in self.codes if value != MISSING]
        if self.is_text and (kind := kind_of_text(pa.array(distinct, pa.string()), self.form)) != "category":
            raise ValueError(
                f"{self.place}: most values of the column {self.name!r} are like a {kind}, but its first rows have "
                f"{distinct[0][:60]!r}. Correct those, or name the column in categorical= (--categorical)"
            )
        if len(distinct) >= _FEW_CATEGORIES and 2 * len(distinct) > self.n_present:
            error = self._too_many(f"{len(distinct):,} different values in {self.n_present:,} rows")
            raise ValueError(f"{error}, or insist with categorical= (--categorical)")
        if len(distinct) >= 2 * _FEW_CATEGORIES and 2 * len(amounts := list(filter(_AMOUNT.search, distinct))) > len(
            distinct
        ):
            warnings.warn(
                f"{self.place}: the column {self.name!r} is taken for {len(distinct):,} "
                f"categories, such as {amounts[0]!r}. If "
                "they are amounts or dates, save them as plain ones; if "
                "not, name the column in categorical= (--categorical)",
                stacklevel=6,
            )

    def final(self, column: TableColumn, values: np.ndarray | None, n_rows: int) -> np.ndarray:
        """What `add` returned, as the values of the `finished` column."""
        if column.kind != "category":
            return np.full(n_rows, np.nan) if values is None else values
        if values is None:
            return np.full(n_rows, column.codes[MISSING])
        return np.array([column.codes[value] for value in self.codes], np.int32)[values]
