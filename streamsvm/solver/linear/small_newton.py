"""The Newton method of `newton.py` in compiled code, for problems so small that NumPy's calls would take longer."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from streamsvm.jit import compiled, subroutine
from streamsvm.solver.linear.design import Design, Measure
from streamsvm.solver.linear.intervals import Intervals

MOST_FEATURES, MOST_VALUES = 128, 1 << 18


def small_newton(design: Design, intervals: Intervals, weights: np.ndarray) -> Iterator[Measure]:
    """It improves `weights` in place, and yields a measurement before each step."""
    rows, table, width = design.written_out, np.array(intervals), len(weights)
    hessian, by_row, by_feature = np.eye(width), np.zeros((3, len(rows))), np.zeros((width + 2, width))
    last = np.inf
    while True:
        now = weights.copy()
        measure = Measure(*_step(rows, table, now, hessian, by_row, by_feature))
        if not np.isfinite(hessian.trace()):
            raise ValueError('the features are too large for float64 arithmetic; scale them (scale="standard")')
        yield measure
        if not measure.objective < last:
            return
        weights[:], last = now, measure.objective


@compiled(fastmath={"reassoc", "contract"})
def _step(
    rows: np.ndarray, table: np.ndarray, w: np.ndarray, hessian: np.ndarray, by_row: np.ndarray, by_feature: np.ndarray
) -> tuple[float, float, int]:
    """Measure the weights, and then move them. `by_row` keeps each row's part in the Hessian between the calls."""
    outputs, rates, curvatures = by_row[0], by_row[1], by_row[2]
    gradient, direction, factor = by_feature[0], by_feature[1], by_feature[2:]
    objective, inside = _dot(w, w, len(w)) / 2, 0
    for j in range(len(w)):
        gradient[j] = w[j]
    for i in range(len(rows)):
        outputs[i] = _dot(rows[i], w, len(w))
        residual = outputs[i] - min(max(outputs[i], table[0, i]), table[1, i])
        curvature = 2 * table[2, i] * (residual != 0)
        if curvature:
            objective, inside = objective + curvature * residual * residual / 2, inside + 1
            _add(gradient, rows[i], curvature * residual)
        if curvature != curvatures[i]:
            for j in range(len(w)):
                _add(hessian[j], rows[i], (curvature - curvatures[i]) * rows[i, j])
            curvatures[i] = curvature
    _solve(hessian, gradient, factor, direction)
    for i in range(len(rows)):
        rates[i] = _dot(rows[i], direction, len(w))
    along, squared, step, low, high = _dot(w, direction, len(w)), _dot(direction, direction, len(w)), 1.0, 0.0, np.inf
    for _ in range(40):  # Newton's method on the derivative along the direction, which is piecewise linear
        first, second = along + step * squared, squared
        for i in range(len(rows)):
            output = outputs[i] + step * rates[i]
            residual = output - min(max(output, table[0, i]), table[1, i])
            first += 2 * table[2, i] * residual * rates[i]
            second += 2 * table[2, i] * (residual != 0) * rates[i] * rates[i]
        if not abs(first) > 1e-3 * step * second:
            break
        low, high = (low, step) if first > 0 else (step, high)
        step = step - first / second if low < step - first / second < high else (low + high) / 2
    _add(w, direction, step)
    return objective, _dot(gradient, gradient, len(w)) / 2, inside


@subroutine
def _solve(hessian: np.ndarray, gradient: np.ndarray, factor: np.ndarray, direction: np.ndarray) -> None:
    """The Newton direction, by Cholesky's method. No pivot is under 1 but for rounding, since the penalty adds 1."""
    for i in range(len(gradient)):
        for j in range(i):
            factor[i, j] = (hessian[i, j] - _dot(factor[i], factor[j], j)) / factor[j, j]
        factor[i, i] = np.sqrt(max(hessian[i, i] - _dot(factor[i], factor[i], i), max(1e-14 * hessian[i, i], 1.0)))
        direction[i] = -(gradient[i] + _dot(factor[i], direction, i)) / factor[i, i]
    for i in range(len(gradient) - 1, -1, -1):
        direction[i] /= factor[i, i]
        for j in range(i):
            direction[j] -= factor[i, j] * direction[i]


@partial(subroutine, fastmath={"reassoc", "contract"})
def _dot(a: np.ndarray, b: np.ndarray, size: int) -> float:
    total = 0.0
    for j in range(size):
        total += a[j] * b[j]
    return total


@subroutine
def _add(values: np.ndarray, others: np.ndarray, amount: float) -> None:
    for j in range(len(values)):
        values[j] += amount * others[j]
