"""The rows of one or more files, end to end, as a source that is pickled by its paths."""

import os
import socket
from collections.abc import Iterator, Sequence
from typing import Any, Self

import numpy as np

from streamsvm.rows.block import Block, csr, placed
from streamsvm.rows.source import rows_within, spans
from streamsvm.storage.datasets.alignment import common_columns, shift
from streamsvm.storage.datasets.formats import open_part
from streamsvm.storage.datasets.part import DatasetPart, Names
from streamsvm.storage.files.column import PIECE_BYTES
from streamsvm.storage.files.remote import is_url, stamp_of
from streamsvm.storage.files.stamp import FileStamp, require_same
from streamsvm.storage.hdf5.file import Locking
from streamsvm.storage.hdf5.matrix import MatrixForm


class JoinedRows:
    """While open it reads the files as they were, even if their paths are replaced."""

    # Defaults for pickles of the first release, which lack these.
    _locking: Locking = None
    _linked: tuple[tuple[str, FileStamp], ...] = ()

    def __init__(self, paths: Sequence[str], names: Names, locking: Locking = None) -> None:
        self.paths, self._names, self._locking = tuple(paths), names, locking
        parts = list(map(self._open, paths))
        self._opened: list[DatasetPart] | None = parts
        self._stamps = [part.stamp for part in parts]
        self._linked = tuple(item for part in parts for item in part.linked.items())
        forms = [part.form for part in parts]
        self._starts = np.cumsum([0, *(form.n_rows for form in forms)])
        self.n_rows = int(self._starts[-1])
        self.first_index, self.n_features = common_columns((p.first_index, p.rows.n_features) for p in parts)
        self.is_sparse = any(form.nnz is not None for form in forms)
        self.dtype = np.result_type(*(form.dtype for form in forms))
        stored = sum(form.n_rows * form.n_features if form.nnz is None else form.nnz for form in forms)
        form = MatrixForm(self.n_rows, self.n_features, self.dtype.type, stored if self.is_sparse else None)
        self.row_bytes = form.row_bytes

    @property
    def shape(self) -> tuple[int, int]:
        return self.n_rows, self.n_features

    def __len__(self) -> int:
        return self.n_rows

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_opened": None}

    def close(self) -> None:
        """Let go of the files. Reading again reopens them."""
        self._opened = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def check_visible(self) -> None:
        """Raise unless this process finds, at each path, the file that was first opened."""
        for path, stamp in zip(self.paths, self._stamps, strict=True):
            if not is_url(path) and not os.access(path, os.R_OK):
                raise FileNotFoundError(
                    f"process {os.getpid()} on {socket.gethostname()} cannot see {path}; workers need the "
                    "file at the same path on a shared disk, or the data as a Dask array"
                )
            require_same(path, stamp_of(path), stamp)

    @property
    def parts(self) -> list[DatasetPart]:
        parts = self._opened
        if parts is None:
            self.check_visible()
            parts = list(map(self._open, self.paths))
            for part, stamp in zip(parts, self._stamps, strict=True):
                require_same(part.path, part.stamp, stamp)
            found = (stamp for part in parts for stamp in part.linked.values())  # their paths may differ by machine
            for stamp, (path, expected) in zip(found, self._linked, strict=False):
                require_same(path, stamp, expected)
            self._opened = parts
        return parts

    def read(self, start: int, stop: int) -> Block:
        stop = min(stop, self.n_rows)
        if len(self.paths) == 1:
            return self.parts[0].rows.read(min(start, stop), stop)
        pieces = (
            self._placed(part, part.rows.read(low + a, low + b))
            for part, low, high in self._overlaps(start, stop)
            for a, b in spans(high - low, self._piece_rows(part))
        )
        return self._assembled(pieces, max(stop - start, 0))

    def take(self, index: np.ndarray) -> Block:
        if len(self.paths) == 1:
            return self.parts[0].rows.take(index)
        if len(index) and (index[0] < 0 or index[-1] >= self.n_rows):
            raise IndexError(f"there are {self.n_rows:,} rows; asked for {index[0]:,} to {index[-1]:,}")
        shares = np.split(index, np.searchsorted(index, self._starts[1:-1]))
        pieces = (
            self._placed(part, part.rows.take(share[a:b] - origin))
            for part, origin, share in zip(self.parts, self._starts[:-1], shares, strict=True)
            for a, b in spans(len(share), self._piece_rows(part))
        )
        return self._assembled(pieces, len(index))

    def _open(self, path: str) -> DatasetPart:
        return open_part(path, self._names, self._locking)

    def _overlaps(self, start: int, stop: int) -> Iterator[tuple[DatasetPart, int, int]]:
        """Each part that holds some of the rows, with their range in it; for no rows, one empty range."""
        first = int(np.searchsorted(self._starts[:-1], start, side="right")) - 1
        for number in range(first, max(first + 1, int(np.searchsorted(self._starts[:-1], stop)))):
            part, origin = self.parts[number], int(self._starts[number])
            yield part, start - origin if number == first else 0, min(stop - origin, part.rows.n_rows)

    def _piece_rows(self, part: DatasetPart) -> int:
        return min(rows_within(part.rows, PIECE_BYTES), rows_within(self, PIECE_BYTES))

    def _placed(self, part: DatasetPart, block: Block) -> Block:
        return placed(block, shift(part.first_index, self.first_index), self.n_features, self.is_sparse)

    def _assembled(self, pieces: Iterator[Block], n_rows: int) -> Block:
        """One block from many, holding only one of them at a time."""
        row = 0
        if not self.is_sparse:
            block = np.empty((n_rows, self.n_features), self.dtype)
            for piece in pieces:
                block[row : (row := row + len(piece))] = piece
            return block
        values, indices, indptr = (np.empty(0, self.dtype), np.empty(0, np.int32), np.zeros(n_rows + 1, np.int32))
        for piece in pieces:
            stored = len(values)
            indptr[row + 1 : (row := row + piece.shape[0]) + 1] = piece.indptr[1:] + stored
            for whole, addition in ((values, piece.data), (indices, piece.indices)):
                whole.resize(stored + piece.nnz, refcheck=False)  # realloc grows a large array in place
                whole[stored:] = addition
        return csr(values, indices, indptr, self.n_features)
