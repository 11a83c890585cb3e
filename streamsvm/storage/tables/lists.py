"""A column whose cells are lists of numbers of one length, such as embeddings or fingerprints."""

from dataclasses import replace

import numpy as np
import pyarrow as pa
from pyarrow import compute, types

from streamsvm.model.table import DENSE_FROM, ListValues, TableColumn
from streamsvm.rows.block import Block, as_block, csr, is_sparse, narrowed
from streamsvm.storage.tables.reading import TableBatch
from streamsvm.storage.tables.spelling import is_list


def has_lists_of_numbers(cells: pa.Array) -> bool:
    is_number = types.is_integer, types.is_floating, types.is_boolean
    return is_list(cells.type) and any(test(cells.type.value_type) for test in is_number)


class Lists:
    """Reads a column's lists. If the column has no `length` yet, this learns that, and its fills and density."""

    def __init__(self, column: TableColumn) -> None:
        self.column, self._is_new = column, not column.length
        self._n_lists = self._n_nonzeros = 0
        self._totals = np.zeros(())
        self.fits_float32 = narrowed(np.array(column.fills)).dtype == np.float32

    def read(self, batch: TableBatch) -> ListValues:
        cells = batch.column(self.column.name)
        is_missing = cells.is_null().to_numpy(zero_copy_only=False)
        if not len(present := np.flatnonzero(~is_missing)):
            return ListValues(np.zeros((0, self.column.length), np.float32), is_missing)
        self._require_one_length(batch, cells, present)
        values = cells.flatten().to_numpy(zero_copy_only=False)  # without the null rows, and with NaN for a null
        values = (values.astype(float) if values.dtype == object else values).reshape(len(present), -1)
        if values.dtype.kind == "f" and not (is_finite := np.isfinite(values)).all():
            row, place = divmod(int(is_finite.argmin()), values.shape[1])
            raise ValueError(
                f"{batch.where(present[row], self.column.name)}: the list's value {place:,} (counting from 0) is "
                f"{'missing' if np.isnan(values[row, place]) else 'infinite'}; correct it, or make the whole list null"
            )
        rows = _compact(values)
        self.fits_float32 = self.fits_float32 and rows.dtype == np.float32
        if self._is_new:
            self._n_lists += len(present)
            self._n_nonzeros += rows.nnz if is_sparse(rows) else int(np.count_nonzero(rows != 0))
            self._totals = self._totals + rows.astype(np.float64).sum(axis=0)
        return ListValues(rows, is_missing)

    def _require_one_length(self, batch: TableBatch, cells: pa.Array, present: np.ndarray) -> None:
        name = self.column.name
        if not has_lists_of_numbers(cells):
            raise ValueError(
                f"{batch.where(present[0], name)}: the column needs lists of {self.column.length:,} numbers, as "
                f"Parquet files and data frames hold them, but it has {'text' if batch.is_text else cells.type}"
            )
        lengths = compute.list_value_length(cells).drop_null().to_numpy()
        if not self.column.length:
            distinct, counts = np.unique(lengths, return_counts=True)
            self.column = replace(self.column, length=max(int(distinct[(counts * (distinct > 0)).argmax()]), 1))
        if len(odd := np.flatnonzero(lengths != self.column.length)):
            advice = ", or leave the column out with drop= (--drop)" * self._is_new
            raise ValueError(
                f"{batch.where(present[odd[0]], name)}: the list has {lengths[odd[0]]:,} value(s), and not "
                f"{self.column.length:,}. Give all the lists one length, with null for a missing one{advice}"
            )

    def join(self, other: "Lists") -> None:
        self._n_lists, self._n_nonzeros = self._n_lists + other._n_lists, self._n_nonzeros + other._n_nonzeros
        self._totals, self.fits_float32 = self._totals + other._totals, self.fits_float32 and other.fits_float32

    def finished(self, n_missing: int) -> TableColumn:
        if not self._is_new:
            return self.column
        means = (self._totals / self._n_lists).astype(np.float32 if self.fits_float32 else np.float64)
        n_nonzeros = self._n_nonzeros + n_missing * int(np.count_nonzero(means))
        density = n_nonzeros / ((self._n_lists + n_missing) * len(means))
        return replace(self.column, fills=tuple(means.tolist()), marks_missing=n_missing > 0, density=density)


def _compact(values: np.ndarray) -> Block:
    """Sparse if most values are 0, and in float32 if that changes none."""
    is_stored = values != 0
    if np.count_nonzero(is_stored) >= DENSE_FROM * values.size:
        return narrowed(as_block(values))
    places, length = np.flatnonzero(is_stored), values.shape[1]
    starts = np.searchsorted(places, np.arange(len(values) + 1) * length)
    return csr(narrowed(as_block(values.ravel()[places])), places % length, starts, length)
