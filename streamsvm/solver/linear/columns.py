"""Coordinate descent on the weights, for the squared hinge with the penalty ‖w‖₁ (Yuan, Chang, Hsieh and Lin, 2010).

It is for sparse rows in memory, whose columns are short. Each round copies a working set of columns, without the rows
that are far beyond the margin, and sweeps that with momentum (Nesterov, 1983). A line search over all the rows then
makes sure of the gain. In the copy, a row's values and shortfall are multiplied by its sign and the root of its cost.
"""

from collections.abc import Iterator

import numpy as np
from scipy import sparse

from streamsvm.compiling.jit import ANY_ORDER, compiled, subroutine
from streamsvm.kernels.threads import ThreadGroup
from streamsvm.solver.factoring import require_finite
from streamsvm.solver.linear.design import Design, Measure
from streamsvm.solver.linear.intervals import Intervals
from streamsvm.solver.linear.lasso import l1_measure
from streamsvm.solver.linear.newton import ROUNDING, STEP_LENGTHS
from streamsvm.solver.linear.products import Rows, add_row, add_rows, shuffle

_MOST_ROUNDS = 30  # columns that need more are so alike that Newton's method is faster
_LEAST_COLUMNS = 100
_REACH = 6  # a row is left out if it is further beyond the margin than so many of the last round's typical moves
_SWEEPS, _MORE_STRIDES = 3, 4  # a stride is so many sweeps and an extrapolation; each round makes so many more
_MOMENTUM = 0.9
_VALUES_PER_CALL = 3e7  # between two checks of the stop signal


def transposed(design: Design) -> sparse.csr_array:
    """Zᵀ, for a sparse design whose only offset is the constant feature."""
    constant = sparse.csr_array(np.full((1, design.values.shape[0]), design.offset[-1]))
    return sparse.vstack([design.values.T.tocsr(), constant], format="csr")


def column_descent(
    threads: ThreadGroup, columns: sparse.csr_array, margins: Intervals, weights: np.ndarray
) -> Iterator[Measure]:
    """It improves `weights` in place, and yields a measurement before each round and after the last."""
    lines, signs, cost = Rows.of(columns), np.where(margins.low > 0, 1.0, -1.0), margins.cost
    factors, reach = signs * np.sqrt(cost), np.inf

    def outputs(chosen: np.ndarray, amounts: np.ndarray) -> np.ndarray:
        add_rows(lines, chosen, amounts, total := np.zeros(len(cost)))
        return signs * total

    for number in range(_MOST_ROUNDS + 1):
        used = np.flatnonzero(weights)
        shortfalls = 1 - outputs(used, weights[used])
        inside = np.maximum(shortfalls, 0) * (cost > 0)
        gradient = columns @ (-2 * signs * cost * inside)
        require_finite(gradient)
        measure = l1_measure(weights, cost @ inside**2, gradient, int(np.count_nonzero(inside)))
        yield measure
        if number == _MOST_ROUNDS:
            return
        chosen, is_near = _working_set(np.abs(gradient), used), (shortfalls > -reach) & (cost > 0)
        start, own = weights[chosen], _copy(lines, chosen, is_near, factors)
        change = _descended(threads, own, (shortfalls * np.abs(factors))[is_near], start, number) - start
        moves = outputs(chosen, change)
        for length in STEP_LENGTHS:
            loss, moved = cost @ np.maximum(shortfalls - length * moves, 0) ** 2, start + length * change
            if loss + np.abs(moved).sum() <= measure.objective * (1 + ROUNDING):
                break
        else:
            return
        weights[chosen], reach = moved, _REACH * np.sqrt(moves[is_near] @ moves[is_near] / max(own.width, 1))


def _working_set(sizes: np.ndarray, used: np.ndarray) -> np.ndarray:
    """The features in use, and up to as many whose gradient has the largest size beyond the penalty's."""
    sizes[used] = np.inf
    chosen, most = np.flatnonzero(sizes > 1), max(2 * len(used), _LEAST_COLUMNS)
    return chosen if len(chosen) <= most else chosen[np.argpartition(-sizes[chosen], most)[:most]]


