"""Packing moves, scales and lays out the rows of a block as the tiles read them."""

from dataclasses import dataclass, field, replace

import numpy as np

from streamsvm.compiling.jit import compiled
from streamsvm.kernels.cpu.tiles import DENSE, SPARSE, Packed
from streamsvm.rows.block import Block, csr, dense, is_sparse, read_only_float64, widened
from streamsvm.rows.scaling import Scaling
from streamsvm.rows.source import spans

SPARSE_BELOW = 0.35  # the density at which the two tiles are equally fast
_DIRECT_WIDTH = 1 << 16  # wider sparse rows are renumbered to the features that occur
_SAMPLE = 63  # rows that choose the centre and the layout, which decide the speed and never the answer
_CHUNK = 1 << 15  # values converted at a time
_NO_INDICES, _NO_INDPTR = np.zeros(0, np.int32), np.zeros(0, np.int64)


@dataclass(frozen=True, eq=False)
class RowPacking:
    """Tiles see (x - centre) × scale. The rows as the kernel defines them are that plus `shift`.

    Each array has an entry for each of the packing's columns, and a last one for any feature that it lacks.
    """

    layout: int
    columns: np.ndarray | None  # the features kept, if renumbered
    centre: np.ndarray
    scale: np.ndarray
    shift: np.ndarray
    is_distance: bool  # whether the kernel depends on differences of rows, and not on their dot products
    constant: float  # added to every dot product
    stretch: np.ndarray = field(default_factory=lambda: np.zeros(0))  # see `for_differences`

    @property
    def width(self) -> int:
        return len(self.centre) - 1

    def for_differences(self) -> "RowPacking":
        """A packing that rounds nothing, so that the difference of two packed rows is as exact as that of raw rows.

        Rows are not moved, and are scaled by powers of two. The rest of each scale, a stretch between 1 and 2,
        is applied to the difference.
        """
        fractions, exponents = np.frexp(self.scale[:-1])
        scale = np.append(np.ldexp(0.5 * (fractions != 0), exponents), self.scale[-1])
        return replace(self, centre=np.zeros_like(scale), scale=scale, stretch=2 * fractions)

    def pack(self, block: Block, dtype: np.dtype) -> tuple[Packed, np.ndarray]:
        """The rows ready for tiles, and their squared norms once packed."""
        n_rows = block.shape[0]
        # A row's extra is its product with the shift or, for a distance, its squared norm in the features left out.
        norms, extras = np.empty(n_rows), np.zeros(n_rows)
        if self.layout == SPARSE:
            values, indices, indptr = self._sparse_values(block, dtype, norms, extras)
        else:
            values, indices, indptr = self._dense_values(block, dtype, norms, extras), _NO_INDICES, _NO_INDPTR
        if self.is_distance:
            terms = -0.5 * (extras if len(self.stretch) else norms)
        else:
            terms = extras + (self.shift @ self.shift + self.constant) / 2
        return Packed(self.layout, self.width, values, indices, indptr, terms.astype(dtype)), norms

    def _dense_values(self, block: Block, dtype: np.dtype, norms: np.ndarray, extras: np.ndarray) -> np.ndarray:
        width, given = self.width, block.shape[1]
        values = np.empty((block.shape[0], width), dtype)
        for start, stop in spans(block.shape[0], max(1, _CHUNK // width)):
            rows, own = block[start:stop], slice(start, stop)
            inside = read_only_float64(dense(widened(rows, width) if given <= width else rows[:, :width]))
            _move_rows(inside, self.centre, self.scale, self.shift, (values[own], norms[own], extras[own]))
            if self.is_distance and given > width:
                unseen = rows[:, width:].astype(np.float64) * self.scale[-1]
                extras[own] = (unseen * unseen).sum(axis=1)
                norms[own] += extras[own]
        return values.reshape(-1)

    def _sparse_values(
        self, block: Block, dtype: np.dtype, norms: np.ndarray, extras: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        n_rows, centred = block.shape[0], np.flatnonzero(self.centre)
        stored = block.nnz if is_sparse(block) else np.count_nonzero(block)
        most = min(stored + n_rows * len(centred), n_rows * self.width)  # pages never written cost nothing
        values, indices, indptr = np.empty(most, dtype), np.empty(most, np.int32), np.zeros(n_rows + 1, np.int64)
        per_row = (stored / max(n_rows, 1) if is_sparse(block) else block.shape[1]) + len(centred)
        for start, stop in spans(n_rows, 1 + int(2 * _CHUNK / (per_row + 1))):
            data, features, starts = _entries(block, start, stop)
            if self.columns is not None:
                found = np.searchsorted(self.columns, features).clip(max=self.width - 1)
                features = np.where(self.columns[found] == features, found, self.width).astype(np.int32)
            capacity = len(data) + (stop - start) * len(centred) + 1
            moved, kept = np.empty(capacity), np.empty(capacity, np.int32)
            outputs = (moved, kept, indptr[start : stop + 1], norms[start:stop], extras[start:stop])
            moves = (self.centre, self.scale, self.shift)
            size = _move_entries(data, features, starts, centred, moves, self.is_distance, outputs)
            own = slice(indptr[start], indptr[stop])
            values[own], indices[own] = moved[:size], kept[:size]
        return values[: indptr[-1]], indices[: indptr[-1]], indptr


@np.errstate(over="ignore")  # rows too large for float64 are refused once they are packed
def choose_packing(block: Block, scale: np.ndarray, scaling: Scaling | None, constant: float | None) -> RowPacking:
    """The packing that suits these rows, however they are stored.

    `scale` is the kernel's own: one number, or one per feature. A `constant` of None means a kernel of a distance.
    """
    is_distance = constant is None
    n_rows, width = block.shape
    sample = block[np.linspace(0, n_rows - 1, min(n_rows, _SAMPLE)).astype(np.int64)]
    columns = None
    if scaling is not None or scale.ndim:
        width = len(scale if scaling is None else scaling.factor)
    elif is_sparse(block) and width > _DIRECT_WIDTH:
        columns = np.union1d(block.indices, [0])
        width = len(columns)
        sample = csr(sample.data, np.searchsorted(columns, sample.indices), sample.indptr, width)
    width = max(width, 1)
    scales, offset = np.zeros(width + 1), np.zeros(width + 1)
    scales[: width + (scale.ndim == 0 and scaling is None)] = scale
    if scaling is not None:
        offset[:-1] = scaling.offset * scales[:-1]
        scales[:-1] *= scaling.factor

    # Distances do not change under translation, but cancellation does. The median is the centre that keeps
    # sparse columns sparse. Dot products may move only as far as scaling moves them.
    centre = np.zeros(width + 1)
    sample = sample[:, :width] if sample.shape[1] > width else sample
    counts = np.bincount(sample.indices, minlength=1) if is_sparse(sample) else (sample != 0).sum(axis=0)
    common = np.flatnonzero(2 * counts > sample.shape[0])
    values = dense(sample[:, common])
    if is_distance and len(common):
        centre[common] = np.sort(values, axis=0)[len(values) // 2]
    elif scaling is not None:
        centre[common] = scaling.centre[common]
    shift = np.where(is_distance | (centre != 0), 0.0, offset)
    nonzeros = counts.sum() - counts[common].sum() + np.count_nonzero(values != centre[common])

    layout = SPARSE if columns is not None or nonzeros < SPARSE_BELOW * width * sample.shape[0] else DENSE
    return RowPacking(layout, columns, centre, scales, shift, is_distance, constant or 0.0)


def _entries(block: Block, start: int, stop: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Some rows as CSR parts, always of the same types, so that their reader compiles once."""
    if is_sparse(block):
        first, last = block.indptr[start], block.indptr[stop]
        starts = block.indptr[start : stop + 1].astype(np.int64) - first
        return block.data[first:last].astype(np.float64), block.indices[first:last].astype(np.int32), starts
    rows = read_only_float64(block[start:stop])
    data, features = np.empty(rows.size + 1), np.empty(rows.size + 1, np.int32)
    starts = np.zeros(len(rows) + 1, np.int64)
    _compress(rows, data, features, starts)
    return data[: starts[-1]], features[: starts[-1]], starts


@compiled
def _move_rows(
    rows: np.ndarray, centre: np.ndarray, scale: np.ndarray, shift: np.ndarray, outputs: tuple[np.ndarray, ...]
) -> None:
    moved, norms, extras = outputs
    for row in range(rows.shape[0]):
        norm = extra = 0.0
        for feature in range(rows.shape[1]):
            value = (rows[row, feature] - centre[feature]) * scale[feature]
            moved[row, feature] = value
            norm += value * value
            extra += value * shift[feature]
        norms[row], extras[row] = norm, extra


@compiled
def _compress(rows: np.ndarray, data: np.ndarray, features: np.ndarray, starts: np.ndarray) -> None:
    size = np.uint64(0)
    for row in range(rows.shape[0]):
        for feature in range(rows.shape[1]):
            data[size], features[size] = rows[row, feature], feature
            size += np.uint64(rows[row, feature] != 0)
        starts[row + 1] = size


@compiled
def _move_entries(
    data: np.ndarray,
    features: np.ndarray,
    starts: np.ndarray,
    centred: np.ndarray,
    moves: tuple[np.ndarray, np.ndarray, np.ndarray],
    is_distance: bool,
    outputs: tuple[np.ndarray, ...],
) -> int:
    """Merge each row with the centre's nonzeros. Features that the packing lacks count in the norm only."""
    (centre, scale, shift), (moved, kept, indptr, norms, extras) = moves, outputs
    width, size = len(centre) - 1, 0
    for row in range(len(starts) - 1):
        at, stop, other = starts[row], starts[row + 1], 0
        norm = extra = 0.0
        while at < stop or other < len(centred):
            feature = min(features[at], width) if at < stop else width + 1
            value = 0.0
            if at == stop or (other < len(centred) and centred[other] < feature < width):
                feature = centred[other]
            else:
                value = data[at]
                at += 1
            other += other < len(centred) and centred[other] == feature
            value = (value - centre[feature]) * scale[feature]
            norm += value * value
            extra += value * (value if is_distance and feature == width else shift[feature])
            moved[size], kept[size] = value, feature
            size += value != 0 and feature < width
        indptr[row + 1], norms[row], extras[row] = indptr[0] + size, norm, extra
    return size
