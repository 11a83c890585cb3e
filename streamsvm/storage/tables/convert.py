"""Tables into a dataset, in one reading. The columns' values wait in a queue until their encoding is known."""

import itertools
import re
import warnings
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa

from streamsvm.budget import release_freed
from streamsvm.model.table import ROLES, LabelKind, TableColumn, TableEncoding
from streamsvm.storage.datasets.batch_queue import RowBatch
from streamsvm.storage.datasets.builder import BatchTotals, DatasetBuilder
from streamsvm.storage.hdf5.texts import Texts
from streamsvm.storage.tables.amounts import Amounts, Unsettled, end_file
from streamsvm.storage.tables.batch_size import LIST_VALUE_BYTES, batch_bytes
from streamsvm.storage.tables.features import FeatureColumn, NewColumn, described, warn_of_fills
from streamsvm.storage.tables.growing import GrowingColumn
from streamsvm.storage.tables.lines import RowFinder
from streamsvm.storage.tables.options import Followed, Roles, TextForm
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
_FULL_SHARE = 0.6
_LEVELS_SHARE = 1 / 2  # of the budget
_NUMBER = re.compile(r"[-+]?[\d.,]+([eE][-+]?\d+)?")


@dataclass(frozen=True)
class _Waiting:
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


def needed_columns(roles: Roles, known: Followed | None) -> Callable[[str], bool]:
    if known is None:
        return lambda name: name not in roles.drop
    names = set(map(folded, (*known.table.names, *roles.named.values())))
    return lambda name: folded(name) in names


def add_tables(
    builder: DatasetBuilder, batches: Iterable[TableBatch], roles: Roles, form: TextForm, known: Followed | None
) -> None:
    batches = _read_ahead(iter(batches))
    if (first := next(batches, None)) is None:
        raise ValueError("the data frame has no rows")
    conversion = _Conversion(builder, first, roles, form, known)
    conversion.add(first)
    del first
    for batch in batches:
        conversion.add(batch)
    conversion.finish()
    pa.default_memory_pool().release_unused()
    release_freed()


def _read_ahead(batches: Iterator[_Result]) -> Iterator[_Result]:
    """The next batch is made while this one is used."""
    with ThreadPoolExecutor(1) as pool:
        coming = pool.submit(next, batches, None)
        while (batch := coming.result()) is not None:
            coming = pool.submit(next, batches, None)
            yield batch


