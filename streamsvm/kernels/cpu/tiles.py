"""Kernel values in cache-sized tiles, each of which is computed and used before it leaves the cache.

A *panel* is a few dozen rows, transposed so that one SIMD operation handles a feature of them all, with each row in
its own *lane*. Multiplying a vector into the panel gives one line of the tile. A result depends on neither the
thread that computed it nor the other rows in its panel, unless bounding boxes rule some tiles out.
"""

from typing import NamedTuple

import numpy as np

from streamsvm.compiling.jit import compiled, subroutine
from streamsvm.kernels.cpu.simd import (
    absolute,
    accumulate,
    add,
    claim,
    div,
    exp2,
    filled,
    fma,
    item,
    larger,
    largest,
    load,
    load_wide,
    mul,
    pack_lanes,
    smaller,
    smallest,
    store,
    sub,
    total,
    transpose,
    within_floor,
)

DENSE, SPARSE = range(2)
GAUSSIAN, POWER, TANH, UNION = range(4)
FLOORS = {np.dtype("float32"): -60.0, np.dtype("float64"): -400.0}  # the least power of two that a Gaussian tile makes
GROUP = 6  # vectors multiplied at once: with packs of two registers, twelve accumulators
TILE = 4 * GROUP
COARSE = 16 * GROUP  # vectors under one coarse bounding box
_RUN = 48  # features of a long dense row that are summed on their own, so that rounding errors do not pile up


class Packed(NamedTuple):
    """Rows as the tiles read them. A tile entry starts as x·z + terms[x] + terms[z]."""

    layout: int
    width: int
    values: np.ndarray  # row after row if dense; otherwise CSR, with the next two
    indices: np.ndarray
    indptr: np.ndarray
    terms: np.ndarray


class TileJob(NamedTuple):
    """Which tiles to make, and what becomes of them."""

    rows: np.ndarray
    vectors: np.ndarray
    activation: int
    degree: int
    stretch: np.ndarray  # if not empty, entries come from differences, each multiplied by its feature's stretch
    floor: float  # the least exponent, far above the denormal numbers
    gram: np.ndarray  # receives the values, [vector, row], if there are no outputs
    n_outputs: int
    coefficients: np.ndarray  # one per vector; with several outputs, the largest in size
    starts: np.ndarray  # with several outputs, these three are the coefficients as CSR, [vector, output]
    outputs: np.ndarray
    weights: np.ndarray
    sums: np.ndarray  # [panel, output, lane], and after the outputs Σ |coefficient × value|
    boxes: np.ndarray  # see locality.bounding_boxes; empty if no tile may be skipped
    reach: float  # skip a box further than this, in squared distance
    counter: np.ndarray  # the next panel


class Buffers(NamedTuple):
    """One thread's working memory."""

    panel: np.ndarray
    slots: np.ndarray  # sparse: where each feature is in the panel; 0, a line of zeros, if absent
    tile: np.ndarray  # and after it the rows' terms
    box: np.ndarray
    chosen: np.ndarray
    features: np.ndarray  # sparse: the feature of each line of the panel
    point: np.ndarray  # sparse: one vector's value for each line of the panel


