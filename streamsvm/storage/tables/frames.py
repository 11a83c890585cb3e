"""A data frame's rows, for a model that was trained on a table."""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from streamsvm.model.table import TableEncoding
from streamsvm.rows.block import Block
from streamsvm.storage.hdf5.arrays import decoded
from streamsvm.storage.tables.features import KnownColumns
from streamsvm.storage.tables.options import TextForm
from streamsvm.storage.tables.reading import frame_batch
from streamsvm.storage.tables.roles import labels


def encoded_frame(frame: Any, table: TableEncoding) -> tuple[Block, Callable[[int, int], np.ndarray] | None]:
    """The features, and a reader of the labels if the frame has them. Those are checked only if they are read."""
    if not len(frame):
        raise ValueError("X has no rows")
    reader, label = KnownColumns(table, TextForm()), table.label
    batch = frame_batch(frame, [column.name for column in table.columns])
    block = table.encoded(reader.values(batch))
    reader.warn()
    if label is None or label not in batch.columns:
        return block, None
    whole = cache(lambda: decoded(labels(frame_batch(frame, [label]), label, table.label_kind, TextForm())))
    return block, lambda start, stop: whole()[start:stop]
