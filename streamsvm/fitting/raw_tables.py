"""Files and data frames become datasets on their way in, just as they do on the command line."""

import math
import os
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from streamsvm.conversion.convert import temporary_dataset
from streamsvm.execution.session import Session
from streamsvm.execution.settings import Resources
from streamsvm.fitting.inputs import Input, in_encoding, is_dask, on_its_cluster
from streamsvm.fitting.sklearn_checks import check_array
from streamsvm.kernels.base import Kernel
from streamsvm.model.model import Model
from streamsvm.model.table import TableColumn, TableEncoding
from streamsvm.passes.statistics import column_statistics
from streamsvm.rows.block import as_block
from streamsvm.rows.source import MemoryRows
from streamsvm.rows.validation import as_array, column_names, require_valid
from streamsvm.rows.view import View
from streamsvm.storage.datasets.dataset import Dataset, open_dataset
from streamsvm.storage.datasets.formats import part_class
from streamsvm.storage.files.paths import expand
from streamsvm.storage.tables.listing import is_table
from streamsvm.storage.tables.options import Followed

_OF_CONVERT = "Such options are those of streamsvm.convert; pass the dataset that it writes"


def _are_files(X: Any, kernel: Kernel) -> bool:
    """Whether X is a path or a list of paths. For a kernel function, a list of strings is the rows themselves."""
    paths = X if isinstance(X, list | tuple) and X and not kernel.takes_objects else [X]
    return all(isinstance(path, str | os.PathLike) for path in paths)


def is_numbered_frame(X: Any) -> bool:
    """Whether it is a frame of pandas or Dask without names, as `read_csv(header=None)` gives."""
    return (
        (hasattr(type(X), "infer_objects") or hasattr(type(X), "to_dask_array"))
        and X.ndim == 2
        and column_names(X) is None
    )


def opened(
    resources: Resources,
    kernel: Kernel,
    X: Any,
    y: Any,
    sample_weight: Any,
    like: Callable[[], TableEncoding] | None = None,
    is_automatic: bool = False,
    roles: dict[str, str] | None = None,
    has_table: bool = False,
) -> tuple[Any, Any, Any]:
    """X, y and the weights, with files or a raw table as a dataset, whose own labels a column's name stands for.

    `like` gives the encoding that a table is to get, and `has_table` says that it was learned from one. Arrays and
    frames of plain numbers stay as they are.
    For the automatic model, columns that name the rows are left out, and an array with gaps is a table too.
    `roles` has the columns of the id, the group or the time.
    """
    roles = {} if roles is None or isinstance(X, Input) else roles  # a fold has them already
    if roles and column_names(X) is None and not isinstance(X, Dataset) and not _are_files(X, kernel):
        role, name = next(iter(roles.items()))
        raise ValueError(f"{role}={name!r} names a column, so X must be a data frame or a table's path")
    if is_automatic and column_names(X) is None and not isinstance(y, str) and (rows := _numbers(X)) is not None:
        has_gaps = np.isnan(rows.min(axis=0)).tolist()
        columns = tuple(TableColumn(f"x{at}", "number", marks_missing=gaps) for at, gaps in enumerate(has_gaps))
        return _as_table(rows, TableEncoding(columns, is_array=True)) if any(has_gaps) else X, y, sample_weight
    converted: Callable[..., Dataset] = partial(_converted, resources, drop_ids=is_automatic, **roles)
    label, is_path = y if isinstance(y, str) else None, _are_files(X, kernel)
    frame = X.rename(columns=str) if is_numbered_frame(X) else X
    # A model reads a frame as it is, unless the labels are in it too.
    is_ready = label is None and not is_path and not roles
    is_for_workers = is_dask(frame) and resources.client is not None and has_table and column_names(frame) is not None
    if (
        is_ready
        and not is_for_workers
        and (like is not None or kernel.is_precomputed or not _is_raw_frame(resources, frame))
    ):
        return X, y, on_its_rows(X, sample_weight, "sample_weight")
    if is_path and any(map(part_class, paths := expand(X))):
        X = open_dataset(paths)
    elif is_path:
        is_followed = label is not None or any(map(is_table, paths))
        X = converted(paths, label=label, like=Followed(like()) if like and is_followed else None)
    elif not isinstance(X, Dataset):
        if column_names(frame) is None:
            raise ValueError(f"y={label!r} names a column, so X must be a data frame or a table's path")
        converted = partial(
            converted,
            label=label,
            like=like and Followed(like(), needs_labels=y is None or not is_ready, keeps_lines=is_ready),
        )
        if is_dask(frame):
            X, y, sample_weight = _converted_in_turn(resources, converted, frame, y, sample_weight)
        else:
            X = converted(frame, drop=_copies_of(y, frame))
    if label is not None and (X.table is None or (X.table.label or "").casefold() != label.casefold()):
        raise ValueError(f"y={label!r} names a column, but the dataset's labels are not from one of that name")
    for role, name in roles.items():
        if (vars(X.table or TableEncoding(()))[role] or "").casefold() != name.casefold():
            raise ValueError(f"{role}={name!r} names a column, but the dataset was not converted with that {role}")
    return X, None if label is not None else on_its_rows(X, y, "y"), on_its_rows(X, sample_weight, "sample_weight")


