"""The batches on which a metric is learned: random rows, or the neighbourhoods of a few.

A neighbourhood is as dense as all the rows are, so the metric learns the fine detail that only they can support.
"""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from streamsvm.kernels.learned.axes import Axes
from streamsvm.kernels.learned.metrics import Metric
from streamsvm.kernels.learned.tiles import gram
from streamsvm.kernels.threads import ThreadGroup
from streamsvm.rows.source import spans
from streamsvm.trainers.staged.examples import Examples, StoredExamples
from streamsvm.trainers.staged.learning.descent import Family
from streamsvm.trainers.staged.plan import Plan

_EARLY_SHARE = 0.25  # of the steps, which take small random batches while the metric is still far off
_SEARCHED_ROWS, _LEAST_SEARCHES, _MOST_SEARCHES = 100_000, 4, 12  # in all the searches for neighbours together
_SEARCH_VALUES = 1 << 18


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

    def sample(self, size: int) -> Examples:
        """About so many different rows, in no order."""
        n_rows = len(self.examples)
        batch = self._usable(self.examples.take(np.sort(self.random.choice(n_rows, min(2 * size, n_rows), False))))
        return batch.subset(self.random.permutation(len(batch.weights))[:size])

    def at(self, step: int, metric: Callable[[], Metric]) -> Examples:
        self.threads.check()
        size, steps, n_rows = self.plan.batch_rows, self.family.steps, len(self.examples)
        if step < (n_early := int(_EARLY_SHARE * steps)):
            return self.sample(size // 2)
        if not self.family.neighbourhoods or n_rows < 2 * size:
            return self.sample(size)
        if not self._waiting:
            n_searches = min(max(_SEARCHED_ROWS // n_rows, _LEAST_SEARCHES), _MOST_SEARCHES)
            count, each = min(-(-(steps - n_early) // n_searches), steps - step), self.family.neighbourhoods
            anchors = np.resize(self.sample(count * each).positions, (count * each, self.axes.n_axes))
            nearest = self._nearest(metric(), anchors, size // each).reshape(count, -1)
            found = self.examples.take(rows := np.unique(nearest))
            self._waiting = [self._usable(found.subset(np.searchsorted(rows, np.unique(own)))) for own in nearest]
        batch = self._waiting.pop()
        return batch if len(batch.weights) > size // 8 else self.sample(size)  # there were mostly copies

    def _usable(self, batch: Examples) -> Examples:
        is_outside = batch.folds != self.fold
        batch = batch.subset(is_outside) if is_outside.any() else batch._replace(targets=0 * batch.targets)
        return batch._replace(targets=batch.targets[:, -1]).merged()[0]

    def _nearest(self, metric: Metric, anchors: np.ndarray, size: int) -> np.ndarray:
        """[anchor, neighbour], from one pass. A row has to beat the farthest neighbour so far to be looked at again."""
        points, examples = metric.points(self.axes, anchors), self.examples
        values, rows = np.full((len(anchors), size), -2, np.float32), np.zeros((len(anchors), size), np.int64)
        for start, stop in spans(len(examples), min(self.plan.block_rows, _SEARCH_VALUES // len(anchors) + size)):
            self.threads.check()
            outside = np.flatnonzero(examples.folds.read(start, stop) != self.fold)
            if not len(outside):
                continue
            found = gram(points, metric.points(self.axes, examples.positions.read(start, stop)[outside]))
            is_near = found > values.min(axis=1, keepdims=True)
            for anchor in np.flatnonzero(is_near.any(axis=1)):
                near = np.flatnonzero(is_near[anchor])
                both = np.append(values[anchor], found[anchor, near])
                best = np.argpartition(both, len(near))[len(near) :]
                values[anchor], rows[anchor] = both[best], np.append(rows[anchor], start + outside[near])[best]
        return rows
