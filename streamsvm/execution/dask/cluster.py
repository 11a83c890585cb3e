"""Tasks on the workers of a Dask cluster."""

import logging
import math
import pickle
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent import futures
from copy import copy
from dataclasses import dataclass
from itertools import chain, cycle, islice, repeat
from typing import Any, cast
from uuid import uuid4

import numpy as np
from dask.task_spec import List, Task
from distributed import Future

from streamsvm.execution.dask import shuffle
from streamsvm.execution.dask.arrays import BLOCK_BYTES, DaskRows
from streamsvm.execution.dask.connection import SchedulerConnection
from streamsvm.execution.dask.kept import Light, kept
from streamsvm.execution.dask.link import DaskLink
from streamsvm.execution.dask.worker import (
    Message,
    TaskLimits,
    from_copy,
    from_file,
    halt,
    packed,
    perform,
    why_unreadable,
)
from streamsvm.execution.executor import LazyBlock, counted, unchanged
from streamsvm.execution.held import Held, Pick, overlaps, part_count, stacked
from streamsvm.kernels.threads import Stopped, ThreadGroup
from streamsvm.rows.block import Block, block_bytes, stack
from streamsvm.rows.source import RowSource, rows_within, spans
from streamsvm.rows.view import Selection, View

_log = logging.getLogger(__name__)
_AHEAD = 4  # tasks for each thread that are sent before the first one's result is taken
_BACKLOG, _LEAST_BACKLOG = 8, 32  # the same while the workers lag behind: for each thread, and in addition
_MESSAGE_BYTES = 1 << 23  # Dask warns of larger graphs
_WHOLE_BYTES = 16e6  # parts that a task may fetch whole, however few of their rows it wants
_SENT_AT_ONCE = 8
_FAN_OUT = 6  # the workers that one sends a broadcast value to
_REPLICA_SHARE = 2 / 3  # of the bytes that a worker keeps
_PARTS_A_STRETCH = 4  # smaller parts than that are taken several at a time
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


