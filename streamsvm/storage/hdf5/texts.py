"""Strings of any length in HDF5, as UTF-8 bytes end to end and their offsets, so that checksums cover them."""

from typing import NamedTuple

import h5py
import numpy as np

from streamsvm.storage.hdf5.arrays import ArrayWriter, StoredArray
from streamsvm.storage.hdf5.file import NewFile


class Texts(NamedTuple):
    lengths: np.ndarray  # in bytes
    characters: np.ndarray  # uint8

    @property
    def nbytes(self) -> int:
        return self.lengths.nbytes + self.characters.nbytes

    def strings(self) -> np.ndarray:
        raw, ends = self.characters.tobytes(), np.cumsum(self.lengths).tolist()
        return np.array([raw[start:stop].decode() for start, stop in zip([0, *ends], ends, strict=False)], object)


class StoredTexts:
    def __init__(self, group: h5py.Group) -> None:
        self._offsets, self._characters = (StoredArray(group[name], True) for name in ("offsets", "characters"))

    def read(self, start: int, stop: int) -> Texts:
        offsets = self._offsets.read(start, stop + 1)
        return Texts(np.diff(offsets), self._characters.read(int(offsets[0]), int(offsets[-1])))


class TextsWriter:
    def __init__(self, output: NewFile, name: str, count: int, n_bytes: int) -> None:
        self._offsets = ArrayWriter(output, f"{name}/offsets", (count + 1,), np.int64)
        self._characters, self._written = ArrayWriter(output, f"{name}/characters", (n_bytes,), np.uint8), 0
        self._offsets.append(np.zeros(1))

    def append(self, texts: Texts) -> None:
        self._offsets.append(self._written + np.cumsum(texts.lengths, dtype=np.int64))
        self._characters.append(texts.characters)
        self._written += len(texts.characters)
