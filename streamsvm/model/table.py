"""How the columns of a table become features. A dataset and a model both keep this."""

import json
from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, fields
from functools import cached_property
from itertools import groupby
from string import ascii_letters
from typing import Any, Literal, NamedTuple

import numpy as np

from streamsvm.rows.block import Block, block_bytes, csr, narrowed, side_by_side, stack

Kind = Literal["number", "date", "time", "category", "list"]
LabelKind = Literal["number", "boolean", "text"]
CYCLE_DAYS = {"day": 1.0, "week": 7.0, "year": 365.2425}
MISSING = ""  # the category of a missing value
MISSING_WORDS = ("", "NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NaT", "NULL", "null", "None", "\\N", "?")
# Among numbers, dates and times, there are also the marks of SAS and Stata, SPSS, Excel and MySQL.
MISSING_AMOUNTS = (
    *MISSING_WORDS,
    *(f".{letter}" for letter in ("", "_", *ascii_letters)),
    *("#NULL!", "#DIV/0!", "#VALUE!", "#REF!", "#NAME?", "#NUM!", "0000-00-00", "0000-00-00 00:00:00"),
)
# What word processors and web pages put for plain characters, and characters that do not show.
LOOKALIKES = dict(zip("\u00a0\u202f‘’“”–—", "  ''\"\"--", strict=True)) | dict.fromkeys("\0\u200b\u200e\ufeff", "")
DENSE_FROM = 1 / 3  # at this density a dense file is at most twice the size of CSR, and quicker to read
ROLES = "label", "id", "weight", "group", "time"
UNKNOWN = -1  # the code of a category that has no feature


class ListValues(NamedTuple):
    """Those of a column of lists."""

    rows: Block  # the lists that are not missing
    is_missing: np.ndarray

    @property
    def nbytes(self) -> int:
        return block_bytes(self.rows) + self.is_missing.nbytes


