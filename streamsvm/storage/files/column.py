"""One value per row, in memory or in a file."""

import itertools
import os
from collections.abc import Callable
from typing import Protocol

import numpy as np
from numpy.typing import DTypeLike

from streamsvm.rows.source import MemoryRows, spans
from streamsvm.storage.files.scratch import Descriptor

PIECE_BYTES = 1 << 20  # the most that is buffered beside a result
_GAP_BYTES = 16 << 10  # reading through a gap this long costs about as much as another call
_RANGES_AT_ONCE = 1 << 15
_CALL_BYTES = 1 << 30  # macOS refuses a read or write of 2 GiB


class Column(Protocol):
    """A `dtype` with a sub-shape gives arrays with further axes. Never write to what `read` returns."""

    @property
    def dtype(self) -> np.dtype: ...

    def __len__(self) -> int: ...

    def read(self, start: int, stop: int) -> np.ndarray: ...

    def write(self, start: int, values: np.ndarray) -> None: ...

    def take(self, index: np.ndarray) -> np.ndarray:
        """The values at strictly increasing positions."""


class MemoryColumn:
    def __init__(self, array: np.ndarray) -> None:
        self.array = array
        self.dtype = np.dtype((array.dtype, array.shape[1:])) if array.ndim > 1 else array.dtype

    def __len__(self) -> int:
        return len(self.array)

    def read(self, start: int, stop: int) -> np.ndarray:
        return self.array[start:stop]

    def write(self, start: int, values: np.ndarray) -> None:
        self.array[start : start + len(values)] = values

    def take(self, index: np.ndarray) -> np.ndarray:
        return self.array[index]


class FileColumn:
    """Starts as zeros. Positional reads and writes, since mapped pages would count as resident memory."""

    def __init__(self, path: str | os.PathLike, n_rows: int, dtype: DTypeLike) -> None:
        self.dtype = np.dtype(dtype)
        self._n_rows = n_rows
        self._file = Descriptor(os.open(path, os.O_RDWR | os.O_CREAT | os.O_TRUNC, 0o600))
        os.unlink(path)  # so that the space comes back however the process ends
        os.ftruncate(self._file.number, n_rows * self.dtype.itemsize)

    def __len__(self) -> int:
        return self._n_rows

    def __reduce__(self) -> tuple:
        return MemoryColumn, (self.read(0, len(self)),)  # a descriptor means nothing to another process

    def read(self, start: int, stop: int) -> np.ndarray:
        values = np.empty(max(min(stop, len(self)) - start, 0), self.dtype)
        self._fill(values, start)
        return values

    def write(self, start: int, values: np.ndarray) -> None:
        if start + len(values) > len(self):
            raise ValueError(f"cannot write {len(values)} values at row {start} of {len(self)}")
        write_at(self._file.number, np.ascontiguousarray(values, self.dtype.base), start * self.dtype.itemsize)

    def take(self, index: np.ndarray) -> np.ndarray:
        return gather(self._fill, np.empty(len(index), self.dtype), index)

    def _fill(self, out: np.ndarray, start: int) -> None:
        read_at(self._file.number, out, start * self.dtype.itemsize)


class ColumnRows:
    """A column whose values are rows of numbers, as a source of dense rows."""

    is_sparse = False

    def __init__(self, column: Column) -> None:
        self.read, self.take = column.read, column.take
        self.n_rows, self.n_features, self.row_bytes = len(column), column.dtype.shape[0], column.dtype.itemsize

    def __reduce__(self) -> tuple:
        return MemoryRows, (self.read(0, self.n_rows),)


def raw_bytes(array: np.ndarray) -> memoryview:
    """The memory of a C-ordered array."""
    return array.reshape(-1).view(np.uint8).data


def read_at(file: int, out: np.ndarray, offset: int) -> None:
    missing = raw_bytes(out)
    while missing:
        count = os.preadv(file, [missing[:_CALL_BYTES]], offset)
        if count == 0:
            raise OSError("the file ends early")
        missing, offset = missing[count:], offset + count


def write_at(file: int, values: np.ndarray, offset: int) -> None:
    left = raw_bytes(values)
    while left:
        count = os.pwrite(file, left[:_CALL_BYTES], offset)
        left, offset = left[count:], offset + count


def gather(
    fill: Callable[[np.ndarray, int], None], out: np.ndarray, starts: np.ndarray, lengths: np.ndarray | None = None
) -> np.ndarray:
    """Put increasing ranges of rows (single rows, without `lengths`) end to end in `out`.

    `fill(buffer, start)` reads consecutive rows. Ranges that lie close together share one call.
    """
    row_bytes, done = max(out[:1].nbytes, 8), 0
    for low, high in spans(len(starts), _RANGES_AT_ONCE):
        first = np.asarray(starts[low:high], np.int64)
        count = np.ones_like(first) if lengths is None else lengths[low:high]
        last, ends = first + count, done + np.cumsum(count)
        apart = (first[1:] - last[:-1]) * row_bytes > _GAP_BYTES
        apart |= np.diff(first * row_bytes // PIECE_BYTES) > 0
        for a, b in itertools.pairwise([0, *(np.flatnonzero(apart) + 1).tolist(), len(first)]):
            start, stop, target = int(first[a]), int(last[b - 1]), out[done : ends[b - 1]]
            if stop - start == len(target):
                fill(target, start)
            else:
                stretch = np.empty((stop - start, *out.shape[1:]), out.dtype)
                fill(stretch, start)
                wanted = first[a:b] - start
                if lengths is not None:
                    wanted = np.repeat(wanted - (ends[a:b] - count[a:b] - done), count[a:b])
                    wanted += np.arange(len(target))
                np.take(stretch, wanted, axis=0, out=target, mode="clip")  # "raise" would buffer `out`
            done += len(target)
    return out
