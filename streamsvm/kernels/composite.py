"""Weighted sums and products of kernels."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from streamsvm.kernels.points import FLOAT64, Points, Subset, Sums
from streamsvm.kernels.standard import Gamma, Kernel
from streamsvm.kernels.team import Team
from streamsvm.rows.block import Block
from streamsvm.rows.scaling import Scaling


@dataclass(frozen=True)
class Composite(Kernel):
    parts: tuple[Kernel, ...]

    def __post_init__(self) -> None:
        object.__setattr__(self, "parts", tuple(self.parts))
        if not self.parts or any(not isinstance(part, Kernel) or part.name == "precomputed" for part in self.parts):
            raise ValueError(f"a {self.name} needs one or more kernels, none precomputed; got {self.parts!r}")

    @property
    def is_psd(self) -> bool:
        return all(part.is_psd for part in self.parts)

    def fitted(self, gamma: Gamma, scaling: Scaling | None) -> Self:
        return replace(self, parts=tuple(part.fitted(gamma, scaling) for part in self.parts))

    def leaves(self) -> list[Kernel]:
        return [leaf for part in self.parts for leaf in part.leaves()]


@dataclass(frozen=True)
class Sum(Composite):
    """Σ weight × part"""

    name = "sum"
    weights: tuple[float, ...]

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "weights", tuple(map(float, self.weights)))
        if len(self.weights) != len(self.parts) or not all(0 <= weight < np.inf for weight in self.weights):
            raise ValueError(f"a sum needs one weight >= 0 for each kernel; got {self.weights!r}")

    @classmethod
    def of(cls, *kernels: Kernel) -> "Sum":
        sums = [kernel if isinstance(kernel, Sum) else cls((kernel,), (1.0,)) for kernel in kernels]
        return cls(sum((one.parts for one in sums), ()), sum((one.weights for one in sums), ()))

    def prepare(self, block: Block, dtype: np.dtype = FLOAT64) -> Points:
        return _SumPoints([part.prepare(block) for part in self.parts], self.weights)


@dataclass(frozen=True)
class Product(Composite):
    """Π part"""

    name = "product"

    def prepare(self, block: Block, dtype: np.dtype = FLOAT64) -> Points:
        return _ProductPoints([part.prepare(block) for part in self.parts], ())


class _CompositePoints(Points):
    def __init__(self, parts: list[Points], weights: tuple[float, ...]) -> None:
        self.parts, self.weights, self.n_rows = parts, weights, parts[0].n_rows

    def adopt(self, block: Block) -> Points:
        return type(self)([part.adopt(block) for part in self.parts], self.weights)

    def _pairs(self, rows: Subset) -> list[tuple[Points, Subset]]:
        return [(ours, Subset(theirs, rows.index)) for ours, theirs in zip(self.parts, rows.points.parts, strict=True)]


class _SumPoints(_CompositePoints):
    def fill_gram(self, index: np.ndarray, rows: Subset, out: np.ndarray, team: Team) -> int:
        out[:] = 0
        for weight, (part, subset) in zip(self.weights, self._pairs(rows), strict=True):
            gram = part.gram(index, subset, team)
            out[:, : len(rows.index)] += np.multiply(gram, weight, out=gram)
        return len(index) * len(rows.index)

    def combine(self, index: np.ndarray, coefficients: Any, rows: Subset, team: Team, slack: float = 0) -> Sums:
        terms = [
            part.combine(index, coefficients * weight, subset, team)
            for weight, (part, subset) in zip(self.weights, self._pairs(rows), strict=True)
        ]
        values, errors, evaluations = zip(*terms, strict=True)
        return Sums(np.sum(values, axis=0), np.sum(errors, axis=0), max(evaluations))


class _ProductPoints(_CompositePoints):
    def fill_gram(self, index: np.ndarray, rows: Subset, out: np.ndarray, team: Team) -> int:
        out[:] = 1
        for part, subset in self._pairs(rows):
            out[:, : len(rows.index)] *= part.gram(index, subset, team)
        return len(index) * len(rows.index)
