"""Decision functions that share their vectors."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from streamsvm.kernels.base import Kernel
from streamsvm.model.partition import PartitionTree
from streamsvm.model.stages import Stages, Term
from streamsvm.rows.block import dense
from streamsvm.rows.source import RowSource, spans
from streamsvm.rows.view import Selection, View


@dataclass(frozen=True, eq=False)
class Routing:
    """A model for each leaf of a tree. A row's outputs come from the vectors and intercepts of its own leaf alone."""

    tree: PartitionTree
    vector_leaves: np.ndarray
    intercepts: np.ndarray  # [leaf, output]


@dataclass(frozen=True, eq=False)
class Expansion:
    """A kernel expansion: output k of x = Σ_i coefficients[i, k] × K(vectors[i], x) + intercepts[k]

    With `routing`, it is a tree of local expansions. With `addends`, it is a sum of expansions, each with its own
    kernel, vectors and tree. A term's weight is folded into it by `scaled`. The outputs of any `stages` are added.
    """

    kernel: Kernel
    vectors: RowSource  # unscaled: the kernel carries the scaling
    coefficients: Any  # csr_array, [vector, output]
    intercepts: np.ndarray
    routing: Routing | None = None
    addends: tuple["Expansion", ...] = ()
    stages: Stages | None = None
    cache: dict[str, Any] = field(default_factory=dict, init=False, repr=False)  # prediction keeps its work here

    @property
    def n_outputs(self) -> int:
        return len(self.intercepts)

    @property
    def terms(self) -> list["Expansion"]:
        """The expansions that it is the sum of. One that has stages has nothing else but intercepts."""
        own = replace(self, addends=())
        if self.stages is None or (not self.vectors.n_rows and self.routing is None):
            return [own, *self.addends]
        nothing = View(self.vectors, np.zeros(0, np.int64)), self.coefficients[:0], np.zeros(self.n_outputs)
        return [replace(own, stages=None), Expansion(self.kernel, *nothing, stages=self.stages), *self.addends]

    @property
    def is_single(self) -> bool:
        """Whether it is neither a tree nor a sum."""
        return self.routing is None and not self.addends and self.stages is None

    @property
    def has_features(self) -> bool:
        """Whether its rows are features, and neither kernel values nor objects such as strings."""
        return not self.kernel.is_precomputed and not (self.kernel.takes_objects and self.vectors.read(0, 0).ndim == 1)

    @property
    def is_linear(self) -> bool:
        return self.kernel.is_linear and self.is_single

    def linear_weights(self) -> np.ndarray:
        """[output, feature] for a linear expansion, on the features as its kernel scales them."""
        weights = np.zeros((self.n_outputs, self.vectors.n_features))
        for start, stop in spans(self.vectors.n_rows, 4096):
            weights += dense(self.coefficients[start:stop].T @ self.vectors.read(start, stop))
        if (scaling := self.kernel.scaling) is None:
            return weights
        return weights * scaling.factor + np.outer(self.coefficients.sum(axis=0), scaling.offset)

    def scaled(self, factors: np.ndarray | float, shifts: np.ndarray | float = 0.0) -> "Expansion":
        """Each output times its factor, plus its shift."""
        coefficients, factors = self.coefficients.copy(), np.broadcast_to(factors, self.n_outputs)
        coefficients.data = coefficients.data * factors[coefficients.indices]
        routing = self.routing and replace(self.routing, intercepts=self.routing.intercepts * factors)
        addends = tuple(addend.scaled(factors) for addend in self.addends)
        parts = self.vectors, coefficients, self.intercepts * factors + shifts, routing, addends
        return Expansion(self.kernel, *parts, self.stages and self.stages.scaled(factors))

    def selected(self, outputs: slice | np.ndarray) -> "Expansion":
        """These outputs, with only the vectors that they use."""
        coefficients, routing = self.coefficients[:, outputs], self.routing
        used = np.flatnonzero(np.diff(coefficients.indptr))
        if routing is not None:
            routing = Routing(routing.tree, routing.vector_leaves[used], routing.intercepts[:, outputs])
        parts = View(self.vectors, used), coefficients[used], self.intercepts[outputs], routing
        addends = tuple(addend.selected(outputs) for addend in self.addends)
        return Expansion(self.kernel, *parts, addends, self.stages and _selected(self.stages, outputs))

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"cache": {}}


def _selected(stages: Stages, outputs: Selection) -> Stages:
    def cut(term: Term) -> Term:
        coefficients = View(term.coefficients, transform=partial(_columns, outputs))
        return replace(term, coefficients=coefficients, weights=term.weights[outputs])

    return replace(stages, terms=tuple(map(cut, stages.terms)))


def _columns(outputs: Selection, block: np.ndarray, _: Selection) -> np.ndarray:
    return block[:, outputs]


def weighted_sum(expansions: Sequence[Expansion], weights: Sequence[float]) -> Expansion:
    first, *others = (
        term for one, weight in zip(expansions, weights, strict=True) for term in one.scaled(weight).terms
    )
    return replace(first, addends=tuple(others))
