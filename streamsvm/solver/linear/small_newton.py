"""The Newton method of `newton.py` in compiled code, for problems so small that NumPy's calls would take longer."""

from collections.abc import Iterator

import numpy as np

from streamsvm.compiling.jit import ANY_ORDER, compiled, subroutine
from streamsvm.solver.factoring import require_finite
from streamsvm.solver.linear.design import Design, Measure
from streamsvm.solver.linear.intervals import Intervals
from streamsvm.solver.linear.products import add_multiple, dot

_MOST_VALUES, _MOST_PRODUCTS = 1 << 21, 1 << 27  # in the rows, and in their Hessian
_FEW_FEATURES = 128
_FEW_BYTES, _BUDGET_SHARE = 1 << 21, 0.05  # for the rows, which are written out


def is_small(n_rows: int, width: int, budget: float) -> bool:
    if width > max(_FEW_FEATURES, n_rows / 4):  # such rows are separable, where exact line searches take short steps
        return False
    most_values = min(_MOST_VALUES, max(_FEW_BYTES, _BUDGET_SHARE * budget) / 8)
    return n_rows * width <= most_values and n_rows * width**2 <= _MOST_PRODUCTS


def small_newton(design: Design, intervals: Intervals, weights: np.ndarray) -> Iterator[Measure]:
    """It improves `weights` in place, and yields a measurement before each step."""
    rows, table, width = design.written_out, np.array(intervals), len(weights)
    hessian, by_row, by_feature = np.eye(width), np.zeros((3, len(rows))), np.zeros((width + 2, width))
    last = np.inf
    while True:
        now = weights.copy()
        measure = Measure(*_step(rows, table, now, hessian, by_row, by_feature))
        require_finite(hessian.trace())
        yield measure
        if not measure.objective < last:
            return
        weights[:], last = now, measure.objective


@compiled(fastmath=ANY_ORDER)
def _step(
    rows: np.ndarray, table: np.ndarray, w: np.ndarray, hessian: np.ndarray, by_row: np.ndarray, by_feature: np.ndarray
) -> tuple[float, float, int]:
    """Measure the weights, and then move them. `by_row` keeps each row's part in the Hessian between the calls."""
    outputs, rates, curvatures = by_row[0], by_row[1], by_row[2]
    gradient, direction, factor = by_feature[0], by_feature[1], by_feature[2:]
    objective, inside = dot(w, w, len(w)) / 2, 0
    for j in range(len(w)):
        gradient[j] = w[j]
    for i in range(len(rows)):
        outputs[i] = dot(rows[i], w, len(w))
        residual = outputs[i] - min(max(outputs[i], table[0, i]), table[1, i])
        curvature = 2 * table[2, i] * (residual != 0)
        if curvature:
            objective, inside = objective + curvature * residual * residual / 2, inside + 1
            add_multiple(gradient, rows[i], curvature * residual)
        if curvature != curvatures[i]:
            for j in range(len(w)):  # the lower triangle, and as much more as makes whole vectors
                if rows[i, j] != 0:
                    add_multiple(hessian[j, : (j | 15) + 1], rows[i], (curvature - curvatures[i]) * rows[i, j])
            curvatures[i] = curvature
    _solve(hessian, gradient, factor, direction)
    for i in range(len(rows)):
        rates[i] = dot(rows[i], direction, len(w))
    along, squared, step, low, high = dot(w, direction, len(w)), dot(direction, direction, len(w)), 1.0, 0.0, np.inf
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
    add_multiple(w, direction, step)
    return objective, dot(gradient, gradient, len(w)) / 2, inside


@subroutine
def _solve(hessian: np.ndarray, gradient: np.ndarray, factor: np.ndarray, direction: np.ndarray) -> None:
    """The Newton direction, by Cholesky's method. No pivot is under 1 but for rounding, since the penalty adds 1."""
    for i in range(len(gradient)):
        for j in range(i):
            factor[i, j] = (hessian[i, j] - dot(factor[i], factor[j], j)) / factor[j, j]
        factor[i, i] = np.sqrt(max(hessian[i, i] - dot(factor[i], factor[i], i), max(1e-14 * hessian[i, i], 1.0)))
        direction[i] = -(gradient[i] + dot(factor[i], direction, i)) / factor[i, i]
    for i in range(len(gradient) - 1, -1, -1):
        direction[i] /= factor[i, i]
        for j in range(i):
            direction[j] -= factor[i, j] * direction[i]
