"""Leave in a model what its reasons, its similar rows and its check for drift need of the training rows."""

from dataclasses import replace
from typing import Any

import numpy as np

from streamsvm.execution.memory_plan import MODEL_SHARE, PILOT_SHARE
from streamsvm.execution.session import Session
from streamsvm.fitting.inputs import Input
from streamsvm.fitting.raw_tables import encoding_of
from streamsvm.model.model import Model
from streamsvm.model.training_rows import NamedRows
from streamsvm.passes.profile import MOST_COLUMNS, MOST_ROWS, profile_of
from streamsvm.problems.folds import workspace
from streamsvm.rows.block import Block, as_block
from streamsvm.rows.mask import RowMask, read_at
from streamsvm.rows.source import MemoryRows, RowSource, rows_within, spans
from streamsvm.rows.view import View
from streamsvm.storage.datasets.dataset import Dataset
from streamsvm.storage.hdf5.archive import copied_rows
from streamsvm.storage.keys import STEP

_BACKGROUND_ROWS, _LEAST_BACKGROUND_ROWS, _BACKGROUND_BYTES = 128, 16, 1 << 16
_MEAN_ROWS = 1000


def require_ids(X: Any) -> None:
    if not isinstance(X, Dataset) or X.ids(0, 0) is None:
        raise ValueError("keep_ids (--keep-ids) needs a table with a column of ids; name that in id= (--id)")


def with_sample(session: Session, model: Model, inputs: Input, counted: RowMask | None) -> Model:
    """With a background and, if its columns have names, a profile. A linear model needs only the mean of its rows."""
    if model.scheme == "components" or not model.expansion.has_features:
        return model
    source, is_linear = _counted(inputs.source, counted), model.expansion.is_linear
    has_profile = model.feature_names is not None and len((table := encoding_of(model)).columns) <= MOST_COLUMNS
    n_kept = int(np.clip(rows_within(source, _BACKGROUND_BYTES), _LEAST_BACKGROUND_ROWS, _BACKGROUND_ROWS))
    sample = sample_from(source, MOST_ROWS if has_profile else _MEAN_ROWS if is_linear else n_kept, session.budget)
    if is_linear:
        background = as_block(np.asarray(sample.mean(axis=0, dtype=np.float64)).reshape(1, -1))
    else:
        background = sample[_drawn(sample.shape[0], n_kept)]
    if not has_profile:
        return replace(model, background=MemoryRows(background))
    rows: Any = _drawn(source.n_rows, sample.shape[0])
    groups = inputs.groups and read_at(inputs.groups, rows if counted is None else counted[rows])
    profile = profile_of(table, sample, groups, len(rows) / source.n_rows)
    return replace(model, background=MemoryRows(background), profile=profile)


def sample_from(source: RowSource, most: int, budget: int) -> Block:
    return source.take(_drawn(source.n_rows, min(most, rows_within(source, PILOT_SHARE * budget / 2))))


def _drawn(n_rows: int, size: int) -> np.ndarray:
    return (
        np.arange(n_rows) if n_rows <= size else np.sort(np.random.default_rng(0).choice(n_rows, size, replace=False))
    )


def with_named_rows(session: Session, model: Model, X: Dataset, inputs: Input, counted: RowMask | None) -> Model:
    source, work = _counted(inputs.source, counted), workspace(session)

    def ids(start: int, stop: int) -> list[bytes]:
        found: Any = X.ids(start, stop) if counted is None else read_at(X.ids, counted[slice(start, stop)])  # type: ignore[arg-type]
        return [name.encode() for name in found]

    offsets, n_bytes = work.column(source.n_rows + 1, np.int64), 0
    for start, stop in spans(source.n_rows, STEP):
        offsets.write(start + 1, ends := n_bytes + np.cumsum(list(map(len, ids(start, stop)))))
        n_bytes = int(ends[-1])
    texts = (np.frombuffer(b"".join(ids(*span)), np.uint8) for span in spans(source.n_rows, STEP))
    rows = copied_rows(source, MODEL_SHARE * session.budget / 4, session.resources.scratch)
    return replace(model, named_rows=NamedRows(rows, offsets, work.collected(texts, n_bytes, np.uint8)))


def _counted(source: RowSource, counted: Any) -> RowSource:
    return source if counted is None else View(source, counted)
