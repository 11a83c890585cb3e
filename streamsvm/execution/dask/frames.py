"""A Dask data frame's rows, labels and weights, from one computation.

A merge or a shuffle puts rows in another order each time it is computed. So X, y and the weights are
computed in one graph, and X is kept as it then came out.
"""

import os
import threading
import warnings
import zlib
from collections.abc import Sequence
from typing import Any

import dask
import dask.array as da
import numpy as np
from dask.base import get_scheduler

from streamsvm.execution.dask.arrays import DaskRows
from streamsvm.execution.dask.deaths import explaining_deaths
from streamsvm.execution.held import overlaps
from streamsvm.rows.block import Block, require_finite, value_type
from streamsvm.rows.source import MemoryRows, RowSource
from streamsvm.rows.view import Selection, select
from streamsvm.storage.files.column import gather, raw_bytes, read_at, write_at
from streamsvm.storage.files.scratch import UnnamedFile

# Tasks that only Dask's disk and peer-to-peer shuffles have. Both give rows in the order of their arrival.
_SHUFFLE_TASKS = ("zpartd-", "shuffle-barrier-")


def is_frame(value: Any) -> bool:
    """A Dask data frame or series."""
    return hasattr(type(value), "to_dask_array")


def computed_together(
    X: Any, columns: Sequence[Any], held_bytes: float, scratch: str | os.PathLike | None
) -> tuple[RowSource, list[Any]]:
    """The frame X as a source, and `columns` with those that are frames computed.

    With a default client its workers keep the rows. Otherwise `held_bytes` stay in memory, and the rest in a file.
    """
    if X.ndim != 2 or not len(X.columns):
        raise ValueError(f"X must be a Dask frame with rows and columns; got {X!r}")
    for name, dtype in X.dtypes.items():
        if dtype.kind not in "biuf":
            raise ValueError(f"X's column {name!r} must hold real numbers, not {dtype}")
    # The nullable and the Arrow types of pandas each name the NumPy type of their values.
    common = np.result_type(*(getattr(dtype, "numpy_dtype", dtype.type) for dtype in X.dtypes))
    empty = np.zeros((0, len(X.columns)), value_type(common))
    is_alone = not any(map(is_frame, columns))  # optimised one by one, each frame would get a shuffle of its own
    as_rows, as_values = dask.delayed(_as_rows), dask.delayed(np.asarray)
    blocks = [as_rows(partition, empty.dtype) for partition in X.to_delayed(optimize_graph=is_alone)]
    others = [list(map(as_values, one.to_delayed(optimize_graph=False))) if is_frame(one) else [] for one in columns]
    if client := default_client():
        source, others = _on_cluster(client, blocks, others, empty)
    else:
        keep = dask.delayed(_BlockStore(held_bytes, scratch).keep)
        kept, others = dask.compute(list(map(keep, blocks)), others, scheduler="threads")
        source = _KeptRows(kept, empty)
    return source, [joined_values(parts) if parts else one for one, parts in zip(columns, others, strict=True)]


def joined_values(parts: Sequence[np.ndarray]) -> np.ndarray:
    """A series from its partitions. An empty one may have another type than the rest, and so does not count."""
    return np.concatenate([part for part in parts if len(part)] or parts)


def default_client() -> Any:
    """The client that computes Dask's collections at present, or None if this machine does."""
    client = getattr(get_scheduler(), "__self__", None)
    return client if hasattr(client, "gather") else None


def warn_if_unordered(inputs: Sequence[Any]) -> None:
    """Warn if a shuffle's rows may lose their labels. Inputs are computed together only if all are frames."""
    if all(is_frame(one) or one is None or np.isscalar(one) for one in inputs):
        return
    graphs = (one.__dask_graph__() for one in inputs if hasattr(type(one), "to_delayed"))
    names = (key[0] if isinstance(key, tuple) else key for graph in graphs for key in graph)
    if any(isinstance(name, str) and name.startswith(_SHUFFLE_TASKS) for name in names):
        warnings.warn(
            "the input comes from a Dask merge or shuffle, whose rows may change order each time it is computed; "
            "pass X, y and sample_weight as columns of one Dask frame, or call persist() on the frame first",
            stacklevel=5,
        )


