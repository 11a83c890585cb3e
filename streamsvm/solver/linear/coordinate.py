"""Dual coordinate descent with shrinking for the linear problem (Hsieh, Chang, Lin, Keerthi and Sundararajan, 2008).

With w = Σ β_i z_i, the dual maximises Σ β_i e_i - ½‖w‖² over |β_i| ≤ c_i, where e_i is the low end of the row's
interval if β_i > 0, and its high end if β_i < 0. For a squared loss, β_i has no bound and costs β_i² / 4c_i.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types

from streamsvm.compiling.jit import ANY_ORDER, call_llvm, compiled, subroutine
from streamsvm.kernels.cpu.simd import element_pointer, intrinsic
from streamsvm.kernels.threads import ThreadGroup
from streamsvm.solver.dual import Dual
from streamsvm.solver.linear.conjugate import ImplicitHessian
from streamsvm.solver.linear.design import Design, Measure
from streamsvm.solver.linear.intervals import Intervals
from streamsvm.solver.linear.products import add_row, dot, row_dot, shuffle
from streamsvm.solver.second_order.interior import TYPICAL_STEPS, interior_point
from streamsvm.solver.second_order.systems import FeatureSystem, RowSystem

_EPOCHS_PER_ROUND = 4  # the work between two measurements, each of which costs about one epoch
_LEAST_VISITS = 6000  # in a round, so that it repays NumPy's calls
_SLOW_EPOCHS = 12  # after so many, the free variables are also moved together
_LEAST_GAIN = 0.001  # of the duality gap. If such a move gains less, the next waits until the epochs have doubled.
_MOST_CG_STEPS = 300
_REDUCTION = 0.03  # of the largest violation, after which the rows that were shrunk away are checked again
# An epoch takes the time of so many multiplications in a matrix product, for each row and for each of its values.
_ROW_COST, _VALUE_COST = 4000, 100
_STEP_COST = 1e7  # the same for the calls of one interior-point step
_MOST_STALLED_EPOCHS = 300
_INTERIOR_GOAL = 1e-6  # of the intervals' ends
_AHEAD = 8  # how many rows ahead to prefetch: they take about as long as a read from main memory
_CACHED_VALUES = 50_000  # so few stay in the second-level cache
_LINE = 8  # float64 values in a cache line
_MOST_FETCHED = 64  # values of a row; the processor fetches the rest of a long one by itself


@dataclass(eq=False)
class CoordinateDescent:
    """Improves `beta` and `weights` in place. Rows that are not in the design may have a part in the weights."""

    design: Design
    intervals: Intervals
    power: int
    beta: np.ndarray
    weights: np.ndarray
    spare_bytes: float = 0  # for the matrices of an interior-point step
    epochs: float = 0.0  # rows visited, over the number of rows
    _moves_after: float = _SLOW_EPOCHS

    def rounds(self, threads: ThreadGroup, random: np.random.Generator, most_epochs: float) -> Iterator[Measure]:
        """These rows' share of the duality gap, at the start and after each round of descent."""
        stalls_at, outputs, order = self._patience(), np.empty(len(self.beta)), np.empty(len(self.beta), np.int64)
        while True:
            objective, gap, n_vectors, violation, n_kept = _survey(*self._problem, outputs, order)
            yield Measure(objective, gap, n_vectors)
            threads.check()
            epochs = min(max(_EPOCHS_PER_ROUND, _LEAST_VISITS // len(self.beta)), most_epochs - self.epochs)
            if epochs > 0 and self.epochs >= stalls_at:
                self._interior_step(threads, outputs)
                stalls_at = 2 * self.epochs
            elif epochs > 0 and violation > 0:
                self._round(threads, order[:n_kept], violation, gap, int(random.integers(1, 2**62)), epochs)
            else:
                return

    @cached_property
    def _bounds(self) -> tuple[np.ndarray, np.ndarray]:
        return self.intervals.bounds(self.power)

    @cached_property
    def _problem(self) -> tuple[Any, ...]:
        """The first arguments of the compiled loops."""
        arrays = self.design.rows, self.design.offset, self.design.offset_products, self.design.norms
        return arrays, np.column_stack(self.intervals), self.power == 2, self.beta, self.weights

    def _patience(self) -> float:
        """The epochs that cost as much as an interior-point step; infinite if there is no room for one."""
        n_rows, width = len(self.beta), len(self.weights)
        if self.power == 2 or 8 * (8 * min(n_rows, width) ** 2 + 60 * n_rows) > self.spare_bytes:
            return np.inf
        cost = FeatureSystem.cost(n_rows, width) if width < n_rows else RowSystem.cost(n_rows)
        epochs = TYPICAL_STEPS * (cost + _STEP_COST) / (_ROW_COST * n_rows + _VALUE_COST * self.design.values.size)
        return min(epochs, _MOST_STALLED_EPOCHS) if epochs < 10 * _MOST_STALLED_EPOCHS else np.inf

    def _interior_step(self, threads: ThreadGroup, outputs: np.ndarray) -> None:
        """A row with two ends has a variable for each, as in the exact trainer's regression."""
        rows = np.flatnonzero(self.intervals.cost)
        design = self.design if len(rows) == len(self.beta) else self.design.subset(rows)
        own, beta, (lower, upper) = self.intervals.subset(rows), self.beta[rows], (one[rows] for one in self._bounds)
        if (lower * upper).any():
            dual = Dual(np.column_stack([own.low, own.high]), np.outer(lower, [0, 1]), np.outer(upper, [1, 0]), 0)
        else:
            dual = Dual(np.where(upper > 0, own.low, own.high)[:, None], lower[:, None], upper[:, None], 0)
        system = FeatureSystem(design) if len(self.weights) < len(rows) else RowSystem(design, threads)
        start, goal = np.clip(beta[:, None], dual.lower, dual.upper), _INTERIOR_GOAL * (dual.target.std() or 1)
        found, steps = interior_point(system, dual, start, dual.target - outputs[rows, None], goal, threads)
        change, self.epochs = found.sum(axis=1) - beta, self.epochs + steps
        shift = design.weighted_sum(change)
        gain = own.separable_term(beta + change, 1) - own.separable_term(beta, 1) - shift @ (self.weights + shift / 2)
        if gain > 0 or own.loss(outputs[rows] + design.times(shift), 1) < own.loss(outputs[rows], 1):
            self.beta[rows] = found.sum(axis=1)
            self.weights += shift

    def _round(
        self, threads: ThreadGroup, order: np.ndarray, violation: float, gap: float, seed: int, epochs: float
    ) -> None:
        """Sweep these rows, whose largest violation is given."""
        limits = (_REDUCTION * violation, float(epochs * len(self.beta)))
        visits = _sweep(*self._problem, order, limits, seed)
        self.epochs += max(visits / len(self.beta), 1)
        is_due = visits >= limits[1] and self.epochs > self._moves_after
        if is_due and (gain := self._move_free_variables(threads)) is not None and gain < _LEAST_GAIN * gap:
            self._moves_after = 2 * self.epochs

    def _move_free_variables(self, threads: ThreadGroup) -> float | None:
        """Move all free β at once, by conjugate gradients. Singly, those of nearly equal rows converge slowly.

        Returns the gain in the dual objective, or None if no move was tried.
        """
        free = np.flatnonzero((self.beta != 0) & ((np.abs(self.beta) < self.intervals.cost) | (self.power == 2)))
        if self.power == 1 and len(free) > len(self.weights):
            return None  # their Hessian is singular, so a step gains little, and throws the weights far off
        rows, beta = self.design.subset(free), self.beta[free]  # the steps read a copy faster than scattered rows
        ends = np.where(beta > 0, self.intervals.low[free], self.intervals.high[free])
        ridge = (self.power - 1) * 0.5 / self.intervals.cost[free]
        lower, upper = np.where(beta > 0, 0, self._bounds[0][free]), np.where(beta > 0, self._bounds[1][free], 0)
        negative_gradient = ends - rows.times(self.weights) - ridge * beta
        steps = min(_MOST_CG_STEPS, len(free), len(self.weights))
        system = ImplicitHessian.of(rows, np.arange(len(free)), ridge, is_dual=True)
        direction = system.solve(threads, negative_gradient, self.design.norms[free] + ridge, 0.01, steps)
        # If the Hessian is singular the direction is far too long, and then only the way to the first bound is safe.
        first_bound = 1 / max((direction / (np.where(direction < 0, lower, upper) - beta)).max(initial=0), 1)
        for length in (1, *np.geomspace(max(0.5, first_bound), first_bound, 10)):
            moved = np.clip(beta + length * direction, lower, upper)
            change = moved - beta
            shift = rows.weighted_sum(change)
            if (gain := negative_gradient @ change - (shift @ shift + ridge @ change**2) / 2) > 0:
                self.beta[free] = moved
                self.weights += shift
                return gain
        return 0.0


@intrinsic
def _prefetch(_: Any, array: Any, offset: Any) -> Any:
    """Begin to fetch array[offset] into the cache. An offset past the end does no harm."""

    def emit(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> None:
        address = element_pointer(context, builder, signature, arguments, ir.IntType(8))
        for_reading, every_level, as_data = map(ir.IntType(32), (0, 3, 1))
        operands = [address, for_reading, every_level, as_data]
        call_llvm(builder, "llvm.prefetch.p0", ir.VoidType(), operands)

    return types.none(array, offset), emit


@subroutine
def _fetch(design: tuple[Any, ...], intervals: np.ndarray, beta: np.ndarray, near: int, far: int) -> None:
    """Prefetch where row `far` begins and the values of row `near`. In a random order, reads miss the cache."""
    (values, indices, indptr, width), _, offset_products, norms = design
    for numbers in (beta, offset_products, norms):
        _prefetch(numbers, far)
    _prefetch(intervals, 3 * far)
    if len(indptr) == 0:
        first, stop = near * width, (near + 1) * width
    else:
        first, stop = indptr[near], indptr[near + 1]
        _prefetch(indptr, far)
        _prefetch(indices, first)
        _prefetch(indices, stop)
    for j in range(first, min(stop + _LINE, first + _MOST_FETCHED), _LINE):
        _prefetch(values, j)


@subroutine
def _pull(intervals: np.ndarray, squared: bool, i: int, beta: float, output: float) -> tuple[float, float, bool]:
    """The sign of β, or at 0 that of the nearer end; the negative gradient of |β|; and whether a bound resists that."""
    low, high, cost = intervals[i, 0], intervals[i, 1], intervals[i, 2]
    is_up = beta > 0 if beta != 0 else low - output >= output - high
    sign, end = (1.0, low) if is_up else (-1.0, high)
    negative_gradient = sign * (end - output) - (0.5 * abs(beta) / cost if squared else 0.0)
    return sign, negative_gradient, (abs(beta) >= cost and not squared) if negative_gradient > 0 else beta == 0


@compiled(fastmath=ANY_ORDER)
def _survey(
    design: tuple[Any, ...],
    intervals: np.ndarray,
    squared: bool,
    beta: np.ndarray,
    w: np.ndarray,
    outputs: np.ndarray,
    order: np.ndarray,
) -> tuple[float, float, int, float, int]:
    """Fill in the outputs, and begin `order` with the rows that are not safely at a bound.

    Returns the objective, the duality gap, the support vectors, the largest violation, and the number of those rows.
    """
    rows, offset, _, _ = design
    shared, objective, gap, violation, n_vectors, n_kept = dot(w, offset, len(w)), dot(w, w, len(w)) / 2, 0.0, 0.0, 0, 0
    for i in range(len(beta)):
        output, cost = shared + row_dot(rows, i, w), intervals[i, 2]
        outputs[i] = output
        if cost > 0:
            distance = abs(output - min(max(output, intervals[i, 0]), intervals[i, 1]))
            loss = cost * distance * (distance if squared else 1.0)
            _, negative_gradient, is_at_bound = _pull(intervals, squared, i, beta[i], output)
            dual_term = abs(beta[i]) * (negative_gradient + (0.25 * abs(beta[i]) / cost if squared else 0.0))
            objective, gap, n_vectors = objective + loss, gap + (loss - dual_term), n_vectors + (beta[i] != 0)
            violation = violation if is_at_bound else max(violation, abs(negative_gradient))
    for i in range(len(beta)):
        _, negative_gradient, is_at_bound = _pull(intervals, squared, i, beta[i], outputs[i])
        order[n_kept] = i
        n_kept += intervals[i, 2] > 0 and (not is_at_bound or abs(negative_gradient) < violation)
    return objective, 0.0 if gap < 0 else gap, n_vectors, violation, n_kept


@compiled(fastmath=ANY_ORDER)
def _sweep(
    design: tuple[Any, ...],
    intervals: np.ndarray,
    squared: bool,
    beta: np.ndarray,
    w: np.ndarray,
    order: np.ndarray,
    limits: tuple[float, float],
    seed: int,
) -> int:
    """Sweep the rows of `order` until no violation is over limits[0], or for limits[1] visits. Returns the visits.

    `intervals` is [row, (low, high, cost)]. Meanwhile the weights are w + shift × offset, so a
    step costs only the row's nonzeros.
    """
    rows, offset, offset_products, norms = design
    shift = w_dot_offset = offset_norm = 0.0
    for j in range(len(w)):
        w_dot_offset += w[j] * offset[j]
        offset_norm += offset[j] * offset[j]
    size, visits, violation, state = len(order), 0, np.inf, np.uint64(seed)
    while size > 0 and violation > limits[0] and visits < limits[1]:
        state = shuffle(order, size, state)
        last_violation, violation, kept = violation, 0.0, 0
        for position in range(size):
            if len(rows.values) > _CACHED_VALUES:
                near, far = order[min(position + _AHEAD, size - 1)], order[min(position + 2 * _AHEAD, size - 1)]
                _fetch(design, intervals, beta, near, far)
            i = order[position]
            output = w_dot_offset + shift * offset_products[i] + row_dot(rows, i, w)
            sign, negative_gradient, is_at_bound = _pull(intervals, squared, i, beta[i], output)
            order[kept] = i
            kept += not is_at_bound or abs(negative_gradient) < last_violation
            if is_at_bound or negative_gradient == 0:
                continue
            violation = max(violation, abs(negative_gradient))
            ridge, bound = (0.5 / intervals[i, 2], np.inf) if squared else (0.0, intervals[i, 2])
            new = sign * min(max(abs(beta[i]) + negative_gradient / (norms[i] + ridge), 0.0), bound)
            step, beta[i] = new - beta[i], new
            shift += step
            w_dot_offset += step * (offset_products[i] - offset_norm)
            add_row(rows, i, step, w)
        visits, size = visits + size, kept
    for j in range(len(w)):
        w[j] += shift * offset[j]
    return visits
