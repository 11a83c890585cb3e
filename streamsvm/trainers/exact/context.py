"""What stays the same throughout a training run."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from streamsvm.execution.executor import Executor
from streamsvm.execution.memory_plan import Plan
from streamsvm.execution.run import Run
from streamsvm.execution.session import Session
from streamsvm.execution.settings import Method
from streamsvm.kernels.base import Kernel
from streamsvm.problems.formulations import Problem
from streamsvm.problems.labels import Data
from streamsvm.rows.view import Selection
from streamsvm.trainers.exact.monitor import Monitor
from streamsvm.trainers.exact.parallel.shards import Shards
from streamsvm.trainers.trainer import Formulation


@dataclass(frozen=True)
class Context:
    session: Session
    executor: Executor
    monitor: Monitor
    formulation: Formulation
    data: Data  # the formulation's, with the rows in memory if they fit
    kernel: Kernel
    method: Method
    plan: Plan
    tol: float  # the gap that counts as converged; the method may aim lower
    variables_per_row: int
    problem_sizes: np.ndarray  # in rows
    is_narrow: bool = False  # the kernel, on these rows; only known for large problems
    is_parallel: bool = False  # whether each problem is divided among the workers or threads, and not solved by one
    shards: Shards | None = None

    @property
    def run(self) -> Run:
        return self.monitor.run

    @property
    def n_rows(self) -> int:
        return self.data.source.n_rows

    @property
    def capacity(self) -> int:
        """The most rows in an active set."""
        return self.plan.active_rows // self.variables_per_row

    def rows(self, selection: Selection) -> Any:
        """Stands for a block among the arguments of a task."""
        return self.shards.rows(selection) if self.shards else self.executor.rows(self.data.source, selection)

    def members(self, problem: Problem, rows: slice | np.ndarray) -> np.ndarray:
        """Those of the rows that take part in the problem."""
        labels = self.data.labels(rows)
        return labels.rows[problem.members(labels)]
