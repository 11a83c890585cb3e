"""A column of Arrow, typed or text, as numbers, days or text. A value that does not fit is an error that names it."""

from collections.abc import Callable
from contextlib import suppress

import numpy as np
import pyarrow as pa
from pyarrow import compute, types

from streamsvm.model.table import MISSING, MISSING_WORDS, Kind
from streamsvm.storage.tables.options import TextForm
from streamsvm.storage.tables.reading import TableBatch

_MISSING, _BOOLEANS = pa.array(MISSING_WORDS), pa.array(["true", "false"])
_MICROSECONDS_A_DAY = 86_400e6
_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
# What a person would take for each kind. Not all of it can be read, and the rest must not pass for categories.
_LOOKS: dict[Kind, str] = {
    "date": rf"(\d{{1,4}}[-/.]\d\d?[-/.]\d{{1,4}}|\d\d?[- ]{_MONTH}[- ]\d+|{_MONTH} \d\d?,? \d+)([ T,].*)?",
    "time": r"\d\d?:\d\d(:\d\d(\.\d+)?)?( ?[ap]m)?",
    "number": r"true|false|[-+−('$€£ ]*[.,]?\d[\d.,'’_ \x{a0}\x{202f}]*(e[-+]?\d+)?[-%)$€£ \x{a0}]*",
}
_ADVICE = {
    "number": 'is not a finite number. Correct it; for decimal commas give decimal="," (--decimal ,), and save numbers '
    "without units or separators of thousands",
    "date": "is not a date like 2024-01-31 or 2024-01-31 14:30:00. Give its form in date_format= (--date-format), "
    'such as "%d/%m/%Y"',
    "time": 'is not a time like 14:30 or 14:30:59. Give its form in date_format= (--date-format), such as "%I:%M %p"',
}


def kind_of(batch: TableBatch, name: str, form: TextForm) -> Kind | None:
    """From the column's type, or else from most of its distinct values. None if it has no values."""
    column = batch.column(name)
    if column.null_count == len(column):
        return None
    if types.is_dictionary(column.type) and not _is_text(column.type.value_type):
        return "category"
    if _is_text(getattr(column.type, "value_type", column.type)) and not types.is_nested(column.type):
        kind = kind_of_text(compute.unique(_cleaned(column)).drop_null()[:1000], form)
        return "category" if kind == "number" and not batch.is_text else kind
    if types.is_time(column.type):
        return "time"
    if types.is_timestamp(column.type) or types.is_date(column.type):
        return "date"
    if types.is_primitive(column.type) or types.is_decimal(column.type):
        return "number"
    raise ValueError(
        f"{batch.place}: the column {name!r} is of the type {column.type}; leave it out with drop= (--drop)"
    )


def kind_of_text(distinct: pa.Array, form: TextForm) -> Kind | None:
    if not len(distinct):
        return None
    if form.date_format:  # strptime needs no leading zeros, and so would take many a number for a date
        again = compute.strftime(compute.strptime(distinct, form.date_format, "s", True), form.date_format)
        is_date = compute.or_(compute.equal(again, distinct), compute.invert(compute.ascii_is_decimal(distinct)))
        if 2 * is_date.true_count >= len(distinct):
            return "date"
    for kind, pattern in _LOOKS.items():
        if 2 * compute.match_substring_regex(distinct, f"(?i)^({pattern})$").true_count >= len(distinct):
            return kind
    return "category"


def numbers(batch: TableBatch, name: str, kind: Kind, form: TextForm) -> np.ndarray:
    """In float64, with NaN for a missing value. Dates and times are in days."""
    column, convert = batch.column(name), {"number": _numbers, "date": _days, "time": _times}[kind]
    try:
        return convert(column, form)
    except (pa.ArrowException, ValueError):
        at = _first_failure(lambda piece: convert(piece, form), column)
    raise ValueError(
        f"{batch.where(at, name)}: {str(column[at])[:60]!r} {_ADVICE[kind]}; "
        "or if the column has categories, name it in categorical= (--categorical)"
    )


