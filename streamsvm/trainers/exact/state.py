"""The state of a training run: all that changes as it goes, and all that a checkpoint holds."""

from dataclasses import dataclass, field

import numpy as np

from streamsvm.model.partition import PartitionTree
from streamsvm.model.report import Level
from streamsvm.problems.coefficients import union
from streamsvm.storage.files.column import Column
from streamsvm.trainers.exact.dual_state import DualState
from streamsvm.trainers.exact.gradient_store import GradientStore


@dataclass
class Clusters:
    tree: PartitionTree
    multipliers: np.ndarray  # [leaf, problem, constraint], of each leaf's own model; NaN if the leaf has no rows
    leaves: Column | None = None  # each row's leaf, which a resumed run finds again from the tree


@dataclass
class State:
    duals: list[DualState]
    strategy: str
    stage: str = "warm"  # then "finish", then "done"
    done: int = 0  # of the warm start: rows of chunks, or nodes of the hierarchy's current level
    passes: int = 0
    levels: list[Level] = field(default_factory=list)  # of the hierarchy, those that are complete
    clusters: Clusters | None = None
    gradients: GradientStore | None = None  # once a finish has streamed the rows

    def settle(self) -> None:
        for dual in self.duals:
            dual.settle()

    def support(self) -> np.ndarray:
        """The rows that are a support vector of any problem."""
        return union([dual.beta.rows for dual in self.duals])

    def unfinished(self) -> list[int]:
        return [number for number, dual in enumerate(self.duals) if dual.certificate is None]
