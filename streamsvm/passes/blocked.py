"""The one loop by which blocks of rows meet batches of vectors, when neither need fit in memory."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from streamsvm.execution.executor import Executor
from streamsvm.rows.source import in_groups

Rows = TypeVar("Rows")  # whatever the caller knows a block by


@dataclass(frozen=True)
class BlockedProduct(Generic[Rows]):
    """Kβ as tasks `task(threads, *batch(), *arguments(rows))`, one for each batch of vectors and block of rows."""

    name: str
    task: Callable[..., Any]
    batches: Sequence[Callable[[], tuple]]  # each reads some vectors, and shares them with the tasks
    arguments: Callable[[Rows], tuple]
    add: Callable[[Any, Any], Any]  # two batches' results for one block
    share: Callable[[Rows], float]  # of the memory for results, which one block's takes

    def over(self, executor: Executor, blocks: Iterable[Rows], at_once: int) -> Iterator[tuple[Rows, Any]]:
        """Each block with its result, in order.

        With several batches, the blocks go in groups whose results fit in memory, and each group meets every batch.
        """
        if len(self.batches) == 1:
            yield from self._meet(executor, self.batches[0](), blocks, at_once)
            return
        for group in in_groups(blocks, self.share, 1) if self.batches else ():
            totals = [result for _, result in self._meet(executor, self.batches[0](), group, at_once)]
            for batch in self.batches[1:]:
                for number, (_, result) in enumerate(self._meet(executor, batch(), group, at_once)):
                    totals[number] = self.add(totals[number], result)
            yield from zip(group, totals, strict=True)

    def _meet(
        self, executor: Executor, batch: tuple, blocks: Iterable[Rows], at_once: int
    ) -> Iterator[tuple[Rows, Any]]:
        waiting: deque[Rows] = deque()

        def calls() -> Iterator[tuple]:
            for rows in blocks:
                waiting.append(rows)
                yield *batch, *self.arguments(rows)

        return ((waiting.popleft(), result) for result in executor.map(self.name, self.task, calls(), at_once))
