"""What `explain` found."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from streamsvm.evaluation.cells import cell_text
from streamsvm.model.table import TableColumn
from streamsvm.rows.block import dense
from streamsvm.storage.pickling import pickle_as
from streamsvm.storage.records import Record


@dataclass(frozen=True, eq=False)
class Explanation:
    """Each column's share of each row's output, so that `base + values.sum(axis=1) == output`.

    The output is a regression's prediction, and otherwise what `decision_function` gives. If that has a value for each
    class, so have `values`, `base`, `output` and `error`, along their last axis.
    """

    columns: list[str]
    values: np.ndarray = field(repr=False)  # [row, column]
    base: Any  # the mean output of the background
    output: np.ndarray = field(repr=False)
    error: np.ndarray = field(repr=False)  # for each column, a value's standard error; 0 if the values are exact
    background: Any = field(repr=False)  # [row, feature]: the rows that were compared with
    similar: np.ndarray | None = field(repr=False)  # [row, place]: the ids of the most similar training rows
    similarity: np.ndarray | None = field(repr=False)
    _titles: list[str] = field(repr=False)  # what each output is
    _columns: list[TableColumn] = field(repr=False)
    _rows: Any = field(repr=False)  # their features

    def plot(self, row: int | None = None) -> Any:
        """A matplotlib Figure of one `row`'s shares, counted from 0, or by default of all the rows'."""
        from streamsvm.explanation.pictures import picture_of_many, picture_of_one

        if row is not None and not -len(self.output) <= row < len(self.output):
            raise ValueError(f"there are {len(self.output):,} rows, counted from 0; got row={row}")
        if row is None and len(self.output) > 1:
            return picture_of_many(self)
        return picture_of_one(*account_of(self, row or 0))


class Account(NamedTuple):
    """One row's way from the base to its output: that of its leading class, if there are several."""

    title: str
    base: float
    output: float
    lines: list[tuple[str, str, float, float]]  # each column's name, value, share and error, the largest share first


def account_of(why: Explanation, row: int) -> Account:
    outputs, features = np.atleast_1d(why.output[row]), dense(why._rows[[row]])[0]
    shown, cells = int(outputs.argmax()), np.split(features, np.cumsum([one.n_features for one in why._columns]))
    shares, errors = (one.reshape(len(why.columns), -1)[:, shown].tolist() for one in (why.values[row], why.error))
    lines = zip(why.columns, map(cell_text, why._columns, cells), shares, errors, strict=True)
    ends = float(np.atleast_1d(why.base)[shown]), float(outputs[shown])
    return Account(why._titles[shown], *ends, sorted(lines, key=lambda line: -abs(line[2])))


pickle_as(Explanation=Record(Explanation))
