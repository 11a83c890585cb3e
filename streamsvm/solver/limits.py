"""What one solve may use, and how far it has come."""

import math
from collections.abc import Callable
from dataclasses import dataclass

from streamsvm.kernels.threads import ThreadGroup

WORKING_SET, SEGMENT = 1024, 384  # variables


@dataclass
class SolverLimits:
    """`on_round` is called between working sets, when β is feasible and may be saved."""

    threads: ThreadGroup
    working_set: int = WORKING_SET
    most_steps: float = math.inf
    cache_bytes: float = 0
    spare_bytes: float = 0  # for the matrices of a second-order step
    on_round: Callable[[], None] = lambda: None
    steps: int = 0
    evaluations: int = 0
    newton_effort: float = 0  # the SMO steps that would have taken as long as the working sets' Newton steps
    stalls_at: float = math.inf  # the effort at which SMO is to give way to a second-order step
    gap: float | None = None  # the last one measured on the largest subproblem so far, which had `gap_rows` rows
    gap_rows: int = 0
    segment: int = SEGMENT  # the variables in each working set of a sweep; it doubles after a sweep that gains little

    @property
    def effort(self) -> float:
        return self.steps + self.newton_effort

    @property
    def has_stalled(self) -> bool:
        return self.effort >= self.stalls_at

    @property
    def is_exhausted(self) -> bool:
        return self.steps >= self.most_steps or self.has_stalled

    def note_gap(self, gap: float, n_rows: int) -> None:
        if n_rows >= self.gap_rows:
            self.gap, self.gap_rows = max(gap, 0.0), n_rows
