"""The two products of cubic cost in the gradient of a batch's leave-one-out error."""

import numpy as np

from streamsvm.compiling.jit import compiled
from streamsvm.kernels.cpu.simd import item, load, mul, store
from streamsvm.kernels.learned.tiles import copy_strip, fill_products, flat, mirror
from streamsvm.solver.ridge.cholesky import (
    GROUP,
    LANES,
    LEAST_PIVOT,
    factor_lines,
    factorise,
    flushed,
    invert,
    new_strips,
    strip_start,
)


def inverse(gram: np.ndarray, ridges: np.ndarray) -> np.ndarray | None:
    """(gram + diag(ridges))⁻¹, or None if that is not positive definite in float32."""
    n_rows = len(gram)
    strips, tile = _room(n_rows)
    factor = new_strips(max(factor_lines(n_rows), -(-(n_rows**2) // LANES)))
    least = LEAST_PIVOT * float(gram.diagonal().max())
    if not _fill_inverse_factor(*flat(gram), np.ascontiguousarray(ridges, np.float32), least, factor, strips):
        return None
    out = factor.reshape(-1)[: n_rows**2].reshape(n_rows, n_rows)
    _fill_square(strips, True, 1.0, tile, out)
    mirror(out)
    return out


def sandwich(inverse: np.ndarray, b: np.ndarray) -> np.ndarray:
    """inverse @ diag(b) @ inverse, for a symmetric matrix and b ≥ 0."""
    strips, tile = _room(len(b))
    scale = float(b.max()) or 1.0
    _fill_scaled(*flat(inverse), np.sqrt(b / scale).astype(np.float32), strips)
    out = np.empty(inverse.shape, np.float32)
    _fill_square(strips, False, scale, tile, out)
    mirror(out)
    return out


def _room(n_rows: int) -> tuple[np.ndarray, np.ndarray]:
    """For a whole matrix as [strip, row, lane], and for one block."""
    n_strips = -(-n_rows // LANES)
    lines = new_strips((n_strips**2 + 1) * LANES)
    return lines[LANES:].reshape(n_strips, -1, LANES), lines[:LANES]


@compiled
def _fill_inverse_factor(
    gram: np.ndarray, line: int, ridges: np.ndarray, least: float, factor: np.ndarray, out: np.ndarray
) -> bool:
    n_rows = len(ridges)
    for first in range(0, n_rows, GROUP):
        stop = min(first + GROUP, n_rows)
        for left in range(first, stop, LANES):
            strip, bottom = factor[strip_start(left) :], min(left + LANES, n_rows)
            copy_strip(gram, line, n_rows, left, bottom, strip)
            for row in range(left, bottom):
                strip[row, row - left] += ridges[row]
        if not factorise(factor, first, stop, least):
            return False
    for first in range(0, n_rows, GROUP):
        invert(factor, n_rows, first, min(first + GROUP, n_rows), out[first // LANES :])
    return True


@compiled
def _fill_scaled(matrix: np.ndarray, line: int, scales: np.ndarray, out: np.ndarray) -> None:
    for index in range(len(out)):
        strip = out[index]
        copy_strip(matrix, line, len(scales), index * LANES, len(scales), strip)
        for row in range(len(scales)):
            store(strip, row * LANES, flushed(mul(load(strip, row * LANES), item(scales, row))))


@compiled
def _fill_square(strips: np.ndarray, is_lower: bool, scale: float, tile: np.ndarray, out: np.ndarray) -> None:
    """The lower packs of scale × MᵀM. If M is lower triangular, its blocks above the diagonal are not read."""
    n_rows = len(out)
    for first in range(0, n_rows, GROUP):
        for top in range(first, n_rows, LANES):
            start, height = top if is_lower else 0, min(LANES, n_rows - top)
            for left in range(first, min(first + GROUP, top + 1), LANES):
                fill_products(strips[top // LANES, start:], height, strips[left // LANES, start:], n_rows - start, tile)
                for row in range(height):
                    store(tile, row * LANES, mul(load(tile, row * LANES), scale))
                    if left + LANES <= n_rows:
                        store(out, (top + row) * n_rows + left, load(tile, row * LANES))
                    else:
                        for lane in range(height):
                            out[top + row, left + lane] = tile[row, lane]
