"""Which rows are near each other, so that a narrow Gaussian kernel can skip the tiles that are not."""

import numpy as np

from streamsvm.compiling.jit import compiled, subroutine
from streamsvm.kernels.cpu.simd import PACK_BYTES, larger, load, pack_lanes, smaller, store
from streamsvm.kernels.cpu.tiles import COARSE, GROUP, SPARSE, Packed, expand, separation

MAX_WIDTH = 256  # beyond this, boxes cost much and separate little
RUN, _RUNS_A_BOX = 32, 32  # a search finds whole runs of rows, under boxes of so many runs
_CELL = 8
_SAMPLE = 48
_GAP = 4.5  # packed rows that are so far apart have a kernel value under 0.001
_BINS = 256  # of that width, for each feature


def box_width(rows: Packed) -> int:
    pack = PACK_BYTES // rows.values.itemsize
    return -(-rows.width // pack) * pack


def bounding_boxes(rows: Packed, index: np.ndarray, group: int = GROUP, coarse: int = COARSE) -> np.ndarray:
    """Flat (low, high) corners: for each `coarse` rows their box, then the boxes of their groups."""
    width, dtype = box_width(rows), rows.values.dtype
    boxes = np.zeros(-(-len(index) // coarse) * (coarse // group + 1) * 2 * width, dtype)
    _enclose(rows, index, group, coarse, boxes, np.zeros(group * width, dtype))
    return boxes


class BoxTree:
    """Two levels of boxes around some rows, in which to search for those near others."""

    def __init__(self, rows: Packed, index: np.ndarray) -> None:
        self.n_rows, self.boxes = len(index), bounding_boxes(rows, index, RUN, RUN * _RUNS_A_BOX)

    def within(self, reach: float, others: Packed, index: np.ndarray) -> np.ndarray:
        """Increasing positions, which include all rows within that squared distance of any of the indexed others."""
        is_near, size = np.zeros(-(-self.n_rows // RUN), np.bool_), 2 * box_width(others)
        _mark_near(self.boxes, bounding_boxes(others, index), size, -(-len(index) // GROUP), reach, is_near)
        found = (RUN * np.flatnonzero(is_near)[:, None] + np.arange(RUN)).ravel()
        return found[: np.searchsorted(found, self.n_rows)]


def spatial_order(rows: Packed) -> np.ndarray:
    """An order in which consecutive rows are close: the leaves of a k-d tree, left to right."""
    order = np.arange(len(rows.terms))
    pending = np.empty((len(order) // _CELL + 2, 2), np.int64)
    _split_cells(rows, order, pending, np.empty((2, rows.width)), np.zeros(rows.width, rows.values.dtype))
    return order


def separated_groups(rows: Packed) -> np.ndarray:
    """A number for each row. Two rows have the same unless a wide gap in the values of some feature lies between them.

    One-hot features make such gaps, and the k-d tree, which sees only samples, misses those of rare values.
    """
    is_used, point = np.zeros((rows.width, _BINS), np.bool_), np.zeros(rows.width, rows.values.dtype)
    _mark_bins(rows, is_used, point)
    codes = np.cumsum(~is_used, axis=1) * np.random.default_rng(0).integers(2**40, size=(rows.width, 1))
    groups = np.zeros(len(rows.terms), np.int64)
    _add_codes(rows, codes, point, groups)
    return groups


@subroutine
def _bin(value: float) -> int:
    return int(min(max(value / _GAP + _BINS / 2, 0), _BINS - 1))


@compiled
def _mark_bins(rows: Packed, is_used: np.ndarray, point: np.ndarray) -> None:
    for row in range(len(rows.terms)):
        expand(rows, row, point)
        for feature in range(rows.width):
            is_used[feature, _bin(point[feature])] = True


@compiled
def _add_codes(rows: Packed, codes: np.ndarray, point: np.ndarray, groups: np.ndarray) -> None:
    for row in range(len(rows.terms)):
        expand(rows, row, point)
        for feature in range(rows.width):
            groups[row] += codes[feature, _bin(point[feature])]


@subroutine
def _coordinate(rows: Packed, row: int, feature: int) -> float:
    if rows.layout != SPARSE:
        return rows.values[row * rows.width + feature]
    for at in range(rows.indptr[row], rows.indptr[row + 1]):
        if rows.indices[at] == feature:
            return rows.values[at]
    return 0.0


@subroutine
def _widen(boxes: np.ndarray, box: int, corners: np.ndarray, low: int, high: int, width: int, is_first: bool) -> None:
    """Make the box that starts at `box` enclose two corners, which start at `low` and `high`."""
    for at in range(0, width, pack_lanes(boxes)):
        lows, highs = load(corners, low + at), load(corners, high + at)
        if not is_first:
            lows, highs = smaller(lows, load(boxes, box + at)), larger(highs, load(boxes, box + width + at))
        store(boxes, box + at, lows)
        store(boxes, box + width + at, highs)


@compiled
def _enclose(rows: Packed, index: np.ndarray, group: int, size: int, boxes: np.ndarray, points: np.ndarray) -> None:
    """A group's rows are all written out before any is read, since a wide read waits for the narrow writes."""
    width = len(points) // group
    for start in range(0, len(index), group):
        count, coarse = min(group, len(index) - start), 2 * width * (start // size) * (size // group + 1)
        box = coarse + 2 * width * (1 + start % size // group)
        for own in range(count):
            expand(rows, index[start + own], points[own * width :])
        for own in range(count):
            _widen(boxes, box, points, own * width, own * width, width, own == 0)
        _widen(boxes, coarse, boxes, box, box + width, width, start % size == 0)


@compiled
def _mark_near(
    tree: np.ndarray, boxes: np.ndarray, size: int, n_groups: int, reach: float, is_near: np.ndarray
) -> None:
    """Each coarse box of the others meets the tree's upper boxes, then their runs; those meet the others' groups."""
    groups_a_box = COARSE // GROUP
    for coarse in range(-(-n_groups // groups_a_box)):
        first = coarse * (groups_a_box + 1)
        box = boxes[first * size : (first + 1) * size]
        for upper in range(-(-len(is_near) // _RUNS_A_BOX)):
            if separation(box, tree, upper * (_RUNS_A_BOX + 1)) > reach:
                continue
            for run in range(upper * _RUNS_A_BOX, min((upper + 1) * _RUNS_A_BOX, len(is_near))):
                number = run + upper + 1
                if is_near[run] or separation(box, tree, number) > reach:
                    continue
                own = tree[number * size : (number + 1) * size]
                for group in range(min(groups_a_box, n_groups - coarse * groups_a_box)):
                    if not separation(own, boxes, first + 1 + group) > reach:
                        is_near[run] = True
                        break


@subroutine
def _widest_feature(rows: Packed, cell: np.ndarray, corners: np.ndarray, point: np.ndarray) -> tuple[int, float]:
    """The feature to cut a cell along, and where, judged on a sample."""
    size = min(len(cell), _SAMPLE)
    for draw in range(size):
        expand(rows, cell[draw * len(cell) // size], point)
        for feature in range(rows.width):
            value = point[feature]
            corners[0, feature] = min(value, corners[0, feature]) if draw else value
            corners[1, feature] = max(value, corners[1, feature]) if draw else value
    best = 0
    for feature in range(rows.width):
        if corners[1, feature] - corners[0, feature] > corners[1, best] - corners[0, best]:
            best = feature
    return best, (corners[0, best] + corners[1, best]) / 2


@compiled
def _split_cells(rows: Packed, order: np.ndarray, pending: np.ndarray, corners: np.ndarray, point: np.ndarray) -> None:
    pending[0, 0], pending[0, 1] = 0, len(order)
    n_pending = 1
    while n_pending:
        n_pending -= 1
        start, stop = pending[n_pending, 0], pending[n_pending, 1]
        feature, cut = _widest_feature(rows, order[start:stop], corners, point)
        middle = start
        for at in range(start, stop):
            if _coordinate(rows, order[at], feature) <= cut:
                order[at], order[middle] = order[middle], order[at]
                middle += 1
        if not start < middle < stop:  # the sample was all one point
            middle = (start + stop) // 2
        for first, last in ((start, middle), (middle, stop)):
            if last - first > _CELL:
                pending[n_pending, 0], pending[n_pending, 1] = first, last
                n_pending += 1
