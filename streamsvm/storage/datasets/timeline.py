"""Splits in which later rows test a model of earlier ones. Rows of one moment stay together."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from streamsvm.rows.source import spans
from streamsvm.storage.files.column import Column
from streamsvm.storage.keys import STEP, Workspace, blocks_of, joined

_SAMPLE_ROWS = 100_000  # from which the cuts are set
_TESTED_SHARE = 1 / 3  # of the groups that have rows on both sides of a cut


@dataclass(frozen=True)
class Timeline:
    work: Workspace
    times: Callable[[int, int], np.ndarray]
    n_rows: int
    groups: Column | None = None  # keys
    weights: Column | None = None  # rows of weight 0 are on no side

    def cuts(self, shares: Iterable[float]) -> np.ndarray:
        """The different moments that have about these shares of the rows before them. Some row is before each."""
        moments, counts = self._sample
        if len(moments) < 2:
            raise ValueError("all rows have the same time, so no later ones can test; leave out time= (--time)")
        before = np.cumsum(counts)[:-1] / counts.sum()
        return np.unique([moments[1 + np.abs(before - share).argmin()] for share in shares])

    def periods(self, count: int) -> Column:
        """For each row, which of up to so many periods it is in. They have about equal shares, and 0 is the latest."""
        cuts = self.cuts(np.arange(1, count) / count)
        blocks = (len(cuts) - np.searchsorted(cuts, self.times(*span), "right") for span in spans(self.n_rows, STEP))
        return self.work.collected(blocks, self.n_rows, np.int8)

    def splits(self, shares: Iterable[float], seed: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """For each cut, masks of the rows that train, before it, and of those that test, up to the next."""
        cuts, n_found = self.cuts(shares), 0
        for cut, end in zip(cuts, [*cuts[1:], np.inf], strict=True):
            is_trained, is_tested = self._marked(-np.inf, cut), self._marked(cut, end)
            if self.groups is not None:
                self._part_groups(self.groups, is_trained, is_tested, seed)
            if is_trained.any() and is_tested.any():
                n_found += 1
                yield is_trained, is_tested
        if not n_found:
            raise ValueError(
                "one group has all the earlier and later rows, and is never on both sides; leave out group= (--group)"
            )

    @cached_property
    def _sample(self) -> tuple[np.ndarray, np.ndarray]:
        """The moments of a sample, with the first and the last of all, and their numbers of rows."""
        stride, pieces, ends = 1 + self.n_rows // _SAMPLE_ROWS, [], []
        for span in spans(self.n_rows, STEP):
            if len(times := self.times(*span)[self._has_weight(span)]):
                pieces.append(times[::stride].copy())
                ends += [times.min(), times.max()]
        return np.unique(np.concatenate([*pieces, [min(ends), max(ends)] * (stride > 1)]), return_counts=True)

    def _has_weight(self, span: tuple[int, int]) -> np.ndarray:
        return np.ones(span[1] - span[0], bool) if self.weights is None else self.weights.read(*span) > 0

    def _marked(self, start: float, stop: float) -> np.ndarray:
        mask = np.empty(self.n_rows, bool)
        for span in spans(self.n_rows, STEP):
            mask[slice(*span)] = ((times := self.times(*span)) >= start) & (times < stop) & self._has_weight(span)
        return mask

    def _part_groups(self, keys: Column, is_trained: np.ndarray, is_tested: np.ndarray, seed: int) -> None:
        """A group with rows on both sides keeps those of one. A side that has no other group gets at least one."""
        work, places = self.work, [slice(*span) for span in spans(self.n_rows, STEP)]
        early, late = (
            work.collected((own * mask[at] for own, at in zip(blocks_of(keys), places, strict=True)), self.n_rows)
            for mask in (is_trained, is_tested)
        )
        is_shared = work.mapped(np.logical_and, work.has(keys, early), work.has(keys, late))
        lots = work.mapped(lambda own, shared: joined(own, np.full(1, seed + 1)) * shared, keys, is_shared)
        if not (ends := [(own.min(), own.max()) for block in blocks_of(lots) if len(own := block[block > 0])]):
            return
        least, most = int(min(end[0] for end in ends)), int(max(end[1] for end in ends))
        limit = np.uint64(min(max(int(_TESTED_SHARE * 2**64), least), most - 1))
        for own, at in zip(blocks_of(lots), places, strict=True):
            is_trained[at] &= (own == 0) | (own > limit)
            is_tested[at] &= own <= limit