@dataclass(frozen=True)
class TableColumn:
    """A column's *values* are numbers, days since 1970 or since midnight, positions in `categories`, or lists."""

    name: str
    kind: Kind
    fill: float = 0.0  # takes the place of a missing value, which is NaN
    marks_missing: bool = False  # whether the last feature is 1 where the value is missing
    origin: float = 0.0  # the first feature is the value less this
    cycles: tuple[str, ...] = ()  # each adds a sine and a cosine of the value
    categories: tuple[str, ...] = ()
    low: float | None = None  # the first feature takes a smaller value for this one; the cycles do not
    high: float | None = None  # and a larger value for this one
    # A fence and a stand-in, or nothing: the first feature takes the stand-in for a value beyond the fence.
    far_below: tuple[float, ...] = ()
    far_above: tuple[float, ...] = ()
    # How the column's text was written. Columns that differ only in these have the same features.
    missing: tuple[str, ...] = field(default=(), compare=False)  # the user's own marks of a missing value
    decimal: str = field(default="", compare=False)  # the decimal mark; empty if there were only plain numbers
    has_thousands: bool = field(default=False, compare=False)  # whether the other mark separates thousands
    unit: str = field(default="", compare=False)  # a sign of currency, or %, beside the numbers
    date_order: str = field(default="", compare=False)  # "dmy", "mdy" or "ymd", for dates such as 01/02/03
    date_formats: tuple[str, ...] = field(default=(), compare=False)  # the user's own, as for `strptime`
    is_normalised: bool = field(default=False, compare=False)  # whether a category's spelling ignores its storage
    length: int = 0  # of each list
    fills: tuple[float, ...] = field(default=(), repr=False)  # take the place of a missing list
    density: float = field(default=1.0, compare=False)  # the share of the lists' features that are not 0

    @property
    def feature_names(self) -> list[str]:
        if self.kind == "category":
            return [f"{self.name}={category}" for category in self.categories]
        waves = [f"{self.name}: {wave} of the {cycle}" for cycle in self.cycles for wave in ("sine", "cosine")]
        own = [f"{self.name}[{at}]" for at in range(self.length)] or [self.name]
        return [*own, *waves, *[f"{self.name}: missing"] * self.marks_missing]

    @cached_property
    def missing_marks(self) -> tuple[str, ...]:
        """Every text that stands for a missing value. A word that is one of the categories does not."""
        if self.kind != "category":
            return MISSING_AMOUNTS + self.missing
        return tuple(mark for mark in MISSING_WORDS + self.missing if mark == MISSING or mark not in self.categories)

    def code_of(self, word: str) -> int:
        """That of a category in any usual letter case, or of a mark of a missing value, or else `UNKNOWN`."""
        if word in self.missing_marks:  # pandas reads the category None as missing
            return self._positions.get(MISSING, self._positions.get("None", UNKNOWN))
        if word in self._positions or not self.is_normalised:
            return self._positions.get(word, UNKNOWN)
        ends = (find(self._by_letters, _letters(word), key=_letters) for find in (bisect_left, bisect_right))
        alike = self._by_letters[slice(*ends)]
        cases = Counter(map(str.casefold, alike))
        # "a" and "A" may well be two letters.
        meant = (one for one in alike if len(one) > 1 and cases[one.casefold()] == 1 and word in _cases(one))
        return min(map(self._positions.__getitem__, meant), default=UNKNOWN)

    @cached_property
    def codes(self) -> dict[str, int]:
        """Every word that has a code. This takes several times the memory of `code_of`."""
        words = (*self.categories, *(case for one in self.categories for case in _cases(one)), *self.missing_marks)
        return {word: code for word in words if (code := self.code_of(word)) != UNKNOWN}

    @cached_property
    def _positions(self) -> dict[str, int]:
        return {category: code for code, category in enumerate(self.categories)}

    @cached_property
    def _by_letters(self) -> list[str]:
        return sorted(self.categories, key=_letters)

    @property
    def has_gaps(self) -> bool:
        """Whether the rows that it was learned from had any."""
        return self.marks_missing or self.categories[:1] == (MISSING,)

    @property
    def n_features(self) -> int:
        if self.kind == "category":
            return len(self.categories)
        return (self.length or 1) + 2 * len(self.cycles) + self.marks_missing

    @property
    def entries(self) -> int:
        """How many of a row's features can be other than 0."""
        return 1 if self.kind == "category" else self.n_features

    def features(self, values: np.ndarray) -> Iterator[np.ndarray]:
        """Those of a column that has neither categories nor lists."""
        is_missing = np.isnan(values)
        values = np.where(is_missing, self.fill, values) if is_missing.any() else values
        held = values if self.low is None and self.high is None else np.clip(values, self.low, self.high)
        for is_beyond, far in ((np.less, self.far_below), (np.greater, self.far_above)):
            held = np.where(is_beyond(values, far[0]), far[1], held) if far else held
        yield held - self.origin if self.origin else held
        for cycle in self.cycles:
            turns = values / CYCLE_DAYS[cycle]
            angles = 2 * np.pi * (turns - np.rint(turns))
            yield np.sin(angles)
            yield np.cos(angles)
        if self.marks_missing:
            yield is_missing

    def list_features(self, values: ListValues | np.ndarray) -> list[Block]:
        """Blocks that go side by side. An array, which is all NaN, stands for lists that are all missing."""
        if not isinstance(values, ListValues):
            values = ListValues(np.zeros((0, self.length), np.float32), np.isnan(values))
        rows, is_missing = values
        if is_missing.any():
            places = np.where(is_missing, rows.shape[0], np.cumsum(~is_missing) - 1)
            rows = stack([rows, narrowed(np.array([self.fills]))])[places]
        return [rows, is_missing[:, None].astype(np.float32)] if self.marks_missing else [rows]


