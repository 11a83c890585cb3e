"""Choose the rows of a view: by an index as NumPy takes one, or at random for a hold-out set."""

from collections import Counter
from collections.abc import Callable
from numbers import Integral, Real
from typing import Any

import numpy as np

from streamsvm.rows.mask import RowMask
from streamsvm.rows.source import MAX_PAIRED_CLASSES, spans

_STEP = 1 << 16
Index = np.ndarray | RowMask


def index_of(key: Any, n_rows: int) -> Index:
    if isinstance(key, slice):
        if (key.step or 1) < 0:
            return np.arange(*key.indices(n_rows))
        (mask := np.zeros(n_rows, bool))[key] = True
        return RowMask(mask)
    index = np.asarray(key)
    if index.dtype == bool and index.shape == (n_rows,):
        return RowMask(index)
    if index.ndim != 1 or (index.dtype.kind not in "iu" and len(index)):
        raise IndexError(f"a dataset is indexed by a slice, by positions, or by a mask of its {n_rows:,} rows")
    if len(outside := index[(index < -n_rows) | (index >= n_rows)]):
        raise IndexError(f"there are {n_rows:,} rows; asked for row {outside[0]:,}")
    return index.astype(np.int64) % max(n_rows, 1)


def held_out_mask(n_rows: int, labels: Callable[[int, int], np.ndarray | None], size: Any, seed: int) -> np.ndarray:
    """Each class gets its share to within one row. Its rows are ranked at random within each block of the file."""
    is_share = isinstance(size, Real) and not isinstance(size, Integral) and 0 < float(size) < 1
    count = round(size * n_rows) if is_share else size
    if not isinstance(count, Integral) or not 0 < int(count) < n_rows:
        raise ValueError(
            f"test_size must be a share or a number of the {n_rows:,} rows that leaves some on each side; got {size!r}"
        )
    counts, random, mask = _class_counts(n_rows, labels), np.random.default_rng(seed), np.empty(n_rows, bool)
    names = np.array(sorted(counts))
    next_ranks = np.cumsum([0, *map(counts.__getitem__, names.tolist())]) + random.integers(n_rows)
    for start, stop in spans(n_rows, _STEP):
        classes = np.searchsorted(names, np.asarray(labels(start, stop))) if counts else np.zeros(stop - start, int)
        order = np.lexsort((random.random(stop - start), classes))
        sizes = np.bincount(classes, minlength=len(next_ranks))
        ranks = (next_ranks - np.cumsum(sizes) + sizes).repeat(sizes) + np.arange(stop - start)
        mask[start + order] = ranks % n_rows * int(count) % n_rows < count
        next_ranks += sizes
    return mask


def _class_counts(n_rows: int, labels: Callable[[int, int], np.ndarray | None]) -> Counter:
    """Empty unless each row has one class."""
    counts: Counter = Counter()
    for span in spans(n_rows, _STEP):
        if (block := labels(*span)) is None or block.ndim > 1:
            return Counter()
        counts.update(dict(zip(*(part.tolist() for part in np.unique(block, return_counts=True)), strict=True)))
        if len(counts) > min(MAX_PAIRED_CLASSES, n_rows / 2):
            return Counter()
    return counts
