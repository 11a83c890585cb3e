"""Files and data frames become datasets on their way in, just as they do on the command line."""

import os
from collections.abc import Callable
from typing import Any

import numpy as np

from streamsvm.execution.settings import Resources
from streamsvm.fitting.inputs import Input, is_dask
from streamsvm.model.table import TableEncoding
from streamsvm.rows.validation import as_array, column_names
from streamsvm.storage.datasets.convert import temporary_dataset
from streamsvm.storage.datasets.dataset import Dataset, open_dataset
from streamsvm.storage.datasets.formats import part_class
from streamsvm.storage.files.paths import expand
from streamsvm.storage.tables.listing import is_table
from streamsvm.storage.tables.options import Followed

_OF_CONVERT = "Such options are those of streamsvm.convert; pass the dataset that it writes"


def is_file(X: Any) -> bool:
    return isinstance(X, str | os.PathLike)


def table_of(X: Any) -> TableEncoding | None:
    return X.table if isinstance(X, Dataset | Input) else None


def opened(
    resources: Resources, X: Any, y: Any, like: Callable[[], TableEncoding] | None = None, sample_weight: Any = None
) -> tuple[Any, Any, Any]:
    """X, y and the weights, with a file or a raw table as a dataset, whose own labels a column's name stands for.

    `like` gives the encoding that a table is to get. Arrays and frames of plain numbers stay as they are.
    """
    label = y if isinstance(y, str) else None
    if label is None and not is_file(X) and not _is_raw_frame(X):
        return X, y, sample_weight
    if not isinstance(X, Dataset):
        X = _dataset(resources, X, label, like)
    if label is not None and (X.table is None or (X.table.label or "").casefold() != label.casefold()):
        raise ValueError(f"y={label!r} names a column, but the dataset's labels are not from one of that name")
    return X, None if label is not None else _on_its_rows(X, y, "y"), _on_its_rows(X, sample_weight, "sample_weight")


def _dataset(resources: Resources, X: Any, label: str | None, like: Callable[[], TableEncoding] | None) -> Dataset:
    is_frame = column_names(X) is not None
    if not (is_frame or is_file(X) or (isinstance(X, list | tuple) and all(map(is_file, X)))):
        raise ValueError(f"y={label!r} names a column, so X must be a data frame or a table's path")
    source = X if is_frame else expand(X)
    if not is_frame and any(map(part_class, source)):
        return open_dataset(source)
    is_followed = like is not None and (is_frame or label is not None or any(map(is_table, source)))
    options = {"label": label, "like": Followed(like()) if like and is_followed else None, "memory": resources.memory}
    try:
        return temporary_dataset(source, resources.scratch, **options)
    except ValueError as error:
        if "(--" not in str(error):
            raise
        raise ValueError(f"{error}. {_OF_CONVERT}") from None


def _is_raw_frame(X: Any) -> bool:
    """Whether it is a data frame with more in it than plain numbers: text, categories, dates or gaps."""
    if isinstance(X, np.ndarray | Dataset | Input) or column_names(X) is None or is_dask(X):
        return False
    if hasattr(type(X), "infer_objects"):  # pandas, whose plain frames should not wait for Arrow
        return any(dtype.kind not in "biuf" for dtype in X.infer_objects().dtypes) or X.isna().any(axis=None)
    from streamsvm.storage.tables.frames import has_only_numbers

    return not has_only_numbers(X)


def _on_its_rows(data: Dataset, values: Any, name: str) -> Any:
    """A value for each of the table's lines becomes one for each row, if some lines were no rows."""
    if values is None or np.isscalar(values) or not len(left_out := data.left_out[:, 0]):
        return values
    values = as_array(values, name)
    return np.delete(values, left_out, axis=0) if len(values) == data.n_rows + len(left_out) else values
