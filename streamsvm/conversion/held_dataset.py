"""A dataset that has no file: its parts stay on the workers that encoded them."""

from collections import Counter
from functools import partial
from typing import Any

import numpy as np

from streamsvm.execution.executor import LazyBlock
from streamsvm.execution.held import Held, cut
from streamsvm.rows.block import Block
from streamsvm.rows.classes import class_counts
from streamsvm.rows.source import MAX_CLASSES
from streamsvm.rows.view import Selection
from streamsvm.storage.datasets.batch_queue import RowBatch
from streamsvm.storage.datasets.builder import SHORT_LABEL
from streamsvm.storage.datasets.dataset import Dataset
from streamsvm.storage.datasets.part import DatasetPart, Names
from streamsvm.storage.files.stamp import FileStamp
from streamsvm.storage.hdf5.matrix import MatrixForm
from streamsvm.storage.keys import text_keys


def rows_in(batch: RowBatch, selection: Selection) -> Block:
    return cut(batch.rows, selection)


class _HeldPart(DatasetPart):
    def __init__(self, rows: Held, encoder: Any, classes: list[str], left_out: np.ndarray) -> None:
        self.path, self.stamp, self.linked = encoder.first_place, FileStamp(0, 0), {}
        self.rows, self.table, self.feature_names, self.left_out = (
            rows,
            encoder.table,
            encoder.table.feature_names,
            left_out,
        )
        n_stored = round(rows.n_rows * encoder.table.stored_entries) if rows.is_sparse else None
        self.form = MatrixForm(rows.n_rows, rows.n_features, encoder.dtype, n_stored)

        def column(name: str, is_there: object, dtype: Any) -> Held | None:
            return rows.picking(partial(_column, name, dtype), dtype) if is_there else None

        self.weights, self.times = column("weights", self.table.weight, float), column("times", self.table.time, float)
        self.groups, self.labels = (
            column("groups", self.table.group, np.uint64),
            column("labels", encoder.label, encoder.totals.label_type),
        )
        if self.labels is not None and classes:
            names = np.array(classes, str if max(len(name.encode()) for name in classes) <= SHORT_LABEL else object)
            self.labels = self.labels.mapped(names.take, names.dtype)

    @staticmethod
    def recognises(path: str) -> bool:
        return False


class HeldDataset(Dataset):
    """Each part is a `RowBatch`. `encoder` is the `TableEncoder` that made them."""

    is_temporary = True

    def __init__(self, rows: Held, encoder: Any, classes: list[str], left_out: np.ndarray) -> None:
        self._part, self._held_rows = _HeldPart(rows, encoder, classes, left_out), rows
        has_ids = encoder.table.id is not None
        self._ids = rows.picking(_ids, object) if has_ids else None
        self._id_keys = rows.picking(_id_keys, np.uint64) if has_ids else None
        super().__init__([self._part.path], Names())

    def __reduce__(self) -> tuple:
        raise TypeError("a dataset that a cluster's workers hold cannot be pickled; convert the table to a file")

    @property
    def parts(self) -> list[DatasetPart]:
        return [self._part]

    @property
    def fileless_rows(self) -> Held:
        return self._held_rows

    def reader(self, name: str) -> Any:
        return {"labels": self._part.labels, "ids": self._ids}[name]

    def class_counts(self) -> dict[Any, int] | None:
        if (labels := self._part.labels) is None:
            return None
        blocks = [LazyBlock(_counted, (piece,)) for piece in labels.pieces(slice(0, self.n_rows))]
        counts = labels.link.results(blocks)
        return None if None in counts or len(found := sum(counts, Counter[Any]())) > MAX_CLASSES else found

    def ids(self, start: int = 0, stop: int | None = None) -> Any:
        return self._ids and self._ids.read(start, self.n_rows if stop is None else stop)

    def id_keys(self, start: int, stop: int) -> Any:
        return self._id_keys and self._id_keys.read(start, stop)

    def _open(self, path: str) -> DatasetPart:
        return self._part


def _column(name: str, dtype: Any, batch: RowBatch, selection: Selection) -> np.ndarray:
    return vars(batch)[name][selection].astype(dtype, copy=False)


def _counted(labels: np.ndarray) -> Counter | None:
    return class_counts([labels])


def _ids(batch: RowBatch, selection: Selection) -> np.ndarray:
    assert batch.ids is not None
    return batch.ids.strings()[selection]


def _id_keys(batch: RowBatch, selection: Selection) -> np.ndarray:
    assert batch.ids is not None
    return text_keys(batch.ids)[selection]
