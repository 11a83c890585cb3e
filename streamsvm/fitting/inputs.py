"""Turn whatever users pass as X, y and sample_weight into an input that can be read a block at a time."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse

from streamsvm.budget import budget_bytes
from streamsvm.conversion.convert import temporary_rows
from streamsvm.execution.memory_plan import FRAME_SHARE
from streamsvm.execution.settings import Resources
from streamsvm.fitting.sklearn_checks import check_array
from streamsvm.kernels.base import Kernel
from streamsvm.model.model import Model
from streamsvm.model.recoding import recoded
from streamsvm.model.table import TableEncoding
from streamsvm.rows.block import Block, as_block, value_type
from streamsvm.rows.source import LabelledSource, MemoryRows, RowSource
from streamsvm.rows.validation import as_array, column_names, require_valid
from streamsvm.rows.view import numbered
from streamsvm.storage.datasets.columns import column_of
from streamsvm.storage.datasets.dataset import Dataset, is_h5py, rows_of
from streamsvm.storage.datasets.lazy import LazyRows, is_lazy, lazy_slice

_PLAIN = np.ndarray, sparse.csr_array, sparse.csr_matrix
_SMALL_VALUES = 1 << 17
Reader = Callable[[int, int], Any]  # the values of rows start to stop - 1


@dataclass(frozen=True)
class Input:
    """`first_index` is the index of column 0 in LIBSVM text, and `label_names` names a multi-label y's columns."""

    source: RowSource
    labels: Reader | None = None
    weights: Reader | None = None
    first_index: int | None = None
    feature_names: np.ndarray | None = None
    label_names: np.ndarray | None = None
    table: TableEncoding | None = None
    groups: Reader | None = None  # keys, which rows that must stay on one side of a split share
    are_groups_final: bool = False  # whether those have the copies of a row joined already
    times: Reader | None = None  # if so, later rows test
    outputs: Reader | None = None  # those of the model that is applied to the rows, if they are known already

    @property
    def is_from_text(self) -> bool:
        return self.first_index is not None


@dataclass(frozen=True)
class _RawDaskFrame:
    """It is encoded only when its labels and weights are known too, since they must be computed with it."""

    frame: Any
    table: TableEncoding


class _ArrayRows:
    """An array that is not laid out as a block, and is converted piece by piece rather than copied whole."""

    is_sparse = False

    def __init__(self, array: np.ndarray) -> None:
        self.array = array
        self.n_rows, self.n_features = array.shape
        self.row_bytes = float(self.n_features * np.dtype(value_type(array.dtype)).itemsize)

    def read(self, start: int, stop: int) -> Block:
        return as_block(self.array[start:stop])

    def take(self, index: np.ndarray) -> Block:
        return as_block(self.array[index])


def read_input(
    name: str, resources: Resources, kernel: Kernel, X: Any, y: Any = None, sample_weight: Any = None
) -> Input:
    """Check X, y and sample_weight. A dataset's own labels and weights are used unless others are passed."""
    if isinstance(X, _RawDaskFrame):
        with on_its_cluster(resources):
            X, (y, sample_weight) = _encoded_in_turn(resources, X, [y, sample_weight])
    if not (is_dask(X) or is_dask(y) or is_dask(sample_weight)):
        return _checked(name, resources, kernel, X, None, y, sample_weight)
    with on_its_cluster(resources):
        source, columns = _from_dask(resources, X, [y, sample_weight])
        return _checked(name, resources, kernel, X, source, *columns)


def on_its_cluster(resources: Resources) -> AbstractContextManager:
    """Inside the block, Dask's collections are computed by the job's client, which need not be Dask's default."""
    client: Any = resources.client
    return client.as_current() if getattr(client, "status", None) == "running" else nullcontext()


def in_encoding(table: TableEncoding, X: Any) -> Any:
    """A raw data frame, or a dataset that encodes the same columns in another way, with this table's features."""
    if (own := X.table if isinstance(X, Dataset | Input) else None) is not None:
        if own.columns == table.columns:
            return X
        inputs = X if isinstance(X, Input) else _with_own_labels(X)
        source = recoded(inputs.source, own, table)
        return replace(inputs, source=source, feature_names=table.feature_names, table=table)
    names = None if isinstance(X, Dataset | Input) else column_names(X)
    is_encoded = names is not None and len(names) == table.starts[-1] > len(table.columns)
    if names is None or (is_encoded and names == table.feature_names.tolist()):
        return X
    if is_dask(X):
        return _RawDaskFrame(X, table)
    from streamsvm.storage.tables.frames import encoded_frame

    block, labels = encoded_frame(X, table)
    return Input(MemoryRows(block), labels, feature_names=table.feature_names, table=table)


def require_names(model: Model, names: Any) -> None:
    """The message is in the words that scikit-learn's users, and its checks, know."""
    if names is None or model.feature_names is None or list(names) == list(model.feature_names):
        return
    message = "The feature names should match those that were passed during fit.\n"
    unseen, missing = sorted(set(names) - set(model.feature_names)), sorted(set(model.feature_names) - set(names))
    for title, some in (("unseen at fit time", unseen), ("seen at fit time, yet now missing", missing)):
        if some:
            message += f"Feature names {title}:\n" + "".join(f"- {name}\n" for name in some[:5])
    raise ValueError(
        message + "Feature names must be in the same order as they were in fit.\n" * (not unseen + missing)
    )


