"""The keys by which a model knows rows, and the record of them that a fit on a dataset leaves in the model."""

from collections.abc import Iterator
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from itertools import starmap
from typing import Any

import numpy as np

from streamsvm.execution.session import Session
from streamsvm.fitting.inputs import Input, in_encoding
from streamsvm.kernels.threads import ThreadGroup
from streamsvm.model.model import EVERY_KEY, KnownRows, Model
from streamsvm.model.table import TableEncoding
from streamsvm.passes.groups import as_content_keys, content_keys
from streamsvm.passes.statistics import merged_blocks, row_keys
from streamsvm.problems.folds import workspace
from streamsvm.rows.block import Block, csr, is_sparse
from streamsvm.rows.classes import label_step
from streamsvm.rows.mask import RowMask
from streamsvm.rows.source import RowSource, spans
from streamsvm.rows.view import View
from streamsvm.storage.datasets.dataset import Dataset
from streamsvm.storage.files.column import Column, MemoryColumn
from streamsvm.storage.hdf5.texts import Texts
from streamsvm.storage.keys import STEP, Workspace, joined, merged_keys, text_keys, total

_DAY_MILLISECONDS = 86_400_000
_SPARE_KEYS = 1.1
_MOST_KEYS = 1 << 21  # of training rows; beyond so many the smallest are kept, which are a sample of the rows


def with_known_rows(session: Session, model: Model, X: Any, inputs: Input) -> Model:
    """The model, knowing the rows that it was fitted to, if `X` is a dataset. `inputs` has the fit's weights."""
    if not isinstance(X, Dataset) or model.scheme == "components":
        return model
    side = None if X.side is None or X.side.is_held_out else X.side
    if side is None and session.is_late:
        return model  # there is no time for another pass
    is_timed = session.resources.max_time is not None
    with Session(session.resources.unlimited()) if is_timed else nullcontext(session) as session:
        work, whole = workspace(session), X if side is None else side.whole
        encoded = whole if model.table is None else in_encoding(model.table, whole)
        source = encoded.source if isinstance(encoded, Input) else encoded
        if session.cluster and side is None and inputs.weights is None:
            return replace(model, known_rows=_known_to_workers(session, _as_keyed(source, model.table)))
        contents = contents_of(session, source, model.table)
    trained = contents if side is None else among(work, contents, side.train)
    if (read := inputs.weights) is not None:
        is_used = (np.asarray(read(*span)) > 0 for span in spans(X.n_rows, STEP))
        trained = work.selected(trained, work.collected(is_used, X.n_rows, bool))
    if side is None:
        return replace(model, known_rows=KnownRows(*_different(work, trained, None), total(contents)))
    ids = id_keys(work, whole)
    held_out: list[Any] = [
        keys and among(work, keys, side.test) for keys in (contents, ids, identities(work, whole, contents, ids))
    ]
    pairs = None if ids is None else total(among(work, with_labels(work, whole, ids), side.test))
    known = KnownRows(*_different(work, trained, held_out[0]), total(contents), side.share, *held_out)
    return replace(model, known_rows=replace(known, pairs_digest=pairs))


def contents_of(session: Session, source: RowSource, table: TableEncoding | None) -> Column:
    """A key for each row's values as a model reads them, so `source` has that model's features."""
    return content_keys(session, _as_keyed(source, table))


def _as_keyed(source: RowSource, table: TableEncoding | None) -> RowSource:
    if table is None or not any(column.kind in ("date", "time") for column in table.columns):
        return source
    factors = np.ones(table.starts[-1] + 1)  # the last is for any further features, which text may have
    for column, start in zip(table.columns, table.starts, strict=False):
        if column.kind in ("date", "time"):
            factors[start], factors[start + 1 : start + 1 + 2 * len(column.cycles)] = _DAY_MILLISECONDS, 0
    return View(source, transform=partial(_with_plain_dates, factors))


