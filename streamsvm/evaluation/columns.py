"""A model's original columns, each of which may have several features."""

import numpy as np
from scipy import sparse

from streamsvm.model.model import Model
from streamsvm.model.table import TableColumn
from streamsvm.rows.block import Block, as_block, is_sparse


def column_starts(model: Model) -> np.ndarray:
    """Each column's first feature, and then the number of features. A table's category or date is one column."""
    if not model.expansion.has_features:
        raise ValueError("reasons and importance need rows of features, not a precomputed kernel or other objects")
    return np.arange(model.n_features + 1) if model.table is None else np.array(model.table.starts)


def column_at(model: Model, number: int) -> tuple[TableColumn, slice]:
    """With its features."""
    if model.table is not None:
        return model.table.columns[number], slice(*model.table.starts[number : number + 2])
    name = number + (model.first_index or 0) if model.feature_names is None else model.feature_names[number]
    return TableColumn(str(name), "number"), slice(number, number + 1)


def replaced(block: Block, features: slice, values: Block) -> Block:
    """The rows, with other values for some features."""
    parts = [block[:, : features.start], values, block[:, features.stop :]]
    return as_block(sparse.hstack(parts, format="csr") if is_sparse(block) else np.hstack(parts))
