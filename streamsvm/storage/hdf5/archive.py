"""The checked HDF5 container that models and checkpoints are stored in."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import h5py
import numpy as np

from streamsvm.rows.block import is_sparse, value_type
from streamsvm.rows.source import MemoryRows, RowSource, rows_within, spans
from streamsvm.storage.files.column import PIECE_BYTES, Column
from streamsvm.storage.files.scratch import Scratch
from streamsvm.storage.hdf5.arrays import ArrayWriter, StoredArray, decoded, is_contiguous, write_array
from streamsvm.storage.hdf5.file import NewFile, create_file, open_file, reading, require_format
from streamsvm.storage.hdf5.matrix import MatrixForm, MatrixWriter, StoredMatrix

SCRATCH_FORMAT = "streamsvm-scratch"


class ArchiveWriter:
    """Names may contain "/"."""

    def __init__(self, output: NewFile) -> None:
        self._output = output

    def put_json(self, name: str, value: Any) -> None:
        """NumPy numbers and arrays inside `value` come back as Python's."""
        self.put_array(name, np.array(json.dumps(value, default=_plain).encode()))

    def put_array(self, name: str, array: np.ndarray) -> None:
        write_array(self._output, name, np.atleast_1d(array))
        if np.ndim(array) == 0:
            self._output.file[name].attrs["scalar"] = 1

    def put_column(self, name: str, column: Column) -> None:
        writer = ArrayWriter(self._output, name, (len(column), *column.dtype.shape), column.dtype.base)
        for start, stop in spans(len(column), max(1, PIECE_BYTES // max(column.dtype.itemsize, 1))):
            writer.append(column.read(start, stop))

    def put_rows(self, name: str, rows: RowSource) -> None:
        pieces = list(spans(rows.n_rows, rows_within(rows, PIECE_BYTES)))
        dtype, nnz = np.dtype(np.float32), 0
        for block in (rows.read(*piece) for piece in pieces):  # an array's size is fixed when it is made
            if block.dtype.kind != "f":
                raise ValueError("only rows of numbers can be stored in a file; use pickle for other objects")
            dtype = np.promote_types(dtype, block.dtype)
            if rows.is_sparse:
                nnz += block.nnz if is_sparse(block) else int(np.count_nonzero(block))
        form = MatrixForm(rows.n_rows, rows.n_features, value_type(dtype), nnz if rows.is_sparse else None)
        writer = MatrixWriter(self._output, name, form)
        for piece in pieces:
            writer.append(rows.read(*piece))


def _plain(value: Any) -> Any:
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist()
    raise ValueError(f"{value!r} cannot be stored in a file")


class Archive:
    def __init__(self, file: h5py.File) -> None:
        self.path = file.filename
        self._nodes: dict[str, Any] = {}
        self._collect_nodes(file)

    def _collect_nodes(self, group: h5py.Group) -> None:
        """Open every node, and refuse whatever could reach into another file or expand when read."""
        for key in group:
            linked = group.id.links.get_info(key.encode()).type != h5py.h5l.TYPE_HARD
            node = None if linked else group[key]
            name = f"{group.name}/{key}".lstrip("/")
            if isinstance(node, h5py.Group) and h5py.h5o.get_info(node.id).rc == 1:  # one link only, so no cycle
                self._collect_nodes(node)
            elif not (isinstance(node, h5py.Dataset) and node.shape and is_contiguous(node)):
                raise ValueError(
                    f"{self.path}: {name} is a link, or has external, virtual or packed storage; "
                    "streamsvm writes no such thing, so the file was altered and is refused"
                )
            self._nodes[name] = node

    def _node(self, name: str) -> Any:
        if name not in self._nodes:
            raise ValueError(f"{self.path} is incomplete: it has no {name}")
        return self._nodes[name]

    def json(self, name: str) -> Any:
        """Parsed from the stored bytes: NumPy takes hundreds of times a string's size to decode it."""
        with reading(self.path):
            text = StoredArray(self._node(name), checked=True).read(0, 1).item().decode()
        return json.loads(text)

    def array(self, name: str) -> np.ndarray:
        with reading(self.path):
            node = self._node(name)
            values = decoded(StoredArray(node, checked=True).read(0, len(node)))
            return values.reshape(()) if "scalar" in node.attrs else values

    def stored(self, name: str) -> StoredArray:
        """An array that is read on demand, as `rows` are."""
        with reading(self.path):
            return StoredArray(self._node(name), checked=True)

    def column_into(self, name: str, column: Column) -> None:
        stored = self.stored(name)
        if stored.shape != (expected := (len(column), *column.dtype.shape)):
            raise ValueError(f"{stored.name} has shape {stored.shape}, where {expected} is needed")
        for start, stop in spans(len(stored), stored.piece_rows):
            column.write(start, stored.read(start, stop))

    def rows(self, name: str) -> RowSource:
        """Read and verified on demand, even after the archive is closed or its path is replaced."""
        with reading(self.path):
            return StoredMatrix(self._node(name), checked=True)


def copied_rows(rows: RowSource, held_bytes: float, folder: str | os.PathLike | None = None) -> RowSource:
    """A copy that outlasts the rows' own file. One of more than `held_bytes` is in a nameless temporary file."""
    if rows.n_rows * rows.row_bytes <= held_bytes:
        return MemoryRows(rows.read(0, rows.n_rows).copy())
    with Scratch(folder) as scratch:
        with write_archive(path := scratch.path("rows.h5"), SCRATCH_FORMAT, 1) as writer:
            writer.put_rows("rows", rows)
        with read_archive(path, SCRATCH_FORMAT, 1) as archive:
            return archive.rows("rows")


@contextmanager
def write_archive(path: str | os.PathLike, format_name: str, version: int) -> Iterator[ArchiveWriter]:
    """`path` changes only if the block succeeds."""
    with create_file(path, format_name, version) as output:
        yield ArchiveWriter(output)


@contextmanager
def read_archive(path: str | os.PathLike, format_name: str, newest_version: int) -> Iterator[Archive]:
    with open_file(path) as file:
        with reading(path):
            require_format(file, format_name, newest_version)
            archive = Archive(file)
        yield archive
