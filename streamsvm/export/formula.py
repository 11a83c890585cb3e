"""A model's outputs as plain arrays, from which both exports compute them in the same way."""

import math
from collections.abc import Iterator
from functools import reduce
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from streamsvm.kernels import RBF, ChiSquared, Cosine, Kernel, Laplacian, Linear, Polynomial, Product, Sigmoid, Sum
from streamsvm.kernels.tanimoto import Tanimoto
from streamsvm.model.model import Model
from streamsvm.rows.block import Block, block_bytes, dense, is_sparse, widened
from streamsvm.rows.source import spans

MOST_BYTES = 2e9  # of one ONNX file
DISTANCES = ("rbf", "laplacian", "chi2")
TINY = 1e-300  # as a least divisor, it turns 0 / 0 into 0
_KERNELS = (RBF, Linear, Polynomial, Sigmoid, Laplacian, ChiSquared, Cosine, Tanimoto)
_LARGEST_TERM = 1e4  # that may cancel in a distance, which then loses about 1e-12
_LARGEST_SHIFT = 10.0  # that may cancel in a dot product. A column that is centred further from 0 has few zeros.
_LEAST_DENSITY = 0.1  # of a matrix that is kept dense
_MOST_ROUNDING = 1e-3  # the default tol
_SAMPLE = 32  # vectors at which the rounding is measured
_BLOCK_VALUES = 1 << 20


class Leaf(NamedTuple):
    """A built-in kernel on some vectors. Its gamma and scaling are in (x - centre) × factor.

    A distance is worked out from norms and the vectors' nonzeros, which cancel where values are large. Such columns
    have a factor of 0, and add their weight times a term of the raw values.
    """

    name: str
    centre: np.ndarray  # this and the next two are one number, or one for each feature
    factor: np.ndarray
    shift: np.ndarray  # dot products: what is still to be subtracted from the vectors, which leaves them sparse
    vectors: Block
    norms: np.ndarray  # squared
    columns: np.ndarray  # those of a distance that are taken raw
    weights: np.ndarray
    raw: np.ndarray  # [column, vector]
    coef0: float
    degree: int

    def gram(self, block: Block) -> np.ndarray:
        """[row, vector]"""
        rows = _mapped(block, self.centre, self.factor)
        if self.name in DISTANCES:
            return np.exp(-self._distances(block, rows))
        dots = dense(self.vectors @ rows.T).T
        if self.shift.any():
            dots -= (rows @ self.shift)[:, None]
        if self.name == "cosine":
            return dots / np.maximum(np.sqrt(np.outer(_norms(rows), self.norms)), TINY)
        if self.name == "tanimoto":
            return dots / np.maximum(_norms(rows)[:, None] + self.norms - dots, TINY)
        return np.tanh(dots + self.coef0) if self.name == "sigmoid" else (dots + self.coef0) ** self.degree

    def _distances(self, block: Block, rows: Block) -> np.ndarray:
        if self.name == "chi2" and block.min() < 0:
            raise ValueError(f"the chi2 kernel needs values >= 0, but X has {block.min():g}")
        if self.name == "rbf":
            total = np.maximum(_norms(rows)[:, None] + self.norms - 2 * dense(self.vectors @ rows.T).T, 0)
        else:
            met, n_entries = dense(rows[:, self.vectors.indices]), self.vectors.nnz
            owners = sparse.csr_array(
                (np.ones(n_entries), np.arange(n_entries), self.vectors.indptr), shape=(len(self.norms), n_entries)
            )
            total = abs(rows).sum(axis=1)[:, None] + (self._term(met, self.vectors.data) - abs(met)) @ owners.T
        for x, z, weight in zip(dense(block[:, self.columns]).T, self.raw, self.weights, strict=True):
            total += weight * self._term(x[:, None], z)
        return total

    def _term(self, x: np.ndarray, z: np.ndarray) -> np.ndarray:
        if self.name == "laplacian":
            return abs(x - z)
        return (x - z) ** 2 if self.name == "rbf" else (x - z) ** 2 / np.maximum(x + z, TINY)

    @property
    def row_values(self) -> int:
        """The size of the largest array that `gram` makes for one row, beside a copy of the row."""
        n_entries = self.vectors.nnz if self.name in DISTANCES[1:] else 0
        return max(len(self.norms), len(self.columns), n_entries, self.centre.size)


