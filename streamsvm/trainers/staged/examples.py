"""The training rows as the stages see them: positions, targets, weights and folds."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from streamsvm.passes.statistics import row_keys
from streamsvm.problems.labels import Labels
from streamsvm.storage.files.column import Column


class Examples(NamedTuple):
    positions: np.ndarray
    targets: np.ndarray  # [row, output], or with a track between those
    weights: np.ndarray
    folds: np.ndarray
    units: np.ndarray | None = None  # as in `Folds`

    def subset(self, index: np.ndarray | slice) -> "Examples":
        return Examples(*(None if part is None else part[index] for part in self))  # type: ignore[arg-type]

    def keys(self) -> np.ndarray:
        """Equal for the copies of a row, which are left out together."""
        return row_keys(self.positions) + self.folds.astype(np.uint64)

    def merged(self) -> tuple["Examples", np.ndarray]:
        """With one row for all its copies, and each row's place among those."""
        _, firsts, places, counts = np.unique(self.keys(), True, True, True)
        if len(firsts) == len(places):
            return self.subset(firsts), places
        totals = np.bincount(places, self.weights)
        sums = weighted_sums(places, self.targets, self.weights / totals[places], len(firsts))
        return self.subset(firsts)._replace(targets=sums, weights=weight_of_copies(totals, counts)), places


def weight_of_copies(totals: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Copies may be separate observations or only one, so n of them count as √n."""
    return (totals / np.sqrt(counts)).astype(np.float32)


def weighted_sums(places: np.ndarray, values: np.ndarray, weights: np.ndarray, n_places: int) -> np.ndarray:
    columns = values.reshape(len(values), -1).T
    sums = np.column_stack([np.bincount(places, column * weights, n_places) for column in columns])
    return sums.reshape(n_places, *values.shape[1:]).astype(np.float32)


@dataclass(frozen=True)
class StoredExamples:
    """In memory or in scratch files. The targets have two tracks: that of all rows, and that without fold 0."""

    positions: Column
    targets: Column
    weights: Column
    folds: Column
    units: Column | None = None

    @property
    def columns(self) -> list[Column]:
        return [column for column in vars(self).values() if column is not None]

    def __len__(self) -> int:
        return len(self.weights)

    def read(self, start: int, stop: int) -> Examples:
        return Examples(*(column.read(start, stop) for column in self.columns))

    def take(self, index: np.ndarray) -> Examples:
        return Examples(*(column.take(index) for column in self.columns))


class Gathered(NamedTuple):
    examples: StoredExamples  # of weight above 0, with the targets less their mean
    mean: np.ndarray
    held_out: np.ndarray  # the examples that may be validated
    labels: Labels  # theirs, with their rows in the data and with their classes' weights
    has_two_classes: bool
