"""Reading a zarr store. Only this module needs zarr."""

from pathlib import Path
from typing import Any

import numpy as np
import zarr
from scipy import sparse
from zarr.storage import LocalStore

from streamsvm.rows.block import MAX_FEATURES, Block, as_block, require_finite, value_type
from streamsvm.rows.validation import require_valid
from streamsvm.storage.files.stamp import FileStamp, changed
from streamsvm.storage.hdf5.matrix import CSR_PARTS, MatrixForm


class _UnchangedStore(LocalStore):
    """It refuses a chunk that was written or removed after the store was opened."""

    def __init__(self, root: Any, *, read_only: bool = True) -> None:
        super().__init__(root, read_only=read_only)
        self._newest = FileStamp.of_tree(root).modified

    async def get(self, key: str, *arguments: Any, **keywords: Any) -> Any:
        content, file = await super().get(key, *arguments, **keywords), Path(self.root, key)
        if next(one for one in (file, *file.parents) if one.exists()).stat().st_mtime_ns > self._newest:
            raise changed(str(self.root))
        return content


def open_store(path: str) -> Any:
    """A group, or a lone array."""
    return zarr.open(_UnchangedStore(path), mode="r")


class CsrGroup:
    """A group in anndata's layout, as a row source."""

    is_sparse = True

    def __init__(self, group: Any, name: str) -> None:
        shape, parts = group.attrs.get("shape", ()), [group.get(part) for part in CSR_PARTS]
        if group.attrs.get("encoding-type") != "csr_matrix" or len(shape) != 2 or any(one is None for one in parts):
            raise ValueError(
                f"{name} is a group but not a CSR matrix, which has the arrays data, indices and indptr, and the "
                'attributes shape and encoding-type="csr_matrix"'
            )
        self._name, (self.n_rows, self.n_features), (self._values, self._indices, self._indptr) = name, shape, parts
        fits = self._indptr.shape == (self.n_rows + 1,) and self._values.shape == self._indices.shape
        if not fits or self._values.dtype.kind not in "biuf" or self.n_features > MAX_FEATURES:
            raise ValueError(f"{name} is not a valid CSR matrix: its arrays' lengths or types do not fit its shape")
        self.form = MatrixForm(self.n_rows, self.n_features, value_type(self._values.dtype), self._values.shape[0])
        self.row_bytes = self.form.row_bytes

    def read(self, start: int, stop: int) -> Block:
        bounds = self._indptr[start : stop + 1]
        block = self._block(slice(int(bounds[0]), int(bounds[-1])), bounds - bounds[0])
        require_finite(block, start, self._name)
        return block

    def take(self, index: np.ndarray) -> Block:
        starts, stops = (self._indptr.oindex[at].astype(np.int64) for at in (index, index + 1))
        indptr = np.append(0, np.cumsum(lengths := stops - starts))
        block = self._block(np.repeat(starts - indptr[:-1], lengths) + np.arange(indptr[-1]), indptr)
        if not np.isfinite(block.data).all():
            for row in index.tolist():  # to name the row by its place in the store
                self.read(row, row + 1)
        return block

    def _block(self, stored: slice | np.ndarray, indptr: np.ndarray) -> Block:
        """Compiled code trusts a block's structure, and SciPy's constructor does not check all of it."""
        rows = sparse.csr_array((len(indptr) - 1, self.n_features))
        rows.data, rows.indices, rows.indptr = self._values.oindex[stored], self._indices.oindex[stored], indptr
        require_valid(rows, self._name)
        return as_block(sparse.csr_array((rows.data, rows.indices, indptr), rows.shape, self.form.dtype))
