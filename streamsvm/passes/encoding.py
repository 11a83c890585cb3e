"""Fit a table's encoding again, to the rows that a model is trained on.

One pass samples each column's distinct values, from which its marks and limits follow. A second one counts exactly.
Neither depends on the order of the rows or on their blocks, so a resumed run has the same features to the last bit.
"""

import math
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from streamsvm.execution.session import Session
from streamsvm.kernels.threads import ThreadGroup
from streamsvm.model.limits import fences, limits, with_stand_ins
from streamsvm.model.recoding import ColumnValues
from streamsvm.model.table import CYCLE_DAYS, TableColumn, TableEncoding
from streamsvm.passes.list_fills import refitted_lists
from streamsvm.passes.statistics import SUM_BITS, bits_of, merged_blocks, mixed, unmixed
from streamsvm.rows.block import Block, is_sparse
from streamsvm.rows.scaling import fits_float32
from streamsvm.rows.source import RowSource, spans
from streamsvm.rows.view import View

_SAMPLE_VALUES, _LEAST_SAMPLE, _MOST_SAMPLE = 1 << 16, 32, 2048  # for all columns together, and for each
_MERGED_VALUES = 1 << 14  # of two samples, at a time
_VALUE_BYTES = 16  # the room in a block for one value, with the copies that are made of it
_PHASES = 10**7  # the places in a cycle that are told apart
_NO_KEY = np.uint64(2**64 - 1)


