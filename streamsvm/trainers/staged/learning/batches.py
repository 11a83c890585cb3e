"""The batches on which a metric is learned: random rows, or the neighbourhoods of a few.

A neighbourhood is as dense as all the rows are, so the metric learns the fine detail that only they can support.
"""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from streamsvm.compiling.jit import compiled
from streamsvm.kernels.learned.axes import Axes
from streamsvm.kernels.learned.metrics import Metric
from streamsvm.kernels.learned.tiles import gram
from streamsvm.kernels.threads import ThreadGroup
from streamsvm.rows.source import spans
from streamsvm.trainers.staged.examples import Examples, StoredExamples
from streamsvm.trainers.staged.learning.descent import Family
from streamsvm.trainers.staged.plan import Plan

_EARLY_STEPS = 25  # take small random batches, while the metric is still far off
_SEARCHES, _SEARCH_ROWS = 12, 4096
_FIRST_ROWS, _GROWING_SHARE = 10_000, 0.7  # over this share of the steps, the rows that are searched grow to all


@dataclass
class Batches:
    """Of the examples outside one fold, with their targets in the track that has not seen it."""

    threads: ThreadGroup
    axes: Axes
    plan: Plan
    examples: StoredExamples
    fold: int
    family: Family
    random: np.random.Generator
    _waiting: list[Examples] = field(default_factory=list)
    _shuffled: Examples | None = None

    def sample(self, size: int) -> Examples:
        """About so many different rows, in no order."""
        n_rows = len(self.examples)
        batch = self._usable(self.examples.take(np.sort(self.random.choice(n_rows, min(2 * size, n_rows), False))))
        return batch.subset(self.random.permutation(len(batch.weights))[:size])

    def at(self, step: int, metric: Callable[[], Metric]) -> Examples:
        self.threads.check()
        size, steps = self.plan.batch_rows, self.family.steps
        if step < (n_early := min(_EARLY_STEPS, steps // 4) * (self.family.zoom == 1)):
            return self._random(size // 2)
        if not self.family.neighbourhoods or len(self.examples) < 2 * size * self.family.thinning:
            return self._random(size)
        if not self._waiting:
            count, each = min(-(-(steps - n_early) // _SEARCHES), steps - step), self.family.neighbourhoods
            anchors = np.resize(self._random(count * each).positions, (count * each, self.axes.n_axes))
            nearest = self._nearest(metric(), anchors, size // each, self._stride(step)).reshape(count, -1)
            found = self.examples.take(rows := np.unique(nearest))
            self._waiting = [self._usable(found.subset(np.searchsorted(rows, np.unique(own)))) for own in nearest]
        batch = self._waiting.pop()
        return batch if len(batch.weights) > size // 8 else self._random(size)  # there were mostly copies

    def _stride(self, step: int) -> int:
        """It falls as the metric settles, so that the neighbourhoods narrow."""
        family = self.family
        first = max(len(self.examples) / (family.thinning * _FIRST_ROWS * family.zoom**2), 1)
        return round(family.thinning * first ** max(1 - step / (_GROWING_SHARE * family.steps), 0))

    def _random(self, size: int) -> Examples:
        """The next rows of a sample that serves many steps."""
        if self._shuffled is None or len(self._shuffled.weights) < size:
            self._shuffled = self.sample(max(min(16 * size, self.plan.block_rows // 2), size))
        batch, rest = self._shuffled.subset(slice(size)), self._shuffled.subset(slice(size, None))
        self._shuffled = rest
        return batch

    def _usable(self, batch: Examples) -> Examples:
        is_outside = batch.folds != self.fold
        batch = batch.subset(is_outside) if is_outside.any() else batch._replace(targets=0 * batch.targets)
        return batch._replace(targets=batch.targets[:, -1]).merged()[0]

    def _nearest(self, metric: Metric, anchors: np.ndarray, size: int, stride: int) -> np.ndarray:
        """[anchor, neighbour], from one pass over every `stride`th row."""
        points, examples = metric.points(self.axes, anchors), self.examples
        values, rows = np.zeros((len(anchors), size), np.float32), np.zeros((len(anchors), size), np.int64)
        least, offset = values[:, 0].copy(), self.random.integers(stride)
        for start, stop in spans(len(examples), min(self.plan.block_rows, stride * _SEARCH_ROWS)):
            self.threads.check()
            used = offset + stride * np.flatnonzero(examples.folds.read(start, stop)[offset::stride] != self.fold)
            if len(used):
                found = gram(metric.points(self.axes, examples.positions.read(start, stop).take(used, axis=0)), points)
                _keep_largest(np.ascontiguousarray(found), start + used, least, values, rows)
        return rows


@compiled
def _keep_largest(
    found: np.ndarray, own_rows: np.ndarray, least: np.ndarray, values: np.ndarray, rows: np.ndarray
) -> None:
    """Each anchor has a heap of kernel values, whose least is at the top and in `least`."""
    size = values.shape[1]
    for line in range(len(found)):
        n_larger = 0
        for anchor in range(len(values)):
            n_larger += found[line, anchor] > least[anchor]
        for anchor in range(len(values) if n_larger else 0):
            value, place = found[line, anchor], 0
            if value > least[anchor]:
                while 2 * place + 1 < size:
                    left, right = 2 * place + 1, min(2 * place + 2, size - 1)
                    child = right if values[anchor, right] < values[anchor, left] else left
                    if values[anchor, child] >= value:
                        break
                    values[anchor, place], rows[anchor, place] = values[anchor, child], rows[anchor, child]
                    place = child
                values[anchor, place], rows[anchor, place] = value, own_rows[line]
                least[anchor] = values[anchor, 0]
