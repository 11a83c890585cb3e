"""The rows to train on, with their encoded labels and weights."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

import numpy as np

from streamsvm.rows.classes import LABEL_STEP, label_step
from streamsvm.rows.mask import read_at
from streamsvm.rows.source import RowSource, spans
from streamsvm.rows.view import Selection, View, positions
from streamsvm.storage.files.column import Column, MemoryColumn


class Labels(NamedTuple):
    """Some rows' positions, labels and weights. `y` has class numbers, regression targets or an indicator matrix."""

    rows: np.ndarray
    y: np.ndarray
    weight: np.ndarray

    def subset(self, index: np.ndarray | slice) -> "Labels":
        return Labels(self.rows[index], self.y[index], self.weight[index])


def joined(pieces: list[Labels]) -> Labels:
    return Labels(*map(np.concatenate, zip(*pieces, strict=True)))


def _read_some(read: Callable[[int, int], np.ndarray], rows: np.ndarray, start: int, stop: int) -> np.ndarray:
    return read_at(read, rows[start:stop])


def _no_groups() -> None:
    return None


@dataclass(frozen=True)
class Data:
    """One-class training has no `y`. Without `weight`, every row weighs 1."""

    source: RowSource
    y: Column | None
    weight: Column | None = None
    # Gives keys, if some rows belong together and must share a fold. It may take a pass, which few fits need.
    groups: Callable[[], Column | None] = field(default_factory=lambda: _no_groups)
    stated_groups: Callable[[int, int], np.ndarray] | None = None  # reads the keys of the data's own groups or ids
    times: Callable[[int, int], np.ndarray] | None = None  # if so, later rows test

    def labels(self, selection: Selection) -> Labels:
        rows = positions(selection)

        def values(column: Column) -> np.ndarray:
            return column.read(selection.start, selection.stop) if isinstance(selection, slice) else column.take(rows)

        y = np.zeros(len(rows)) if self.y is None else values(self.y)
        return Labels(rows, y, np.ones(len(rows)) if self.weight is None else values(self.weight))

    def subset(self, rows: np.ndarray) -> "Data":
        """A view of these rows, with their labels and weights copied into memory."""
        y, weight = (None if column is None else MemoryColumn(column.take(rows)) for column in (self.y, self.weight))

        def groups() -> Column | None:
            return None if (keys := self.groups()) is None else MemoryColumn(keys.take(rows))

        stated, times = (read and partial(_read_some, read, rows) for read in (self.stated_groups, self.times))
        return Data(View(self.source, rows), y, weight, groups, stated, times)

    @property
    def label_bytes(self) -> int:
        """The size of one row's label."""
        return 0 if self.y is None else self.y.dtype.itemsize

    @property
    def label_step(self) -> int:
        return LABEL_STEP if self.y is None else label_step(self.y.dtype)

    def label_blocks(self) -> Iterator[Labels]:
        return (self.labels(slice(*span)) for span in spans(self.source.n_rows, self.label_step))
