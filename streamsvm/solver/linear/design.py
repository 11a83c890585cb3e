"""The rows of a linear problem, and how far a solution of it is from the optimum.

The problem is LIBLINEAR's: minimise ½‖w‖² + Σ c_i × (the distance from w·z_i to the row's interval)^p, with p = 1 or 2.
The intercept is the weight of a constant last feature.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse

from streamsvm.rows.block import Block, as_block, csr, dense, is_sparse
from streamsvm.rows.scaling import Scaling
from streamsvm.rows.source import spans
from streamsvm.solver.linear.products import Rows, add_half_scatter, add_moments, add_rows

# A larger offset is added into the values, since it would cancel their digits. That costs little sparsity: scaling
# moves a column so far only if it is mostly nonzero.
_CANCELLING_OFFSET = 2.0
_SPARSE_PRODUCTS = 0.25  # the density under which a sparse matrix product is the faster one
_VALUES_AT_ONCE = 1 << 16


class Measure(NamedTuple):
    """The primal objective and the duality gap. The optimum lies between `objective - gap` and `objective`."""

    objective: float
    gap: float
    support_vectors: int


@dataclass(frozen=True, eq=False)
class Design:
    """The design matrix Z. Row i is z_i = (values[i], 0) + offset.

    The offset is never written out, so sparse rows stay sparse.
    """

    values: Block  # float64
    offset: np.ndarray

    @classmethod
    def of(cls, block: Block, scaling: Scaling | None, constant: float) -> "Design":
        if scaling is None:
            return cls(block.astype(np.float64, copy=False), np.append(np.zeros(block.shape[1]), constant))
        if not is_sparse(block):
            return cls.of(scaling.applied(block), None, constant)
        values = csr(block.data * scaling.factor[block.indices], block.indices, block.indptr, block.shape[1])
        written = np.where(np.abs(scaling.offset) > _CANCELLING_OFFSET, scaling.offset, 0)
        if written.any():
            values = as_block(values + sparse.csr_array(np.ones((block.shape[0], 1))) @ sparse.csr_array(written[None]))
        return cls(values, np.append(scaling.offset - written, constant))

    @classmethod
    def centred(cls, block: Block) -> "Design":
        """The columns that vary, each moved to a mean of 0 unless the rows are sparse. There is no constant."""
        if is_sparse(block):
            return cls.of(block[:, np.unique(block.indices)], None, 0.0)
        values = block[:, np.ptp(block, axis=0) > 0]
        return cls.of(np.subtract(values, values.mean(axis=0), order="C"), None, 0.0)

    def times(self, weights: np.ndarray) -> np.ndarray:
        """Z w, for a vector or for each column of a matrix."""
        return self.values @ weights[:-1] + self.offset @ weights

    def weighted_sum(self, amounts: np.ndarray, index: np.ndarray | None = None) -> np.ndarray:
        """Σ amount × z, with an amount for each row, or for each of the rows of `index`."""
        total = amounts.sum() * self.offset
        if index is not None or is_sparse(self.values):
            add_rows(self.rows, np.arange(len(amounts)) if index is None else index, np.array(amounts, float), total)
        else:
            total[:-1] += self.values.T @ amounts
        return total

    def subset(self, index: np.ndarray) -> "Design":
        return Design(self.values[index], self.offset)

    def columns(self, chosen: np.ndarray) -> "Design":
        """With these increasing features. The constant one is always the last, even if it is not among them."""
        own = chosen[chosen < len(self.offset) - 1]
        return Design(self.values[:, own], np.append(self.offset[own], self.offset[-1]))

    def dense(self, index: np.ndarray | slice) -> np.ndarray:
        own = self.values[index]
        if is_sparse(own):
            rows = dense(csr(own.data, own.indices, own.indptr, len(self.offset)))
            return np.add(rows, self.offset, out=rows)
        rows = np.empty((own.shape[0], len(self.offset)))
        np.add(own, self.offset[:-1], out=rows[:, :-1])
        rows[:, -1] = self.offset[-1]
        return rows

    def gram(self) -> np.ndarray:
        """Z Zᵀ"""
        shares = self.offset_products - self.offset @ self.offset / 2
        return dense(self.values @ self.values.T) + shares + shares[:, None]

    def scatter(self, index: np.ndarray, amounts: np.ndarray) -> np.ndarray:
        """Σ amounts[i] × z_i z_iᵀ over some rows, for amounts >= 0."""
        width, values = len(self.offset), self.values
        total = np.zeros((width, width))
        if is_sparse(values) and values.nnz < _SPARSE_PRODUCTS * values.shape[0] * width:
            own, used = amounts[index], np.flatnonzero(self.offset)
            add_half_scatter(self.rows, index, amounts, total)
            total[used] += np.outer(self.offset[used], self.weighted_sum(own, index) - own.sum() * self.offset / 2)
            return total + total.T
        for start, stop in spans(len(index), max(_VALUES_AT_ONCE // width, width // 2)):
            piece = self.dense(index[start:stop])
            piece *= np.sqrt(amounts[index[start:stop], None])
            total += piece.T @ piece
        return total

    def scatter_diagonal(self, index: np.ndarray, amounts: np.ndarray) -> np.ndarray:
        sums, squares = np.zeros((2, len(self.offset)))
        add_moments(self.rows, index, amounts, sums, squares)
        return squares + self.offset * (2 * sums + amounts[index].sum() * self.offset)

    @cached_property
    def rows(self) -> Rows:
        return Rows.of(self.values)

    @cached_property
    def written_out(self) -> np.ndarray:
        return self.dense(slice(None))

    @cached_property
    def offset_products(self) -> np.ndarray:
        """z_i · offset"""
        return self.times(self.offset)

    @cached_property
    def norms(self) -> np.ndarray:
        """z_i · z_i"""
        values = self.values
        squares = (
            csr(values.data**2, values.indices, values.indptr, values.shape[1]) if is_sparse(values) else values**2
        )
        return np.maximum(squares @ np.ones(values.shape[1]) + 2 * self.offset_products - self.offset @ self.offset, 0)
