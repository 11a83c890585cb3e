"""The cosine kernel."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from streamsvm.kernels import forms, plain
from streamsvm.kernels.base import Kernel
from streamsvm.kernels.operator import FLOAT64
from streamsvm.rows.block import Block, csr, is_sparse, most_entries


@dataclass(frozen=True)
class Cosine(Kernel):
    """x·z / (‖x‖ ‖z‖), and 0 if either row is all zeros."""

    name, stored_name = "cosine", "Cosine"
    is_psd = stores_scaled_rows = True

    def form(self) -> forms.Form:
        return forms.Mapped(_unit_rows, forms.DotProduct())

    def plain(self, rows: Block, vectors: Block, dtype: np.dtype = FLOAT64) -> tuple[np.ndarray, Any]:
        rows, vectors = (_near_one(self.scaled(block)) for block in (rows, vectors))
        dots, error = plain.dot_products(rows, vectors, 1.0, None, dtype)
        ours, theirs = (np.sqrt((block.astype(dtype) ** 2).sum(axis=1)) for block in (rows, vectors))
        lengths = np.maximum(np.outer(ours, theirs), 0.25)  # only a row of zeros is shorter than 0.5
        roundings = (most_entries(rows) + most_entries(vectors)) / 2 + 10
        return dots / lengths, (error + np.finfo(dtype).eps / 2 * roundings * np.abs(dots)) / lengths


def _unit_rows(block: Block) -> tuple[Block, float]:
    """The root of a sum of n squares is off by at most n / 2 roundings. Scaling and dividing add a few."""
    rows = _near_one(block)
    squares = (rows**2).sum(axis=1) if is_sparse(rows) else np.einsum("ij,ij->i", rows, rows)
    values = rows.data if is_sparse(rows) else rows
    values /= _for_each_entry(rows, np.maximum(np.sqrt(squares), 0.5))
    return rows, 2.0**-53 * (most_entries(rows) / 2 + 8)


def _near_one(block: Block) -> Block:
    """A float64 copy, each row times the power of two that puts its largest value between 0.5 and 1.

    That rounds nothing, and no square can then overflow.
    """
    if not is_sparse(block):
        largest = np.maximum(block.max(axis=1, initial=0), -block.min(axis=1, initial=0))
        return np.ldexp(block, -np.frexp(largest)[1][:, None], dtype=np.float64)
    largest, filled = np.zeros(block.shape[0]), np.flatnonzero(np.diff(block.indptr))
    largest[filled] = np.maximum.reduceat(np.abs(block.data), block.indptr[filled])
    values = np.ldexp(block.data, _for_each_entry(block, -np.frexp(largest)[1]), dtype=np.float64)
    return csr(values, block.indices, block.indptr, block.shape[1])


def _for_each_entry(block: Block, per_row: np.ndarray) -> np.ndarray:
    return np.repeat(per_row, np.diff(block.indptr)) if is_sparse(block) else per_row[:, None]
