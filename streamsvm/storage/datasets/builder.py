"""Makes a dataset file from batches of rows.

Width, density and precision are known only after the last row. So batches wait in a queue, and the file
is then written once, contiguous, in its final form. Appending writes a new file from the old and the new.
"""

import errno
import itertools
import os
import shutil
import tempfile
from array import array
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from pathlib import Path

import numpy as np

from streamsvm.budget import UNWRITTEN_ROWS_SHARE, require
from streamsvm.model.recoding import recoded
from streamsvm.model.table import DENSE_FROM, TableEncoding
from streamsvm.rows.block import is_sparse, narrowed, placed
from streamsvm.rows.source import rows_within, spans
from streamsvm.storage.datasets.alignment import common_columns, common_label_names, indicator, shift, warn_if_doubtful
from streamsvm.storage.datasets.batch_queue import BatchQueue, RowBatch
from streamsvm.storage.datasets.dataset import Dataset, open_dataset
from streamsvm.storage.datasets.hdf5_part import FORMAT, FORMAT_VERSION, Hdf5Part
from streamsvm.storage.files.atomic import locked, naming_when_full, require_writable, writable_file
from streamsvm.storage.files.column import PIECE_BYTES
from streamsvm.storage.files.remote import is_url, require_local
from streamsvm.storage.files.scratch import Scratch
from streamsvm.storage.hdf5.arrays import ArrayWriter, decoded, encoded, write_array
from streamsvm.storage.hdf5.file import NewFile, create_file
from streamsvm.storage.hdf5.matrix import MatrixForm, MatrixWriter
from streamsvm.storage.hdf5.texts import Texts, TextsWriter
from streamsvm.storage.outputs import Kind, require_replaceable

LEAST_MEMORY = 16_000_000
_MAX_HELD = 32 << 20
_MEMBERS = {"X", "y", "weight", "label_names", "feature_names", "table", "id", "classes", "left_out", "crc32"}
_MEMBERS |= {"group", "time"}
SHORT_LABEL = 32  # bytes; if a table has a longer one, each is stored once, and the rows have their positions


class BatchTotals:
    """The size and the types that a file needs to hold the batches so far."""

    def __init__(self) -> None:
        self.n_rows = self.nnz = self.n_labelled = self.n_ids = self.id_bytes = 0
        self.widths: dict[int | None, int] = {}  # the widest batch for each first index
        self.dtype: np.dtype = np.dtype(np.float32)
        self.label_type: np.dtype | None = None
        self.has_label_sets = self.has_weights = False

    def add(self, batch: RowBatch) -> None:
        rows, labels = batch.rows, batch.labels
        n_labelled = int(np.count_nonzero(labels == labels)) if batch.label_names is None else rows.shape[0]
        if n_labelled:
            seen = labels.dtype if self.label_type is None else self.label_type
            if (seen.kind == "S") != (labels.dtype.kind == "S"):
                raise ValueError(f"labels change between text and numbers at row {self.n_rows:,}; use one kind")
            self.label_type = np.promote_types(seen, labels.dtype)
        self.n_rows += rows.shape[0]
        self.n_labelled += n_labelled
        self.nnz += rows.nnz if is_sparse(rows) else int(np.count_nonzero(rows != 0))
        self.widths[batch.first_index] = max(self.widths.get(batch.first_index, 0), rows.shape[1])
        self.dtype = np.promote_types(self.dtype, rows.dtype)
        self.has_label_sets |= batch.label_names is not None
        self.has_weights |= batch.weights is not None
        if batch.ids is not None:
            self.n_ids, self.id_bytes = self.n_ids + rows.shape[0], self.id_bytes + len(batch.ids.characters)

    def join(self, other: "BatchTotals") -> None:
        """For batches of one table, as yet without their features."""
        for name in ("n_rows", "n_labelled", "n_ids", "id_bytes"):
            vars(self)[name] += vars(other)[name]
        types = [one.label_type for one in (self, other) if one.label_type is not None]
        self.label_type, self.has_weights = (
            np.result_type(*types) if types else None,
            other.has_weights or self.has_weights,
        )


