"""Move the vectors of an RBF model, and their coefficients with them, by L-BFGS (Wu, Schölkopf and Bakır, 2006).

The objective is that of a reduced model. L-BFGS is slow unless its variables have similar curvatures, so the
coefficients are whitened by their Hessian, and each vector moves in a unit of its own.
"""

from dataclasses import replace
from functools import partial

import numpy as np
from scipy import optimize, sparse

from streamsvm.execution.session import Session
from streamsvm.kernels import RBF, Kernel, Sum
from streamsvm.kernels.prepared import Prepared
from streamsvm.kernels.threads import ThreadGroup
from streamsvm.model.expansion import Expansion
from streamsvm.rows.block import Block, dense
from streamsvm.rows.source import MemoryRows, spans
from streamsvm.solver.linear.intervals import Intervals
from streamsvm.trainers.reduced.matrices import Factor, add_products, features

_MOST_FEATURES = 2000  # a vector that has moved is dense
_BYTES_A_VARIABLE = 600  # mostly the steps that L-BFGS remembers
_PAIRS = 20
_TILE_VALUES = 1 << 17
_DAMPING = 1e-6  # of the Hessian's diagonal, since it changes as the vectors move


def can_move(kernel: Kernel, n_vectors: int, n_features: int, n_outputs: int, n_bytes: float) -> bool:
    needs = _BYTES_A_VARIABLE * n_vectors * (n_features + n_outputs) + 64 * n_vectors**2
    return all(type(part) is RBF for _, part in _terms(kernel)) and n_features <= _MOST_FEATURES and needs <= n_bytes


