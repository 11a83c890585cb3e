"""Takes the values out of a table's batches, learns their encoding on the way, and then turns them into features."""

import itertools
import re
import warnings
from array import array
from collections.abc import Callable, Iterator
from copy import deepcopy
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, TypeVar

import numpy as np

from streamsvm.model.table import LabelKind, TableColumn, TableEncoding
from streamsvm.storage.datasets.batch_queue import RowBatch
from streamsvm.storage.datasets.builder import BatchTotals
from streamsvm.storage.hdf5.texts import Texts
from streamsvm.storage.tables.amounts import Amounts, Unsettled, end_file, file_in
from streamsvm.storage.tables.batch_size import LIST_VALUE_BYTES, batch_bytes
from streamsvm.storage.tables.features import Extent, FeatureColumn, NewColumn, described, warn_of_fills
from streamsvm.storage.tables.growing import GrowingColumn
from streamsvm.storage.tables.header import as_in_header, feature_names, has_values, width_of, with_roles
from streamsvm.storage.tables.lines import RowFinder
from streamsvm.storage.tables.options import Request, TextForm
from streamsvm.storage.tables.reading import FRAME, TableBatch
from streamsvm.storage.tables.roles import (
    LabelColumn,
    folded,
    groups,
    ids,
    spelt_as,
    time_column,
    times,
    weights,
    with_names,
)
from streamsvm.storage.tables.spelling import is_list

_Result = TypeVar("_Result")
_LEVELS_SHARE = 1 / 2  # of the budget


@dataclass(frozen=True)
class Waiting:
    """A batch's values, until their encoding is known."""

    n_rows: int
    values: dict[str, Any]  # of the features, the label, the weight, the group and the time
    ids: Texts | None

    @property
    def is_settled(self) -> bool:
        return not any(isinstance(one, Unsettled) for one in self.values.values())

    @property
    def nbytes(self) -> int:
        arrays = (one.readings.values() if isinstance(one, Unsettled) else [one] for one in self.values.values())
        return 2000 + sum(200 + one.nbytes for one in itertools.chain(*arrays)) + (self.ids.nbytes if self.ids else 0)

    def in_stretch(self, number: int) -> "Waiting":
        moved = {
            name: one._replace(file=file_in(number, one.file))
            for name, one in self.values.items()
            if isinstance(one, Unsettled)
        }
        return replace(self, values=self.values | moved)


class Counts(NamedTuple):
    """Of a batch whose values are settled."""

    totals: BatchTotals
    extents: dict[str, Extent]


class Earlier(NamedTuple):
    """Of the rows that the table is appended to, if any. The encoder adds to the first two."""

    classes: dict[str, int]
    left_out: array
    n_rows: int


def needed_columns(request: Request) -> Callable[[str], bool]:
    roles, known = request.roles, request.known
    if known is None:
        return lambda name: name not in roles.drop
    names = set(map(folded, (*known.table.names, *roles.named.values())))
    return lambda name: folded(name) in names


