"""A row-ordered temporary copy of an array whose chunks are compressed or cut across its rows.

Reading one row of such an array decodes every chunk that the row touches: with a chunk per column,
the whole file. Training reads rows many times, so each chunk is decoded once, when first needed.
"""

import os
import shutil
import tempfile
import threading
import weakref

import h5py
import numpy as np

from streamsvm.rows.source import spans
from streamsvm.storage.column import PIECE_BYTES, read_at, write_at


def worth_unpacking(node: h5py.Dataset) -> bool:
    if not node.chunks or not node.size or node.ndim > 2 or node.dtype.hasobject:
        return False
    awkward = node.id.get_create_plist().get_nfilters() > 0 or node.chunks[1:] < node.shape[1:]
    return awkward and 2 * node.nbytes < shutil.disk_usage(tempfile.gettempdir()).free


class UnpackedCopy:
    def __init__(self, node: h5py.Dataset) -> None:
        self._node, self._n_rows, self._width = node, len(node), node.size // len(node)
        self._row_bytes = self._width * node.dtype.itemsize
        self._slab_rows = max(1, 2 * PIECE_BYTES // self._row_bytes)
        # A band is a whole number of chunks high, and no lower than a slab if it can be.
        self._band_rows = node.chunks[0] * max(1, self._slab_rows // node.chunks[0])
        self._ready = bytearray(-(-self._n_rows // self._band_rows))
        self._mutex = threading.Lock()
        self._file, name = tempfile.mkstemp()
        os.unlink(name)
        weakref.finalize(self, os.close, self._file)

    def fill(self, out: np.ndarray, start: int) -> None:
        for band in range(start // self._band_rows, -(-(start + len(out)) // self._band_rows)):
            with self._mutex:
                if not self._ready[band]:
                    self._unpack(band * self._band_rows, min((band + 1) * self._band_rows, self._n_rows))
                    self._ready[band] = 1
        read_at(self._file, out, start * self._row_bytes)

    def _unpack(self, start: int, stop: int) -> None:
        """Deal each strip of columns out to the slabs of rows, then transpose every slab in place."""
        node, origin = self._node, start * self._row_bytes
        if not node:
            raise ValueError("the HDF5 file has been closed; keep it open while its arrays are in use")
        slabs = list(spans(stop - start, self._slab_rows))
        if len(slabs) == 1 or node.chunks[1:] >= node.shape[1:]:
            write_at(self._file, node[start:stop], origin)
            return
        for left, right in spans(self._width, node.chunks[1]):
            strip = node[start:stop, left:right]
            for low, high in slabs:
                at = origin + low * self._row_bytes + left * (high - low) * strip.itemsize
                write_at(self._file, np.ascontiguousarray(strip[low:high].T), at)
        for low, high in slabs:
            slab = np.empty((self._width, high - low), node.dtype)
            read_at(self._file, slab, origin + low * self._row_bytes)
            write_at(self._file, np.ascontiguousarray(slab.T), origin + low * self._row_bytes)
