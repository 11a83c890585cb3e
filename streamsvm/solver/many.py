"""Many small problems, solved by SMO in one compiled call on all threads.

Each problem is one working set, whose Gram matrix is filled a line at a time as SMO asks for them, as LIBSVM fills
its cache. A problem's last Kβ is added up afresh in float64, so it needs no recheck. A step's time goes into reading
two lines, so a large batch is first solved in float32, which seldom leaves any step for float64.
"""

from typing import NamedTuple

import numpy as np

from streamsvm.compiling.jit import compiled, subroutine
from streamsvm.kernels.cpu.lines import Lines, begin_lines, fill_line
from streamsvm.kernels.cpu.simd import aligned, claim, fma, item, load, pack_lanes, padded, store
from streamsvm.kernels.threads import ThreadGroup
from streamsvm.solver.dual import Dual
from streamsvm.solver.smo import Lanes, WorkingSet, set_lane, take_steps

# Work is counted in visits of one step to one variable. A step also has a fixed cost, and a problem has too.
_STEP_WORK, _PROBLEM_WORK = 400, 2000
_MOST_WORK = 4e7  # for one problem. After that, second-order steps are likely to do better.
_WORK_PER_THREAD, _WORK_PER_CALL = 1e6, 2e8  # what repays waking a thread, and comes between checks of the stop signal
_LEAST_CLAIM = 20_000  # tiny problems are claimed several at a time
_PADDING = 64  # lanes that two equality constraints may add
_LEAST_FLOAT32_VALUES = 2e7  # in a batch's Gram matrices. Fewer would not repay compiling the solver a second time.
_LEAST_FLOAT32_SIZE = 500  # the lines of smaller problems stay in the processor's cache in float64 too
_LEAST_FLOAT32_GOAL = 1e-4  # as a share of the gradient at the start
_FLOAT32_AIM = 0.9  # of the goal, which leaves room for rounding


class ManyDuals(NamedTuple):
    """Problems on the rows of some `Lines`. Each has a run of *entries*, one for each of its rows."""

    starts: np.ndarray  # each problem's first entry, and then the number of entries
    places: np.ndarray  # for each entry
    dual: Dual  # [entry, variable]
    totals: np.ndarray  # [problem, 2]: Σ|β| at the start, over the positive and over the negative variables
    goals: np.ndarray  # the gap to solve each problem to


class ManySolutions(NamedTuple):
    beta: np.ndarray  # [entry, variable]
    k_beta: np.ndarray
    steps: np.ndarray  # for each problem
    lines: np.ndarray  # how many lines each problem filled


class _Buffers(NamedTuple):
    """One thread's working memory."""

    cache: np.ndarray  # flat; the lines that have been filled
    slots: np.ndarray  # for each lane, where its line begins in the cache, or -1
    places: np.ndarray
    missing: np.ndarray  # the lanes whose lines are needed for Kβ, and are not in the cache
    columns: np.ndarray
    k_beta: np.ndarray
    lanes: Lanes
    working: WorkingSet


def thread_bytes(n_variables: int) -> int:
    """The memory that each thread needs if no problem is larger."""
    return 8 * (n_variables + 2 * _PADDING + 128) ** 2


def solve_many(lines: Lines, duals: ManyDuals, most_steps: float, threads: ThreadGroup) -> ManySolutions:
    """A problem that takes too many steps is left where it is."""
    dual, count = duals.dual, len(duals.goals)
    found = ManySolutions(np.zeros(dual.target.shape), np.zeros(len(duals.places)), *np.zeros((2, count), np.int64))
    duals = duals._replace(dual=Dual(dual.target.ravel(), dual.lower.ravel(), dual.upper.ravel(), dual.n_constraints))
    results, sizes = found._replace(beta=found.beta.ravel()), np.diff(duals.starts) * dual.target.shape[1]
    if _suits_float32(duals, sizes) and (rounded := lines.in_float32()):
        _solve_all(rounded, duals._replace(goals=_FLOAT32_AIM * duals.goals), results, sizes, most_steps, threads)
        duals = duals._replace(totals=np.zeros((count, 2)))  # β already holds them
    _solve_all(lines, duals, results, sizes, most_steps, threads)
    return found


