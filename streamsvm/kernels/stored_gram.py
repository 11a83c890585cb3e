"""A precomputed kernel whose Gram matrix is too large for memory, and is read a few lines at a time.

The solver's rows are then two numbers each: the column that the row has in the matrix, and the position of its line.
The matrix is symmetric, so an update reads only the lines of the vectors that moved.
"""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from streamsvm.kernels.operator import FLOAT64, KernelOperator, Subset, SuppliedOperator
from streamsvm.kernels.supplied import Precomputed, require_columns
from streamsvm.kernels.threads import ThreadGroup
from streamsvm.rows.block import Block, dense
from streamsvm.rows.source import MemoryRows, RowSource, spans

_SAMPLE, _ROUNDING = 64, 1e-5


@dataclass(frozen=True, eq=False)
class StoredGram(Precomputed):
    lines: RowSource = field(repr=False)  # as `Precomputed` takes them
    lines_at_once: int
    n_read: list[int] = field(default_factory=lambda: [0], repr=False)

    def rows(self) -> MemoryRows:
        pieces = (self.lines.read(*span)[:, :1] for span in spans(self.lines.n_rows, self.lines_at_once))
        numbers = np.concatenate([dense(piece)[:, 0].astype(np.float64) for piece in pieces])
        require_columns(numbers, self.lines.n_features)
        self.n_read[0] += len(numbers)
        return MemoryRows(np.column_stack([numbers, np.arange(len(numbers))]))

    def is_symmetric(self, rows: Block) -> bool:
        """Whether it is but for rounding, judged by a sample of its `rows`."""
        sample = rows[np.arange(_SAMPLE) * len(rows) // _SAMPLE]
        gram = self.entries(sample, sample)
        return bool(np.abs(gram - gram.T).max() <= _ROUNDING * np.abs(gram).max())

    @property
    def passes(self) -> int:
        """As many would have read as many lines."""
        return -(-self.n_read[0] // self.lines.n_rows)

    def prepare(self, block: Block, dtype: np.dtype = FLOAT64) -> KernelOperator:
        return _LineOperator(self, block)

    def plain(self, rows: Block, vectors: Block, dtype: np.dtype = FLOAT64) -> tuple[np.ndarray, Any]:
        return self.entries(rows, vectors).astype(dtype), 0.0

    def entries(self, lines: Block, columns: Block) -> np.ndarray:
        """From the lines of the first rows, the values with the second."""
        found = np.empty((len(lines), len(columns)))
        order, numbers = np.argsort(lines[:, 1]), columns[:, 0].astype(np.int64)
        for start, stop in spans(len(order), self.lines_at_once):
            wanted, places = np.unique(lines[order[start:stop], 1].astype(np.int64), return_inverse=True)
            self.n_read[0] += len(wanted)
            found[order[start:stop]] = dense(self.lines.take(wanted)).take(numbers, axis=1)[places]
        return found


class _LineOperator(SuppliedOperator):
    def __init__(self, gram: StoredGram, block: Block) -> None:
        self.stored, self.block, self.n_rows = gram, block, len(block)
        self.tile_shape = gram.lines_at_once, gram.lines.n_rows

    def prepare_like(self, block: Block) -> KernelOperator:
        return _LineOperator(self.stored, block)

    def values(self, index: np.ndarray, rows: Subset) -> tuple[np.ndarray, Any]:
        return self.stored.entries(self.block[index], rows.operator.block[rows.index]).T, 0.0

    def fill_gram(self, index: np.ndarray, rows: Subset, out: np.ndarray, threads: ThreadGroup) -> int:
        for start, stop in spans(len(index), self.stored.lines_at_once):
            threads.check()
            super().fill_gram(index[start:stop], rows, out[start:stop], threads)
        return len(index) * len(rows.index)
