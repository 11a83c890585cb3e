"""One job's executor, memory budget, scratch folder and clock."""

import math
import numbers
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from copy import copy
from functools import lru_cache
from typing import TYPE_CHECKING, Any, Self, cast

import joblib
import numpy as np

from streamsvm.budget import budget_bytes
from streamsvm.execution.executor import Executor
from streamsvm.execution.memory_plan import COLUMN_SHARE, SHARD_SHARE, most_threads, worker_budget
from streamsvm.execution.settings import Progress, Resources
from streamsvm.execution.threads import ThreadExecutor
from streamsvm.kernels.threads import ThreadGroup
from streamsvm.storage.files.column import Column, FileColumn, MemoryColumn
from streamsvm.storage.files.scratch import Scratch

if TYPE_CHECKING:
    from streamsvm.execution.dask.cluster import Cluster

_BUDGET_SECONDS = 0.1
_DRIVER_COLUMN_BYTES = 32e6  # so that a cluster's driver does not grow with the rows
_listener: ContextVar[Callable[[Progress], None] | None] = ContextVar("listener", default=None)


@contextmanager
def reporting(listener: Callable[[Progress], None] | None) -> Iterator[None]:
    """Sessions begun inside the block send it their progress, from any of their threads."""
    token = _listener.set(listener)
    try:
        yield
    finally:
        _listener.reset(token)


@lru_cache(1)
def _automatic_budget(period: float) -> int:
    """Finding out what memory is free takes as long as a small fit, so jobs that follow closely share the answer."""
    return budget_bytes("auto")


@lru_cache(1)
def _all_cores(period: float) -> int:
    """So do those that count the cores."""
    return thread_count(-1)


class Session:
    def __init__(self, resources: Resources) -> None:
        self.resources, self.started = resources, time.monotonic()
        self.on_progress = _listener.get()
        deadline = math.inf if resources.max_time is None else self.started + resources.max_time
        is_automatic = isinstance(resources.memory, str) and resources.memory == "auto"
        period = self.started // _BUDGET_SECONDS
        self.budget = _automatic_budget(period) if is_automatic else budget_bytes(resources.memory)
        is_usual = type(resources.n_jobs) is int and resources.n_jobs == -1
        n_threads = _all_cores(period) if is_usual else thread_count(resources.n_jobs)
        n_threads = min(n_threads, most_threads(self.budget))
        threads = ThreadGroup(n_threads, deadline=deadline, budget=self.budget)
        self.executor: Executor = ThreadExecutor(threads)
        if resources.client is not None:
            from streamsvm.execution.dask.cluster import Cluster

            self.executor = cluster = Cluster(resources.client, threads)
            self.budget = worker_budget(resources.memory, self.budget, cluster.least_memory_limit())
            cluster.kept_bytes = SHARD_SHARE * self.budget
        self.scratch = Scratch(resources.scratch, sweeps_now=resources.scratch is not None)
        self._column_bytes_left = min(COLUMN_SHARE * self.budget, _DRIVER_COLUMN_BYTES if self.cluster else math.inf)

    @property
    def cluster(self) -> "Cluster | None":
        """The executor, if its tasks run on other machines."""
        return cast("Cluster", self.executor) if self.executor.is_remote else None

    @property
    def seconds(self) -> float:
        return time.monotonic() - self.started

    @property
    def is_late(self) -> bool:
        return time.monotonic() > self.executor.threads.deadline

    def report(self, progress: Progress) -> None:
        if self.on_progress:
            self.on_progress(progress)

    def unhurried(self) -> "Session":
        """This session on this machine and with no deadline, for the brief work that follows a time limit."""
        return self.until(math.inf)

    def until(self, deadline: float) -> "Session":
        """This session on this machine, with another deadline."""
        own = copy(self)
        own.executor = ThreadExecutor(ThreadGroup(self.executor.threads.size, deadline=deadline, budget=self.budget))
        return own

    def sooner(self, deadline: float) -> "Session":
        """This session with an earlier deadline."""
        own = self.until(deadline)
        own.executor = own.executor if self.cluster is None else self.cluster.beside(own.executor.threads)
        return own

    def column(self, name: str, n_rows: int, dtype: Any) -> Column:
        """Zeros: in memory while the budget's share for them lasts, and after that in a scratch file."""
        n_bytes = n_rows * np.dtype(dtype).itemsize
        if n_bytes > self._column_bytes_left:
            return FileColumn(self.scratch.path(name), n_rows, dtype)
        self._column_bytes_left -= n_bytes
        return MemoryColumn(np.zeros(n_rows, dtype))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error: object, *_: object) -> None:
        self.executor.close(has_succeeded=error is None)
        self.scratch.close()


def thread_count(n_jobs: int | None) -> int:
    """As in scikit-learn: None is 1, -1 every core that affinity and quota leave this process, -2 all but one."""
    if n_jobs is None:
        return 1
    if not isinstance(n_jobs, numbers.Integral) or n_jobs == 0:
        raise ValueError(f"n_jobs must be a whole number other than 0; got {n_jobs!r}")
    if n_jobs > 0:
        return n_jobs
    return max(joblib.cpu_count() + 1 + n_jobs, 1)
