"""Kernel ridge regression on all the rows at once, with leave-one-out residuals for the last of them."""

import numpy as np

from streamsvm.compiling.jit import compiled
from streamsvm.kernels.cpu.simd import store
from streamsvm.kernels.learned.metrics import Points
from streamsvm.kernels.learned.tiles import kernel_of
from streamsvm.kernels.threads import ThreadGroup
from streamsvm.solver.ridge.cholesky import GROUP, LANES, invert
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


def whole_bytes(n_rows: int, width: int, n_outputs: int) -> int:
    """The most that `solve_whole` allocates, with its results."""
    return room_bytes(n_rows, width, min(n_outputs, GROUP)) + 4 * n_rows * (3 * n_outputs + 4)


def solve_whole(
    threads: ThreadGroup, points: Points, targets: np.ndarray, ridges: np.ndarray, n_train: int, constant: float
) -> tuple[np.ndarray, np.ndarray]:
    """The coefficients [row, output], and the leave-one-out residuals of the rows from `n_train` on.

    Ridges that are too small for float32 are raised.
    """
    rows, ridges = np.ascontiguousarray(points.values, np.float32), np.ascontiguousarray(ridges, np.float32)
    n_rows, n_outputs = targets.shape
    room = new_room(n_rows, rows.shape[1], min(n_outputs, GROUP))
    for attempt in range(ATTEMPTS):
        for first in range(0, n_rows, GROUP):
            threads.check()
            if not extend_factor(rows, kernel_of(points, constant), ridges, attempt, first, room):
                break
        else:
            break
    else:
        raise ValueError(NOT_FINITE)
    coefficients = np.empty((n_rows, n_outputs), np.float32)
    for first in range(0, n_outputs, GROUP):
        threads.check()
        solve_forward(np.ascontiguousarray(targets[:, first : first + GROUP], np.float32), room)
        solve_backward(room, first, min(first + GROUP, n_outputs), coefficients)
    diagonal = np.empty(n_rows + LANES, np.float32)
    for first in range(n_train - n_train % LANES, n_rows, GROUP):
        threads.check()
        _fill_diagonal(room, n_rows, first, diagonal)
    return coefficients, coefficients[n_train:] / diagonal[n_train:n_rows, None]


@compiled
def _fill_diagonal(room: Room, n_rows: int, first: int, out: np.ndarray) -> None:
    """That of A⁻¹, for the group of rows from `first`."""
    stop = min(first + GROUP, n_rows)
    invert(room.factor, n_rows, first, stop, room.columns)
    for left in range(first, stop, LANES):
        store(out, left, squares(room.columns[(left - first) // LANES], left, n_rows))
