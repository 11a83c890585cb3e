"""Reads the rows of many clusters at once.

A cluster's rows lie all over a file, so reading each cluster alone would read most of the file for each.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np

from streamsvm.execution.calls import SharedRows
from streamsvm.problems.coefficients import union
from streamsvm.rows.source import MemoryRows
from streamsvm.trainers.exact.context import Context

Nodes = Iterator[tuple[int, np.ndarray]]  # each node's number within its level, and its rows

_BATCH_SHARE = 0.25  # of the rows that may be held for solving. As they are read, they take much less room.


class NodeReader:
    def __init__(self, context: Context) -> None:
        self.context = context
        self.shared: SharedRows | None = None

    def ahead_of(self, nodes: Nodes) -> Nodes:
        """The same nodes. When one is yielded, `rows_of` serves its rows."""
        context = self.context
        is_at_hand = context.executor.is_remote or context.shards or isinstance(context.data.source, MemoryRows)
        for batch in _batches(nodes, 0 if is_at_hand else _BATCH_SHARE * context.capacity):
            self.shared = None
            if len(batch) > 1:
                rows = union([own for _, own in batch])
                self.shared = SharedRows(context.executor, "nodes", rows, context.rows(rows))
            yield from batch
        self.shared = None

    def rows_of(self, rows: np.ndarray) -> Any:
        return self.shared.some(rows) if self.shared else self.context.rows(rows)


def _batches(nodes: Nodes, most_rows: float) -> Iterator[list[tuple[int, np.ndarray]]]:
    batch: list[tuple[int, np.ndarray]] = []
    n_rows = 0
    for node in nodes:
        if batch and n_rows + len(node[1]) > most_rows:
            yield batch
            batch, n_rows = [], 0
        batch.append(node)
        n_rows += len(node[1])
    if batch:
        yield batch
