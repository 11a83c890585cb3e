"""The connection to a Dask scheduler. Nothing here blocks for long, so that the driver can always stop."""

import asyncio
import logging
import random
from collections.abc import Awaitable, Callable, Sequence
from concurrent.futures import CancelledError, Future, wait
from typing import Any

from distributed.client import ClosedClientError
from distributed.comm import CommClosedError

from streamsvm.execution.dask.deaths import LIKELY_CAUSES, explaining_deaths
from streamsvm.execution.dask.installed import inquiry, require_no_faults
from streamsvm.execution.dask.link import link_to

_log = logging.getLogger(__name__)
_WATCH_SECONDS = 0.5
_LAST_CALL_SECONDS = 0.5


class SchedulerConnection:
    """`workers` has each worker's number of threads, by its address, and is kept up to date in the background."""

    def __init__(self, client: Any) -> None:
        self.link: Any = link_to(client)
        self.client: Any = self.link.client
        if self.client.status != "running" or self.client.asynchronous:
            raise ValueError(
                f"client must be a running Client without asynchronous=True, but it is {self.client.status}; "
                "set client=None to work on this machine"
            )
        self.address = self.client.scheduler.address
        self.workers: dict[str, int] = {}
        self._salt = random.SystemRandom().random()
        self._asked: set[str] = set()  # the workers that have been asked about their streamsvm
        self._inquiries: list[Future] = []
        self._faults: dict[str, dict[str, str | None]] = {"scheduler": {}, "worker": {}}
        self._inquiries.append(self.in_background(self._ask_scheduler))
        self.set_workers(self.client.nthreads())
        self._watch = self.in_background(self._watch_workers)

    def set_workers(self, workers: dict[str, int]) -> None:
        """They are put in a random order, so that jobs that share the cluster do not all favour one worker."""
        self.workers = dict(sorted(workers.items(), key=lambda worker: hash((self._salt, worker[0]))))
        if new := [address for address in workers if address not in self._asked]:
            self._asked.update(new)
            self._inquiries.append(self.in_background(lambda: self._ask_workers(new)))

    def have_all_answered(self, seconds: float) -> bool:
        """Wait so long for the scheduler and the workers to say which streamsvm they have. Raises if it is not ours."""
        is_complete = not wait(self._inquiries.copy(), seconds).not_done
        self.require_usable()
        return is_complete

    def map(self, function: Callable[..., Any], *arguments: list[Any], **options: Any) -> Any:
        """The options must give the keys. Dask would hash every byte of a pure call's arguments all the same."""
        self.require_usable()
        try:
            return self.client.map(function, *arguments, pure=False, **options)
        except ClosedClientError:
            self.require_alive()
            raise

    def holders(self, results: Sequence[Any]) -> dict[Any, str]:
        """A worker that has each of the results, by its key, for those that are finished."""
        keys = [one.key for one in results]
        found = self.outcome(self.in_background(lambda: self.client.scheduler.who_has(keys=keys)))
        return {key: min(workers) for key, workers in found.items() if workers}

    def submit_graph(self, graph: dict, keys: list[Any]) -> Any:
        self.require_usable()
        return self.client.get(graph, keys, sync=False)

    def outcome(self, result: Future) -> Any:
        """The value of a finished call in the background."""
        try:
            with explaining_deaths():
                return result.result()
        except (CancelledError, CommClosedError) as error:
            self.require_alive()
            raise ConnectionError(f"the scheduler at {self.address} was lost, or cancelled a task") from error

    def in_background(self, begin: Callable[[], Awaitable]) -> Future:
        """Call the client on its own event loop, where its methods return awaitables."""

        async def awaited() -> Any:
            return await begin()

        self.require_alive()
        return asyncio.run_coroutine_threadsafe(awaited(), self.client.loop.asyncio_loop)

    def on_all_workers(self, function: Callable[..., Any], *arguments: Any) -> Future:
        """Results by worker, however busy they are. A worker that dies meanwhile is left out."""
        return self.in_background(lambda: self.client.run(function, *arguments, on_error="ignore"))

    def require_alive(self) -> None:
        if self.client.status != "running":
            raise ConnectionError(
                f"lost the Dask scheduler at {self.address}; with checkpoint=, the same call resumes on a new one"
            )

    def require_usable(self) -> None:
        """The scheduler lives, and no process is known to have the wrong streamsvm."""
        self.require_alive()
        for role, faults in self._faults.items():
            require_no_faults(role, faults)

    def close(self, function: Callable[..., Any], *arguments: Any) -> None:
        """Make a last call on every worker."""
        if self.client.status == "running":
            self._watch.cancel()
            wait([self.on_all_workers(function, *arguments)], _LAST_CALL_SECONDS)
        self.link = None

    async def _watch_workers(self) -> None:
        while True:
            await asyncio.sleep(_WATCH_SECONDS)
            earlier = self.workers
            self.set_workers(await self.client.nthreads())
            if earlier and not self.workers:
                message = "no Dask worker is left, after the loss of %s; waiting for a new one. %s"
                _log.warning(message, next(iter(earlier)), LIKELY_CAUSES)

    async def _ask_scheduler(self) -> None:
        self._faults["scheduler"] = {self.address: await self.client.run_on_scheduler(inquiry())}

    async def _ask_workers(self, addresses: list[str]) -> None:
        answers = await self.client.run(inquiry(), workers=addresses, on_error="ignore")
        # This is a new dictionary, since the driver's thread may be reading the old one.
        self._faults["worker"] = self._faults["worker"] | {
            address: fault for address, fault in answers.items() if fault
        }