class _Conversion:
    def __init__(
        self, builder: DatasetBuilder, first: TableBatch, roles: Roles, form: TextForm, known: Followed | None
    ) -> None:
        self.builder, self.form, self.known, self.first_place = builder, form, known, first.place
        first = first if known is None else with_names(first, known.table.names)
        is_appended = builder.earlier is not None
        self.roles = roles = _as_in_header(roles, first)
        for name in filter(None, dict(form.marks)):
            first.column(spelt_as(name, first.columns))
        self.columns: list[FeatureColumn]
        self.new: list[NewColumn] = []
        if known is None:
            self.table = TableEncoding((), **roles.named)
            blank = (TableColumn(name, "category", is_normalised=True) for name in _feature_names(first, roles, form))
            self.new = [NewColumn(described(one, form), form, roles) for one in blank]
            self.columns = [*self.new]
            self.table = replace(self.table, width=None if form.header else _width(first))
        else:
            self.table = _with_roles(known, first, roles, is_appended)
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
            self.label = LabelColumn(column, form, kind, builder.classes, is_new=known is None)
        if self.table.weight is not None:
            self.weight = Amounts(described(self.table.column_of_role(self.table.weight), form), form, bool(known))
        if self.table.time is not None:
            column = described(self.table.column_of_role(self.table.time), form)
            is_known = known is not None and known.table.time == column.name
            self.time = Amounts(column if is_known else time_column(first, column), form, is_known)
        self.label_fault: ValueError | None = None
        self.has_labels = label is not None and (known is None or _has_values(first, label))
        keeps_empty = not self.has_labels and (first.place == FRAME or (known is not None and not is_appended))
        self.finder = RowFinder(builder.left_out, builder.totals.n_rows, form.header, keeps_empty)
        self.queue, self.totals, self.has_unsettled = builder.new_queue(), BatchTotals(), False

    @property
    def amounts(self) -> dict[str, Amounts]:
        readers = [self.weight, self.time, *(one.amounts for one in (*self.columns, self.label) if one is not None)]
        return {one.column.name: one for one in readers if one is not None}

    def add(self, batch: TableBatch) -> None:
        """A missing list takes no room in a batch, but as much as any other among the features."""
        row_bytes = LIST_VALUE_BYTES * sum(one.lists.column.length for one in self.columns if one.lists)
        for piece in batch.pieces(row_bytes, batch_bytes(self.builder.budget, 1, 8)) if row_bytes else [batch]:
            self._add(piece)

    def _add(self, batch: TableBatch) -> None:
        batch = with_names(batch, self.names)
        if batch.rows[0] == 1:
            self._end_file()
            self._check_columns(batch)
        if not len((batch := self.finder.without_empty_lines_and_headers(batch)).rows):
            return
        readers: list[Any] = [self.weight, self.time, *self.columns, None if self.label_fault else self.label]
        readings = {one.column.name: found for one in readers if one and (found := one.read(batch)) is not None}
        numbers = [name for name, one in self.amounts.items() if one.column.kind == "number" and name in readings]
        batch, readings = self.finder.without_summaries(batch, readings, numbers)
        if not len(batch.rows):
            return
        values = {column.name: column.add(batch, readings.get(column.name)) for column in self.columns}
        while sum(levels.n_bytes for levels in self.counted) > _LEVELS_SHARE * self.builder.budget:
            max(self.counted, key=lambda levels: levels.n_bytes).drop_rarest()
        if self.time is not None:
            values[self.time.column.name] = times(batch, self.time, readings[self.time.column.name])
        if self.table.group is not None:
            values[self.table.group] = groups(batch, self.table.group)
        if self.weight is not None:
            values[self.weight.column.name] = weights(batch, self.weight, readings[self.weight.column.name])
        if self.label is not None:
            label, name = self.label, self.label.name
            self.has_labels = self.has_labels or _has_values(batch, name)
            values |= self._with_labels(lambda: {name: label.add(batch, readings.get(name))}) or {}
        waiting = _Waiting(len(batch.rows), values, None if self.table.id is None else ids(batch, self.table.id))
        self.queue.add(waiting)
        if waiting.is_settled:
            self._count(waiting)
        self.has_unsettled |= not waiting.is_settled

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

    def _end_file(self) -> None:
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
            lacks_label = self.known.table.label == str(table.width) and _width(batch) == table.width - 1
            if _width(batch) != table.width and not lacks_label:
                raise ValueError(
                    f"{batch.place} has {_width(batch)} columns, but training had {table.width}. Without a header, "
                    "only their positions name them; give it the same columns in the same order"
                )

    def _count(self, waiting: _Waiting) -> None:
        self.totals.add(self._other_columns(waiting))
        for column in self.columns:
            if column.amounts is not None:
                column.count(column.final(waiting.values[column.name]))

    def finish(self) -> None:
        self._end_file()
        self.finder.finish(self.first_place)
        if self.label is not None and self.label.amounts is not None:
            self._with_labels(self.label.amounts.finished)
        if self.label is not None and self.label_fault is not None:
            if self.has_labels:
                cause = re.split(r"; |\. [A-Z]", str(self.label_fault))[0]
                warnings.warn(f"the predictions are not scored, because of {cause}", stacklevel=5)
            self.label, self.table = None, replace(self.table, label=None)
        settled = {name: one.finished() for name, one in self.amounts.items()}
        for waiting in self.queue if self.has_unsettled else ():
            if not waiting.is_settled:
                self._count(waiting)
        self._describe(settled)
        self._write()
        warn_of_fills(self.columns, self.known is not None)

    def _describe(self, settled: dict[str, TableColumn]) -> None:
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
        self.builder.describe(self.table)

    def _other_columns(self, waiting: _Waiting) -> RowBatch:
        label, weight, values = self.label, self.weight, waiting.values
        return RowBatch(
            np.empty((waiting.n_rows, 0), np.float32),
            np.full(waiting.n_rows, np.nan) if label is None or self.label_fault else label.final(values[label.name]),
            weights=None if weight is None else weight.settled(values[weight.column.name]),
            ids=waiting.ids,
            groups=None if self.table.group is None else values[self.table.group],
            times=None if self.time is None else self.time.settled(values[self.time.column.name]),
        )

    def _encoded(self, waiting: _Waiting, keeps_zeros: bool) -> RowBatch:
        values = [column.final(waiting.values[column.name]) for column in self.columns]
        return replace(self._other_columns(waiting), rows=self.table.encoded(values, keeps_zeros))

    def _write(self) -> None:
        """If few entries are 0, all are stored. The file's size is then known, and the features need not wait again."""
        builder, table = self.builder, self.table
        sample = self._encoded(next(iter(self.queue)), False).rows
        is_full = (sample != 0).sum() > _FULL_SHARE * table.entries * sample.shape[0]
        is_full = is_full and not (table.is_sparse and table.has_lists)
        if builder.layout == "auto" and builder.earlier is None and is_full and not self.label_fault:
            builder.totals, builder.layout = self.totals, "sparse" if table.is_sparse else "dense"
            batches = _read_ahead(self._encoded(waiting, True) for waiting in self.queue.drain())
            dtype = np.float32 if all(column.fits_float32 for column in self.columns) else np.float64
            builder.add_later(batches, table.starts[-1], table.entries * self.totals.n_rows, dtype)
        else:
            for waiting in self.queue.drain():
                builder.add(self._encoded(waiting, False))


