"""The features of one encoding of a table, as another encoding would have made them."""

import numpy as np

from streamsvm.model.table import UNKNOWN, TableColumn, TableEncoding
from streamsvm.rows.block import Block, dense


def recoded(table: TableEncoding, target: TableEncoding, block: Block, _: object = None) -> Block:
    own = {column.name: (column, start) for column, start in zip(table.columns, table.starts, strict=False)}
    values = []
    for wanted in target.columns:
        if wanted.name not in own:
            raise ValueError(f"the model needs the column {wanted.name!r}, which the dataset lacks")
        column, start = own[wanted.name]
        if column.kind != wanted.kind:
            raise ValueError(
                f"the column {wanted.name!r} is a {column.kind} in the dataset and a {wanted.kind} in the model; "
                "convert the table with like= (--like)"
            )
        values.append(_values(column, block[:, start : start + len(column.feature_names)], wanted))
    return target.encoded(values)


def _values(column: TableColumn, features: Block, target: TableColumn) -> np.ndarray:
    """The values behind a column's features, with categories in the codes of `target`."""
    if column.kind == "category":
        codes = np.array([target.codes.get(category, UNKNOWN) for category in column.categories])
        return (features @ (codes - UNKNOWN)).astype(np.int32) + UNKNOWN
    features = dense(features).astype(np.float64)
    return np.where(column.marks_missing & (features[:, -1] > 0), np.nan, features[:, 0] + column.origin)
