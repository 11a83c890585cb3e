"""A table as stretches of its files, or partitions of its frame, that different processes read side by side.

Each stretch is read once, by a copy of one encoder. Its values wait where they were read, while the copies are joined.
The joined encoder then turns them into features.
"""

import os
import socket
from collections.abc import Iterator, Sequence
from contextlib import closing
from copy import deepcopy
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from streamsvm.rows.block import stack
from streamsvm.storage.datasets.batch_queue import RowBatch
from streamsvm.storage.files.remote import is_url, stamp_of
from streamsvm.storage.files.scratch import Scratch
from streamsvm.storage.files.stamp import FileStamp, require_same
from streamsvm.storage.hdf5.texts import Texts
from streamsvm.storage.tables.encoder import Counts, TableEncoder, Waiting, needed_columns
from streamsvm.storage.tables.listing import TableFile
from streamsvm.storage.tables.notes import Note, collected_notes
from streamsvm.storage.tables.options import Request
from streamsvm.storage.tables.reading import TableBatch, batches_in, frame_batches


class Files(NamedTuple):
    """Some files, as they were when the job began. A lost stretch must be read again as the same rows."""

    files: Sequence[TableFile]
    stamps: Sequence[FileStamp | None]  # None for an object, since asking about each would keep the driver busy

    @classmethod
    def of(cls, files: Sequence[TableFile]) -> "Files":
        files = [one if is_url(one.path) else one._replace(path=os.path.abspath(one.path)) for one in files]
        return cls(files, [None if is_url(one.path) else stamp_of(one.path) for one in files])

    def why_unreadable(self) -> str | None:
        """For this process, as far as the first file shows."""
        try:
            require_same(path := self.files[0].path, stamp := stamp_of(path), self.stamps[0] or stamp)
        except (OSError, ValueError) as error:
            return f"a worker on {socket.gethostname()} cannot read the table ({error})"
        return None

    def batches(self, request: Request, scratch: Scratch) -> Iterator[TableBatch]:
        for file, stamp in zip(*self, strict=True):
            if stamp is not None:
                require_same(file.path, stamp_of(file.path), stamp)
            yield from batches_in(file, request, scratch, needed_columns(request))


class Reading(NamedTuple):
    """What is known once a stretch has been read."""

    encoder: TableEncoder
    sizes: list[int]  # of its batches, in rows
    notes: list[Note]


def first_batch(stretch: Any, request: Request) -> TableBatch | None:
    with Scratch() as scratch, collected_notes(), closing(_batches(stretch, request, scratch)) as batches:
        batch = next(batches, None)
    return batch and batch.apart()


def read(stretch: Any, number: int, start: TableEncoder, request: Request) -> Iterator[Waiting | Reading]:
    """Each batch's values, and at the end the `Reading`."""
    encoder, sizes = deepcopy(start), []
    with Scratch() as scratch, collected_notes() as notes:
        for batch in _batches(stretch, request, scratch):
            for waiting in encoder.add(batch):
                sizes.append(waiting.n_rows)
                yield waiting.in_stretch(number)
    encoder.end_file()
    yield Reading(encoder, sizes, notes)


def late_counts(values: Sequence[Any], encoder: TableEncoder) -> list[Counts]:
    """Of the batches whose numbers or dates could be read in two ways until now."""
    return [encoder.counts_of(one) for one in values if isinstance(one, Waiting) and not one.is_settled]


def encoded(values: Sequence[Waiting], span: tuple[int, int], encoder: TableEncoder, codes: Any) -> RowBatch:
    """Some consecutive batches as one. `codes` has the position of each of the stretch's classes among them all."""
    batches = [encoder.encoded(values[number]) for number in range(*span)]
    columns: dict[str, Any] = {
        name: None if vars(batches[0])[name] is None else np.concatenate([vars(one)[name] for one in batches])
        for name in ("labels", "weights", "groups", "times")
    }
    ids = (
        None
        if batches[0].ids is None
        else Texts(*map(np.concatenate, zip(*(one.ids or () for one in batches), strict=True)))
    )
    whole = RowBatch(stack([one.rows.astype(encoder.dtype, copy=False) for one in batches]), ids=ids, **columns)
    return replace(whole, labels=codes[whole.labels]) if len(codes) and encoder.label is not None else whole


def _batches(stretch: Any, request: Request, scratch: Scratch) -> Any:
    if isinstance(stretch, Files):
        yield from stretch.batches(request, scratch)
    elif len(stretch):
        yield from frame_batches(stretch, needed_columns(request))
