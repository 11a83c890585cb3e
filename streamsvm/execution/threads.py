"""Tasks on this process's threads."""

import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future
from dataclasses import replace
from itertools import islice
from typing import Any

from streamsvm.execution.executor import LazyBlock, counted, resolved
from streamsvm.execution.heaps import thread_pool
from streamsvm.kernels.threads import ThreadGroup
from streamsvm.rows.source import RowSource
from streamsvm.rows.view import Selection, select


class ThreadExecutor:
    is_remote = False

    def __init__(self, threads: ThreadGroup) -> None:
        self.threads = threads
        self.slots = self.n_threads = threads.size

    def rows(self, source: RowSource, selection: Selection) -> Any:
        return LazyBlock(select, (source, selection))

    def share(self, name: str, function: Callable[..., Any], *arguments: Any) -> Any:
        return function(*resolved(arguments))

    def share_each(self, name: str, function: Callable[..., Any], calls: Iterable[tuple]) -> list[Any]:
        return [self.share(name, function, *call) for call in calls]

    def broadcast(self, name: str, function: Callable[..., Any], arguments: tuple, beside: Sequence[Any]) -> list[Any]:
        return [self.share(name, function, *arguments)] * len(beside)

    def replicate(self, source: RowSource) -> bool:
        return False

    def keep(self, name: str, task: Callable[..., Any], calls: Iterable[tuple], at_once: int) -> list[Any]:
        return list(self.map(name, task, calls, at_once))

    def map(self, name: str, task: Callable[..., Any], calls: Iterable[tuple], at_once: int) -> Iterator[Any]:
        n_calls, calls = counted(calls, max(min(at_once, self.slots), 2))
        if n_calls == 1:
            yield task(self.threads, *resolved(next(calls)))
            return
        at_once = max(min(at_once, self.slots, n_calls), 1)
        threads, turn = replace(self.threads, size=self.slots // at_once), threading.Semaphore(at_once)

        def run(arguments: tuple) -> Any:
            ready = resolved(arguments)  # before its turn, so that reading overlaps computing
            with turn:
                return task(threads, *ready)

        yield from self._spread(name, run, calls, at_once)

    def _spread(self, name: str, run: Callable[[tuple], Any], calls: Iterator[tuple], at_once: int) -> Iterator[Any]:
        pool = thread_pool(at_once + 1, f"streamsvm-{name}", self.threads.budget)
        pending: deque[Future] = deque()
        try:
            for call in calls:
                pending.append(pool.submit(run, call))
                if len(pending) > 2 * at_once:
                    yield pending.popleft().result()
            while pending:
                yield pending.popleft().result()
        finally:
            pool.shutdown(wait=not pending, cancel_futures=True)

    def close(self, has_succeeded: bool = False) -> None:
        self.threads.stop.set()


class DaskThreadExecutor(ThreadExecutor):
    """The same, through Dask's threaded scheduler, so that Dask's callbacks and profilers see the tasks."""

    def _spread(self, name: str, run: Callable[[tuple], Any], calls: Iterator[tuple], at_once: int) -> Iterator[Any]:
        from dask.task_spec import DataNode, Task
        from dask.threaded import get

        pool, done = thread_pool(at_once + 1, f"streamsvm-{name}", self.threads.budget), 0
        try:
            while batch := list(islice(calls, 4 * at_once)):
                keys = [(name, done + number) for number in range(len(batch))]
                graph = {key: Task(key, run, DataNode(None, call)) for key, call in zip(keys, batch, strict=True)}
                yield from get(graph, keys, pool=pool)
                done += len(batch)
            pool.shutdown()  # the threads hand their memory back as they end
        finally:
            pool.shutdown(wait=False, cancel_futures=True)
