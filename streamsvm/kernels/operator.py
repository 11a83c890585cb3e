"""The interface of a back end: a block of rows, prepared for one kernel, with `gram`, `matvec` and error bounds.

An operator's own rows are called *vectors*, as in support vectors. They meet the *rows* of another operator, which
`prepare_like` has made, or of the same one.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from streamsvm.kernels.cpu.lines import Lines
from streamsvm.kernels.cpu.simd import padded
from streamsvm.kernels.threads import ThreadGroup
from streamsvm.rows.block import Block
from streamsvm.rows.source import spans

FLOAT32, FLOAT64 = np.dtype(np.float32), np.dtype(np.float64)
EXTENDED = np.dtype(np.longdouble)  # on some processors no wider than float64, and then equal to it
ROUNDOFF = {FLOAT32: 2.0**-24, FLOAT64: 2.0**-53}  # the most that one rounding changes a number, relative to it


class Sums(NamedTuple):
    """The result of `matvec`."""

    values: np.ndarray  # [row], or [row, output]
    error: np.ndarray  # per row, a bound on what rounding and skipped tiles did to its values
    evaluations: int  # the number of kernel values computed


@dataclass(frozen=True, eq=False, slots=True)
class Subset:
    """Some of an operator's rows, by position."""

    operator: Any
    index: np.ndarray


# From some rows and a kernel value, the positions of the vectors whose value with one of those rows may be larger.
NeighbourSearch = Callable[[Subset, float], np.ndarray]


class KernelOperator(ABC):
    """A subclass must define `prepare_like`, `fill_gram` and `limits`, and may override the rest to be faster."""

    n_rows: int
    dtype: np.dtype = FLOAT64
    is_radial = False  # whether a larger value means a nearer row
    is_costly = True  # whether a kernel value is slower to compute than to fetch from a cache
    likely_error: float = 0.0  # the likely error of one kernel value, by which the precision is chosen
    tile_shape = 128, 512  # the vectors and the rows that this class's `matvec` takes at a time

    @abstractmethod
    def prepare_like(self, block: Block) -> "KernelOperator":
        """An operator on other rows, which can be the `rows` of this one's `gram` and `matvec`."""

    @abstractmethod
    def fill_gram(self, index: np.ndarray, rows: Subset, out: np.ndarray, threads: ThreadGroup) -> int:
        """Set out[i, j] = K(self[index[i]], rows[j]), and return the number of kernel values made.

        Each line of `out` must have the length that `padded` gives.
        """

    def all(self) -> Subset:
        return Subset(self, np.arange(self.n_rows))

    def gram(self, index: np.ndarray, rows: Subset, threads: ThreadGroup) -> np.ndarray:
        out = np.empty((len(index), padded(len(rows.index), self.dtype)), self.dtype)
        self.fill_gram(index, rows, out, threads)
        return out[:, : len(rows.index)]

    def bounded_gram(self, index: np.ndarray, rows: Subset, threads: ThreadGroup) -> tuple[np.ndarray, Any]:
        """The Gram matrix, and a bound on the error of each of its values."""
        return self.gram(index, rows, threads), self.limits()[1]

    @abstractmethod
    def limits(self) -> tuple[float, float]:
        """Upper bounds on the absolute value, and on the error, of any kernel value between two of these rows."""

    def matvec(
        self, index: np.ndarray, coefficients: Any, rows: Subset, threads: ThreadGroup, skip_error: float = 0
    ) -> Sums:
        """Σ_i coefficients[i] × K(self[index[i]], row) for each row, never holding the kernel matrix.

        `coefficients` is a vector, or a CSR matrix with a column per output. Terms that together come to
        less than `skip_error` may be left out.
        """
        values, error = np.zeros((len(rows.index), *coefficients.shape[1:])), np.zeros(len(rows.index))
        weights = magnitudes(coefficients)
        n_vectors, n_rows = self.tile_shape
        summation = ROUNDOFF[FLOAT64] * (min(len(index), n_vectors) + len(index) / n_vectors + 2)
        for first, last in spans(len(index), n_vectors):
            own = coefficients[first:last].T
            for start, stop in spans(len(rows.index), n_rows):
                threads.check()
                tile, errors = self.bounded_gram(
                    index[first:last], Subset(rows.operator, rows.index[start:stop]), threads
                )
                values[start:stop] += (own @ tile).T
                error[start:stop] += weights[first:last] @ (summation * np.abs(tile) + errors)
        return Sums(values, error, len(index) * len(values))

    def rounding(self, index: np.ndarray, weights: np.ndarray, rows: Subset, sizes: Any, summation: float) -> Any:
        """Bound the error of each row's sum over the indexed vectors, whose coefficients have sizes `weights`.

        `sizes` is each row's Σ |coefficient × value|, and adding the terms up loses at most `summation` of that.
        """
        return self.limits()[1] * weights.sum() + summation * sizes

    def closeness(self, index: np.ndarray, rows: Subset, threads: ThreadGroup) -> np.ndarray:
        """For one vector, a number for each row, which is larger the more their coefficients depend on each other."""
        return self.gram(index, rows, threads)[0]

    def lines(self) -> Lines | None:
        """What lets compiled code compute single lines of the Gram matrix, within `limits`, if that is cheap."""
        return None

    def features(self, index: np.ndarray) -> Block | None:
        """A linear kernel's rows. Their dot products are its values, but for terms that depend on one row alone."""
        return None

    def restrict_to(self, scope: np.ndarray) -> None:  # noqa: B027
        """Promise to ask only for the rows in `scope` until the next call, so that a cache need hold no others."""

    def is_narrow(self) -> bool:
        """Whether the kernel is narrow on these rows, so that `matvec` can skip most tiles if they are in `order`."""
        return False

    def order(self) -> np.ndarray:
        """Positions in the order that lets `matvec` skip the most."""
        return np.arange(self.n_rows)

    def neighbour_search(self, index: np.ndarray) -> NeighbourSearch:
        """A search among the indexed vectors. It finds fewest if they are in `order`."""
        return lambda rows, least: np.arange(len(index))

    def groups(self) -> np.ndarray:
        """A number for each row, such that kernel values are next to 0 between rows with different numbers."""
        return np.zeros(self.n_rows)


