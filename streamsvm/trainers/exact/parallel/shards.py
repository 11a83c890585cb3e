"""The rows and their labels, read once into shards that stay where they are used.

Shards begin as ranges of consecutive rows. The hierarchical warm start shuffles them, so that each holds whole
clusters. Every shard is the result of a pure task, so Dask moves it, or makes it again, as workers come and go.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from streamsvm.execution.executor import Executor, LazyBlock
from streamsvm.kernels.threads import ThreadGroup
from streamsvm.problems.labels import Data, Labels, joined
from streamsvm.rows.block import Block, stack
from streamsvm.rows.source import MemoryRows
from streamsvm.rows.view import Selection, positions
from streamsvm.storage.files.column import MemoryColumn

_FAN_IN = 4  # in the shuffle, a task takes rows from so many others, which bounds its memory and the number of tasks
_SPARE_SHARDS, _AMPLE_ROWS = 8, 16_384  # an adaptive cluster grows only if it has more tasks than workers
_LEAST_HALVED_ROWS = 4096
_SCRAMBLE = 0x4F1BBCDCBFA53E0B  # the high bits of a product with it follow no pattern in the rows' numbers

Homes = Callable[[np.ndarray], np.ndarray]  # from increasing row numbers to the numbers of their shards
Half = Callable[[np.ndarray], np.ndarray]  # marks about half of any row numbers


class Shard(NamedTuple):
    block: Block
    labels: Labels  # with the rows' numbers, which increase
    homes: np.ndarray | None = None  # during the shuffle, the shard that each row is bound for


class Shards:
    """At first there are equally many shards for each slot of the executor."""

    def __init__(self, executor: Executor, data: Data, most_rows: int) -> None:
        self.executor, self.data, n_rows = executor, data, data.source.n_rows
        least = max(-(-n_rows // most_rows), min(n_rows // _AMPLE_ROWS, _SPARE_SHARDS))
        self.count = min(-(-least // executor.slots) * executor.slots, n_rows)
        self._starts = np.arange(self.count + 1) * n_rows // self.count
        # It must not refer to `self`: in a cycle, the shards would stay on the workers until garbage is collected.
        self._homes: Homes = partial(_range_of, self._starts)
        self._held: list[Any] = []
        self._halvings = 0
        self.are_replicated = executor.replicate(data.source)  # so that any task finds any rows where it runs

    def held(self) -> list[Any]:
        """For each shard, what stands for it among the arguments of a task. The first call reads the rows."""
        if not self._held:
            calls = map(self._reading, self._ranges())
            self._held = self.executor.keep("shard", _shard, calls, self.executor.n_threads)
        return self._held

    def rows(self, selection: Selection) -> Any:
        """Stands for a block. Its rows are picked out where they lie, and only they move."""
        if self.are_replicated or not (self._held and self.executor.is_remote and len(rows := positions(selection))):
            return self.executor.rows(self.data.source, selection)
        homes = self._homes(rows)
        order = np.argsort(homes, kind="stable")
        groups = np.split(order, np.flatnonzero(np.diff(homes[order])) + 1)
        calls = [(self._held[homes[own[0]]], rows[own]) for own in groups]
        if len(calls) == 1:
            return LazyBlock(_picked, calls[0])
        return LazyBlock(_in_order, tuple(self.executor.share_each("pick", _numbered, calls)))

    def shuffle(self, homes: Homes) -> None:
        """Move every row to its new shard. It takes log₄(shards) stages, each with one task for each shard."""
        number_type = np.min_scalar_type(self.count)
        bound_for = (homes(positions(span)).astype(number_type) for span in self._ranges())
        pieces = self._keep(_addressed, zip(self.held(), bound_for, strict=True))
        self._held, groups = [], [(0, pieces)]  # the pieces of a group hold the rows of as many shards from its first
        while len(groups) < self.count:
            parts = [part for first, pieces in groups for part in _divided(first, pieces)]
            made = iter(self._keep(_gathered, (call for _, calls in parts for call in calls)))
            groups = [(first, [next(made) for _ in calls]) for first, calls in parts]
        self._held, self._homes = [piece for _, (piece,) in groups], homes

    @property
    def are_too_few(self) -> bool:
        """Whether so many workers have joined that some have no shard."""
        return self.count < self.executor.slots and self.data.source.n_rows >= _LEAST_HALVED_ROWS * self.count

    def halve(self) -> Sequence[tuple[Any, Half]]:
        """Divide every shard in two. Returns, for each new shard, the old one and what marks its half of the rows."""
        homes, bit = self._homes, self._halvings
        halves = [(shard, partial(_is_in_half, bit, side)) for shard in self.held() for side in (0, 1)]
        self._held, self.count, self._halvings = self._keep(_half, halves), 2 * self.count, bit + 1
        self._homes = lambda rows: 2 * homes(rows) + _is_in_half(bit, 1, rows)
        return halves

    def _keep(self, task: Callable[..., Shard], calls: Any) -> list[Any]:
        return self.executor.keep("shuffle", task, calls, self.executor.n_threads)

    def _ranges(self) -> list[slice]:
        return list(map(slice, self._starts[:-1].tolist(), self._starts[1:].tolist()))

    def _reading(self, span: slice) -> tuple:
        columns = (None if one is None else one.read(span.start, span.stop) for one in (self.data.y, self.data.weight))
        return self.executor.rows(self.data.source, span), span, *columns


def _range_of(starts: np.ndarray, rows: np.ndarray) -> np.ndarray:
    return np.searchsorted(starts, rows, "right") - 1


def _divided(first: int, pieces: Sequence[Any]) -> list[tuple[int, list[tuple]]]:
    """Divide a group's shards into a few groups. Returns the first shard of each, and the calls that make it."""
    parts = np.array_split(np.arange(first, first + len(pieces)), min(_FAN_IN, len(pieces)))
    return [
        (int(part[0]), [(int(part[0]), int(part[-1]), *pieces[place :: len(part)]) for place in range(len(part))])
        for part in parts
    ]


