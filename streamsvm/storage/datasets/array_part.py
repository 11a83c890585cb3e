"""A file of NumPy's (.npy) or a store of zarr's, as a part of a dataset."""

import math
import os
from importlib.util import find_spec
from typing import Any

import numpy as np

from streamsvm.storage.datasets.columns import ArrayColumn, GroupColumn
from streamsvm.storage.datasets.lazy import Flattened, LazyRows
from streamsvm.storage.datasets.part import DatasetPart, Names
from streamsvm.storage.files.remote import require_local, stamp_of
from streamsvm.storage.files.stamp import require_same
from streamsvm.storage.hdf5.file import Locking
from streamsvm.storage.hdf5.matrix import MatrixForm

_ZARR_FILES = ("zarr.json", ".zarray", ".zgroup")


class NpyArray:
    """It maps the file anew for each read, since pages that stay mapped would count against the budget."""

    def __init__(self, path: str) -> None:
        self.path, self.stamp = path, stamp_of(path)
        try:
            array = np.load(path, mmap_mode="r", allow_pickle=False)
        except (ValueError, EOFError) as error:
            raise ValueError(f"{path} is cut short, holds Python objects, or is no .npy file ({error})") from None
        self.shape, self.dtype = array.shape, array.dtype
        self._layout = array.offset, array.shape, "C" if array.flags.c_contiguous else "F"

    def __getitem__(self, key: Any) -> np.ndarray:
        require_same(self.path, stamp_of(self.path), self.stamp)
        if not math.prod(self.shape):
            return np.empty(self.shape, self.dtype)[key]
        return np.array(np.memmap(self.path, self.dtype, "r", *self._layout)[key])  # type: ignore[call-overload]


def open_arrays(path: str) -> Any:
    """A file's only array, or a zarr group."""
    require_local(path, "a .npy file or zarr store")
    if not os.path.isdir(path):
        return NpyArray(path)
    if find_spec("zarr") is None:
        raise ValueError(f"{path} is a zarr store; to read it, install zarr")
    from streamsvm.storage.datasets.zarr_store import open_store

    return open_store(path)


def _is_group(node: Any) -> bool:
    return not hasattr(node, "shape")


def member_of(opened: Any, path: str, name: str | None, parameter: str) -> Any:
    """The only array, or the group's member of that name. None if a default name is absent."""
    if not _is_group(opened):
        return opened
    if name is not None and (found := opened.get(name)) is not None:
        return found
    if parameter != "x" and name in (None, getattr(Names, parameter)):
        return None
    raise ValueError(f"{path} has no array {name!r}; set {parameter}= to one of: {', '.join(sorted(opened))}")


def column_from(node: Any, name: str, n_rows: int | None = None) -> Any:
    if not _is_group(node):
        return ArrayColumn(node, name, n_rows)
    if not GroupColumn.recognises(node):
        raise ValueError(f"{name} is a group but not a column; it holds: {', '.join(sorted(node))}")
    return GroupColumn(name, node, lambda member: column_from(member, name))


class ArrayPart(DatasetPart):
    @staticmethod
    def recognises(path: str) -> bool:
        return path.lower().endswith(".npy") or any(os.path.exists(os.path.join(path, one)) for one in _ZARR_FILES)

    def __init__(self, path: str, names: Names, locking: Locking = None) -> None:
        super().__init__(path, names, locking)
        opened = open_arrays(path)
        if _is_group(array := member_of(opened, path, names.x, "x")):
            from streamsvm.storage.datasets.zarr_store import CsrGroup

            if names.transpose:
                raise ValueError(f"{path}: {names.x} is sparse, and only a dense array can be transposed")
            self.rows = matrix = CsrGroup(array, f"{path}: {names.x}")
            self.form, self.nnz = matrix.form, matrix.form.nnz
        elif len(array.shape) < 2 or 0 in array.shape[1:] or array.dtype.kind not in "biuf":
            raise ValueError(f"{path} must hold rows of real numbers, but has {array.dtype} in the shape {array.shape}")
        else:
            self.rows = LazyRows(Flattened(array, names.transpose), name=path)
            self.form = MatrixForm(self.rows.n_rows, self.rows.n_features, self.rows.read(0, 0).dtype.type, None)
        if _is_group(opened):
            self.labels = None if names.labels else self._column(opened, names.y, "y")
            self.weights = self._column(opened, names.weight, "weight")

    def _column(self, group: Any, name: str | None, parameter: str) -> Any:
        node = member_of(group, self.path, name, parameter)
        return None if node is None else column_from(node, f"{self.path}: {name}", self.rows.n_rows)
