"""A table is described and encoded by a cluster's workers, and its rows stay with them."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from copy import deepcopy
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from streamsvm.conversion.held_dataset import HeldDataset, rows_in
from streamsvm.execution.executor import LazyBlock, unchanged
from streamsvm.execution.held import Held, part_count
from streamsvm.execution.memory_plan import HELD_DATASET_SHARE, part_rows
from streamsvm.execution.session import Session
from streamsvm.execution.settings import Progress, Resources
from streamsvm.kernels.threads import ThreadGroup
from streamsvm.rows.block import as_block
from streamsvm.storage.datasets.batch_queue import RowBatch
from streamsvm.storage.tables import stretches
from streamsvm.storage.tables.encoder import Earlier, TableEncoder
from streamsvm.storage.tables.listing import table_files
from streamsvm.storage.tables.options import Request

_log = logging.getLogger(__name__)
_STRETCHES_A_SLOT = 2


class Encoded(NamedTuple):
    rows: Held  # whose parts are `RowBatch`es
    encoder: TableEncoder
    earlier: Earlier

    def dataset(self) -> HeldDataset:
        lines = np.array(self.earlier.left_out, np.int64).reshape(-1, 2)
        return HeldDataset(self.rows, self.encoder, list(self.earlier.classes), lines[lines[:, 0].argsort()])

    def batches(self) -> Iterator[RowBatch]:
        """On the driver, one at a time."""
        for part in self.rows.parts:
            yield from self.rows.link.results([LazyBlock(unchanged, (part,))])


class _Stretch(NamedTuple):
    values: Any  # stands for its batches' values
    sizes: list[int]  # of those, in rows
    codes: np.ndarray  # the positions of its classes among all


def encoded_on_workers(resources: Resources, source: Any, request: Request, earlier: Earlier) -> Encoded | None:
    """`source` is a list of paths, or the `Partitions` of a Dask frame.

    None if the driver has to read it: because the workers cannot, to find out why it has no rows, or because a frame
    may end in a line of totals, which only the sums of all its partitions can prove.
    """
    with Session(resources) as session:
        cluster = session.cluster
        assert cluster is not None
        cluster.kept_bytes = HELD_DATASET_SHARE * session.budget
        request = request._replace(budget=min(request.budget, session.budget // cluster.n_threads))
        sources = _files(session, source) if isinstance(source, list) else source.on_workers(cluster)
        firsts = (next(cluster.map("header", _first_batch, [(one, request)], 1)) for one in sources)
        if (first := next(filter(None, firsts), None)) is None:
            return None
        encoder = TableEncoder(first, request, earlier := deepcopy(earlier))
        start, trial = encoder.for_stretch(), encoder.for_stretch()
        with _naming(source, 0):
            for _ in trial.add(first):
                pass
        for one in (start, encoder):
            one.adopt(trial)
        if not (read := _read(session, source, sources, request, encoder, start)):
            return None
        encoder.settle()
        if encoder.has_unsettled:
            shared = cluster.share("encoding", unchanged, encoder)
            for counts in cluster.map("count", _late_counts, [(one.values, shared) for one in read], cluster.n_threads):
                for own in counts:
                    encoder.count(own)
        encoder.described()
        return Encoded(_parts(session, read, encoder), encoder, earlier)


def _files(session: Session, paths: list[str]) -> list[stretches.Files]:
    cluster = session.cluster
    assert cluster is not None
    if "-" in paths:
        return []
    files = table_files(paths)
    cuts = np.linspace(0, len(files), min(len(files), _STRETCHES_A_SLOT * cluster.slots) + 1).astype(int).tolist()
    found = [stretches.Files.of(files[start:stop]) for start, stop in pairwise(cuts)]
    if fault := next(filter(None, cluster.everywhere(stretches.Files.why_unreadable, found[0])), None):
        _log.warning("%s, so the driver reads it alone; on a shared disk or at a URL, the workers would", fault)
        return []
    return found


def _read(
    session: Session, source: Any, sources: Sequence[Any], request: Request, encoder: TableEncoder, start: TableEncoder
) -> list[_Stretch]:
    """Join the stretches in their order. `start` is the encoder that each begins with.

    A column whose first values come late may be taken in another way by a later stretch, which is then read again.
    The result is empty if a frame's last partition has a fault or a doubtful line.
    """
    executor, read = session.executor, list[_Stretch]()
    while len(read) < len(sources):
        readings = start.readings  # each task has its own copy, or Dask would put them all where a shared one lies
        calls = [(one, number, start, request) for number, one in list(enumerate(sources))[len(read) :]]
        kept = executor.keep("read", _values, calls, executor.n_threads)
        for values, found in zip(kept, executor.map("describe", _reading, zip(kept), executor.n_threads), strict=True):
            is_faulty = isinstance(found, ValueError)
            if start.readings != readings and (is_faulty or not encoder.agrees_with(found.encoder)):
                break
            is_end = not isinstance(source, list) and len(read) == len(sources) - 1 > 0
            if is_end and (is_faulty or found.encoder.finder.has_doubts):
                return []
            with _naming(source, len(read)):
                if is_faulty:
                    raise found
                read.append(_Stretch(values, found.sizes, encoder.join(found.encoder, len(read))))
            start.adopt(found.encoder)
            for note in found.notes:
                note.tell()
            session.report(Progress("reading", 0, len(read), len(sources), 0, None, len(read) / len(sources)))
    return read


def _parts(session: Session, read: list[_Stretch], encoder: TableEncoder) -> Held:
    cluster = session.cluster
    assert cluster is not None
    table, n_rows, size = encoder.table, encoder.totals.n_rows, np.dtype(encoder.dtype).itemsize
    row_bytes = 4 + (size + 4) * table.stored_entries if table.is_sparse else size * table.starts[-1]
    most = part_rows(session.budget, cluster.n_threads, row_bytes)
    usual, shared = n_rows / part_count(n_rows, most, cluster.slots), cluster.share("encoding", unchanged, encoder)
    calls, sizes = [], []
    for values, own_sizes, codes in (one for one in read if one.sizes):
        ends = np.cumsum([0, *own_sizes])
        count = max(round(ends[-1] / usual), -(-ends[-1] // most))
        cuts = np.unique(np.searchsorted(ends, np.linspace(0, ends[-1], count + 1)))
        calls += [(values, span, shared, codes) for span in pairwise(cuts.tolist())]
        sizes += np.diff(ends[cuts]).tolist()
    empty: Any = np.zeros((0, table.starts[-1]), encoder.dtype)
    empty = as_block(sparse.csr_array(empty)) if table.is_sparse else empty
    parts = cluster.keep("encode", _encoded, calls, cluster.n_threads)
    return cluster.held(parts, accumulate(sizes, initial=0), rows_in, empty, row_bytes)


@contextmanager
def _naming(source: Any, number: int) -> Iterator[None]:
    """A message counts the rows within a file, and so within a frame's partition."""
    try:
        yield
    except ValueError as error:
        if isinstance(source, list):
            raise
        raise ValueError(f"in partition {number:,} of X, {error}") from None


def _first_batch(threads: ThreadGroup, stretch: Any, request: Request) -> Any:
    return stretches.first_batch(stretch, request)


def _values(threads: ThreadGroup, stretch: Any, number: int, start: TableEncoder, request: Request) -> Iterator[Any]:
    """A fault in the rows is a result, since it may be due to how the stretch has taken a column."""
    try:
        for value in stretches.read(stretch, number, start, request):
            threads.check()
            yield value
    except ValueError as error:
        yield error


def _reading(threads: ThreadGroup, values: Sequence[Any]) -> Any:
    return values[-1]


def _late_counts(threads: ThreadGroup, values: Sequence[Any], encoder: TableEncoder) -> list[Any]:
    return stretches.late_counts(values, encoder)


def _encoded(threads: ThreadGroup, *arguments: Any) -> RowBatch:
    return stretches.encoded(*arguments)