def categories(batch: TableBatch, name: str, as_written: bool = False) -> tuple[list[str], np.ndarray]:
    """The distinct values as text, which may repeat once they are trimmed, and each row's position among them."""
    column = batch.column(name)
    if types.is_dictionary(column.type) and len(column.dictionary) < len(column) and not column.null_count:
        column = column.indices.dictionary_encode(), column.dictionary  # only the entries that are in use
        places, distinct = column[0].indices, column[1].take(column[0].dictionary)
    else:
        column = compute.dictionary_encode(texts(column), "encode")
        places, distinct = column.indices, column.dictionary
    distinct = texts(distinct) if as_written else _in_one_spelling(_cleaned(distinct))
    return distinct.fill_null(MISSING).to_pylist(), places.to_numpy()


def _in_one_spelling(distinct: pa.Array) -> pa.Array:
    """pandas writes 1.0 for 1 in a column with gaps, and each program has its own case for true and false."""
    distinct = compute.replace_substring_regex(distinct, r"^(-?\d+)\.0$", r"\1", max_replacements=1)
    return compute.if_else(compute.is_in(lower := compute.ascii_lower(distinct), _BOOLEANS), lower, distinct)


def texts(column: pa.Array) -> pa.Array:
    if types.is_floating(column.type):
        with suppress(pa.ArrowInvalid):  # unless some have fractions
            column = column.cast(pa.int64())
    return column.cast(pa.string())


def _is_text(kind: pa.DataType) -> bool:
    return types.is_string(kind) or types.is_large_string(kind) or types.is_string_view(kind)


def _cleaned(column: pa.Array) -> pa.Array:
    trimmed = compute.utf8_trim_whitespace(texts(column))
    return compute.if_else(compute.is_in(trimmed, _MISSING), None, trimmed)


def _numbers(column: pa.Array, form: TextForm) -> np.ndarray:
    column = column.dictionary_decode() if types.is_dictionary(column.type) else column
    if types.is_duration(column.type):
        return _floats(column.cast(pa.duration("us"), safe=False).cast(pa.int64())) / 1e6
    if not _is_text(column.type):
        return _floats(column)
    if form.decimal == ",":
        column = compute.replace_substring(compute.replace_substring(texts(column), ".", "!"), ",", ".")
    with suppress(pa.ArrowException):
        return _floats(column)
    column = _cleaned(column)
    with suppress(pa.ArrowException):
        return _floats(column)
    return _floats(column.cast(pa.bool_()))


def _floats(column: pa.Array) -> np.ndarray:
    values = column.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
    if np.isinf(values).any():
        raise ValueError
    return values


def _days(column: pa.Array, form: TextForm) -> np.ndarray:
    """A time with a zone counts in UTC, and one without as it is written."""
    if types.is_timestamp(column.type) or types.is_date(column.type):
        return _in_days(column.cast(pa.timestamp("us", getattr(column.type, "tz", None)), safe=False))
    with suppress(pa.ArrowException):
        if form.date_format is None:
            return _in_days(texts(column).cast(pa.timestamp("us")))
    column, stated = _cleaned(column), None
    if form.date_format is not None:
        stated = compute.strptime(column, form.date_format, "us", error_is_null=True)
        column = compute.if_else(stated.is_valid(), None, column)
    for pattern, replacement in (
        (r"^(\d{4})/(\d\d)/", r"\1-\2-"),
        (r"^(.{10})$", r"\1 00"),
        (r"(\.\d{6})\d+", r"\1"),
        (r"^(.{11}[\d:.]+)( ?UTC)?$", r"\1Z"),
    ):
        column = compute.replace_substring_regex(column, pattern, replacement, max_replacements=1)
    days = _in_days(column.cast(pa.timestamp("us", "UTC")))
    return days if stated is None else np.where(np.isnan(days), _in_days(stated), days)


def _times(column: pa.Array, form: TextForm) -> np.ndarray:
    padded = compute.replace_substring_regex(_cleaned(column), r"^(\d:)", r"0\1", max_replacements=1)
    return _days(compute.binary_join_element_wise("1970-01-01", padded, " "), TextForm())


def _in_days(stamps: pa.Array) -> np.ndarray:
    return _floats(stamps.cast(pa.int64())) / _MICROSECONDS_A_DAY


def _first_failure(convert: Callable[[pa.Array], object], column: pa.Array) -> int:
    """Arrow does not say which value it could not convert, so bisection finds it."""
    good, bad = 0, len(column)
    while bad - good > 1:
        try:
            convert(column[: (middle := (good + bad) // 2)])
            good = middle
        except (pa.ArrowException, ValueError):
            bad = middle
    return good