def _shard(threads: ThreadGroup, block: Block, span: slice, *columns: np.ndarray | None) -> Shard:
    y, weight = (None if one is None else MemoryColumn(one) for one in columns)
    labels = Data(MemoryRows(block), y, weight).labels(slice(0, block.shape[0]))
    return Shard(block, labels._replace(rows=positions(span)))


def _addressed(threads: ThreadGroup, shard: Shard, homes: np.ndarray) -> Shard:
    return shard._replace(homes=homes)


def _gathered(threads: ThreadGroup, first: int, last: int, *pieces: Any) -> Shard:
    """The rows of these pieces that are bound for the shards from `first` to `last`."""
    chosen = [(piece, np.flatnonzero((piece.homes >= first) & (piece.homes <= last))) for piece in pieces]
    labels = joined([piece.labels.subset(own) for piece, own in chosen])
    order = np.argsort(labels.rows, kind="stable")
    homes = np.concatenate([piece.homes[own] for piece, own in chosen])[order]
    return Shard(stack([piece.block[own] for piece, own in chosen])[order], labels.subset(order), homes)


def _is_in_half(bit: int, side: int, rows: np.ndarray) -> np.ndarray:
    return ((rows * _SCRAMBLE) >> (62 - bit)) % 2 == side


def _half(threads: ThreadGroup, shard: Shard, half: Half) -> Shard:
    own = np.flatnonzero(half(shard.labels.rows))
    return Shard(shard.block[own], shard.labels.subset(own))


def _picked(shard: Shard, rows: np.ndarray) -> Block:
    return shard.block[np.searchsorted(shard.labels.rows, rows)]


def _numbered(shard: Shard, rows: np.ndarray) -> tuple[np.ndarray, Block]:
    return rows, _picked(shard, rows)


def _in_order(*picks: tuple[np.ndarray, Block]) -> Block:
    rows, blocks = zip(*picks, strict=True)
    return stack(blocks)[np.argsort(np.concatenate(rows), kind="stable")]
