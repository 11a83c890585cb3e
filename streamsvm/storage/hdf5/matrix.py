"""A matrix in an HDF5 file: a 2-D array, or a CSR group in anndata's layout."""

import math
from dataclasses import dataclass

import h5py
import numpy as np
from scipy import sparse

from streamsvm.rows.block import MAX_FEATURES, Block, as_block, csr, dense, require_finite, value_type
from streamsvm.rows.source import MemoryRows
from streamsvm.storage.hdf5.arrays import ArrayWriter, StoredArray
from streamsvm.storage.hdf5.file import NewFile, member, name_of, text_attribute

CSR_PARTS = ("data", "indices", "indptr")
_ENCODING_KEYS = ("encoding-type", "h5sparse_format", "format")  # anndata's, h5sparse's and SciPy's word for it


@dataclass(frozen=True)
class MatrixForm:
    """`nnz` counts the stored values of a sparse matrix, and is None for a dense one."""

    n_rows: int
    n_features: int
    dtype: type[np.floating]
    nnz: int | None

    @property
    def row_bytes(self) -> float:
        size = np.dtype(self.dtype).itemsize
        return self.n_features * size if self.nnz is None else 4 + (size + 4) * self.nnz / max(self.n_rows, 1)


class StoredMatrix:
    """A row source that holds its file open. A pickle of it holds the rows themselves."""

    def __init__(self, node: h5py.Dataset | h5py.Group, checked: bool = False) -> None:
        self.name = name_of(node)
        self.is_sparse = isinstance(node, h5py.Group)
        if self.is_sparse:
            shape = self._csr_shape(node, checked)
            self._values, self._indices, self._indptr = (StoredArray(node[n], checked) for n in CSR_PARTS)
        elif node.ndim >= 2:  # each image of a stack is a row
            shape, self._values = np.array([len(node), math.prod(node.shape[1:])]), StoredArray(node, checked)
        else:
            raise ValueError(f"{self.name} must have rows and columns, but its shape is {node.shape}")
        if self._values.dtype.kind not in "biuf":
            raise ValueError(f"{self.name} must hold real numbers, not {self._values.dtype}")
        self.n_rows, self.n_features = int(shape[0]), int(shape[1])
        if self.n_features > MAX_FEATURES:
            raise ValueError(f"{self.name} has {self.n_features:,} features; the limit is {MAX_FEATURES:,}")
        nnz = len(self._values) if self.is_sparse else None
        self.form = MatrixForm(self.n_rows, self.n_features, value_type(self._values.dtype), nnz)
        self.row_bytes = self.form.row_bytes
        self.stamps = self._values.stamps | (self._indices.stamps | self._indptr.stamps if self.is_sparse else {})
        if self.is_sparse and not checked and self._indptr.read(0, 1)[0] != 0:
            raise ValueError(f"{self.name} is not a valid CSR matrix: indptr must rise from 0 to len(data)")

    def _csr_shape(self, group: h5py.Group, checked: bool) -> np.ndarray:
        encodings = ["csr"] if checked else list(filter(None, (text_attribute(group, key) for key in _ENCODING_KEYS)))
        for encoding in encodings:
            if encoding.lower() not in ("csr", "csr_matrix", "csr_array"):
                raise ValueError(f"{self.name} is a {encoding}; rows can only be streamed from a csr_matrix")
        parts = [part for name in CSR_PARTS if (part := member(group, name)) is not None]
        shape = np.asarray(group.attrs.get("shape", ()))
        if shape.shape != (2,) or sum(isinstance(p, h5py.Dataset) and p.ndim == 1 for p in parts) != 3:
            raise ValueError(
                f"{self.name} is a group but not a CSR matrix, which has the arrays data, indices and indptr "
                f"and the attribute shape; it holds: {', '.join(group)}"
            )
        if any(part.dtype.kind not in "iu" for part in parts[1:]):
            raise ValueError(f"{self.name} is not a valid CSR matrix: indices and indptr must be of an integer type")
        if shape.dtype.kind not in "iuf" or shape.min() < 0:
            raise ValueError(f"{self.name} is not a valid CSR matrix: its shape is {shape.tolist()}")
        if len(parts[0]) != len(parts[1]) or len(parts[2]) != shape[0] + 1:
            raise ValueError(f"{self.name} is not a valid CSR matrix: its arrays' lengths do not fit its shape")
        if not encodings and shape[0] == shape[1]:
            raise ValueError(
                f"{self.name} is square and names no layout, so it could be CSR or CSC; if it is CSR, "
                'give the group the attribute encoding-type="csr_matrix"'
            )
        return shape

    def __reduce__(self) -> tuple:
        return MemoryRows, (self.read(0, self.n_rows),)

    def read(self, start: int, stop: int) -> Block:
        if self.is_sparse:
            bounds = self._indptr.read(start, stop + 1, np.int64)
            self._require_ordered(bounds, bounds)
            low, high = int(bounds[0]), int(bounds[-1])
            values = self._values.read(low, high, self.form.dtype)
            block = self._sparse_block(values, self._indices.read(low, high), bounds - low)
        else:
            block = self._flat(self._values.read(start, stop, self.form.dtype))
        if not self._values.checked:  # what we wrote was finite
            require_finite(block, start, self.name)
        return block

    def take(self, index: np.ndarray) -> Block:
        if self.is_sparse:
            starts, stops = (self._indptr.take(at, dtype=np.int64) for at in (index, index + 1))
            self._require_ordered(starts, stops)
            lengths = stops - starts
            values, indices = self._values.take(starts, lengths, self.form.dtype), self._indices.take(starts, lengths)
            block = self._sparse_block(values, indices, np.append(0, np.cumsum(lengths)))
        else:
            block = self._flat(self._values.take(index, dtype=self.form.dtype))
        if not self._values.checked:
            try:
                require_finite(block, 0, self.name)
            except ValueError:  # again row by row, to name the row by its place in the file
                for row in index.tolist():
                    self.read(row, row + 1)
                raise
        return block

    def _flat(self, values: np.ndarray) -> np.ndarray:
        return values.reshape(len(values), self.n_features)

    def _require_ordered(self, starts: np.ndarray, stops: np.ndarray) -> None:
        """Compiled code trusts a block's structure, so it is checked even under a checksum."""
        outside = len(starts) and (starts[0] < 0 or stops[-1] > len(self._values))
        if outside or (stops < starts).any() or (starts[1:] < stops[:-1]).any():
            raise ValueError(f"{self.name} is not a valid CSR matrix: indptr must rise from 0 to len(data)")

    def _sparse_block(self, values: np.ndarray, indices: np.ndarray, indptr: np.ndarray) -> Block:
        if len(indices) and not 0 <= indices.min() <= indices.max() < self.n_features:
            raise ValueError(f"{self.name} is not a valid CSR matrix: it has a column outside its shape")
        if len(values) > MAX_FEATURES:
            raise ValueError(f"{self.name}: one block can hold {MAX_FEATURES:,} values; read fewer rows at once")
        block = csr(values, indices, indptr, self.n_features)
        if not self._values.checked:
            block.sum_duplicates()
        return block


class MatrixWriter:
    """Fills a new matrix from blocks of its width, dense or sparse, in order."""

    def __init__(self, output: NewFile, name: str, form: MatrixForm) -> None:
        self._form, self._stored = form, 0
        if form.nnz is None:
            self._values = ArrayWriter(output, name, (form.n_rows, form.n_features), form.dtype)
            return
        self._values = ArrayWriter(output, f"{name}/data", (form.nnz,), form.dtype)
        self._indices = ArrayWriter(output, f"{name}/indices", (form.nnz,), np.int32)
        self._indptr = ArrayWriter(output, f"{name}/indptr", (form.n_rows + 1,), np.int64)
        self._indptr.append(np.zeros(1))
        shape = (form.n_rows, form.n_features)
        output.file[name].attrs.update({"encoding-type": "csr_matrix", "encoding-version": "0.1.0", "shape": shape})

    def append(self, block: Block) -> None:
        if self._form.nnz is None:
            self._values.append(dense(block))
            return
        rows = block if sparse.issparse(block) else as_block(sparse.csr_array(block))
        self._values.append(rows.data)
        self._indices.append(rows.indices)
        self._indptr.append(rows.indptr[1:] + np.int64(self._stored))
        self._stored += rows.nnz
