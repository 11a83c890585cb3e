"""Sources hand out rows a block at a time, wherever the rows live."""

import math
from collections.abc import Callable, Iterable, Iterator
from typing import Protocol, TypeVar, runtime_checkable

import numpy as np

from streamsvm.rows.block import Block, block_bytes, is_sparse

Item = TypeVar("Item")

MAX_CLASSES = 10_000
MAX_PAIRED_CLASSES = 1000  # one-vs-one trains a problem for each pair of classes


@runtime_checkable
class RowSource(Protocol):
    """Rows of one width, with no NaN or infinity. Several threads may read them, and a worker may get a pickle."""

    @property
    def n_rows(self) -> int: ...

    @property
    def n_features(self) -> int: ...

    @property
    def is_sparse(self) -> bool: ...

    @property
    def row_bytes(self) -> float:
        """The mean size of a row once it is in a block."""

    def read(self, start: int, stop: int) -> Block:
        """Rows start to stop - 1."""

    def take(self, index: np.ndarray) -> Block:
        """The rows at strictly increasing positions, using little more memory than the result."""


@runtime_checkable
class LabelledSource(RowSource, Protocol):
    """Rows that bring their own labels and weights, as a dataset file does."""

    @property
    def first_index(self) -> int | None:
        """The LIBSVM index of column 0 (0 or 1), or None if the rows never were LIBSVM text."""

    @property
    def label_names(self) -> np.ndarray | None:
        """For multi-label data, the label that each column of `labels` stands for."""

    def labels(self, start: int, stop: int) -> np.ndarray | None:
        """Numbers, booleans or str; a 2-D indicator matrix for multi-label data; None if there are none."""

    def weights(self, start: int, stop: int) -> np.ndarray | None: ...


class MemoryRows:
    """One block as a source."""

    def __init__(self, block: Block) -> None:
        self.block = block
        self.n_rows: int = block.shape[0]
        self.n_features: int = block.shape[1] if block.ndim == 2 else 1
        self.is_sparse = is_sparse(block)
        self.row_bytes = block_bytes(block) / max(self.n_rows, 1)

    def read(self, start: int, stop: int) -> Block:
        return self.block if stop - start == self.n_rows else self.block[start:stop]

    def take(self, index: np.ndarray) -> Block:
        return self.block if len(index) == self.n_rows else self.block[index]


def spans(n_rows: int, step: int) -> Iterator[tuple[int, int]]:
    """Consecutive (start, stop) ranges of at most `step` rows."""
    return ((start, min(start + step, n_rows)) for start in range(0, n_rows, step))


def in_groups(
    items: Iterable[Item], size_of: Callable[[Item], float], enough: float, most_items: float = math.inf
) -> Iterator[list[Item]]:
    """Consecutive items. A group ends as soon as their sizes add up to `enough`, or it has `most_items`."""
    group, size = [], 0.0
    for item in items:
        group.append(item)
        if (size := size + size_of(item)) >= enough or len(group) >= most_items:
            yield group
            group, size = [], 0.0
    if group:
        yield group


def rows_within(source: RowSource, n_bytes: float) -> int:
    """How many of the source's rows make a block of about `n_bytes`; at least one."""
    return max(1, int(n_bytes / max(source.row_bytes, 8)))
