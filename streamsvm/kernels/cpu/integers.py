"""Tiles of exact integer products, for long rows whose values are small multiples of one unit, as pixels are.

Two 16-bit values take the place of one float32, and one instruction multiplies and adds both. So these tiles read
half as much and do half as many operations. Their rounding is far within the bound for the float32 tiles.
"""

from typing import Any

import numpy as np
from llvmlite import ir

from streamsvm.compiling.jit import ANY_ORDER, call_llvm, compiled, subroutine, target_has
from streamsvm.kernels.cpu.simd import add, claim, filled, fma, intrinsic, item, lanewise, load, pack_lanes, store
from streamsvm.kernels.cpu.tiles import DENSE, GROUP, TILE, Buffers, Packed, TileJob, activate_tile, consume, fill_panel

INTEGER_PAIRS = 2  # a layout, after those of `tiles.py`
LEAST_FEATURES = 257  # shorter rows may be searched by bounding boxes, and gain little
_INSTRUCTION = "llvm.x86.avx512.pmaddw.d.512" if target_has("avx512f") else "llvm.x86.avx2.pmadd.wd"
_IS_AVAILABLE = target_has("avx512bw" if target_has("avx512f") else "avx2")
_MOST_ERROR = 8 * 2.0**-24  # of a row's length
_LARGEST = 2**15 - 1
_VALUES_AT_ONCE = 1 << 15


def likely_unit(rows: Packed) -> float:
    """The unit of these float32 rows, if they have one, judged by the first. It is 0 if there can be none."""
    if not (_IS_AVAILABLE and rows.layout == DENSE and rows.width >= LEAST_FEATURES):
        return 0.0
    sizes = np.unique(np.abs(rows.values[:_VALUES_AT_ONCE])).astype(np.float64)
    if len(sizes) < 2 or not sizes[-1] < _LARGEST * (least := sizes[sizes > 0][0]):
        return 0.0
    multiples = np.rint(sizes / least)
    return float(sizes @ multiples / (multiples @ multiples))


def as_integers(rows: Packed, norms: np.ndarray, unit: float) -> Packed | None:
    """None unless every row is a whole multiple of the unit, and so short that no dot product can overflow."""
    if not unit or not norms.max(initial=0) < (_LARGEST * unit) ** 2:
        return None
    values, whole = rows.values.reshape(-1, rows.width), np.zeros((len(norms), (rows.width + 1) // 2 * 2), np.int16)
    if not _round_rows(values, 1 / unit, (_MOST_ERROR / unit) ** 2 * norms, whole):
        return None
    return rows._replace(layout=INTEGER_PAIRS, width=whole.shape[1] // 2, values=whole.view(np.float32).reshape(-1))


@compiled(fastmath=ANY_ORDER)
def _round_rows(values: np.ndarray, factor: float, most_squares: np.ndarray, whole: np.ndarray) -> bool:
    """False at the first row whose squared rounding errors add up to more than it may have."""
    for row in range(len(values)):
        own, out, squares = values[row], whole[row], 0.0
        for feature in range(len(own)):
            exact = own[feature] * factor
            nearest = np.rint(exact)
            out[feature] = np.int32(nearest)
            squares += (exact - nearest) * (exact - nearest)
        if not squares <= most_squares[row]:
            return False
    return True


def _add_pair_products(builder: ir.IRBuilder, a: ir.Value, b: ir.Value, sums: ir.Value) -> ir.Value:
    """All three are float32 only by their type. A pack is two registers."""
    count, word = a.type.count, ir.IntType(32)

    def lanes(first: int, stop: int) -> ir.Constant:
        return ir.Constant(ir.VectorType(word, stop - first), list(range(first, stop)))

    def half(value: ir.Value, first: int) -> ir.Value:
        picked = builder.shuffle_vector(value, value, lanes(first, first + count // 2))
        return builder.bitcast(picked, ir.VectorType(ir.IntType(16), count))

    kind = ir.VectorType(word, count // 2)
    low, high = (call_llvm(builder, _INSTRUCTION, kind, [half(a, at), half(b, at)]) for at in (0, count // 2))
    products = builder.shuffle_vector(low, high, lanes(0, count))
    return builder.bitcast(builder.add(builder.bitcast(sums, products.type), products), sums.type)


def _to_floats(builder: ir.IRBuilder, sums: ir.Value) -> ir.Value:
    return builder.sitofp(builder.bitcast(sums, ir.VectorType(ir.IntType(32), sums.type.count)), sums.type)


add_pair_products: Any = intrinsic(lambda _, a, b, sums: lanewise(_add_pair_products, a, b, sums))
to_floats: Any = intrinsic(lambda _, sums: lanewise(_to_floats, sums))


@subroutine
def _dots(vectors: Packed, index: np.ndarray, count: int, squared_unit: float, buffers: Buffers) -> None:
    """Six vectors by one pack at a time, as in `tiles.py`."""
    panel, tile, chosen = buffers.panel, buffers.tile, buffers.chosen
    values, terms, width, pack = vectors.values, vectors.terms, vectors.width, pack_lanes(panel)
    lanes = 4 * pack
    for line in range(count, count + GROUP):
        chosen[line] = chosen[0]
    for lane in range(0, lanes, pack):
        own = load(tile, TILE * lanes + lane)
        for line in range(0, count, GROUP):
            a, b = item(index, item(chosen, line)), item(index, item(chosen, line + 1))
            c, d = item(index, item(chosen, line + 2)), item(index, item(chosen, line + 3))
            e, f = item(index, item(chosen, line + 4)), item(index, item(chosen, line + 5))
            sa = sb = sc = sd = se = sf = filled(own, 0.0)
            for pair in range(width):
                x = load(panel, lane * width + pair * pack)
                sa = add_pair_products(x, item(values, a * width + pair), sa)
                sb = add_pair_products(x, item(values, b * width + pair), sb)
                sc = add_pair_products(x, item(values, c * width + pair), sc)
                sd = add_pair_products(x, item(values, d * width + pair), sd)
                se = add_pair_products(x, item(values, e * width + pair), se)
                sf = add_pair_products(x, item(values, f * width + pair), sf)
            at = line * lanes + lane
            store(tile, at, fma(to_floats(sa), squared_unit, add(own, item(terms, a))))
            store(tile, at + lanes, fma(to_floats(sb), squared_unit, add(own, item(terms, b))))
            store(tile, at + 2 * lanes, fma(to_floats(sc), squared_unit, add(own, item(terms, c))))
            store(tile, at + 3 * lanes, fma(to_floats(sd), squared_unit, add(own, item(terms, d))))
            store(tile, at + 4 * lanes, fma(to_floats(se), squared_unit, add(own, item(terms, e))))
            store(tile, at + 5 * lanes, fma(to_floats(sf), squared_unit, add(own, item(terms, f))))


@compiled
def run_integer_panels(rows: Packed, vectors: Packed, job: TileJob, buffers: Buffers, most: int, unit: float) -> int:
    """The counterpart of `tiles.run_panels`."""
    lanes, made = 4 * pack_lanes(buffers.panel), 0
    for _ in range(most):
        number = claim(job.counter)
        first, last = number * lanes, min((number + 1) * lanes, len(job.rows))
        if first >= last:
            break
        fill_panel(rows, job.rows, first, buffers)
        for position in range(0, len(job.vectors), TILE):
            count = min(TILE, len(job.vectors) - position)
            for line in range(count):
                buffers.chosen[line] = position + line
            _dots(vectors, job.vectors, count, unit * unit, buffers)
            activate_tile(vectors, job, count, buffers)
            consume(job, number, count, buffers)
            made += count * (last - first)
    return made
