"""Keeps BLAS from starting threads of its own, which would fight with ours."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

from threadpoolctl import ThreadpoolController

_controller = cache(ThreadpoolController)
_limits: list[Any] = []  # one for each job that is running
_lock = threading.Lock()


@contextmanager
def serial_blas() -> Iterator[None]:
    """The limit is the whole process's, so the last job to leave restores what the first one found."""
    with _lock:
        _limits.append(_controller().limit(limits=1, user_api="blas"))
    try:
        yield
    finally:
        with _lock:
            _limits.pop().restore_original_limits()