class TableEncoder:
    """Call `add` for each batch, `settle`, `count` for the batches that were not settled, `described` and `encoded`.

    Stretches of the table may instead be added to copies from `for_stretch`, and `join`ed in their order.
    """

    def __init__(self, first: TableBatch, request: Request, earlier: Earlier) -> None:
        roles, form, known, self.budget = request
        self.form, self.known, self.first_place = form, known, first.place
        first = first if known is None else with_names(first, known.table.names)
        is_appended = earlier.n_rows > 0
        self.roles = roles = as_in_header(roles, first)
        for name in filter(None, dict(form.marks)):
            first.column(spelt_as(name, first.columns))
        self.columns: list[FeatureColumn]
        self.new: list[NewColumn] = []
        if known is None:
            self.table = TableEncoding((), **roles.named)
            blank = (TableColumn(name, "category", is_normalised=True) for name in feature_names(first, roles, form))
            self.new = [NewColumn(described(one, form), form, roles) for one in blank]
            self.columns = [*self.new]
            self.table = replace(self.table, width=None if form.header else width_of(first))
        else:
            self.table = with_roles(known, first, roles, is_appended)
            self.columns = [
                (GrowingColumn if known.grows and one.categories else FeatureColumn)(described(one, form), form)
                for one in known.table.columns
            ]
        for role, name in roles.named.items():
            if name in first.columns and is_list(first.column(name).type):
                raise ValueError(f"{first.place}: the column {name!r} has lists, so it cannot be the {role}")
        self.counted = [one.levels for one in self.columns if isinstance(one, NewColumn | GrowingColumn)]
        self.names = {*self.table.names, *(first.columns if known is None else ()), *roles.drop}
        self.label = self.weight = self.time = None
        if (label := self.table.label) is not None:
            kind: LabelKind | None = None
            if known is not None and known.table.label is not None and (is_appended or label == known.table.label):
                kind = known.table.label_kind
            elif label in roles.categorical:
                kind = "text"
            column = described(self.table.column_of_role(label), form)
            self.label = LabelColumn(column, form, kind, earlier.classes, is_new=known is None)
        if self.table.weight is not None:
            self.weight = Amounts(described(self.table.column_of_role(self.table.weight), form), form, bool(known))
        if self.table.time is not None:
            column = described(self.table.column_of_role(self.table.time), form)
            is_known = known is not None and known.table.time == column.name
            self.time = Amounts(column if is_known else time_column(first, column), form, is_known)
        self.label_fault: ValueError | None = None
        self.has_labels = label is not None and (known is None or has_values(first, label))
        keeps_empty = not self.has_labels and (first.place == FRAME or (known is not None and not is_appended))
        self.finder = RowFinder(earlier.left_out, earlier.n_rows, form.header, keeps_empty)
        self.totals, self.has_unsettled = BatchTotals(), False

    @property
    def amounts(self) -> dict[str, Amounts]:
        readers = [self.weight, self.time, *(one.amounts for one in (*self.columns, self.label) if one is not None)]
        return {one.column.name: one for one in readers if one is not None}

    @property
    def readings(self) -> list[Any]:
        """What the first values of each column have decided."""
        units = [one and (one.column.unit,) for one in (self.weight, self.time)]
        return [*units, *(one and one.reading for one in (self.label, *self.columns))]

    def agrees_with(self, other: "TableEncoder") -> bool:
        return all(a is None or b is None or a == b for a, b in zip(self.readings, other.readings, strict=True))

    def for_stretch(self) -> "TableEncoder":
        """A copy, before anything is added or joined."""
        own = deepcopy(self)
        own.finder = self.finder.blank()
        if own.label is not None:
            own.label.begin_stretch()
        return own

    def adopt(self, other: "TableEncoder") -> None:
        """Take its `readings`, where this has none yet."""
        for ours, theirs in zip(self._readers, other._readers, strict=True):
            if ours is not None:
                ours.adopt(theirs)

    def join(self, other: "TableEncoder", stretch: int) -> np.ndarray:
        """Returns the positions of its classes among ours."""
        self.adopt(other)
        for column, own in zip(self.columns, other.columns, strict=True):
            column.join(own, stretch)
        for ours, theirs in zip(self._role_amounts, other._role_amounts, strict=True):
            if ours is not None and theirs is not None:
                ours.join(theirs, stretch)
        self._limit_levels()
        self.finder.join(other.finder)
        self.totals.join(other.totals)
        self.has_unsettled, self.has_labels = (
            self.has_unsettled or other.has_unsettled,
            self.has_labels or other.has_labels,
        )
        self.label_fault = self.label_fault or other.label_fault
        self._with_labels(lambda: None)
        if self.label is None or other.label is None:
            return np.zeros(0, np.int32)
        return self.label.codes_of(list(other.label.classes), other.label.place)

    @property
    def _readers(self) -> list[Any]:
        return [self.weight, self.time, *self.columns, self.label]

    @property
    def _role_amounts(self) -> list[Any]:
        return [self.weight, self.time, self.label and self.label.amounts]

    def add(self, batch: TableBatch) -> Iterator[Waiting]:
        """A missing list takes no room in a batch, but as much as any other among the features."""
        row_bytes = LIST_VALUE_BYTES * sum(one.lists.column.length for one in self.columns if one.lists)
        for piece in batch.pieces(row_bytes, batch_bytes(self.budget, 1, 8)) if row_bytes else [batch]:
            yield from self._add(piece)

    def _add(self, batch: TableBatch) -> Iterator[Waiting]:
        batch = with_names(batch, self.names)
        if batch.rows[0] == 1:
            self.end_file()
            self._check_columns(batch)
        if not len((batch := self.finder.without_empty_lines_and_headers(batch)).rows):
            return
        readers = self._readers[: -1 if self.label_fault else None]
        readings = {one.column.name: found for one in readers if one and (found := one.read(batch)) is not None}
        numbers = [name for name, one in self.amounts.items() if one.column.kind == "number" and name in readings]
        numbers = [] if self.known is not None and self.known.keeps_lines else numbers
        batch, readings = self.finder.without_summaries(batch, readings, numbers)
        if not len(batch.rows):
            return
        values = {column.name: column.add(batch, readings.get(column.name)) for column in self.columns}
        self._limit_levels()
        if self.time is not None:
            values[self.time.column.name] = times(batch, self.time, readings[self.time.column.name])
        if self.table.group is not None:
            values[self.table.group] = groups(batch, self.table.group)
        if self.weight is not None:
            values[self.weight.column.name] = weights(batch, self.weight, readings[self.weight.column.name])
        if self.label is not None:
            label, name = self.label, self.label.name
            self.has_labels = self.has_labels or has_values(batch, name)
            values |= self._with_labels(lambda: {name: label.add(batch, readings.get(name))}) or {}
        waiting = Waiting(len(batch.rows), values, None if self.table.id is None else ids(batch, self.table.id))
        if waiting.is_settled:
            self.count(self.counts_of(waiting))
        self.has_unsettled |= not waiting.is_settled
        yield waiting

    def _limit_levels(self) -> None:
        while sum(levels.n_bytes for levels in self.counted) > _LEVELS_SHARE * self.budget:
            max(self.counted, key=lambda levels: levels.n_bytes).drop_rarest()

    def _with_labels(self, work: Callable[[], _Result]) -> _Result | None:
        """A table of rows to predict may leave the label's column empty, or have anything in it."""
        try:
            if self.label_fault is None:
                return work()
        except ValueError as error:
            self.label_fault = error
        if self.known is None or self.roles.label is not None or (self.has_labels and self.known.needs_labels):
            raise self.label_fault
        return None

    def end_file(self) -> None:
        self.finder.end_file()
        end_file(list(self.amounts.values()))

    def _check_columns(self, batch: TableBatch) -> None:
        table = self.table
        if self.known is None and (extra := batch.columns.keys() - self.names - batch.spare):
            raise ValueError(
                f"{batch.place} has the column {min(extra)!r}, which {self.first_place} lacks; "
                "leave it out with drop= (--drop)"
            )
        if self.known is not None and table.width is not None and batch.is_text and not self.form.header:
            lacks_label = self.known.table.label == str(table.width) and width_of(batch) == table.width - 1
            if width_of(batch) != table.width and not lacks_label:
                raise ValueError(
                    f"{batch.place} has {width_of(batch)} columns, but training had {table.width}. Without a header, "
                    "only their positions name them; give it the same columns in the same order"
                )

    def counts_of(self, waiting: Waiting) -> Counts:
        (totals := BatchTotals()).add(self._other_columns(waiting))
        amounts = (one for one in self.columns if one.amounts is not None)
        return Counts(totals, {one.name: one.extent_of(one.final(waiting.values[one.name])) for one in amounts})

    def count(self, counts: Counts) -> None:
        self.totals.join(counts.totals)
        for column in self.columns:
            if column.name in counts.extents:
                column.count(counts.extents[column.name])

    def settle(self) -> None:
        """Choose between the readings that are still open."""
        self.end_file()
        self.finder.finish(self.first_place)
        if self.label is not None and self.label.amounts is not None:
            self._with_labels(self.label.amounts.finished)
        if self.label is not None and self.label_fault is not None:
            if self.has_labels:
                cause = re.split(r"; |\. [A-Z]", str(self.label_fault))[0]
                warnings.warn(f"the predictions are not scored, because of {cause}", stacklevel=5)
            self.label, self.table = None, replace(self.table, label=None)
        self._settled = {name: one.finished() for name, one in self.amounts.items()}

    def described(self) -> TableEncoding:
        settled = self._settled
        finished = {column: found for column in self.columns if (found := column.finished()) is not None}
        if dropped := tuple(column.name for column in self.new if column.is_id):
            warnings.warn(f"left out since almost no value repeats: {', '.join(map(repr, dropped))}", stacklevel=6)
            self.table = replace(self.table, dropped_ids=dropped)
        if empty := [one.name for one in self.columns if one not in finished and one.name not in dropped]:
            warnings.warn(f"left out for having no values: {', '.join(map(repr, empty))}", stacklevel=6)
        if not finished:
            raise ValueError(
                f"{self.first_place} has no column that is left for features; it has {sorted(self.names)[:30]}"
            )
        if self.known is not None and (self.known.is_a_models or self.known.grows):
            with_gaps = [one for one in finished if (one.amounts or one.lists) and one.n_missing]
            finished |= {one: replace(finished[one], marks_missing=True) for one in with_gaps}
        self.columns, form = list(finished), self.form
        said = {name: getattr(form, name) for name in ("delimiter", "encoding", "skip_rows", "header")}
        said = dict(self.table.file_form) | {name: one for name, one in said.items() if one != getattr(TextForm, name)}
        self.table = replace(
            self.table,
            columns=tuple(finished.values()),
            label_kind=(self.label and self.label.kind) or self.table.label_kind,
            amounts=tuple(
                settled.get(one.column.name, one.column) for one in (self.label, self.weight, self.time) if one
            ),
            file_form=tuple(said.items()),
        )
        warn_of_fills(self.columns, self.known is not None)
        return self.table

    @property
    def dtype(self) -> type:
        """Of the features."""
        return np.float32 if all(column.fits_float32 for column in self.columns) else np.float64

    def _other_columns(self, waiting: Waiting) -> RowBatch:
        label, weight, values = self.label, self.weight, waiting.values
        return RowBatch(
            np.empty((waiting.n_rows, 0), np.float32),
            np.full(waiting.n_rows, np.nan) if label is None or self.label_fault else label.final(values[label.name]),
            weights=None if weight is None else weight.settled(values[weight.column.name]),
            ids=waiting.ids,
            groups=None if self.table.group is None else values[self.table.group],
            times=None if self.time is None else self.time.settled(values[self.time.column.name]),
        )

    def encoded(self, waiting: Waiting, keeps_zeros: bool = False) -> RowBatch:
        values = [column.final(waiting.values[column.name]) for column in self.columns]
        return replace(self._other_columns(waiting), rows=self.table.encoded(values, keeps_zeros))