def moved(session: Session, model: Expansion, block: Block, table: Intervals, n_steps: int) -> Expansion:
    """The model after about so many steps on the rows of the block."""
    vectors = np.array(dense(model.vectors.read(0, model.vectors.n_rows)), np.float64)
    weights, executor = np.vstack([model.intercepts, model.coefficients.toarray()]), session.executor
    step = max(_TILE_VALUES // (len(vectors) + 4 * model.n_outputs), 32)
    tiles = [(block[start:stop], table.between(start, stop)) for start, stop in spans(block.shape[0], step)]
    shares = [tiles[first :: executor.n_threads] for first in range(min(executor.n_threads, len(tiles)))]
    factor, units = _scales(executor.threads, _Point(model.kernel, vectors, weights), tiles)

    def point_at(flat: np.ndarray) -> _Point:
        own, moves = flat[: weights.size].reshape(weights.shape), flat[weights.size :].reshape(vectors.shape)
        return _Point(model.kernel, vectors + units * moves, weights + factor.whitened(own, transposed=True))

    def objective(flat: np.ndarray) -> tuple[float, np.ndarray]:
        point = point_at(flat)
        sums = executor.map("move", point.loss, [(share,) for share in shares], executor.n_threads)
        value, by_weights, by_vectors = map(partial(np.sum, axis=0), zip(point.penalty(), *sums, strict=True))
        return value, np.append(factor.whitened(by_weights), units * by_vectors)

    options = {"maxfun": n_steps, "maxcor": _PAIRS, "gtol": 0, "ftol": 1e-9}
    start = np.zeros(weights.size + vectors.size)
    best = point_at(optimize.minimize(objective, start, jac=True, method="L-BFGS-B", options=options).x)
    coefficients = sparse.csr_array(best.weights[1:])
    return replace(model, vectors=MemoryRows(best.vectors), coefficients=coefficients, intercepts=best.weights[0])


_Terms = tuple[float, np.ndarray, np.ndarray]  # a value, and its gradients by the weights and by the vectors


class _Point:
    def __init__(self, kernel: Kernel, vectors: np.ndarray, weights: np.ndarray) -> None:
        self.vectors, self.weights = vectors, weights  # the latter is [intercept and then each vector, output]
        self.parts = [
            (weight, Prepared(part, vectors), _metric(part, vectors.shape[1])) for weight, part in _terms(kernel)
        ]

    def grams(self, threads: ThreadGroup, block: Block) -> tuple[list[np.ndarray], np.ndarray]:
        """Each part's [vector, row] kernel values, and their weighted sum."""
        grams = [features(threads, basis, block)[1:] for _, basis, _ in self.parts]
        if len(grams) == 1 and self.parts[0][0] == 1:
            return grams, grams[0]
        return grams, np.tensordot([weight for weight, _, _ in self.parts], grams, 1)

    def outputs(self, gram: np.ndarray) -> np.ndarray:
        return self.weights[1:].T @ gram + self.weights[0, :, None]

    def loss(self, threads: ThreadGroup, tiles: list[tuple[Block, Intervals]]) -> _Terms:
        value, by_weights, by_vectors = 0.0, np.zeros(self.weights.shape), np.zeros(self.vectors.shape)
        for block, own in tiles:
            grams, gram = self.grams(threads, block)
            residuals = own.residuals(self.outputs(gram))
            slopes = 2 * own.cost * residuals
            value += np.vdot(slopes, residuals) / 2
            by_weights += np.vstack([slopes.sum(axis=1), gram @ slopes.T])
            by_vectors += self._by_vectors(grams, np.dot(self.weights[1:], slopes), block)
        return value, by_weights, by_vectors

    def penalty(self) -> _Terms:
        (grams, gram), coefficients = self.grams(ThreadGroup(), self.vectors), self.weights[1:]
        by_weights = np.vstack([self.weights[0], gram @ coefficients])
        by_vectors = self._by_vectors(grams, coefficients @ coefficients.T, self.vectors)
        return float(np.vdot(self.weights, by_weights)) / 2, by_weights, by_vectors

    def _by_vectors(self, grams: list[np.ndarray], by_value: np.ndarray, block: Block) -> np.ndarray:
        """From the derivatives by the kernel values. K(z, x) has the gradient 2 gamma (x - z) K in z."""
        total = np.zeros(self.vectors.shape)
        for (weight, _, metric), gram in zip(self.parts, grams, strict=True):
            terms = np.multiply(gram, by_value, out=gram)
            total += 2 * weight * metric * (terms @ block - terms.sum(axis=1)[:, None] * self.vectors)
        return total


def _scales(threads: ThreadGroup, point: _Point, tiles: list[tuple[Block, Intervals]]) -> tuple[Factor, np.ndarray]:
    """The mean of the outputs' Hessians in their weights, and the move of each coordinate that has a curvature of 1."""
    size, squares = len(point.vectors), point.weights[1:] ** 2
    hessian, total = np.zeros((1 + size, 1 + size)), sum(weight for weight, _, _ in point.parts)
    hessian[0, 0], hessian[1:, 1:] = 1.0, point.grams(threads, point.vectors)[1]
    curvatures = total * squares.sum(axis=1)
    for block, own in tiles:
        gram = point.grams(threads, block)[1]
        costs = 2 * own.cost * own.are_active(point.outputs(gram))
        add_products(threads, hessian, np.vstack([np.ones(block.shape[0]), gram]) * np.sqrt(costs.mean(axis=0)))
        # Where K = exp(-t), its gradient has the squared length 4 t K², in units of the kernel's width.
        curvatures += (squares @ costs * -4 * np.log(np.clip(gram / total, 1e-300, 1)) * gram**2).sum(axis=1)
    np.fill_diagonal(hessian, hessian.diagonal() * (1 + _DAMPING))
    metric = sum(weight * own for weight, _, own in point.parts) / total
    curvatures = (curvatures + 1e-3 * curvatures.mean()) / max(np.count_nonzero(metric), 1)
    by_coordinate = np.outer(curvatures, metric)
    return Factor(hessian.copy), np.divide(1, np.sqrt(by_coordinate), out=by_coordinate, where=by_coordinate > 0)


def _terms(kernel: Kernel) -> list[tuple[float, Kernel]]:
    return list(zip(kernel.weights, kernel.parts, strict=True)) if isinstance(kernel, Sum) else [(1.0, kernel)]


def _metric(part: Kernel, n_features: int) -> np.ndarray:
    """Each unscaled feature's gamma."""
    return part.gamma_array() * (np.ones(n_features) if part.scaling is None else part.scaling.factor**2)
