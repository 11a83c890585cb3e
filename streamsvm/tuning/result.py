"""What a search found."""

import csv
import os
import textwrap
from dataclasses import dataclass, field
from typing import Any

from streamsvm.estimators.parameters import described
from streamsvm.storage.files.atomic import replacing
from streamsvm.storage.files.text import as_text
from streamsvm.storage.outputs import Kind, require_replaceable
from streamsvm.storage.pickling import pickle_as
from streamsvm.storage.records import Record


@dataclass(frozen=True)
class Cell:
    """One combination of parameters, and its scores on `rows` rows: all of them, unless an early round dropped it."""

    params: dict[str, Any]
    score: float  # the mean over the folds on which the metric is defined
    fold_scores: tuple[float, ...]
    rows: int
    first_round: tuple[int, float] | None = None  # the rows and the score of the round that all cells took part in


@dataclass(frozen=True, eq=False)
class SearchResult:
    """What `grid_search` found. `table` has the cells in the grid's order, with the last parameter changing fastest."""

    metric: str
    best_params_: dict[str, Any]
    best_score_: float
    best_estimator_: Any = field(repr=False)
    table: list[Cell] = field(repr=False)

    def write_csv(self, path: str | os.PathLike) -> None:
        """Write to `path` a line for each cell: its parameters, score, rows, and score on each fold."""
        require_replaceable(path, Kind.SCORES)
        first = self.table[0]
        folds = [f"fold_{number + 1}" for number in range(len(first.fold_scores))]
        with replacing(path) as temporary, open(temporary, "w", newline="", encoding="utf-8") as file:
            writer = csv.writer(file)
            writer.writerow([*first.params, _as_text(self.metric), "rows", *folds])
            for cell in self.table:
                writer.writerow([*map(_as_text, cell.params.values()), cell.score, cell.rows, *cell.fold_scores])


pickle_as(SearchResult=Record(SearchResult), Cell=Record(Cell))


def in_brief(params: dict[str, Any]) -> str:
    """A cell's parameters for one line of text. A long value, such as many gammas, is cut short."""
    return ", ".join(
        f"{name} = {textwrap.shorten(described(value), 60, placeholder=' …')}" for name, value in params.items()
    )


def _as_text(value: Any) -> str:
    return as_text(value) if isinstance(value, str) else described(value)
