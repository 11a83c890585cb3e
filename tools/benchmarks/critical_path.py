"""Real Dask processes on this machine, and the time that they would take if each had a core of its own."""

import asyncio
import multiprocessing
import os
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib import import_module
from typing import Any, NamedTuple

import numpy as np
import psutil
from distributed import Client, SubprocessCluster, Worker

import streamsvm

PRELOADED = "tools.benchmarks.preloaded"
_INTERVAL = 0.05
_LOOPBACK: dict[str, Any] = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
# Dask's timers take 3% of a core in every process, by the wall clock. Many workers on two cores stretch that clock, and
# 32 would spend one core on timers alone, so they are slowed down.
_SLOW_TIMERS = {
    "DASK_DISTRIBUTED__WORKER__PROFILE__ENABLED": "False",
    "DASK_DISTRIBUTED__WORKER__MEMORY__MONITOR_INTERVAL": "1s",
    "DASK_DISTRIBUTED__ADMIN__TICK__INTERVAL": "1s",
    "DASK_DISTRIBUTED__ADMIN__SYSTEM_MONITOR__INTERVAL": "5s",
}


class Cost(NamedTuple):
    seconds: float  # by the wall clock
    critical_path: float  # over all intervals, the sum of the most CPU time that any one process used
    cpu: float  # of all processes
    driver_cpu: float
    scheduler_cpu: float
    tasks: int
    network_bytes: int
    read_bytes: int  # from files, by the driver and the workers
    most_sent_bytes: int  # by any one process
    # The critical path in those intervals in which under half the workers were busy, by the process that was busiest.
    serial: tuple[float, float, float]

    def serial_cells(self) -> dict[str, float]:
        return dict(zip(("of it the driver", "the scheduler", "a few workers"), self.serial, strict=True))


@contextmanager
def workers(count: int) -> Iterator[Client]:
    """A scheduler and one-thread workers, each in its own process, with their compiled code loaded."""
    os.environ["DASK_LOGGING__DISTRIBUTED"] = "error"  # nobody reads the pipe that the scheduler logs to
    os.environ.update(_SLOW_TIMERS)
    import_module(PRELOADED)
    (context := multiprocessing.get_context("forkserver")).set_forkserver_preload([PRELOADED])
    site = SubprocessCluster(n_workers=0, threads_per_worker=1, **_LOOPBACK)
    with site, tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder, Client(site) as client:
        processes = [context.Process(target=_work, args=(site.scheduler_address, folder)) for _ in range(count)]
        try:
            for process in processes:
                process.start()
            client.wait_for_workers(count)
            load_code(client)
            yield client
        finally:
            for process in processes:
                process.kill()


def _work(address: str, folder: str) -> None:
    async def serve() -> None:
        async with Worker(address, nthreads=1, local_directory=folder, memory_limit="4GB", **_LOOPBACK) as worker:
            await worker.finished()

    asyncio.run(serve())


def load_code(client: Client | None = None) -> None:
    """Small fits with a wide and a narrow kernel, on dense and on sparse rows."""
    random = np.random.default_rng(0)
    X, y = random.random((1200, 8)), random.integers(2, size=1200)
    for rows, gamma in ((X, 1.0), (X * (X > 0.8), 100.0)):
        streamsvm.SVC(gamma=gamma, n_partitions=2, n_jobs=1, client=client).fit(rows, y)


def cost_of(client: Client, work: Callable[[], Any]) -> tuple[Cost, Any]:
    """What the work costs this process and the client's cluster, and its result."""
    readers = [os.getpid(), *client.run(os.getpid).values()]
    processes = [*readers, client.run_on_scheduler(os.getpid)]

    def counters() -> list[Any]:
        tasks = client.run_on_scheduler(lambda dask_scheduler: dask_scheduler.n_tasks)
        read = sum(psutil.Process(one).io_counters().read_chars for one in readers)
        return [tasks, psutil.net_io_counters(pernic=True)["lo"].bytes_sent, read, _sent_bytes(client)]

    def sample() -> None:
        while not done.wait(_INTERVAL):
            clocks.append(_cpu_seconds(processes))

    before, clocks, done, started = counters(), [_cpu_seconds(processes)], threading.Event(), time.perf_counter()
    (sampler := threading.Thread(target=sample)).start()
    try:
        result = work()
    finally:
        done.set()
        sampler.join()
    used, seconds = np.diff([*clocks, _cpu_seconds(processes)], axis=0), time.perf_counter() - started
    times = (used.max(axis=1).sum(), used.sum(), used[:, 0].sum(), used[:, -1].sum())
    most, of_workers = used.max(axis=1), used[:, 1:-1]
    is_serial = (of_workers > most[:, None] / 8).mean(axis=1) < 0.5
    busiest = np.select([used[:, 0] == most, used[:, -1] == most], [0, 1], 2)
    serial = np.bincount(busiest, most * is_serial, 3).tolist()
    *totals, sent = (after - earlier for after, earlier in zip(counters(), before, strict=True))
    return Cost(seconds, *map(float, times), *totals, int(sent.max()), tuple(serial)), result


def _sent_bytes(client: Client) -> np.ndarray:
    """By each process since it was first asked, as its sockets count them."""
    return np.array(
        [_count_sent(), client.run_on_scheduler(_count_sent), *dict(sorted(client.run(_count_sent).items())).values()]
    )


def _count_sent() -> int:
    from tornado.iostream import IOStream

    if not hasattr(IOStream, "n_sent"):
        write, IOStream.n_sent = IOStream.write_to_fd, 0

        def counted(stream: IOStream, data: memoryview) -> int:
            IOStream.n_sent += (n_bytes := write(stream, data))
            return n_bytes

        IOStream.write_to_fd = counted
    return IOStream.n_sent


def best_speed_up(client: Client) -> float:
    """What this method shows for work that is divided perfectly. The system shares the cores unevenly in 50 ms."""
    count = len(client.nthreads())
    cost, _ = cost_of(client, lambda: client.gather(client.map(_spin, [8 / count] * count, pure=False)))
    return 8 / cost.critical_path


def _spin(seconds: float) -> None:
    values, end = np.ones(1 << 16), time.thread_time() + seconds
    while time.thread_time() < end:
        np.exp(values)


def _cpu_seconds(processes: list[int]) -> list[float]:
    """Linux's clock for each process's CPU time, which is finer than the ticks in /proc."""
    return [time.clock_gettime(~one << 3 | 2) for one in processes]
