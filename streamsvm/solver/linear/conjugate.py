"""Conjugate gradients for the Newton systems of the primal and the dual, preconditioned by a diagonal."""

from typing import NamedTuple

import numpy as np

from streamsvm.compiling.jit import ANY_ORDER, compiled, subroutine
from streamsvm.kernels.threads import ThreadGroup
from streamsvm.solver.linear.design import Design
from streamsvm.solver.linear.products import Rows, add_multiple, add_row, dot, row_dot

_VALUES_PER_CALL = 2e7  # between two checks of the stop signal


class ImplicitHessian(NamedTuple):
    """With Z the `chosen` rows, and A the diagonal matrix of `amounts`: I + ZᵀAZ, or in the dual ZZᵀ + A."""

    rows: Rows
    offset: np.ndarray
    chosen: np.ndarray
    amounts: np.ndarray
    is_dual: bool
    weights: np.ndarray  # where the dual's product keeps Zᵀv

    @classmethod
    def of(cls, design: Design, chosen: np.ndarray, amounts: np.ndarray, is_dual: bool) -> "ImplicitHessian":
        return cls(design.rows, design.offset, chosen, amounts, is_dual, np.zeros(len(design.offset)))

    @np.errstate(all="ignore")
    def solve(
        self, threads: ThreadGroup, target: np.ndarray, diagonal: np.ndarray, reduction: float, steps: int
    ) -> np.ndarray:
        """Go on until the residual is `reduction` times the target, or for so many steps. It may give 0 if singular."""
        vectors, goal = np.zeros((5, len(target))), reduction**2 * (target @ target)
        vectors[1], vectors[2], vectors[3] = target, target / diagonal, 1 / diagonal
        at_once = 1 + int(_VALUES_PER_CALL / (len(self.rows.values) + len(self.offset)))
        for taken in range(0, steps, at_once):
            threads.check()
            if _take_steps(self, vectors, goal, min(at_once, steps - taken)):
                break
        return vectors[0] if np.isfinite(vectors[0] @ vectors[0]) else np.zeros(len(target))


@compiled(fastmath=ANY_ORDER)
def _take_steps(matrix: ImplicitHessian, vectors: np.ndarray, goal: float, steps: int) -> bool:
    """Returns whether there is no more to do."""
    x, residual, direction, inverse, product = vectors[0], vectors[1], vectors[2], vectors[3], vectors[4]
    size = len(x)
    for _ in range(steps):
        _multiply(matrix, direction, product)
        curvature, before, after = dot(direction, product, size), dot(residual, direction, size), 0.0
        if not curvature > 0:
            return True
        add_multiple(x, direction, before / curvature)
        add_multiple(residual, product, -before / curvature)
        if not dot(residual, residual, size) > goal:
            return True
        for j in range(size):
            after += residual[j] * residual[j] * inverse[j]
        for j in range(size):
            direction[j] = residual[j] * inverse[j] + after / before * direction[j]
    return False


@subroutine
def _multiply(matrix: ImplicitHessian, vector: np.ndarray, product: np.ndarray) -> None:
    rows, offset, chosen, amounts, is_dual, weights = matrix
    total = 0.0
    if is_dual:
        for j in range(len(weights)):
            weights[j] = 0.0
        for k in range(len(chosen)):
            add_row(rows, chosen[k], vector[k], weights)
            total += vector[k]
        add_multiple(weights, offset, total)
        shared = dot(weights, offset, len(offset))
        for k in range(len(chosen)):
            product[k] = row_dot(rows, chosen[k], weights) + shared + amounts[k] * vector[k]
        return
    for j in range(len(vector)):
        product[j] = vector[j]
    shared = dot(vector, offset, len(offset))
    for k in range(len(chosen)):
        amount = amounts[k] * (row_dot(rows, chosen[k], vector) + shared)
        add_row(rows, chosen[k], amount, product)
        total += amount
    add_multiple(product, offset, total)
