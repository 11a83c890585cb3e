"""The sizes of the work, from the number of rows and the budget. They never depend on the threads or on the clock."""

import math
from collections.abc import Callable
from dataclasses import dataclass

from streamsvm.budget import require
from streamsvm.kernels.learned.axes import Axes
from streamsvm.solver.ridge.cells import cell_bytes
from streamsvm.solver.ridge.whole import whole_bytes
from streamsvm.trainers.trainer import N_FOLDS, Formulation

MOST_AXES, MOST_SPARSE_AXES = 2048, 512
MOST_COORDINATES = 256  # of a Euclidean metric
BATCH_ROWS = 512
SAMPLE_SHARE = 0.04  # of the budget, for a sample of rows, of which a few copies are made
_WORK_SHARE = 0.45  # for the tasks that are under way; the rest is for columns of values and for the allocator
_HELD_OUT_SHARE = 0.08  # for the held-out rows' outputs from each term of a stage
_MOST_HELD_OUT, _HELD_OUT_COPIES = 50_000, 40
_MOST_WHOLE_ROWS = 7000
_CELL_WORK, _LEAST_CELL_ROWS, _MOST_CELL_ROWS = 6e11, 500, 4000  # the rows times the square of a cell's rows
_CENTRE_VALUES, _LEAST_CENTRES, _MOST_CENTRES = 2e8, 500, 1000  # the rows times the centres
_CENTRE_ROWS = 150_000  # that the centres are fitted to
_LEVEL_VALUES, _LEAST_LEVELS, _MOST_LEVELS = 1.5e7, 24, 150  # the rows times the levels that are projected
_STAGE_TREES = 4
_POOL_SHARE, _MOST_POOL_ROWS = 0.06, 1_000_000  # the former of the budget
_FEW_ROWS = 128


def n_outputs_of(formulation: Formulation) -> int:
    return len(formulation.classes.names) if formulation.classes and formulation.scheme == "ovr" else 1


def most_held_out(budget: int, n_outputs: int) -> float:
    return min(_MOST_HELD_OUT, _HELD_OUT_SHARE * budget / (4 * _HELD_OUT_COPIES * (n_outputs + 1)))


def held_out_share(budget: int, n_rows: int, n_outputs: int) -> float:
    return min(1 / N_FOLDS, most_held_out(budget, n_outputs) / n_rows)


