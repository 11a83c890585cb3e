"""The levels of a category while a table is read: how often each occurs, in bounded memory."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from streamsvm.model.table import UNKNOWN
from streamsvm.storage.keys import text_keys
from streamsvm.storage.tables.spelling import packed

# A level's text is also in the features' names, in the look-up of its code, and in the file's description.
_LEVEL_BYTES, _CHARACTER_BYTES = 320, 8
_KEPT_SHARE = 3 / 4
_SAMPLE = 4096  # levels; the estimates from so many are within about 2%


class Keyed(NamedTuple):
    """A batch's rows as they wait, since a level's code is known only at the end."""

    keys: np.ndarray  # the hashes of its different words
    places: np.ndarray  # each row's position among those

    @property
    def nbytes(self) -> int:
        return self.keys.nbytes + self.places.nbytes


def keys_of(words: Sequence[str]) -> np.ndarray:
    return text_keys(packed(pa.array(words, pa.string())))


class Levels:
    """The counts are exact until `drop_rarest` is called. After that, a level that returns is counted from 0."""

    def __init__(self) -> None:
        self.counts: Counter[str] = Counter()
        self.n_bytes, self.is_cut, self.n_dropped_rows = 0, False, 0
        # The smallest keys are a sample of all the levels, dropped or not (Bar-Yossef and others, 2002).
        self._keys, self._key_counts = np.zeros(0, np.uint64), np.zeros(0, np.int64)

    def add(self, words: list[str], counts: np.ndarray, keys: np.ndarray) -> None:
        self.n_bytes += _bytes_of(list(set(words).difference(self.counts)))
        for word, count in zip(words, counts.tolist(), strict=True):
            self.counts[word] = self.counts.get(word, 0) + count
        if self.is_cut:
            self._sample(keys, counts)

    def join(self, other: "Levels") -> None:
        if other.is_cut:
            self._cut()
        self.n_bytes += _bytes_of(list(other.counts.keys() - self.counts.keys()))
        self.counts.update(other.counts)
        self.n_dropped_rows += other.n_dropped_rows
        if self.is_cut:
            other._cut()
            self._sample(other._keys, other._key_counts)

    def _cut(self) -> None:
        """From now on, the sample stands for the levels."""
        if not self.is_cut:
            self._sample(keys_of(list(self.counts)), np.array(list(self.counts.values()), np.int64))
        self.is_cut = True

    def _sample(self, keys: np.ndarray, counts: np.ndarray) -> None:
        keys, places = np.unique(np.r_[self._keys, keys], return_inverse=True)
        self._keys, self._key_counts = keys[:_SAMPLE], np.bincount(places, np.r_[self._key_counts, counts])[:_SAMPLE]

    def drop_rarest(self) -> None:
        """Of equally rare levels, those that came first stay."""
        self._cut()
        kept = Counter(dict(self.counts.most_common()[: int(_KEPT_SHARE * len(self.counts))]))
        self.counts, self.n_dropped_rows = kept, self.n_dropped_rows + self.counts.total() - kept.total()
        self.n_bytes = _bytes_of(list(self.counts))

    @property
    def n_levels(self) -> int:
        """With those that were dropped, and then an estimate."""
        if not self.is_cut:
            return len(self.counts)
        return len(self._keys) if len(self._keys) < _SAMPLE else round(_SAMPLE * 2**64 / int(self._keys[-1]))

    @property
    def n_single(self) -> float:
        """The number of levels that occur once."""
        counts = self._key_counts if self.is_cut else np.array(list(self.counts.values()))
        return self.n_levels * float(np.mean(counts == 1))


class Codes:
    """Turns the keys of words into their codes."""

    def __init__(self, words: Sequence[str], codes: Sequence[int]) -> None:
        order = np.argsort(keys := keys_of(words))
        self._keys, self._codes = keys[order], np.array(codes, np.int32)[order]

    def __call__(self, rows: Keyed) -> np.ndarray:
        found = np.searchsorted(self._keys[:-1], rows.keys)
        return np.where(self._keys[found] == rows.keys, self._codes[found], UNKNOWN)[rows.places]


def _bytes_of(words: list[str]) -> int:
    return _LEVEL_BYTES * len(words) + _CHARACTER_BYTES * sum(map(len, words))
