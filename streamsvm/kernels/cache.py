"""Kept kernel values, for kernels whose values cost far more to make than to fetch."""

from typing import Any

import numpy as np

from streamsvm.jit import compiled
from streamsvm.kernels.points import Points, Subset, Sums
from streamsvm.kernels.simd import aligned, padded
from streamsvm.kernels.team import Team
from streamsvm.rows.block import Block


class CachedPoints(Points):
    """The first vectors that `combine` meets get a line of their values with all the rows in scope.

    Nothing is evicted: a line is costly, and once the room is used up the rest is computed as without a cache.
    """

    def __init__(self, points: Points, n_bytes: float, longest: int) -> None:
        self.points, self.n_rows, self.dtype = points, points.n_rows, points.dtype
        self.room = aligned(int(min(n_bytes // self.dtype.itemsize, longest * padded(longest, self.dtype))), self.dtype)
        self.narrow(np.zeros(0, np.int64))

    def narrow(self, scope: np.ndarray) -> None:
        """Start afresh. Until the next call, all rows that are asked for must be among `scope`."""
        length = padded(max(len(scope), 1), self.dtype)
        self.scope, self.n_lines = scope, 0
        self.table = self.room[: len(self.room) // length * length].reshape(-1, length)
        self.columns, self.lines = np.zeros(self.n_rows, np.int64), np.full(self.n_rows, -1)
        self.columns[scope] = np.arange(len(scope))

    def adopt(self, block: Block) -> Points:
        return self.points.adopt(block)

    def fill_gram(self, index: np.ndarray, rows: Subset, out: np.ndarray, team: Team) -> int:
        lines = self.lines[index]
        missing = np.flatnonzero(lines < 0)
        out[missing, : len(rows.index)] = self.points.gram(index[missing], Subset(self.points, rows.index), team)
        _fetch(self.table, lines, self.columns[rows.index], out)
        return len(missing) * len(rows.index)

    def combine(self, index: np.ndarray, coefficients: Any, rows: Subset, team: Team, slack: float = 0) -> Sums:
        own = Subset(self.points, rows.index)
        new = index[self.lines[index] < 0][: len(self.table) - self.n_lines]
        first, last = self.n_lines, self.n_lines + len(new)
        made = (
            self.points.fill_gram(new, Subset(self.points, self.scope), self.table[first:last], team) if len(new) else 0
        )
        self.lines[new], self.n_lines = np.arange(first, last), last
        lines, sums = self.lines[index], np.zeros((2, len(rows.index)))
        columns, kept = self.columns[rows.index], np.flatnonzero(lines >= 0)
        pieces = iter(np.array_split(np.arange(len(columns)), team.size))

        def work() -> None:
            for piece in pieces:
                if len(piece):
                    own_sums = np.zeros((2, len(piece)))
                    _weigh(self.table, lines[kept], coefficients[kept], columns[piece], own_sums)
                    sums[:, piece] = own_sums

        team.together(work, 1 + len(kept) * len(columns) // 500_000)
        error = self.points.rounding(own, sums[1], float(np.abs(coefficients[kept]).sum()))
        if len(kept) == len(index):
            return Sums(sums[0], error, made)
        rest = self.points.combine(index[lines < 0], coefficients[lines < 0], own, team)
        return Sums(sums[0] + rest.values, error + rest.error, made + rest.evaluations)


@compiled(_nrt=False)
def _fetch(table: np.ndarray, lines: np.ndarray, columns: np.ndarray, out: np.ndarray) -> None:
    for i in range(len(lines)):
        if lines[i] >= 0:
            source, target = table[lines[i]], out[i]
            for j in range(len(columns)):
                target[j] = source[np.uint64(columns[j])]


@compiled(_nrt=False)
def _weigh(table: np.ndarray, lines: np.ndarray, weights: np.ndarray, columns: np.ndarray, sums: np.ndarray) -> None:
    values, sizes = sums[0], sums[1]
    for i in range(len(lines)):
        source, weight = table[lines[i]], weights[i]
        for j in range(len(columns)):
            term = weight * source[np.uint64(columns[j])]
            values[j] += term
            sizes[j] += abs(term)