def _known_to_workers(session: Session, source: RowSource) -> KnownRows:
    """Only the keys under a bound come to the driver. It is raised if the rows have too few different ones."""
    share = min(_SPARE_KEYS * _MOST_KEYS / source.n_rows, 1)
    while True:
        digest, parts = merged_blocks(
            session, source, partial(_keys_under, min(int(share * EVERY_KEY), EVERY_KEY)), _both
        )
        if len(keys := merged_keys(parts)) > _MOST_KEYS:
            return KnownRows(MemoryColumn(keys[:_MOST_KEYS]), int(keys[_MOST_KEYS - 1]), digest)
        if share == 1:
            return KnownRows(MemoryColumn(keys), EVERY_KEY, digest)
        share = min(share * _SPARE_KEYS * _MOST_KEYS / max(len(keys), 1), 1)


def _keys_under(bound: int, threads: ThreadGroup, block: Block, first_row: int) -> tuple[int, list[np.ndarray]]:
    keys = as_content_keys(row_keys(block))
    return int(keys.sum(dtype=np.uint64)), [keys[(keys > 0) & (keys <= np.uint64(bound))]]


def _both(first: tuple[int, list[np.ndarray]], second: tuple[int, list[np.ndarray]]) -> tuple[int, list[np.ndarray]]:
    parts = first[1] + second[1]
    return (first[0] + second[0]) % 2**64, [merged_keys(parts)] if sum(map(len, parts)) > 2 * _MOST_KEYS else parts


def id_keys(work: Workspace, data: Dataset) -> Column | None:
    return None if data.id_keys(0, 0) is None else work.read(data.id_keys, data.n_rows)


def identities(work: Workspace, data: Dataset, contents: Column, ids: Column | None) -> Column:
    """Keys that no two rows share. Rows of the same content, id and label are told apart by counting them."""
    keys = contents if ids is None else work.mapped(joined, contents, ids)
    return work.numbered(with_labels(work, data, keys))


def with_labels(work: Workspace, data: Dataset, keys: Column) -> Column:
    return work.mapped(joined, keys, work.collected(_label_keys(data), data.n_rows)) if data.has_labels else keys


def among(work: Workspace, keys: Column, rows: RowMask) -> Column:
    return work.collected((keys.take(rows[slice(*span)]) for span in spans(len(rows), STEP)), len(rows))


def _with_plain_dates(factors: np.ndarray, block: Block, _: object) -> Block:
    """Whole milliseconds and no waves, since the last digits of both depend on how they were computed."""
    values, features = (block.data, block.indices) if is_sparse(block) else (block, np.arange(block.shape[1]))
    own = factors.take(features, mode="clip")
    values = np.where(own == 1, values, np.rint(values * own))
    return csr(values, block.indices, block.indptr, block.shape[1]) if is_sparse(block) else values


def _label_keys(data: Any) -> Iterator[np.ndarray]:
    first = data.labels(0, 1)
    for labels in starmap(data.labels, spans(data.n_rows, label_step(np.dtype((first.dtype, first.shape[1:]))))):
        if labels.dtype.kind in "biuf":
            yield row_keys(labels.reshape(len(labels), -1))
        else:
            names, places = np.unique(labels, return_inverse=True)
            texts = [str(name).encode() for name in names]
            yield text_keys(Texts(np.array(list(map(len, texts))), np.frombuffer(b"".join(texts), np.uint8)))[places]


def _different(work: Workspace, trained: Column, held_out: Column | None) -> tuple[Column, int]:
    """The different keys of training rows that a model keeps, and the limit up to which those are all of them."""
    most, n_kept, limit = _MOST_KEYS, 0, EVERY_KEY
    shared: Column = MemoryColumn(np.zeros(0, np.uint64))
    if held_out is not None and len(trained) > most:
        shared = work.selected(held_out, work.has(held_out, trained))
    kept = work.column(min(len(trained), most) + len(shared), np.uint64)
    for keys in work.distinct(trained):
        kept.write(n_kept, keys[: most - n_kept])
        if (n_kept := n_kept + len(keys)) > most:
            n_kept, limit = most, int(kept.read(most - 1, most)[0])
            break
    for keys in work.distinct(shared):
        kept.write(n_kept, keys := keys[keys > limit])
        n_kept += len(keys)
    return work.read(kept.read, n_kept), limit
