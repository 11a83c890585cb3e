"""Results that stay on a worker: in its memory while the job's share of that lasts, and after that in its scratch."""

import mmap
import os
import pickle
import threading
import weakref
from collections import Counter
from collections.abc import Callable, Generator, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, Self
from uuid import uuid4

import cloudpickle
from distributed import get_worker

_ALIGNMENT = 64
_COST_IN_SCRATCH = 4_000_000  # the size that Dask is told, so that it neither spills the file nor moves it freely

_lock = threading.RLock()  # a finalizer may run while its own thread holds it
_held: Counter[str] = Counter()  # the bytes in this process's memory, by job


class Kept:
    """Holds a value whose bulk is arrays. When Dask moves it, the first task that uses it there decides anew where."""

    def __init__(self, value: Any, job: str, most_bytes: float, n_bytes: int = 0) -> None:
        self._job, self._most_bytes, self._n_bytes = job, most_bytes, n_bytes
        self._load: Callable[[], Any] = lambda: value
        self._is_settled, self._is_in_scratch, self._settling = False, False, threading.Lock()

    def settled(self) -> Self:
        """Keep the value in memory or move it to a scratch file. Only a task may call this, as it needs the worker."""
        with self._settling:
            if not self._is_settled:
                buffers: list[pickle.PickleBuffer] = []
                outline = cloudpickle.dumps(self._load(), 5, buffers.append)  # all but the arrays; it is never written
                self._n_bytes = len(outline) + sum(buffer.raw().nbytes for buffer in buffers)
                if _reserve(self._job, self._n_bytes, self._most_bytes):
                    weakref.finalize(self, _release, self._job, self._n_bytes)
                else:
                    path = os.path.join(get_worker().local_directory, f"streamsvm-{uuid4().hex}")
                    weakref.finalize(self, _remove, path)
                    self._load = partial(_mapped, outline, path, _written(path, buffers))
                    self._is_in_scratch = True
                self._is_settled = True
        return self

    def value(self) -> Any:
        return self.settled()._load()

    def __reduce__(self) -> tuple:
        return Kept, (self._load(), self._job, self._most_bytes, self._n_bytes)

    def __sizeof__(self) -> int:
        return min(self._n_bytes, _COST_IN_SCRATCH) if self._is_in_scratch else self._n_bytes


class KeptSeries(Sequence):
    """What a generator has yielded. Each value is kept as it comes, so they may be far too many for the memory."""

    def __init__(self, values: list[Kept]) -> None:
        self._values = values

    def __len__(self) -> int:
        return len(self._values)

    def __getitem__(self, number: Any) -> Any:
        return self._values[number].value()

    def __sizeof__(self) -> int:
        return sum(one.__sizeof__() for one in self._values)


class Light:
    """A value that is to go to the tasks that take it. Dask is told that it is tiny, or they would go to it."""

    def __init__(self, value: Any) -> None:
        self._value = value

    def value(self) -> Any:
        return self._value

    def __sizeof__(self) -> int:
        return 0


def kept(result: Any, job: str, most_bytes: float) -> Kept | KeptSeries:
    if isinstance(result, Generator):
        return KeptSeries([Kept(value, job, most_bytes).settled() for value in result])
    return Kept(result, job, most_bytes).settled()


def value_of(result: Any) -> Any:
    return result.value() if isinstance(result, Kept | Light) else result


def _reserve(job: str, n_bytes: int, most_bytes: float) -> bool:
    with _lock:
        if fits := _held[job] + n_bytes <= most_bytes:
            _held[job] += n_bytes
        return fits


def _release(job: str, n_bytes: int) -> None:
    with _lock:
        _held[job] -= n_bytes
        if not _held[job]:
            del _held[job]


def _written(path: str, buffers: list[pickle.PickleBuffer]) -> list[tuple[int, int]]:
    """Write the buffers to a new file, and return the place of each."""
    spans = []
    with open(path, "xb") as file:
        for buffer in buffers:
            start = file.tell()
            spans.append((start, start + file.write(buffer.raw())))
            file.write(bytes(-file.tell() % _ALIGNMENT))
        file.write(bytes(1))  # an empty file cannot be mapped
    return spans


def _mapped(outline: bytes, path: str, spans: list[tuple[int, int]]) -> Any:
    """The file stays mapped for as long as the value is in use, so a task reads only the rows that it picks."""
    with open(path, "rb") as file:
        content = memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY))
    return pickle.loads(outline, buffers=[content[start:stop] for start, stop in spans])


def _remove(path: str) -> None:
    with suppress(FileNotFoundError):  # the worker has closed, and removed its folder
        os.remove(path)
