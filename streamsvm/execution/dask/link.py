"""The client of a Dask scheduler, for as long as a job or its results need one."""

import json
import math
import os
import threading
import weakref
from collections.abc import Sequence
from concurrent.futures import CancelledError
from typing import Any
from uuid import uuid4

from distributed import Client

from streamsvm.execution.dask.deaths import explaining_deaths
from streamsvm.execution.dask.worker import TaskLimits, packed, perform
from streamsvm.execution.executor import LazyBlock
from streamsvm.kernels.threads import ThreadGroup

_CONNECT_SECONDS = 5
_ANY_THREADS = 1 << 16
_CLOSED = (
    "the rows or the model were on the workers of a Dask cluster, which is now closed or lost; a model that stays in "
    "parts must be saved while its cluster runs"
)

_lock = threading.Lock()
_opened: weakref.WeakValueDictionary[tuple[int, str], "DaskLink"] = weakref.WeakValueDictionary()


class DaskLink:
    def __init__(self, client: Any) -> None:
        self.client = client

    def results(self, blocks: Sequence[LazyBlock]) -> list[Any]:
        if self.client.status != "running":
            raise ConnectionError(_CLOSED)
        limits = TaskLimits("", group := f"svm-pick-{uuid4().hex}", _ANY_THREADS, math.inf)
        contents, futures = zip(*(packed(limits, _itself, (block,)) for block in blocks), strict=True)
        keys = [(group, number) for number in range(len(blocks))]
        sent = self.client.map(perform, [[one] for one in contents], futures, key=keys, pure=False, priority=1)
        try:
            with explaining_deaths():
                return self.client.gather(sent)
        except CancelledError as error:
            raise ConnectionError(_CLOSED) from error


def link_to(where: Any) -> DaskLink:
    """A client that is opened here is shared by all who name its address, and closed when none of them needs it."""
    if isinstance(where, Client):
        return DaskLink(where)
    is_file = isinstance(where, os.PathLike) or (isinstance(where, str) and (":" not in where or os.path.isfile(where)))
    address = _address_in(where) if is_file else getattr(where, "scheduler_address", where)
    if not isinstance(address, str):
        raise ValueError(f"client must be a distributed.Client, a scheduler's address or its file; got {where!r}")
    with _lock:
        if (link := _opened.get(key := (os.getpid(), address))) is None or link.client.status != "running":
            link = _opened[key] = DaskLink(_connected(address))
            weakref.finalize(link, link.client.close)
    return link


def _itself(threads: ThreadGroup, value: Any) -> Any:
    return value


def _connected(address: str) -> Client:
    try:
        return Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
    except OSError as error:
        raise ConnectionError(
            f"no Dask scheduler answered at {address} within {_CONNECT_SECONDS} s; "
            "check the address, start one with `dask scheduler`, or set client=None to work on this machine"
        ) from error
    except (ValueError, TypeError) as error:
        raise ValueError(f"{address!r} is not a scheduler's address, such as tcp://host:8786 ({error})") from error


def _address_in(path: str | os.PathLike) -> str:
    if not os.path.isfile(path):
        raise FileNotFoundError(f"{str(path)!r} is neither a scheduler file nor an address, such as tcp://host:8786")
    try:
        with open(path, "rb") as file:
            return json.load(file)["address"]
    except (ValueError, KeyError, TypeError):
        raise ValueError(f"{path} is not a scheduler file, as `dask scheduler --scheduler-file` writes") from None
