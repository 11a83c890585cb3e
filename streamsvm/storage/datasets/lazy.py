"""Arrays that read their values only when sliced, such as zarr's, netCDF's and xarray's."""

import math
import os
from typing import Any

import numpy as np

from streamsvm.rows.block import Block, require_finite, value_type
from streamsvm.rows.source import spans
from streamsvm.rows.validation import as_array
from streamsvm.storage.files.column import PIECE_BYTES, gather
from streamsvm.storage.hdf5.unpacked import UnpackedCopy, can_unpack


def is_lazy(value: Any) -> bool:
    """Whether it has NumPy's shape, dtype and slicing by position, and is not one of NumPy's, SciPy's or pandas'."""
    kind = type(value)
    if isinstance(value, np.ndarray) or hasattr(kind, "tocsr") or hasattr(kind, "iloc"):
        return False
    is_typed = isinstance(getattr(value, "dtype", None), np.dtype)
    return is_typed and hasattr(kind, "__getitem__") and len(getattr(value, "shape", ())) > 0


def lazy_slice(array: Any, name: str, start: int, stop: int) -> np.ndarray:
    return as_array(array[start:stop], name, start)


class Flattened:
    """A lazy array of two or more axes as one of two. With `is_transposed`, all its axes are taken in reverse."""

    def __init__(self, array: Any, is_transposed: bool = False) -> None:
        shape = array.shape[::-1] if is_transposed else array.shape
        self._array, self._is_transposed = array, is_transposed
        self.shape, self.dtype = (shape[0], math.prod(shape[1:])), array.dtype
        if chunks := _chunk_shape(array):
            chunks = chunks[::-1] if is_transposed else chunks
            self.chunks = chunks[0], chunks[1] if len(shape) == 2 else self.shape[1]

    def __getitem__(self, slices: tuple[slice, ...]) -> np.ndarray:
        own = slices if len(self._array.shape) == 2 else slices[:1]
        values = self._array[(..., *own[::-1])].T if self._is_transposed else self._array[own]
        return values.reshape(len(values), math.prod(values.shape[1:]))


class LazyRows:
    """A 2-D array as a row source. One that says it is chunked has each chunk decoded once, into `scratch`."""

    is_sparse = False

    def __init__(self, array: Any, scratch: str | os.PathLike | None = None, name: str = "X") -> None:
        self._array, self._name, self._dtype = array, name, np.dtype(value_type(array.dtype))
        self.n_rows, self.n_features = map(int, array.shape)
        self.row_bytes = float(self.n_features * self._dtype.itemsize)
        self._step = max(1, PIECE_BYTES // (self.n_features * array.dtype.itemsize))
        chunks, self._copy = _chunk_shape(array), None
        if chunks and self.n_rows > self._step and can_unpack(array, scratch):
            self._copy = UnpackedCopy(array, chunks, lambda slices: _select(array, slices), scratch)
        elif chunks:
            self._step = max(self._step, chunks[0])

    def __reduce__(self) -> tuple:
        return LazyRows, (self._array,)

    def read(self, start: int, stop: int) -> Block:
        block = np.empty((max(min(stop, self.n_rows) - start, 0), self.n_features), self._dtype)
        self._fill(block, start)
        return block

    def take(self, index: np.ndarray) -> Block:
        return gather(self._fill, np.empty((len(index), self.n_features), self._dtype), index)

    def _fill(self, out: np.ndarray, start: int) -> None:
        for low, high in spans(len(out), self._step):
            if self._copy is None:
                out[low:high] = _select(self._array, (slice(start + low, start + high),))
            else:
                self._copy.fill(piece := np.empty((high - low, self.n_features), self._array.dtype), start + low)
                out[low:high] = piece
        require_finite(out, start, self._name)


def _select(array: Any, slices: tuple[slice, ...]) -> np.ndarray:
    values = as_array(array[slices], "X", slices[0].start)
    if not np.can_cast(values.dtype, array.dtype):  # netCDF turns packed integers into floats
        raise ValueError(f"X says that it holds {array.dtype}, but gives {values.dtype}; open it with xarray or Dask")
    return values.astype(array.dtype, copy=False)


def _chunk_shape(array: Any) -> tuple[int, ...] | None:
    """zarr gives one size for each axis, and xarray every chunk's."""
    chunks = getattr(array, "chunks", None)
    return tuple(max(int(np.max(sizes)), 1) for sizes in chunks) if isinstance(chunks, tuple) else None
