"""Labels and weights, in the forms in which people store them."""

from collections.abc import Callable
from typing import Any

import h5py
import numpy as np

from streamsvm.storage.files.column import PIECE_BYTES
from streamsvm.storage.files.stamp import FileStamp
from streamsvm.storage.hdf5.arrays import StoredArray, decoded
from streamsvm.storage.hdf5.file import name_of


class ArrayColumn:
    """Reads an (n, 1) or (1, n) array as (n,), bytes as str, and numbers in native byte order."""

    def __init__(self, array: Any, name: str, n_rows: int | None = None) -> None:
        shape, kind = array.shape, array.dtype.kind
        if len(shape) not in (1, 2) or kind not in "biufSUOT":
            raise ValueError(f"{name} must be an array of numbers or of strings")
        self._array, self.name, self.piece_rows = array, name, PIECE_BYTES // max(array.dtype.itemsize, 8)
        self.stamps: dict[str, FileStamp] = {}  # of other files that it reads from
        self.is_turned = len(shape) == 2 and (shape[0] == 1 if n_rows is None else shape[0] != n_rows == shape[1])
        shape = shape[::-1] if self.is_turned else shape
        self.shape = shape[:1] if shape[1:] == (1,) else shape
        base = np.dtype(str) if kind in "SUOT" else array.dtype.newbyteorder("=")
        self.dtype = np.dtype((base, self.shape[1:])) if base.itemsize and self.shape[1:] else base

    def __len__(self) -> int:
        return self.shape[0]

    def _stored(self, start: int, stop: int) -> np.ndarray:
        stored = self._array[:, start:stop].T if self.is_turned else self._array[start:stop]
        return np.array(stored.tolist(), str) if stored.dtype.kind == "T" else stored

    def read(self, start: int, stop: int) -> np.ndarray:
        stored = self._stored(start, max(start, stop))
        values = decoded(stored).astype(self.dtype.base, copy=False).reshape(len(stored), *self.shape[1:])
        if values.dtype.kind == "f" and not (finite := np.isfinite(values)).all():
            row = start + np.argwhere(~finite)[0, 0]
            raise ValueError(f"{self.name} contains NaN or infinity in row {row:,} (counting from 0)")
        return values


class StoredColumn(ArrayColumn):
    """An array of HDF5's."""

    def __init__(self, node: h5py.Dataset, checked: bool = False, n_rows: int | None = None) -> None:
        is_array = isinstance(node, h5py.Dataset) and node.ndim in (1, 2)
        if not is_array or not (node.dtype.kind in "biuf" or h5py.check_string_dtype(node.dtype)):
            raise ValueError(f"{node.file.filename}: {node.name} must be an array of numbers or of strings")
        self._rows = StoredArray(node, checked)
        super().__init__(node, self._rows.name, n_rows)
        self.piece_rows, self.stamps = self._rows.piece_rows, self._rows.stamps
        self._array = node if self.is_turned else None  # an array that is held keeps its file open

    def _stored(self, start: int, stop: int) -> np.ndarray:
        return super()._stored(start, stop) if self.is_turned else self._rows.read(start, stop)


class GroupColumn:
    """A column in anndata's layout: `codes` and `categories`, or `values` and a `mask` of the missing ones."""

    @staticmethod
    def recognises(group: Any) -> bool:
        return ("codes" in group and "categories" in group) or ("values" in group and "mask" in group)

    def __init__(self, name: str, group: Any, column: Callable[[Any], Any]) -> None:
        """`column` opens a member of the group, which is HDF5's or zarr's."""
        self.name, is_coded = name, "codes" in group
        self._values = column(group["codes" if is_coded else "values"])
        self._mask = None if is_coded else column(group["mask"])
        self._categories = (own := column(group["categories"])).read(0, len(own)) if is_coded else None
        self.shape, self.piece_rows, self.stamps = self._values.shape, self._values.piece_rows, self._values.stamps
        self.dtype = self._values.dtype if self._categories is None else self._categories.dtype

    def __len__(self) -> int:
        return self.shape[0]

    def read(self, start: int, stop: int) -> np.ndarray:
        values, names = self._values.read(start, stop), self._categories
        is_missing = self._mask.read(start, stop) if self._mask else (values < 0) | (values >= len(names))  # type: ignore[arg-type]
        if is_missing.any():
            raise ValueError(f"{self.name} has no value in row {start + is_missing.argmax():,} (counting from 0)")
        return values if names is None else names[values]


class OneHotColumn:
    """The position of each row's 1."""

    dtype = np.dtype(np.int64)

    def __init__(self, matrix: Any) -> None:
        if len(matrix.shape) != 2:
            raise ValueError(f"one_hot needs a column for each class, but {matrix.name} has one label for each row")
        self._matrix, self.name, self.shape, self.piece_rows = matrix, matrix.name, matrix.shape[:1], matrix.piece_rows

    def __len__(self) -> int:
        return self.shape[0]

    def read(self, start: int, stop: int) -> np.ndarray:
        marks = self._matrix.read(start, stop)
        if not (is_right := ((marks != 0).sum(axis=1) == 1) & (marks == 1).any(axis=1)).all():
            raise ValueError(f"{self.name} is not one-hot in row {start + is_right.argmin():,} (counting from 0)")
        return marks.argmax(axis=1)


def column_of(node: h5py.Dataset | h5py.Group, checked: bool = False, n_rows: int | None = None) -> Any:
    if isinstance(node, h5py.Group) and GroupColumn.recognises(node):
        return GroupColumn(name_of(node), node, column_of)
    return StoredColumn(node, checked, n_rows)
