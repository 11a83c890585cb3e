"""Some rows of the data, with their labels and weights."""

from dataclasses import replace
from functools import partial
from typing import cast

import numpy as np

from streamsvm.execution.session import Session
from streamsvm.fitting.inputs import Input, Reader
from streamsvm.passes.statistics import read_rows
from streamsvm.rows.mask import RowMask, read_at
from streamsvm.rows.source import MemoryRows
from streamsvm.rows.view import View
from streamsvm.storage.files.column import MemoryColumn


def subset(inputs: Input, mask: RowMask) -> Input:
    """A view of the masked rows. Nothing is read until it is needed."""
    return replace(
        inputs,
        source=View(inputs.source, cast(np.ndarray, mask)),
        labels=inputs.labels and partial(_read_masked, inputs.labels, mask),
        weights=inputs.weights and partial(_read_masked, inputs.weights, mask),
        groups=inputs.groups and partial(_read_masked, inputs.groups, mask),
    )


def loaded(session: Session, inputs: Input, rows: np.ndarray) -> Input:
    """These rows, read into memory."""
    readers = inputs.labels, inputs.weights, inputs.groups
    labels, weights, groups = (read and MemoryColumn(read_at(read, rows)).read for read in readers)
    source = MemoryRows(read_rows(session, inputs.source, rows))
    return replace(inputs, source=source, labels=labels, weights=weights, groups=groups)


def _read_masked(read: Reader, mask: RowMask, start: int, stop: int) -> np.ndarray:
    return read_at(read, mask[slice(start, stop)])
