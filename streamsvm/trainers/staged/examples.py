"""The training rows as the stages see them: positions, targets, weights and folds."""

from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from streamsvm.execution.session import Session
from streamsvm.kernels.learned.axes import Axes
from streamsvm.kernels.threads import ThreadGroup
from streamsvm.passes.statistics import each_block, row_keys
from streamsvm.problems.folds import workspace
from streamsvm.problems.labels import Labels, joined
from streamsvm.rows.block import Block
from streamsvm.rows.source import spans
from streamsvm.storage.files.column import Column
from streamsvm.trainers.staged.folds import Folds
from streamsvm.trainers.staged.layout import as_positions
from streamsvm.trainers.staged.plan import Plan
from streamsvm.trainers.trainer import Formulation

_LEAST_WEIGHT = 1e-20  # of the mean, so that float32 holds a ridge divided by it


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


def gathered(session: Session, formulation: Formulation, folds: Folds, plan: Plan) -> Gathered:
    """One pass over the labels, and one over the rows."""
    data, table, work = formulation.data, formulation.table, workspace(session)
    n_rows, axes = plan.n_rows, plan.axes
    total, sums = 0.0, np.zeros(plan.n_outputs)
    for span in spans(data.source.n_rows, plan.block_rows):
        labels = _weighted(formulation, slice(*span))
        total, sums = total + labels.weight.sum(), sums + labels.weight @ _targets(formulation, labels, plan.n_outputs)
    mean, done, held_out, held_labels = sums / total, 0, [], []
    dtypes = ("f4", (axes.n_axes,)), ("f4", (2, plan.n_outputs)), "f4", "i1", *["u8"] * plan.has_units
    stored = StoredExamples(*(work.column(n_rows, dtype) for dtype in dtypes))
    for first_row, positions in each_block(session, as_positions(data.source, table), partial(_positions, axes)):
        for start, stop in spans(len(positions), plan.block_rows):
            labels = _weighted(formulation, slice(first_row + start, first_row + stop))
            labels = labels.subset(used := np.flatnonzero(labels.weight > 0))
            stored.positions.write(done, positions[start:stop][used])
            stored.targets.write(done, (_targets(formulation, labels, plan.n_outputs) - mean)[:, None].repeat(2, 1))
            stored.weights.write(done, np.maximum(labels.weight / total * n_rows, _LEAST_WEIGHT))
            stored.folds.write(done, folds.numbers.take(labels.rows))
            if stored.units is not None and folds.units is not None:
                stored.units.write(done, folds.units.take(labels.rows))
            held = np.flatnonzero(folds.among_first(plan.n_folds if plan.is_whole else 1, labels.rows))
            held_out.append(done + held)
            held_labels.append(labels.subset(held))
            done += len(used)
    has_two_classes = formulation.scheme != "regression" and plan.n_outputs == 1
    return Gathered(stored, mean, np.concatenate(held_out), joined(held_labels), has_two_classes)


def _positions(axes: Axes, threads: ThreadGroup, block: Block, first_row: int) -> tuple[int, np.ndarray]:
    return first_row, axes.positions(block)


def _weighted(formulation: Formulation, rows: slice) -> Labels:
    labels, by_class = formulation.data.labels(rows), formulation.class_weights
    return labels if by_class is None else labels._replace(weight=labels.weight * by_class[labels.y])


def _targets(formulation: Formulation, labels: Labels, n_outputs: int) -> np.ndarray:
    if formulation.scheme == "regression":
        return labels.y[:, None]
    return np.where(labels.y[:, None] == (np.arange(n_outputs) if n_outputs > 1 else 1), 1.0, -1.0)