def dense_roundings(width: int) -> int:
    """The most times that any term of a dense dot product is rounded on its way into a tile."""
    return width if width <= 2 * _RUN else _RUN + -(-width // _RUN)


@subroutine
def expand(rows: Packed, row: int, point: np.ndarray) -> None:
    """Write out one row in full."""
    if rows.layout != SPARSE:
        for feature in range(rows.width):
            point[feature] = item(rows.values, row * rows.width + feature)
        return
    for feature in range(rows.width):
        point[feature] = 0.0
    for at in range(item(rows.indptr, row), item(rows.indptr, row + 1)):
        point[np.uint64(item(rows.indices, at))] = item(rows.values, at)


@subroutine
def _pack_eight(rows: Packed, chosen: np.ndarray, lane: int, panel: np.ndarray) -> None:
    """Dense rows, eight features at a time. The last eight may overlap those before."""
    pack, width = pack_lanes(panel), rows.width
    base = lane // pack * pack * width + lane % pack
    for first in range(0, width if width >= 8 else 0, 8):
        feature = min(first, width - 8)
        transpose(rows.values, chosen[lane:], width, feature, panel, base + feature * pack)
    for feature in range(width if width < 8 else 0):
        for own in range(8):
            panel[base + feature * pack + own] = item(rows.values, item(chosen, lane + own) * width + feature)


@subroutine
def fill_panel(rows: Packed, index: np.ndarray, first: int, buffers: Buffers) -> int:
    """Transpose rows into the panel, and return its number of lines. The last row is repeated to fill it."""
    panel, slots = buffers.panel, buffers.slots
    pack, chosen = pack_lanes(panel), buffers.chosen
    lanes = 4 * pack
    for lane in range(lanes):
        chosen[lane] = index[min(first + lane, len(index) - 1)]
        buffers.tile[TILE * lanes + lane] = rows.terms[chosen[lane]]
    if rows.layout != SPARSE:
        for lane in range(0, lanes, 8):
            _pack_eight(rows, chosen, lane, panel)
        return rows.width
    zero, used = filled(load_wide(panel, 0), 0.0), 0
    store(panel, 0, zero)
    for lane in range(lanes):
        for at in range(item(rows.indptr, chosen[lane]), item(rows.indptr, chosen[lane] + 1)):
            column = np.uint64(item(rows.indices, at))
            if slots[column] == 0:
                used += lanes
                slots[column], buffers.features[used // lanes] = used, column
                store(panel, used, zero)
            panel[np.uint64(slots[column] + lane)] = item(rows.values, at)
    return used // lanes + 1


@subroutine
def clear_slots(rows: Packed, index: np.ndarray, first: int, last: int, slots: np.ndarray) -> None:
    if rows.width <= 2048:
        for feature in range(rows.width):
            slots[feature] = 0
        return
    for position in range(first, last):
        for at in range(rows.indptr[index[position]], rows.indptr[index[position] + 1]):
            slots[item(rows.indices, at)] = 0


@subroutine
def _sparse_dots(vectors: Packed, index: np.ndarray, count: int, buffers: Buffers) -> None:
    """Each nonzero of a vector adds one line of the panel, so the cost follows the nonzeros."""
    panel, tile = buffers.panel, buffers.tile
    lanes = 4 * pack_lanes(panel)
    for line in range(count):
        vector = item(index, item(buffers.chosen, line))
        dots = add(load_wide(tile, TILE * lanes), item(vectors.terms, vector))
        for at in range(item(vectors.indptr, vector), item(vectors.indptr, vector + 1)):
            slot = item(buffers.slots, item(vectors.indices, at))
            dots = fma(load_wide(panel, slot), item(vectors.values, at), dots)
        store(tile, line * lanes, dots)


@subroutine
def _dense_dots(vectors: Packed, index: np.ndarray, count: int, buffers: Buffers) -> None:
    """A matrix product, six vectors by one pack at a time, held in registers."""
    panel, tile, chosen = buffers.panel, buffers.tile, buffers.chosen
    values, terms, width = vectors.values, vectors.terms, vectors.width
    pack = pack_lanes(panel)
    lanes = 4 * pack
    for line in range(count, count + GROUP):
        chosen[line] = chosen[0]
    run = width if width <= 2 * _RUN else _RUN
    for line in range(0, count, GROUP):
        a, b = item(index, item(chosen, line)), item(index, item(chosen, line + 1))
        c, d = item(index, item(chosen, line + 2)), item(index, item(chosen, line + 3))
        e, f = item(index, item(chosen, line + 4)), item(index, item(chosen, line + 5))
        for lane in range(0, lanes, pack):
            own, at = load(tile, TILE * lanes + lane), line * lanes + lane
            sa, sb, sc = add(own, item(terms, a)), add(own, item(terms, b)), add(own, item(terms, c))
            sd, se, sf = add(own, item(terms, d)), add(own, item(terms, e)), add(own, item(terms, f))
            # Long rows store the terms alone, and then add each run's sum to them.
            first, last = 0, width if run == width else 0
            while True:
                for feature in range(first, last):
                    x = load(panel, lane * width + feature * pack)
                    sa = fma(x, item(values, a * width + feature), sa)
                    sb = fma(x, item(values, b * width + feature), sb)
                    sc = fma(x, item(values, c * width + feature), sc)
                    sd = fma(x, item(values, d * width + feature), sd)
                    se = fma(x, item(values, e * width + feature), se)
                    sf = fma(x, item(values, f * width + feature), sf)
                if run < width and last > 0:
                    sa, sb = add(sa, load(tile, at)), add(sb, load(tile, at + lanes))
                    sc, sd = add(sc, load(tile, at + 2 * lanes)), add(sd, load(tile, at + 3 * lanes))
                    se, sf = add(se, load(tile, at + 4 * lanes)), add(sf, load(tile, at + 5 * lanes))
                store(tile, at, sa)
                store(tile, at + lanes, sb)
                store(tile, at + 2 * lanes, sc)
                store(tile, at + 3 * lanes, sd)
                store(tile, at + 4 * lanes, se)
                store(tile, at + 5 * lanes, sf)
                if last == width:
                    break
                first, last = last, min(last + run, width)
                sa = sb = sc = sd = se = sf = filled(sa, 0.0)


@subroutine
def _dense_differences(vectors: Packed, job: TileJob, count: int, buffers: Buffers) -> None:
    """-½‖x - z‖² the slow way, for rows so far out that x·z - ½‖x‖² - ½‖z‖² would cancel to noise."""
    panel, width = buffers.panel, vectors.width
    pack = pack_lanes(panel)
    for at in range(4 * count):
        vector = job.vectors[buffers.chosen[at // 4]]
        start = vector * width
        squares = filled(load(panel, 0), 0.0)
        for feature in range(width):
            step = sub(load(panel, (at % 4 * width + feature) * pack), item(vectors.values, start + feature))
            step = mul(step, item(job.stretch, feature))
            squares = fma(step, step, squares)
        terms = add(load(buffers.tile, (4 * TILE + at % 4) * pack), vectors.terms[vector])
        store(buffers.tile, at * pack, fma(squares, -0.5, terms))


@subroutine
def _sparse_differences(vectors: Packed, job: TileJob, count: int, n_lines: int, buffers: Buffers) -> None:
    """The same, over the features that some row of the panel has. The vector's other features count in full."""
    panel, point = buffers.panel, buffers.point
    lanes = 4 * pack_lanes(panel)
    for line in range(count):
        vector, others = job.vectors[buffers.chosen[line]], 0.0
        for at in range(n_lines):
            point[at] = 0.0
        for at in range(vectors.indptr[vector], vectors.indptr[vector + 1]):
            feature, value = vectors.indices[at], vectors.values[at]
            point[buffers.slots[feature] // lanes] = value
            if buffers.slots[feature] == 0:
                others += (value * job.stretch[feature]) * (value * job.stretch[feature])
        squares = filled(load_wide(panel, 0), others)
        for at in range(1, n_lines):
            step = sub(load_wide(panel, at * lanes), item(point, at))
            step = mul(step, item(job.stretch, item(buffers.features, at)))
            squares = fma(step, step, squares)
        terms = add(load_wide(buffers.tile, TILE * lanes), vectors.terms[vector])
        store(buffers.tile, line * lanes, fma(squares, -0.5, terms))


@subroutine
def activate(job: TileJob, tile: np.ndarray, count: int) -> None:
    pack = pack_lanes(tile)
    size = 4 * pack * count
    if job.activation == GAUSSIAN:
        for at in range(0, size, 2 * pack):
            first, second = load(tile, at), load(tile, at + pack)
            store(tile, at, exp2(within_floor(first, job.floor)))
            store(tile, at + pack, exp2(within_floor(second, job.floor)))
    elif job.activation == TANH:
        for at in range(0, size, pack):
            growth = exp2(smaller(larger(mul(load(tile, at), 2 / np.log(2.0)), -60.0), 60.0))
            store(tile, at, div(sub(growth, 1.0), add(growth, 1.0)))
    else:
        for at in range(0, size, pack):
            base = load(tile, at)
            power = filled(base, 1.0)
            for _ in range(job.degree):
                power = mul(power, base)
            store(tile, at, power)


@subroutine
def activate_tile(vectors: Packed, job: TileJob, count: int, buffers: Buffers) -> None:
    """Also for `UNION`, which needs the terms again: x·z - ½‖x‖² - ½‖z‖² becomes x·z / (‖x‖² + ‖z‖² - x·z)."""
    if job.activation != UNION:
        activate(job, buffers.tile, count)
        return
    tile, pack, least = buffers.tile, pack_lanes(buffers.tile), 2.0**job.floor
    for line in range(count):
        term = item(vectors.terms, item(job.vectors, item(buffers.chosen, line)))
        for lane in range(0, 4 * pack, pack):
            at = 4 * pack * line + lane
            entry, halves = load(tile, at), mul(add(load(tile, 4 * pack * TILE + lane), term), -1.0)
            store(tile, at, div(add(halves, entry), larger(sub(halves, entry), least)))


@subroutine
def consume(job: TileJob, number: int, count: int, buffers: Buffers) -> None:
    """Store the tile in the Gram matrix, or multiply it into the sums."""
    tile, chosen, sums = buffers.tile, buffers.chosen, job.sums
    pack = pack_lanes(tile)
    lanes = 4 * pack
    base = number * (job.n_outputs + 1) * lanes
    if job.n_outputs == 0:
        for line in range(count):
            at = item(chosen, line) * job.gram.shape[1] + number * lanes
            store(job.gram, at, load_wide(tile, line * lanes))
        return
    for lane in range(0, lanes, 2 * pack):
        sum0 = sum1 = size0 = size1 = filled(load(tile, 0), 0.0)
        for line in range(count):
            weight = item(job.coefficients, item(chosen, line))
            term0 = mul(load(tile, line * lanes + lane), weight)
            term1 = mul(load(tile, line * lanes + lane + pack), weight)
            sum0, size0 = add(sum0, term0), add(size0, absolute(term0))
            sum1, size1 = add(sum1, term1), add(size1, absolute(term1))
        accumulate(sums, base + job.n_outputs * lanes + lane, size0, 1.0)
        accumulate(sums, base + job.n_outputs * lanes + lane + pack, size1, 1.0)
        if job.n_outputs == 1:
            accumulate(sums, base + lane, sum0, 1.0)
            accumulate(sums, base + lane + pack, sum1, 1.0)
    if job.n_outputs > 1:
        for line in range(count):
            values = load_wide(tile, line * lanes)
            for at in range(job.starts[chosen[line]], job.starts[chosen[line] + 1]):
                accumulate(sums, base + item(job.outputs, at) * lanes, values, item(job.weights, at))


@subroutine
def separation(box: np.ndarray, boxes: np.ndarray, number: int) -> float:
    """The least squared distance between a point in `box` and one in boxes[number]."""
    width = len(box) // 2
    squares = filled(load(box, 0), 0.0)
    for at in range(0, width, pack_lanes(box)):
        above = sub(load(boxes, 2 * number * width + at), load(box, width + at))
        below = sub(load(box, at), load(boxes, (2 * number + 1) * width + at))
        gap = larger(larger(above, below), 0.0)
        squares = fma(gap, gap, squares)
    return total(squares)


@subroutine
def _choose(job: TileJob, position: int, buffers: Buffers) -> tuple[int, int]:
    """Fill `chosen` with the next vectors that cannot be skipped. Returns how many, and where to go on."""
    count, n_vectors = 0, len(job.vectors)
    while position < n_vectors and count < TILE:
        if len(job.boxes):
            first = position // COARSE * (COARSE // GROUP + 1)
            if position % COARSE == 0 and separation(buffers.box, job.boxes, first) > job.reach:
                position += COARSE
                continue
            if separation(buffers.box, job.boxes, first + 1 + position % COARSE // GROUP) > job.reach:
                position += GROUP
                continue
        for vector in range(position, min(position + GROUP, n_vectors)):
            buffers.chosen[count] = vector
            count += 1
        position += GROUP
    return count, position


@subroutine
def _enclose_panel(rows: Packed, buffers: Buffers) -> None:
    panel, box = buffers.panel, buffers.box
    pack = pack_lanes(panel)
    for feature in range(rows.width):
        at, step = feature * pack, rows.width * pack
        if rows.layout == SPARSE:
            at, step = buffers.slots[feature], pack
        low = high = load(panel, at)
        for part in range(1, 4):
            low, high = (
                smaller(low, load(panel, at + part * step)),
                larger(high, load(panel, at + part * step)),
            )
        box[feature], box[len(box) // 2 + feature] = smallest(low), largest(high)


@compiled
def run_panels(rows: Packed, vectors: Packed, job: TileJob, buffers: Buffers, most: int) -> int:
    """Claim and finish up to `most` panels. Returns the number of kernel values made."""
    lanes = 4 * pack_lanes(buffers.panel)
    made = 0
    for _ in range(most):
        number = claim(job.counter)
        first, last = number * lanes, min((number + 1) * lanes, len(job.rows))
        if first >= last:
            break
        n_lines = fill_panel(rows, job.rows, first, buffers)
        if len(job.boxes):
            _enclose_panel(rows, buffers)
        position = np.int64(0)
        while position < len(job.vectors):
            count, position = _choose(job, position, buffers)
            if len(job.stretch) and rows.layout == SPARSE:
                _sparse_differences(vectors, job, count, n_lines, buffers)
            elif len(job.stretch):
                _dense_differences(vectors, job, count, buffers)
            elif rows.layout == SPARSE:
                _sparse_dots(vectors, job.vectors, count, buffers)
            else:
                _dense_dots(vectors, job.vectors, count, buffers)
            activate_tile(vectors, job, count, buffers)
            consume(job, number, count, buffers)
            made += count * (last - first)
        if rows.layout == SPARSE:
            clear_slots(rows, job.rows, first, last, buffers.slots)
    return made