def with_fills(session: Session, model: Model, inputs: Input) -> Model:
    """The model, able to predict rows with gaps though its own `inputs` were plain numbers."""
    if inputs.table is not None or inputs.source.is_sparse:
        return model
    return replace(model, fills=column_statistics(session, inputs.source).mean)


def encoding_of(model: Model) -> TableEncoding:
    """How to read a table for a model whose features have names."""
    if model.table is not None:
        return model.table
    names = () if model.feature_names is None else model.feature_names
    fills = [math.nan] * len(names) if model.fills is None else model.fills.tolist()
    return TableEncoding(tuple(TableColumn(str(name), "number", fill) for name, fill in zip(names, fills, strict=True)))


def in_features_of(resources: Resources, model: Model, X: Any) -> Any:
    """X with the model's features, if it is a raw table, or has gaps that the model can fill."""
    if (table := model.table) is not None:
        return _as_table(rows, table) if table.is_array and (rows := _numbers(X)) is not None else in_encoding(table, X)
    if model.fills is None:
        return X
    if model.feature_names is not None and (
        _is_raw_frame(resources, X) or (isinstance(X, Dataset | Input) and X.table)
    ):
        return in_encoding(encoding_of(model), X)
    if (rows := _numbers(X)) is None or rows.shape[1] != len(model.fills) or not np.isnan(rows.min()):
        return X
    return Input(View(MemoryRows(rows), transform=partial(_filled, model.fills)))


def _numbers(X: Any) -> np.ndarray | None:
    """An array, nested lists or a pandas frame of numbers, with NaN for a gap. None for anything else."""
    if hasattr(type(X), "infer_objects") and X.ndim == 2:
        if any(dtype.kind not in "biuf" for dtype in X.infer_objects().dtypes):
            return None
    elif not isinstance(X, np.ndarray) and not (isinstance(X, list | tuple) and X and np.ndim(X[0])):
        return None
    require_valid(X, "X")
    return check_array(X, ensure_all_finite="allow-nan", input_name="X")


def _as_table(rows: np.ndarray, table: TableEncoding) -> Input:
    if rows.shape[1] != len(table.columns):
        raise ValueError(f"X has {rows.shape[1]} features, but the model is expecting {len(table.columns)} features")
    source = View(MemoryRows(rows), transform=table.encoded_array)
    source.row_bytes = 8.0 * source.n_features
    return Input(source, feature_names=table.feature_names, table=table)


def _filled(fills: np.ndarray, block: np.ndarray, _: object) -> np.ndarray:
    return as_block(np.where(np.isnan(block), fills.astype(block.dtype), block))


def _converted(resources: Resources, source: Any, **options: Any) -> Dataset:
    try:
        return temporary_dataset(
            source, resources.scratch, resources.client, resources.max_time, memory=resources.memory, **options
        )
    except ValueError as error:
        if "(--" not in str(error):
            raise
        raise ValueError(f"{error}. {_OF_CONVERT}") from None


def _converted_in_turn(
    resources: Resources, converted: Callable[..., Dataset], frame: Any, y: Any, sample_weight: Any
) -> tuple[Dataset, Any, Any]:
    """A Dask frame as a dataset, with the labels and weights that were computed with its partitions."""
    from streamsvm.execution.dask.partitions import Partitions

    with on_its_cluster(resources):
        data = converted(partitions := Partitions(frame, [y, sample_weight]), drop=_copies_of(y, frame))
    y, sample_weight = partitions.companions()
    return data, y, sample_weight


def _copies_of(y: Any, frame: Any) -> list[str]:
    """The column that y was taken from, if it is still in the frame. As a feature, it would give the labels away."""
    name = str(y.name) if hasattr(type(y), "name") else None  # of a Series
    if name is None or name not in (column_names(frame) or ()):
        return []
    if is_dask(frame):
        from streamsvm.execution.dask.partitions import is_copy

        return [name.strip()] if is_copy(frame[name], y) else []
    return [name.strip()] if np.array_equal(as_array(frame[name], name), as_array(y, "y")) else []


def _is_raw_frame(resources: Resources, X: Any) -> bool:
    """Whether it is a data frame with more in it than plain numbers: text, categories, dates or gaps."""
    if isinstance(X, np.ndarray | Dataset | Input) or column_names(X) is None:
        return False
    if is_dask(X):
        from streamsvm.execution.dask.partitions import is_plain

        with on_its_cluster(resources):
            return not is_plain(X)
    if hasattr(type(X), "infer_objects"):  # pandas, whose plain frames should not wait for Arrow
        return any(dtype.kind not in "biuf" for dtype in X.infer_objects().dtypes) or X.isna().any(axis=None)
    from streamsvm.storage.tables.frames import has_only_numbers

    return not has_only_numbers(X)


def on_its_rows(data: Any, values: Any, name: str) -> Any:
    """A value for each line of a table that was just `opened` becomes one for each row, if some lines were no rows."""
    is_opened = isinstance(data, Dataset) and data.is_temporary
    if not is_opened or values is None or np.isscalar(values) or not len(left_out := data.left_out[:, 0]):
        return values
    values = as_array(values, name)
    return np.delete(values, left_out, axis=0) if len(values) == data.n_rows + len(left_out) else values