@dataclass(frozen=True)
class Plan:
    budget: int
    n_rows: int
    axes: Axes
    n_outputs: int
    has_units: bool = False  # whether rows are left out by groups or periods
    most_folds: int = N_FOLDS

    @property
    def least_budget(self) -> float:
        return max(self._learner_bytes(_FEW_ROWS), 8 * _FEW_ROWS * self.row_bytes) / _WORK_SHARE

    def require_room(self) -> None:
        purpose = f"the automatic model of {self.n_axes:,} columns and {self.n_outputs:,} output(s)"
        require(self.budget, self.least_budget, purpose)

    @property
    def n_axes(self) -> int:
        return self.axes.n_axes

    @property
    def n_levels(self) -> int:
        """The most that a Euclidean metric projects. Each is a coordinate of every row, in training and prediction."""
        return int(min(max(_LEVEL_VALUES / self.n_rows, _LEAST_LEVELS), _MOST_LEVELS))

    @property
    def n_projected(self) -> int:
        """The most numbers and levels that a Euclidean metric projects."""
        return self.axes.n_numeric + min(len(self.axes.slot_axes) - len(self.axes.knots), self.n_levels)

    @property
    def room(self) -> float:
        return _WORK_SHARE * self.budget

    @property
    def width(self) -> int:
        """The most entries that a point may have."""
        return max(3 * self.n_axes, min(self.n_projected, MOST_COORDINATES))

    @property
    def row_bytes(self) -> int:
        """For a row that is being worked on: its position, its point in both precisions, and its targets."""
        return 120 + 8 * self.n_axes + 24 * self.width + 72 * self.n_outputs

    def at_once(self, task_bytes: float) -> int:
        return max(int(self.room / task_bytes), 1)

    @property
    def block_rows(self) -> int:
        """For a pass. Blocks and buckets grow with the root of the rows, since each pair of them takes a write."""
        return int(max(min(self.room / (6 * self.row_bytes), max(1 << 15, 30 * math.sqrt(self.n_rows))), _FEW_ROWS))

    @property
    def batch_rows(self) -> int:
        return self._most(BATCH_ROWS, lambda n_rows: self._learner_bytes(n_rows) <= self.room)

    @property
    def gradient_rows(self) -> int:
        """For the mean outer product of the gradients, which holds three matrices of them."""
        return self._most(2000, lambda n_rows: n_rows * (12 * n_rows + self.row_bytes) <= self.room / 3)

    @property
    def learner_bytes(self) -> float:
        rows = min(max(self.gradient_rows, self.batch_rows), self.n_rows)
        passes = min(self.block_rows, self.n_rows) * self.row_bytes
        return max(self._learner_bytes(self.batch_rows) + passes, rows * (12 * rows + self.row_bytes))

    def _learner_bytes(self, batch_rows: int) -> float:
        n_slots = len(self.axes.slot_axes)
        projection = 120 * self.n_projected * min(self.n_projected, MOST_COORDINATES)
        return (
            3e6
            + batch_rows * ((32 + 20 * self.has_units) * batch_rows + 4 * self.row_bytes)
            + 600 * n_slots
            + projection
        )

    @property
    def whole_bytes(self) -> float:
        return whole_bytes(self.n_rows, self.width, self.n_outputs) + self.n_rows * self.row_bytes

    @property
    def is_whole(self) -> bool:
        """Whether each term is one exact solve on all the rows."""
        holds_out_enough = held_out_share(self.budget, self.n_rows, self.n_outputs) == 1 / N_FOLDS
        return self.n_rows <= _MOST_WHOLE_ROWS and self.whole_bytes <= self.room and holds_out_enough

    @property
    def n_folds(self) -> int:
        """How many are held out in turn, if the solves are whole."""
        return min(N_FOLDS if self.n_rows <= 500 else 3 if self.n_rows <= 3500 else 2, self.most_folds)

    @property
    def effort(self) -> float:
        """Multiplies the steps that a metric is learned for, since more rows have more to teach."""
        return min(math.sqrt(self.n_rows / 2000), max((self.n_rows / 5000) ** 0.2, 1), 2) if self.n_rows > 80 else 0.2

    @property
    def cell_rows(self) -> int:
        wanted = int(min(max(math.sqrt(_CELL_WORK / self.n_rows), _LEAST_CELL_ROWS), _MOST_CELL_ROWS))
        return self._most(min(wanted, self.block_rows), lambda n_rows: self.cell_bytes(n_rows) <= self.room / 4)

    def n_trees(self, n_metrics: int) -> int:
        """For each metric. Their mean smooths the edges of the cells, near which more rows lie if those are small.

        The cells are smallest where there are too many rows to solve twice.
        """
        if self.cell_rows <= _LEAST_CELL_ROWS:
            return 1
        return 2 if 2 * self.cell_rows < _MOST_CELL_ROWS else _STAGE_TREES // n_metrics

    def least_explained(self, best: float) -> float:
        """By a metric on its batches, for its cells to be solved. With very many rows, that is most of the work."""
        return max(best / 2, 0.004) if self.cell_rows <= _LEAST_CELL_ROWS else 0.0

    def cell_bytes(self, n_rows: int) -> int:
        return cell_bytes(n_rows, self.width, self.n_outputs)

    @property
    def n_centres(self) -> int:
        wanted = int(min(max(_CENTRE_VALUES / self.n_rows, _LEAST_CENTRES), _MOST_CENTRES))
        return self._most(wanted, lambda count: count * (112 * count + 4 * self.row_bytes) <= self.room)

    @property
    def centre_rows(self) -> int:
        return min(_CENTRE_ROWS, self.n_rows)

    @property
    def pool_share(self) -> float:
        """Of the rows, which on a cluster go to each task that learns a metric or fits a global term."""
        fitting = _POOL_SHARE * self.budget / (4 * self.n_axes + 8 * self.n_outputs + 16)
        return min(max(min(fitting, _MOST_POOL_ROWS), self.block_rows) / self.n_rows, 1)

    @staticmethod
    def _most(wanted: int, fits: Callable[[int], bool]) -> int:
        return next((count for count in range(wanted, _FEW_ROWS, -16) if fits(count)), min(wanted, _FEW_ROWS))
