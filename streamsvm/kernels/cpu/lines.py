"""Single lines of a small problem's Gram matrix, for compiled code that finds out as it goes which ones it needs.

A line is either picked out of a Gram matrix that several problems share, or computed from short dense rows. The
arithmetic is then that of the tiles, so their error bounds hold.
"""

from typing import NamedTuple

import numpy as np

from streamsvm.jit import subroutine
from streamsvm.kernels.cpu.simd import add, fma, item, load_wide, pack_lanes, store
from streamsvm.kernels.cpu.tiles import activate

MOST_FEATURES = 96  # the tiles add up longer rows in another order


class Lines(NamedTuple):
    """Where the float64 kernel values between some rows come from. A row's *place* is its position among those."""

    table: np.ndarray  # the Gram matrix, or if there are `terms` the packed rows
    terms: np.ndarray
    activation: int = 0
    degree: int = 1
    floor: float = 0.0

    @classmethod
    def shared(cls, gram: np.ndarray) -> "Lines":
        return cls(gram, np.zeros(0))

    @property
    def buffer_lines(self) -> int:
        """How many lines `begin_lines` needs for the transposed rows."""
        return self.table.shape[1] + 1 if len(self.terms) else 0


@subroutine
def begin_lines(lines: Lines, places: np.ndarray, size: int, columns: np.ndarray, diagonal: np.ndarray) -> None:
    """Get ready for the lines between the first `size` places, and fill in their diagonal."""
    table, width = lines.table, lines.table.shape[1]
    if not len(lines.terms):
        for lane in range(size):
            diagonal[lane] = table[places[lane], places[lane]]
        return
    stride = _whole(size, diagonal)
    for lane in range(stride):
        place = places[min(lane, size - 1)]
        columns[width * stride + lane], dot = lines.terms[place], 2 * lines.terms[place]
        for feature in range(width):
            value = item(table, place * width + feature)
            columns[np.uint64(feature * stride + lane)] = value
            dot += value * value
        diagonal[lane] = dot
    activate(lines, diagonal, stride // (4 * pack_lanes(diagonal)))


@subroutine
def fill_line(lines: Lines, places: np.ndarray, size: int, columns: np.ndarray, place: int, line: np.ndarray) -> None:
    """The kernel values between one place and those that `begin_lines` was given."""
    table, width = lines.table, lines.table.shape[1]
    if not len(lines.terms):
        for lane in range(size):
            line[np.uint64(lane)] = item(table, place * width + item(places, lane))
        return
    stride, lanes = _whole(size, line), 4 * pack_lanes(line)
    for lane in range(0, stride, lanes):
        dots = add(load_wide(columns, width * stride + lane), lines.terms[place])
        for feature in range(width):
            dots = fma(load_wide(columns, feature * stride + lane), item(table, place * width + feature), dots)
        store(line, lane, dots)
    activate(lines, line, stride // lanes)


@subroutine
def _whole(size: int, like: np.ndarray) -> int:
    lanes = 4 * pack_lanes(like)
    return (size + lanes - 1) // lanes * lanes
