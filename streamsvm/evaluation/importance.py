"""Permutation importance (Breiman, 2001): how much a score falls when one column is shuffled among the rows."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import sparse

from streamsvm.model.model import Model
from streamsvm.rows.block import Block, as_block, is_sparse

MAX_COLUMNS = 1000
_REPEATS = 3


def columns_of(model: Model) -> list[tuple[str, slice]]:
    """Each column's name and features. A table's category or date is one column, however many features it has."""
    n_columns = model.n_features if model.table is None else len(model.table.columns)
    if n_columns > MAX_COLUMNS or model.expansion.kernel.is_precomputed:
        raise ValueError(
            f"importance needs rows of features, in at most {MAX_COLUMNS:,} columns; there are {n_columns:,}"
        )
    if model.table is not None:
        starts = model.table.starts
        return [(one.name, slice(*starts[at : at + 2])) for at, one in enumerate(model.table.columns)]
    names = np.arange(n_columns) + (model.first_index or 0) if model.feature_names is None else model.feature_names
    return [(str(name), slice(at, at + 1)) for at, name in enumerate(names)]


def importance_of(
    columns: list[tuple[str, slice]], block: Block, score: Callable[[Block], float], seed: int
) -> list[dict[str, Any]]:
    """From the most important column to the least."""
    random, whole, found = np.random.default_rng(seed), score(block), []
    for name, features in columns:
        losses = [
            whole - score(_shuffled(block, features, random.permutation(block.shape[0]))) for _ in range(_REPEATS)
        ]
        found.append({"column": name, "importance": float(np.mean(losses)), "deviation": float(np.std(losses))})
    return sorted(found, key=lambda one: -one["importance"])


def _shuffled(block: Block, features: slice, order: np.ndarray) -> Block:
    parts = [block[:, : features.start], block[:, features][order], block[:, features.stop :]]
    return as_block(sparse.hstack(parts, format="csr") if is_sparse(block) else np.hstack(parts))
