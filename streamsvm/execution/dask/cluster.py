"""The executor for a Dask cluster. It adds to the tasks how each finds its rows."""

import logging
import pickle
from collections.abc import Iterable
from typing import Any
from uuid import uuid4

import numpy as np

from streamsvm.execution.dask.arrays import BLOCK_BYTES, DaskRows
from streamsvm.execution.dask.link import DaskLink
from streamsvm.execution.dask.tasks import ClusterTasks
from streamsvm.execution.dask.worker import from_copy, from_file, why_unreadable
from streamsvm.execution.executor import LazyBlock, unchanged
from streamsvm.execution.held import Held, Pick, overlaps, part_count, stacked
from streamsvm.kernels.threads import ThreadGroup
from streamsvm.rows.block import Block, block_bytes, stack
from streamsvm.rows.source import RowSource, rows_within, spans
from streamsvm.rows.view import Selection, View

_log = logging.getLogger(__name__)
_WHOLE_BYTES = 16e6  # parts that a task may fetch whole, however few of their rows it wants
_SENT_AT_ONCE = 8
_REPLICA_SHARE = 2 / 3  # of the bytes that a worker keeps
_PARTS_A_STRETCH = 4  # smaller parts than that are taken several at a time


class Cluster(ClusterTasks):
    def __init__(self, client: Any, threads: ThreadGroup) -> None:
        # By the source's id, which stays unique because the source is held here.
        self._locations: dict[int, tuple[RowSource, bytes | RowSource]] = {}
        self._replicated: set[bytes] = set()
        super().__init__(client, threads)

    def close(self, has_succeeded: bool = False) -> None:
        self._locations.clear()
        super().close(has_succeeded)

    def rows(self, source: RowSource, selection: Selection) -> Any:
        if not (selection.stop - selection.start if isinstance(selection, slice) else len(selection)):
            return source.read(0, 0)
        if isinstance(source, View):
            located = source.locate(selection)
            rows = self.rows(source.base, located)
            return rows if source.transform is None else LazyBlock(source.transform, (rows, located))
        if isinstance(location := self._located(source), bytes):
            return LazyBlock(from_copy if location in self._replicated else from_file, (self._job, location, selection))
        return self._picked(location, selection) if isinstance(location, Held) else self.rows(location, selection)

    def values(self, column: Any, span: tuple[int, int]) -> Any:
        """Stands for a range of a column, or of what a function reads. Those of the driver go with the task."""
        if self.holds(column):
            return self.rows(column, slice(*span))
        return column if column is None else getattr(column, "read", column)(*span)

    def holds(self, values: Any) -> bool:
        """A restart of the cluster cancels all its results."""
        return isinstance(values, Held) and values.link.client is self.client and not values.parts[0].cancelled()

    def held(self, parts: list[Any], starts: Iterable[int], pick: Pick, empty: Block, row_bytes: float = 0) -> Held:
        """Some value of each row, from the results of `keep` or `shuffle`. It may outlast the job."""
        self._lasts = True
        row_bytes = row_bytes or block_bytes(np.zeros((1, *empty.shape[1:]), empty.dtype))
        return Held(self._connection.link, parts, np.array(list(starts)), empty, row_bytes, pick)

    def stretches(self, source: RowSource, most_rows: int) -> list[tuple[int, int]]:
        """Ranges of the rows, for a task each. They lie within the parts, or else are equally many for each slot."""
        location: Any = source
        while isinstance(location, View) and location.index is None:
            location = location.base
        location = location if isinstance(location, View) else self._located(location)
        count = part_count(source.n_rows, most_rows, self.slots)
        is_in_parts = isinstance(location, Held) and len(location.parts) <= _PARTS_A_STRETCH * count
        starts = location.starts if is_in_parts else np.arange(count + 1) * source.n_rows // count
        return [
            (low + start, low + stop)
            for low, size in zip(starts.tolist(), np.diff(starts).tolist(), strict=False)
            if size
            for start, stop in spans(size, -(-size // -(-size // most_rows)))
        ]

    def replicate(self, source: RowSource) -> bool:
        """Only rows that the workers read from a file, each for itself."""
        while isinstance(source, View):
            source = source.base
        if isinstance(location := self._located(source), bytes) and location not in self._replicated:
            if (n_bytes := source.n_rows * source.row_bytes) > _REPLICA_SHARE * self.kept_bytes:
                return False
            self._replicated.add(location)
            self.kept_bytes -= n_bytes
        return isinstance(location, bytes)

    def _located(self, source: RowSource) -> bytes | RowSource:
        if self.holds(source):
            return source
        if id(source) not in self._locations:
            self._locations[id(source)] = source, self._location_of(source)
        return self._locations[id(source)][1]

    def _location_of(self, source: RowSource) -> bytes | RowSource:
        """Where workers find the rows: in the files that a pickle names, or in parts that they hold."""
        if isinstance(source, DaskRows):
            return source.on_workers(self.client)
        if (rows := getattr(source, "fileless_rows", None)) is not None:
            return rows if isinstance(rows, View) or self.holds(rows) else self._sent_rows(source)
        if hasattr(source, "check_visible"):
            pickled = pickle.dumps(getattr(source, "by_path", source))
            if (error := next(filter(None, self.everywhere(why_unreadable, pickled)), None)) is None:
                return pickled  # a slow worker finds out at its first read
            if not getattr(source, "is_temporary", False):
                raise error
            _log.warning("sending the rows to the workers; with --scratch on a shared disk they read their own")
        return self._sent_rows(source)

    def _sent_rows(self, source: RowSource) -> Held:
        """The driver's rows. Scattered data dies with its worker; a task's argument stays with the scheduler."""
        name, blocks = f"svm-rows-{uuid4().hex}", []
        pieces = list(spans(source.n_rows, rows_within(source, BLOCK_BYTES)))
        for number, span in enumerate(pieces):
            blocks.append(self.client.submit(stack, [source.read(*span)], key=(name, number)))
            if number >= _SENT_AT_ONCE:  # or the unsent messages would grow into a second copy of the rows
                self._await(blocks[number - _SENT_AT_ONCE])
        starts = np.array([0, *(stop for _, stop in pieces)])
        return Held(DaskLink(self.client), blocks, starts, source.read(0, 0), source.row_bytes)

    def _picked(self, held: Held, selection: Selection) -> LazyBlock:
        """Rows from all over the data are picked out where they lie, and only they move."""
        pieces, numbers = held.pieces(selection), [number for number, _ in overlaps(held.starts, selection)]
        if len(pieces) > 1 and np.diff(held.starts)[numbers].sum() * held.row_bytes > _WHOLE_BYTES:
            pieces = self.share_each("pick", unchanged, zip(pieces))
        return LazyBlock(stacked, tuple(pieces))
