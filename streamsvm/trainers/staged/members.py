"""A term that a stage may keep, and what is needed to fit one to many rows."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from streamsvm.execution.threads import ThreadExecutor
from streamsvm.kernels.learned.metrics import Metric
from streamsvm.kernels.threads import ThreadGroup
from streamsvm.model.stages import CellTree
from streamsvm.rows.source import spans
from streamsvm.storage.files.column import Column
from streamsvm.storage.keys import Workspace
from streamsvm.trainers.staged.plan import Plan


@dataclass(frozen=True)
class Shop:
    """One machine's means."""

    plan: Plan
    work: Workspace
    threads: ThreadGroup

    @classmethod
    def of(cls, plan: Plan, threads: ThreadGroup) -> "Shop":
        """For work on rows that are in memory."""
        return cls(plan, Workspace(plan.budget), threads)

    def each(self, task: Callable[..., Any], calls: Any, task_bytes: float) -> Iterator[Any]:
        """Results in order."""
        return ThreadExecutor(self.threads).map("stage", task, calls, self.plan.at_once(task_bytes))

    def blocks(self) -> Iterator[tuple[int, int]]:
        return spans(self.plan.n_rows, self.plan.block_rows)

    def result_columns(self) -> tuple[Column, Column]:
        """For coefficients and for outputs."""
        return self.work.column(self.plan.n_rows, ("f4", (self.plan.n_outputs,))), self.output_column()

    def output_column(self) -> Column:
        return self.work.column(self.plan.n_rows, ("f4", (2, self.plan.n_outputs)))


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
