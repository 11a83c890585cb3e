"""Watches a run: keeps its history, and reports its progress."""

import math
import time

import numpy as np

from streamsvm.execution.run import Run
from streamsvm.execution.settings import Progress
from streamsvm.model.report import Step
from streamsvm.trainers.exact.state import DualState, State

_PROGRESS_SECONDS = 0.2
_MOST_SHARE = 0.95  # of a problem that has no certificate yet
_HISTORY_STEPS = 4096  # for all problems together, though each keeps its first and last


class Monitor:
    """Solves report from their own threads."""

    def __init__(self, run: Run, state: State, n_rows: int, tol: float) -> None:
        self.run, self.session, self.state, self.n_rows, self.tol = run, run.session, state, n_rows, tol
        self.running: dict[int, int] = {}  # the kernel evaluations of each solve that is under way
        self._activity, self._rows_done, self._share = "solving", 0, 0.0
        self._most_history = int(np.clip(_HISTORY_STEPS // len(state.duals), 2, 256))
        self._reported = time.monotonic()

    def announce(self, activity: str | None = None, rows_done: int | None = None) -> None:
        """What the next report of progress is to say."""
        self._activity = activity or self._activity
        self._rows_done = self._rows_done if rows_done is None else rows_done

    def tick(self, next_in: float = 0.0) -> None:
        """The run's `tick`, with a report of progress."""
        with self.run.lock:
            self.run.tick(next_in)
            listener, duals = self.session.on_progress, self.state.duals
            if listener and time.monotonic() - self._reported >= _PROGRESS_SECONDS:
                gap = max((dual.gap for dual in duals if dual.gap is not None), default=None)
                n_vectors = sum(len(dual.beta.rows) for dual in duals)
                work = sum(dual.evaluations for dual in duals) + sum(self.running.values())
                progress = Progress(self._activity, self.state.passes, self._rows_done, self.n_rows, n_vectors, gap)
                if self.state.stage == "finish":
                    self._share = max(self._share, sum(map(self._share_of, duals)) / len(duals))
                    progress = progress._replace(share=self._share)
                listener(progress._replace(work=work))
                self._reported = time.monotonic()

    def record_gap(self, dual: DualState, gap: float) -> None:
        dual.gap = gap
        dual.history.append(Step(self.session.seconds, gap, len(dual.beta.rows)))
        if self.session.resources.max_time and gap < 0.25 * max(step.gap for step in dual.history):
            dual.fallback = dual.point
        if len(dual.history) > self._most_history:
            del dual.history[1:-1:2]

    def _share_of(self, dual: DualState) -> float:
        """The share of the gap's way down to `tol`, on a logarithmic scale."""
        if dual.certificate is not None:
            return 1.0
        if not (dual.history and dual.gap and dual.history[0].gap > max(dual.gap, self.tol)):
            return 0.0
        first = dual.history[0].gap
        return min(math.log(first / dual.gap) / math.log(first / self.tol), _MOST_SHARE)
