"""Datasets: rows with their labels and weights, read from files as they are needed."""

import os
from collections.abc import Callable, Sequence
from functools import partial, reduce
from numbers import Integral
from typing import Any, cast

import h5py
import numpy as np

from streamsvm.budget import budget_bytes
from streamsvm.model.table import TableEncoding
from streamsvm.rows.block import Block, dense
from streamsvm.rows.classes import class_counts, label_step
from streamsvm.rows.mask import RowMask, read_at
from streamsvm.rows.source import RowSource, rows_within, spans
from streamsvm.rows.view import View, select
from streamsvm.storage.datasets.alignment import common_label_names, indicator, warn_if_doubtful
from streamsvm.storage.datasets.joined import JoinedRows
from streamsvm.storage.datasets.part import DatasetPart, Names
from streamsvm.storage.datasets.splitting import Index, Side, groups_by_class, held_out_mask, held_out_share, index_of
from streamsvm.storage.datasets.timeline import Timeline
from streamsvm.storage.files.column import PIECE_BYTES
from streamsvm.storage.files.paths import Paths, expand
from streamsvm.storage.files.remote import is_url
from streamsvm.storage.files.scratch import Scratch
from streamsvm.storage.hdf5.file import locking_of, still_on_disk
from streamsvm.storage.hdf5.matrix import StoredMatrix
from streamsvm.storage.keys import Workspace, text_keys
from streamsvm.storage.pickling import pickle_as
from streamsvm.storage.records import Record


