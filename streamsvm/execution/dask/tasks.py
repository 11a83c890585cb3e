"""Tasks on the workers of a Dask cluster."""

import logging
import math
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent import futures
from copy import copy
from dataclasses import dataclass
from itertools import chain, cycle, islice, repeat
from typing import Any, Self, cast
from uuid import uuid4

import numpy as np
from dask.task_spec import List, Task
from distributed import Future

from streamsvm.execution.dask import shuffle
from streamsvm.execution.dask.connection import SchedulerConnection
from streamsvm.execution.dask.kept import Light, kept
from streamsvm.execution.dask.worker import (
    Message,
    TaskLimits,
    halt,
    packed,
    perform,
)
from streamsvm.execution.executor import counted, unchanged
from streamsvm.kernels.threads import Stopped, ThreadGroup
from streamsvm.rows.source import spans

_log = logging.getLogger(__name__)
_AHEAD = 4  # tasks for each thread that are sent before the first one's result is taken
_BACKLOG, _LEAST_BACKLOG = 8, 32  # the same while the workers lag behind: for each thread, and in addition
_MESSAGE_BYTES = 1 << 23  # Dask warns of larger graphs
_FAN_OUT = 6  # the workers that one sends a broadcast value to
_POLL_SECONDS, _GRACE_SECONDS, _VISIBILITY_SECONDS = 0.05, 0.7, 10.0
_KEPT = "kept"  # ends the name of a group of kept results
_ANSWER_SECONDS = 30.0  # a new worker imports streamsvm first, perhaps from a slow shared disk


class NoWorkers(Stopped, TimeoutError):
    """The time limit passed while the cluster had no worker. A fit that has coefficients by then returns them."""


@dataclass
class _SentTask:
    future: Future
    n_bytes: int
    worker: str | None  # the one that it was offered to
    message: Message | None  # kept if it was offered to one, in case it has to be sent again
    result: futures.Future | None = None  # once the driver has asked for it


