"""The families of metrics, and the task that learns one."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from streamsvm.kernels.learned.axes import Axes
from streamsvm.kernels.learned.metrics import Metric
from streamsvm.kernels.threads import ThreadGroup
from streamsvm.trainers.staged.examples import StoredExamples
from streamsvm.trainers.staged.learning.batches import Batches
from streamsvm.trainers.staged.learning.descent import Family, LeaveOneOut
from streamsvm.trainers.staged.learning.euclidean import learned_euclidean
from streamsvm.trainers.staged.learning.manhattan import learned_manhattan
from streamsvm.trainers.staged.plan import Plan

FINE_MANHATTAN = Family("fine Manhattan", is_euclidean=False, neighbourhoods=4, caution=5)
FINE_EUCLIDEAN = Family("fine Euclidean", is_euclidean=True, neighbourhoods=4, caution=5)
BROAD_MANHATTAN = Family("broad Manhattan", is_euclidean=False, neighbourhoods=0, caution=15)
BROAD_EUCLIDEAN = Family(
    "broad Euclidean", is_euclidean=True, neighbourhoods=0, caution=15, steps=80, gradient_rounds=2
)
FAMILIES = FINE_MANHATTAN, FINE_EUCLIDEAN, BROAD_MANHATTAN, BROAD_EUCLIDEAN
FIRST_STAGE = tuple(replace(one, thinning=2) for one in FAMILIES)  # which leaves the finest detail to the later ones
# They take these in turn. A table may have structure at several scales, and a descent finds only one.
LATER_STAGES = (
    (replace(FINE_MANHATTAN, neighbourhoods=1, zoom=5), replace(FINE_EUCLIDEAN, neighbourhoods=1)),
    (replace(FINE_MANHATTAN, neighbourhoods=1), FINE_EUCLIDEAN),
)
_SAMPLE_ROWS = 10_000


class Learned(NamedTuple):
    metric: Metric
    ridge: float
    explained: float  # the share of the targets' squares, by leaving one out of the last batches


def learn(
    threads: ThreadGroup, axes: Axes, plan: Plan, examples: StoredExamples, fold: int, family: Family, seed: list[int]
) -> Learned:
    """The labels of the `fold` have no part in it."""
    np.empty(min(32 * plan.batch_rows**2, 31 << 20), np.uint8)  # once this is freed, glibc keeps a step's matrices
    family, loss = replace(family, steps=round(plan.effort * family.steps)), LeaveOneOut()
    batches = Batches(threads, axes, plan, examples, fold, family, np.random.default_rng(seed))
    sample = batches.sample(min(_SAMPLE_ROWS, plan.block_rows))
    metric, ridge = (learned_euclidean if family.is_euclidean else learned_manhattan)(batches, sample, loss)
    return Learned(metric, ridge, loss.explained)
