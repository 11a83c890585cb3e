"""Our model file: a JSON tree of the estimator's parameters and its model, with the arrays beside it.

In the tree, anything that JSON has no word for is an object {"type": ..., ...}. Only the types named here and
in `records`, and kernel classes that are already defined, are ever built, so loading a file runs none of its
author's code.
"""

import json
import math
import os
from collections.abc import Callable, Sequence
from dataclasses import astuple, dataclass
from functools import cache
from pathlib import Path
from typing import Any, cast

import numpy as np
from scipy import sparse

from streamsvm.model.expansion import Expansion
from streamsvm.model.model import Model
from streamsvm.rows.source import MemoryRows, RowSource
from streamsvm.rows.validation import require_valid
from streamsvm.storage.files.column import Column, FileColumn, MemoryColumn
from streamsvm.storage.files.folders import is_folder_name
from streamsvm.storage.files.paths import is_folder
from streamsvm.storage.files.remote import is_url
from streamsvm.storage.hdf5.archive import Archive, ArchiveWriter, read_archive, write_archive
from streamsvm.storage.hdf5.arrays import StoredArray
from streamsvm.storage.hdf5.file import has_hdf5_name
from streamsvm.storage.hdf5.matrix import CSR_PARTS
from streamsvm.storage.model_parts import HEAD, LoadedPartRows, PartRows
from streamsvm.storage.records import record_named, record_of
from streamsvm.storage.stage_checks import is_sound

FORMAT, VERSION = "streamsvm-model", 1
_SMALL_PARTS = 1e6  # bytes; a larger array stays in its parts, where a cluster's workers can read it


@dataclass(frozen=True, eq=False)
class StoredModel:
    estimator: str
    parameters: dict[str, Any]
    model: Model


def is_model_name(path: str | os.PathLike) -> bool:
    """Whether a model written under this name gets our format, rather than LIBSVM's."""
    return has_hdf5_name(path) or is_folder_name(path)


def write_model(path: str | os.PathLike, stored: StoredModel, in_parts: dict[int, PartRows] | None = None) -> None:
    """`in_parts` has, by their ids, the rows that are in files beside this one."""
    with write_archive(path, FORMAT, VERSION) as archive:
        encoder = _Encoder(archive, in_parts or {})
        model = encoder.encoded(stored.model, "model")
        parameters = {name: encoder.encoded(value, f"parameters/{name}") for name, value in stored.parameters.items()}
        functions = [getattr(one, "__qualname__", type(one).__qualname__) for one in encoder.functions]
        header = {"estimator": stored.estimator, "functions": functions, "parameters": parameters, "model": model}
        archive.put_json("header", header)


def read_model(path: str | os.PathLike, held_bytes: float, supply: Callable[[list[str]], Sequence]) -> StoredModel:
    """Rows beyond the first `held_bytes` stay in the file. `supply` gives the user's functions, by name."""
    path = f"{os.fspath(path).rstrip('/')}/{HEAD}" if is_folder(os.fspath(path)) else path
    with read_archive(path, FORMAT, VERSION) as archive:
        header = archive.json("header")
        try:
            decoder = _Decoder(path, archive, held_bytes, supply(header["functions"]))
            parameters = {name: decoder.decoded(value) for name, value in header["parameters"].items()}
            stored = StoredModel(header["estimator"], parameters, decoder.decoded(header["model"]))
            if not _is_consistent(stored.model):
                raise ValueError(f"{path} was edited: the sizes of its parts do not agree; save the model again")
        except (KeyError, IndexError, TypeError, AttributeError) as error:
            raise ValueError(f"{path} was edited, or needs a newer streamsvm: cannot read it ({error!r})") from error
    return stored


class StoredKeys:
    """A column of keys that stays in a model's file."""

    def __init__(self, array: StoredArray) -> None:
        self.dtype, self.read, self._n_rows = array.dtype, array.read, len(array)

    def __len__(self) -> int:
        return self._n_rows

    def __reduce__(self) -> tuple:
        return MemoryColumn, (self.read(0, len(self)),)


class _Encoder:
    def __init__(self, archive: ArchiveWriter, in_parts: dict[int, PartRows]) -> None:
        self._archive, self._in_parts = archive, in_parts
        self._written: dict[int, tuple[Any, str]] = {}  # kernels share a scaling, and terms their vectors
        self.functions: list[Callable] = []

    def encoded(self, value: Any, name: str) -> Any:
        """`name` is the value's place in the tree, and so the name of its array, if it has one."""
        value = value.item() if isinstance(value, np.generic) else value
        if value is None or isinstance(value, bool | int | float | str):
            return value
        if isinstance(value, list):
            return [self.encoded(item, f"{name}/{number}") for number, item in enumerate(value)]
        if found := record_of(value):
            kind, record = found
            members = record.fields_of(value).items()
            return {"type": kind} | {key: self.encoded(member, f"{name}/{key}") for key, member in members}
        kind, content = self._tagged(value, name)
        return {"type": kind, "content": content}

    def _tagged(self, value: Any, name: str) -> tuple[str, Any]:
        match value:
            case tuple():
                return "tuple", self.encoded(list(value), name)
            case dict():
                return "dict", self.encoded(list(map(list, value.items())), name)
            case bytes():
                return "bytes", value.hex()
            case os.PathLike():
                return "path", os.fspath(value)
            case np.ndarray() if value.dtype.kind in "biuf":
                return "array", self._once(self._archive.put_array, name, value)
            case np.ndarray() if value.ndim == 1 and value.dtype.kind in "USO":
                return "objects", [value.dtype.str, self.encoded(value.tolist(), name)]
            case sparse.csr_array():
                return "csr", [value.shape, *(self.encoded(getattr(value, p), f"{name}/{p}") for p in CSR_PARTS)]
            case MemoryColumn() | FileColumn() | StoredKeys():
                self._archive.put_column(name, cast(Column, value))
                return "keys", name
            case RowSource() if own := self._in_parts.get(id(value)):
                return "rows in parts", json.dumps(astuple(own)[1:])
            case RowSource() if (block := value.read(0, 0)).ndim == 1:
                return "object rows", self.encoded(value.read(0, value.n_rows).astype(block.dtype), name)
            case RowSource():
                return "rows", self._once(self._archive.put_rows, name, value)
        if callable(value):
            if value not in self.functions:
                self.functions.append(value)
            return "function", self.functions.index(value)
        raise ValueError(f"a model file cannot hold a {type(value).__name__} ({name}); pickle the estimator instead")

    def _once(self, put: Callable[[str, Any], None], name: str, value: Any) -> str:
        """The name under which the value is in the file."""
        if id(value) not in self._written:
            put(name, value)
        return self._written.setdefault(id(value), (value, name))[1]


