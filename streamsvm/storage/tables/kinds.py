"""Whether a column holds numbers, dates, times or categories."""

from collections.abc import Sequence
from contextlib import suppress

import numpy as np
import pyarrow as pa
from pyarrow import compute, types

from streamsvm.model.table import MISSING_AMOUNTS, Kind, TableColumn
from streamsvm.storage.tables.dates import BARE_TEXT, DAY_TEXT, TIME_TEXT, date_readings, is_time_format
from streamsvm.storage.tables.numerals import UNITS, floats, unit_of
from streamsvm.storage.tables.reading import TableBatch
from streamsvm.storage.tables.spelling import cleaned, is_interval, is_text

# What a person would take for each kind. Not all of it can be read, and the rest must not pass for categories.
_LOOKS: dict[Kind, str] = {
    "date": rf"{DAY_TEXT}([ T,_:].*)?",
    "time": TIME_TEXT,
    "number": rf"true|false|[-+−('{UNITS} ]*[.,]?\d[\d.,'_ ]*(e[-+]?\d+)?[-){UNITS} ]*",
}
_LEAST_BARE_DATE = 19_000_000
_SAMPLE = 1000


def kind_of(batch: TableBatch, given: TableColumn) -> Kind | None:
    """From the column's type, or else from most of its distinct values. None if it has no values."""
    column = batch.column(given.name)
    if column.null_count == len(column):
        return None
    if is_text(column) or getattr(column.type, "extension_name", "") == "pandas.period":
        if batch.is_untyped(given.name) and not (given.date_formats or given.missing) and _has_plain_numbers(column):
            return "number"
        present = cleaned(column, MISSING_AMOUNTS + given.missing).drop_null()
        may_be_numbers = batch.is_untyped(given.name) or bool(unit_of(present) and not types.is_dictionary(column.type))
        return kind_of_text(compute.unique(present)[:_SAMPLE], given.date_formats, may_be_numbers)
    if types.is_time(column.type):
        return "time"
    if types.is_timestamp(column.type) or types.is_date(column.type):
        return "date"
    if types.is_dictionary(column.type) or is_interval(column.type) or column.type in (pa.uuid(), pa.binary(16)):
        return "category"
    if types.is_primitive(column.type) or types.is_decimal(column.type):
        return "number"
    raise ValueError(
        f"{batch.place}: the column {given.name!r} is of the type {column.type}; leave it out with drop= (--drop)"
    )


def kind_of_text(distinct: pa.Array, formats: Sequence[str], may_be_numbers: bool = True) -> Kind | None:
    """A file that has types would have given numbers theirs, unless they have a unit."""
    if not len(distinct):
        return None
    for form in formats:
        kind: Kind = "time" if is_time_format(form) else "date"
        if 2 * _count_read(distinct, kind, [form]) >= len(distinct):
            return kind
    with_digits = distinct.filter(compute.match_substring_regex(distinct, r"\d"))
    is_bare = _count_like(with_digits, rf"({BARE_TEXT})(\d{{4}}|\d{{6}}|[T _]\d\d.*)?") == len(with_digits)
    if is_bare and 2 * len(with_digits) >= len(distinct) and _count_read(with_digits, "date", ()) == len(with_digits):
        return "date"
    for kind, pattern in _LOOKS.items():
        if 2 * _count_like(distinct, pattern) >= len(distinct):
            return "category" if kind == "number" and not may_be_numbers else kind
    return "category"


def _has_plain_numbers(column: pa.Array) -> bool:
    """A shortcut for tables of thousands of columns, since the patterns take milliseconds to compile."""
    with suppress(pa.ArrowException):
        return bool((np.abs(floats(column[:_SAMPLE])) < _LEAST_BARE_DATE).any())
    return False


def _count_like(distinct: pa.Array, pattern: str) -> int:
    return compute.match_substring_regex(distinct, f"(?i)^({pattern})$").true_count


def _count_read(distinct: pa.Array, kind: Kind, formats: Sequence[str]) -> int:
    readings, fitting = date_readings(distinct, kind, ("",), formats)
    return max(int(np.isfinite(one).sum()) for one in readings.values()) if len(fitting) == len(formats) else 0
