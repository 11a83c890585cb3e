"""A column of Arrow as text: its ids, its labels and its categories."""

import re
from collections.abc import Sequence
from contextlib import suppress
from decimal import Decimal
from functools import lru_cache
from unicodedata import normalize
from uuid import UUID

import numpy as np
import pyarrow as pa
from pyarrow import compute, types

from streamsvm.model.table import LOOKALIKES, MISSING
from streamsvm.storage.hdf5.texts import Texts

_BOOLEANS = pa.array(["true", "false"])
_TINY = re.compile(r"-?\d(\.\d+)?e-\d\d")  # as Python writes a small float
_LONGEST_SINGLE = 13  # characters, of a float32 with its sign, point and leading zeros
# The zeros that a type adds to a number, a moment or the ends of an interval, and the ways to say UTC.
_PLAINER = (
    (r"^(-?\d+)\.0+$", r"\1"),
    (r"^(\d{4}-\d\d-\d\d)[ T](\d\d:[\d:.]+)(Z|\+00:?00)?$", r"\1 \2"),
    (r"(\d\d:\d\d:\d\d)(?:(\.\d*[1-9])0*|\.0+)$", r"\1\2"),
    (r"^(\d{4}-\d\d-\d\d) 00:00:00$", r"\1"),
    (r"^([(\[]-?\d+)\.0(, \S+[)\]])$", r"\1\2"),
    (r"^([(\[]\S+, -?\d+)\.0([)\]])$", r"\1\2"),
)


def is_text(column: pa.Array) -> bool:
    return is_string(column.type.value_type if types.is_dictionary(column.type) else column.type)


def is_string(kind: pa.DataType) -> bool:
    return types.is_string(kind) or types.is_large_string(kind)


def is_list(kind: pa.DataType) -> bool:
    return types.is_list(kind) or types.is_large_list(kind) or types.is_fixed_size_list(kind)


def is_interval(kind: pa.DataType) -> bool:
    """As `pandas.cut` makes them."""
    kind = kind.storage_type if isinstance(kind, pa.BaseExtensionType) else kind
    return types.is_struct(kind) and [field.name for field in kind] == ["left", "right"]


def plain(column: pa.Array) -> pa.Array:
    """The values themselves, and not their positions in a dictionary."""
    return column.dictionary.take(column.indices) if types.is_dictionary(column.type) else column


def characters(column: pa.Array) -> bytes:
    """All the text of a column of the type string, end to end."""
    _, offsets, text = column.buffers()
    ends = np.frombuffer(offsets, np.int32)[[column.offset, column.offset + len(column)]]
    return b"" if text is None else text[ends[0] : ends[1]].to_pybytes()


def packed(column: pa.Array) -> Texts:
    """A column of the type string that has no nulls."""
    return Texts(compute.binary_length(column).to_numpy(), np.frombuffer(characters(column), np.uint8))


def texts(column: pa.Array) -> pa.Array:
    if types.is_dictionary(column.type):
        return texts(column.dictionary).take(column.indices)
    if is_interval(column.type):
        return _intervals(column)
    if isinstance(column.type, pa.BaseExtensionType):
        if column.type.extension_name == "pandas.period":
            return compute.if_else(column.is_null(), None, pa.array(map(str, column.to_pandas()), pa.string()))
        column = column.storage
    if column.type == pa.binary(16):
        return pa.array([one and str(UUID(bytes=one)) for one in column.to_pylist()], pa.string())
    if types.is_floating(column.type):
        with suppress(pa.ArrowInvalid):  # unless some have fractions
            column = column.cast(pa.int64())
    try:
        return column.cast(pa.string())
    except pa.ArrowInvalid:  # bytes that are no text
        return pa.array([None if one is None else one.hex() for one in column.to_pylist()], pa.string())


def _intervals(column: pa.Array) -> pa.Array:
    """As pandas writes them in a CSV file."""
    closed, ends = "right", column
    if isinstance(column.type, pa.BaseExtensionType):
        closed, ends = column.type.closed, column.storage
    form = "(["[closed in ("left", "both")] + "{left}, {right}" + ")]"[closed in ("right", "both")]
    return pa.array([one and form.format(**one) for one in ends.to_pylist()], pa.string())


def _without_lookalikes(column: pa.Array) -> pa.Array:
    if (text := characters(column)).isascii() and b"\0" not in text:
        return column
    for odd in (one for one in LOOKALIKES if one.encode() in text):
        column = compute.replace_substring(column, odd, LOOKALIKES[odd])
    return column