class _Sample(NamedTuple):
    """[column, value]: the distinct values with the smallest hashes, as those hashes, and their numbers of rows."""

    keys: np.ndarray
    counts: np.ndarray

    def add(self, other: "_Sample") -> None:
        n_columns, size = self.keys.shape
        for start, stop in spans(n_columns, _MERGED_VALUES // size):
            keys, counts = (np.hstack([a[start:stop], b[start:stop]]) for a, b in zip(self, other, strict=True))
            order = np.argsort(keys, axis=1, kind="stable")
            both = _Sample(np.take_along_axis(keys, order, axis=1), np.take_along_axis(counts, order, axis=1))
            self.keys[start:stop], self.counts[start:stop] = both.distinct(size)

    def distinct(self, size: int) -> "_Sample":
        """The keys must be sorted. A column with fewer values is filled up with a count of 0."""
        n_columns, ranks = len(self.keys), np.zeros(self.keys.shape, np.int32)
        np.cumsum(self.keys[:, 1:] != self.keys[:, :-1], axis=1, out=ranks[:, 1:])
        places = (ranks + size * np.arange(n_columns)[:, None])[is_kept := ranks < size]
        keys = np.full(n_columns * size, _NO_KEY)
        keys[places] = self.keys[is_kept]
        return _Sample(keys.reshape(-1, size), np.bincount(places, self.counts[is_kept], len(keys)).reshape(-1, size))

    def values(self, column: int) -> tuple[np.ndarray, np.ndarray]:
        """The column's values in increasing order, and their counts."""
        values = unmixed(self.keys[column])
        order = np.argsort(values)
        order = order[(self.counts[column, order] > 0) & ~np.isnan(values[order])]
        return values[order], self.counts[column, order]


class _Totals(NamedTuple):
    """For each column. `low`, `high`, `n_rows`, `steps` and `times` leave out the marks."""

    low: np.ndarray
    high: np.ndarray
    n_rows: np.ndarray
    steps: np.ndarray  # the sum, in whole steps from the centre, since whole numbers add up alike in any order
    times: np.ndarray  # the number of values that are not whole
    below: np.ndarray  # the number of marks at the low end
    above: np.ndarray
    missing: np.ndarray
    wide: np.ndarray  # the number of values that float32 does not hold

    def merged(self, other: "_Totals") -> "_Totals":
        sums = map(np.add, self[2:], other[2:])
        return _Totals(np.minimum(self.low, other.low), np.maximum(self.high, other.high), *sums)


def refitted(
    session: Session, source: RowSource, table: TableEncoding, tail: float | None, keeps_features: bool
) -> TableEncoding:
    """The encoding that these rows alone would give, which are encoded by `table`.

    `tail` is the share of the rows at each end of a column that its limits may cut off; None sets no limits.
    With `keeps_features`, the categories, cycles and marks of missing values stay as they are.
    """
    numbers = [column for column in table.columns if column.kind not in ("category", "list")]
    read, size = ColumnValues(table, numbers), _SAMPLE_VALUES // max(len(numbers), 1)
    size = int(np.clip(size, _LEAST_SAMPLE, _MOST_SAMPLE))
    source = View(source)
    source.row_bytes = max(source.row_bytes, _VALUE_BYTES * len(numbers))
    is_used, sample = merged_blocks(session, source, partial(_survey, read, size), partial(_both, size))
    fitted = {
        column.name: _with_used_categories(column, is_used[start:])
        for column, start in zip(table.columns, table.starts, strict=False)
    }
    fitted |= {column.name: column for column in refitted_lists(session, source, table)}
    if numbers:
        samples = list(map(sample.values, range(len(numbers))))
        ranges = np.array([_summing_range(values) for values, _ in samples]).T
        totals = merged_blocks(session, source, partial(_totals, read, ranges), _Totals.merged)
        for column, own, (low, high, centre, step), *fields in zip(numbers, samples, ranges.T, *totals, strict=True):
            found, is_real = _Totals(*fields), (own[0] >= low) & (own[0] <= high)
            column = _filled(column, found, centre + step * (found.steps / max(int(found.n_rows), 1)))
            if tail is not None and found.n_rows:
                column = _limited(column, found, own[0][is_real], own[1][is_real], tail)
            fitted[column.name] = column
    columns = map(_with_features_of, table.columns, fitted.values()) if keeps_features else fitted.values()
    return replace(table, columns=tuple(columns))


def _with_used_categories(column: TableColumn, is_used: np.ndarray) -> TableColumn:
    """Rows that have none of the categories leave them all, since a column needs a feature."""
    used = tuple(one for one, is_seen in zip(column.categories, is_used, strict=False) if is_seen)
    return replace(column, categories=used or column.categories)


def _filled(column: TableColumn, found: _Totals, mean: float) -> TableColumn:
    fill = float(mean if found.wide or column.kind != "number" else np.float32(mean))  # so that float32 rows stay so
    column = replace(column, fill=fill, marks_missing=bool(found.missing), origin=0.0, cycles=(), low=None, high=None)
    if column.kind == "number" or not found.n_rows:
        return column
    spanned = [name for name, days in CYCLE_DAYS.items() if name != "day" and found.high - found.low >= days]
    return replace(column, origin=float(max(math.floor(found.low), 0)), cycles=(*["day"] * bool(found.times), *spanned))


def _limited(column: TableColumn, found: _Totals, values: np.ndarray, counts: np.ndarray, tail: float) -> TableColumn:
    ends = np.array([found.low, found.high])  # which the sample may lack
    low, high = limits(values, counts, tail) if tail else limits(ends, np.ones(2), 0)
    if column.kind != "number":  # later dates are all alike, unless the margin has to set a mark apart
        low = low if found.below else max(low, float(found.low))
        high = high if found.above else min(high, float(found.high))
        column = replace(
            column, cycles=tuple(one for one in column.cycles if _share_out_of_phase(values, counts, one) > tail)
        )
    elif len(values) == 2 and counts.min() < tail * counts.sum() and np.ptp(values) > 1:
        # Scaled, the rarer of two values would be tens of deviations away. As a flag of 0 and 1 it is not scaled.
        low = values[0] if counts[0] > counts[1] else values[1] - 1
        return replace(
            column, fill=float(values[counts.argmax()]), origin=float(low), low=float(low), high=float(low + 1)
        )
    elif not found.wide and max(-low, high) < np.finfo(np.float32).max:
        low, high = float(np.float32(low)), float(np.float32(high))
    column = replace(column, low=low, high=high) if np.isfinite(high - low) else column
    return with_stand_ins(column, values, counts, [int(found.below), int(found.above)]) if tail else column


def _share_out_of_phase(values: np.ndarray, counts: np.ndarray, cycle: str) -> float:
    """Of the rows, outside the commonest place in the cycle. If they are few, scaling would put them far from all."""
    phases = np.rint(values / CYCLE_DAYS[cycle] * _PHASES) % _PHASES
    return 1 - np.bincount(np.unique(phases, return_inverse=True)[1], counts).max() / counts.sum()


def _with_features_of(old: TableColumn, column: TableColumn) -> TableColumn:
    return replace(column, categories=old.categories, cycles=old.cycles, marks_missing=old.marks_missing)


def _summing_range(values: np.ndarray) -> tuple[float, float, float, float]:
    """The fences, and the centre and the step of the sum of the values between them."""
    if not len(values):
        return 0.0, 0.0, 0.0, 1.0
    low, high = fences(values)
    real = values[(values >= low) & (values <= high)]
    exponent = math.frexp(real[-1] / 2 - real[0] / 2)[1] + 6  # the fences are within 32 widths
    return low, high, real[0], math.ldexp(1.0, max(exponent - SUM_BITS, -1074))


def _survey(
    read: ColumnValues, size: int, threads: ThreadGroup, block: Block, first_row: int
) -> tuple[np.ndarray, _Sample]:
    """Whether each feature is ever other than 0, and the sample."""
    is_used = np.zeros(block.shape[1], bool)
    is_used[block.indices[block.data != 0] if is_sparse(block) else block.any(axis=0)] = True
    keys = np.sort(mixed(bits_of(np.ascontiguousarray(read(block).T))), axis=1)
    return is_used, _Sample(keys, np.broadcast_to(1.0, keys.shape)).distinct(min(size, block.shape[0]))


def _both(size: int, first: tuple[np.ndarray, _Sample], second: tuple[np.ndarray, _Sample]) -> tuple:
    """Two surveys as one. The first's sample may change."""
    sample = first[1] if first[1].keys.shape[1] == size and first[1].keys.flags.writeable else first[1].distinct(size)
    sample.add(second[1])
    return first[0] | second[0], sample


def _totals(read: ColumnValues, ranges: np.ndarray, threads: ThreadGroup, block: Block, first_row: int) -> _Totals:
    values, (low, high, centre, step) = read(block), ranges
    is_real, is_missing = (values >= low) & (values <= high), np.isnan(values)
    real = np.where(is_real, values, centre)  # the centre is a value of the column, and adds no steps
    steps = np.rint(real / step - centre / step).astype(np.int64).sum(axis=0).astype(object)
    marks = real != np.rint(real), values < low, values > high, is_missing, ~(fits_float32(values) | is_missing)
    return _Totals(real.min(axis=0), real.max(axis=0), is_real.sum(axis=0), steps, *(one.sum(axis=0) for one in marks))