def _width(batch: TableBatch) -> int:
    return len(batch.columns.keys() - batch.untyped)


def _has_values(batch: TableBatch, name: str) -> bool:
    return batch.column(name).null_count < len(batch.rows)


def _as_in_header(roles: Roles, first: TableBatch) -> Roles:
    def spelt(name: str | None) -> Any:
        return name if name is None or name in first.columns else spelt_as(name, first.columns)

    drop, categorical = (tuple(map(spelt, names)) for names in (roles.drop, roles.categorical))
    named = {role: spelt(name) for role, name in roles.named.items()}
    return replace(roles, **named, drop=drop, categorical=categorical)


def _with_roles(followed: Followed, first: TableBatch, roles: Roles, is_appended: bool) -> TableEncoding:
    known = followed.table
    if changed := [one.name for one in known.columns if one.name in roles.drop] + [
        one.name for one in known.columns if one.name in roles.categorical and one.kind != "category"
    ]:
        raise ValueError(
            f"the column {changed[0]!r} keeps the encoding that it was given; drop or categorical cannot apply"
        )
    names: dict[str, Any] = {}
    for role in ROLES:
        stated, stored = getattr(roles, role), getattr(known, role)
        if any(column.name == stated for column in known.columns):
            raise ValueError(
                f"the column {stated!r} is a feature in the encoding that is followed, so it cannot be the {role} too; "
                "convert the table without like= (--like)"
            )
        is_free = stored not in (*roles.drop, *roles.named.values()) or _is_shared(role, stored, roles)
        names[role] = stated or (stored if stored in first.columns and is_free else None)
        if is_appended and role in ("weight", "group", "time") and stored is not None and names[role] is None:
            raise ValueError(
                f"{first.place} has no column {stored!r}, which has the {role}s of the rows already there; "
                f"add it, or name another in {role}= (--{role})"
            )
        if role in ("group", "time") and stored is not None and names[role] is None and is_free:
            lack = f"{first.place} has no column {stored!r}, the {role} of the encoding that is followed"
            if followed.grows:
                raise ValueError(
                    f"{lack}; add it, name another in {role}= (--{role}), or do without by --drop {stored}"
                )
            if known.label in first.columns:
                warnings.warn(f"{lack}, so a validation on these rows cannot honour it", stacklevel=2)
        if is_appended and role in ("group", "time") and stored is None and stated is not None:
            raise ValueError(f"the rows already there have no {role}; convert all the tables again with --{role}")
    return replace(known, **names)


def _is_shared(role: str, name: str | None, roles: Roles) -> bool:
    """Whether the column is both the id and the group or the time."""
    return name in (roles.group, roles.time) if role == "id" else role in ("group", "time") and name == roles.id


def _feature_names(first: TableBatch, roles: Roles, form: TextForm) -> list[str]:
    for name in roles.categorical:
        first.column(name)
    named = set(roles.named.values())
    numeric = [name for name in first.columns if _NUMBER.fullmatch(name)]
    is_doubtful = numeric and named <= set(numeric)
    if first.is_text and form.header and is_doubtful and numeric != list(map(str, range(len(numeric)))):
        raise ValueError(
            f"{first.place}: the first line has the number {numeric[0]}, so it seems to be no header. Add one, or give "
            "header=False (--no-header), which names the columns 1, 2 and so on"
        )
    if lacking := [name for name in roles.drop if name not in first.columns]:
        warnings.warn(f"{first.place} has no column {lacking[0]!r} to drop", stacklevel=6)
    spare = first.spare - {*roles.categorical}
    for name in sorted(spare - {*named, *roles.drop}):
        if _has_values(first, name):
            message = (
                f"{first.place}: the column {name!r} is left out, since it is an index or without a name, "
                "and such a one usually numbers the rows"
            )
            warnings.warn(message, stacklevel=6)
    return [name for name in first.columns if name not in named and name not in roles.drop and name not in spare]
