"""What crosses the wire for one task, and how a Dask worker carries it out."""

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
from distributed import Future, get_worker

from streamsvm.kernels.team import Team
from streamsvm.rows.block import Block
from streamsvm.rows.view import Selection, select


@dataclass(frozen=True)
class Unread:
    """Stands for the block `function(*arguments)`, which the task that needs it makes."""

    function: Callable[..., Block]
    arguments: tuple


class Terms(NamedTuple):
    """How a task may use its worker."""

    job: str
    group: str  # tasks of one group share `at_once`
    at_once: int
    seconds_left: float  # a duration, since the machines' clocks need not agree


class _Packer(cloudpickle.Pickler):
    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file)
        self.futures: list[Future] = []

    def persistent_id(self, value: Any) -> int | None:
        if not isinstance(value, Future):
            return None
        self.futures.append(value)
        return len(self.futures) - 1

    def reducer_override(self, value: Any) -> Any:
        """Consecutive row numbers would be most of a scan's message, so they go as their two ends."""
        is_index = type(value) is np.ndarray and value.dtype == np.int64 and value.ndim == 1 and len(value) > 64
        if is_index and int(value[-1]) - int(value[0]) + 1 == len(value) and (value[1:] > value[:-1]).all():
            return np.arange, (int(value[0]), int(value[-1]) + 1)
        return super().reducer_override(value)


def packed(terms: Terms, task: Callable[..., Any], arguments: tuple) -> tuple[bytes, list[Future]]:
    """A call as bytes, which Dask neither searches nor unpickles on the way, and the futures that it names."""
    packer = _Packer(file := io.BytesIO())
    packer.dump((terms, task, arguments))
    return file.getvalue(), packer.futures


class _Unpacker(pickle.Unpickler):
    def __init__(self, pieces: Iterable[bytes], values: Sequence[Any]) -> None:
        super().__init__(io.BytesIO(b"".join(pieces)))
        self.values = values

    def persistent_load(self, number: int) -> Any:
        return self.values[number]


class _Gate:
    """Lets `width` tasks compute, and one more read its rows meanwhile."""

    def __init__(self, width: int) -> None:
        self.entry, self.turn = threading.Semaphore(width + 1), threading.Semaphore(width)


@dataclass
class _Job:
    """What a worker's process keeps between the tasks of one fit or prediction."""

    stop: threading.Event = field(default_factory=threading.Event)
    files: dict[bytes, Any] = field(default_factory=dict)
    gates: WeakValueDictionary = field(default_factory=WeakValueDictionary)


_lock = threading.Lock()


@lru_cache(maxsize=256)  # bounded, since a driver that was killed never says that its job is over
def _kept(job: str) -> _Job:
    return _Job()


def _job(job: str) -> _Job:
    with _lock:
        return _kept(job)


def perform(pieces: list[bytes], *values: Any) -> Any:
    """Run a packed call, given the values of its futures."""
    terms, task, arguments = _Unpacker(pieces, values).load()
    worker, job = get_worker(), _job(terms.job)
    width = min(terms.at_once, worker.state.nthreads)
    team = Team(worker.state.nthreads // width, job.stop, time.monotonic() + terms.seconds_left)
    with _lock:
        gate = job.gates.setdefault((worker.address, terms.group), _Gate(width))
    with gate.entry:
        ready = _read(arguments)
        with gate.turn:
            return task(team, *ready)


def _read(arguments: tuple) -> list[Any]:
    return [one.function(*_read(one.arguments)) if isinstance(one, Unread) else one for one in arguments]


def from_file(job: str, pickled: bytes, selection: Selection) -> Block:
    """Rows of a source that pickles by its path. The job's first read opens it, or says that it cannot."""
    files = _job(job).files
    return select(files.get(pickled) or files.setdefault(pickled, pickle.loads(pickled)), selection)


def why_unreadable(pickled: bytes) -> Exception | None:
    try:
        pickle.loads(pickled).check_visible()
    except (OSError, ValueError) as error:
        return error
    return None


def halt(job: str) -> None:
    """Give the job's tasks the stop signal, and let go of its files."""
    state = _job(job)
    state.stop.set()
    state.files.clear()
