"""Histograms of a model's columns."""

from collections.abc import Iterator

import numpy as np
from scipy import sparse

from streamsvm.model.table import UNKNOWN, TableColumn, TableEncoding
from streamsvm.model.training_rows import Profile
from streamsvm.rows.block import Block, dense, is_sparse

MOST_ROWS, MOST_COLUMNS = 5000, 1000
_MOST_LEVELS, _DECILES = 20, np.arange(1, 10) / 10


def profile_of(table: TableEncoding, sample: Block, groups: np.ndarray | None, sampled_share: float) -> Profile:
    lists = (
        sample[:, start : start + one.length]
        for one, start in zip(table.columns, table.starts, strict=False)
        if one.length
    )
    centres = np.concatenate([np.zeros(0), *(np.ravel(own.mean(axis=0)) for own in lists)])
    marks, counts, effects = [], [], []
    for column, values in zip(table.columns, column_values(table, centres, sample), strict=True):
        if column.kind == "category":
            levels, sizes = np.unique(values[values != UNKNOWN], return_counts=True)
            own = np.sort(levels[np.argsort(-sizes, kind="stable")[:_MOST_LEVELS]])
        else:
            own = np.append(_upper_ends(np.sort(values[~np.isnan(values)]), column.origin), np.inf)
        marks.append(np.append(own, np.nan))
        counts.append(np.bincount(bins := bins_of(column, marks[-1], values), minlength=len(marks[-1])))
        effects.append(1.0 if groups is None else _design_effect(bins, groups))
    starts, n_rows = np.cumsum([0, *map(len, marks)]), sample.shape[0]
    shares = np.concatenate(counts) / n_rows
    return Profile(n_rows, starts, np.concatenate(marks), shares, centres, np.array(effects), sampled_share)


def _design_effect(bins: np.ndarray, groups: np.ndarray) -> float:
    """Rao and Scott's first-order one (1981). A row whose group has the key 0 is in none."""
    keys = np.where(groups, np.unique(groups, return_inverse=True)[1], len(groups) + np.arange(len(groups)))
    bins, keys = (np.unique(one, return_inverse=True)[1] for one in (bins, keys))
    np.add.at(counts := np.zeros((keys.max() + 1, bins.max() + 1)), (keys, bins), 1)
    shares = counts.sum(axis=0) / len(bins)
    spread = ((counts - counts.sum(axis=1, keepdims=True) * shares) ** 2 / shares).sum()
    return max(spread / (len(bins) * max(len(shares) - 1, 1)), 1.0)


def _upper_ends(ranked: np.ndarray, origin: float) -> np.ndarray:
    """The deciles. One that many rows have gets a bin of its own, so that values below it are told from it."""
    if not len(ranked):
        return ranked
    ends, counts = np.unique(ranked[(_DECILES * len(ranked)).astype(int)], return_counts=True)
    margins = 2e-7 * np.abs(ends - origin) + 1e-9  # for rounding to float32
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


def bins_of(column: TableColumn, marks: np.ndarray, values: np.ndarray) -> np.ndarray:
    bins = np.searchsorted(marks[:-1], values)
    return np.where(marks[bins] == values, bins, len(marks) - 1) if column.kind == "category" else bins
