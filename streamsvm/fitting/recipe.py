"""All that a fit needs to know, as an estimator names it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from streamsvm.execution.settings import Checkpoint, Resources
from streamsvm.fitting.goals import Goal
from streamsvm.fitting.inputs import Input
from streamsvm.kernels.base import Kernel
from streamsvm.model.model import Model
from streamsvm.passes.statistics import KernelSpec
from streamsvm.trainers.trainer import Trainer


class Subsample(NamedTuple):
    """The rows to train on first."""

    amount: float  # a number of the rows if it is a whole number, and otherwise a share of them
    selection: str


class Measure(NamedTuple):
    """The user's metric, which steers an automatic fit. Higher is better."""

    name: str
    is_of_ranks: bool  # so that calibration cannot change it
    score: Callable[[Model, np.ndarray, np.ndarray, np.ndarray | None], float]  # of outputs, true labels and weights


@dataclass(frozen=True)
class Recipe:
    name: str  # the estimator's, for messages
    goal: Goal
    kernel: KernelSpec
    trainer: Trainer
    resources: Resources
    checkpoint: Checkpoint | None = None
    subsample: Subsample | None = None
    has_probabilities: bool = False
    warm_start: bool = False
    is_trial: bool = False  # a search's own fit, which gives no advice and keeps no record of its rows
    verbose: int = 0
    is_automatic: bool = False  # whether the trainer's model has rivals, and validation chooses
    measure: Callable[[Input], Measure] | None = None
    has_intervals: bool = False
    keeps_ids: bool = False

    @property
    def learns_kernel(self) -> bool:
        return self.kernel.gamma == "learn"

    @property
    def ends_on_sample(self) -> bool:
        return self.subsample is not None and self.trainer.method.finish == "none"


def automatic_values(kernel: Kernel, is_table: bool) -> dict[str, Any]:
    """What "auto" means. A table's columns come in any units, while other rows are taken as LIBSVM takes them."""
    is_scaled = is_table and kernel.wants_scaling
    return {"scale": "mixed" if is_scaled else None, "scale_target": is_table}
