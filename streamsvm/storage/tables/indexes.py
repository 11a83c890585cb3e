"""The columns in which a data frame library numbers or names the rows. They follow the rows' order, and often leak."""

import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa

_UNNAMED = re.compile(r"Unnamed: \d+(\.\d+)*|__index_level_\d+__|__null_dask_index__|\.\.\.1")
_COUNTERS = ("index", "level_0", "row_nr")  # from pandas' `reset_index` and Polars' `with_row_index`


def index_columns(columns: Mapping[str, pa.Array], schema: pa.Schema | None = None) -> frozenset[str]:
    """By their names, and by what pandas has noted in the `schema`."""
    noted = {name.strip() for name in _noted(schema) if isinstance(name, str)}
    counters = {name for name in _COUNTERS if name in columns and _counts_rows(columns[name])}
    return frozenset(name for name in columns if name in noted or name in counters or _UNNAMED.fullmatch(name))


def named_ranges(schema: pa.Schema | None, n_rows: int) -> dict[str, range]:
    """pandas stores an index of evenly spaced numbers as a note, and not as a column."""
    notes = [note for note in _noted(schema) if isinstance(note, dict) and isinstance(note["name"], str)]
    ranges = {note["name"].strip(): range(note["start"], note["stop"], note["step"]) for note in notes}
    return {name: numbers for name, numbers in ranges.items() if len(numbers) == n_rows}


def _noted(schema: pa.Schema | None) -> list[Any]:
    return [] if schema is None else (schema.pandas_metadata or {}).get("index_columns", [])


def _counts_rows(column: pa.Array) -> bool:
    """A real feature may be called "index" too. Row numbers differ, or if frames were joined, mostly go up by one."""
    if pa.types.is_integer(column.type) or pa.types.is_string(column.type):
        with suppress(pa.ArrowInvalid):
            numbers = column.drop_null().cast(pa.int64()).to_numpy()
            is_distinct = len(np.unique(numbers)) == len(numbers)
            return len(numbers) > 1 and numbers.min() >= 0 and (is_distinct or np.mean(np.diff(numbers) == 1) > 0.75)
    return False
