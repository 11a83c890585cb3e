"""What an exact kernel estimator is asked to solve."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from streamsvm.estimators.targets import Classes
from streamsvm.kernels.base import Kernel
from streamsvm.model.model import Model, Scheme
from streamsvm.problems.formulations import Problem
from streamsvm.problems.labels import Data


@dataclass(frozen=True)
class Formulation:
    """The training data, encoded, and the problems to solve on it."""

    data: Data
    problems: Sequence[Problem]
    scheme: Scheme
    classes: Classes | None = None
    kernel: Kernel | None = None  # once it has been learned
    target_scaling: tuple[float, float] | None = None

    def has_outputs_of(self, model: Model) -> bool:
        """Whether the model has one output for each of these problems, and for the same classes."""
        if self.classes is None or model.classes is None:
            return self.scheme == model.scheme
        return self.scheme == model.scheme and np.array_equal(self.classes.names, model.classes)
