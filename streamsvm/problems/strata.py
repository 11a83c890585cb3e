"""Rows grouped by class, for folds and samples that must leave no class out."""

from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import Any

import numpy as np

from streamsvm.problems.labels import Data, Labels

_LEAST_OF_A_CLASS = 5


class Strata:
    """A row's stratum is its class, or in multi-label data its rarest label. Without classes, there is one stratum."""

    def __init__(self, data: Data) -> None:
        self.data = data
        self._label_counts = np.zeros(0)
        if data.y is not None and data.y.dtype.shape:
            self._label_counts = np.sum([labels.y.sum(axis=0) for labels in data.label_blocks()], axis=0)

    def of(self, labels: Labels) -> np.ndarray:
        if labels.y.ndim == 2:
            rarest = np.where(labels.y, self._label_counts, np.inf).argmin(axis=1)
            return np.where(labels.y.any(axis=1), rarest + 1, 0)
        return labels.y.astype(np.int64) if labels.y.dtype.kind == "i" else np.zeros(len(labels.y), np.int64)

    def blocks(self) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """The rows whose weight is above 0, and their strata, a block at a time."""
        for labels in self.data.label_blocks():
            yield labels.rows[labels.weight > 0], self.of(labels)[labels.weight > 0]

    @cached_property
    def counts(self) -> np.ndarray:
        counts = np.zeros(0, np.int64)
        for _, strata in self.blocks():
            found = np.bincount(strata, minlength=len(counts))
            counts = found + np.pad(counts, (0, len(found) - len(counts)))
        return counts

    def least_quotas(self, size: int) -> np.ndarray:
        """For each stratum, the few rows that any sample of this size must have."""
        return self.counts.clip(max=np.clip(size // np.count_nonzero(self.counts), 1, _LEAST_OF_A_CLASS))

    def proportional_quotas(self, size: int) -> np.ndarray:
        """The least quotas, with the rest of the sample shared out in proportion to the strata's sizes."""
        least = self.least_quotas(size)
        rest = self.counts - least
        return least + rest * max(size - least.sum(), 0) // max(rest.sum(), 1)

    def draw(self, size: int, quotas: np.ndarray, seed: Any, weights: Iterable[np.ndarray] | None = None) -> np.ndarray:
        """Sample rows in one pass, with at least its quota from each stratum, and return them in increasing order.

        This is the weighted reservoir sampling of Efraimidis and Spirakis (2006): each row gets an exponential key
        divided by its weight, and the smallest keys win. `weights` has an array of those weights for each of `blocks`.
        """
        random, size = np.random.default_rng(seed), max(size, int(quotas.sum()))
        block_weights, reservoir = iter(weights or ()), []
        for rows, strata in self.blocks():
            reservoir.append(np.array([random.exponential(size=len(rows)) / next(block_weights, 1.0), rows, strata]))
            if sum(part.shape[1] for part in reservoir) > 2 * size:
                reservoir = [_smallest_keys(reservoir, size, quotas)]
        return np.sort(_smallest_keys(reservoir, size, quotas)[1].astype(np.int64))


def noise(numbers: np.ndarray) -> np.ndarray:
    """A hash of each whole number, between 0 and 1."""
    keys = (numbers.astype(np.uint64) + np.uint64(1)) * np.uint64(0x9E3779B97F4A7C15)
    keys = (keys ^ (keys >> np.uint64(29))) * np.uint64(0xBF58476D1CE4E5B9)
    return (keys >> np.uint64(11)) * 2.0**-53


def _ranks_within(strata: np.ndarray, keys: np.ndarray) -> np.ndarray:
    """For each row, how many of its stratum have a smaller key."""
    order, ranks = np.lexsort((keys, strata)), np.empty(len(keys), np.int64)
    ranks[order] = np.arange(len(keys)) - np.searchsorted(strata[order], strata[order])
    return ranks


def _smallest_keys(parts: list[np.ndarray], size: int, quotas: np.ndarray) -> np.ndarray:
    """Keep the best of the [(key, row, stratum), candidate] arrays: first to fill the quotas, and then by key."""
    candidates = np.concatenate(parts, axis=1)
    keys, strata = candidates[0], candidates[2].astype(np.int64)
    if not quotas.any():
        return candidates[:, np.argpartition(keys, min(size, len(keys)) - 1)[:size]]
    return candidates[:, np.lexsort((keys, _ranks_within(strata, keys) >= quotas[strata]))[:size]]
