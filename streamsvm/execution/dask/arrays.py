"""A Dask array as a row source."""

import os
import threading
from functools import partial
from itertools import pairwise
from typing import Any
from uuid import uuid4

import dask
import numpy as np
from dask.task_spec import Task
from scipy import sparse

from streamsvm.execution.dask.deaths import explaining_deaths
from streamsvm.execution.dask.kept import value_of
from streamsvm.execution.dask.link import DaskLink
from streamsvm.execution.held import Held, Pick, cut, overlaps
from streamsvm.rows.block import Block, as_block, require_finite, stack, value_type
from streamsvm.rows.validation import require_valid
from streamsvm.rows.view import Selection

BLOCK_BYTES = 4e6

_locks: dict[int, threading.Lock] = {}  # by process, since one that is held at a fork stays held


class DaskRows:
    """Chunks are NumPy arrays or SciPy sparse matrices, of any shapes. Small ones are joined into blocks.

    Once a cluster holds the blocks, reads come from there. Until then Dask's default scheduler computes them.
    """

    @explaining_deaths()
    def __init__(self, array: Any, needs: object = None) -> None:
        array = _with_known_shape(array)
        self._needs = needs  # futures that the array's graph names, but does not keep alive
        self.n_rows, self.n_features = map(int, array.shape)
        self.is_sparse, self._dtype = sparse.issparse(array._meta), value_type(array.dtype)
        size, chunks = np.dtype(self._dtype).itemsize, array.to_delayed()
        self.row_bytes = float(self.n_features * size)
        if self.is_sparse:
            stored = sum(dask.compute(*map(dask.delayed(_stored), chunks.ravel())))
            self.row_bytes = 4 + (size + 4) * stored / max(self.n_rows, 1)
        starts = np.cumsum([0, *array.chunks[0]])
        firsts = np.unique(starts[:-1] * self.row_bytes // BLOCK_BYTES, return_index=True)[1]
        edges = [*firsts.tolist(), len(chunks)]
        self._starts = starts[edges]
        name, join = f"svm-rows-{uuid4().hex}", dask.delayed(_block)
        self._blocks = [
            join(chunks[low:high].tolist(), self._empty_block(), int(starts[low]), dask_key_name=(name, low))
            for low, high in pairwise(edges)
        ]
        self._on_workers: Held | None = None
        self._latest: tuple[int, Block] = (-1, None)

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_on_workers": None, "_latest": (-1, None)}

    def on_workers(self, client: Any) -> Held:
        """The blocks, computed on the client's workers, where they stay for as long as this source lives."""
        with _locks.setdefault(os.getpid(), threading.Lock()):
            if self._on_workers is None or self._on_workers.link.client is not client:
                blocks = client.compute(self._blocks)
                self._on_workers = Held(DaskLink(client), blocks, self._starts, self._empty_block(), self.row_bytes)
            return self._on_workers

    def read(self, start: int, stop: int) -> Block:
        return self._get(slice(start, stop))

    def take(self, index: np.ndarray) -> Block:
        return self._get(index)

    @explaining_deaths()
    def _get(self, selection: Selection) -> Block:
        pieces, held = list(overlaps(self._starts, selection)), self._on_workers
        if not pieces:
            return self._empty_block()
        cuts = (dask.delayed(cut)(self._blocks[number], own) for number, own in pieces)
        if held is not None and (client := held.link.client).status == "running":
            if client.nthreads() or client.futures_of(self._blocks):
                return stack(held.link.results(held.pieces(selection)))
            return stack(dask.compute(*cuts, scheduler="threads"))  # no worker is left, and max_time may be up
        if len(pieces) > 2:
            return stack(dask.compute(*cuts))
        return stack([cut(self._computed(number), own) for number, own in pieces])

    def _computed(self, number: int) -> Block:
        """A scan reads one block many times in a row."""
        latest = self._latest
        if latest[0] != number:
            latest = self._latest = number, self._blocks[number].compute()
        return latest[1]

    def _empty_block(self) -> Block:
        shape = 0, self.n_features
        return as_block(sparse.csr_array(shape, dtype=self._dtype)) if self.is_sparse else np.zeros(shape, self._dtype)


def as_dask_array(held: Held, like: Any) -> Any:
    """If `like` is a Dask frame or array with as many rows, the chunks are as long as its own."""
    import dask.array

    name, sizes, client = f"svm-array-{uuid4().hex}", np.diff(held.starts).tolist(), held.link.client
    keys = [(name, number, *[0] * (held.empty.ndim - 1)) for number in range(len(sizes))]
    graph = {key: Task(key, partial(_whole, held.pick), part) for key, part in zip(keys, held.parts, strict=True)}
    array = dask.array.Array(graph, name, (tuple(sizes), *zip(held.empty.shape[1:])), meta=held.empty)
    if hasattr(type(like), "map_partitions"):
        sizes = client.compute(like.map_partitions(len)).result().tolist()
    elif isinstance(like, dask.array.Array):
        sizes = like.chunks[0]
    return array.rechunk({0: tuple(sizes)}, method="tasks") if sum(sizes) == held.n_rows else array


def _whole(pick: Pick, part: Any) -> np.ndarray:
    return pick(value_of(part), slice(None))


def _with_known_shape(array: Any) -> Any:
    """The array with its chunks' sizes known, once it is seen to be a table of numbers."""
    if getattr(array, "ndim", None) != 2:
        raise ValueError(f"X must be a Dask array with rows and columns; got {array!r}")
    if array.dtype.kind not in "biuf":
        raise ValueError(f"X must hold real numbers, not {array.dtype}")
    if np.isnan(array.shape).any():
        array = array.copy().compute_chunk_sizes()
    if not array.shape[1]:
        raise ValueError("X has no features")
    return array


def _stored(chunk: Any) -> int:
    require_valid(chunk, "a chunk of X")
    return sparse.csr_array(chunk).nnz


def _block(grid: list[list[Any]], like: Block, first_row: int) -> Block:
    """Chunks, line by line, as one block of the same kind as `like`."""
    row = first_row
    for line in grid:
        for chunk in line:
            require_valid(chunk, "X", row)
        row += line[0].shape[0]
    if sparse.issparse(like):
        whole = sparse.block_array([[sparse.csr_array(chunk) for chunk in line] for line in grid], format="csr")
    else:
        lines = [[chunk.toarray() if sparse.issparse(chunk) else chunk for chunk in line] for line in grid]
        whole = lines[0][0] if len(lines) == len(lines[0]) == 1 else np.block(lines)
    block = as_block(whole.astype(like.dtype, copy=False))
    require_finite(block, first_row, "X")
    return block
