"""What training asks of whatever runs its tasks, and how their arguments get to the place where they run."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from typing import Any, Protocol

import numpy as np

from streamsvm.kernels.threads import ThreadGroup
from streamsvm.rows.block import Block
from streamsvm.rows.source import RowSource
from streamsvm.rows.view import Selection


class Executor(Protocol):
    """A task is a pure function `task(threads, *arguments)`: it may be run twice, anywhere.

    Among the arguments, those that `rows`, `share` and `keep` returned arrive as the values that they stand for.
    """

    threads: ThreadGroup  # for work on the driver; its stop signal and deadline hold for the tasks too
    is_remote: bool

    @property
    def slots(self) -> int:
        """How many tasks can run at once, in all."""

    @property
    def n_threads(self) -> int:
        """How many can run at once in one process, and so share one memory budget."""

    def rows(self, source: RowSource, selection: Selection) -> Any:
        """Stands for a block, which is read where it is used."""

    def share(self, name: str, function: Callable[..., Any], *arguments: Any) -> Any:
        """Stands for `function(*arguments)`, which is computed once for many tasks."""

    def share_each(self, name: str, function: Callable[..., Any], calls: Iterable[tuple]) -> list[Any]:
        """`share` for each of the calls."""

    def broadcast(self, name: str, function: Callable[..., Any], arguments: tuple, beside: Sequence[Any]) -> list[Any]:
        """As `share`, for tasks that each take one of these kept results too. Returns one for each."""

    def replicate(self, source: RowSource) -> bool:
        """Have each process keep a copy of all the rows, if that is cheap. Their numbers are then all that travels."""

    def keep(self, name: str, task: Callable[..., Any], calls: Iterable[tuple], at_once: int) -> list[Any]:
        """As `map`, but each result stays where it is computed, and this only stands for it. It may return early.

        A later task that takes such a result runs where that lies, and raises what its task raised.
        """

    def map(self, name: str, task: Callable[..., Any], calls: Iterable[tuple], at_once: int) -> Iterator[Any]:
        """Results, in order. `calls` is consumed only a little ahead of them.

        No more than `at_once` tasks compute in one process, which splits its threads among them; one more
        may be reading its rows. Raises Stopped if the stop signal leaves tasks unfinished.
        """

    def close(self, has_succeeded: bool = False) -> None:
        """End whatever is still running, unless the job has succeeded and that makes results which outlast it."""


@dataclass(frozen=True)
class LazyBlock:
    """Stands for the block `function(*arguments)`, which the task that needs it makes."""

    function: Callable[..., Block]
    arguments: tuple


class SharedRows:
    """Rows that are read once for many tasks, each of which takes some of them."""

    def __init__(self, executor: Executor, name: str, rows: np.ndarray, block: Any) -> None:
        """`rows` are increasing row numbers, and `block` stands for those rows."""
        self.rows, self.block = rows, executor.share(name, unchanged, block)

    def some(self, rows: np.ndarray) -> LazyBlock:
        return LazyBlock(_taken, (self.block, np.searchsorted(self.rows, rows)))


def unchanged(block: Block) -> Block:
    return block


def _taken(block: Block, places: np.ndarray) -> Block:
    return block[places]


def resolved(arguments: tuple) -> list[Any]:
    """The arguments, with each lazy block read."""
    return [one.function(*resolved(one.arguments)) if isinstance(one, LazyBlock) else one for one in arguments]


def counted(calls: Iterable[tuple], most: int) -> tuple[int, Iterator[tuple]]:
    """The number of calls, counted up to `most`, and an iterator over them all that keeps none that it has given."""
    rest = iter(calls)
    first = deque(islice(rest, most))
    return len(first), chain((first.popleft() for _ in range(len(first))), rest)