@dataclass(frozen=True)
class TableEncoding:
    """The columns that give features, and the names of those that have one of the `ROLES`."""

    columns: tuple[TableColumn, ...]
    label: str | None = None
    label_kind: LabelKind = "number"
    id: str | None = None
    weight: str | None = None
    amounts: tuple[TableColumn, ...] = field(default=(), compare=False)  # how those with roles were written
    file_form: tuple[tuple[str, Any], ...] = field(default=(), compare=False)  # what the user said about the files
    width: int | None = field(default=None, compare=False)  # the number of columns, if the table had no header
    dropped_ids: tuple[str, ...] = field(default=(), compare=False)  # columns left out, since they name the rows
    is_array: bool = field(default=False, compare=False)  # whether the columns are an array's, known by position
    group: str | None = None  # rows of one group are never on both sides of a split
    time: str | None = None  # later rows test

    @property
    def names(self) -> list[str]:
        """Those of all the columns that are read."""
        return [*(column.name for column in self.columns), *filter(None, (getattr(self, role) for role in ROLES))]

    def described(self) -> dict[str, str]:
        """In words, how each column that gives features is read."""
        found = {}
        for one in self.columns:
            details = [f"the cycle of the {cycle}" for cycle in one.cycles] + ["missing values"] * one.marks_missing
            kind = f"{len(one.categories):,} categories" if one.categories[1:] else one.kind
            kind = f"list of {one.length:,} numbers" if one.length else kind
            found[one.name] = f"{kind}, with {', '.join(details)}" if details else kind
            if one.kind == "number" and one.low is not None and (one.low, one.high) != (-0.25, 1.25):  # not of 0 and 1
                found[one.name] += f", held between {one.low:.6g} and {one.high:.6g}"
        return found | dict.fromkeys(self.dropped_ids, "left out, since almost no value repeats")

    def column_of_role(self, name: str) -> TableColumn:
        """How the text of the label, the weight or the time is read."""
        unknown = TableColumn(name, "number", is_normalised=all(column.is_normalised for column in self.columns))
        return next((column for column in self.amounts if column.name == name), unknown)

    @cached_property
    def feature_names(self) -> np.ndarray:
        return np.array([name for column in self.columns for name in column.feature_names], object)

    @cached_property
    def starts(self) -> list[int]:
        """Each column's first feature, and then the number of features."""
        return np.cumsum([0, *(column.n_features for column in self.columns)]).tolist()

    @property
    def entries(self) -> int:
        return sum(column.entries for column in self.columns)

    @property
    def stored_entries(self) -> float:
        """How many of the `entries` a sparse row is likely to store."""
        return sum(column.entries * column.density for column in self.columns)

    @property
    def is_sparse(self) -> bool:
        return self.stored_entries < DENSE_FROM * self.starts[-1]

    @property
    def has_lists(self) -> bool:
        return any(column.length for column in self.columns)

    @property
    def list_variances(self) -> list[tuple[slice, int]]:
        """Each list's features, and the total variance that "mixed" scales them to.

        A list counts as much as all the other kinds of column together, so that neither drowns the other.
        """
        others = max(sum(column.entries for column in self.columns if not column.length), 1)
        placed = zip(self.columns, self.starts, strict=False)
        return [(slice(start, start + one.length), min(one.length, others)) for one, start in placed if one.length]

    def runs(self) -> Iterator[tuple[slice, "TableEncoding"]]:
        """The positions and the encoding of each list, and of each run of columns between lists."""
        start = 0
        for _, run in groupby(self.columns, lambda column: column.length and column.name):
            own = TableEncoding(tuple(run))
            yield slice(start, start := start + len(own.columns)), own

    def encoded(self, values: Sequence[Any], keeps_zeros: bool = False) -> Block:
        """The features, from each column's values.

        With `keeps_zeros`, a sparse row stores all its `entries`, unless the table has lists.
        """
        if self.has_lists:
            parts: list[Block] = []
            for places, run in self.runs():
                own = values[places]
                parts += run.columns[0].list_features(own[0]) if run.has_lists else [narrowed(run.encoded(own))]
            return side_by_side(parts, self.is_sparse)
        n_rows, place = len(values[0]), 0
        entries = np.empty((self.entries, n_rows))
        indices = np.empty(entries.shape, np.int32)
        for column, start, own in zip(self.columns, self.starts, values, strict=False):
            if column.kind == "category":
                entries[place], indices[place] = own != UNKNOWN, start + np.maximum(own, 0)
            else:
                for offset, feature in enumerate(column.features(own)):
                    entries[place + offset], indices[place + offset] = feature, start + offset
            place += column.entries
        if place == self.starts[-1]:
            return np.ascontiguousarray(entries.T)
        rows = csr(entries.T.ravel(), indices.T.ravel(), np.arange(n_rows + 1) * place, self.starts[-1])
        if not self.is_sparse:
            return rows.toarray()
        if not keeps_zeros:
            rows.eliminate_zeros()
        return rows

    def encoded_array(self, rows: np.ndarray, _: object = None) -> Block:
        """The features of [row, column] numbers, with NaN for a gap. It can serve as a view's transform."""
        return self.encoded(list(np.asarray(rows, np.float64).T))

    def to_json(self) -> str:
        return json.dumps(self, default=lambda one: {own.name: getattr(one, own.name) for own in fields(one)})

    @classmethod
    def from_json(cls, text: str) -> "TableEncoding":
        return cls(**{name: _frozen(value) for name, value in json.loads(text).items()})


def _cases(word: str) -> tuple[str, ...]:
    return word.lower(), word.upper(), word.title(), word.capitalize()


def _letters(word: str) -> str:
    """The same for all the word's cases. `casefold` alone would tell the Turkish ı from its capital."""
    return word.upper().casefold()


def _frozen(value: Any) -> Any:
    """A value of JSON, with tuples for its lists and columns for its objects."""
    if isinstance(value, dict):
        return TableColumn(**{name: _frozen(member) for name, member in value.items()})
    return tuple(map(_frozen, value)) if isinstance(value, list) else value
