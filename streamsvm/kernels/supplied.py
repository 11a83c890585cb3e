"""Kernels whose values come from the user: a function of two blocks, or a Gram matrix."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np

from streamsvm.kernels.base import Gamma, Kernel, checked_gram
from streamsvm.kernels.operator import FLOAT64, KernelOperator, Subset, SuppliedOperator
from streamsvm.kernels.threads import ThreadGroup
from streamsvm.rows.block import Block, dense, widened
from streamsvm.rows.scaling import Scaling


@dataclass(frozen=True)
class Function(Kernel):
    """`function` takes rows A and B, and returns their len(A) × len(B) Gram matrix. Threads may call it at once."""

    name, stored_name = "function", "Function"
    takes_objects = True
    function: Callable[[Any, Any], Any]

    def plain(self, rows: Block, vectors: Block, dtype: np.dtype = FLOAT64) -> tuple[np.ndarray, Any]:
        """The function's values define the kernel, and so have no error."""
        rows, vectors = _precise(self.scaled(rows)), _precise(self.scaled(vectors))
        result = self.function(rows, widened(vectors, rows.shape[1]) if vectors.ndim == 2 else vectors)
        return checked_gram(result, rows, vectors, "the kernel function").astype(dtype, copy=False), 0.0


def _precise(block: Block) -> Block:
    """Rows may be stored as float32, but the function gets float64, so that it does not compute in float32."""
    return block.astype(np.float64) if block.dtype == np.float32 else block


@dataclass(frozen=True)
class Precomputed(Kernel):
    """Rows as in LIBSVM: column 0 is a training row's number, from 1, and column j is K(row, training row j)."""

    name, stored_name = "precomputed", "Precomputed"
    is_precomputed, takes_scaling = True, False
    scaling: None = field(default=None, init=False, repr=False)

    def fitted(self, gamma: Gamma, scaling: Scaling | None) -> Self:
        return self

    def prepare(self, block: Block, dtype: np.dtype = FLOAT64) -> KernelOperator:
        return _PrecomputedOperator(block)

    def plain(self, rows: Block, vectors: Block, dtype: np.dtype = FLOAT64) -> tuple[np.ndarray, Any]:
        row_numbers = dense(vectors[:, :1])[:, 0].astype(np.int64)
        return dense(rows[:, row_numbers]).astype(dtype), 0.0

    def stored_columns(self, block: Block) -> Block:
        return np.ascontiguousarray(dense(block[:, :1]))


class _PrecomputedOperator(SuppliedOperator):
    def __init__(self, block: Block) -> None:
        self.block, self.n_rows = block, block.shape[0]
        self.row_numbers = dense(block[:, :1])[:, 0].astype(np.int64)

    def prepare_like(self, block: Block) -> KernelOperator:
        return _PrecomputedOperator(block)

    def values(self, index: np.ndarray, rows: Subset) -> tuple[np.ndarray, Any]:
        row_numbers, table = self.row_numbers[index], rows.operator.block
        require_columns(row_numbers, table.shape[1])
        return dense(table[np.ix_(rows.index, row_numbers)]), 0.0


def require_columns(row_numbers: np.ndarray, width: int) -> None:
    if len(row_numbers) and not 1 <= row_numbers.min() <= row_numbers.max() < width:
        raise ValueError(
            f"a precomputed kernel needs a column for each training row, but there are {width - 1} "
            f"columns for row numbers {row_numbers.min():.0f} to {row_numbers.max():.0f}"
        )


def mercer_violation(kernel: Kernel, sample: Block) -> str | None:
    """How the kernel fails Mercer's condition on these rows, if it does. A missing gamma is 1 / features."""
    operator = kernel.fitted(1 / max(sample.shape[-1], 1), None).prepare(sample)
    gram = operator.gram(operator.all().index, operator.all(), ThreadGroup())
    tolerance = 1e-5 * np.abs(gram).max(initial=0)
    if np.abs(gram - gram.T).max(initial=0) > tolerance:
        return "is not symmetric"
    least = np.linalg.eigvalsh(gram).min(initial=0)
    return f"has a negative eigenvalue, {least:.3g}" if least < -tolerance * len(gram) ** 0.5 else None
