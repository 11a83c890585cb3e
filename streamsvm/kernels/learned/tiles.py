"""Gram matrices of points, and the gradient of a function of one with respect to the points."""

import math

import numpy as np

from streamsvm.compiling.jit import compiled, subroutine
from streamsvm.kernels.cpu.simd import (
    PACK_BYTES,
    absolute,
    add,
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
def _apart(levels, radii, rows, at, n_levels):  # type: ignore[no-untyped-def]
    return smaller(mul(absolute(sub(levels, item(rows, at))), _FAR), add(radii, item(rows, at + n_levels)))


@subroutine
def _decayed(distances):  # type: ignore[no-untyped-def]
    return exp2(within_floor(mul(distances, -_LOG2_E), _FLOOR))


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
