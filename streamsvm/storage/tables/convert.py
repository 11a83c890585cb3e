"""Tables into a dataset, in one reading. The columns' values wait in a queue until their encoding is known."""

from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import pyarrow as pa

from streamsvm.budget import release_freed
from streamsvm.storage.datasets.batch_queue import BatchQueue
from streamsvm.storage.datasets.builder import DatasetBuilder
from streamsvm.storage.tables.encoder import Earlier, TableEncoder, Waiting
from streamsvm.storage.tables.options import Request
from streamsvm.storage.tables.reading import NO_ROWS, TableBatch

_Result = TypeVar("_Result")
_FULL_SHARE = 0.6


def earlier_in(builder: DatasetBuilder) -> Earlier:
    return Earlier(builder.classes, builder.left_out, builder.totals.n_rows)


def add_tables(builder: DatasetBuilder, batches: Iterable[TableBatch], request: Request) -> None:
    batches = _read_ahead(iter(batches))
    if (batch := next(batches, None)) is None:
        raise ValueError(NO_ROWS)
    encoder, queue = TableEncoder(batch, request, earlier_in(builder)), builder.new_queue()
    while batch is not None:
        for waiting in encoder.add(batch):
            queue.add(waiting)
        batch = next(batches, None)
    encoder.settle()
    for waiting in queue if encoder.has_unsettled else ():
        if not waiting.is_settled:
            encoder.count(encoder.counts_of(waiting))
    builder.describe(encoder.described())
    _write(builder, encoder, queue)
    pa.default_memory_pool().release_unused()
    release_freed()


def _read_ahead(batches: Iterator[_Result]) -> Iterator[_Result]:
    """The next batch is made while this one is used."""
    with ThreadPoolExecutor(1) as pool:
        coming = pool.submit(next, batches, None)
        while (batch := coming.result()) is not None:
            coming = pool.submit(next, batches, None)
            yield batch


def _write(builder: DatasetBuilder, encoder: TableEncoder, queue: BatchQueue[Waiting]) -> None:
    """If few entries are 0, all are stored. The file's size is then known, and the features need not wait again."""
    table, sample = encoder.table, encoder.encoded(next(iter(queue))).rows
    is_full = (sample != 0).sum() > _FULL_SHARE * table.entries * sample.shape[0]
    is_full = is_full and not (table.is_sparse and table.has_lists)
    if builder.layout == "auto" and builder.earlier is None and is_full and not encoder.label_fault:
        builder.totals, builder.layout = encoder.totals, "sparse" if table.is_sparse else "dense"
        batches = _read_ahead(encoder.encoded(waiting, keeps_zeros=True) for waiting in queue.drain())
        builder.add_later(batches, table.starts[-1], table.entries * encoder.totals.n_rows, encoder.dtype)
    else:
        for waiting in queue.drain():
            builder.add(encoder.encoded(waiting))
