"""Newton steps on the free variables of a working set.

With a large C or a kernel of low rank, SMO zigzags for millions of steps along a valley that one linear solve
crosses. Each step here goes toward the minimum over the free variables and stops at the first bound. That variable
is then fixed, by a rank-one update of the inverse Hessian, and the next step begins. It is the active-set method
for quadratic programs (Nocedal and Wright, Numerical Optimization, chapter 16), except that no variable is freed again.
"""

import numpy as np

from streamsvm.compiling.jit import compiled, subroutine

MOST_FREE = 384  # the cost grows with the cube of their number


def newton_steps(
    gram: np.ndarray, negative_gradient: np.ndarray, beta: np.ndarray, bounds: np.ndarray, constraint: np.ndarray
) -> None:
    """Improve `beta` in place. `bounds` is [(lower, upper), variable], and `constraint` says which sum each is in."""
    size = len(beta)
    ridge = 50 * np.finfo(gram.dtype).eps ** 0.85 * max(float(gram.diagonal().max()), 1e-30)
    hessian = gram.astype(np.float64)
    inverse = hessian + ridge * np.eye(size)
    _steps(hessian, inverse, negative_gradient.astype(np.float64), beta, bounds, constraint, np.zeros((3, size)))


@subroutine
def _subtract_outer(matrix: np.ndarray, vector: np.ndarray, divisor: float) -> None:
    for i in range(len(vector)):
        factor, row = vector[i] / divisor, matrix[i]
        for j in range(len(vector)):
            row[j] -= factor * vector[j]


@subroutine
def _multiply(symmetric: np.ndarray, vector: np.ndarray, out: np.ndarray) -> None:
    for j in range(len(vector)):
        out[j] = 0.0
    for i in range(len(vector)):
        factor, row = vector[i], symmetric[i]
        for j in range(len(vector)):
            out[j] += factor * row[j]


@subroutine
def _invert(matrix: np.ndarray, column: np.ndarray) -> bool:
    """Invert a symmetric matrix in place, by Gauss-Jordan elimination. False if it is not positive definite."""
    size = len(matrix)
    for k in range(size):
        pivot = matrix[k, k]
        if not pivot > 0:
            return False
        for j in range(size):
            column[j] = matrix[k, j]
        _subtract_outer(matrix, column, pivot)
        for j in range(size):
            matrix[k, j] = matrix[j, k] = column[j] / pivot
        matrix[k, k] = -1 / pivot
    for i in range(size):
        for j in range(size):
            matrix[i, j] = -matrix[i, j]
    return True


@subroutine
def _restrict(inverse: np.ndarray, normal: np.ndarray, image: np.ndarray) -> None:
    """Confine all later steps to those perpendicular to `normal`."""
    _multiply(inverse, normal, image)
    length = 0.0
    for i in range(len(normal)):
        length += normal[i] * image[i]
    if length > 0:
        _subtract_outer(inverse, image, length)


@subroutine
def _project(direction: np.ndarray, constraint: np.ndarray) -> None:
    """Remove the rounding that would move a fixed variable (constraint -1) or break an equality constraint."""
    for number in range(-1, 2):
        total, count = 0.0, 0
        for i in range(len(constraint)):
            total += direction[i] * (constraint[i] == number)
            count += constraint[i] == number
        for i in range(len(constraint)):
            if constraint[i] == number:
                direction[i] = direction[i] - total / count if number >= 0 else 0.0


@compiled
def _steps(
    hessian: np.ndarray,
    inverse: np.ndarray,
    negative_gradient: np.ndarray,
    beta: np.ndarray,
    bounds: np.ndarray,
    constraint: np.ndarray,
    work: np.ndarray,
) -> None:
    size, direction, product, normal = len(beta), work[0], work[1], work[2]
    if not _invert(inverse, product):
        return
    for number in range(2):
        for i in range(size):
            normal[i] = constraint[i] == number
        _restrict(inverse, normal, product)
    for _ in range(size):
        _multiply(inverse, negative_gradient, direction)
        _project(direction, constraint)
        _multiply(hessian, direction, product)
        descent = curvature = 0.0
        for i in range(size):
            descent += negative_gradient[i] * direction[i]
            curvature += product[i] * direction[i]
        step, blocking = descent / curvature if curvature > 0 else np.inf, -1
        for i in range(size):
            to_bound = (bounds[int(direction[i] > 0), i] - beta[i]) / direction[i] if direction[i] else np.inf
            if to_bound < step:
                step, blocking = to_bound, i
        if not (descent > 0 and step < np.inf):
            return
        for i in range(size):
            beta[i] = min(max(beta[i] + step * direction[i], bounds[0, i]), bounds[1, i])
            negative_gradient[i] -= step * product[i]
            normal[i] = i == blocking
        if blocking < 0:
            return
        beta[blocking], constraint[blocking] = bounds[int(direction[blocking] > 0), blocking], -1
        _restrict(inverse, normal, product)
