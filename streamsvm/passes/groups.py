"""Which rows a fold must keep together: those of one group, and in a table the copies of a row."""

from collections.abc import Callable
from itertools import pairwise

import numpy as np

from streamsvm.execution.session import Session
from streamsvm.model.table import TableEncoding
from streamsvm.passes.statistics import each_row_key, row_keys, sample_of
from streamsvm.problems.folds import workspace
from streamsvm.rows.block import Block
from streamsvm.rows.source import RowSource
from streamsvm.storage.datasets.groups import Groups
from streamsvm.storage.files.column import Column
from streamsvm.storage.keys import scrambled

_NATURAL_COPIES = 0.5  # that a row has by chance alone
_LARGEST_SHARE, _SAMPLE_ROWS = 0.4, 1000  # a larger group would leave too little for the other folds


def content_keys(session: Session, source: RowSource) -> Column:
    """A key for each row's values."""
    blocks = (as_content_keys(keys) for _, keys in each_row_key(session, source))
    return workspace(session).collected(blocks, source.n_rows)


def as_content_keys(keys: np.ndarray) -> np.ndarray:
    """From `row_keys`, under which a row of zeros has none."""
    return scrambled(keys + np.uint64(1))


def group_keys(
    session: Session, source: RowSource, stated: Callable[[int, int], np.ndarray] | None, table: TableEncoding | None
) -> Column | None:
    """A key for each row, which rows that belong together share. None if every row is alone.

    `stated` reads the keys of the data's own groups. A model that is scored on copies of its training rows gains by
    memorising them, so copies are joined too, unless the table's columns have so few values that new rows are copies.
    """
    work, n_rows = workspace(session), source.n_rows
    own = [] if stated is None else [work.read(stated, n_rows)]
    if table is not None and n_rows * _chance_of_equal_rows(sample_of(session, source), table) < _NATURAL_COPIES:
        groups = Groups.of(work, [*own, content_keys(session, source)])
        if groups is None:
            return None
        leaders = groups.leaders.take(np.arange(0, n_rows, 1 + n_rows // _SAMPLE_ROWS))
        if np.unique(leaders, return_counts=True)[1].max() <= _LARGEST_SHARE * len(leaders):
            return work.mapped(lambda leaders: scrambled(leaders + 1), groups.leaders)
    return own[0] if own and Groups.of(work, own) else None


def _chance_of_equal_rows(sample: Block, table: TableEncoding) -> float:
    """For two rows, if the columns were independent."""
    chance, n_rows = 1.0, sample.shape[0]
    for start, stop in pairwise(table.starts):
        counts = np.unique(row_keys(sample[:, start:stop]), return_counts=True)[1]
        if not (chance := chance * float(counts @ (counts - 1)) / max(n_rows * (n_rows - 1), 1)):
            break
    return chance
