"""The message that carries a task to a Dask worker, and how it runs there within its job's threads and memory."""

import io
import pickle
import threading
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

import cloudpickle
import numpy as np
from dask.task_spec import TaskRef
from distributed import Future, get_worker

from streamsvm.budget import release_freed
from streamsvm.execution.dask.kept import value_of
from streamsvm.execution.executor import resolved
from streamsvm.kernels.threads import ThreadGroup
from streamsvm.rows.block import Block
from streamsvm.rows.source import MemoryRows
from streamsvm.rows.view import Selection, select


class TaskLimits(NamedTuple):
    """How much of its worker's threads and time a task may use."""

    job: str  # one fit or prediction; empty if the driver only reads some results
    group: str  # the tasks of one call of `map`
    at_once: int  # how many tasks of the group may compute at once on one worker
    seconds_left: float  # a duration, since the machines' clocks need not agree


class Message(NamedTuple):
    content: bytes  # the pickled call, which Dask neither searches nor unpickles on the way
    futures: list[Future]  # those that the call names


class _Packer(cloudpickle.Pickler):
    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file)
        self.futures: list[Future] = []

    def persistent_id(self, value: Any) -> int | None:
        if not isinstance(value, Future | TaskRef):
            return None
        self.futures.append(value)
        return len(self.futures) - 1

    def reducer_override(self, value: Any) -> Any:
        """Consecutive row numbers would be most of a scan's message, so they go as their two ends."""
        is_index = type(value) is np.ndarray and value.dtype == np.int64 and value.ndim == 1 and len(value) > 64
        if is_index and int(value[-1]) - int(value[0]) + 1 == len(value) and (value[1:] > value[:-1]).all():
            return np.arange, (int(value[0]), int(value[-1]) + 1)
        return super().reducer_override(value)


def packed(limits: TaskLimits, task: Callable[..., Any], arguments: tuple) -> Message:
    packer = _Packer(file := io.BytesIO())
    packer.dump((limits, task, arguments))
    return Message(file.getvalue(), packer.futures)


class _Unpacker(pickle.Unpickler):
    def __init__(self, pieces: Iterable[bytes], values: Sequence[Any]) -> None:
        super().__init__(io.BytesIO(b"".join(pieces)))
        self.values = values

    def persistent_load(self, number: int) -> Any:
        return self.values[number]


def _unpacked(pieces: Iterable[bytes], values: Sequence[Any]) -> tuple[TaskLimits, Callable[..., Any], tuple]:
    """The call again, with the values in the places of its futures."""
    return _Unpacker(pieces, values).load()


class _Gate:
    """Lets `width` tasks compute, and one more read its rows meanwhile."""

    def __init__(self, width: int) -> None:
        self.entry, self.turn = threading.Semaphore(width + 1), threading.Semaphore(width)


@dataclass
class _JobState:
    """What a worker's process keeps between the tasks of one fit or prediction."""

    stop: threading.Event = field(default_factory=threading.Event)
    files: dict[bytes, Any] = field(default_factory=dict)
    copies: dict[bytes, MemoryRows] = field(default_factory=dict)
    reading: threading.Lock = field(default_factory=threading.Lock)
    gates: WeakValueDictionary = field(default_factory=WeakValueDictionary)
    group: str = ""  # of the latest task


_lock = threading.Lock()


@lru_cache(maxsize=256)  # bounded, since a driver that was killed never says that its job is over
def _kept(job: str) -> _JobState:
    return _JobState()


def _job(job: str) -> _JobState:
    with _lock:
        return _kept(job)


def perform(pieces: list[bytes], values: list[Any]) -> Any:
    """Run a packed call, given the values of its futures."""
    limits, task, arguments = _unpacked(pieces, list(map(value_of, values)))
    worker, job = get_worker(), _job(limits.job)
    width = min(limits.at_once, worker.state.nthreads)
    threads = ThreadGroup(worker.state.nthreads // width, job.stop, time.monotonic() + limits.seconds_left)
    with _lock:
        gate = job.gates.setdefault((worker.address, limits.group), _Gate(width))
    if (
        limits.job and job.group != limits.group
    ):  # another kind of work, which cannot reuse the memory that the last one freed
        job.group = limits.group
        release_freed()
    with gate.entry:
        ready = resolved(arguments)
        with gate.turn:
            return task(threads, *ready)


def from_file(job: str, pickled: bytes, selection: Selection) -> Block:
    """Rows of a source that pickles by its path. The job's first read opens it, or says that it cannot."""
    return select(_opened(job, pickled), selection)


def _opened(job: str, pickled: bytes) -> Any:
    files = _job(job).files
    return files.get(pickled) or files.setdefault(pickled, pickle.loads(pickled))


def from_copy(job: str, pickled: bytes, selection: Selection) -> Block:
    """The same, from a copy of all its rows, which this process reads once."""
    state = _job(job)
    with state.reading:
        if (rows := state.copies.get(pickled)) is None:
            if state.stop.is_set():  # nothing would let go of the copy
                return from_file(job, pickled, selection)
            source = _opened(job, pickled)
            rows = state.copies[pickled] = MemoryRows(source.read(0, source.n_rows))
    return select(rows, selection)


def why_unreadable(pickled: bytes) -> Exception | None:
    try:
        pickle.loads(pickled).check_visible()
    except (OSError, ValueError) as error:
        return error
    return None


def halt(jobs: list[str], lasts: bool = False, spares_running: bool = False) -> None:
    """Give the jobs' tasks the stop signal, and let go of their files.

    If their results are to last, tasks that begin later are not stopped, since Dask makes lost results again.
    It may be doing so just now, and a result whose task is stopped would be lost for good.
    """
    for state in map(_job, jobs):
        if not spares_running:
            state.stop.set()
        state.stop = threading.Event() if lasts else state.stop
        state.files.clear()
        state.copies.clear()