def _checked(
    name: str, resources: Resources, kernel: Kernel, X: Any, source: RowSource | None, y: Any, sample_weight: Any
) -> Input:
    inputs = X if isinstance(X, Input) else _rows(name, resources, kernel, X, source)
    if not inputs.source.n_rows:
        raise ValueError("X has no rows")
    if y is not None:
        inputs = replace(inputs, labels=_reader(y, "y", inputs.source.n_rows), label_names=None)
    if sample_weight is not None:
        if np.isscalar(sample_weight) and not isinstance(sample_weight, str):
            sample_weight = np.broadcast_to(sample_weight, inputs.source.n_rows)
        inputs = replace(inputs, weights=_reader(sample_weight, "sample_weight", inputs.source.n_rows))
    return inputs


def _from_dask(resources: Resources, X: Any, columns: list[Any]) -> tuple[RowSource | None, list[Any]]:
    """X's rows if they are Dask's, and the labels and weights that go with them."""
    from streamsvm.execution.dask.arrays import DaskRows
    from streamsvm.execution.dask.frames import computed_together, default_client, is_frame, warn_if_unordered
    from streamsvm.execution.dask.installed import require_installed

    warn_if_unordered([X, *columns])
    if is_dask(X) and (client := default_client()):
        require_installed(client)
    if is_frame(X):
        return computed_together(X, columns, FRAME_SHARE * budget_bytes(resources.memory), resources.scratch)
    return DaskRows(X) if is_dask(X) else None, columns


def _encoded_in_turn(resources: Resources, X: _RawDaskFrame, columns: list[Any]) -> tuple[Input, list[Any]]:
    """The frame's features in a scratch file, and the labels and weights that go with them."""
    from streamsvm.execution.dask.partitions import Partitions
    from streamsvm.storage.tables.frames import encoded_frame

    partitions = Partitions(X.frame, columns)

    def blocks() -> Iterator[Block]:
        has_rows = False
        for number, partition in enumerate(partitions.partitions_in_turn()):
            if len(partition):
                try:
                    block, has_rows = encoded_frame(partition, X.table)[0], True
                except ValueError as error:
                    raise ValueError(f"in partition {number:,} of X, {error}") from None
                yield block
        if not has_rows:
            raise ValueError("X has no rows")

    rows = temporary_rows(blocks(), resources.scratch, budget_bytes(resources.memory))
    return Input(rows, feature_names=X.table.feature_names, table=X.table), partitions.companions()


def _rows(name: str, resources: Resources, kernel: Kernel, X: Any, source: RowSource | None) -> Input:
    if not isinstance(X, _PLAIN) and isinstance(X, LabelledSource):
        inputs = _with_own_labels(X)
    else:
        names, source = column_names(X), source or _source(name, resources, kernel, X)
        inputs = Input(source, feature_names=np.asarray(names, object) if names else None)
    if kernel.is_precomputed and inputs.first_index != 0:  # in LIBSVM's files, column 0 has the row numbers
        return replace(inputs, source=numbered(inputs.source), first_index=None, feature_names=None)
    return inputs


def _with_own_labels(X: LabelledSource) -> Input:
    return Input(
        X,
        labels=None if X.labels(0, 0) is None else X.reader("labels") if isinstance(X, Dataset) else X.labels,
        weights=None if X.weights(0, 0) is None else X.weights,
        first_index=X.first_index,
        feature_names=getattr(X, "feature_names", None),
        label_names=X.label_names,
        table=getattr(X, "table", None),
        groups=X.group_keys if isinstance(X, Dataset) and X.group_keys(0, 0) is not None else None,
        times=X.times if isinstance(X, Dataset) and X.times(0, 0) is not None else None,
    )


def _source(name: str, resources: Resources, kernel: Kernel, X: Any) -> RowSource:
    require_valid(X, "X")
    if _is_small_and_finite(X):  # scikit-learn's check would take longer than a small job
        return MemoryRows(as_block(X))
    if is_h5py(X):
        return rows_of(X)
    if is_lazy(X) and len(X.shape) == 2 and X.shape[1] and X.dtype.kind in "biuf":
        return LazyRows(X, resources.scratch)
    if isinstance(X, RowSource):
        return X
    if kernel.takes_objects and not _is_table(X):
        return MemoryRows(np.fromiter(X, object, len(X)))
    checked = check_array(X, accept_sparse=["csr"], estimator=name, input_name="X")
    is_block = sparse.issparse(checked) or (checked.flags.c_contiguous and checked.dtype in (np.float32, np.float64))
    return MemoryRows(as_block(checked)) if is_block or checked.size <= 1 << 20 else _ArrayRows(checked)


def _is_small_and_finite(X: Any) -> bool:
    if type(X) not in _PLAIN or X.ndim != 2 or X.dtype not in (np.float32, np.float64):
        return False
    if 0 in X.shape or X.size > _SMALL_VALUES:
        return False
    return bool(np.isfinite(X.data if sparse.issparse(X) else X).all())


def _is_table(X: Any) -> bool:
    """Whether X is rows of numbers, rather than a sequence of strings, graphs or the like."""
    if sparse.issparse(X):
        return True
    try:
        return (array := np.asarray(X)).ndim == 2 and array.dtype.kind in "biuf"
    except ValueError:  # ragged
        return False


def is_dask(value: Any) -> bool:
    return hasattr(type(value), "to_delayed")


def _reader(values: Any, name: str, n_rows: int) -> Reader:
    if is_h5py(values):
        column = column_of(values, n_rows=n_rows)
        length, read = len(column), column.read
    elif is_lazy(values) and not is_dask(values):  # every slice of Dask's would be computed from the start
        length, read = values.shape[0], partial(lazy_slice, values, name)
    else:
        array = as_array(values, name)
        if array.ndim == 0:
            raise ValueError(f"{name} should be a 1d array, got {values!r} instead")
        length, read = len(array), lambda start, stop: array[start:stop]
    if length != n_rows:
        raise ValueError(f"X and {name} have inconsistent numbers of samples: {n_rows:,} and {length:,}")
    return read
