"""Dates and times as days since 1970 or since midnight. One with a zone counts in UTC, and one without as written."""

import re
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime, timedelta

import numpy as np
import pyarrow as pa
from pyarrow import compute, types

from streamsvm.model.table import LOOKALIKES, Kind
from streamsvm.storage.tables.numerals import ONLY, Readings, floats, unread
from streamsvm.storage.tables.spelling import cleaned, distinct_values, plain, rewritten, texts

_DAY = 86_400e6  # in microseconds, in which this module counts
_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)(?:uary|ruary|ch|il|y|ust|tember|ober|ember|e|t)?\.?"
_WEEKDAY, _NTH = r"(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? ", r"(?:st|nd|rd|th)?"
# What a person takes for a day. Not all of it can be read, and the rest must not pass for categories.
DAY_TEXT = (
    rf"(?:{_WEEKDAY})?(?:\d{{1,4}}[-/.] ?\d\d?[-/.] ?\d{{1,4}}|\d{{1,4}}{_NTH}[-/. ]*{_MONTH}[-/, ]*\d+"
    rf"|{_MONTH}[-/ ]+\d\d?{_NTH}[-/, ]+\d+)"
)
# Months, and days without separators. Much else looks like them, so they are dates only if all can be read.
_CENTURY = r"(?:19|20)\d\d"
BARE_TEXT = (
    rf"{_MONTH}(?:-\d\d|[-/ ]?{_CENTURY})|{_CENTURY}(?:[-/]\d\d|m\d\d?|[- ]{_MONTH})|\d\d?[-/]{_CENTURY}"
    rf"|(?:{_CENTURY}|9999)\d{{4}}"
)
TIME_TEXT = r"\d\d?(:\d\d(:\d\d([.,]\d+)?)?( ?[ap]\.?m\.?)?| [ap]m)"
_AS_WORDS = (
    (f"^{_WEEKDAY}", ""),
    (rf"(\d){_NTH}", r"\1"),
    (_MONTH, r" \1 "),
    (r"^(\d{4})(\d\d)(\d\d)$", r"\1 \2 \3"),
    (r"^(\d{4})m", r"\1 "),
    ("[-/., ]+", " "),
    ("^ | $", ""),
    (r"\b(\d)\b", r"0\1"),
)
_PLAIN_FORMS = ("%Y %m %d", "%Y %b %d", "%d %b %Y", "%d %b %y", "%b %d %Y", "%b %d %y", "%b %Y", "%b %y", "%Y %b")
_MONTH_FORMS = ("%Y %m", "%m %Y")
ORDERS = {"dmy": ("%d %m %Y", "%d %m %y"), "mdy": ("%m %d %Y", "%m %d %y"), "ymd": ("%y %m %d",)}
_WITH_COLONS = (
    (r"^(\d{8})[t _]?(\d\d)(\d\d)(\d\d)", r"\1 \2:\3:\4"),
    (r"^(\d{8})[t _]?(\d\d)(\d\d)", r"\1 \2:\3"),
    (r"(^\d{4}[-/]\d\d[-/]\d\d[ t]\d\d?)($|[-+z ])|( \d\d?)( ?[ap]m)$", r"\1\3:00\2\4"),
)
_STAMP = (
    r"^(?P<day>.*?)(?:(?:,? +(?:at )?|[t_:])(?P<hour>\d\d?):(?P<minute>[0-5]\d)"
    r"(?::(?P<second>[0-5]\d)(?:[.,](?P<fraction>\d{1,6})\d*)?)? ?(?:(?P<half>[ap])\.?m\.?)? ?(?:z|utc|gmt)?"
    r"(?:(?P<sign>[-+])(?P<hours>[01]\d|2[0-3]):?(?P<minutes>[0-5]\d)?)?(?: utc)?)?$"
)
_SHORT_FORMS = {"%F": "%Y-%m-%d", "%D": "%m/%d/%y", "%T": "%H:%M:%S", "%R": "%H:%M", "%r": "%I:%M:%S %p"}
_SHORT_FORMS |= {"%e": "%d", "%h": "%b", "%k": "%H", "%l": "%I"}
_MOST_FAILURES = 200  # in a row; a format that fails so often is another column's


def date_readings(
    column: pa.Array, kind: Kind, missing: tuple[str, ...], formats: Sequence[str]
) -> tuple[Readings, list[str]]:
    """Also returns those of the user's `formats` that fit some value."""
    column = plain(column)
    if kind == "date" and (types.is_timestamp(column.type) or types.is_date(column.type)):
        return {ONLY: _microseconds(column, getattr(column.type, "tz", None)) / _DAY}, []
    if kind == "date" and not formats and (stamps := _iso(texts(column))) is not None:
        return {ONLY: stamps / _DAY}, []
    distinct, places = distinct_values(cleaned(column, missing))
    stated = {form: _stated(distinct, form) for form in formats if kind == "date" or is_time_format(form)}
    stated = {form: found for form, found in stated.items() if np.isfinite(found).any()}
    if kind == "time":
        stated = {form: np.mod(found, _DAY, out=found, where=np.isfinite(found)) for form, found in stated.items()}
        distinct = compute.binary_join_element_wise("1970-01-01", distinct, " ")
    if len(stated) == 1 and not np.isinf(found := next(iter(stated.values()))).any():
        return {order_of(*stated): found[places] / _DAY}, list(stated)
    readings = _unstated(distinct)
    if ONLY in readings and any(map(order_of, stated)):
        readings = dict.fromkeys(ORDERS, readings[ONLY])
    for form, found in reversed(stated.items()):
        fitting = [order for order in readings if order_of(form) in (order, ONLY)]
        readings |= {order: _either(found, readings[order]) for order in fitting}
    return {order: found[places] / _DAY for order, found in readings.items()}, list(stated)


