"""The files that work resumes from: a fingerprint, with a run's state as plain data or a search's scores so far."""

import os
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from streamsvm.storage.files.column import Column
from streamsvm.storage.hdf5.archive import read_archive, write_archive

FORMAT, VERSION = "streamsvm-checkpoint", 1
SEARCH_FORMAT, SEARCH_VERSION = "streamsvm-search", 1
_COLUMN = "fits"


@dataclass(frozen=True)
class Snapshot:
    state: dict[str, Any]
    arrays: dict[str, np.ndarray]
    column: Column | None = None  # values for each row, which are written without being held
    fingerprint: dict[str, str] = field(default_factory=dict)
    path: str | os.PathLike = ""  # from which it was read

    def read_column(self, column: Column) -> None:
        with read_archive(self.path, FORMAT, VERSION) as archive:
            archive.column_into(_COLUMN, column)


def write_checkpoint(path: str | os.PathLike, snapshot: Snapshot) -> None:
    with write_archive(path, FORMAT, VERSION) as archive:
        header = {"fingerprint": snapshot.fingerprint, "state": snapshot.state, "arrays": list(snapshot.arrays)}
        archive.put_json("header", header)
        for name, array in snapshot.arrays.items():
            archive.put_array(name, array)
        if snapshot.column is not None:
            archive.put_column(_COLUMN, snapshot.column)


def read_checkpoint(path: str | os.PathLike) -> Snapshot:
    with read_archive(path, FORMAT, VERSION) as archive:
        header = archive.json("header")
        arrays = {name: archive.array(name) for name in header["arrays"]}
    return Snapshot(header["state"], arrays, None, header["fingerprint"], path)


def read_fingerprint(path: str | os.PathLike) -> dict[str, str]:
    with read_archive(path, FORMAT, VERSION) as archive:
        return archive.json("header")["fingerprint"]


def write_search(path: str | os.PathLike, fingerprint: dict[str, str], scores: np.ndarray) -> None:
    """`scores` is [round, cell, fold], with NaN where there is none yet."""
    with write_archive(path, SEARCH_FORMAT, SEARCH_VERSION) as archive:
        archive.put_json("fingerprint", fingerprint)
        archive.put_array("scores", scores)


def read_search(path: str | os.PathLike) -> tuple[dict[str, str], np.ndarray]:
    with read_archive(path, SEARCH_FORMAT, SEARCH_VERSION) as archive:
        return archive.json("fingerprint"), archive.array("scores")