class Dataset(JoinedRows):
    """Rows in files, as `open_dataset` returns them. Copying or pickling it sends paths, never rows.

    `data[rows]` is a view of some rows, by a slice, positions or a mask.
    """

    table: TableEncoding | None = None  # if the rows came from a table
    is_first_index_guessed = False  # whether it is 1 only because the text had no index 0
    is_temporary = False  # whether it is our own copy of some text or frame, which workers need not be able to see
    own_scratch: Scratch | None = None  # the folder of that copy
    side: Side | None = None  # if it is one of the two views that `split` gave

    def __init__(self, paths: Sequence[str], names: Names) -> None:
        super().__init__(paths, names)
        parts = self.parts
        for part in parts[1:]:
            _require_alike(parts[0], part)
        guessed = [part.rows.n_features for part in parts if part.is_first_index_guessed]
        if guessed and self.first_index == 1:
            self.is_first_index_guessed = True
            n_columns = max((part.rows.n_features for part in parts if part.first_index is None), default=0)
            warn_if_doubtful(", ".join(paths[:3]), max(guessed), n_columns)
        self.has_labels = parts[0].labels is not None
        self.has_weights = any(part.weights is not None for part in parts)
        self.feature_names = parts[0].feature_names
        self.label_names, self.table = parts[0].label_names, parts[0].table
        if len(parts) > 1 and self.label_names is not None:
            self.label_names = common_label_names(p.label_names for p in parts if p.label_names is not None)
        self._label_type = np.result_type(*(p.labels.dtype.base for p in parts if p.labels is not None), bool)

    def __repr__(self) -> str:
        files = self.paths[0] if len(self.paths) == 1 else f"{len(self.paths)} files"
        layout = "sparse" if self.is_sparse else "dense"
        return f"<Dataset of {self.n_rows:,} × {self.n_features:,}, {layout} {self.dtype}, in {files}>"

    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, tuple) and len(key) == 2 and (key[1] is ... or _is_everything(key[1])):
            key = key[0]
        if isinstance(key, tuple):
            raise IndexError("a view of a dataset has some of its rows, and all of its columns")
        if isinstance(key, Integral):
            return dense(self[[key]].read(0, 1))[0]
        return DatasetView(self, index_of(key, self.n_rows))

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in super().__getstate__().items() if name != "own_scratch"}

    def __exit__(self, *error: object) -> None:
        self.close()
        if self.own_scratch is not None:
            self.own_scratch.close()

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray:
        return np.asarray(dense(self.read(0, self.n_rows)), dtype)

    def split(
        self,
        test_size: float = 0.2,
        *,
        random_state: int = 0,
        memory: str | float = "auto",
        scratch: str | os.PathLike | None = None,
    ) -> tuple["Dataset", "Dataset"]:
        """Views of a training and a test set, drawn at random, with each class in the same share in both.

        `test_size` is a share or a number of the rows. The same `random_state` gives the same rows. Rows with one
        group or id stay on one side, and the share is then one of those. Finding such rows keeps within `memory`, with
        temporary files in `scratch`.

        If the rows have times, the latest are the test set. A group with rows before and after the cut keeps only
        those of one side, so some rows are then in neither set.
        """
        share, seed = held_out_share(self.n_rows, test_size), random_state or 0
        work = Workspace(budget_bytes(memory), scratch)
        keys = None if self.group_keys(0, 0) is None else work.read(self.group_keys, self.n_rows)
        if self.times(0, 0) is not None:
            return sides(self, *next(Timeline(work, self.times, self.n_rows, keys).splits([1 - share], seed)), share)
        groups = None if keys is None else groups_by_class(work, keys, self.labels)
        is_held_out = held_out_mask(self.n_rows, self.labels, test_size, seed, groups)
        return sides(self, ~is_held_out, is_held_out, share)

    @property
    def fileless_rows(self) -> RowSource | None:
        """If a cluster's workers hold the rows in place of files, the source that their tasks take them from."""
        return None

    def reader(self, name: str) -> Any:
        """The function that reads ranges of the "labels" or the "ids". A cluster's tasks may use it where they lie."""
        return getattr(self, name)

    def positions(self, start: int = 0, stop: int | None = None) -> np.ndarray:
        """Where these rows are in the files, counting from 0."""
        return np.arange(*slice(start, stop).indices(self.n_rows))

    def ids(self, start: int = 0, stop: int | None = None) -> np.ndarray | None:
        """The text of the table's id column, or None if there was none."""
        overlaps = list(self._overlaps(start, self.n_rows if stop is None else stop))
        pieces = [part.ids.read(low, max(low, high)).strings() for part, low, high in overlaps if part.ids is not None]
        return np.concatenate(pieces) if pieces else None

    def id_keys(self, start: int, stop: int) -> Any:
        """A 64-bit hash of each id, which is 0 for an empty one. None if there are no ids."""
        overlaps = self._overlaps(start, stop)
        pieces = [text_keys(part.ids.read(low, max(low, high))) for part, low, high in overlaps if part.ids is not None]
        return np.concatenate(pieces) if pieces else None

    def group_keys(self, start: int, stop: int) -> Any:
        """Rows that share a key, other than 0, stay on one side of any split. None if the rows have no groups.

        Without a column of groups, ids serve. But in time, the point is to predict what becomes of the same ones.
        """
        stated = self.stated_groups(start, stop)
        return self.id_keys(start, stop) if stated is None and self.times(0, 0) is None else stated

    def stated_groups(self, start: int, stop: int) -> Any:
        return _joined([(part.groups, low, high) for part, low, high in self._overlaps(start, stop)])

    def times(self, start: int = 0, stop: int | None = None) -> Any:
        """The numbers in the table's column of times, or its dates as days since 1970. None if there was none."""
        overlaps = self._overlaps(start, self.n_rows if stop is None else stop)
        return _joined([(part.times, low, high) for part, low, high in overlaps])

    @property
    def nnz(self) -> int:
        """The number of nonzeros. For someone else's dense file, counting them takes one pass."""
        for part in self.parts:
            if part.nnz is None:
                pieces = spans(part.rows.n_rows, rows_within(part.rows, PIECE_BYTES))
                part.nnz = sum(int(np.count_nonzero(part.rows.read(*piece))) for piece in pieces)
        return sum(part.nnz or 0 for part in self.parts)

    @property
    def left_out(self) -> np.ndarray:
        """As `DatasetPart.left_out`, with the lines counted through all the parts."""
        starts = np.cumsum([0, *(part.rows.n_rows + len(part.left_out) for part in self.parts)])
        return np.concatenate(
            [part.left_out + np.array([start, 0]) for part, start in zip(self.parts, starts, strict=False)]
        )

    @property
    def density(self) -> float:
        return self.nnz / max(self.n_rows * self.n_features, 1)

    def labels(self, start: int = 0, stop: int | None = None) -> np.ndarray | None:
        pieces = []
        for part, low, high in self._overlaps(start, self.n_rows if stop is None else stop):
            if part.labels is None:
                return None
            values = part.labels.read(low, high)
            if self.label_names is not None and (len(self.paths) > 1 or values.ndim == 1):
                values = indicator(np.c_[values], part.label_names, self.label_names)
            pieces.append(values if values.dtype.kind == "U" else values.astype(self._label_type, copy=False))
        return pieces[0] if len(pieces) == 1 else np.concatenate(pieces)

    def class_counts(self) -> dict[Any, int] | None:
        """Rows per label, in order of first appearance. None without labels, or with too many to be classes."""
        if (first := self.labels(0, 1)) is None:
            return None
        step = label_step(np.dtype((first.dtype, first.shape[1:])))
        blocks = (np.asarray(self.labels(*span)) for span in spans(self.n_rows, step))
        if self.label_names is None:
            return class_counts(blocks)
        counts = reduce(np.add, (np.count_nonzero(block, axis=0) for block in blocks))
        return dict(zip(self.label_names.tolist(), counts.tolist(), strict=True))

    def weights(self, start: int = 0, stop: int | None = None) -> np.ndarray | None:
        """A file without weights, among files with them, counts as having ones."""
        if not self.has_weights:
            return None
        pieces = [
            np.ones(max(high - low, 0)) if part.weights is None else part.weights.read(low, high)
            for part, low, high in self._overlaps(start, self.n_rows if stop is None else stop)
        ]
        return np.concatenate(pieces, dtype=np.float64)


