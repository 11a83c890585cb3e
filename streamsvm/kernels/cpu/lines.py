"""Single lines of a small problem's Gram matrix, for compiled code that finds out as it goes which ones it needs.

A line is either picked out of a Gram matrix that several problems share, or computed from short dense rows. The
arithmetic is then that of the tiles, so their error bounds hold.
"""

from typing import NamedTuple

import numpy as np

from streamsvm.compiling.jit import subroutine
from streamsvm.kernels.cpu.simd import add, exp2, fma, item, load_wide, pack_lanes, store, within_floor
from streamsvm.kernels.cpu.tiles import FLOORS, GAUSSIAN, activate

MOST_FEATURES = 96  # the tiles add up longer rows in another order
_LARGEST_FLOAT32_TERM = 100  # an exponent is a difference of such terms, and so keeps about five decimals


class Lines(NamedTuple):
    """Where the kernel values between some rows come from. A row's *place* is its position among those."""

    table: np.ndarray  # the Gram matrix, or if there are `terms` the packed rows
    terms: np.ndarray
    activation: int = 0
    degree: int = 1
    floor: float = 0.0

    @classmethod
    def shared(cls, gram: np.ndarray) -> "Lines":
        return cls(gram, np.zeros(0))

    def in_float32(self) -> "Lines | None":
        """The same lines in float32, with no bound on their error. None unless they are RBF lines of modest terms."""
        if not (len(self.terms) and self.activation == GAUSSIAN and abs(self.terms).max() <= _LARGEST_FLOAT32_TERM):
            return None
        table, terms = self.table.astype(np.float32), self.terms.astype(np.float32)
        return self._replace(table=table, terms=terms, floor=FLOORS[table.dtype])

    @property
    def buffer_lines(self) -> int:
        """How many lines `begin_lines` needs for the transposed rows."""
        return self.table.shape[1] + 1 if len(self.terms) else 0


@subroutine
def begin_lines(lines: Lines, places: np.ndarray, size: int, columns: np.ndarray, diagonal: np.ndarray) -> None:
    """Get ready for the lines between the first `size` places, and fill in their diagonal.

    `columns` gets a panel for each wide vector of lanes: a line for each feature, and then one for the terms.
    """
    table, width, lanes = lines.table, lines.table.shape[1], 4 * pack_lanes(diagonal)
    if not len(lines.terms):
        for lane in range(size):
            diagonal[lane] = table[places[lane], places[lane]]
        return
    n_panels = (size + lanes - 1) // lanes
    for lane in range(n_panels * lanes):
        place, at = places[min(lane, size - 1)], lane // lanes * lanes * width + lane
        columns[at + width * lanes], dot = lines.terms[place], 2 * lines.terms[place]
        for feature in range(width):
            value = item(table, place * width + feature)
            columns[np.uint64(at + feature * lanes)] = value
            dot += value * value
        diagonal[lane] = dot
    activate(lines, diagonal, n_panels)


@subroutine
def fill_line(
    lines: Lines, places: np.ndarray, first: int, stop: int, columns: np.ndarray, place: int, line: np.ndarray
) -> None:
    """The kernel values between one place and a run of those that `begin_lines` was given.

    The run starts with a panel, and the rest of its last panel may be written too.
    """
    table, width, lanes = lines.table, lines.table.shape[1], 4 * pack_lanes(line)
    if not len(lines.terms):
        for lane in range(first, stop):
            line[np.uint64(lane - first)] = item(table, place * width + item(places, lane))
        return
    for lane in range(first, stop, lanes):
        panel = lane * (width + 1)
        dots = add(load_wide(columns, panel + width * lanes), item(lines.terms, place))
        for feature in range(width):
            dots = fma(load_wide(columns, panel + feature * lanes), item(table, place * width + feature), dots)
        store(line, lane - first, exp2(within_floor(dots, lines.floor)) if lines.activation == GAUSSIAN else dots)
    if lines.activation != GAUSSIAN:
        activate(lines, line, (stop - first + lanes - 1) // lanes)
