"""The features of one encoding of a table, as another encoding would have made them."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy import sparse

from streamsvm.model.table import UNKNOWN, ListValues, TableColumn, TableEncoding
from streamsvm.rows.block import Block, as_block, csr, dense, is_sparse, narrowed, side_by_side, stack
from streamsvm.rows.scaling import fits_float32
from streamsvm.rows.source import RowSource, spans
from streamsvm.rows.view import View

_PIECE_VALUES = 1 << 16
_NO_LIMITS = -np.inf, np.inf, -np.inf, 0.0, np.inf, 0.0


def recoded(source: RowSource, table: TableEncoding, target: TableEncoding) -> RowSource:
    """A view of rows that are encoded by `table`, with the features of `target`."""
    if _are_alike(table, target):
        return source
    view = View(source, transform=(_ListRecoding if target.has_lists else _Recoding)(table, target))
    size = view.read(0, 0).dtype.itemsize
    view.row_bytes = float(target.stored_entries * (size + 4) + 4 if view.is_sparse else view.n_features * size)
    if target.has_lists:  # these rows' lists may be denser than those that set the encoding
        view.row_bytes = max(view.row_bytes, source.row_bytes)
    return view


def without_limits(table: TableEncoding) -> TableEncoding:
    columns = (replace(column, low=None, high=None, far_below=(), far_above=()) for column in table.columns)
    return replace(table, columns=tuple(columns))


def _are_alike(first: TableEncoding, second: TableEncoding) -> bool:
    """A fill that is not marked cannot be found among the features, and so makes no difference."""
    ours, theirs = (
        [one if one.marks_missing else replace(one, fill=0.0, fills=()) for one in t.columns] for t in (first, second)
    )
    return ours == theirs


def list_values(block: Block, column: TableColumn, start: int) -> ListValues:
    """The lists behind the column's features, which begin at `start`."""
    rows, is_missing = block[:, start : (stop := start + column.length)], np.zeros(block.shape[0], bool)
    if column.marks_missing:
        is_missing = dense(block[:, stop : stop + 1])[:, 0] > 0
    return ListValues(rows[np.flatnonzero(~is_missing)] if is_missing.any() else rows, is_missing)


class ColumnValues:
    """Reads the values behind the features of columns of numbers, dates and times."""

    def __init__(self, table: TableEncoding, columns: Sequence[TableColumn]) -> None:
        own = {column.name: (column, start) for column, start in zip(table.columns, table.starts, strict=False)}
        found = [own[column.name] for column in columns]
        self.firsts = np.array([start for _, start in found], np.int64)
        self.origins = np.array([column.origin for column, _ in found])
        self.marked = np.flatnonzero([column.marks_missing for column, _ in found])
        self.marks = (self.firsts + np.array([column.entries - 1 for column, _ in found], np.int64))[self.marked]
        self._read = np.r_[self.firsts, self.marks]
        self._places = np.full(table.starts[-1], UNKNOWN, np.int32)
        self._places[self._read] = np.arange(len(self._read))

    def __call__(self, block: Block) -> np.ndarray:
        """[row, column], with NaN where a value is missing."""
        read = _moved(block, self._places, len(self._read)).toarray() if is_sparse(block) else block[:, self._read]
        values = np.add(read[:, : len(self.firsts)], self.origins, dtype=np.float64)
        values[:, self.marked] = np.where(read[:, len(self.firsts) :] > 0, np.nan, values[:, self.marked])
        return values