class DatasetView(Dataset):
    """Some rows of a dataset, in any order. Nothing is read until it is needed."""

    def __init__(self, base: Dataset, index: Index) -> None:
        self.__dict__ |= base.__dict__ | {"_opened": None, "side": None}
        self._base, self._index, self.n_rows = base, index, len(index)

    def __repr__(self) -> str:
        return f"<View of {self.n_rows:,} rows of {self._base!r}>"

    @property
    def parts(self) -> list[DatasetPart]:
        return self._base.parts

    @property
    def fileless_rows(self) -> RowSource | None:
        if self._base.fileless_rows is None:
            return None
        return View(self._base, cast(Any, self._index)) if isinstance(self._index, RowMask) else self

    @property
    def nnz(self) -> int:
        blocks = (self.read(*piece) for piece in spans(self.n_rows, rows_within(self, PIECE_BYTES)))
        return sum(int((block != 0).sum()) for block in blocks)

    def read(self, start: int, stop: int) -> Block:
        return self._in_order(partial(select, self._base), self._rows(start, stop))

    def take(self, index: np.ndarray) -> Block:
        return self._in_order(partial(select, self._base), self._index[index])

    def positions(self, start: int = 0, stop: int | None = None) -> np.ndarray:
        return self._column(self._base.positions, start, stop)

    def ids(self, start: int = 0, stop: int | None = None) -> np.ndarray | None:
        return self._column(self._base.ids, start, stop)

    def id_keys(self, start: int, stop: int) -> Any:
        return self._column(self._base.id_keys, start, stop)

    def stated_groups(self, start: int, stop: int) -> Any:
        return self._column(self._base.stated_groups, start, stop)

    def times(self, start: int = 0, stop: int | None = None) -> Any:
        return self._column(self._base.times, start, stop)

    def labels(self, start: int = 0, stop: int | None = None) -> np.ndarray | None:
        return self._column(self._base.labels, start, stop)

    def weights(self, start: int = 0, stop: int | None = None) -> np.ndarray | None:
        return self._column(self._base.weights, start, stop)

    def _rows(self, start: int, stop: int | None) -> np.ndarray:
        return self._index[slice(*slice(start, stop).indices(self.n_rows)[:2])]

    def _column(self, read: Any, start: int, stop: int | None) -> Any:
        return None if read(0, 0) is None else self._in_order(partial(read_at, read), self._rows(start, stop))

    @staticmethod
    def _in_order(take: Callable[[np.ndarray], Any], rows: np.ndarray) -> Any:
        """`take` needs increasing positions."""
        if (rows[1:] > rows[:-1]).all():
            return take(rows)
        distinct, places = np.unique(rows, return_inverse=True)
        return take(distinct)[places]


