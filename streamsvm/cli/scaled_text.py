"""A dataset's ranges, and its rows scaled and printed as svm-scale prints them."""

from collections.abc import Iterator
from dataclasses import replace
from functools import reduce

import numpy as np
from scipy import sparse

from streamsvm import Dataset
from streamsvm.budget import SCALED_TEXT_SHARE, require
from streamsvm.cli.labels import label_words
from streamsvm.rows.block import MAX_FEATURES, Block, csr, dense
from streamsvm.rows.classes import LABEL_STEP
from streamsvm.rows.scaling import ColumnStatistics, require_scalable
from streamsvm.rows.source import rows_within, spans
from streamsvm.storage.libsvm.ranges import IntervalMap, Limits, Ranges

_BYTES_PER_COLUMN = 200  # statistics and their temporaries
_BYTES_PER_WORD = 400  # a value on its way to being text


class Scaler:
    """Reads the data once for the ranges of its features, and once more to print it."""

    def __init__(self, data: Dataset, budget: int) -> None:
        require_scalable(data.n_features)
        require(budget, _BYTES_PER_COLUMN * data.n_features, f"the ranges of {data.n_features:,} features")
        self._data, self._first_index = data, 1 if data.first_index is None else data.first_index
        self._block_bytes = min(int(SCALED_TEXT_SHARE * budget), 1 << 24)
        self.n_written = 0
        blocks = (data.read(*span) for span in spans(data.n_rows, rows_within(data, self._block_bytes / 4)))
        statistics = reduce(ColumnStatistics.merged, map(ColumnStatistics.of, blocks))
        varying = np.flatnonzero(statistics.high > statistics.low)
        self._indices, self._extent = varying + self._first_index, (statistics.low[varying], statistics.high[varying])

    def ranges(self, limits: Limits, y_limits: Limits | None, restored: Ranges | None) -> Ranges:
        """The ranges to scale by: those restored from a file, and the data's own for whatever the file lacks."""
        ranges = restored or Ranges(self._indices, IntervalMap(limits, *self._extent))
        if ranges.y is None and y_limits is None:
            return ranges
        first = self._data.labels(0, 1)
        if first is None or first.ndim > 1 or first.dtype.kind in "UO":
            raise ValueError("labels can be scaled only if each row has one, and it is a number")
        if ranges.y is not None or y_limits is None:
            return ranges
        blocks = (np.asarray(self._data.labels(*span), float) for span in spans(self._data.n_rows, LABEL_STEP))
        lows, highs = zip(*((block.min(), block.max()) for block in blocks), strict=True)
        return replace(ranges, y=IntervalMap(y_limits, min(lows), max(highs)))

    def dropped(self, ranges: Ranges) -> np.ndarray:
        """The indices that vary in the data but have no range."""
        return np.setdiff1d(self._indices, ranges.indices)

    def texts(self, ranges: Ranges) -> Iterator[str]:
        """The scaled rows as text, a block at a time. Only the features whose 0 is shifted are made dense."""
        data, is_shifted = self._data, ranges.x(np.zeros(len(ranges.indices))) != 0
        shifted, unshifted = np.flatnonzero(is_shifted), np.flatnonzero(~is_shifted)
        words = 1 + len(shifted) + data.row_bytes / 4
        for span in spans(data.n_rows, max(int(self._block_bytes / (_BYTES_PER_WORD * words)), 1)):
            rows = self._select_features(data.read(*span), ranges.indices)
            dense_part = sparse.csr_array(ranges.x.at(shifted)(dense(rows[:, shifted])))
            sparse_part = rows[:, unshifted]
            sparse_part.data = ranges.x.at(unshifted[sparse_part.indices])(sparse_part.data)
            scaled = _placed(dense_part, ranges.indices[shifted]) + _placed(sparse_part, ranges.indices[unshifted])
            self.n_written += scaled.nnz
            yield _text(self._label_words(span, ranges), scaled)

    def _select_features(self, block: Block, indices: np.ndarray) -> Block:
        """The block with a column for each of `indices`."""
        rows = sparse.csr_array(block, dtype=np.float64)
        present = rows.indices + self._first_index
        known = np.isin(present, indices)
        ends = np.append(0, np.cumsum(known))[rows.indptr]
        return csr(rows.data[known], np.searchsorted(indices, present[known]), ends, len(indices))

    def _label_words(self, span: tuple[int, int], ranges: Ranges) -> list[str]:
        if (labels := self._data.labels(*span)) is None:
            return [""] * (span[1] - span[0])
        return label_words(labels if ranges.y is None else ranges.y(labels.astype(float)), self._data.label_names)


def _placed(rows: Block, indices: np.ndarray) -> Block:
    """The rows with their columns moved to `indices`."""
    rows.sort_indices()  # SciPy adds sorted rows in a time that does not depend on their width
    return csr(rows.data, indices[rows.indices], rows.indptr, MAX_FEATURES)


def _text(labels: list[str], rows: Block) -> str:
    pairs = [f"{index}:{value:g} " for index, value in zip(rows.indices.tolist(), rows.data.tolist(), strict=True)]
    ends = rows.indptr.tolist()
    return "".join(f"{label} {''.join(pairs[a:b])}\n" for label, a, b in zip(labels, ends, ends[1:], strict=False))