class NumberFeatures:
    """Computes the features of all the columns that have neither categories nor lists, at once."""

    def __init__(self, table: TableEncoding) -> None:
        self.columns = [column for column in table.columns if column.kind not in ("category", "list")]
        self.placed, self.fills = ColumnValues(table, self.columns), np.array([column.fill for column in self.columns])
        self.limits = np.array(list(map(_limits, self.columns))).reshape(-1, len(_NO_LIMITS)).T
        self.cyclic = np.flatnonzero([bool(column.cycles) for column in self.columns])

    def __call__(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The places of the features, and their [row, feature] values. The gaps in `values` are filled in place."""
        is_missing, placed = np.isnan(values), self.placed
        np.copyto(values, self.fills, where=is_missing)
        places = [placed.firsts, placed.marks]
        features = [_held(values, *self.limits) - placed.origins, is_missing[:, placed.marked]]
        for number in self.cyclic:
            n_waves = 2 * len(self.columns[number].cycles)
            places.append(placed.firsts[number] + 1 + np.arange(n_waves))
            features += list(self.columns[number].features(values[:, number]))[1 : 1 + n_waves]
        return np.concatenate(places), np.column_stack(features)


class _Recoding:
    """Categories are copied to their new places. The other features are computed again, for all columns at once."""

    def __init__(self, table: TableEncoding, target: TableEncoding) -> None:
        self.width, self.entries, self.is_sparse = target.starts[-1], target.entries, target.is_sparse
        own = {column.name: (column, start) for column, start in zip(table.columns, table.starts, strict=False)}
        self.places = np.full(table.starts[-1], UNKNOWN, np.int32)  # the new feature of each old category
        for wanted, place in zip(target.columns, target.starts, strict=False):
            column, start = _matching(own, wanted)
            codes = np.fromiter(map(wanted.code_of, column.categories), np.int32)
            self.places[start : start + len(codes)] = np.where(codes == UNKNOWN, UNKNOWN, place + codes)
        self.copies = _moved(sparse.eye_array(table.starts[-1], dtype=np.float32), self.places, self.width)
        self.numbers = numbers = NumberFeatures(target)
        self.old, new = ColumnValues(table, numbers.columns), numbers.placed
        constants = np.r_[numbers.fills[self.old.marked], numbers.limits.ravel()]
        is_computed = len(numbers.cyclic) or self.old.origins.any() or new.origins.any()
        self.fits_float32 = not is_computed and bool(fits_float32(constants).all())
        self.bounds = None  # of each feature, if only the limits differ
        if not self.is_sparse and _are_alike(without_limits(table), without_limits(target)):
            self.bounds = np.repeat(np.c_[list(_NO_LIMITS)], self.width, axis=1)
            self.bounds[:, new.firsts] = numbers.limits - new.origins

    def __call__(self, block: Block, _: object = None) -> Block:
        dtype = block.dtype if self.fits_float32 else np.dtype(np.float64)
        if self.bounds is not None:
            return _held(dense(block), *self.bounds.astype(dtype))
        step = 1 + _PIECE_VALUES // (self.entries if self.is_sparse else self.width)
        pieces = list(spans(block.shape[0], step)) or [(0, 0)]
        if self.is_sparse:
            return stack([self._sparse(block[start:stop]).astype(dtype, copy=False) for start, stop in pieces])
        rows = np.empty((block.shape[0], self.width), dtype)
        for start, stop in pieces:
            places, computed = self.numbers(self.old(piece := block[start:stop]))
            rows[start:stop] = dense(piece @ self.copies)
            rows[start:stop, places] = computed
        return rows

    def _sparse(self, block: Block) -> Block:
        places, computed = self.numbers(self.old(block))
        entries = sparse.csr_array(computed)
        placed = csr(entries.data, places[entries.indices], entries.indptr, self.width)
        return as_block(_moved(block, self.places, self.width) + placed.sorted_indices())


class _ListRecoding:
    """Lists are copied, with their new fills. The other columns are recoded as a table of their own."""

    def __init__(self, table: TableEncoding, target: TableEncoding) -> None:
        own = {column.name: (column, start) for column, start in zip(table.columns, table.starts, strict=False)}
        found = {wanted.name: _matching(own, wanted) for wanted in target.columns}
        self.runs, self.is_sparse = [run for _, run in target.runs()], target.is_sparse
        self.lists = {name: placed for name, placed in found.items() if placed[0].length}
        others = [placed for placed in found.values() if not placed[0].length]
        self.read = np.array([start + at for column, start in others for at in range(column.n_features)], np.int64)
        self.places = np.full(table.starts[-1], UNKNOWN, np.int32)
        self.places[self.read] = np.arange(len(self.read))
        wanted = TableEncoding(tuple(column for column in target.columns if not column.length))
        self.others = _Recoding(TableEncoding(tuple(column for column, _ in others)), wanted) if others else None
        fills = [
            fill for one in target.columns if one.length and found[one.name][0].marks_missing for fill in one.fills
        ]
        self.least_dtype = narrowed(np.array(fills)).dtype  # so that blocks with and without gaps agree

    def __call__(self, block: Block, _: object = None) -> Block:
        rest = _moved(block, self.places, len(self.read)) if is_sparse(block) else block[:, self.read]
        rest, parts, start = rest if self.others is None else self.others(rest), list[Block](), 0
        for run in self.runs:
            if (column := run.columns[0]).length:
                parts += column.list_features(list_values(block, *self.lists[column.name]))
            else:
                parts.append(rest[:, start : (start := start + run.starts[-1])])
        rows = side_by_side(parts, self.is_sparse)
        return rows.astype(np.promote_types(rows.dtype, self.least_dtype), copy=False)


def _moved(block: Block, places: np.ndarray, width: int) -> sparse.csr_array:
    """Each feature at its place, or dropped if it has none. SciPy's indexing would take time for every category."""
    rows = sparse.csr_array(block)
    is_kept = (moved := places[rows.indices]) != UNKNOWN
    return csr(rows.data[is_kept], moved[is_kept], np.r_[0, np.cumsum(is_kept)][rows.indptr], width).sorted_indices()


def _limits(column: TableColumn) -> list[float]:
    own = column.low, column.high, *(column.far_below or (None, None)), *(column.far_above or (None, None))
    return [none if one is None else one for one, none in zip(own, _NO_LIMITS, strict=True)]


def _held(values: np.ndarray, *limits: np.ndarray) -> np.ndarray:
    low, high, low_fence, low_stand_in, high_fence, high_stand_in = limits
    held = np.clip(values, low, high)
    if np.isfinite(low_fence).any():
        np.copyto(held, low_stand_in, where=values < low_fence)
    if np.isfinite(high_fence).any():
        np.copyto(held, high_stand_in, where=values > high_fence)
    return held


def _matching(own: dict[str, tuple[TableColumn, int]], wanted: TableColumn) -> tuple[TableColumn, int]:
    if wanted.name not in own:
        raise ValueError(f"the model needs the column {wanted.name!r}, which the dataset lacks")
    column, start = own[wanted.name]
    if column.kind != wanted.kind:
        raise ValueError(
            f"the column {wanted.name!r} is a {column.kind} in the dataset and a {wanted.kind} in the model; "
            "convert the table with like= (--like)"
        )
    if column.length != wanted.length:
        raise ValueError(
            f"the column {wanted.name!r} has lists of {column.length:,} numbers in the dataset, "
            f"and of {wanted.length:,} in the model"
        )
    return column, start
