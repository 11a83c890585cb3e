"""A model in a folder: its file, and beside it the parts of its largest arrays, which each hold a range of the rows."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from streamsvm.rows.source import MemoryRows, RowSource
from streamsvm.storage.files.paths import is_folder
from streamsvm.storage.files.remote import exists
from streamsvm.storage.hdf5.archive import read_archive, write_archive
from streamsvm.storage.tables.listing import tables_under

FORMAT, VERSION = "streamsvm-model-part", 1
HEAD = "model.h5"


def is_model_folder(path: str | os.PathLike) -> bool:
    """A folder of tables may have a model's file beside them, and is none."""
    path = os.fspath(path).rstrip("/")
    return is_folder(path) and exists(f"{path}/{HEAD}") and all(one.endswith(".h5") for one in tables_under(path))


def part_name(number: int) -> str:
    return f"part-{number:05}.h5"


def write_part(path: str, mark: str, blocks: Sequence[np.ndarray]) -> None:
    with write_archive(path, FORMAT, VERSION) as archive:
        archive.put_json("header", {"mark": mark, "arrays": len(blocks)})
        for number, block in enumerate(blocks):
            archive.put_array(str(number), block)


@dataclass(frozen=True, eq=False)
class PartRows:
    """One of the arrays. It pickles by its path, so the workers of a cluster each read their own ranges."""

    folder: str
    mark: str  # which the parts of one model share
    number: int
    starts: Sequence[int]
    n_features: int
    limits: Sequence[int] | None  # if the rows are positions, the last along each axis, which compiled code trusts

    is_sparse = False

    @property
    def n_rows(self) -> int:
        return self.starts[-1]

    @property
    def row_bytes(self) -> float:
        return 4.0 * self.n_features

    def check_visible(self) -> None:
        if not exists(path := f"{self.folder}/{part_name(0)}"):
            raise FileNotFoundError(
                f"process {os.getpid()} cannot see {path}; workers need a model's folder on a shared disk or at a URL"
            )

    def read(self, start: int, stop: int) -> np.ndarray:
        edges, blocks = np.clip(self.starts, start, stop).tolist(), [np.zeros((0, self.n_features), np.float32)]
        for part in np.flatnonzero(np.diff(edges)).tolist():
            rows, origin = (
                _opened(path := f"{self.folder}/{part_name(part)}", self.mark)[self.number],
                self.starts[part],
            )
            block = rows.read(edges[part] - origin, edges[part + 1] - origin)
            is_whole = block.shape == (edges[part + 1] - edges[part], self.n_features) and block.dtype == np.float32
            if not is_whole or (self.limits is not None and not ((block >= 0) & (block <= self.limits)).all()):
                raise ValueError(f"{path} was edited: it does not agree with its model; save the model again")
            blocks.append(block)
        return np.concatenate(blocks)

    def take(self, index: np.ndarray) -> np.ndarray:
        runs = (own for own in np.split(index, np.searchsorted(index, self.starts[1:-1])) if len(own))
        return np.concatenate([self.read(0, 0), *(self.read(own[0], own[-1] + 1)[own - own[0]] for own in runs)])


class LoadedPartRows(PartRows):
    """A model's pickle must not depend on the folder, so this one has the values."""

    def __reduce__(self) -> tuple:
        return MemoryRows, (self.read(0, self.n_rows),)

    @property
    def by_path(self) -> PartRows:
        return PartRows(**vars(self))


@lru_cache(4)
def _opened(path: str, mark: str) -> list[RowSource]:
    with read_archive(path, FORMAT, VERSION) as archive:
        if (header := archive.json("header"))["mark"] != mark:
            raise ValueError(f"{path} is a part of another model; save the model again, to a new folder")
        return [archive.rows(str(number)) for number in range(header["arrays"])]
