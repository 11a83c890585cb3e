"""The losses of reduced models. Each is cost × (the distance from a row's output to an interval)²."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from streamsvm.problems.formulations import Split
from streamsvm.problems.labels import Labels
from streamsvm.solver.linear.intervals import Intervals


class Loss(Protocol):
    def intervals(self, labels: Labels, problems: Sequence[int]) -> Intervals:
        """The costs are yet to be multiplied by C."""


@dataclass(frozen=True)
class SquaredHinge:
    splits: tuple[Split, ...]

    def intervals(self, labels: Labels, problems: Sequence[int]) -> Intervals:
        return Intervals.margins(np.array([self.splits[number].signed_weights(labels)[:, 0] for number in problems]))


@dataclass(frozen=True)
class SquaredTube:
    """The square of the ε-insensitive loss, for targets from which `origin` is subtracted."""

    epsilon: float
    origin: float

    def intervals(self, labels: Labels, problems: Sequence[int]) -> Intervals:
        return Intervals.tube(labels.y[None] - self.origin, self.epsilon, labels.weight[None])
