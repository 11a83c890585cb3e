"""Rows prepared for one kernel, and the two things that can be done with them."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from streamsvm.kernels.simd import padded
from streamsvm.kernels.team import Team
from streamsvm.rows.block import Block
from streamsvm.rows.source import spans

FLOAT32, FLOAT64 = np.dtype(np.float32), np.dtype(np.float64)
_STEP = 256


class Sums(NamedTuple):
    values: np.ndarray  # [row], or [row, output]
    error: np.ndarray  # per row, a bound on what rounding and skipped tiles did to its values
    evaluations: int


@dataclass(frozen=True, eq=False, slots=True)
class Subset:
    """Some of the points, by position."""

    points: Any
    index: np.ndarray


class Points(ABC):
    """A subclass needs only `adopt` and `fill_gram`; the standard kernels replace the rest with tiles."""

    n_rows: int
    dtype: np.dtype = FLOAT64
    is_radial = False  # whether a larger value means a nearer row
    is_costly = True  # whether keeping kernel values beats making them again
    roughness: float = 0.0  # a bound on the error of one kernel value

    @abstractmethod
    def adopt(self, block: Block) -> "Points":
        """Other rows, prepared so that they can meet these."""

    @abstractmethod
    def fill_gram(self, index: np.ndarray, rows: Subset, out: np.ndarray, team: Team) -> int:
        """Set out[i, j] = K(self[index[i]], rows[j]), and return the number of kernel values made.

        Lines of `out` are padded to whole wide vectors.
        """

    def all(self) -> Subset:
        return Subset(self, np.arange(self.n_rows))

    def gram(self, index: np.ndarray, rows: Subset, team: Team) -> np.ndarray:
        out = np.empty((len(index), padded(len(rows.index), self.dtype)), self.dtype)
        self.fill_gram(index, rows, out, team)
        return out[:, : len(rows.index)]

    def combine(self, index: np.ndarray, coefficients: Any, rows: Subset, team: Team, slack: float = 0) -> Sums:
        """Σ_i coefficients[i] × K(self[index[i]], row) for each row, never holding the kernel matrix.

        `coefficients` is a vector, or a CSR matrix with a column per output. Terms that together come to
        less than `slack` may be left out.
        """
        values = np.zeros((len(rows.index), *coefficients.shape[1:]))
        for first, last in spans(len(index), _STEP):
            weights = coefficients[first:last].T
            for start, stop in spans(len(rows.index), 4 * _STEP):
                team.check()
                tile = self.gram(index[first:last], Subset(rows.points, rows.index[start:stop]), team)
                values[start:stop] += (weights @ tile).T
        return Sums(values, self.rounding(rows, 0.0, 0.0), len(index) * len(values))

    def rounding(self, rows: Subset, sizes: Any, mass: float) -> np.ndarray:
        """Bound the error of the rows' sums, given Σ |coefficient × value| for each, and Σ |coefficient|."""
        return np.zeros(len(rows.index))

    def attend(self, scope: np.ndarray) -> None:  # noqa: B027
        """Announce that, until the next call, all rows that are asked for will be among these."""

    def is_local(self) -> bool:
        """Whether most pairs of rows are too far apart to matter, so that `order` and `slack` pay."""
        return False

    def order(self) -> np.ndarray:
        """Positions in the order that lets `combine` skip the most."""
        return np.arange(self.n_rows)
