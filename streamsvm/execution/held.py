"""Values of rows that lie on a cluster's workers, in consecutive parts."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Protocol

import numpy as np

from streamsvm.execution.executor import LazyBlock
from streamsvm.rows.block import Block, is_sparse, stack
from streamsvm.rows.source import MemoryRows, RowSource
from streamsvm.rows.view import Selection, select

Pick = Callable[[Any, Selection], Block]  # from a part and some places in it
_LEAST_PART_ROWS = 2000


class Link(Protocol):
    """A way to the workers that outlasts any one job."""

    client: Any

    def results(self, blocks: Sequence[LazyBlock]) -> list[Any]:
        """Each is computed where its parts lie."""


def part_count(n_rows: int, most_rows: int, slots: int) -> int:
    """Equally many for each slot, unless they would be too small to be worth a task each."""
    least = -(-n_rows // most_rows)
    return max(min(-(-least // slots) * slots, n_rows // _LEAST_PART_ROWS), least, 1)


def overlaps(starts: np.ndarray, selection: Selection) -> Iterator[tuple[int, Selection]]:
    """Each part that holds some of the rows, and their places in it. `starts` ends with the number of rows."""
    if isinstance(selection, slice):
        edges = np.clip(starts, selection.start, selection.stop)
    else:
        edges = np.searchsorted(selection, starts)
    for number in np.flatnonzero(np.diff(edges)).tolist():
        low, high, origin = int(edges[number]), int(edges[number + 1]), int(starts[number])
        yield (
            number,
            slice(low - origin, high - origin) if isinstance(selection, slice) else selection[low:high] - origin,
        )


def cut(block: Block, selection: Selection) -> Block:
    return select(MemoryRows(block), selection)


def cut_from(key: Any, part: Any, selection: Selection) -> Block:
    """The pick of one member of a part."""
    return part[key][selection]


@dataclass(frozen=True, eq=False)
class Held:
    """It serves as a column, as a source of rows, and as a function that reads ranges.

    Each part is the result of a pure task, which Dask runs again if its worker dies. Tasks take the values where they
    lie, through an executor's `rows`. The driver may read them too, and then holds one part's at a time.
    """

    link: Link
    parts: Sequence[Any]
    starts: np.ndarray
    empty: Block  # the values of no rows
    row_bytes: float
    pick: Pick = cut
    copy: RowSource | None = None  # on the driver, so that the values outlast the cluster
    _latest: dict[int, Block] = field(default_factory=dict, init=False)

    def __len__(self) -> int:
        return self.n_rows

    def __call__(self, start: int, stop: int) -> Block:
        return self.read(start, stop)

    def __reduce__(self) -> tuple:
        return MemoryRows, (self.read(0, self.n_rows),)

    @property
    def n_rows(self) -> int:
        return int(self.starts[-1])

    @property
    def n_features(self) -> int:
        return self.empty.shape[-1]

    @property
    def is_sparse(self) -> bool:
        return is_sparse(self.empty)

    @property
    def dtype(self) -> np.dtype:
        return np.dtype((self.empty.dtype, self.empty.shape[1:])) if self.empty.ndim > 1 else self.empty.dtype

    def picking(self, pick: Pick, dtype: Any) -> "Held":
        """Another column of the same parts."""
        return replace(self, pick=pick, empty=np.zeros(0, dtype), row_bytes=np.dtype(dtype).itemsize, copy=None)

    def mapped(self, function: Callable[[Block], np.ndarray], dtype: Any) -> "Held":
        """A function of each row's value, which is computed whenever it is asked for."""
        return self.picking(partial(_mapped, function, self.pick), dtype)

    def pieces(self, selection: Selection) -> list[LazyBlock]:
        """The values, from each part that has some."""
        return [LazyBlock(self.pick, (self.parts[number], own)) for number, own in overlaps(self.starts, selection)]

    def read(self, start: int, stop: int) -> Block:
        if self.copy is not None:
            return self.copy.read(start, stop)
        pieces = [cut(self._part(number), own) for number, own in overlaps(self.starts, slice(start, stop))]
        return stack(pieces) if pieces else self.empty

    def take(self, index: np.ndarray) -> Block:
        if self.copy is not None:
            return self.copy.take(index)
        if len(index) and 4 * len(index) > index[-1] - index[0] > 64:  # a scan, whose next rows lie in the same part
            return stack([cut(self._part(number), own) for number, own in overlaps(self.starts, index)])
        return stack(self.link.results(self.pieces(index))) if len(index) else self.empty

    def write(self, start: int, values: np.ndarray) -> None:
        raise TypeError("the results of tasks never change")

    def _part(self, number: int) -> Block:
        if (found := self._latest.get(number)) is None:
            self._latest.clear()
            (found,) = self.link.results(self.pieces(slice(*self.starts[number : number + 2].tolist())))
            self._latest[number] = found
        return found


def _mapped(function: Callable[[Block], np.ndarray], pick: Pick, part: Any, selection: Selection) -> np.ndarray:
    return function(pick(part, selection))


def stacked(*blocks: Block) -> Block:
    return stack(blocks)
