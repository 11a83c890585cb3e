"""Our own words for workers that die."""

from collections.abc import Iterator
from contextlib import contextmanager

from dask.utils import key_split
from distributed import KilledWorker

LIKELY_CAUSES = (
    "The usual cause is too little memory, so lower memory= (--memory) or give the workers more. Others are a kernel "
    "function that crashes, and a new worker that lacks streamsvm. The worker's log tells which"
)


class TaskKilledWorkers(RuntimeError):
    """Dask gave a task up, because each worker that had it died."""


@contextmanager
def explaining_deaths() -> Iterator[None]:
    """For a block that takes the results of tasks."""
    try:
        yield
    except KilledWorker as error:
        worker = error.last_worker
        limit = f", whose memory limit was {worker.memory_limit / 1e6:,.0f}MB" if worker.memory_limit else ""
        raise TaskKilledWorkers(
            f"{error.allowed_failures + 1} Dask worker(s) died with the task {key_split(error.task)!r}, the last of "
            f"them at {worker.address}{limit}. {LIKELY_CAUSES}"
        ) from None