def is_time_format(form: str) -> bool:
    return not re.search("%[YyGmbBhdejFDcxs]", form)


def order_of(form: str) -> str:
    """That of a format's day, month and year, if a date of its form could be read in another."""
    letters = "".join(re.findall("%([dmyY])", _in_full(form)))
    return letters.lower() if letters.lower() in ORDERS and letters[0] != "Y" else ONLY


def _in_full(form: str) -> str:
    return re.sub("%.", lambda found: _SHORT_FORMS.get(found[0], found[0]), form.translate(str.maketrans(LOOKALIKES)))


def _either(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return np.where(np.isinf(first), second, first)


def _microseconds(column: pa.Array, zone: str | None = None) -> np.ndarray:
    return floats(column.cast(pa.timestamp("us", zone), safe=False).cast(pa.int64()))


def _iso(column: pa.Array) -> np.ndarray | None:
    """The quick way, if all the values are in ISO's usual form, and all or none have a zone."""
    for zone in (None, "UTC"):
        with suppress(pa.ArrowInvalid):
            _microseconds(column[:16], zone)  # a cast that fails is slow
            return _microseconds(column, zone)
    return None


def _checked(column: pa.Array, form: str) -> np.ndarray:
    """Arrow's `strptime` takes 31 February and the year 24, so only what it writes back unchanged counts as read."""
    stamps = compute.strptime(column, form, "s", error_is_null=True)
    if stamps.null_count == len(stamps):
        return unread(column)
    is_same = compute.equal(compute.ascii_lower(compute.strftime(stamps, form)), compute.ascii_lower(column))
    return np.where(is_same.fill_null(False).to_numpy(zero_copy_only=False), _microseconds(stamps), unread(column))


def _stated(distinct: pa.Array, form: str) -> np.ndarray:
    """Python's `strptime` is strict but slow, so it gets what Arrow's leaves."""
    form, weekday, failures = _in_full(form), "", 0
    is_simple = not re.search("%[^YymdHMSbBIp]", form)
    found = _checked(distinct, form) if is_simple else unread(distinct)
    if re.search("%[UWV]", form) and not re.search("%[aAuw]", form):  # a week is ignored without a day in it
        form, weekday = f"{form} %w", " 0" if "%U" in form else " 1"
    for at in np.flatnonzero(np.isinf(found)):
        text, failures = distinct[at].as_py(), failures + 1
        with suppress(ValueError, re.error):
            if not (is_simple and text.isdecimal()):  # without leading zeros, many a number would be a date
                moment = datetime.strptime(text + weekday, form)
                since = moment.replace(tzinfo=moment.tzinfo or UTC) - datetime.fromtimestamp(0, UTC)
                found[at], failures = since // timedelta(microseconds=1), 0
        if failures > _MOST_FAILURES:
            break
    return found


def _unstated(distinct: pa.Array) -> Readings:
    """Few days differ even where most moments do, so the day and the time of day are read apart."""
    if (stamps := _iso(distinct)) is not None:
        return {ONLY: stamps}
    parts = compute.extract_regex(rewritten(compute.ascii_lower(distinct), _WITH_COLONS), _STAMP)
    days, places = distinct_values(compute.struct_field(parts, "day"))
    words = rewritten(days, _AS_WORDS)
    is_day = compute.match_substring_regex(days, f"^({DAY_TEXT}|{BARE_TEXT})$")
    is_version = compute.match_substring_regex(days, r"^\d\d?\D\d\d?\D\d$")  # no year has one digit
    words = compute.if_else(compute.and_not(is_day, is_version), words, "?")
    clock = _clock(parts)

    def first_fit(forms: Sequence[str], found: np.ndarray) -> np.ndarray:
        for form in forms:
            found = _either(found, _checked(words, form)) if np.isinf(found).any() else found
        return found

    def moments(found: np.ndarray) -> np.ndarray:
        return np.where(np.isnan(total := found[places] + clock), unread(distinct), total)

    if not np.isinf(found := first_fit(_PLAIN_FORMS + _MONTH_FORMS, unread(words))).any():
        return {ONLY: moments(found)}
    return {order: moments(first_fit(forms, found)) for order, forms in ORDERS.items()}


def _clock(parts: pa.StructArray) -> np.ndarray:
    """The time since the day's midnight in UTC, from the fields of `_STAMP`."""

    def number(name: str) -> np.ndarray:
        digits = compute.struct_field(parts, name)
        return floats(compute.utf8_rpad(digits, 6, "0") if name == "fraction" else compute.utf8_lpad(digits, 1, "0"))

    def has(name: str, text: str) -> np.ndarray:
        return floats(compute.equal(compute.struct_field(parts, name), text)) == 1

    hour, has_half = number("hour"), ~has("half", "")
    hour = np.where(has_half, hour % 12 + 12 * has("half", "p"), hour) + np.where(
        hour > np.where(has_half, 12, 23), np.inf, 0
    )
    zone = np.where(has("sign", "-"), -1, 1) * (60 * number("hours") + number("minutes"))
    return (60 * (60 * hour + number("minute") - zone) + number("second")) * 1e6 + number("fraction")
