"""A file of NumPy's (.npy) or a store of zarr's, as a part of a dataset."""

import math
import os
from typing import Any

import numpy as np

from streamsvm.storage.datasets.columns import ArrayColumn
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


def array_in(path: str, name: str | None, parameter: str) -> Any:
    """The file's only array, or the one of that name in a zarr group. None if a default name is absent."""
    require_local(path, "a .npy file or zarr store")
    if not os.path.isdir(path):
        return NpyArray(path)
    try:
        import zarr
    except ImportError:
        raise ValueError(f"{path} is a zarr store; to read it, install zarr") from None
    store = zarr.open(path, mode="r")
    if not isinstance(store, zarr.Group):
        return store
    if name is not None and isinstance(array := store.get(name), zarr.Array):
        return array
    if parameter != "x" and name in (None, getattr(Names, parameter)):
        return None
    raise ValueError(f"{path} has no array {name!r}; set {parameter}= to one of: {', '.join(store.array_keys())}")


class ArrayPart(DatasetPart):
    @staticmethod
    def recognises(path: str) -> bool:
        return path.lower().endswith(".npy") or any(os.path.exists(os.path.join(path, one)) for one in _ZARR_FILES)

    def __init__(self, path: str, names: Names, locking: Locking = None) -> None:
        super().__init__(path, names, locking)
        array = array_in(path, names.x, "x")
        if len(array.shape) < 2 or 0 in array.shape[1:] or array.dtype.kind not in "biuf":
            raise ValueError(f"{path} must hold rows of real numbers, but has {array.dtype} in the shape {array.shape}")
        self.rows = LazyRows(Flattened(array, names.transpose), name=path)
        self.form = MatrixForm(self.rows.n_rows, self.rows.n_features, self.rows.read(0, 0).dtype.type, None)
        if os.path.isdir(path) and array.path:  # it is in a group
            self.labels = None if names.labels else self._column(names.y, "y")
            self.weights = self._column(names.weight, "weight")

    def _column(self, name: str | None, parameter: str) -> ArrayColumn | None:
        array = array_in(self.path, name, parameter)
        return None if array is None else ArrayColumn(array, f"{self.path}: {name}", self.rows.n_rows)