def narrowed(column: pa.Array) -> pa.Array:
    """Without `LOOKALIKES`, and with plain digits and signs for the full-width ones of East Asian keyboards."""
    if b"\xef" not in characters(column := _without_lookalikes(column)):  # their first byte
        return column
    is_wide = compute.match_substring_regex(column, "[０-９]")
    return compute.if_else(is_wide, compute.utf8_normalize(column, "NFKC"), column)


def cleaned(column: pa.Array, marks: tuple[str, ...]) -> pa.Array:
    """Text without the spaces around it, and null for the `marks` of a missing value."""
    trimmed = compute.utf8_trim_whitespace(narrowed(texts(column)))
    return compute.if_else(compute.is_in(trimmed, _as_array(marks)), None, trimmed)


@lru_cache(16)
def _as_array(marks: tuple[str, ...]) -> pa.Array:
    return pa.array(marks)


def rewritten(column: pa.Array, rules: Sequence[tuple[str, str]]) -> pa.Array:
    for pattern, replacement in rules:
        column = compute.replace_substring_regex(column, pattern, replacement)
    return column


def distinct_values(column: pa.Array) -> tuple[pa.Array, np.ndarray]:
    """The values that occur, null among them, and each row's position among those."""
    if types.is_dictionary(column.type):
        used = compute.dictionary_encode(column.indices, "encode")
        return column.dictionary.take(used.dictionary), used.indices.to_numpy()
    is_hashable = types.is_primitive(column.type) or types.is_decimal(column.type)
    column = compute.dictionary_encode(
        column if is_hashable and column.null_count < len(column) else texts(column), "encode"
    )
    return column.dictionary, column.indices.to_numpy()


def as_written(distinct: pa.Array, is_normalised: bool) -> list[str]:
    """If `is_normalised`, one value has one spelling, whatever its type and however Unicode composes its accents."""
    if not is_normalised:
        return texts(distinct).fill_null(MISSING).to_pylist()
    words = texts(distinct) if is_text(distinct) else rewritten(_typed_texts(distinct), _PLAINER)
    return [normalize("NFC", word) for word in words.fill_null(MISSING).to_pylist()]


def as_categories(distinct: pa.Array, is_normalised: bool) -> list[str]:
    """pandas writes 1.0 for 1 in a column with gaps, and each program has its own case for true and false."""
    words = pa.array(as_written(distinct, is_normalised), pa.string())
    words = compute.utf8_trim_whitespace(_without_lookalikes(words) if is_normalised else words)
    if re.search(rb"[.:]\d", characters(words)):  # the patterns are slow to compile, and most words need none
        words = rewritten(words, _PLAINER if is_normalised else [(r"^(-?\d+)\.0$", r"\1")])
    words = compute.if_else(compute.is_in(lower := compute.ascii_lower(words), _BOOLEANS), lower, words).to_pylist()
    return [f"{Decimal(word):f}" if is_normalised and _TINY.fullmatch(word) else word for word in words]


def _typed_texts(distinct: pa.Array) -> pa.Array:
    kind = distinct.type
    if types.is_timestamp(kind):
        return texts(distinct.cast(pa.timestamp(kind.unit)))  # in UTC
    if types.is_duration(kind):
        seconds = distinct.cast(pa.duration("us"), safe=False).cast(pa.int64()).to_numpy(zero_copy_only=False) / 1e6
        return pa.array(map(_float_text, seconds), pa.string())
    if types.is_floating(kind):
        return pa.array(map(_float_text, distinct.to_numpy(zero_copy_only=False)), pa.string())
    if types.is_decimal(kind):
        words = pa.array([None if one is None else f"{one:f}" for one in distinct.to_pylist()], pa.string())
        return rewritten(words, [(r"(\.\d*[1-9])0+$", r"\1")])
    return texts(distinct)


def _float_text(value: np.floating) -> str | None:
    """The shortest digits. Those that a float32 gained when it was widened are not the value's own."""
    if np.isnan(value):
        return None
    if value.is_integer() and abs(float(value)) < 2**63:
        return str(int(value))
    is_widened = len(str(value)) > _LONGEST_SINGLE and abs(float(value)) < 1e30 and np.float32(value) == value
    return np.format_float_positional(np.float32(value) if is_widened else value, trim="-")
