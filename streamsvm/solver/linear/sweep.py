"""The compiled loop of dual coordinate descent with shrinking (Hsieh, Chang, Lin, Keerthi and Sundararajan, 2008)."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types

from streamsvm.compiling.jit import ANY_ORDER, call_llvm, compiled, subroutine
from streamsvm.kernels.cpu.simd import element_pointer, intrinsic
from streamsvm.solver.linear.design import Design
from streamsvm.solver.linear.products import add_row, row_dot

_AHEAD = 8  # how many rows ahead to prefetch: they take about as long as a read from main memory
_LINE = 8  # float64 values in a cache line
_MOST_FETCHED = 64  # values of a row; the processor fetches the rest of a long one by itself


def arrays_of(design: Design) -> tuple[Any, ...]:
    return design.rows, design.offset, design.offset_products, design.norms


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


@compiled(fastmath=ANY_ORDER)
def sweep(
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
        for position in range(size - 1, 0, -1):
            state = state * np.uint64(6364136223846793005) + np.uint64(1442695040888963407)
            other = (state >> np.uint64(32)) * np.uint64(position + 1) >> np.uint64(32)
            order[position], order[other] = order[other], order[position]
        last_violation, violation, kept = violation, 0.0, 0
        for position in range(size):
            near, far = order[min(position + _AHEAD, size - 1)], order[min(position + 2 * _AHEAD, size - 1)]
            _fetch(design, intervals, beta, near, far)
            i = order[position]
            output = w_dot_offset + shift * offset_products[i] + row_dot(rows, i, w)
            low, high, most = intervals[i, 0], intervals[i, 1], intervals[i, 2]
            is_up = beta[i] > 0 if beta[i] != 0 else low - output >= output - high
            sign, end, magnitude = (1.0, low, beta[i]) if is_up else (-1.0, high, -beta[i])
            ridge, bound = (0.5 / most, np.inf) if squared else (0.0, most)
            negative_gradient = sign * (end - output) - ridge * magnitude  # of |β|
            is_at_bound = magnitude >= bound if negative_gradient > 0 else magnitude <= 0
            order[kept] = i
            kept += not is_at_bound or abs(negative_gradient) < last_violation
            if is_at_bound or negative_gradient == 0:
                continue
            violation = max(violation, abs(negative_gradient))
            new = sign * min(max(magnitude + negative_gradient / (norms[i] + ridge), 0.0), bound)
            step, beta[i] = new - beta[i], new
            shift += step
            w_dot_offset += step * (offset_products[i] - offset_norm)
            add_row(rows, i, step, w)
        visits, size = visits + size, kept
    for j in range(len(w)):
        w[j] += shift * offset[j]
    return visits
