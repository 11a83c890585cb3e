"""The inner solver: sequential minimal optimisation (Platt, 1998) on a working set whose Gram matrix is in memory.

Each step takes the variable i of I_up with the largest negative gradient, and the variable j of I_low that lowers the
objective most together with it. That is the second-order selection of Fan, Chen and Lin (2005), as in LIBSVM. The
step then raises β_i and lowers β_j by the same amount. `dual.py` defines I_up, I_low, m and M.

The loops work on packs, which are the SIMD vectors of `kernels/cpu/simd.py`. The negative gradient is held in the Gram
matrix's precision, less the multiplier, so that it needs few digits. β is always float64.
"""

from typing import Any, NamedTuple

import numpy as np

from streamsvm.compiling.jit import compiled, subroutine
from streamsvm.kernels.cpu.simd import (
    add,
    div,
    filled,
    fma,
    item,
    larger,
    largest,
    load,
    mul,
    pack_lanes,
    smaller,
    smallest,
    store,
    sub,
    tag_of,
    tagged,
)
from streamsvm.solver.dual import Dual, Iterate

_LEAST_CURVATURE = 1e-12  # LIBSVM's τ


class WorkingSet(NamedTuple):
    """The variables, grouped by equality constraint. Each group is padded to whole packs by repeating a variable."""

    variables: np.ndarray
    spans: np.ndarray  # for each group: its start, the end of its variables, and the end of its padding
    multipliers: np.ndarray  # an estimate for each constraint, which the solver corrects


class Lanes(NamedTuple):
    """What the SIMD loops read, with an entry for each position in the working set."""

    negative_gradient: np.ndarray
    up_mask: np.ndarray  # 0 in I_up, and -`_huge` outside, so that a maximum passes over the variable
    low_mask: np.ndarray  # 0 in I_low, and `_huge` outside, so that a minimum passes over it
    diagonal: np.ndarray  # of the Gram matrix


@subroutine
def _huge(lanes: Lanes) -> float:
    """A finite number that is beyond any sum of kernel values."""
    return 1e35 if lanes.negative_gradient.itemsize == 4 else 1e300


@subroutine
def _set_masks(dual: Dual, beta: np.ndarray, variable: int, lanes: Lanes, lane: int) -> None:
    lanes.up_mask[lane] = 0.0 if beta[variable] < dual.upper[variable] else -_huge(lanes)
    lanes.low_mask[lane] = 0.0 if beta[variable] > dual.lower[variable] else _huge(lanes)


@subroutine
def set_lane(
    dual: Dual, beta: np.ndarray, working: WorkingSet, constraint: int, lane: int, k_beta: float, lanes: Lanes
) -> None:
    """All but its diagonal value. A lane of the padding is in neither I_up nor I_low."""
    variable = working.variables[lane]
    lanes.negative_gradient[lane] = dual.target[variable] - k_beta - working.multipliers[constraint]
    lanes.up_mask[lane], lanes.low_mask[lane] = -_huge(lanes), _huge(lanes)
    if lane < working.spans[constraint, 1]:
        _set_masks(dual, beta, variable, lanes, lane)


@subroutine
def _update_and_select_i(
    gram: np.ndarray, lanes: Lanes, start: int, stop: int, line_i: int, line_j: int, step: float
) -> tuple[int, float, float]:
    """Update the negative gradient for a step on the pair whose lines begin there. Returns the next i, and m and M."""
    best = up_max = filled(load(lanes.negative_gradient, 0), -_huge(lanes))
    low_min = filled(up_max, _huge(lanes))
    for lane in range(start, stop, pack_lanes(gram)):
        change = sub(load(gram, line_j + lane), load(gram, line_i + lane))
        negative_gradient = fma(change, step, load(lanes.negative_gradient, lane))
        store(lanes.negative_gradient, lane, negative_gradient)
        masked = add(negative_gradient, load(lanes.up_mask, lane))
        best, up_max = larger(best, tagged(masked, lane)), larger(up_max, masked)
        low_min = smaller(low_min, add(negative_gradient, load(lanes.low_mask, lane)))
    return tag_of(largest(best)), largest(up_max), smallest(low_min)


@subroutine
def _select_j(gram: np.ndarray, lanes: Lanes, start: int, stop: int, i: int, line_i: int) -> int:
    """The j in I_low that maximises (∇f_j - ∇f_i)² / (K_ii + K_jj - 2 K_ij), among those with ∇f_j > ∇f_i."""
    best = filled(load(lanes.negative_gradient, 0), -1.0)
    negative_gradient, diagonal = lanes.negative_gradient[i], lanes.diagonal[i]
    for lane in range(start, stop, pack_lanes(gram)):
        masked = add(load(lanes.negative_gradient, lane), load(lanes.low_mask, lane))
        difference = larger(sub(negative_gradient, masked), 0.0)
        curvature = fma(load(gram, line_i + lane), -2.0, add(load(lanes.diagonal, lane), diagonal))
        best = larger(best, tagged(div(mul(difference, difference), larger(curvature, _LEAST_CURVATURE)), lane))
    return tag_of(largest(best))


