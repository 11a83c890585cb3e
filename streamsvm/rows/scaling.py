"""Per-feature scaling, and the column statistics that it is fitted from."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from streamsvm.rows.block import Block, dense, is_sparse

MAX_SCALED_FEATURES = 20_000_000  # scaling keeps a few numbers for every column, used or not
_FLOAT32_NOISE, _FLOAT64_NOISE = 8 * 2.0**-23, 32 * 2.0**-52  # relative to a value


def require_scalable(n_features: int) -> None:
    if n_features > MAX_SCALED_FEATURES:
        raise ValueError(f"scaling is limited to {MAX_SCALED_FEATURES:,} features; the data has {n_features:,}")


@np.errstate(over="ignore")
def fits_float32(values: np.ndarray) -> np.ndarray:
    return values.astype(np.float32) == values


@np.errstate(over="ignore")
def differ(low: np.ndarray, high: np.ndarray) -> np.ndarray:
    """Whether `high` exceeds `low` by more than the rounding errors of a short computation.

    Numbers that float32 holds may have been computed in it, whatever type they have now. Whole numbers, halves and
    quarters are taken to be exact, since float32 holds them by chance.
    """
    is_round = (low % 0.25 == 0) & (high % 0.25 == 0)
    noise = np.where(fits_float32(low) & fits_float32(high) & ~is_round, _FLOAT32_NOISE, _FLOAT64_NOISE)
    return high - low > noise * np.maximum(np.abs(low), np.abs(high))


@dataclass(frozen=True, eq=False)
class Scaling:
    """x * factor + offset. Constant features, and those past the end, have factor and offset 0."""

    factor: np.ndarray
    offset: np.ndarray

    @property
    def centre(self) -> np.ndarray:
        """The values that are scaled to 0. (x - centre) × factor loses no digits to a large offset."""
        return -self.offset / np.where(self.factor == 0, 1, self.factor)

    def applied(self, block: Block) -> np.ndarray:
        """The scaled rows as a dense array. Most kernels and the linear models scale implicitly instead."""
        width = min(block.shape[1], len(self.factor))
        scaled = np.zeros((block.shape[0], len(self.factor)))
        scaled[:, :width] = dense(block[:, :width])
        scaled -= self.centre
        scaled *= self.factor
        return scaled


@dataclass(frozen=True, eq=False)
class ColumnStatistics:
    """Range, mean and summed squared deviation of each column. An absent sparse entry counts as 0.

    The sums may overflow, which matters only if `scaling` needs them.
    """

    n_rows: int
    low: np.ndarray
    high: np.ndarray
    mean: np.ndarray
    scatter: np.ndarray
    noise: np.ndarray | float | None = 0.0  # a range up to this is rounding; None takes no range for rounding
    lists: Sequence[tuple[slice, int]] = ()  # columns that are one vector, and its total variance under "mixed"

    @classmethod
    @np.errstate(all="ignore")
    def of(cls, block: Block) -> "ColumnStatistics":
        n_rows, width = block.shape
        require_scalable(width)
        if not is_sparse(block):
            mean = block.mean(axis=0, dtype=np.float64)
            deviation = block - mean
            low, high = block.min(axis=0).astype(np.float64), block.max(axis=0).astype(np.float64)
            return cls(n_rows, low, high, mean, np.einsum("ij,ij->j", deviation, deviation))
        # The view has NumPy's own dtype object, unlike an unpickled array, for which `at` is twenty times slower.
        columns, values = block.indices, block.data.astype(np.float64, copy=False).view(np.float64)
        absent = n_rows - np.bincount(columns, minlength=width)
        low, high = np.where(absent > 0, 0.0, np.inf), np.where(absent > 0, 0.0, -np.inf)
        np.minimum.at(low, columns, values)
        np.maximum.at(high, columns, values)
        mean = np.bincount(columns, values, width) / n_rows
        scatter = np.bincount(columns, (values - mean[columns]) ** 2, width) + absent * mean**2
        return cls(n_rows, low, high, mean, scatter)

    @np.errstate(all="ignore")
    def merged(self, other: "ColumnStatistics") -> "ColumnStatistics":
        """The statistics of both sets of rows (Chan, Golub and LeVeque's update)."""
        n_rows = self.n_rows + other.n_rows
        shift = other.mean - self.mean
        return ColumnStatistics(
            n_rows,
            np.minimum(self.low, other.low),
            np.maximum(self.high, other.high),
            self.mean + shift * (other.n_rows / n_rows),
            self.scatter + other.scatter + shift**2 * (self.n_rows * other.n_rows / n_rows),
        )

    @np.errstate(all="ignore")
    def scaling(self, method: str) -> Scaling:
        """Each range onto [-1, 1] for "minmax", as svm-scale does; mean 0 and variance 1 for "standard".

        "mixed" is "standard", but leaves a column of 0 and 1 as it is, or a rare category would outweigh all else.
        The columns of a list share one factor, which keeps the proportions of the distances between lists.
        A column that varies only by rounding is constant.
        """
        if method == "minmax":
            centre, spread = self.high / 2 + self.low / 2, (self.high - self.low) / 2
        else:
            centre, spread = self.mean, np.sqrt(self.scatter / self.n_rows)
        if method == "mixed":  # on [0, 1], only 0 and 1 reach this variance
            is_binary = (self.low == 0) & (self.high == 1) & (spread**2 >= (1 - 1e-9) * centre * (1 - centre))
            centre, spread = np.where(is_binary, 0, centre), np.where(is_binary, 1, spread)
        varies = self.high > self.low
        if self.noise is not None:
            varies = differ(self.low, self.high) & (self.high - self.low > self.noise)
        for columns, variance in self.lists if method == "mixed" else ():
            spread[columns] = np.sqrt(self.scatter[columns].sum(where=varies[columns]) / self.n_rows / variance)
        factor = np.where(varies, 1 / spread, 0.0)
        if len(lost := np.flatnonzero(varies & ~((factor > 0) & (factor < np.inf)))):
            raise ValueError(
                f'scale="{method}" is beyond float64 for column {lost[0]:,} (counting from 0), which runs from '
                f"{self.low[lost[0]]:g} to {self.high[lost[0]]:g}; multiply it by a constant first"
            )
        return Scaling(factor, np.where(varies, -centre * factor, 0.0))

    def variance(self, scaling: Scaling) -> float:
        """The variance of all entries after scaling."""
        mean = self.mean * scaling.factor + scaling.offset
        return float(np.mean(self.scatter * scaling.factor**2) / self.n_rows + mean.var())
