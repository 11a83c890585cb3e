"""Stochastic gradient descent on the logarithms of the gammas and weights, by Adam (Kingma and Ba, 2015).

Each step uses neighbourhoods that no step has used before. They are cut again as the kernel changes.
"""

import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from streamsvm.execution.memory_plan import LEARNING_SHARE, NEIGHBOURHOOD_SHARE
from streamsvm.fitting.learning.family import Family, Setting
from streamsvm.fitting.learning.leave_one_out import BYTES_A_PAIR, Point, loss_and_gradient
from streamsvm.fitting.learning.neighbourhoods import N_FOLDS, Neighbourhoods
from streamsvm.problems.labels import Labels
from streamsvm.rows.source import rows_within

STEPS = 32
_STEPS_A_CUT = 4
_ROWS, _LEAST_ROWS = 800, 100  # in a neighbourhood
_NEIGHBOURHOODS = 12  # in a step
_FIRST_RATE, _LAST_RATE = 0.7, 0.25
_MOMENTUM, _MEMORY = 0.5, 0.8  # the decay of Adam's two running means
_NEGLIGIBLE = 0.03  # of the features' typical gradient. A smaller one moves its gamma in proportion.
_RIDGES, _SHARPNESSES, _OFFSETS = np.log([0.01, 30]), np.log([1, 100]), 25.0  # their limits


class Search:
    """One descent, which can be taken up again where it was left."""

    def __init__(self, rows: Neighbourhoods, family: Family, start: Setting, class_weights: np.ndarray | None) -> None:
        self.rows, self.family, self.class_weights, session = rows, family, class_weights, rows.session
        room = LEARNING_SHARE * session.budget / (BYTES_A_PAIR * len(family.parts))
        size = int(np.clip(math.sqrt(room), _LEAST_ROWS, _ROWS))
        self.at_once = int(np.clip(room // size**2, 1, session.executor.n_threads))
        self.cut_size = size * N_FOLDS // (N_FOLDS - 1)
        most = min(rows.n_rows, rows_within(rows.data.source, NEIGHBOURHOOD_SHARE * session.budget) // _STEPS_A_CUT)
        self.count = int(np.clip(round(most / self.cut_size), 1, _NEIGHBOURHOODS))
        self.point, self.targets = Point(start, np.log(0.3), np.log(5.0)), rows.data.labels(rows.rows).y
        self.adam = _Adam(self.point)
        self.losses: list[float] = []  # the mean of each step

    @property
    def setting(self) -> Setting:
        return self.point.setting

    @property
    def loss(self) -> float:
        """On the latest neighbourhoods, whose centres are the same for every search after as many steps."""
        return float(np.mean(self.losses[-_STEPS_A_CUT:] or [np.inf]))

    def steps(self, last: int) -> Iterator[None]:
        """Yields after each step, until `last` of the `STEPS` are done."""
        rows, count = self.rows, self.count
        for first in range(len(self.losses), last, _STEPS_A_CUT):
            cut = rows.cut(self.family.kernel_at(self.setting), self.cut_size, count * _STEPS_A_CUT, 1 + first)
            sets = [seen for own in cut if len(seen := own[rows.folds(own) != 0]) > 1]
            if not sets:
                return
            read = rows.reader(sets)
            for step in range(first, first + _STEPS_A_CUT):
                self._step([sets[(step * count + number) % len(sets)] for number in range(count)], read)
                yield

    def _step(self, sets: list[np.ndarray], read: Callable[[np.ndarray], Any]) -> None:
        labels = [_for_loss(self.rows.data.labels(one), self.targets, self.class_weights) for one in sets]
        calls = [(self.family, self.point, read(one.rows), one) for one in labels]
        results = self.rows.session.executor.map("learn", loss_and_gradient, calls, self.at_once)
        weight = sum(one.weight.sum() for one in labels) or 1.0
        loss, gradient = (np.sum(parts, axis=0) / weight for parts in zip(*results, strict=True))
        rate = _FIRST_RATE + (_LAST_RATE - _FIRST_RATE) * len(self.losses) / (STEPS - 1)
        self.point = _bounded(self.adam.step(self.point, gradient, rate))
        self.losses.append(float(loss))


def _for_loss(labels: Labels, targets: np.ndarray, class_weights: np.ndarray | None) -> Labels:
    """Real targets standardised like a sample of `targets`, or classes with their weights."""
    if labels.y.dtype.kind == "f":
        return labels._replace(y=(labels.y - targets.mean()) / (targets.std() or 1.0))
    return labels if class_weights is None else labels._replace(weight=labels.weight * class_weights[labels.y])


def _bounded(point: Point) -> Point:
    setting = point.setting._replace(offsets=point.setting.offsets.clip(-_OFFSETS, _OFFSETS))
    return Point(setting, float(np.clip(point.ridge, *_RIDGES)), float(np.clip(point.sharpness, *_SHARPNESSES)))


class _Adam:
    def __init__(self, point: Point) -> None:
        self.mean, self.square = np.zeros((2, len(point.flat())))
        self.steps = 0

    def step(self, point: Point, gradient: np.ndarray, rate: float) -> Point:
        gradient, self.steps = np.nan_to_num(gradient, posinf=0, neginf=0), self.steps + 1
        self.mean += (1 - _MOMENTUM) * (gradient - self.mean)
        self.square += (1 - _MEMORY) * (gradient**2 - self.square)
        sizes = np.sqrt(self.square / (1 - _MEMORY**self.steps)) + 1e-12
        if (offsets := point.like(sizes).setting.offsets).size:  # a view of `sizes`
            offsets += _NEGLIGIBLE * offsets.mean(axis=1, keepdims=True)
        return point.like(point.flat() - rate * self.mean / (1 - _MOMENTUM**self.steps) / sizes)
