"""Batches of rows waiting to be written: the latest in memory, the rest in scratch files."""

import pickle
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Generic, TypeVar

import numpy as np

from streamsvm.rows.block import Block, block_bytes
from streamsvm.storage.files.scratch import Scratch
from streamsvm.storage.hdf5.texts import Texts

Batch = TypeVar("Batch", bound=Any)  # it has `nbytes`
_OBJECT_BYTES = 2000  # what even an empty batch takes


@dataclass(frozen=True, eq=False)
class RowBatch:
    """`labels` has one entry per row (NaN for none), or with `label_names` is a dense or CSR indicator."""

    rows: Block
    labels: Block
    label_names: np.ndarray | None = None
    weights: np.ndarray | None = None
    first_index: int | None = None
    ids: Texts | None = None
    groups: np.ndarray | None = None  # keys
    times: np.ndarray | None = None

    @property
    def nbytes(self) -> int:
        parts = (self.rows, self.labels, self.label_names, self.weights, self.groups, self.times)
        own = sum(block_bytes(part) for part in parts if part is not None)
        return _OBJECT_BYTES + own + (0 if self.ids is None else self.ids.nbytes)


class BatchQueue(Generic[Batch]):
    """Keeps about `most_bytes` in memory. The files are pickles, which is safe in a folder that is ours alone."""

    def __init__(self, scratch: Scratch, most_bytes: int) -> None:
        self._scratch, self._most_bytes = scratch, most_bytes
        self._files: list[Path] = []
        self._held: list[Batch] = []
        self._held_bytes = 0

    def add(self, batch: Batch) -> None:
        if self._held_bytes > self._most_bytes:
            path = self._scratch.path("batches")
            with open(path, "wb") as file:
                for held in self._held:
                    pickle.dump(held, file, protocol=5)
            self._files.append(path)
            self._held, self._held_bytes = [], 0
        self._held.append(batch)
        self._held_bytes += batch.nbytes

    def __iter__(self) -> Iterator[Batch]:
        for path in self._files:
            yield from _load(path)
        yield from self._held

    def drain(self) -> Iterator[Batch]:
        """Every batch for the last time. Files go once read, so the disk never holds the data twice."""
        for path in self._files:
            yield from _load(path)
            path.unlink()
        self._held.reverse()
        while self._held:
            yield self._held.pop()


def _load(path: Path) -> Iterator[Any]:
    with open(path, "rb") as file:
        while file.peek(1):
            yield pickle.load(file)