class _Decoder:
    def __init__(self, path: str | os.PathLike, archive: Archive, held_bytes: float, functions: Sequence) -> None:
        folder = os.path.dirname(os.fspath(path) if is_url(path) else os.path.abspath(path))
        self._path, self._bytes_left = archive.path, held_bytes
        self._builders: dict[str, Callable[[Any], Any]] = {
            "tuple": tuple,
            "dict": dict,
            "bytes": bytes.fromhex,
            "path": Path,
            "array": cache(archive.array),  # an array that was shared is shared again
            "objects": lambda content: np.fromiter(content[1], object).astype(content[0]),
            "csr": lambda content: _checked_csr(archive.path, *content),
            "object rows": MemoryRows,
            "rows": cache(lambda name: self._held(archive.rows(name))),
            "rows in parts": cache(
                lambda content: self._held(LoadedPartRows(folder, *json.loads(content)), _SMALL_PARTS)
            ),
            "keys": lambda name: _keys(archive.stored(name)),
            "function": functions.__getitem__,
        }

    def _held(self, rows: RowSource, most_bytes: float = math.inf) -> RowSource:
        if (n_bytes := rows.n_rows * rows.row_bytes) > min(self._bytes_left, most_bytes):
            return rows
        self._bytes_left -= n_bytes
        return MemoryRows(rows.read(0, rows.n_rows))

    def decoded(self, value: Any) -> Any:
        if isinstance(value, list):
            return list(map(self.decoded, value))
        if not isinstance(value, dict):
            return value
        members = {key: self.decoded(member) for key, member in value.items()}
        kind = members.pop("type")
        if kind in self._builders:
            return self._builders[kind](members["content"])
        if record := record_named(kind):
            return record.build(members)
        raise ValueError(
            f"{self._path} uses the class {kind}, which is not defined. If that is a kernel of yours, define or import "
            "it before loading; if not, the file was edited, or needs a newer streamsvm"
        )


def _checked_csr(path: str, shape: list[int], *parts: np.ndarray) -> sparse.csr_array:
    matrix = sparse.csr_array((shape[0], shape[1]))
    matrix.data, matrix.indices, matrix.indptr = parts  # the constructor would cast and trim them unchecked
    require_valid(matrix, f"{path} was edited: an array in it")
    return sparse.csr_array(parts, shape=matrix.shape)


def _keys(array: StoredArray) -> Any:
    """Only a few are read in, since a model that only predicts never needs them."""
    return MemoryColumn(array.read(0, len(array))) if len(array) <= array.piece_rows else StoredKeys(array)


def _is_consistent(model: Model) -> bool:
    """Compiled code trusts these sizes."""
    expansion, n_classes = model.expansion, 0 if model.classes is None else len(model.classes)
    n_outputs = {"ovo": math.comb(n_classes, 2), "ovr": n_classes, "multilabel": n_classes}.get(model.scheme, 1)
    n_outputs = n_outputs if model.eigenvalues is None else len(model.eigenvalues)
    per_vector = (model.support, model.vector_classes)
    scale = None if model.errors is None else model.errors.scale
    kept = model.background, None if model.named_rows is None else model.named_rows.rows
    return (
        _is_expansion(expansion, model.n_features, n_outputs)
        and (scale is None or _is_expansion(scale, model.n_features + 1, 1))
        and all(rows is None or rows.n_features == model.n_features for rows in kept)
        and (model.link is None or (model.link.shape[1:] == (2,) and len(model.link) > 1))
        and (model.fills is None or model.fills.shape == (model.n_features,))
        and (model.table is None or model.table.starts[-1] == model.n_features)
        and all(values is None or len(values) == expansion.vectors.n_rows for values in per_vector)
    )


def _is_expansion(expansion: Expansion, n_features: int, n_outputs: int) -> bool:
    return all(
        _has_outputs(term, n_outputs) and (term.stages is None or is_sound(term.stages, n_features, n_outputs))
        for term in expansion.terms
    )


def _has_outputs(term: Expansion, n_outputs: int) -> bool:
    n_vectors, routing = term.vectors.n_rows, term.routing
    has_shape = term.coefficients.shape == (n_vectors, n_outputs) and term.intercepts.shape == (n_outputs,)
    return has_shape and not term.addends and (routing is None or len(routing.vector_leaves) == n_vectors)
