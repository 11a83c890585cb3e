"""The system (K + constant + diag(ridges)) α = y of some points, in the steps that both of its solvers take.

With W = U⁻ᵀ and z = Wy, α = Wᵀz. The leave-one-out residual of row i is α_i / (A⁻¹)_ii (Rifkin and Lippert, "Notes on
regularized least squares", 2007), and (A⁻¹)_ii is the sum of the squares in column i of W.
"""

from typing import NamedTuple

import numpy as np

from streamsvm.compiling.jit import compiled, subroutine
from streamsvm.kernels.cpu.simd import Vector, filled, fma, item, load, store, total
from streamsvm.kernels.learned.tiles import fill_gram, fill_pack
from streamsvm.solver.ridge.cholesky import (
    GROUP,
    LANES,
    LEAST_PIVOT,
    factor_lines,
    factorise,
    new_strips,
    strip_start,
    substitute,
)

ATTEMPTS = 24  # by the last, the ridges outweigh the rest of any row
NOT_FINITE = "the kernel matrix cannot be factorised with any ridge: its constant must be finite and not negative"
_MOST_RIDGE = 2.0**32  # such a row has no influence, and a greater ridge would round its column of W to zero
_SMALL_BYTES = 1 << 15  # the tile, the alignment and the Python objects


class Room(NamedTuple):
    factor: np.ndarray
    sides: np.ndarray  # [strip, row, lane]: y and then z, with an output in each lane
    columns: np.ndarray  # [strip, row, lane]: one group of the columns of W, or of α as [output, row]
    tile: np.ndarray
    pack: np.ndarray


def new_room(n_rows: int, width: int, n_sides: int) -> Room:
    height = -(-max(n_rows, 1) // LANES) * LANES
    sides, columns = (new_strips(-(-n // LANES) * height).reshape(-1, height, LANES) for n in (n_sides, GROUP))
    sides[:] = 0
    pack = new_strips(width).reshape(1, width, LANES)
    return Room(new_strips(factor_lines(n_rows)), sides, columns, new_strips(LANES + 2), pack)


def room_bytes(n_rows: int, width: int, n_sides: int) -> int:
    strips = -(-(n_sides + GROUP) // LANES) * (n_rows + LANES)
    return 4 * LANES * (factor_lines(n_rows) + strips + width) + _SMALL_BYTES


@compiled
def extend_factor(
    rows: np.ndarray, kernel: tuple[int, float, float], ridges: np.ndarray, attempt: int, first: int, room: Room
) -> bool:
    """Add the group of columns from `first` to U. If that fails, start again with the next attempt's greater ridges."""
    n_own, softness, constant = kernel
    stop, least, growth = min(first + GROUP, len(rows)), LEAST_PIVOT * (1 + constant), 1 << 2 * attempt
    for left in range(first, stop, LANES):
        strip, bottom = room.factor[strip_start(left) :], min(left + LANES, stop)
        fill_pack(rows[left:], room.pack)
        fill_gram(rows[:bottom], room.pack, n_own, softness, constant, False, strip)
        for row in range(left, bottom):
            strip[row, row - left] += min(ridges[row] * growth + 4 * least * (growth - 1), _MOST_RIDGE)
    return factorise(room.factor, first, stop, least)


@compiled
def solve_forward(targets: np.ndarray, room: Room) -> None:
    """Leave z in the room's sides."""
    n_rows, n_sides = targets.shape
    for row in range(n_rows):
        for side in range(n_sides):
            room.sides[side // LANES, row, side % LANES] = targets[row, side]
    for top in range(0, n_rows, LANES):
        for strip in range(len(room.sides)):
            substitute(room.factor[strip_start(top) :], top, room.sides[strip], np.int64(0), np.bool_(False))


@compiled
def solve_backward(room: Room, first: int, stop: int, out: np.ndarray) -> None:
    """out[:, first:stop] = U⁻¹z, from the first of the sides. With small ridges, Wᵀz would predict less accurately."""
    n_rows, solved, line = len(out), room.columns, room.columns.shape[1]
    for start in range(0, stop - first, GROUP):
        count = min(GROUP, stop - first - start)
        for row in range(n_rows - 1, -1, -1):
            top = row - row % LANES
            own = (strip_start(top) + row) * LANES
            scale = np.float32(1) / item(room.factor, own + row - top)
            for output in range(count):
                side, at, sums = start + output, own, filled(load(solved, 0), 0.0)
                if row == n_rows - 1 or row == top + LANES - 1:  # zeros hide the lanes up to the diagonal
                    store(solved, output * line + top, sums)
                for left in range(top, n_rows, LANES):
                    sums = fma(load(room.factor, at), load(solved, output * line + left), sums)
                    at += (left + LANES) * LANES
                value = (room.sides[side // LANES, row, side % LANES] - total(sums)) * scale
                out[row, first + side] = solved.flat[output * line + row] = value


@subroutine
def squares(strip: np.ndarray, first: int, stop: int) -> Vector:
    """The sum of the squares of these lines."""
    sums = filled(load(strip, 0), 0.0)
    for row in range(first, stop):
        values = load(strip, row * LANES)
        sums = fma(values, values, sums)
    return sums
