"""Keeps BLAS from starting threads of its own, which would fight with ours.

Some libraries have one limit for the process, and others one for each thread. threadpoolctl lets only the thread
that lowered a process's limit raise it again, and that thread's job may not be the last to end. So a thread of our
own holds the process's limits from the first job's start to the last one's end, and each job lowers its own too.
"""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache

from threadpoolctl import ThreadpoolController

_lock = threading.Lock()
_shared, _jobs = ExitStack(), set[object]()


@contextmanager
def serial_blas() -> Iterator[None]:
    """Any number of threads may be inside. When the last has left, the limits are what the first one found."""
    job = object()
    try:
        with _lock:
            _jobs.add(job)
            if len(_jobs) == 1:
                _shared.enter_context(_process_limits())
            own = _lowered()
        with own:
            yield
    finally:
        with _lock:
            _jobs.discard(job)
            if not _jobs:
                _shared.close()


@contextmanager
def _process_limits() -> Iterator[None]:
    """This takes a plain thread, since Python's thread pools refuse work once the main thread has ended."""
    lowered, released = threading.Event(), threading.Event()

    def hold() -> None:
        try:
            with _lowered():
                lowered.set()
                released.wait()
        finally:
            lowered.set()

    holder = threading.Thread(target=hold, name="streamsvm-blas", daemon=True)
    try:
        holder.start()
        lowered.wait()
        yield
    finally:
        released.set()
        holder.join()


def _lowered() -> ExitStack:
    """Lower each limit to 1. Closing the result restores only those that this call changed."""
    changed = ExitStack()
    for library in _libraries():
        if _is_threaded(library):
            with ExitStack() as attempt:
                attempt.enter_context(library.limit(limits=1))
                if not _is_threaded(library):  # otherwise another thread controls it
                    changed.push(attempt.pop_all())
    return changed


def _is_threaded(library: ThreadpoolController) -> bool:
    return library.info()[0]["num_threads"] != 1


@cache
def _libraries() -> list[ThreadpoolController]:
    blas = ThreadpoolController().select(user_api="blas")
    return [blas.select(filepath=library["filepath"]) for library in blas.info()]
