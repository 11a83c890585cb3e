"""Kernel ridge regression in many independent cells, each with and without its held-out rows.

The training rows come first in a cell, so their factor and its inverse are the leading blocks of the whole cell's.
"""

import numpy as np

from streamsvm.compiling.jit import compiled, subroutine
from streamsvm.kernels.cpu.simd import add, store
from streamsvm.kernels.learned.metrics import Points
from streamsvm.kernels.learned.tiles import fill_products, kernel_of
from streamsvm.kernels.threads import ThreadGroup
from streamsvm.solver.ridge.cholesky import GROUP, LANES, invert, strip_start
from streamsvm.solver.ridge.system import (
    ATTEMPTS,
    NOT_FINITE,
    Room,
    extend_factor,
    new_room,
    room_bytes,
    solve_backward,
    solve_forward,
    squares,
)

_WORK = 5e9  # the arithmetic operations between two checks for a stop


def cell_bytes(most_rows: int, width: int, n_outputs: int) -> int:
    """The most that `solve_cells` allocates besides its results, for arguments that are C-ordered float32."""
    return room_bytes(most_rows, width, 2 * n_outputs)


def solve_cells(
    threads: ThreadGroup,
    points: Points,
    bounds: np.ndarray,
    n_train: np.ndarray,
    targets: np.ndarray,
    ridges: np.ndarray,
    constant: float,
) -> tuple[np.ndarray, np.ndarray]:
    """The coefficients [row, output] and the residuals [row, track, output], for targets [row, track, output].

    Cell c is from bounds[c] to bounds[c + 1], and its first n_train[c] rows are training rows. Track 0 fits all the
    rows, and gives the coefficients and leave-one-out residuals. Track 1 fits the training rows, whose residuals are
    leave-one-out, and predicts the others. Ridges that are too small for float32 are raised, cell by cell.
    """
    n_rows, _, n_outputs = targets.shape
    rows, ridges = np.ascontiguousarray(points.values, np.float32), np.ascontiguousarray(ridges, np.float32)
    bounds, n_train = np.ascontiguousarray(bounds, np.int64), np.ascontiguousarray(n_train, np.int64)
    sides = np.ascontiguousarray(targets, np.float32).reshape(n_rows, 2 * n_outputs)
    coefficients, residuals = np.zeros((n_rows, n_outputs), np.float32), np.zeros_like(sides)
    room = new_room(int(np.diff(bounds).max(initial=0)), rows.shape[1], 2 * n_outputs)
    kernel, cell = kernel_of(points, constant), 0
    while cell < len(n_train):
        threads.check()
        n_solved = _solve_some(
            rows, kernel, ridges, bounds[cell:], n_train[cell:], sides, room, coefficients, residuals
        )
        if not n_solved:
            raise ValueError(NOT_FINITE)
        cell += n_solved
    return coefficients, residuals.reshape(targets.shape)


@compiled
def _solve_some(
    rows: np.ndarray,
    kernel: tuple[int, float, float],
    ridges: np.ndarray,
    bounds: np.ndarray,
    n_train: np.ndarray,
    targets: np.ndarray,
    room: Room,
    coefficients: np.ndarray,
    residuals: np.ndarray,
) -> int:
    """Returns how many cells it has solved, which is 0 if one cannot be."""
    work = 0.0
    for cell in range(len(n_train)):
        own, n_rows = slice(bounds[cell], bounds[cell + 1]), bounds[cell + 1] - bounds[cell]
        attempt = first = np.int64(0)
        while first < n_rows:
            if extend_factor(rows[own], kernel, ridges[own], attempt, first, room):
                first += GROUP
            elif attempt == ATTEMPTS:
                return 0
            else:
                attempt, first = attempt + 1, np.int64(0)
        solve_forward(targets[own], room)
        solve_backward(room, np.int64(0), coefficients.shape[1], coefficients[own])
        _fill_residuals(room, n_train[cell], targets[own], residuals[own])
        work += (n_rows + LANES) ** 2 * (n_rows + 2 * (rows.shape[1] + targets.shape[1]))
        if work > _WORK:
            return cell + 1
    return len(n_train)


@subroutine
def _fill_residuals(room: Room, n_train: int, targets: np.ndarray, residuals: np.ndarray) -> None:
    """In track 1, z is cut off after the training rows. Then Wᵀz is their α, and Uᵀz predicts the held-out rows."""
    n_rows, n_outputs, sides, tile = len(targets), targets.shape[1] // 2, room.sides, room.tile
    for row in range(n_train, n_rows):
        for side in range(n_outputs, 2 * n_outputs):
            sides[side // LANES, row, side % LANES] = 0.0
    for left in range(0, n_rows, LANES):
        if left % GROUP == 0:
            invert(room.factor, n_rows, left, min(left + GROUP, n_rows), room.columns)
        columns, height = room.columns[left % GROUP // LANES], min(LANES, n_rows - left)
        leading = squares(columns, left, n_train)
        store(tile, LANES * LANES, add(leading, squares(columns, max(left, n_train), n_rows)))
        store(tile, (LANES + 1) * LANES, leading)
        for first in range(0, 2 * n_outputs, LANES):
            z, stop = sides[first // LANES], min(first + LANES, 2 * n_outputs)
            fill_products(z[left:], stop - first, columns[left:], n_rows - left, tile)
            for side in range(first, stop):
                track = np.int64(side >= n_outputs)
                for lane in range(height):
                    residuals[left + lane, side] = tile[side - first, lane] / tile[LANES + track, lane]
            if left + height > n_train and stop > n_outputs:
                fill_products(z, stop - first, room.factor[strip_start(left) :], n_train, tile)
                for side in range(max(first, n_outputs), stop):
                    for row in range(max(left, n_train), left + height):
                        residuals[row, side] = targets[row, side] - tile[side - first, row - left]
