"""Gram matrices of points, and the gradient of a function of one with respect to the points."""

import math

import numpy as np

from streamsvm.compiling.jit import compiled, subroutine
from streamsvm.kernels.cpu.simd import (
    PACK_BYTES,
    Vector,
    absolute,
    add,
    aligned,
    exp2,
    filled,
    fma,
    item,
    larger,
    load,
    mul,
    pack_lanes,
    smaller,
    square_root,
    store,
    sub,
    within_floor,
)
from streamsvm.kernels.learned.metrics import Points

_LOG2_E = math.log2(math.e)
_FLOOR = -40.0  # of the exponent of 2, which keeps the products of a factorisation away from subnormal numbers
_FAR = 2.0**20  # levels are so many times as far apart, which is more than any two radii
_STEEP = 2.0**40
_CHUNK = 256  # so many vectors' kernel values for a pack of rows stay in the first-level cache


def whole_packs(n_rows: int, dtype: np.dtype) -> int:
    lanes = PACK_BYTES // np.dtype(dtype).itemsize
    return -(-n_rows // lanes) * lanes


def packed(points: Points) -> np.ndarray:
    """[pack, entry, lane], filled up with zeros."""
    values, lanes = points.values, PACK_BYTES // points.values.itemsize
    whole = np.zeros((whole_packs(len(values), values.dtype), values.shape[1]), values.dtype)
    whole[: len(values)] = values
    return np.ascontiguousarray(whole.reshape(-1, lanes, values.shape[1]).transpose(0, 2, 1))


def gram(rows: Points, vectors: Points | None = None, constant: float = 0.0) -> np.ndarray:
    """[row, vector]: exp(-distance) + constant. Its lines are padded to whole packs, so it is not contiguous."""
    packs = packed(vectors or rows)
    out = np.empty((len(rows.values), packs.shape[0] * packs.shape[2]), packs.dtype)
    fill_gram(rows.values, packs, rows.n_coordinates, rows.softness, constant, False, out)
    return out[:, : len((vectors or rows).values)]


@compiled
def fill_gram(
    rows: np.ndarray, packs: np.ndarray, n_own: int, softness: float, constant: float, is_lower: bool, out: np.ndarray
) -> None:
    """Four rows by one pack of vectors at a time, held in registers. `is_lower` skips packs above the diagonal."""
    n_rows, width = rows.shape
    lanes, n_levels, line = pack_lanes(packs), (width - n_own) // 2, out.shape[1]
    for first in range(0, n_rows, 4):
        ra, rb, rc, rd = first, min(first + 1, n_rows - 1), min(first + 2, n_rows - 1), min(first + 3, n_rows - 1)
        a, b, c, d = ra * width, rb * width, rc * width, rd * width
        for pack in range(rd // lanes + 1 if is_lower else len(packs)):
            start = pack * width * lanes
            sa = sb = sc = sd = filled(load(out, 0), max(softness, 0.0) ** 2)
            if softness < 0:
                for at in range(n_own):
                    z = load(packs, start + at * lanes)
                    sa = add(sa, absolute(sub(z, item(rows, a + at))))
                    sb = add(sb, absolute(sub(z, item(rows, b + at))))
                    sc = add(sc, absolute(sub(z, item(rows, c + at))))
                    sd = add(sd, absolute(sub(z, item(rows, d + at))))
                for at in range(n_own, n_own + n_levels):
                    z, radii = load(packs, start + at * lanes), load(packs, start + (at + n_levels) * lanes)
                    sa = add(sa, _apart(z, radii, rows, a + at, n_levels))
                    sb = add(sb, _apart(z, radii, rows, b + at, n_levels))
                    sc = add(sc, _apart(z, radii, rows, c + at, n_levels))
                    sd = add(sd, _apart(z, radii, rows, d + at, n_levels))
            else:
                for at in range(n_own):
                    z = load(packs, start + at * lanes)
                    da, db = sub(z, item(rows, a + at)), sub(z, item(rows, b + at))
                    sa, sb = fma(da, da, sa), fma(db, db, sb)
                    dc, dd = sub(z, item(rows, c + at)), sub(z, item(rows, d + at))
                    sc, sd = fma(dc, dc, sc), fma(dd, dd, sd)
                sa, sb = sub(square_root(sa), softness), sub(square_root(sb), softness)
                sc, sd = sub(square_root(sc), softness), sub(square_root(sd), softness)
            store(out, ra * line + pack * lanes, add(_decayed(sa), constant))
            store(out, rb * line + pack * lanes, add(_decayed(sb), constant))
            store(out, rc * line + pack * lanes, add(_decayed(sc), constant))
            store(out, rd * line + pack * lanes, add(_decayed(sd), constant))


@subroutine
def _apart(levels: Vector, radii: Vector, rows: np.ndarray, at: int, n_levels: int) -> Vector:
    return smaller(mul(absolute(sub(levels, item(rows, at))), _FAR), add(radii, item(rows, at + n_levels)))


@subroutine
def _decayed(distances: Vector) -> Vector:
    return exp2(within_floor(mul(distances, -_LOG2_E), _FLOOR))


@subroutine
def fill_pack(rows: np.ndarray, pack: np.ndarray) -> None:
    """pack[0, entry, lane] from the first rows. The last row is repeated if there are too few."""
    for lane in range(pack_lanes(pack)):
        row = min(lane, len(rows) - 1)
        for at in range(rows.shape[1]):
            pack[0, at, lane] = rows[row, at]


@subroutine
def four_products(left: np.ndarray, column: int, right: np.ndarray, count: int) -> tuple[Vector, ...]:
    """Σ left[i, column + j] × right[i] over i < count, for j from 0 to 3. A line of `right` is one pack."""
    a = b = c = d = filled(load(right, 0), 0.0)
    for line in range(count):
        z, at = load(right, line * pack_lanes(right)), line * left.shape[1] + column
        a, b = fma(z, item(left, at), a), fma(z, item(left, at + 1), b)
        c, d = fma(z, item(left, at + 2), c), fma(z, item(left, at + 3), d)
    return a, b, c, d


@subroutine
def fill_products(left: np.ndarray, n_columns: int, right: np.ndarray, count: int, out: np.ndarray) -> None:
    """out[:n_columns] = left[:count, :n_columns]ᵀ right[:count], with n_columns rounded up to a multiple of 4."""
    lanes = pack_lanes(out)
    for column in range(0, n_columns, 4):
        a, b, c, d = four_products(left, column, right, count)
        store(out, column * lanes, a)
        store(out, (column + 1) * lanes, b)
        store(out, (column + 2) * lanes, c)
        store(out, (column + 3) * lanes, d)


def sums(rows: Points, vectors: Points, coefficients: np.ndarray, constant: float) -> np.ndarray:
    """[row, output]: gram(rows, vectors, constant) @ coefficients, in the precision of the points."""
    row_bounds, vector_bounds = np.array([0, len(rows.values)]), np.array([0, len(vectors.values)])
    return cell_sums(rows, row_bounds, vectors, vector_bounds, coefficients, constant)


def cell_sums(
    rows: Points,
    row_bounds: np.ndarray,
    vectors: Points,
    vector_bounds: np.ndarray,
    coefficients: np.ndarray,
    constant: float,
) -> np.ndarray:
    """`sums` within each cell, where cell c is from bounds[c] to bounds[c + 1]. The coefficients are in float32.

    A row's result does not depend on the other rows, to the last bit.
    """
    dtype, n_outputs = rows.values.dtype, coefficients.shape[1]
    lanes, n_padded = whole_packs(1, dtype), -(-n_outputs // 4) * 4
    out = np.zeros((len(rows.values), n_outputs), dtype)
    _add_sums(
        np.ascontiguousarray(rows.values),
        np.ascontiguousarray(row_bounds, np.int64),
        np.ascontiguousarray(vectors.values, dtype),
        np.ascontiguousarray(vector_bounds, np.int64),
        np.ascontiguousarray(coefficients, np.float32),
        (rows.n_coordinates, float(rows.softness), float(constant)),
        np.empty((1, rows.values.shape[1], lanes), dtype),
        aligned((_CHUNK + n_padded) * lanes, dtype).reshape(-1, lanes),
        np.zeros((_CHUNK, n_padded), dtype),
        out,
    )
    return out


@compiled
def _add_sums(
    rows: np.ndarray,
    row_bounds: np.ndarray,
    vectors: np.ndarray,
    vector_bounds: np.ndarray,
    coefficients: np.ndarray,
    kernel: tuple[int, float, float],
    pack: np.ndarray,
    tile: np.ndarray,
    factors: np.ndarray,
    out: np.ndarray,
) -> None:
    lanes, n_outputs, products = pack_lanes(pack), out.shape[1], tile[_CHUNK:]
    for cell in range(len(row_bounds) - 1):
        start, stop = row_bounds[cell], row_bounds[cell + 1]
        if start == stop:
            continue
        for first in range(vector_bounds[cell], vector_bounds[cell + 1], _CHUNK):
            count = min(_CHUNK, vector_bounds[cell + 1] - first)
            for vector in range(count):
                for output in range(n_outputs):
                    factors[vector, output] = item(coefficients, (first + vector) * n_outputs + output)
            for top in range(start, stop, lanes):
                fill_pack(rows[top:stop], pack)
                fill_gram(vectors[first : first + count], pack, kernel[0], kernel[1], kernel[2], False, tile)
                fill_products(factors, n_outputs, tile, count, products)
                for lane in range(min(lanes, stop - top)):
                    for output in range(n_outputs):
                        out[top + lane, output] += products[output, lane]


def manhattan_gradient(points: Points, slopes: np.ndarray) -> np.ndarray:
    """Of Σ slopes × distances, for symmetric slopes: [row, coordinate and then radius]."""
    n_rows, n_own = len(points.values), points.n_coordinates
    steep = Points(points.values[:, : (n_own + points.values.shape[1]) // 2] * np.float32(_STEEP), n_own, -1.0)
    packs = packed(steep)
    whole = np.zeros((n_rows, packs.shape[0] * packs.shape[2]), np.float32)
    whole[:, :n_rows] = slopes
    out = np.empty_like(packs)
    _add_signs(np.ascontiguousarray(steep.values.T), packs, n_own, whole, np.empty((n_rows, packs.shape[2]), "f"), out)
    return 2 * out.transpose(0, 2, 1).reshape(-1, packs.shape[1])[:n_rows]


@compiled
def _add_signs(
    columns: np.ndarray, packs: np.ndarray, n_own: int, slopes: np.ndarray, strip: np.ndarray, out: np.ndarray
) -> None:
    width, n_rows = columns.shape
    lanes = pack_lanes(packs)
    for pack in range(len(packs)):
        for row in range(n_rows):
            store(strip, row * lanes, load(slopes, row * slopes.shape[1] + pack * lanes))
        for at in range(width):
            x = load(packs, (pack * width + at) * lanes)
            total = filled(x, 0.0)
            if at < n_own:
                for row in range(n_rows):
                    sign = smaller(larger(sub(x, item(columns, at * n_rows + row)), -1.0), 1.0)
                    total = fma(sign, load(strip, row * lanes), total)
            else:
                for row in range(n_rows):
                    differs = smaller(absolute(sub(x, item(columns, at * n_rows + row))), 1.0)
                    total = fma(differs, load(strip, row * lanes), total)
            store(out, (pack * width + at) * lanes, total)
