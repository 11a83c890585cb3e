"""A block: some rows in memory.

A block is a C-ordered 2-D array or a `csr_array` with sorted, unrepeated int32 indices; its values are
float32 or float64. (For a user's kernel function it may also be a 1-D array of arbitrary objects.)
Nothing ever writes to a block, and no code may use memory in proportion to the width of a sparse one.
"""

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
from scipy import sparse

Block: TypeAlias = Any  # np.ndarray | sparse.csr_array; SciPy has no annotations to say so
MAX_FEATURES = 2**31 - 2


def is_sparse(block: Block) -> bool:
    return not isinstance(block, np.ndarray)


def value_type(dtype: np.dtype) -> type[np.floating]:
    """The narrower float type that holds every value of `dtype`."""
    return np.float32 if np.can_cast(dtype, np.float32) else np.float64


def csr(data: np.ndarray, indices: np.ndarray, indptr: np.ndarray, n_features: int) -> Block:
    """A sparse block from parts that are already in order."""
    parts = (data, indices.astype(np.int32, copy=False), indptr.astype(np.int32, copy=False))
    return sparse.csr_array(parts, shape=(len(indptr) - 1, n_features))


def as_block(values: Any) -> Block:
    """Any 2-D numeric array or SciPy sparse matrix as a block. It is copied only if need be, and never changed."""
    if not sparse.issparse(values):
        return np.ascontiguousarray(values, dtype=value_type(values.dtype))
    if values.shape[1] > MAX_FEATURES:
        raise ValueError(f"X has {values.shape[1]:,} features; the limit is {MAX_FEATURES:,}")
    rows = values.tocsr()
    if rows.nnz > MAX_FEATURES:  # its indptr would overflow int32
        raise ValueError(f"X has {rows.nnz:,} nonzeros, and one block can hold {MAX_FEATURES:,}; use DatasetWriter")
    data = rows.data.astype(value_type(rows.dtype), copy=False)
    block = csr(data, rows.indices, rows.indptr, rows.shape[1])
    if not block.has_canonical_format:
        block = block.copy()
        block.sum_duplicates()
    return block


def stack(blocks: Sequence[Block]) -> Block:
    """The rows of equally wide blocks, in order: sparse if any of them is."""
    if len(blocks) == 1:
        return blocks[0]
    if any(is_sparse(block) for block in blocks):
        return as_block(sparse.vstack([sparse.csr_array(block) for block in blocks], format="csr"))
    return np.concatenate(blocks)


def side_by_side(blocks: Sequence[Block], as_sparse: bool) -> Block:
    """The features of equally long blocks, in order."""
    if len(blocks) == 1:
        return sparse.csr_array(blocks[0]) if as_sparse else np.ascontiguousarray(dense(blocks[0]))
    if as_sparse:
        return as_block(sparse.hstack([sparse.csr_array(block) for block in blocks], format="csr"))
    return as_block(np.hstack([dense(block) for block in blocks]))


def narrowed(block: Block) -> Block:
    """The block in float32 if that changes no value."""
    values = block.data if is_sparse(block) else block
    with np.errstate(over="ignore", under="ignore"):
        for trial in (values[:8], values):  # most float64 data gives itself away at once
            narrow = trial.astype(np.float32, copy=False)
            if narrow is trial or not (narrow == trial).all():
                return block
    return csr(narrow, block.indices, block.indptr, block.shape[1]) if is_sparse(block) else narrow


def dense(block: Block) -> np.ndarray:
    return block.toarray() if is_sparse(block) else block


def placed(block: Block, offset: int, n_features: int, as_sparse: bool) -> Block:
    """The block moved `offset` columns to the right within `n_features`. A sparse one stays sparse."""
    if as_sparse and not is_sparse(block):
        block = sparse.csr_array(block)
    if block.shape[1] == n_features:
        return block
    if is_sparse(block):
        return csr(block.data, block.indices + offset if offset else block.indices, block.indptr, n_features)
    return np.pad(block, ((0, 0), (offset, n_features - offset - block.shape[1])))


def widened(block: Block, n_features: int) -> Block:
    """The block with all-zero columns appended up to `n_features`; sparse if those would be most of it."""
    width = block.shape[1]
    return block if width >= n_features else placed(block, 0, n_features, as_sparse=n_features > 2 * width)


def block_bytes(block: Block) -> int:
    if is_sparse(block):
        return block.data.nbytes + block.indices.nbytes + block.indptr.nbytes
    return block.nbytes


def most_entries(block: Block) -> int:
    """The most values that one row stores."""
    return int(np.diff(block.indptr).max(initial=0)) if is_sparse(block) else block.shape[1]


def require_finite(block: Block, first_row: int, name: str) -> None:
    """Refuse NaN and infinity, naming the row. `name` says where the rows are from."""
    values = block.data if is_sparse(block) else block.reshape(-1)
    if values.size == 0 or (np.isfinite(values.min()) and np.isfinite(values.max())):
        return
    at = int(np.argmin(np.isfinite(values)))
    if is_sparse(block):
        row, column = int(np.searchsorted(block.indptr, at, side="right")) - 1, int(block.indices[at])
    else:
        row, column = divmod(at, block.shape[1])
    what = "NaN" if np.isnan(values[at]) else "infinity"
    raise ValueError(f"{name} contains {what} in row {first_row + row:,}, column {column:,} (counting from 0)")


def read_only_float64(rows: np.ndarray) -> np.ndarray:
    """Dense rows as one type of array, so that their readers compile once."""
    rows = np.ascontiguousarray(rows, np.float64).view()
    rows.flags.writeable = False
    return rows