def _suits_float32(duals: ManyDuals, sizes: np.ndarray) -> bool:
    n_values = sizes @ sizes
    if n_values < _LEAST_FLOAT32_VALUES or n_values / sizes.sum() < _LEAST_FLOAT32_SIZE:
        return False
    return duals.goals.min() >= _LEAST_FLOAT32_GOAL * (np.abs(duals.dual.target).max() + duals.totals.max())


def _solve_all(
    lines: Lines, duals: ManyDuals, found: ManySolutions, sizes: np.ndarray, most_steps: float, threads: ThreadGroup
) -> None:
    """Go on from what has been `found`, in the precision of the lines. Only float64 brings its Kβ up to date."""
    count, counter, mean_size = len(sizes), np.zeros(1, np.int64), len(found.beta) / len(sizes)
    likely_work = _PROBLEM_WORK + (mean_size + _STEP_WORK) * mean_size
    limits = (1 + int(_LEAST_CLAIM / likely_work), int(min(most_steps, _MOST_WORK)))

    def work() -> None:
        buffers = _buffers(lines, int(sizes.max()), duals.dual.n_constraints)
        while counter[0] * limits[0] < count:
            threads.check()
            _solve_some(lines, duals, found, buffers, counter, *limits)

    threads.together(work, min(count, 1 + int(count * likely_work / _WORK_PER_THREAD)))


def _buffers(lines: Lines, largest: int, n_constraints: int) -> _Buffers:
    size = padded(largest + _PADDING, dtype := lines.table.dtype)
    slots, places, missing, variables = np.zeros((4, size), np.int64)
    k_beta, *lanes = aligned(5 * size, dtype).reshape(5, size)
    working = WorkingSet(variables, np.zeros((n_constraints, 3), np.int64), np.zeros(n_constraints))
    columns = aligned(size * lines.buffer_lines, dtype)
    return _Buffers(aligned(size * size, dtype), slots, places, missing, columns, k_beta, Lanes(*lanes), working)


@subroutine
def _lay_out(duals: ManyDuals, number: int, beta: np.ndarray, buffers: _Buffers) -> int:
    """Give each variable a lane, and add the totals to β, filling the first ones to the bounds. Returns the size."""
    dual, working, size = duals.dual, buffers.working, 0
    per_row = len(beta) // len(duals.places)
    first, stop = duals.starts[number] * per_row, duals.starts[number + 1] * per_row
    to_rise, to_fall = duals.totals[number, 0], duals.totals[number, 1]
    for constraint in range(dual.n_constraints):
        working.spans[constraint, 0] = size
        for variable in range(first, stop):
            if dual.n_constraints == 1 or (dual.upper[variable] <= 0) == constraint:
                rise, fall = min(to_rise, dual.upper[variable]), min(to_fall, -dual.lower[variable])
                beta[variable], to_rise, to_fall = beta[variable] + rise - fall, to_rise - rise, to_fall - fall
                working.variables[size], buffers.places[size] = variable, duals.places[variable >> (per_row - 1)]
                buffers.slots[size] = -1
                size += 1
        working.spans[constraint, 1] = size
        while size % pack_lanes(buffers.cache):
            working.variables[size], buffers.places[size] = first, duals.places[duals.starts[number]]
            size += 1
        working.spans[constraint, 2] = size
    return size


