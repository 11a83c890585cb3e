"""Find equal keys among any number of rows, within a budget. A key is a 64-bit hash, and 0 stands for none.

Keys are spread evenly, so a range of them has a known share of the different ones. Each operation takes the ranges in
turn, and holds only the different keys of one.
"""

import os
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from streamsvm.rows.source import spans
from streamsvm.storage.files.column import Column, FileColumn, MemoryColumn
from streamsvm.storage.files.scratch import Scratch
from streamsvm.storage.hdf5.texts import Texts

STEP = 1 << 14
_COLUMN_SHARE = 1 / 80  # of the budget, for one of the dozen columns that a job may hold
_KEY_BYTES = 160  # of the budget, for each key of a range; sorting them takes a fifth of that
_CHARACTERS = 1 << 15  # that are hashed at once


def scrambled(numbers: np.ndarray) -> np.ndarray:
    """The output function of SplitMix64, which is one-to-one and keeps 0. Models store its results."""
    keys = numbers.astype(np.uint64)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        keys = (keys ^ (keys >> np.uint64(shift))) * np.uint64(factor)
    return keys ^ (keys >> np.uint64(31))


def joined(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """A key for each pair."""
    return scrambled(scrambled(first) + second.astype(np.uint64))


def text_keys(texts: Texts) -> np.ndarray:
    """An empty text has no key."""
    keys, starts = np.empty(len(texts.lengths), np.uint64), np.append(0, np.cumsum(texts.lengths))
    for low, high in spans(len(keys), 1 + _CHARACTERS * len(keys) // (len(texts.characters) + 1)):
        bounds, characters = starts[low : high + 1] - starts[low], texts.characters[starts[low] : starts[high]]
        places = np.arange(1, len(characters) + 1) - bounds[:-1].repeat(np.diff(bounds))
        sums = np.append(np.uint64(0), np.cumsum(scrambled(256 * places + characters)))
        keys[low:high] = scrambled(np.diff(sums[bounds]))
    return keys


def blocks_of(column: Column) -> Iterator[np.ndarray]:
    return (column.read(*span) for span in spans(len(column), STEP))


def total(column: Column) -> int:
    """The sum, modulo 2⁶⁴. That of keys identifies the rows, whatever their order."""
    return sum(int(block.sum(dtype=np.uint64)) for block in blocks_of(column)) % 2**64


@dataclass(frozen=True)
class Workspace:
    """Makes columns, which are in unnamed scratch files if they are large, and last as long as they are used."""

    budget: int
    scratch: str | os.PathLike | None = None

    def column(self, n_rows: int, dtype: Any) -> Column:
        if n_rows * np.dtype(dtype).itemsize <= _COLUMN_SHARE * self.budget:
            return MemoryColumn(np.zeros(n_rows, dtype))
        with Scratch(self.scratch, sweeps_now=False) as scratch:
            return FileColumn(scratch.path("keys"), n_rows, dtype)

    def collected(self, blocks: Iterable[np.ndarray], n_rows: int, dtype: Any = np.uint64) -> Column:
        column, done = self.column(n_rows, dtype), 0
        for block in blocks:
            column.write(done, block)
            done += len(block)
        return column

    def read(self, read: Callable[[int, int], np.ndarray], n_rows: int) -> Column:
        """The keys that a function reads by ranges."""
        return self.collected((read(*span) for span in spans(n_rows, STEP)), n_rows)

    def mapped(self, function: Callable[..., np.ndarray], *columns: Column) -> Column:
        """The function of the columns' values, row by row."""
        empty = function(*(column.read(0, 0) for column in columns))
        return self.collected(map(function, *map(blocks_of, columns)), len(columns[0]), empty.dtype)

    def selected(self, column: Column, marks: Column) -> Column:
        pairs = zip(blocks_of(column), blocks_of(marks), strict=True)
        return self.collected((values[is_kept] for values, is_kept in pairs), total(marks), column.dtype)

    def distinct(self, keys: Column) -> Iterator[np.ndarray]:
        """The different keys in increasing order, a range at a time."""
        n_ranges = 1 + len(keys) * _KEY_BYTES // self.budget
        for number in range(n_ranges):
            low, high = (np.uint64((2**64 - 1) * one // n_ranges) for one in (number, number + 1))
            found, waiting = [np.zeros(0, np.uint64)], 0
            for block in blocks_of(keys):
                found.append(block[(block > low) & (block <= high)])
                if (waiting := waiting + len(found[-1])) > max(len(found[0]), STEP):
                    found, waiting = [merged_keys(found)], 0
            if len(distinct := merged_keys(found)):
                yield distinct

    def has(self, keys: Column, among: Column) -> Column:
        """For each key, whether `among` has it too."""
        found = self.column(len(keys), bool)
        for distinct in self.distinct(min(keys, among, key=len)):
            is_there = np.zeros(len(distinct), bool)
            for _, _, places in _located(among, distinct):
                is_there[places] = True
            for span, rows, places in _located(keys, distinct):
                _put(found, span, rows, is_there[places])
        return found

    def _occurrences(self, keys: Column) -> Column:
        """For each row, how many earlier ones have its key."""
        found = self.column(len(keys), np.int64)
        for distinct in self.distinct(keys):
            counts = np.zeros(len(distinct), np.int64)
            for span, rows, places in _located(keys, distinct):
                _put(found, span, rows, counts[places] + np.arange(len(places)) - np.searchsorted(places, places))
                np.add.at(counts, places, 1)
        return found

    def numbered(self, keys: Column) -> Column:
        """Keys that differ for the first, the second and each later row of a key."""
        return self.mapped(joined, keys, self._occurrences(keys))

    def lower_to_least(self, keys: Column, values: Column) -> bool:
        """Give the rows of each key the least of their `values`. Returns whether that changed any."""
        has_changed = False
        for distinct in self.distinct(keys):
            least = np.full(len(distinct), np.iinfo(np.int64).max)
            for span, rows, places in _located(keys, distinct):
                np.minimum.at(least, places, values.read(*span)[rows])
            for span, rows, places in _located(keys, distinct):
                has_changed |= _put(values, span, rows, least[places])
        return has_changed


def merged_keys(parts: list[np.ndarray]) -> np.ndarray:
    (keys := np.concatenate(parts)).sort()
    return keys[np.append(True, keys[1:] != keys[:-1])[: len(keys)]]


def _located(keys: Column, distinct: np.ndarray) -> Iterator[tuple[tuple[int, int], np.ndarray, np.ndarray]]:
    """Each block's span, its rows that have one of the `distinct` keys, and their places among those, increasing."""
    for span in spans(len(keys), STEP):
        block = keys.read(*span)
        rows = np.flatnonzero((block >= distinct[0]) & (block <= distinct[-1]))
        rows = rows[np.argsort(block[rows], kind="stable")]
        places = np.searchsorted(distinct, block[rows])
        is_there = distinct[places] == block[rows]
        yield span, rows[is_there], places[is_there]


def _put(column: Column, span: tuple[int, int], rows: np.ndarray, values: np.ndarray) -> bool:
    """Set some rows of a block, and return whether that changed it."""
    block = column.read(*span).copy()
    if is_new := not np.array_equal(block[rows], values):
        block[rows] = values
        column.write(span[0], block)
    return is_new
