"""A Dask array as a row source."""

import os
import threading
from itertools import pairwise
from typing import Any
from uuid import uuid4

import dask
import numpy as np
from scipy import sparse

from streamsvm.execution.dask.deaths import explaining_deaths
from streamsvm.execution.dask.worker_blocks import BLOCK_BYTES, WorkerBlocks, cut, overlaps
from streamsvm.rows.block import Block, as_block, require_finite, stack, value_type
from streamsvm.rows.validation import require_valid
from streamsvm.rows.view import Selection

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
        self._on_workers: WorkerBlocks | None = None
        self._latest: tuple[int, Block] = (-1, None)

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_on_workers": None, "_latest": (-1, None)}

    def on_workers(self, client: Any) -> WorkerBlocks:
        """The blocks, computed on the client's workers, where they stay for as long as this source lives."""
        with _locks.setdefault(os.getpid(), threading.Lock()):
            if self._on_workers is None or self._on_workers.client is not client:
                self._on_workers = WorkerBlocks(client, client.compute(self._blocks), self._starts, self.row_bytes)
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
        if held is not None and held.client.status == "running":
            if held.client.nthreads() or held.client.futures_of(self._blocks):
                return stack(held.client.gather(held.cuts(selection)))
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
