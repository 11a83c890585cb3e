"""Write a table a block of rows at a time: Parquet or TSV if its name says so, and otherwise CSV."""

from collections.abc import Iterable
from typing import IO, Any

import pyarrow as pa
from pyarrow import compute
from pyarrow import csv as arrow_csv

from streamsvm.storage.files.atomic import replacing
from streamsvm.storage.files.text import FORMULA, NUMBER, as_text
from streamsvm.storage.tables.listing import suffix_of

Blocks = Iterable[list[tuple[str, Any]]]  # each a list of columns with their names


def write_parquet(path: str, blocks: Blocks) -> None:
    from pyarrow import parquet

    tables = map(_table, blocks)
    first = next(tables)
    with replacing(path) as temporary, parquet.ParquetWriter(temporary, first.schema) as writer:
        writer.write_table(first)
        for table in tables:
            writer.write_table(table)


def write_delimited(stream: IO[str], path: str, blocks: Blocks) -> None:
    delimiter = "\t" if suffix_of(path) in (".tsv", ".tab") else ","
    for number, table in enumerate(map(_table, blocks)):
        safe = pa.table(list(map(_without_formulas, table.columns)), list(map(as_text, table.column_names)))
        options = arrow_csv.WriteOptions(include_header=not number, delimiter=delimiter)
        arrow_csv.write_csv(safe, text := pa.BufferOutputStream(), options)
        stream.write(text.getvalue().to_pybytes().decode())


def _table(columns: list[tuple[str, Any]]) -> pa.Table:
    return pa.table([pa.array(values) for _, values in columns], [name for name, _ in columns])


def _without_formulas(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """`as_text` for a whole column."""
    if not pa.types.is_string(column.type):
        return column
    is_formula = compute.match_substring_regex(column, f"^{FORMULA}")
    is_formula = compute.and_not(is_formula, compute.match_substring_regex(column, f"^{NUMBER}$"))
    return compute.if_else(is_formula, compute.binary_join_element_wise("'", column, ""), column)