class SuppliedOperator(KernelOperator):
    """Values that come from the user's code or table, whose limits are known only from those seen so far."""

    largest = largest_error = 0.0

    @abstractmethod
    def values(self, index: np.ndarray, rows: Subset) -> tuple[np.ndarray, Any]:
        """The [row, vector] Gram matrix, and a bound on its errors."""

    def fill_gram(self, index: np.ndarray, rows: Subset, out: np.ndarray, threads: ThreadGroup) -> int:
        out[:, : len(rows.index)] = self.bounded_gram(index, rows, threads)[0]
        return len(index) * len(rows.index)

    def bounded_gram(self, index: np.ndarray, rows: Subset, threads: ThreadGroup) -> tuple[np.ndarray, Any]:
        gram, error = self.values(index, rows)
        largest = max(float(gram.max(initial=0)), -float(gram.min(initial=0)))
        largest_error = float(np.max(error, initial=0))
        self.largest, self.largest_error = max(largest, self.largest), max(largest_error, self.largest_error)
        return gram.T.astype(FLOAT64, copy=False), np.transpose(error)

    def limits(self) -> tuple[float, float]:
        return self.largest, self.largest_error


def magnitudes(coefficients: Any) -> np.ndarray:
    """The size of each vector's coefficient or, with several outputs, of its largest."""
    if coefficients.ndim == 1:
        return np.abs(coefficients)
    largest, filled = np.zeros(coefficients.shape[0]), np.flatnonzero(np.diff(coefficients.indptr))
    largest[filled] = np.maximum.reduceat(np.abs(coefficients.data), coefficients.indptr[filled])
    return largest


def added_up(n_rows: int, coefficients: Any, parts: Iterable[tuple[np.ndarray | slice, Sums]]) -> Sums:
    """The total of partial sums, each of which covers some of the rows and some of the vectors."""
    values, error, made = np.zeros((n_rows, *coefficients.shape[1:])), np.zeros(n_rows), 0
    for rows, sums in parts:
        values[rows] += sums.values
        error[rows] += sums.error
        made += sums.evaluations
    return Sums(values, error, made)