@subroutine
def _recompute(lines: Lines, dual: Dual, beta: np.ndarray, buffers: _Buffers, size: int, spare: np.ndarray) -> int:
    """Compute Kβ and the gradient from β. Returns how many lines it made, each in `spare` and not kept."""
    working, k_beta, places, n_missing = buffers.working, buffers.k_beta, buffers.places, 0
    for lane in range(size):
        k_beta[lane] = 0.0
    for constraint in range(dual.n_constraints):
        for lane in range(working.spans[constraint, 0], working.spans[constraint, 1]):
            coefficient = beta[working.variables[lane]]
            if coefficient != 0 and buffers.slots[lane] < 0:
                buffers.missing[n_missing] = lane
                n_missing += 1
            elif coefficient != 0:
                for at in range(0, size, pack_lanes(k_beta)):
                    store(k_beta, at, fma(load(buffers.cache, buffers.slots[lane] + at), coefficient, load(k_beta, at)))
    for first in range(0, size, 4 * pack_lanes(k_beta)):  # a panel at a time, which stays in the fastest cache
        stop = min(first + 4 * pack_lanes(k_beta), size)
        for number in range(n_missing):
            lane = item(buffers.missing, number)
            fill_line(lines, places, first, stop, buffers.columns, item(places, lane), spare)
            coefficient = item(beta, item(working.variables, lane))
            for at in range(first, stop, pack_lanes(k_beta)):
                store(k_beta, at, fma(load(spare, at - first), coefficient, load(k_beta, at)))
    for constraint in range(dual.n_constraints):
        for lane in range(working.spans[constraint, 0], working.spans[constraint, 2]):
            set_lane(dual, beta, working, constraint, lane, k_beta[lane], buffers.lanes)
    return n_missing


@subroutine
def _solve(lines: Lines, duals: ManyDuals, found: ManySolutions, buffers: _Buffers, number: int, most: int) -> int:
    """Returns the work that it took."""
    dual, beta, working = duals.dual, found.beta, buffers.working
    size = _lay_out(duals, number, beta, buffers)
    begin_lines(lines, buffers.places, size, buffers.columns, buffers.lanes.diagonal)
    steps = n_kept = n_made = np.int64(0)
    most, before = min(most, int(_MOST_WORK) // (size + _STEP_WORK)) - found.steps[number], np.int64(-1)
    while before < steps:
        n_made += _recompute(lines, dual, beta, buffers, size, buffers.cache[n_kept * size :])
        before, goal = steps, duals.goals[number]
        while True:
            taken, _, lane = take_steps(
                buffers.cache, buffers.slots, dual, beta, working, buffers.lanes, goal, most - steps
            )
            steps += taken
            if lane < 0:
                break
            buffers.slots[lane], line = n_kept * size, buffers.cache[n_kept * size :]
            fill_line(lines, buffers.places, np.int64(0), size, buffers.columns, buffers.places[lane], line)
            buffers.lanes.diagonal[lane] = line[lane]  # rounded alike, or SMO would cycle between nearly equal rows
            n_kept += 1
        if buffers.cache.itemsize == 4:  # the check comes later, in float64
            break
    for constraint in range(dual.n_constraints):
        for lane in range(working.spans[constraint, 0], working.spans[constraint, 1]):
            found.k_beta[working.variables[lane] >> (len(beta) // len(duals.places) - 1)] = buffers.k_beta[lane]
    found.steps[number] += steps
    found.lines[number] += n_kept + n_made
    return _PROBLEM_WORK + (steps + 10 * (n_kept + n_made)) * (size + _STEP_WORK)


@compiled
def _solve_some(
    lines: Lines, duals: ManyDuals, found: ManySolutions, buffers: _Buffers, counter: np.ndarray, run: int, most: int
) -> None:
    """Claim and solve `run` problems at a time, for a short while."""
    work, count = 0, len(duals.goals)
    while work < _WORK_PER_CALL:
        first = claim(counter) * run
        if first >= count:
            return
        for number in range(first, min(first + run, count)):
            if duals.starts[number + 1] > duals.starts[number]:
                work += _solve(lines, duals, found, buffers, number, most)