def _copy(lines: Rows, chosen: np.ndarray, is_near: np.ndarray, factors: np.ndarray) -> Rows:
    room = int((lines.indptr[chosen + 1] - lines.indptr[chosen]).sum()) + 1
    values, indices, indptr = np.empty(room), np.empty(room, np.int32), np.zeros(len(chosen) + 1, np.int32)
    _fill(lines, chosen, np.where(is_near, np.cumsum(is_near) - 1, -1), factors, values, indices, indptr)
    return Rows.of_arrays(values, indices, indptr, int(np.count_nonzero(is_near)))


def _descended(threads: ThreadGroup, lines: Rows, shortfalls: np.ndarray, start: np.ndarray, number: int) -> np.ndarray:
    """The weights after that round's strides."""
    now, order = np.concatenate([start, shortfalls]), np.arange(len(start))
    last, moves, strides = now.copy(), np.empty(len(now)), 2 + _MORE_STRIDES * number
    at_once = 1 + int(_VALUES_PER_CALL / _SWEEPS / (int(lines.indptr[-1]) + len(now) + 1))
    for taken in range(0, strides, at_once):
        threads.check()
        _stride(lines, now, last, moves, order, taken, min(taken + at_once, strides))
    return last[: len(start)]


@compiled
def _fill(
    lines: Rows,
    chosen: np.ndarray,
    places: np.ndarray,
    factors: np.ndarray,
    values: np.ndarray,
    indices: np.ndarray,
    indptr: np.ndarray,
) -> None:
    count = 0
    for number in range(len(chosen)):
        for k in range(lines.indptr[chosen[number]], lines.indptr[chosen[number] + 1]):
            row = lines.indices[k]
            values[count], indices[count] = lines.values[k] * factors[row], places[row]
            count += places[row] >= 0
        indptr[number + 1] = count


@compiled(fastmath=ANY_ORDER)
def _stride(
    lines: Rows, now: np.ndarray, last: np.ndarray, moves: np.ndarray, order: np.ndarray, first: int, stop: int
) -> None:
    """A point holds the weights and then the shortfalls. `last` is `now` before its latest extrapolation."""
    width, state = len(order), np.uint64(first + 1)
    weights, shortfalls = now[:width], now[width:]
    for stride in range(first, stop):
        state = shuffle(order, width, state)
        for sweep in range(_SWEEPS):
            for feature in order:
                if weights[feature] != 0 or (sweep == 0 and stride % 4 == 0):
                    _move_one(lines, feature, weights, shortfalls)
        gain = 0.0
        for j in range(width):
            gain += abs(last[j]) - abs(now[j])
        for j in range(width, len(now)):
            gain += max(last[j], 0.0) ** 2 - max(now[j], 0.0) ** 2
        for j in range(len(now)):
            moves[j], last[j] = _MOMENTUM * (now[j] - last[j]), now[j]
        if gain > 0:
            for j in range(width):  # no weight is carried across 0
                if moves[j] != 0 and now[j] * (now[j] + moves[j]) <= 0:
                    add_row(lines, j, now[j] + moves[j], moves[width:])
                    moves[j] = -now[j]
            for j in range(len(now)):
                now[j] += moves[j]


@subroutine
def _move_one(lines: Rows, feature: int, weights: np.ndarray, shortfalls: np.ndarray) -> None:
    """A Newton step on one weight, which is shortened until it gains."""
    first, stop, weight = lines.indptr[feature], lines.indptr[feature + 1], weights[feature]
    pull, curvature = 0.0, 1e-12
    for k in range(first, stop):
        shortfall = shortfalls[lines.indices[k]]
        value = lines.values[k] * (shortfall > 0)
        pull, curvature = pull + 2 * value * shortfall, curvature + 2 * value * value
    pull += curvature * weight
    step, taken, change = (pull - min(max(pull, -1.0), 1.0)) / curvature - weight, 0.0, 0.0
    if step == 0:
        return
    for _ in range(30):
        for k in range(first, stop):
            before = shortfalls[lines.indices[k]]
            after = shortfalls[lines.indices[k]] = before - (step - taken) * lines.values[k]
            change += max(after, 0.0) ** 2 - max(before, 0.0) ** 2
        step, taken = 0.3 * step, step
        if change + abs(weight + taken) - abs(weight) <= ROUNDING:
            break
    weights[feature] = weight + taken
