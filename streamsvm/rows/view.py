"""A view selects or transforms another source's rows as they are read, and so needs no copy of them."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
from scipy import sparse

from streamsvm.rows.block import Block, as_block, csr, is_sparse, widened
from streamsvm.rows.source import RowSource

Selection = slice | np.ndarray  # consecutive rows, or strictly increasing positions
Transform = Callable[[Block, Selection], Block]


def select(source: RowSource, selection: Selection) -> Block:
    if isinstance(selection, slice):
        return source.read(selection.start, selection.stop)
    if len(selection) and selection[-1] - selection[0] + 1 == len(selection):
        return source.read(int(selection[0]), int(selection[-1]) + 1)
    return source.take(selection)


def positions(selection: Selection) -> np.ndarray:
    return np.arange(selection.start, selection.stop) if isinstance(selection, slice) else selection


class View:
    """The rows of `base` at `index` (default: all), passed through a picklable `transform`.

    The transform is also told which of the base's rows it has.
    """

    def __init__(self, base: RowSource, index: np.ndarray | None = None, transform: Transform | None = None) -> None:
        self.base, self.index, self.transform = base, index, transform
        self.n_rows = base.n_rows if index is None else len(index)
        self.n_features, self.is_sparse, self.row_bytes = base.n_features, base.is_sparse, base.row_bytes
        if transform is not None:
            shape = self.read(0, 0)
            self.n_features, self.is_sparse = shape.shape[1] if shape.ndim == 2 else 1, is_sparse(shape)

    def locate(self, selection: Selection) -> Selection:
        """Where these rows of the view are in the base."""
        return selection if self.index is None else self.index[selection]

    def read(self, start: int, stop: int) -> Block:
        return self._rows(slice(start, stop))

    def take(self, index: np.ndarray) -> Block:
        return self._rows(index)

    def _rows(self, selection: Selection) -> Block:
        located = self.locate(selection)
        block = select(self.base, located)
        return block if self.transform is None else self.transform(block, located)


class ToScale(View):
    """The rows of `base`, with what a scale has to know about them.

    Only the rows at `counted` (default: all) set it. `noise` is each feature's rounding error, where that is more than
    its values show; with None, even the least difference is scaled. `lists` is as in `ColumnStatistics`.
    """

    def __init__(
        self, base: RowSource, counted: np.ndarray | None, noise: np.ndarray | float | None, lists: Sequence = ()
    ) -> None:
        super().__init__(base)
        self.counted, self.noise, self.lists = View(base, counted), noise, lists


def aligned(source: RowSource, first_index: int | None, model_first_index: int | None, n_features: int) -> RowSource:
    """A dataset's columns lined up with a model's, and at least as many, so that an index keeps its meaning."""
    shift = 0 if first_index is None or model_first_index is None else first_index - model_first_index
    if shift == 0 and source.n_features >= n_features:
        return source
    return View(source, transform=partial(_shifted, shift, n_features))


def _shifted(shift: int, n_features: int, block: Block, _: Selection) -> Block:
    if shift == 0:
        return widened(block, n_features)
    rows = sparse.csr_array(block)
    width, columns = max(block.shape[1] + shift, n_features), rows.indices + shift
    if shift > 0:
        return csr(rows.data, columns, rows.indptr, width)
    # Index 0 is a feature that the model never saw: it goes after all others, where it still counts in distances.
    return as_block(csr(rows.data, np.where(columns < 0, width, columns), rows.indptr, width + 1))


def numbered(gram: RowSource) -> RowSource:
    """A Gram matrix with each row's number, from 1, put before it, as a precomputed kernel reads it."""
    return View(gram, transform=_with_row_numbers)


def _with_row_numbers(block: Block, selection: Selection) -> Block:
    row_numbers = positions(selection)[:, None] + 1.0
    return as_block(sparse.hstack([row_numbers, block])) if is_sparse(block) else np.hstack([row_numbers, block])