def _on_cluster(client: Any, blocks: list[Any], others: list[list[Any]], empty: Block) -> tuple[RowSource, Any]:
    results = dask.delayed((list(map(dask.delayed(_signature), blocks)), others))
    *held, results = client.compute([*blocks, results], optimize_graph=False)
    with explaining_deaths():
        signatures, others = results.result()
    pieces = [
        da.from_delayed(dask.delayed(_unchanged)(block, known), (known[0], empty.shape[1]), meta=empty)
        for block, known in zip(held, signatures, strict=True)
    ]
    return DaskRows(da.concatenate(pieces), needs=held), others


def _as_rows(partition: Any, dtype: np.dtype) -> Block:
    return np.ascontiguousarray(partition.astype(dtype))  # a nullable column's gaps become NaN


def _signature(block: Block) -> tuple[int, int]:
    return len(block), zlib.crc32(raw_bytes(block))


def _unchanged(block: Block, known: Sequence[int]) -> Block:
    if _signature(block) != tuple(known):
        raise ValueError(
            "a worker was lost, and its part of the Dask frame X came out differently when computed again; "
            "write the frame to files first, and train on those"
        )
    return block


class _FileRows:
    """A block at an offset in a file."""

    def __init__(self, file: UnnamedFile, offset: int, block: Block) -> None:
        self._file, self._offset, self._row = file, offset, np.dtype((block.dtype, block.shape[1:]))
        self.n_rows = len(block)
        write_at(file.number, block, offset)

    def read(self, start: int, stop: int) -> Block:
        self._fill(block := np.empty(stop - start, self._row), start)
        return block

    def take(self, index: np.ndarray) -> Block:
        return gather(self._fill, np.empty(len(index), self._row), index)

    def _fill(self, out: np.ndarray, start: int) -> None:
        read_at(self._file.number, out, self._offset + start * self._row.itemsize)


class _BlockStore:
    """Takes blocks from Dask's threads, in any order."""

    def __init__(self, held_bytes: float, scratch: str | os.PathLike | None) -> None:
        self._bytes_left, self._scratch, self._end = held_bytes, scratch, 0
        self._file: UnnamedFile | None = None
        self._mutex = threading.Lock()

    def keep(self, block: Block) -> tuple[MemoryRows | _FileRows, bool]:
        """Where the block is, and whether it is finite."""
        is_finite = bool(np.isfinite(block).all())
        with self._mutex:
            if block.nbytes <= self._bytes_left:
                self._bytes_left -= block.nbytes
                return MemoryRows(block), is_finite
            self._file = self._file or UnnamedFile(self._scratch)
            offset, self._end = self._end, self._end + block.nbytes
        return _FileRows(self._file, offset, block), is_finite


class _KeptRows:
    """The kept blocks end to end. A pickle holds the rows themselves."""

    is_sparse = False

    def __init__(self, kept: Sequence[tuple[Any, bool]], empty: Block) -> None:
        self._parts, self._dtype = [part for part, _ in kept], empty.dtype
        self._starts = np.cumsum([0, *(part.n_rows for part in self._parts)])
        self.n_rows, self.n_features = int(self._starts[-1]), empty.shape[1]
        self.row_bytes = float(self.n_features * empty.itemsize)
        for (part, is_finite), start in zip(kept, self._starts.tolist(), strict=False):
            if not is_finite:  # only now is the row's number known
                require_finite(part.read(0, part.n_rows), start, "X")

    def __reduce__(self) -> tuple:
        return MemoryRows, (self.read(0, self.n_rows),)

    def read(self, start: int, stop: int) -> Block:
        return self._get(slice(start, stop), max(min(stop, self.n_rows) - start, 0))

    def take(self, index: np.ndarray) -> Block:
        return self._get(index, len(index))

    def _get(self, selection: Selection, n_rows: int) -> Block:
        block, row = np.empty((n_rows, self.n_features), self._dtype), 0
        for number, own in overlaps(self._starts, selection):
            piece = select(self._parts[number], own)
            block[row : (row := row + len(piece))] = piece
        return block