class Cluster:
    """`client` is a distributed.Client, which is left open, or a scheduler's address or file."""

    is_remote = True

    def __init__(self, client: Any, threads: ThreadGroup) -> None:
        self.threads, self._connection, self._job = threads, SchedulerConnection(client), uuid4().hex
        self.client = self._connection.client
        # By the source's id, which stays unique because the source is held here.
        self._locations: dict[int, tuple[RowSource, bytes | RowSource]] = {}
        self._halted: set[str] = set()  # the workers that have been told to stop
        self._give_up_at = math.inf
        self._other_jobs: list[str] = []
        self._replicated: set[bytes] = set()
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

    def rows(self, source: RowSource, selection: Selection) -> Any:
        if not (selection.stop - selection.start if isinstance(selection, slice) else len(selection)):
            return source.read(0, 0)
        if isinstance(source, View):
            located = source.locate(selection)
            rows = self.rows(source.base, located)
            return rows if source.transform is None else LazyBlock(source.transform, (rows, located))
        if isinstance(location := self._located(source), bytes):
            return LazyBlock(from_copy if location in self._replicated else from_file, (self._job, location, selection))
        return self._picked(location, selection) if isinstance(location, Held) else self.rows(location, selection)

    def values(self, column: Any, span: tuple[int, int]) -> Any:
        """Stands for a range of a column, or of what a function reads. Those of the driver go with the task."""
        if self.holds(column):
            return self.rows(column, slice(*span))
        return column if column is None else getattr(column, "read", column)(*span)

    def holds(self, values: Any) -> bool:
        """A restart of the cluster cancels all its results."""
        return isinstance(values, Held) and values.link.client is self.client and not values.parts[0].cancelled()

    def held(self, parts: list[Any], starts: Iterable[int], pick: Pick, empty: Block, row_bytes: float = 0) -> Held:
        """Some value of each row, from the results of `keep` or `shuffle`. It may outlast the job."""
        self._lasts = True
        row_bytes = row_bytes or block_bytes(np.zeros((1, *empty.shape[1:]), empty.dtype))
        return Held(self._connection.link, parts, np.array(list(starts)), empty, row_bytes, pick)

    def stretches(self, source: RowSource, most_rows: int) -> list[tuple[int, int]]:
        """Ranges of the rows, for a task each. They lie within the parts, or else are equally many for each slot."""
        location: Any = source
        while isinstance(location, View) and location.index is None:
            location = location.base
        location = location if isinstance(location, View) else self._located(location)
        count = part_count(source.n_rows, most_rows, self.slots)
        is_in_parts = isinstance(location, Held) and len(location.parts) <= _PARTS_A_STRETCH * count
        starts = location.starts if is_in_parts else np.arange(count + 1) * source.n_rows // count
        return [
            (low + start, low + stop)
            for low, size in zip(starts.tolist(), np.diff(starts).tolist(), strict=False)
            if size
            for start, stop in spans(size, -(-size // -(-size // most_rows)))
        ]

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
        sources, groups = {}, [(first, others)]
        while groups:
            sources |= {worker: value for value, some in groups if len(some) <= _FAN_OUT for worker in some}
            parts = [
                (value, some[place::count])
                for value, some in groups
                if len(some) > _FAN_OUT
                for count in [min(_FAN_OUT, -(-len(some) // _FAN_OUT))]
                for place in range(count)
            ]
            relays = self.share_each("relay", _light, [(anchors[some[0]], unchanged, value) for value, some in parts])
            sources |= {some[0]: relay for relay, (_, some) in zip(relays, parts, strict=True)}
            groups = [(relay, some[1:]) for relay, (_, some) in zip(relays, parts, strict=True)]
        return [sources.get(holders.get(one.key), first) for one in beside]

    def replicate(self, source: RowSource) -> bool:
        """Only rows that the workers read from a file, each for itself."""
        while isinstance(source, View):
            source = source.base
        if isinstance(location := self._located(source), bytes) and location not in self._replicated:
            if (n_bytes := source.n_rows * source.row_bytes) > _REPLICA_SHARE * self.kept_bytes:
                return False
            self._replicated.add(location)
            self.kept_bytes -= n_bytes
        return isinstance(location, bytes)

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

    def beside(self, threads: ThreadGroup) -> "Cluster":
        """For a part of the job that has a deadline of its own. It needs no closing."""
        own, self._lasts = copy(self), True
        own.threads, own._job, own._halted = threads, uuid4().hex, set()
        self._other_jobs.append(own._job)
        return own

    def close(self) -> None:
        self.threads.stop.set()
        self._locations.clear()
        self._connection.close(halt, [self._job, *self._other_jobs], self._lasts)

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

    def _located(self, source: RowSource) -> bytes | RowSource:
        if self.holds(source):
            return source
        if id(source) not in self._locations:
            self._locations[id(source)] = source, self._location_of(source)
        return self._locations[id(source)][1]

    def _location_of(self, source: RowSource) -> bytes | RowSource:
        """Where workers find the rows: in the files that a pickle names, or in parts that they hold."""
        if isinstance(source, DaskRows):
            return source.on_workers(self.client)
        if (rows := getattr(source, "fileless_rows", None)) is not None:
            return rows if isinstance(rows, View) or self.holds(rows) else self._sent_rows(source)
        if hasattr(source, "check_visible"):
            pickled = pickle.dumps(source)
            if (error := next(filter(None, self.everywhere(why_unreadable, pickled)), None)) is None:
                return pickled  # a slow worker finds out at its first read
            if not getattr(source, "is_temporary", False):
                raise error
            _log.warning("sending the rows to the workers; with --scratch on a shared disk they read their own")
        return self._sent_rows(source)

    def _sent_rows(self, source: RowSource) -> Held:
        """The driver's rows. Scattered data dies with its worker; a task's argument stays with the scheduler."""
        name, blocks = f"svm-rows-{uuid4().hex}", []
        pieces = list(spans(source.n_rows, rows_within(source, BLOCK_BYTES)))
        for number, span in enumerate(pieces):
            blocks.append(self.client.submit(stack, [source.read(*span)], key=(name, number)))
            if number >= _SENT_AT_ONCE:  # or the unsent messages would grow into a second copy of the rows
                self._await(blocks[number - _SENT_AT_ONCE])
        starts = np.array([0, *(stop for _, stop in pieces)])
        return Held(DaskLink(self.client), blocks, starts, source.read(0, 0), source.row_bytes)

    def _picked(self, held: Held, selection: Selection) -> LazyBlock:
        """Rows from all over the data are picked out where they lie, and only they move."""
        pieces, numbers = held.pieces(selection), [number for number, _ in overlaps(held.starts, selection)]
        if len(pieces) > 1 and np.diff(held.starts)[numbers].sum() * held.row_bytes > _WHOLE_BYTES:
            pieces = self.share_each("pick", unchanged, zip(pieces))
        return LazyBlock(stacked, tuple(pieces))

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


def _in_turn(workers: dict[str, int]) -> list[str]:
    """Each worker once for each of its threads, with every worker's first thread before anyone's second."""
    return [one for turn in range(max(workers.values(), default=0)) for one in workers if turn < workers[one]]


def _without_threads(threads: ThreadGroup, function: Callable[..., Any], *arguments: Any) -> Any:
    return function(*arguments)


def _light(anchor: Any, function: Callable[..., Any], *arguments: Any) -> Light:
    return Light(function(*arguments))


def _keeping(threads: ThreadGroup, job: str, most_bytes: float, task: Callable[..., Any], *arguments: Any) -> Any:
    return kept(task(threads, *arguments), job, most_bytes)
