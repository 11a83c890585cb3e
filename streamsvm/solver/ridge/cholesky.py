"""The Cholesky factorisation A = UᵀU, and forward substitution with Uᵀ.

A matrix is held as *strips* of columns, each one pack wide, in an array of [line, lane]. The strips of U end at the
diagonal, so it takes half the room of A. The factor, its inverse W = U⁻ᵀ and the solutions for the targets all come
from one loop, which reads two strips from top to bottom. Nothing in it depends on later rows or columns, so the padding
may hold anything, and the leading block of each result is the result for the leading block of A.
"""

import numpy as np

from streamsvm.compiling.jit import compiled, subroutine
from streamsvm.kernels.cpu.simd import PACK_BYTES, Vector, add, filled, item, load, mul, store, sub
from streamsvm.kernels.learned.tiles import four_products

LANES = PACK_BYTES // 4
GROUP = 4 * LANES  # so many columns are solved together, for each reading of the factor
LEAST_PIVOT = 2.0**-20  # as a share of the kernel's diagonal; a smaller one is mostly rounding error
_DEPTH = 128  # so many lines of two strips stay in the first-level cache
_TINY = 2.0**-36


def new_strips(n_lines: int) -> np.ndarray:
    """Not filled, and aligned so that no pack straddles two cache lines."""
    raw = np.empty((n_lines + 1) * LANES, np.float32)
    start = -raw.ctypes.data % PACK_BYTES // 4
    return raw[start : start + n_lines * LANES].reshape(n_lines, LANES)


def factor_lines(n_rows: int) -> int:
    n_strips = -(-n_rows // LANES)
    return LANES * n_strips * (n_strips + 1) // 2


@subroutine
def strip_start(left: int) -> int:
    """The line of the factor that holds row 0 of the columns from `left`, which is a multiple of the lanes."""
    return left * (left // LANES + 1) // 2


@subroutine
def flushed(values: Vector) -> Vector:
    """Rounded to multiples of 2⁻⁶⁰. Their products are never subnormal, which many processors are slow at."""
    return sub(add(values, _TINY), _TINY)


@subroutine
def factorise(factor: np.ndarray, first: int, stop: int, least: float) -> bool:
    """Turn these columns of A into those of U, given the earlier ones. False if a pivot is not above `least`."""
    for top in range(0, stop, LANES):
        for left in range(max(first, top), stop, LANES):
            substitute(factor[strip_start(top) :], top, factor[strip_start(left) :], np.int64(0), left == top)
    for column in range(first, stop):
        if not factor[strip_start(column - column % LANES) + column, column % LANES] ** 2 > least:
            return False
    return True


@subroutine
def invert(factor: np.ndarray, n_rows: int, first: int, stop: int, out: np.ndarray) -> None:
    """These columns of W, into out[strip, row, lane]. Rows above each strip's diagonal block are not written."""
    for left in range(first, stop, LANES):
        strip = out[(left - first) // LANES]
        for row in range(left, -(-n_rows // LANES) * LANES):
            store(strip, row * LANES, filled(load(strip, 0), 0.0))
        for lane in range(LANES):
            strip[left + lane, lane] = 1.0
    for top in range(first, n_rows, LANES):
        for left in range(first, min(stop, top + 1), LANES):
            substitute(factor[strip_start(top) :], top, out[(left - first) // LANES], left, np.bool_(False))


@compiled
def substitute(own: np.ndarray, top: int, side: np.ndarray, first: int, is_own: bool) -> None:
    """Solve Uᵀx = side in place, for one block of rows from `top`. `own` is the strip of U that starts there.

    The rows of x from `first` to `top` are solved already, and those before are zero. If the side is that very strip,
    its diagonal block is factorised on the way.
    """
    for start in range(first, max(top, first + 1), _DEPTH):
        is_last = start + _DEPTH >= top
        for lane in range(0, LANES, 4):
            row = top + lane
            a, b, c, d = four_products(own[start:], lane, side[start:], row - start if is_last else _DEPTH)
            at, pivot = row * LANES, row * LANES + lane
            a, b = sub(load(side, at), a), sub(load(side, at + LANES), b)
            c, d = sub(load(side, at + 2 * LANES), c), sub(load(side, at + 3 * LANES), d)
            if is_last:
                a = _divided(a, own, pivot, at, is_own)
                b = sub(b, mul(a, item(own, pivot + 1)))
                c, d = sub(c, mul(a, item(own, pivot + 2))), sub(d, mul(a, item(own, pivot + 3)))
                b = _divided(b, own, pivot + LANES + 1, at + LANES, is_own)
                c, d = sub(c, mul(b, item(own, pivot + LANES + 2))), sub(d, mul(b, item(own, pivot + LANES + 3)))
                c = _divided(c, own, pivot + 2 * LANES + 2, at + 2 * LANES, is_own)
                d = sub(d, mul(c, item(own, pivot + 2 * LANES + 3)))
                d = _divided(d, own, pivot + 3 * LANES + 3, at + 3 * LANES, is_own)
            store(side, at, flushed(a))
            store(side, at + LANES, flushed(b))
            store(side, at + 2 * LANES, flushed(c))
            store(side, at + 3 * LANES, flushed(d))


@subroutine
def _divided(values: Vector, own: np.ndarray, pivot: int, at: int, is_own: bool) -> Vector:
    if not is_own:
        return mul(values, np.float32(1) / item(own, pivot))
    store(own, at, values)
    values = mul(values, np.float32(1) / np.sqrt(item(own, pivot)))
    store(own, at, values)
    return values