@subroutine
def take_steps(
    gram: np.ndarray,
    lines: np.ndarray,
    dual: Dual,
    beta: np.ndarray,
    working: WorkingSet,
    lanes: Lanes,
    goal: float,
    most_steps: int,
) -> tuple[Any, float, Any]:
    """Returns the steps, the gap, and the lane whose line is needed to go on, or else -1.

    `lines` says where each lane's line begins in the flat `gram`, with -1 for one that is not there yet.
    """
    variables, spans = working.variables, working.spans
    steps = line_i = line_j = np.int64(0)
    step = 0.0
    while True:
        gap, i, worst = 0.0, np.int64(0), 0
        for constraint in range(len(spans)):
            candidate, up_max, low_min = _update_and_select_i(
                gram, lanes, spans[constraint, 0], spans[constraint, 2], line_i, line_j, step
            )
            if up_max - low_min > gap:
                gap, i, worst = up_max - low_min, candidate, constraint
        # A gradient that has overflowed gives no valid position, and compiled code does not check its indices.
        if gap <= goal or steps >= most_steps or not (i < spans[worst, 1] and lanes.up_mask[i] == 0):
            return steps, gap, -1
        line_i = lines[i]
        if line_i < 0:
            return steps, gap, i
        j = _select_j(gram, lanes, spans[worst, 0], spans[worst, 2], i, line_i)
        if not (spans[worst, 0] <= j < spans[worst, 1] and lanes.low_mask[j] == 0):
            return steps, gap, -1
        line_j = lines[j]
        if line_j < 0:
            return steps, gap, j
        difference = np.float64(lanes.negative_gradient[i]) - lanes.negative_gradient[j]
        if not difference > 0:
            return steps, gap, -1
        up, low = variables[i], variables[j]
        curvature = np.float64(lanes.diagonal[i]) + lanes.diagonal[j] - 2.0 * item(gram, line_i + j)
        to_upper, to_lower = dual.upper[up] - beta[up], beta[low] - dual.lower[low]
        step = min(difference / max(curvature, _LEAST_CURVATURE), to_upper, to_lower)
        # A variable left one rounding short of its bound would count as free, and could set the bias.
        beta[up] = dual.upper[up] if step >= to_upper * (1 - 1e-12) else min(beta[up] + step, dual.upper[up])
        beta[low] = dual.lower[low] if step >= to_lower * (1 - 1e-12) else max(beta[low] - step, dual.lower[low])
        _set_masks(dual, beta, up, lanes, i)
        _set_masks(dual, beta, low, lanes, j)
        steps += 1


def solve_working_set(
    gram: np.ndarray, dual: Dual, at: Iterate, working: WorkingSet, lanes: Lanes, goal: float, most_steps: int
) -> tuple[int, float]:
    """Move β until the set's gap is at most `goal`, or for `most_steps`. Returns the steps and the gap.

    The dual and β are flat here. `at.k_beta` is read, and left for the caller to update.
    """
    lines = np.arange(0, gram.size, gram.shape[1] or 1)
    return _solve(gram.reshape(-1), lines, dual, at, working, lanes, goal, most_steps)


@compiled
def _solve(
    gram: np.ndarray,
    lines: np.ndarray,
    dual: Dual,
    at: Iterate,
    working: WorkingSet,
    lanes: Lanes,
    goal: float,
    most_steps: int,
) -> tuple[int, float]:
    spans, variables_per_row = working.spans, len(at.beta) // len(at.k_beta)
    for constraint in range(len(spans)):
        for lane in range(spans[constraint, 0], spans[constraint, 2]):
            k_beta = at.k_beta[working.variables[lane] // variables_per_row]
            set_lane(dual, at.beta, working, constraint, lane, k_beta, lanes)
            lanes.diagonal[lane] = gram[lines[lane] + lane]
    steps, gap, _ = take_steps(gram, lines, dual, at.beta, working, lanes, goal, most_steps)
    for constraint in range(len(spans)):  # move each multiplier to (m + M) / 2, if both exist
        start, stop = spans[constraint, 0], spans[constraint, 2]
        _, up_max, low_min = _update_and_select_i(gram, lanes, start, stop, lines[0], lines[0], 0.0)
        if up_max - low_min > -_huge(lanes) / 2:
            working.multipliers[constraint] += (up_max + low_min) / 2
    return steps, gap
