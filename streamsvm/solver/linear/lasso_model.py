"""The minimum of a convex quadratic plus ‖w‖₁, which gives a proximal Newton step."""

import numpy as np

from streamsvm.compiling.jit import ANY_ORDER, compiled, subroutine
from streamsvm.solver.linear.newton import damped_cholesky
from streamsvm.solver.linear.products import add_multiple, dot

_ROUNDS, _SWEEPS, _MOST_DROPPED = 3, 12, 100
# Of the quadratic model's conditions, a violation may be left that is this share of the first, within these limits.
_REDUCTION, _LEAST_LEFT, _MOST_LEFT = 0.01, 1e-9, 0.1


def model_minimum(hessian: np.ndarray, gradient: np.ndarray, start: np.ndarray) -> np.ndarray:
    """Coordinate descent finds the signs, and linear solves the values. The gradient is that at `start`."""
    point, slope = start.copy(), gradient.copy()
    goal = min(max(_REDUCTION * _descend(hessian, slope, point, 1), _LEAST_LEFT), _MOST_LEFT)
    for _ in range(_ROUNDS):
        if _descend(hessian, slope, point, _SWEEPS) < goal or not len(used := np.flatnonzero(point)):
            break
        lines, values = hessian[used], point[used]
        factor = damped_cholesky(lines.take(used, axis=1)).T
        _follow(factor, values, slope[used] + np.sign(values), np.zeros(len(used)))
        slope += (values - point[used]) @ lines
        point[used] = values
    return point


@compiled(fastmath=ANY_ORDER)
def _follow(factor: np.ndarray, values: np.ndarray, force: np.ndarray, direction: np.ndarray) -> None:
    """Move toward the minimum for these signs, and drop each value that reaches 0 on the way.

    `factor` is the upper Cholesky factor of the Hessian, and `force` the gradient with the penalty's.
    """
    size = len(values)
    for _ in range(_MOST_DROPPED):
        for i in range(size):
            direction[i] = -force[i]
        for i in range(size):
            direction[i] /= factor[i, i]
            add_multiple(direction[i + 1 :], factor[i, i + 1 :], -direction[i])
        length, first = 1.0, -1
        for i in range(size - 1, -1, -1):
            direction[i] = (direction[i] - dot(factor[i, i + 1 :], direction[i + 1 :], size - i - 1)) / factor[i, i]
            if values[i] * (values[i] + length * direction[i]) < 0:
                length, first = -values[i] / direction[i], i
        add_multiple(values, direction, length)
        if first < 0:
            return
        add_multiple(force, force, -length)
        values[first] = force[first] = 0.0
        _drop(factor, first)


@subroutine
def _drop(factor: np.ndarray, number: int) -> None:
    """Give a variable the identity's row and column. Givens rotations pass its row on to the later ones."""
    gone = factor[number]
    for i in range(number):
        factor[i, number] = 0.0
    for i in range(number + 1, len(factor)):
        radius = np.sqrt(factor[i, i] ** 2 + gone[i] ** 2)
        cosine, sine, line, rest = factor[i, i] / radius, gone[i] / radius, factor[i, i:], gone[i:]
        for j in range(len(line)):
            line[j], rest[j] = cosine * line[j] + sine * rest[j], cosine * rest[j] - sine * line[j]
        gone[i] = 0.0
    gone[number] = 1.0


@compiled
def _descend(hessian: np.ndarray, slope: np.ndarray, point: np.ndarray, sweeps: int) -> float:
    """Returns the last sweep's largest violation."""
    worst = 0.0
    for _ in range(sweeps):
        worst = 0.0
        for j in range(len(point)):
            line, pull = hessian[j], hessian[j, j] * point[j] - slope[j]
            change = (pull - min(max(pull, -1.0), 1.0)) / line[j] - point[j]
            if change != 0:
                point[j], worst = point[j] + change, max(worst, abs(change) * line[j])
                add_multiple(slope, line, change)
    return worst