class ClusterTasks:
    """`client` is a distributed.Client, which is left open, or a scheduler's address or file."""

    is_remote = True

    def __init__(self, client: Any, threads: ThreadGroup) -> None:
        self.threads, self._connection, self._job = threads, SchedulerConnection(client), uuid4().hex
        self.client = self._connection.client
        self._halted: set[str] = set()  # the workers that have been told to stop
        self._give_up_at = math.inf
        self._other_jobs: list[str] = []
        self._n_broadcasts = 0
        self._lasts = False  # whether some results are to outlast the job
        self.kept_bytes = math.inf  # of a worker's memory, for the results that it keeps
        try:
            self._await_a_worker()
            self._await_answers()
        except BaseException:
            self.close()
            raise
        self.n_threads = max(self._connection.workers.values(), default=1)  # fixed, as the memory plan rests on it

    @property
    def slots(self) -> int:
        return max(sum(self._connection.workers.values()), 1)

    def least_memory_limit(self) -> float:
        limits = [worker["memory_limit"] for worker in self.client.scheduler_info(n_workers=-1)["workers"].values()]
        return min(filter(None, limits), default=math.inf)

    def everywhere(self, function: Callable[..., Any], *arguments: Any) -> list[Any]:
        """The results from all the workers, or none if some are slow to answer."""
        answers = self._connection.on_all_workers(function, *arguments)
        has_answers = futures.wait([answers], _VISIBILITY_SECONDS).done
        return list(self._connection.outcome(answers).values()) if has_answers else []

    def share(self, name: str, function: Callable[..., Any], *arguments: Any) -> Any:
        return self.share_each(name, function, [arguments])[0]

    def share_each(self, name: str, function: Callable[..., Any], calls: Iterable[tuple]) -> list[Any]:
        group = f"svm-{name}-{uuid4().hex}"
        messages = [self._packed(group, self.n_threads, _without_threads, (function, *call)) for call in calls]
        return self._submit(group, 0, messages)

    def broadcast(self, name: str, function: Callable[..., Any], arguments: tuple, beside: Sequence[Any]) -> list[Any]:
        """It spreads along a tree, whose inner nodes are other workers each time.

        A node is a task that takes one of the kept results as well, and so runs where that lies.
        """
        holders = self._connection.holders(beside) if len(self._connection.workers) > _FAN_OUT else {}
        anchors = {holders[one.key]: one for one in beside if one.key in holders}
        self._n_broadcasts += 1
        root, *others = np.random.default_rng(self._n_broadcasts).permutation(list(anchors)).tolist() or [None]
        first = self.share(name, _light, anchors.get(root), function, *arguments)
        sources, groups = dict[Any, Any](), [(first, others)]
        while groups:
            sources |= {worker: value for value, some in groups if len(some) <= _FAN_OUT for worker in some}
            parts = [(value, own) for value, some in groups if len(some) > _FAN_OUT for own in _branches(some)]
            relays = self.share_each("relay", _light, [(anchors[some[0]], unchanged, value) for value, some in parts])
            sources |= {some[0]: relay for relay, (_, some) in zip(relays, parts, strict=True)}
            groups = [(relay, some[1:]) for relay, (_, some) in zip(relays, parts, strict=True)]
        return [sources.get(holders.get(one.key), first) for one in beside]

    def keep(self, name: str, task: Callable[..., Any], calls: Iterable[tuple], at_once: int) -> list[Any]:
        """Dask places these tasks by their arguments. Calls that carry many bytes wait for earlier ones to end.

        If the task is a generator, its result is the sequence of what it yields.
        """
        group, batch = f"svm-{name}-{uuid4().hex}{_KEPT}", []
        kept: list[Future] = []
        n_calls, calls = counted(calls, self.slots)
        at_once = self._at_once(n_calls, at_once)
        for call in calls:
            batch.append(self._packed(group, at_once, _keeping, (self._job, self.kept_bytes, task, *call)))
            if sum(len(message.content) for message in batch) > _MESSAGE_BYTES / 2:
                for earlier in kept[: -_AHEAD * self.slots]:
                    self._await(earlier)
                kept, batch = kept + self._submit(group, len(kept), batch), []
        kept += self._submit(group, len(kept), batch)
        return kept

    def shuffle(
        self,
        name: str,
        dtype: np.dtype,
        split: Callable[..., tuple[np.ndarray, np.ndarray]],
        senders: Iterable[tuple],
        merge: Callable[..., Any],
        receivers: Sequence[tuple],
    ) -> list[Any]:
        """Each call of `split` gives records of this type and their receivers. The results of `merge` are kept.

        `merge` takes a list of its records from each sender, and then its own arguments, which must be small.
        """
        lines, group, at_once = f"svm-{name}-{uuid4().hex}", f"svm-{name}-{uuid4().hex}{_KEPT}", self.n_threads

        def task(key: tuple, at_once: int, function: Callable[..., Any], *call: Any) -> Task:
            content, values = self._packed(key[0], at_once, function, call)
            return Task(key, perform, List(*self._pieces(content)), List(*values))

        sent = [
            task((lines, number, 0), at_once, shuffle.line, len(receivers), split, *call)
            for number, call in enumerate(senders)
        ]
        graph, columns = shuffle.transposed(lines, sent, len(receivers))
        keys, at_once = [(group, number) for number in range(len(receivers))], self._at_once(len(receivers), at_once)
        for key, column, call in zip(keys, columns, receivers, strict=True):
            graph[key] = task(
                key, at_once, _keeping, self._job, self.kept_bytes, shuffle.column, column, dtype, merge, *call
            )
        return self._connection.submit_graph(shuffle.fused(graph, [one.key for one in (*sent, *columns)]), keys)

    def map(self, name: str, task: Callable[..., Any], calls: Iterable[tuple], at_once: int) -> Iterator[Any]:
        """Dask would put the first tasks all where the shared rows are, so those are offered to the workers in turn.

        Once a group has over two tasks for each thread, Dask queues the others and hands them to idle workers.
        While the workers lag behind, that queue is lengthened, since an adaptive cluster grows by what it holds.
        """
        group, n_sent, workers = f"svm-{name}-{uuid4().hex}", 0, self._connection.workers
        n_calls, calls = counted(calls, self.slots)
        at_once = self._at_once(n_calls, at_once)
        offers = chain(islice(cycle(_in_turn(workers)), 2 * self.slots), repeat(None))
        pending: deque[_SentTask] = deque()
        backlog = 0
        try:
            while True:
                batch: list[Message] = []
                while self._may_send(pending, batch, backlog) and (call := next(calls, None)) is not None:
                    batch.append(self._packed(group, at_once, task, call))
                pending.extend(self._sent(group, n_sent, batch, offers))
                n_sent += len(batch)
                if not pending:
                    return
                first, *_ = (self._result_of(sent) for sent in islice(pending, _AHEAD * self.slots))
                if futures.wait([first], _POLL_SECONDS).done:
                    pending.popleft()
                    yield self._connection.outcome(first)
                    continue
                self._heed_stop()
                backlog += not pending[-1].future.done()
                for place, sent in enumerate(list(pending)):
                    if self._is_stranded(sent) and sent.message and sent.result:
                        sent.result.cancel()
                        (pending[place],), n_sent = self._sent(group, n_sent, [sent.message], repeat(None)), n_sent + 1
        finally:
            while pending:
                if result := pending.pop().result:
                    result.cancel()

    def beside(self, threads: ThreadGroup) -> Self:
        """For a part of the job that has a deadline of its own. It needs no closing."""
        own, self._lasts = copy(self), True
        own.threads, own._job, own._halted = threads, uuid4().hex, set()
        self._other_jobs.append(own._job)
        return own

    def close(self, has_succeeded: bool = False) -> None:
        spares = self._lasts and has_succeeded and not self.threads.stop.is_set()
        self.threads.stop.set()
        self._connection.close(halt, [self._job, *self._other_jobs], self._lasts, spares)

    def _await_a_worker(self) -> None:
        """With a task, because an adaptive cluster starts workers only for tasks."""
        if not self._connection.workers:
            _log.warning("waiting for a worker to join the Dask scheduler at %s", self._connection.address)
            self._await(self.client.submit(int, key=f"svm-wait-{self._job}"))
            self._connection.set_workers(self.client.nthreads())

    def _await_answers(self) -> None:
        """No task is sent until all have said which streamsvm they have. A very late answer counts when it comes."""
        give_up_at = min(time.monotonic() + _ANSWER_SECONDS, self.threads.deadline)
        while not self._connection.have_all_answered(_POLL_SECONDS) and time.monotonic() < give_up_at:
            pass

    def _await(self, future: Future) -> None:
        while not future.done():
            time.sleep(_POLL_SECONDS / 10)
            self._heed_stop()

    def _at_once(self, n_calls: int, most: int) -> int:
        """With fewer tasks than threads, each may have several."""
        return min(most, -(-n_calls // max(len(self._connection.workers), 1))) if n_calls < self.slots else most

    def _may_send(self, pending: deque[_SentTask], batch: list[Message], backlog: int) -> bool:
        if (n_tasks := len(pending) + len(batch)) < _AHEAD * self.slots:
            return True
        most = min(_AHEAD * self.slots + backlog, _BACKLOG * self.slots + _LEAST_BACKLOG)
        return n_tasks < most and sum(sent.n_bytes for sent in pending) < _MESSAGE_BYTES and not batch

    def _packed(self, group: str, at_once: int, task: Callable[..., Any], call: tuple) -> Message:
        seconds_left = -math.inf if self.threads.stop.is_set() else self.threads.deadline - time.monotonic()
        return packed(TaskLimits(self._job, group, max(at_once, 1), seconds_left), task, call)

    def _sent(self, group: str, first: int, messages: list[Message], offers: Iterator[str | None]) -> list[_SentTask]:
        """A task that takes a kept result is offered to no worker, since it belongs where that lies."""
        if any(str(future.key[0]).endswith(_KEPT) for message in messages for future in cast(Any, message.futures)):
            futures = self._submit(group, first, messages)
            return [
                _SentTask(one, len(message.content), None, None) for one, message in zip(futures, messages, strict=True)
            ]
        sent = []
        for number, (message, worker) in enumerate(zip(messages, offers, strict=False), first):
            (future,) = self._submit(group, number, [message], workers=worker, allow_other_workers=bool(worker))
            sent.append(_SentTask(future, len(message.content), worker, message if worker else None))
        return sent

    def _submit(self, group: str, first: int, messages: list[Message], **options: Any) -> list[Future]:
        """As few graphs as Dask accepts without a warning. A message that is too large for one goes in pieces."""
        futures: list[Future] = []
        step = max(_MESSAGE_BYTES // max((len(message.content) for message in messages), default=1), 1)
        for start, stop in spans(len(messages), step):
            keys, some = [(group, first + number) for number in range(start, stop)], messages[start:stop]
            pieces, values = [self._pieces(one.content) for one in some], [one.futures for one in some]
            futures += self._connection.map(perform, pieces, values, key=keys, **options)
        return futures

    def _pieces(self, content: bytes) -> list[Any]:
        pieces = [content[start:stop] for start, stop in spans(len(content), _MESSAGE_BYTES)]
        if len(pieces) == 1:
            return pieces
        return [self._connection.map(bytes, [one], key=[f"svm-arguments-{uuid4().hex}"])[0] for one in pieces]

    def _result_of(self, sent: _SentTask) -> futures.Future:
        """The result comes in the background."""
        future = sent.future
        sent.result = sent.result or self._connection.in_background(lambda: future)
        return sent.result

    def _is_stranded(self, sent: _SentTask) -> bool:
        """If a task's worker dies while no other runs, Dask waits for that very worker to come back."""
        return sent.worker not in (None, *self._connection.workers) and not sent.future.done()

    def _heed_stop(self) -> None:
        """Pass the stop signal or the deadline on to the workers, so that their tasks return early."""
        self._connection.require_usable()
        try:
            self.threads.check()
        except Stopped:
            workers = self._connection.workers
            self._give_up_at = min(self._give_up_at, time.monotonic() + _GRACE_SECONDS)
            if not self._halted.issuperset(workers):
                self._halted.update(workers)
                self._connection.on_all_workers(halt, [self._job])
            if time.monotonic() > self._give_up_at and self.threads.stop.is_set():
                raise
            if time.monotonic() > self._give_up_at and not workers:
                address = self._connection.address
                raise NoWorkers(f"no worker joined the scheduler at {address} within max_time") from None


def _branches(workers: list[str]) -> list[list[str]]:
    count = min(_FAN_OUT, -(-len(workers) // _FAN_OUT))
    return [workers[place::count] for place in range(count)]


def _in_turn(workers: dict[str, int]) -> list[str]:
    """Each worker once for each of its threads, with every worker's first thread before anyone's second."""
    return [one for turn in range(max(workers.values(), default=0)) for one in workers if turn < workers[one]]


def _without_threads(threads: ThreadGroup, function: Callable[..., Any], *arguments: Any) -> Any:
    return function(*arguments)


def _light(anchor: Any, function: Callable[..., Any], *arguments: Any) -> Light:
    return Light(function(*arguments))


def _keeping(threads: ThreadGroup, job: str, most_bytes: float, task: Callable[..., Any], *arguments: Any) -> Any:
    return kept(task(threads, *arguments), job, most_bytes)
