"""Checks on arrays and tables from outside, made before NumPy, SciPy or compiled code converts them."""

from typing import Any

import numpy as np
from scipy import sparse


def require_valid(values: Any, name: str, first_row: int = 0) -> None:
    """Refuse masked values, whose mask a conversion would drop, and sparse indices that point outside the matrix."""
    if sparse.issparse(values):
        if fault := _sparse_fault(values):
            raise ValueError(f"{name} is not a valid {values.format.upper()} matrix of shape {values.shape}: {fault}")
    elif (row := _masked_row(values)) is not None:
        raise ValueError(
            f"{name} has a masked value in row {first_row + row:,} (counting from 0); fill it in, or leave the row out"
        )


def as_array(values: Any, name: str, first_row: int = 0) -> np.ndarray:
    """Anything array-like as a dense array, after `require_valid` has checked it."""
    require_valid(values, name, first_row)
    array = values.toarray() if sparse.issparse(values) else np.asarray(values)
    return array.astype(object) if array.dtype.kind == "T" else array  # scikit-learn cannot check NumPy's StringDType


def column_names(table: Any) -> list[str] | None:
    """The names in a table of Arrow, pandas, Polars, Dask or the like. Columns that are only numbered have none."""
    if hasattr(type(table), "sink_parquet"):
        raise ValueError(
            "a Polars LazyFrame has no rows yet; pass its collect(), or the file of its sink_parquet(path)"
        )
    # The type is asked, since a data frame offers each of its columns as an attribute.
    names = getattr(table, "column_names" if hasattr(type(table), "column_names") else "columns", ())
    names = list(names() if callable(names) else names)
    return list(map(str, names)) if any(isinstance(name, str) for name in names) else None


def _masked_row(values: Any) -> int | None:
    if isinstance(values, np.ma.MaskedArray):
        mask = np.atleast_1d(np.ma.getmask(values))
        return int(np.unravel_index(mask.argmax(), mask.shape)[0]) if mask.any() else None
    if isinstance(values, list | tuple) and any(issubclass(kind, np.ma.MaskedArray) for kind in set(map(type, values))):
        return next((row for row, value in enumerate(values) if np.ma.is_masked(value)), None)
    return None


def _sparse_fault(matrix: Any) -> str | None:
    """SciPy's own full check alters the matrix, skips one whose indptr ends in 0, and covers only some formats."""
    n_rows, n_columns = (1, *matrix.shape)[-2:]
    match matrix.format:
        case "csr":
            return _compressed_fault(matrix, n_rows, n_columns, "column")
        case "csc":
            return _compressed_fault(matrix, n_columns, n_rows, "row")
        case "bsr":
            height, width = matrix.blocksize
            return _compressed_fault(matrix, n_rows // height, n_columns // width, "block")
        case "coo":
            if any(index.shape != matrix.data.shape for index in matrix.coords):
                return "its coordinates and its data differ in length"
            axes = zip(matrix.coords[::-1], matrix.shape[::-1], ("column", "row"), strict=False)
            return next(filter(None, (_index_fault(*axis) for axis in axes)), None)
        case "lil":
            if len(matrix.rows) != n_rows or list(map(len, matrix.rows)) != list(map(len, matrix.data)):
                return "its rows and its data differ in length"
            return _index_fault(np.array([index for row in matrix.rows for index in row]), n_columns, "column")
        case "dia" if matrix.data.shape[:-1] != matrix.offsets.shape:
            return "its offsets and its data differ in length"
    return None  # DOK is converted through COO's constructor, which checks the indices


def _compressed_fault(matrix: Any, n_lines: int, n_places: int, what: str) -> str | None:
    indptr, indices = matrix.indptr, matrix.indices
    if indptr.shape != (n_lines + 1,) or indices.shape != matrix.data.shape[:1]:
        return "its arrays' lengths do not fit its shape"
    if indptr.dtype.kind not in "iu" or indptr[0] != 0 or indptr[-1] > len(indices) or (indptr[1:] < indptr[:-1]).any():
        return "indptr must rise from 0 to len(data)"
    return _index_fault(indices[: indptr[-1]], n_places, what)


def _index_fault(indices: np.ndarray, size: int, what: str) -> str | None:
    if not indices.size:
        return None
    if indices.dtype.kind not in "iu":
        return f"its indices are {indices.dtype}, not whole numbers"
    low, high = indices.min(), indices.max()
    if low < 0 or high >= size:
        return f"it has the {what} index {low if low < 0 else high:,}, outside 0 to {size - 1:,}"
    return None