pickle_as(Dataset=Dataset, DatasetView=DatasetView, Side=Record(Side, "whole train test share is_held_out"))


def sides(data: Dataset, is_trained: np.ndarray, is_held_out: np.ndarray, share: float) -> tuple[Dataset, Dataset]:
    """Views of these rows, which know that they are the two sides of a split."""
    masks = RowMask(is_trained), RowMask(is_held_out)
    train, test = (DatasetView(data, mask) for mask in masks)
    train.side, test.side = Side(data, *masks, share, False), Side(data, *masks, share, True)
    return train, test


def _is_everything(key: Any) -> bool:
    return isinstance(key, slice) and key == slice(None)


def _require_alike(first: DatasetPart, other: DatasetPart) -> None:
    found = [_label_description(part) for part in (first, other)]
    if found[0] != found[1]:
        raise ValueError(f"{first.path} has {found[0]} but {other.path} has {found[1]}; they cannot be joined")
    if first.table and other.table and (first.table.columns, *_roles(first)) != (other.table.columns, *_roles(other)):
        raise ValueError(
            f"{first.path} and {other.path} encode their tables differently; they cannot be joined. Convert the "
            "tables together, or the second with like= (--like)"
        )
    ours, theirs = first.feature_names, other.feature_names
    if ours is not None and theirs is not None and not np.array_equal(ours, theirs):
        raise ValueError(f"{first.path} and {other.path} have different feature names; they cannot be joined")


def _joined(ranges: list[tuple[Any, int, int]]) -> np.ndarray | None:
    pieces = [column.read(low, max(low, high)) for column, low, high in ranges if column is not None]
    return np.concatenate(pieces) if pieces else None


def _roles(part: DatasetPart) -> list[bool]:
    return [column is not None for column in (part.ids, part.groups, part.times)]


def _label_description(part: DatasetPart) -> str:
    if part.labels is None:
        return "no labels"
    if part.label_names is not None:
        return "sets of labels"
    return "text labels" if part.labels.dtype.kind in "UO" else "numeric labels"


def open_dataset(
    path: Paths,
    *,
    x: str = "X",
    y: str | None = "y",
    weight: str | None = "weight",
    labels: str | os.PathLike | None = None,
    one_hot: bool = False,
    transpose: bool = False,
) -> Dataset:
    """Open the HDF5 file, .npy file or zarr store at `path`, or a list or glob pattern of them, without reading rows.

    `x`, `y` and `weight` are paths inside the file. `x` is an array of two or more axes, or a CSR group. Labels and
    weights may be absent under their default names; None ignores them. A path may be an fsspec URL, such as
    "s3://bucket/rows.h5".

    `labels` is another file that holds `y`. With `one_hot`, a 0/1 matrix of labels is read as the classes 0, 1 and
    so on. With `transpose`, the last axis of `x` has the rows, as in MATLAB's files.
    """
    paths, apart = list(map(_absolute, expand(path))), None if labels is None else _absolute(expand(labels)[0])
    if apart is not None and len(paths) + len(expand(labels or [])) > 2:
        raise ValueError("labels= is one file, which goes with one file of rows")
    return Dataset(paths, Names(x, y, weight, apart, bool(one_hot), bool(transpose)))


def _absolute(path: str) -> str:
    return path if is_url(path) else os.path.abspath(path)


def is_h5py(value: Any) -> bool:
    return isinstance(value, h5py.Dataset | h5py.Group)


def rows_of(node: h5py.Dataset | h5py.Group) -> RowSource:
    """An open 2-D array or CSR group as a source. It pickles by path if its file is open read-only."""
    if still_on_disk(node.file):
        return JoinedRows([os.path.abspath(node.file.filename)], Names(node.name, None, None), locking_of(node.file))
    return StoredMatrix(node)
