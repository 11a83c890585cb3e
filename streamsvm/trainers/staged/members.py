"""A term that a stage may keep, and what is needed to fit one to many rows."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from streamsvm.kernels.learned.axes import Axes
from streamsvm.kernels.learned.metrics import Metric
from streamsvm.kernels.threads import ThreadGroup
from streamsvm.model.stages import CellTree
from streamsvm.rows.source import spans
from streamsvm.storage.files.column import Column
from streamsvm.storage.keys import Workspace
from streamsvm.trainers.staged.examples import StoredExamples
from streamsvm.trainers.staged.plan import Plan


@dataclass(frozen=True)
class Bench:
    axes: Axes
    plan: Plan
    examples: StoredExamples  # whose targets are what the stages so far have left unexplained
    work: Workspace
    threads: ThreadGroup
    each: Callable[..., Iterator]  # as `SumTraining.each`

    def blocks(self) -> Iterator[tuple[int, int]]:
        return spans(len(self.examples), self.plan.block_rows)

    def result_columns(self) -> tuple[Column, Column]:
        """For coefficients and for outputs."""
        n_rows, column = len(self.examples), self.work.column
        return column(n_rows, ("f4", (self.plan.n_outputs,))), column(n_rows, self.examples.targets.dtype)


@dataclass(frozen=True, eq=False)
class Member:
    """It has either centres, or a tree and a coefficient for every row."""

    metric: Metric
    coefficients: Column
    outputs: Column | None  # [row, track, output], until its stage is settled
    intercepts: np.ndarray
    centres: np.ndarray | None = None
    tree: CellTree | None = None
    weight: float = 0.0

    @property
    def form(self) -> str:
        place = "in cells" if self.centres is None else f"on {len(self.centres):,} centres"
        return f"{type(self.metric).__name__} {place}"

    @property
    def n_cells(self) -> int:
        return 1 if self.tree is None else self.tree.n_cells
