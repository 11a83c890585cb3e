"""The arguments of tasks, on their way from an executor to the place where they run."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, islice
from typing import Any

import numpy as np

from streamsvm.execution.executor import Executor
from streamsvm.rows.block import Block


@dataclass(frozen=True)
class LazyBlock:
    """Stands for the block `function(*arguments)`, which the task that needs it makes."""

    function: Callable[..., Block]
    arguments: tuple


class SharedRows:
    """Rows that are read once for many tasks, each of which takes some of them."""

    def __init__(self, executor: Executor, name: str, rows: np.ndarray, block: Any) -> None:
        """`rows` are increasing row numbers, and `block` stands for those rows."""
        self.rows, self.block = rows, executor.share(name, _unchanged, block)

    def some(self, rows: np.ndarray) -> LazyBlock:
        return LazyBlock(_taken, (self.block, np.searchsorted(self.rows, rows)))


def _unchanged(block: Block) -> Block:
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
