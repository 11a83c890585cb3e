"""Choose the rows of a view: by an index as NumPy takes one, or at random for a hold-out set."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any

import numpy as np

from streamsvm.rows.classes import class_counts
from streamsvm.rows.mask import RowMask, read_at
from streamsvm.rows.source import MAX_PAIRED_CLASSES, spans
from streamsvm.storage.datasets.groups import ONE_GROUP, Groups, rarity_ranks
from streamsvm.storage.files.column import Column, MemoryColumn
from streamsvm.storage.keys import STEP, Workspace

_STEP = 1 << 16
Index = np.ndarray | RowMask
LabelReader = Callable[[int, int], Any]  # gives None if there are no labels


@dataclass(frozen=True, eq=False)
class Side:
    """Which side of a split a view is."""

    whole: Any  # the dataset that was split
    train: RowMask
    test: RowMask
    share: float
    is_held_out: bool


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


def held_out_share(n_rows: int, size: Any) -> float:
    """`size` is a share or a number of the rows."""
    is_share = isinstance(size, Real) and not isinstance(size, Integral) and 0 < float(size) < 1
    count = round(size * n_rows) if is_share else size
    if not isinstance(count, Integral) or not 0 < int(count) < n_rows:
        raise ValueError(
            f"test_size must be a share or a number of the {n_rows:,} rows that leaves some on each side; got {size!r}"
        )
    return float(size if is_share else size / n_rows)


def held_out_mask(n_rows: int, labels: LabelReader, size: Any, seed: int, groups: Groups | None = None) -> np.ndarray:
    """Each class gets its share to within one row, or with `groups` to within one group."""
    count = round(held_out_share(n_rows, size) * n_rows)
    if groups is None:
        return _drawn(n_rows, labels, count, seed)
    is_leader = np.concatenate([groups.is_leader(*span) for span in spans(n_rows, _STEP)])
    if (n_groups := len(leaders := RowMask(is_leader))) < 2:
        raise ValueError(ONE_GROUP)

    def own_labels(start: int, stop: int) -> np.ndarray | None:
        return None if labels(0, 0) is None else read_at(labels, leaders[slice(start, stop)])

    mask, n_drawn = np.zeros(n_rows, bool), min(max(round(count * n_groups / n_rows), 1), n_groups - 1)
    mask[is_leader] = _drawn(n_groups, own_labels, n_drawn, seed)
    groups.follow(MemoryColumn(mask))
    return mask


def groups_by_class(work: Workspace, keys: Column, labels: LabelReader) -> Groups | None:
    """The groups of these keys, each led by a row of its rarest class."""
    counts, blocks = _strata_counts(len(keys), labels), (labels(*span) for span in spans(len(keys), STEP))
    return Groups.of(work, [keys], rarity_ranks(blocks, counts) if counts else ())


def _drawn(n_rows: int, labels: LabelReader, count: int, seed: int) -> np.ndarray:
    """A class's rows are ranked at random within each block of the file."""
    counts, random, mask = _strata_counts(n_rows, labels), np.random.default_rng(seed), np.empty(n_rows, bool)
    names = np.array(sorted(counts))
    next_ranks = np.cumsum([0, *map(counts.__getitem__, names.tolist())]) + random.integers(n_rows)
    for start, stop in spans(n_rows, _STEP):
        classes = np.searchsorted(names, np.asarray(labels(start, stop))) if counts else np.zeros(stop - start, int)
        order = np.lexsort((random.random(stop - start), classes))
        sizes = np.bincount(classes, minlength=len(next_ranks))
        ranks = (next_ranks - np.cumsum(sizes) + sizes).repeat(sizes) + np.arange(stop - start)
        mask[start + order] = ranks % n_rows * count % n_rows < count
        next_ranks += sizes
    return mask


def _strata_counts(n_rows: int, labels: LabelReader) -> Counter:
    """Empty unless each row has one class."""
    if (first := labels(0, 1)) is None or first.ndim > 1:
        return Counter()
    blocks = (labels(*span) for span in spans(n_rows, STEP))
    return class_counts(blocks, min(MAX_PAIRED_CLASSES, n_rows / 2)) or Counter()
