"""The terms of an automatic model: least-squares kernel models, each with its own learned metric."""

from dataclasses import dataclass, replace

import numpy as np

from streamsvm.compiling.jit import compiled
from streamsvm.kernels.learned.axes import Axes
from streamsvm.kernels.learned.metrics import Metric, Points
from streamsvm.rows.source import RowSource


@dataclass(frozen=True, eq=False)
class CellTree:
    """At node i, a point whose entry `entries[i]` is above `cuts[i]` goes to children[i, 1], else to children[i, 0].

    A negative child c is cell ~c, and node 0 is the root. The points are always those in float64, so that a vector
    is in the same cell in training and in prediction. An entry is a coordinate or a level.
    """

    entries: np.ndarray
    cuts: np.ndarray
    children: np.ndarray

    @classmethod
    def of_one_cell(cls) -> "CellTree":
        return cls(np.zeros(0, np.int32), np.zeros(0), np.zeros((0, 2), np.int32))

    @property
    def n_cells(self) -> int:
        return len(self.cuts) + 1

    def cells(self, points: Points) -> np.ndarray:
        found = np.zeros(len(points.values), np.int32)
        if len(self.cuts):
            _descend(points.values, self.entries, self.cuts, self.children, found)
        return found


@compiled
def _descend(values: np.ndarray, entries: np.ndarray, cuts: np.ndarray, children: np.ndarray, out: np.ndarray) -> None:
    for row in range(len(out)):
        node = 0
        while node >= 0:
            node = children[node, np.int64(values[row, entries[node]] > cuts[node])]
        out[row] = ~node


@dataclass(frozen=True, eq=False)
class Term:
    """Output k of x = weights[k] × Σ_i coefficients[i, k] × (exp(-distance(vectors[i], x)) + constant)

    With a tree, the sum is over the vectors in the cell of x alone.
    """

    metric: Metric
    vectors: RowSource  # [vector, axis]: positions. Terms with the same rows share one object, which is stored once
    coefficients: RowSource  # [vector, output], dense and in float32
    weights: np.ndarray
    constant: float = 0.0
    tree: CellTree | None = None


@dataclass(frozen=True, eq=False)
class Stages:
    """A sum of terms."""

    axes: Axes
    terms: tuple[Term, ...]
    is_logarithmic: bool = False  # whether the output is the logarithm of the sum, as for a density

    def outputs(self, sums: np.ndarray) -> np.ndarray:
        return np.log(sums) if self.is_logarithmic else sums

    def scaled(self, factors: np.ndarray) -> "Stages":
        return replace(self, terms=tuple(replace(term, weights=term.weights * factors) for term in self.terms))
