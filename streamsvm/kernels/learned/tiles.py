"""Gram matrices of points, and the gradient of a function of one with respect to the points."""

import math
from typing import NamedTuple, Self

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
    load,
    load_as_double,
    mul,
    pack_lanes,
    reflect,
    smaller,
    square_root,
    store,
    sub,
    within_floor,
    within_one,
)
from streamsvm.kernels.learned.metrics import Points

_DECAY = -math.log2(math.e)  # a distance times this is the exponent of 2
_FLOOR = -40.0  # of the exponent of 2, which keeps the products of a factorisation away from subnormal numbers
FURTHEST = _FLOOR / _DECAY  # a greater distance counts as this
_FAR = 2.0**20  # levels are so many times as far apart, which is more than any two radii
_STEEP = 2.0**40  # a difference times this, kept within ±1, is its sign
_CHUNK = 256  # so many vectors' kernel values for a pack of rows stay in the first-level cache


def whole_packs(n_rows: int, dtype: np.dtype) -> int:
    lanes = PACK_BYTES // np.dtype(dtype).itemsize
    return -(-n_rows // lanes) * lanes


def packed(values: np.ndarray, stored: type | None = None) -> np.ndarray:
    """Points' values as [pack, entry, lane], filled up with zeros. They may be `stored` in a lower precision."""
    lanes, width, dtype = PACK_BYTES // values.itemsize, values.shape[1], stored or values.dtype
    whole = np.zeros((whole_packs(len(values), values.dtype), width), dtype)
    whole[: len(values)] = values
    packs = aligned(whole.size, dtype).reshape(-1, width, lanes)
    packs[:] = whole.reshape(-1, lanes, width).transpose(0, 2, 1)
    return packs


def kernel_of(points: Points, constant: float) -> tuple[int, float, float]:
    """The arguments of `fill_gram` that choose the kernel."""
    return points.n_coordinates, float(points.softness), float(constant)


def gram(rows: Points, vectors: Points | None = None, constant: float = 0.0) -> np.ndarray:
    """[row, vector]: exp(-distance) + constant. Its lines are padded to whole packs, so it is not contiguous."""
    packs = packed((vectors or rows).values)
    out = np.empty((len(rows.values), packs.shape[0] * packs.shape[2]), packs.dtype)
    fill_gram(np.ascontiguousarray(rows.values), packs, *kernel_of(rows, constant), vectors is None, out)
    if vectors is None:
        mirror(out)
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
                    sa = fma(absolute(sub(z, item(rows, a + at))), _DECAY, sa)
                    sb = fma(absolute(sub(z, item(rows, b + at))), _DECAY, sb)
                    sc = fma(absolute(sub(z, item(rows, c + at))), _DECAY, sc)
                    sd = fma(absolute(sub(z, item(rows, d + at))), _DECAY, sd)
                for at in range(n_own, n_own + n_levels):
                    z, radii = load(packs, start + at * lanes), load(packs, start + (at + n_levels) * lanes)
                    sa = fma(_apart(z, radii, rows, a + at, n_levels), _DECAY, sa)
                    sb = fma(_apart(z, radii, rows, b + at, n_levels), _DECAY, sb)
                    sc = fma(_apart(z, radii, rows, c + at, n_levels), _DECAY, sc)
                    sd = fma(_apart(z, radii, rows, d + at, n_levels), _DECAY, sd)
            else:
                for at in range(n_own):
                    z = load(packs, start + at * lanes)
                    da, db = sub(z, item(rows, a + at)), sub(z, item(rows, b + at))
                    sa, sb = fma(da, da, sa), fma(db, db, sb)
                    dc, dd = sub(z, item(rows, c + at)), sub(z, item(rows, d + at))
                    sc, sd = fma(dc, dc, sc), fma(dd, dd, sd)
                sa, sb = _rooted(sa, softness), _rooted(sb, softness)
                sc, sd = _rooted(sc, softness), _rooted(sd, softness)
            store(out, ra * line + pack * lanes, _decayed(sa, constant))
            store(out, rb * line + pack * lanes, _decayed(sb, constant))
            store(out, rc * line + pack * lanes, _decayed(sc, constant))
            store(out, rd * line + pack * lanes, _decayed(sd, constant))


@subroutine
def _apart(levels: Vector, radii: Vector, rows: np.ndarray, at: int, n_levels: int) -> Vector:
    return smaller(mul(absolute(sub(levels, item(rows, at))), _FAR), add(radii, item(rows, at + n_levels)))


@subroutine
def _rooted(squares: Vector, softness: float) -> Vector:
    return mul(sub(square_root(squares), softness), _DECAY)


@subroutine
def _decayed(exponents: Vector, constant: float) -> Vector:
    return add(exp2(within_floor(exponents, _FLOOR)), constant)


@compiled
def mirror(matrix: np.ndarray) -> None:
    """Complete a symmetric matrix, of which the packs on and below the diagonal are filled."""
    n_rows, line = matrix.shape
    whole = n_rows - n_rows % 8
    for left in range(0, whole, 8):
        for top in range(left + 8, whole, 8):
            reflect(matrix, top * line + left, left * line + top, line)
    for column in range(whole):
        for row in range(whole, n_rows):
            matrix[column, row] = matrix[row, column]


def flat(matrix: np.ndarray) -> tuple[np.ndarray, int]:
    """The memory under a square matrix in float32, whose lines may be padded, and the distance between its lines."""
    if matrix.dtype != np.float32 or matrix.strides[1] != 4 or matrix.strides[0] < 0:
        matrix = np.array(matrix, np.float32, order="C")
    line = matrix.strides[0] // 4
    return np.lib.stride_tricks.as_strided(matrix, ((len(matrix) - 1) * line + len(matrix),), (4,)), line


@subroutine
def copy_strip(matrix: np.ndarray, line: int, n_rows: int, left: int, count: int, strip: np.ndarray) -> None:
    """The first `count` rows of one pack of columns, from a flat matrix. The last column is repeated to fill it."""
    lanes = pack_lanes(strip)
    for row in range(count):
        if left + lanes <= n_rows:
            store(strip, row * lanes, load(matrix, row * line + left))
        else:
            for lane in range(lanes):
                strip[row, lane] = item(matrix, row * line + min(left + lane, n_rows - 1))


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
        kernel_of(rows, constant),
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


class Served(NamedTuple):
    """Vectors that are laid out for one row at a time. Reading them is what takes the time, so they are in float32."""

    packs: np.ndarray
    coefficients: np.ndarray  # followed by a pack of zeros, since they are read a pack at a time

    @classmethod
    def of(cls, values: np.ndarray, coefficients: np.ndarray) -> Self:
        spare = whole_packs(1, values.dtype)
        return cls(packed(values, np.float32), np.pad(coefficients.astype(np.float32), ((0, spare), (0, 0))))

    def sums(self, row: Points, start: int, stop: int, constant: float) -> np.ndarray:
        """`sums` of one row in float64, over the vectors from `start` to `stop`. A tile would repeat the row."""
        lanes, n_outputs = self.packs.shape[2], self.coefficients.shape[1]
        values, totals = np.empty(stop - start + 2 * lanes), np.zeros((1, n_outputs + lanes))
        _add_row_sums(row.values, self.packs, start, stop, self.coefficients, kernel_of(row, constant), values, totals)
        return totals[:, :n_outputs]


@compiled
def _add_row_sums(
    row: np.ndarray,
    packs: np.ndarray,
    start: int,
    stop: int,
    coefficients: np.ndarray,
    kernel: tuple[int, float, float],
    values: np.ndarray,
    totals: np.ndarray,
) -> None:
    """By the same steps as `_add_sums`, so that the last bit agrees too."""
    (n_own, softness, constant), width, lanes = kernel, packs.shape[1], pack_lanes(values)
    n_levels, first = (width - n_own) // 2, start // lanes
    for pack in range(first, (stop + lanes - 1) // lanes):
        total, place = filled(load(values, 0), max(softness, 0.0) ** 2), pack * width * lanes
        if softness < 0:
            for at in range(n_own):
                total = fma(absolute(sub(load_as_double(packs, place + at * lanes), item(row, at))), _DECAY, total)
            for at in range(n_own, n_own + n_levels):
                levels = load_as_double(packs, place + at * lanes)
                radii = load_as_double(packs, place + (at + n_levels) * lanes)
                total = fma(_apart(levels, radii, row, at, n_levels), _DECAY, total)
        else:
            for at in range(n_own):
                difference = sub(load_as_double(packs, place + at * lanes), item(row, at))
                total = fma(difference, difference, total)
            total = _rooted(total, softness)
        store(values, (pack - first) * lanes, _decayed(total, constant))
    for left in range(0, coefficients.shape[1], lanes):
        store(totals, left, _weighted(values[start - first * lanes :], coefficients[start:stop], left))


@subroutine
def _weighted(values: np.ndarray, coefficients: np.ndarray, left: int) -> Vector:
    """values @ a pack of the coefficients' columns. A chunk is summed in order, so four go side by side."""
    (count, line), zeros = coefficients.shape, filled(load(values, 0), 0.0)
    total, whole, apart = zeros, count - count % (4 * _CHUNK), _CHUNK * coefficients.shape[1]
    for top in range(0, whole, 4 * _CHUNK):
        a = b = c = d = zeros
        for vector in range(top, top + _CHUNK):
            at = vector * line + left
            a = fma(load_as_double(coefficients, at), item(values, vector), a)
            b = fma(load_as_double(coefficients, at + apart), item(values, vector + _CHUNK), b)
            c = fma(load_as_double(coefficients, at + 2 * apart), item(values, vector + 2 * _CHUNK), c)
            d = fma(load_as_double(coefficients, at + 3 * apart), item(values, vector + 3 * _CHUNK), d)
        total = add(add(add(add(total, a), b), c), d)
    for top in range(whole, count, _CHUNK):
        a = zeros
        for vector in range(top, min(top + _CHUNK, count)):
            a = fma(load_as_double(coefficients, vector * line + left), item(values, vector), a)
        total = add(total, a)
    return total


def manhattan_gradient(points: Points, slopes: np.ndarray) -> np.ndarray:
    """Of Σ slopes × distances, for symmetric slopes: [row, coordinate and then radius]."""
    n_rows, n_own = len(points.values), points.n_coordinates
    n_entries, lanes = (n_own + points.values.shape[1]) // 2, whole_packs(1, np.dtype(np.float32))
    columns = np.zeros((n_entries, whole_packs(n_rows, np.dtype(np.float32))), np.float32)
    np.multiply(points.values[:, :n_entries].T, _STEEP, out=columns[:, :n_rows])
    out, strip = np.empty_like(columns), aligned(columns.shape[1] * lanes, np.float32).reshape(-1, lanes)
    _fill_signed_sums(columns, n_rows, n_own, *flat(slopes), strip, out)
    return np.multiply(out[:, :n_rows].T, 2, order="C")


@compiled
def _fill_signed_sums(
    columns: np.ndarray, n_rows: int, n_own: int, slopes: np.ndarray, line: int, strip: np.ndarray, out: np.ndarray
) -> None:
    """The strip's line after the last row is zero, so that rows can be taken two at a time."""
    lanes = pack_lanes(strip)
    for left in range(0, n_rows, lanes):
        copy_strip(slopes, line, n_rows, left, n_rows, strip)
        for entry in range(len(columns)):
            column = columns[entry]
            x = load(column, left)
            even = odd = filled(x, 0.0)
            if entry < n_own:
                for row in range(0, n_rows, 2):
                    even = fma(_sign(x, column, row), load(strip, row * lanes), even)
                    odd = fma(_sign(x, column, row + 1), load(strip, (row + 1) * lanes), odd)
            else:
                for row in range(0, n_rows, 2):
                    even = fma(absolute(_sign(x, column, row)), load(strip, row * lanes), even)
                    odd = fma(absolute(_sign(x, column, row + 1)), load(strip, (row + 1) * lanes), odd)
            store(out[entry], left, add(even, odd))


@subroutine
def _sign(x: Vector, column: np.ndarray, row: int) -> Vector:
    return within_one(sub(x, item(column, row)))
