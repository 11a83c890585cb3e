"""A cache of kernel values, for kernels that are much slower to compute than to fetch from memory."""

from typing import Any

import numpy as np

from streamsvm.compiling.jit import compiled
from streamsvm.kernels.cpu.simd import aligned, padded
from streamsvm.kernels.operator import FLOAT64, ROUNDOFF, KernelOperator, Subset, Sums
from streamsvm.kernels.threads import ThreadGroup
from streamsvm.rows.block import Block

_FETCHES_PER_THREAD = 200_000


class CachedOperator(KernelOperator):
    """Each vector that `matvec` is given gets a line in a table: its kernel values with all the rows in scope.

    No line is evicted, because each is costly to fill. Once the table is full, other vectors are not cached.
    """

    def __init__(self, operator: KernelOperator, n_bytes: float, longest: int) -> None:
        self.operator, self.n_rows, self.dtype = operator, operator.n_rows, operator.dtype
        self.memory = aligned(
            int(min(n_bytes // self.dtype.itemsize, longest * padded(longest, self.dtype))), self.dtype
        )
        self.restrict_to(np.zeros(0, np.int64))

    def restrict_to(self, scope: np.ndarray) -> None:
        """Empty the table, and give it a column for each row of the scope."""
        length = padded(max(len(scope), 1), self.dtype)
        self.scope, self.n_lines = scope, 0
        self.table = self.memory[: len(self.memory) // length * length].reshape(-1, length)
        self.columns, self.line_of = np.zeros(self.n_rows, np.int64), np.full(self.n_rows, -1)
        self.columns[scope] = np.arange(len(scope))

    def prepare_like(self, block: Block) -> KernelOperator:
        return self.operator.prepare_like(block)

    def limits(self) -> tuple[float, float]:
        return self.operator.limits()

    def closeness(self, index: np.ndarray, rows: Subset, threads: ThreadGroup) -> np.ndarray:
        return self.operator.closeness(index, Subset(self.operator, rows.index), threads)

    def fill_gram(self, index: np.ndarray, rows: Subset, out: np.ndarray, threads: ThreadGroup) -> int:
        lines, columns = self.line_of[index], self.columns[rows.index]
        missing = np.flatnonzero(lines < 0)
        out[missing, : len(columns)] = self.operator.gram(index[missing], Subset(self.operator, rows.index), threads)
        n_threads = 1 + (len(lines) - len(missing)) * len(columns) // _FETCHES_PER_THREAD
        threads.each(lambda piece: _fetch(self.table, lines[piece], columns, out[piece]), len(lines), n_threads)
        return len(missing) * len(columns)

    def matvec(
        self, index: np.ndarray, coefficients: Any, rows: Subset, threads: ThreadGroup, skip_error: float = 0
    ) -> Sums:
        made, own = self._keep(index, threads), Subset(self.operator, rows.index)
        lines, columns = self.line_of[index], self.columns[rows.index]
        kept, sums = np.flatnonzero(lines >= 0), np.zeros((2, len(columns)))

        def sum_piece(piece: slice) -> None:
            _sum_lines(self.table, lines[kept], coefficients[kept], columns[piece], *sums[:, piece])

        threads.each(sum_piece, len(columns), 1 + len(kept) * len(columns) // _FETCHES_PER_THREAD)
        summation = ROUNDOFF[FLOAT64] * (len(kept) / 4 + 6)
        error = self.operator.rounding(index[kept], np.abs(coefficients[kept]), own, sums[1], summation)
        if len(kept) == len(index):
            return Sums(sums[0], error, made)
        rest = self.operator.matvec(index[lines < 0], coefficients[lines < 0], own, threads)
        return Sums(sums[0] + rest.values, error + rest.error, made + rest.evaluations)

    def _keep(self, index: np.ndarray, threads: ThreadGroup) -> int:
        """Give a line to each vector that has none, until the table is full. Returns the number of values made."""
        new = index[self.line_of[index] < 0][: len(self.table) - self.n_lines]
        first, last = self.n_lines, self.n_lines + len(new)
        if not len(new):
            return 0
        made = self.operator.fill_gram(new, Subset(self.operator, self.scope), self.table[first:last], threads)
        self.line_of[new], self.n_lines = np.arange(first, last), last
        return made


@compiled
def _fetch(table: np.ndarray, lines: np.ndarray, columns: np.ndarray, out: np.ndarray) -> None:
    for i in range(len(lines)):
        if lines[i] >= 0:
            source, target = table[lines[i]], out[i]
            for j in range(len(columns)):
                target[j] = source[np.uint64(columns[j])]


@compiled
def _sum_lines(
    table: np.ndarray,
    lines: np.ndarray,
    weights: np.ndarray,
    columns: np.ndarray,
    values: np.ndarray,
    sizes: np.ndarray,
) -> None:
    """Four lines at a time, so that their cache misses overlap. The last is repeated, with no weight."""
    last = len(lines) - 1
    for i in range(0, len(lines), 4):
        a, b = table[lines[i]], table[lines[min(i + 1, last)]]
        c, d = table[lines[min(i + 2, last)]], table[lines[min(i + 3, last)]]
        wa, wb = weights[i], weights[i + 1] if i + 1 <= last else 0.0
        wc, wd = weights[i + 2] if i + 2 <= last else 0.0, weights[i + 3] if i + 3 <= last else 0.0
        for j in range(len(columns)):
            at = np.uint64(columns[j])
            ta, tb, tc, td = wa * a[at], wb * b[at], wc * c[at], wd * d[at]
            values[j] += (ta + tb) + (tc + td)
            sizes[j] += (abs(ta) + abs(tb)) + (abs(tc) + abs(td))
