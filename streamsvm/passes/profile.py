"""Histograms of a model's columns."""

from collections.abc import Iterator

import numpy as np
from scipy import sparse

from streamsvm.model.table import UNKNOWN, TableColumn, TableEncoding
from streamsvm.model.training_rows import Profile
from streamsvm.rows.block import Block, dense, is_sparse

MOST_ROWS, MOST_COLUMNS = 5000, 1000
_MOST_LEVELS, _DECILES = 20, np.arange(1, 10) / 10


def profile_of(table: TableEncoding, sample: Block) -> Profile:
    lists = (
        sample[:, start : start + one.length]
        for one, start in zip(table.columns, table.starts, strict=False)
        if one.length
    )
    centres = np.concatenate([np.zeros(0), *(np.ravel(own.mean(axis=0)) for own in lists)])
    marks, counts = [], []
    for column, values in zip(table.columns, column_values(table, centres, sample), strict=True):
        if column.kind == "category":
            levels, sizes = np.unique(values[values != UNKNOWN], return_counts=True)
            own = np.sort(levels[np.argsort(-sizes, kind="stable")[:_MOST_LEVELS]])
        else:
            own = np.append(_upper_ends(np.sort(values[~np.isnan(values)])), np.inf)
        marks.append(np.append(own, np.nan))
        counts.append(bin_counts(column, marks[-1], values))
    starts, n_rows = np.cumsum([0, *map(len, marks)]), sample.shape[0]
    return Profile(n_rows, starts, np.concatenate(marks), np.concatenate(counts) / n_rows, centres)


def _upper_ends(ranked: np.ndarray) -> np.ndarray:
    """The deciles. One that many rows have gets a bin of its own, so that values below it are told from it."""
    if not len(ranked):
        return ranked
    ends, counts = np.unique(ranked[(_DECILES * len(ranked)).astype(int)], return_counts=True)
    margins = 1e-6 * np.abs(ends) + 1e-9  # for rounding
    return np.unique(np.r_[ends + margins, (ends - margins)[counts > 1]])


def column_values(table: TableEncoding, centres: np.ndarray, sample: Block) -> Iterator[np.ndarray]:
    """For each column, its rows' levels, or their numbers with NaN for a gap."""
    columns, n_centres = sparse.csc_array(sample) if is_sparse(sample) else sample, 0
    for column, start, stop in zip(table.columns, table.starts, table.starts[1:], strict=False):
        own = columns[:, start:stop]
        if column.kind == "category":
            yield own @ np.arange(1.0, stop - start + 1) + UNKNOWN
            continue
        values = dense(own[:, :1])[:, 0].astype(np.float64) + column.origin
        if column.length:
            centre, rows = centres[n_centres : (n_centres := n_centres + column.length)], own[:, : column.length]
            values = np.sqrt(np.maximum((rows * rows).sum(axis=1) - 2 * (rows @ centre) + centre @ centre, 0))
        yield np.where(dense(own[:, -1:])[:, 0] > 0, np.nan, values) if column.marks_missing else values


def bin_counts(column: TableColumn, marks: np.ndarray, values: np.ndarray) -> np.ndarray:
    bins = np.searchsorted(marks[:-1], values)
    if column.kind == "category":
        bins = np.where(marks[bins] == values, bins, len(marks) - 1)
    return np.bincount(bins, minlength=len(marks))
