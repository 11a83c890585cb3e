"""How many rows each class has."""

from collections import Counter
from collections.abc import Iterable

import numpy as np

from streamsvm.rows.source import MAX_CLASSES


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
