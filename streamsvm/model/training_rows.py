"""What a model remembers of its training rows, for its reasons and to tell when new rows are unlike them."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from streamsvm.rows.source import RowSource


@dataclass(frozen=True, eq=False)
class Profile:
    """A histogram of each column in a sample of rows. Column c has the bins from starts[c] to starts[c + 1].

    The `marks` of a category's bins are its commonest levels, and those of other bins their upper ends. Each column's
    last bin has the rest: all other levels, or the gaps.
    """

    n_rows: int
    starts: np.ndarray
    marks: np.ndarray
    shares: np.ndarray
    centres: np.ndarray  # the means of all the lists' features. A list is measured by its distance from them
    # For each column, the variance of its shares over that for independent rows, since rows of a group are alike.
    design_effects: np.ndarray
    sampled_share: float  # of the training rows


@dataclass(frozen=True, eq=False)
class NamedRows:
    """The training rows with their ids, which are UTF-8 text end to end. Any of the three may be on disk."""

    rows: RowSource
    offsets: Any
    characters: Any

    def id_of(self, row: int) -> str:
        return self.characters.read(*map(int, self.offsets.read(row, row + 2))).tobytes().decode()
