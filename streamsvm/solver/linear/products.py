"""Compiled products of vectors and rows. They take rows by number, so that a subset is never copied."""

from functools import partial
from typing import NamedTuple

import numpy as np

from streamsvm.compiling.jit import ANY_ORDER, compiled, subroutine
from streamsvm.rows.block import Block, is_sparse


class Rows(NamedTuple):
    """A block as arrays whose types are always the same, so that a loop compiles once."""

    values: np.ndarray
    indices: np.ndarray  # empty for dense rows, as is `indptr`
    indptr: np.ndarray
    width: int

    @classmethod
    def of(cls, block: Block) -> "Rows":
        nothing = np.zeros(0, np.int32)
        values, indices, indptr = (
            (block.data, block.indices, block.indptr) if is_sparse(block) else (block, nothing, nothing)
        )
        return cls.of_arrays(values, indices, indptr, int(block.shape[1]))

    @classmethod
    def of_arrays(cls, values: np.ndarray, indices: np.ndarray, indptr: np.ndarray, width: int) -> "Rows":
        places = (np.ascontiguousarray(part, np.int32).view(np.uint32) for part in (indices, indptr))
        parts = [values.ravel().view(), *places]
        for part in parts:
            part.flags.writeable = False
        return cls(parts[0], parts[1], parts[2], width)


@subroutine
def shuffle(order: np.ndarray, size: int, state: np.uint64) -> np.uint64:
    """Its first `size` entries. Returns the random generator's new state."""
    for position in range(size - 1, 0, -1):
        state = state * np.uint64(6364136223846793005) + np.uint64(1442695040888963407)
        other = (state >> np.uint64(32)) * np.uint64(position + 1) >> np.uint64(32)
        order[position], order[other] = order[other], order[position]
    return state


@partial(subroutine, fastmath=ANY_ORDER)
def dot(a: np.ndarray, b: np.ndarray, size: int) -> float:
    total = 0.0
    for j in range(size):
        total += a[j] * b[j]
    return total


@subroutine
def add_multiple(values: np.ndarray, others: np.ndarray, amount: float) -> None:
    for j in range(len(values)):
        values[j] += amount * others[j]


@partial(subroutine, fastmath=ANY_ORDER)
def row_dot(rows: Rows, i: int, w: np.ndarray) -> float:
    total = 0.0
    if len(rows.indptr) == 0:
        for j in range(np.uint64(rows.width)):
            total += w[j] * rows.values[np.uint64(i * rows.width) + j]
    else:
        for j in range(rows.indptr[i], rows.indptr[i + 1]):
            total += w[rows.indices[j]] * rows.values[j]
    return total


@partial(subroutine, fastmath=ANY_ORDER)
def add_row(rows: Rows, i: int, amount: float, w: np.ndarray) -> None:
    if len(rows.indptr) == 0:
        for j in range(np.uint64(rows.width)):
            w[j] += amount * rows.values[np.uint64(i * rows.width) + j]
    else:
        for j in range(rows.indptr[i], rows.indptr[i + 1]):
            w[rows.indices[j]] += amount * rows.values[j]


@compiled
def add_rows(rows: Rows, index: np.ndarray, amounts: np.ndarray, total: np.ndarray) -> None:
    for k in range(len(index)):
        if amounts[k] != 0:
            add_row(rows, index[k], amounts[k], total)


@compiled
def add_moments(rows: Rows, index: np.ndarray, amounts: np.ndarray, sums: np.ndarray, squares: np.ndarray) -> None:
    """Add up each column's values and their squares, times `amounts`, over the rows of `index`."""
    is_dense = len(rows.indptr) == 0
    for i in index:
        first, stop = (i * rows.width, (i + 1) * rows.width) if is_dense else (rows.indptr[i], rows.indptr[i + 1])
        for j in range(first, stop):
            column, value = j - first if is_dense else np.int64(rows.indices[j]), rows.values[j]
            sums[column] += amounts[i] * value
            squares[column] += amounts[i] * value * value


@compiled
def add_half_scatter(rows: Rows, index: np.ndarray, amounts: np.ndarray, half: np.ndarray) -> None:
    """For sparse rows. Add a matrix that, added to its transpose, is Σ amounts[i] × x_i x_iᵀ over the `index`."""
    for i in index:
        first = rows.indptr[i]
        for j in range(first, rows.indptr[i + 1]):
            line, amount = half[rows.indices[j]], amounts[i] * rows.values[j]
            for k in range(first, j):
                line[rows.indices[k]] += amount * rows.values[k]
            line[rows.indices[j]] += amount * rows.values[j] / 2
