"""Numbers, typed or written with either decimal mark."""

import re
from collections.abc import Collection
from contextlib import suppress

import numpy as np
import pyarrow as pa
from pyarrow import compute, types

from streamsvm.storage.tables.spelling import characters, cleaned, is_text, narrowed, plain, rewritten, texts

# A column's values under each convention that its text may follow: a decimal mark, or an order of day and month.
# NaN is a missing value, and infinity one that the convention cannot read.
Readings = dict[str, np.ndarray]
ONLY = ""  # the key of a reading that needs no convention
OTHER_MARK = {".": ",", ",": "."}
_NEGATIVES = (("^−", "-"), (r"^\((\d.*)\)$|^(\d.*)-$", r"-\1\2"))  # as typeset, and as in accounts
_FLOAT = r"(?i)^[-+]?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|nan)$"
_FRACTION = re.compile(r"(?![-+]?[1-9]\d?\d?[.,]\d{3}$)[-+]?\d+([.,])\d+")  # whose mark cannot separate thousands
_TRIAL_ROWS = 16
UNITS = "$€£¥₹%"


def floats(column: pa.Array) -> np.ndarray:
    return column.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)


def unread(column: pa.Array) -> np.ndarray:
    return np.where(column.is_null().to_numpy(zero_copy_only=False), np.nan, np.inf)


def number_readings(column: pa.Array, missing: tuple[str, ...], decimals: Collection[str]) -> Readings:
    """`decimals` are the marks that are still in question."""
    if not is_text(column):
        return {ONLY: _typed(plain(column))}
    text = characters(column := narrowed(texts(column)))
    held = {mark for mark in OTHER_MARK if mark.encode() in text}
    if not held:
        return {ONLY: _read(column, ".", held, missing)}
    if len(decimals) > 1:  # a few rows usually rule one out, which spares a slow reading of all of them
        shown = {found[1] for one in column[:_TRIAL_ROWS].to_pylist() if (found := _FRACTION.fullmatch(one or ""))}
        decimals = sorted(shown) or decimals
    return {mark: _read(column, mark, held, missing) for mark in decimals}


def unit_of(column: pa.Array) -> str:
    """A sign of currency beside some number, or % beside most. Empty if there is none."""
    text = characters(column)
    for unit in (one for one in UNITS if one.encode()[-1] in text):
        column = narrowed(column)
        n_signed = compute.not_equal(without_unit(column, unit), column).true_count
        if n_signed > (unit == "%") * compute.match_substring_regex(column, r"\d").true_count / 2:
            return unit
    return ""


def without_unit(column: pa.Array, unit: str) -> pa.Array:
    return rewritten(column, [(rf"^([-+−( ]*)[{unit}] *([-+−(]?[\d.])|(\d) *[{unit}]([-) ]*)$", r"\1\2\3\4")])


def _typed(column: pa.Array) -> np.ndarray:
    if types.is_duration(column.type):
        return floats(column.cast(pa.duration("us"), safe=False).cast(pa.int64())) / 1e6
    with suppress(pa.ArrowException):
        return floats(column)
    return unread(column)


def _read(column: pa.Array, decimal: str, held: set[str], missing: tuple[str, ...]) -> np.ndarray:
    """`held` are the marks that occur in the column."""
    if (other := OTHER_MARK[decimal]) not in held:
        pointed = column if decimal == "." else compute.replace_substring(column, ",", ".")
        with suppress(pa.ArrowInvalid):
            floats(pointed[:_TRIAL_ROWS])  # a cast that fails is slow
            return floats(pointed)
        with suppress(pa.ArrowInvalid):
            return floats(cleaned(pointed, missing))
    elif compute.match_substring_regex(column, rf"^-?[1-9]\d?\d?([{other}]\d{{3}})*$").false_count == 0:
        return floats(compute.replace_substring(column, other, ""))
    column, gap = rewritten(cleaned(column, missing), _NEGATIVES), f"[{other}' ]"
    grouped = rf"^[-+]?[1-9](\d?\d?({gap}\d{{3}})+|\d?({gap}\d\d)+{gap}\d{{3}})([{decimal}]\d*)?$"  # or as in India
    column = compute.if_else(
        compute.match_substring_regex(column, grouped),
        rewritten(column, [(gap, "")]),
        compute.replace_substring(column, other, "!"),
    )
    column = rewritten(compute.replace_substring(column, ",", "."), [("(?i)^true$", "1"), ("(?i)^false$", "0")])
    return floats(compute.if_else(compute.match_substring_regex(column, _FLOAT), column, "inf"))