class Formula(NamedTuple):
    """outputs = (Σ weight × Π leaves) @ coefficients + intercepts"""

    terms: list[tuple[float, list[Leaf]]]
    coefficients: Block  # [vector, output]
    intercepts: np.ndarray

    def grams(self, rows: Block) -> Iterator[Any]:
        """[row, vector] for consecutive blocks of the rows."""
        size = max(len(self.intercepts), *(leaf.row_values for _, leaves in self.terms for leaf in leaves))
        for block in (rows[start:stop] for start, stop in spans(rows.shape[0], 1 + _BLOCK_VALUES // size)):
            yield sum(weight * math.prod(leaf.gram(block) for leaf in leaves) for weight, leaves in self.terms)

    def outputs(self, gram: np.ndarray) -> np.ndarray:
        return gram @ self.coefficients + self.intercepts


def formula_of(model: Model, target: str) -> Formula:
    """In the units of the labels. `target` names the export, for a refusal."""
    expansion = model.in_target_units().expansion
    kernel, coefficients = expansion.kernel, expansion.coefficients
    if expansion.stages is not None:
        raise ValueError(f"{target} cannot hold the stages of an automatic model; `export` writes them as ONNX")
    if not expansion.is_single:
        parts = "a sum of models" if expansion.addends else 'the sub-models of finish="route"'
        raise ValueError(f"{target} cannot hold {parts}; `compress` makes one model of them")
    for leaf in kernel.leaves():
        if type(leaf) not in _KERNELS:
            raise ValueError(f"{target} cannot hold the {type(leaf).__name__} kernel, which is not a built-in formula")
    vectors = widened(expansion.vectors.read(0, expansion.vectors.n_rows), model.n_features)
    if not vectors.shape[0]:
        vectors, coefficients = sparse.csr_array((1, model.n_features)), sparse.csr_array((1, expansion.n_outputs))
    vectors = _compact(vectors.astype(np.float64, copy=False))
    formula = Formula(_terms(kernel, vectors), _compact(coefficients), expansion.intercepts)
    _require_steady(formula, vectors, model.target_deviation, target)
    return _as_weights(formula) if kernel.is_linear and expansion.n_outputs < vectors.shape[0] else formula


def require_small(n_bytes: float, advice: str = "`compress` makes a smaller model") -> None:
    if n_bytes > MOST_BYTES:
        raise ValueError(
            f"the export would hold over {MOST_BYTES / 1e9:g} GB of dense vectors and coefficients; {advice}"
        )


def _require_steady(formula: Formula, vectors: Block, unit: float, target: str) -> None:
    """Where large kernel values cancel, the outputs depend on the order of the additions."""
    longest_first = np.argsort(-formula.terms[0][1][0].norms)
    gram = np.vstack(list(formula.grams(vectors[longest_first[:: 1 + len(longest_first) // _SAMPLE]])))
    rounding = 2.0**-53 * (abs(gram) @ abs(formula.coefficients)).max(axis=0)
    typical = np.median(abs(formula.outputs(gram)), axis=0)
    if not (rounding <= np.maximum(_MOST_ROUNDING * unit, 1e-9 * typical)).all():
        raise ValueError(
            f"{target} would differ from the model by up to {rounding.max():.2g}, because kernel values of up to "
            f'{abs(gram).max():.2g} cancel in its outputs; train it with scale="standard" (--scale standard)'
        )


def _as_weights(formula: Formula) -> Formula:
    """A linear kernel's formula with one vector for each output."""
    ((_, (leaf,)),) = formula.terms
    weights, totals = _compact(formula.coefficients.T @ leaf.vectors), formula.coefficients.sum(axis=0)
    coefficients = sparse.eye_array(len(totals), format="csr")
    if leaf.shift.any():  # every vector is less the shift, so a vector of zeros takes what the others lack or exceed
        weights = sparse.vstack([sparse.csr_array(weights), sparse.csr_array((1, weights.shape[1]))], format="csr")
        coefficients = sparse.vstack([coefficients, sparse.csr_array(totals[None] - 1)], format="csr")
    leaf = leaf._replace(vectors=weights, norms=_norms(weights))
    return Formula([(1.0, [leaf])], _compact(coefficients), formula.intercepts)


def _terms(kernel: Kernel, vectors: Block) -> list[tuple[float, list[Leaf]]]:
    if not isinstance(kernel, Sum | Product):
        return [(1.0, [_leaf(kernel, vectors)])]
    parts = [_terms(part, vectors) for part in kernel.parts]
    if isinstance(kernel, Product):
        return reduce(lambda one, other: [(a * b, ours + theirs) for a, ours in one for b, theirs in other], parts)
    return [(weight * own, leaves) for weight, part in zip(kernel.weights, parts, strict=True) for own, leaves in part]


def _leaf(kernel: Any, vectors: Block) -> Leaf:
    name, zero, none = kernel.name, np.zeros(()), np.zeros(0, np.int64)
    centre, factor = (zero, 1.0) if kernel.scaling is None else (kernel.scaling.centre, kernel.scaling.factor)
    gamma = np.asarray(getattr(kernel, "gamma", 1.0))
    factor = np.asarray(factor * (gamma if name in DISTANCES[1:] else np.sqrt(gamma)))
    if name in DISTANCES:
        return _distance(name, vectors, factor)
    shift, own = zero, centre
    if is_sparse(vectors) and centre.any() and name not in ("cosine", "tanimoto"):
        own = np.where(abs(centre * factor) > _LARGEST_SHIFT, centre, 0)
        vectors = vectors - sparse.csr_array(np.ones((vectors.shape[0], 1))) @ sparse.csr_array(own[None])
        shift, own = (centre - own) * factor, zero
    require_small(8 * math.prod(vectors.shape) if own.any() else block_bytes(vectors))
    vectors = _mapped(vectors, own, factor)
    numbers = float(getattr(kernel, "coef0", 0)), int(getattr(kernel, "degree", 1))
    return Leaf(name, centre, factor, shift, vectors, _norms(vectors), none, none, none, *numbers)


def _distance(name: str, vectors: Block, factor: np.ndarray) -> Leaf:
    power, centre = 2 if name == "rbf" else 1, np.zeros(())
    if is_sparse(vectors):
        columns = np.unique(vectors.indices[abs(_mapped(vectors, centre, factor).data) ** power > _LARGEST_TERM])
    elif name == "rbf":
        centre = np.median(vectors, axis=0)
        columns = np.flatnonzero(abs(_mapped(vectors, centre, factor)).max(axis=0) ** 2 > _LARGEST_TERM)
    else:  # no matrix product helps
        columns = np.arange(vectors.shape[1])
    require_small(8 * len(columns) * vectors.shape[0])
    weights, raw = np.broadcast_to(factor, vectors.shape[1])[columns] ** power, dense(vectors[:, columns]).T
    if len(columns):
        factor = np.array(np.broadcast_to(factor, vectors.shape[1]))
        factor[columns] = 0
    rest = _mapped(vectors, centre, factor)
    rest = rest if name == "rbf" else sparse.csr_array(rest)
    return Leaf(name, centre, factor, np.zeros(()), rest, _norms(rest), columns, weights, raw.copy(), 0.0, 1)


def _mapped(block: Block, centre: np.ndarray, factor: np.ndarray) -> Block:
    if centre.any() or not is_sparse(block):
        return (dense(block) - centre) * factor
    values = block.data * np.broadcast_to(factor, block.shape[1])[block.indices]
    return sparse.csr_array((values, block.indices, block.indptr), shape=block.shape)


def _norms(block: Block) -> np.ndarray:
    return (block * block).sum(axis=1)


def _compact(matrix: Block) -> Block:
    n_entries = matrix.nnz if is_sparse(matrix) else np.count_nonzero(matrix)
    return sparse.csr_array(matrix) if n_entries < _LEAST_DENSITY * math.prod(matrix.shape) else dense(matrix)