class DatasetBuilder:
    """Takes batches with `add`, and writes the file at `commit`. It serves both `convert` and `DatasetWriter`."""

    def __init__(self, path: str | os.PathLike, append: bool, layout: str, budget: int) -> None:
        if layout not in ("auto", "dense", "sparse"):
            raise ValueError(f'layout must be "auto", "dense" or "sparse"; got {layout!r}')
        require(budget, LEAST_MEMORY, "writing a dataset")
        self.layout, self.budget = layout, budget
        if append:  # a store has no lock to keep two writers from losing each other's rows
            require_local(path, "a dataset to append to")
        self.path: str | Path
        if is_url(path):
            require_writable(path)
            self.path, self._folder = os.fspath(path), Path(tempfile.gettempdir())
        else:
            self.path = file = writable_file(path)
            self._folder = file.parent
            if file.exists() and not file.is_file():
                raise ValueError(f"{path} is not a regular file, and HDF5 can be written to nothing else")
        if not append:
            require_replaceable(path, Kind.DATASET)
        self.scratch = Scratch(self._folder)
        self._queue: BatchQueue[RowBatch] = self.new_queue()
        self._later: Iterator[RowBatch] = iter(())
        self.first_unlabelled = f"{path}: the rows already there"  # for the message, if others have labels
        self.earlier = _appendable(self.path) if append and os.path.exists(self.path) else None
        self.feature_names = self.earlier.feature_names if self.earlier is not None else None
        self.table = self.earlier.table if self.earlier is not None else None
        self.classes: dict[str, int] = {}  # a table's labels of text, whose positions its batches have
        self.left_out = array("q", () if self.earlier is None else self.earlier.parts[0].left_out.ravel().tolist())
        self.is_first_index_stated = self.earlier is None or not self.earlier.is_first_index_guessed
        self._append, self._process = append, os.getpid()
        self._count_earlier()

    def _count_earlier(self) -> None:
        self.totals = BatchTotals()
        for batch in self._earlier_batches():
            self.totals.add(batch)

    def new_queue(self) -> BatchQueue:
        return BatchQueue(self.scratch, min(_MAX_HELD, int(UNWRITTEN_ROWS_SHARE * self.budget)))

    def describe(self, table: TableEncoding) -> None:
        """Say how the rows were made from a table, before any is added. Appended ones only add features to that."""
        if self.table is None:
            self.table = table
        elif self.table.columns != table.columns:
            pairs = zip(self.table.columns, table.columns, strict=True)
            columns = (replace(old, categories=new.categories, marks_missing=new.marks_missing) for old, new in pairs)
            self.table = replace(self.table, columns=tuple(columns))
            self._count_earlier()
        self.feature_names = self.table.feature_names

    def add(self, batch: RowBatch) -> None:
        """The builder keeps the batch's arrays."""
        self._require_own_process()
        batch = replace(batch, rows=narrowed(batch.rows))
        if self.classes and batch.labels.dtype.kind == "S":
            batch = replace(batch, labels=self._stored_labels(decoded(batch.labels)))
        elif self.classes and batch.labels.dtype != np.int32 and (batch.labels == batch.labels).any():
            raise ValueError(f"labels change between text and numbers at row {self.totals.n_rows:,}; use one kind")
        self.totals.add(batch)
        with naming_when_full(self.path):
            self._queue.add(batch)

    def add_later(self, batches: Iterator[RowBatch], n_features: int, n_stored: int, dtype: type) -> None:
        """The last batches, which go straight into the file. `totals` must have had each of them without its features.

        They store `n_stored` values in all, zeros included.
        """
        self._later, self.totals.widths[None] = batches, n_features
        self.totals.nnz, self.totals.dtype = n_stored, np.dtype(dtype)

    def close(self) -> None:
        self.scratch.close()
        self.earlier = None

    def _require_own_process(self) -> None:
        if os.getpid() != self._process:
            raise ValueError(
                f"the writer of {self.path} was opened before a fork, and this process's rows would be lost; "
                "write a file in each process, and open them together"
            )

    def commit(self) -> None:
        self._require_own_process()
        totals = self.totals
        if totals.n_rows == 0:
            raise ValueError(f"no rows were written to {self.path}")
        if 0 < totals.n_labelled < totals.n_rows and not totals.has_label_sets:
            raise ValueError(f"{self.first_unlabelled}: the label is missing, though other rows have one")
        if 0 < totals.n_ids < totals.n_rows:
            raise ValueError(f"{self.path}: the rows that are appended must have ids exactly if those in the file do")
        first_index, width = common_columns(totals.widths.items())
        if first_index == 1 and not self.is_first_index_stated:
            warn_if_doubtful(self.path, totals.widths[1], totals.widths.get(None, 0))
        form, guard = self._form(width), None if is_url(self.path) else self._sole_writer()
        with create_file(self.path, FORMAT, FORMAT_VERSION, guard) as output:
            if first_index is not None:
                output.file.attrs["first_index"] = first_index
                output.file.attrs["first_index_stated"] = int(self.is_first_index_stated)
            if self.table is not None:
                write_array(output, "table", np.frombuffer(self.table.to_json().encode(), np.uint8))
            elif self.feature_names is not None:
                write_array(output, "feature_names", self.feature_names)
            if self.left_out:
                lines = np.frombuffer(self.left_out, np.int64).reshape(-1, 2)
                write_array(output, "left_out", lines[lines[:, 0].argsort()])
            output.file.attrs["nnz"] = self._write(output, form, first_index, self._label_names())

    @contextmanager
    def _sole_writer(self) -> Iterator[None]:
        """No other writer may swap the file between this check and our own swap, or its rows would be lost."""
        with locked(Path(self.path)) if self._append or os.path.exists(self.path) else nullcontext():
            if self.earlier is not None:
                self.earlier.check_visible()
            elif self._append and os.path.exists(self.path):
                raise ValueError(f"{self.path} has changed: another writer made it meanwhile; append again")
            yield

    def _form(self, width: int) -> MatrixForm:
        totals, layout = self.totals, self.layout
        if self.feature_names is not None and len(self.feature_names) != width:
            raise ValueError(f"{self.path} has {len(self.feature_names)} named features; the new rows need {width}")
        if layout == "auto" and self.earlier is not None and self.earlier.n_features == width:
            layout = "sparse" if self.earlier.is_sparse else "dense"
        if layout == "sparse" or (layout == "auto" and totals.nnz < DENSE_FROM * totals.n_rows * width):
            return MatrixForm(totals.n_rows, width, totals.dtype.type, totals.nnz)
        form = MatrixForm(totals.n_rows, width, totals.dtype.type, None)
        require(self.budget, 4 * form.row_bytes, f'dense rows of {width:,} features (try layout="sparse")')
        if (size := form.n_rows * form.row_bytes) > shutil.disk_usage(self._folder).total:
            raise OSError(errno.ENOSPC, f'{size / 1e9:,.0f} GB would not fit; try layout="sparse"', str(self.path))
        return form

    def _label_names(self) -> np.ndarray | None:
        if not self.totals.has_label_sets:
            return None
        batches = itertools.chain(self._earlier_batches(), self._queue)
        return common_label_names(b.labels if b.label_names is None else b.label_names for b in batches)

    def _write(self, output: NewFile, form: MatrixForm, first_index: int | None, names: np.ndarray | None) -> int:
        """Returns the number of nonzeros."""
        nnz, rows, labels, weights = 0, MatrixWriter(output, "X", form), None, None
        classes = self._write_classes(output)
        if classes is not None:
            labels = ArrayWriter(output, "y", (form.n_rows,), classes.dtype)
        elif names is not None:
            write_array(output, "label_names", names)
            labels = ArrayWriter(output, "y", (form.n_rows, len(names)), np.int8)
        elif self.totals.label_type is not None:
            labels = ArrayWriter(output, "y", (form.n_rows,), self.totals.label_type)
        if self.totals.has_weights:
            weights = ArrayWriter(output, "weight", (form.n_rows,), np.float64)
        ids = TextsWriter(output, "id", form.n_rows, self.totals.id_bytes) if self.totals.n_ids else None
        groups = self.table and self.table.group and ArrayWriter(output, "group", (form.n_rows,), np.uint64)
        times = self.table and self.table.time and ArrayWriter(output, "time", (form.n_rows,), np.float64)
        row_bytes = (form.row_bytes if form.nnz is None else 1) + (0 if names is None else len(names))
        step = max(1, int(2 * PIECE_BYTES / row_bytes))
        for batch in _cut(itertools.chain(self._earlier_batches(), self._queue.drain(), self._later), step):
            nnz += int(np.count_nonzero((batch.rows.data if is_sparse(batch.rows) else batch.rows) != 0))
            offset = shift(batch.first_index, first_index)
            rows.append(placed(batch.rows, offset, form.n_features, form.nnz is not None))
            if labels and classes is not None:
                labels.append(classes[batch.labels])
            elif labels:
                labels.append(batch.labels if names is None else indicator(batch.labels, batch.label_names, names))
            if weights:
                weights.append(np.ones(batch.rows.shape[0]) if batch.weights is None else batch.weights)
            if ids and batch.ids is not None:
                ids.append(batch.ids)
            for role, writer, values in (("group", groups, batch.groups), ("time", times, batch.times)):
                if writer and values is None:
                    raise ValueError(f"{self.path} has a {role} for each row, so only a table can be appended to it")
                if writer and values is not None:
                    writer.append(values)
        return nnz

    def _write_classes(self, output: NewFile) -> np.ndarray | None:
        """Returns what the file has for each of the `classes`: short text itself, or else its position."""
        if not self.classes or self.totals.label_type is None:
            return None
        words = [word.encode() for word in self.classes]
        if max(map(len, words)) <= SHORT_LABEL:
            return np.array(words)
        texts = Texts(np.array(list(map(len, words))), np.frombuffer(b"".join(words), np.uint8))
        TextsWriter(output, "classes", len(words), len(texts.characters)).append(texts)
        return np.arange(len(words), dtype=np.int32)

    def _stored_labels(self, labels: np.ndarray) -> np.ndarray:
        if self.table is None or labels.dtype.kind not in "UO":
            return encoded(labels)
        return np.array([self.classes.setdefault(word, len(self.classes)) for word in labels.tolist()], np.int32)

    def _earlier_batches(self) -> Iterator[RowBatch]:
        if (data := self.earlier) is None:
            return
        rows = data if data.table is None or self.table is None else recoded(data, data.table, self.table)
        column, step = data.parts[0].labels, rows_within(rows, PIECE_BYTES)
        for start, stop in spans(data.n_rows, step if column is None else min(step, column.piece_rows)):
            labels = data.labels(start, stop)
            labels = np.full(stop - start, np.nan) if labels is None else self._stored_labels(labels)
            ids = None if data.parts[0].ids is None else data.parts[0].ids.read(start, stop)
            others = data.label_names, data.weights(start, stop), data.first_index, ids
            block = data.read(start, stop) if rows is data else narrowed(rows.read(start, stop))
            yield RowBatch(block, labels, *others, data.stated_groups(start, stop), data.times(start, stop))


def _appendable(path: str | os.PathLike) -> Dataset:
    data = open_dataset(path)
    if not isinstance(data.parts[0], Hdf5Part) or not data.parts[0].is_ours or data.parts[0].members - _MEMBERS:
        raise ValueError(
            f"{path} holds things that streamsvm did not write, and appending would lose them; "
            "write a second file, and open the two together"
        )
    return data


def _cut(batches: Iterable[RowBatch], step: int) -> Iterator[RowBatch]:
    for batch in batches:
        if batch.rows.shape[0] <= step:
            yield batch
            continue
        for piece in itertools.starmap(slice, spans(batch.rows.shape[0], step)):
            columns = {name: vars(batch)[name] for name in ("rows", "labels", "weights", "groups", "times")}
            ids = None if piece.start else batch.ids  # the first piece has them all
            yield replace(batch, **{name: one[piece] for name, one in columns.items() if one is not None}, ids=ids)
