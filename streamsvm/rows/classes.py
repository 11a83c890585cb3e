"""How many rows each class has."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from streamsvm.rows.source import MAX_CLASSES

LABEL_STEP = 1 << 14
_LABEL_BYTES = 1 << 18
_TEXT_ROWS = 1024  # since the next block's labels may be much longer than the last one's


def label_step(dtype: np.dtype) -> int:
    """How many labels of this type make a block. Text takes four bytes a letter, and indicators one a label."""
    return min(_LABEL_BYTES // max(dtype.itemsize, 1), _TEXT_ROWS if dtype.kind in "USO" else LABEL_STEP) or 1


@dataclass(frozen=True, eq=False)
class Classes:
    """The sorted classes and their numbers of rows: [class], or for multi-label data [label, (without, with)]."""

    names: np.ndarray
    counts: np.ndarray

    @property
    def is_multilabel(self) -> bool:
        return self.counts.ndim == 2

    def weights(self, class_weight: Any) -> np.ndarray:
        """Each class's factor on C, in the shape of `counts`."""
        if class_weight == "balanced":
            return balanced(self.counts)
        names, chosen = self.names.tolist(), class_weight or {}
        known = set(names)
        unknown = [name for name in chosen if name not in known]
        # A fold may lack a class that has a weight, so an unknown class is a mistake only if some class has none.
        if unknown and any(name not in chosen for name in names):
            raise ValueError(f"class_weight has {unknown[0]!r}, which is not among the classes {names[:20]}")
        weights = np.array([chosen.get(name, 1.0) for name in names], dtype=np.float64)
        return np.column_stack([np.ones(len(names)), weights]) if self.is_multilabel else weights


def balanced(totals: np.ndarray) -> np.ndarray:
    """Factors that give all classes the same total. A class that has only rows of weight 0 is as good as absent."""
    mean = totals[totals > 0].mean() if totals.ndim == 1 else totals.mean(axis=1, keepdims=True)
    return mean / np.where(totals > 0, totals, 1)


def class_counts(blocks: Iterable[np.ndarray], most: float = MAX_CLASSES) -> Counter | None:
    """From blocks of labels, in order of first appearance. None as soon as there are more than `most` classes."""
    counts: Counter = Counter()
    for labels in blocks:
        names, firsts, sizes = np.unique(labels, return_index=True, return_counts=True)
        order = np.argsort(firsts)
        counts.update(dict(zip(names[order].tolist(), sizes[order].tolist(), strict=True)))
        if len(counts) > most:
            return None
    return counts
