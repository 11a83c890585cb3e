"""Quick models for the problems that `max_time` left without one. The exact trainer uses these too.

A few problems are each solved on a small sample. Many problems get the nearest-mean classifier in the kernel's
feature space (Schölkopf and Smola, Learning with Kernels, 2002, section 1.2), which takes microseconds for each.
With m₊ and m₋ the means of a few rows of the two classes, that is f(x) = a (m₊ - m₋)·φ(x) + b.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from streamsvm.execution.memory_plan import CLASS_SAMPLE_SHARE
from streamsvm.execution.run import Run
from streamsvm.problems.labels import Data
from streamsvm.problems.strata import Strata
from streamsvm.rows.block import Block
from streamsvm.rows.source import rows_within
from streamsvm.solver.linear.design import Design
from streamsvm.trainers.primal import PrimalContext, PrimalState, subsampled

SAMPLE_ROWS = 500
_SAMPLE_ITERATIONS = 20
_ROWS_IN_A_MEAN = 20


def fallback_context(context: PrimalContext) -> PrimalContext:
    """The problems on a small sample, with a limit of a few iterations. They have no deadline."""
    method = replace(context.method, max_iter=_SAMPLE_ITERATIONS)
    return replace(subsampled(context, SAMPLE_ROWS), run=Run(context.session.unhurried()), method=method)


class ClassSample:
    """The rows from which the means are taken: about `most`, with at least one of each class."""

    def __init__(self, data: Data, most: int, seed: int) -> None:
        strata = Strata(data)
        self.labels = data.labels(strata.draw(0, strata.least_quotas(most), seed))
        self.block = data.source.take(self.labels.rows)
        self._order = np.random.default_rng(seed).permutation(len(self.labels.rows))

    def groups(self, signs: np.ndarray) -> list[np.ndarray]:
        """The positions of the few rows that are averaged into m₊, and of those that are averaged into m₋."""
        return [self._order[sign * signs[self._order] > 0][:_ROWS_IN_A_MEAN] for sign in (1, -1)]


def scale_and_bias(squared_distance: float, norm_difference: float, most: float = np.inf) -> tuple[float, float]:
    """The a and b that put the means at +1 and -1, or as near to there as a ≤ `most` allows.

    The arguments are ‖m₊ - m₋‖² and ‖m₊‖² - ‖m₋‖².
    """
    scale = 2 / squared_distance if most * squared_distance > 2 else most
    return scale, -scale * norm_difference / 2


def use_class_means(
    context: PrimalContext, primals: list[PrimalState], features: Callable[[Block], Design], constant: float
) -> None:
    """Set each problem's weights to the nearest-mean classifier. `constant` is the value of the last feature."""
    data = context.data
    sample = ClassSample(
        data, rows_within(data.source, CLASS_SAMPLE_SHARE * context.session.budget), context.method.seed
    )
    for primal in primals:
        assert primal.split is not None
        groups = sample.groups(primal.split.signed_weights(sample.labels)[:, 0])
        design, sizes = features(sample.block[np.concatenate(groups)]), [len(group) for group in groups]
        positive, negative = map(design.weighted_sum, np.diag(1 / np.maximum(sizes, 1)).repeat(sizes, axis=1))
        weights = positive - negative
        if squared_distance := weights @ weights:
            scale, bias = scale_and_bias(squared_distance, weights @ (positive + negative))
            weights *= scale
            weights[-1] += bias / constant if constant else 0.0
        primal.weights, primal.measure = weights, None
