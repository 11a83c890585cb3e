"""The outputs of an automatic model's terms, for any numbers of rows and vectors, within the budget."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import groupby
from typing import Any, NamedTuple, Self

import numpy as np

from streamsvm.budget import require
from streamsvm.execution.executor import unchanged
from streamsvm.execution.session import Session
from streamsvm.kernels.blas import serial_blas
from streamsvm.kernels.learned.axes import Axes
from streamsvm.kernels.learned.metrics import Metric, Points
from streamsvm.kernels.learned.tiles import Served, cell_sums
from streamsvm.kernels.threads import ThreadGroup
from streamsvm.model.expansion import Expansion
from streamsvm.model.stages import CellTree, Stages, Term
from streamsvm.rows.block import Block
from streamsvm.rows.source import RowSource, in_groups, spans

# Shares of the budget.
PREPARED_SHARE = 0.25  # the vectors that are ready for use at one time
_TASKS_SHARE = 0.25  # the rows or the vectors that all the tasks are working on
_WAITING_SHARE = 0.15  # the rows that wait, with their sums, for the next batch of vectors

_COPIES = 4  # of a point, while it is made, sorted and packed
_BATCH_COPIES = 4  # as pieces, joined and sorted, and in the heaps of the threads that made them
_OVERLAP = 4  # if vectors are prepared while rows are predicted, each kind of task has its threads and their heaps
_LEAST_BYTES = 8e6
_TASK_WORK = 1 << 29  # kernel values, after which a task should report progress and see the stop signal
_LEAST_TASK_ROWS, _FEW_ROWS = 64, 4
_ROWS_A_CELL = 4  # with more rows than this for each cell, too few cells are empty to be worth finding


@dataclass(frozen=True, eq=False)
class Space:
    """A term without its vectors, which is small enough to send to every task."""

    axes: Axes
    metric: Metric
    tree: CellTree | None
    weights: np.ndarray
    constant: float

    def located(self, positions: np.ndarray) -> tuple[Points, np.ndarray]:
        """The points, and the cell of each."""
        points = self.metric.points(self.axes, positions, np.float64)
        return points, np.zeros(len(positions), np.int32) if self.tree is None else self.tree.cells(points)

    @property
    def n_cells(self) -> int:
        return 1 if self.tree is None else self.tree.n_cells


class _Piece(NamedTuple):
    """Some of a term's vectors."""

    number: int  # of the term
    values: np.ndarray  # of the points, rounded to float32 as they were in training
    coefficients: np.ndarray
    cells: np.ndarray


@dataclass(frozen=True, eq=False)
class _Cells:
    """Some or all of a term's vectors, in the order of their cells."""

    space: Space
    values: np.ndarray
    coefficients: np.ndarray
    starts: np.ndarray

    def sums(self, positions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """An order of the rows, and their sums in that order."""
        points, cells = self.space.located(positions)
        order, starts = _by_cell(cells, self.space.n_cells)
        rows = points._replace(values=points.values.take(order, axis=0).astype(self.values.dtype, copy=False))
        vectors = points._replace(values=self.values)
        sums = cell_sums(rows, starts, vectors, self.starts, self.coefficients, self.space.constant)
        return order, sums * self.space.weights

    def row_sums(self, position: np.ndarray) -> np.ndarray:
        point, (cell,) = self.space.located(position)
        start, stop = self.starts[cell : cell + 2].tolist()
        return self._served.sums(point, start, stop, self.space.constant) * self.space.weights

    @cached_property
    def _served(self) -> Served:
        return Served.of(self.values, self.coefficients)


@dataclass(frozen=True, eq=False)
class Prepared:
    """Vectors that are ready for use: all of a model's, or one batch of them."""

    terms: list[_Cells]
    n_outputs: int
    may_copy: bool = False

    @classmethod
    def of(cls, spaces: list[Space], pieces: Iterable[_Piece], n_outputs: int, dtype: type = np.float64) -> Self:
        """A term's pieces are joined, since the tiles are slow where a cell has few vectors."""
        terms = []
        for number, group in groupby(pieces, lambda piece: piece.number):
            values, coefficients, cells = map(np.concatenate, zip(*(piece[1:] for piece in group), strict=True))
            order, starts = _by_cell(cells, spaces[number].n_cells)
            values = values.take(order, axis=0).astype(dtype, copy=False)
            terms.append(_Cells(spaces[number], values, coefficients.take(order, axis=0), starts))
        return cls(terms, n_outputs)

    def sums(self, positions: np.ndarray) -> np.ndarray:
        total = np.zeros((len(positions), self.n_outputs))
        for order, sums in (term.sums(positions) for term in self.terms):
            total[order] += sums
        return total

    def few_sums(self, positions: np.ndarray) -> np.ndarray:
        """The same for a few rows, as in serving. If it may, it keeps a second copy of the vectors for that."""
        if not self.may_copy or len(positions) > _FEW_ROWS:
            return self.sums(positions)
        zero = np.zeros((1, self.n_outputs))
        return np.vstack([sum((term.row_sums(row) for term in self.terms), zero) for row in positions[:, None]])


def _by_cell(cells: np.ndarray, n_cells: int) -> tuple[np.ndarray, np.ndarray]:
    """The order that sorts the cells, and where each starts in it. NumPy sorts 16-bit numbers in linear time."""
    order = np.argsort(cells.astype(np.min_scalar_type(n_cells)), kind="stable")
    return order, np.append(0, np.cumsum(np.bincount(cells, minlength=n_cells)))


def stage_blocks(
    session: Session, expansion: Expansion, source: RowSource, then: Callable[[np.ndarray], np.ndarray]
) -> Iterator[np.ndarray]:
    """`then` of the outputs of an expansion that has only stages and intercepts, for consecutive blocks of rows.

    Vectors that fit in the budget are prepared once, and kept. Others are read again for each chunk of rows.
    """
    stages, executor, budget, n_outputs = expansion.stages, session.executor, session.budget, expansion.n_outputs
    assert stages is not None
    axes, spaces, point_bytes = stages.axes, spaces_of(stages), point_sizes(stages, n_outputs)
    task_bytes = _COPIES * (max(point_bytes, default=8 * n_outputs) + 4 * axes.n_axes + 8)
    tasks, dtype = executor.n_threads, expansion.cache.get("dtype", np.float64)
    require(budget, _LEAST_BYTES + 3 * (task_bytes + source.row_bytes) / _TASKS_SHARE, "predicting with this model")
    whole_bytes = sum(size * term.vectors.n_rows for size, term in zip(point_bytes, stages.terms, strict=True))
    is_whole = "stages" in expansion.cache or whole_bytes <= PREPARED_SHARE * budget
    share = _TASKS_SHARE * budget / (tasks + 1) / (1 if is_whole else _OVERLAP)
    step = min(
        int(share / (task_bytes + _COPIES * source.row_bytes)) + 1,
        max(min(-(-source.n_rows // executor.slots), _TASK_WORK // (row_work(stages) + 1)), _LEAST_TASK_ROWS),
    )
    reads = ((axes, executor.rows(source, slice(*span))) for span in spans(source.n_rows, step))

    def pieces(wanted: list[Any]) -> Iterator[_Piece]:
        calls = (
            (number, space, cells, term.vectors.read(*span), term.coefficients.read(*span))
            for number, (term, space, cells) in enumerate(zip(stages.terms, spaces, wanted, strict=True))
            for span in spans(term.vectors.n_rows, int(share / task_bytes) + 1)
        )
        return executor.map("prepare", piece_of, calls, tasks)

    if is_whole and "stages" not in expansion.cache:
        prepared = Prepared.of(spaces, pieces([None] * len(spaces)), n_outputs, dtype)
        may_copy = dtype is np.float64 and 2 * whole_bytes <= PREPARED_SHARE * budget
        expansion.cache["stages"] = replace(prepared, may_copy=may_copy)
    if is_whole:
        shared = executor.share("model", unchanged, expansion.cache["stages"])
        for sums in executor.map("predict", _sums_of_rows, ((shared, *read) for read in reads), tasks):
            yield then(stages.outputs(sums) + expansion.intercepts)
        return
    blocks, batch_bytes = executor.map("positions", _positions, reads, tasks), PREPARED_SHARE * budget / _BATCH_COPIES
    for chunk in in_groups(blocks, lambda one: one.nbytes + 8 * n_outputs * len(one), _WAITING_SHARE * budget):
        totals = [np.zeros((len(positions), n_outputs)) for positions in chunk]
        wanted = [wanted_cells(space, chunk) for space in spaces]
        for batch in in_groups(pieces(wanted), _prepared_bytes, batch_bytes):
            shared = executor.share("model", Prepared.of, spaces, batch, n_outputs, dtype)
            results = executor.map("predict", _sums, ((shared, positions) for positions in chunk), tasks)
            for total, sums in zip(totals, results, strict=True):
                total += sums
            del batch, shared  # before the next is made
        yield from (then(stages.outputs(total) + expansion.intercepts) for total in totals)


def in_float32(expansion: Expansion) -> Expansion:
    """The same model, but if it is only stages, computed in float32, which takes a third of the time."""
    if expansion.stages is None or len(expansion.terms) > 1:
        return expansion
    if "in float32" not in expansion.cache:
        expansion.cache["in float32"] = copy = replace(expansion)
        copy.cache["dtype"] = np.float32
    return expansion.cache["in float32"]


def spaces_of(stages: Stages) -> list[Space]:
    return [Space(stages.axes, term.metric, term.tree, term.weights, term.constant) for term in stages.terms]


def point_sizes(stages: Stages, n_outputs: int) -> list[int]:
    """For each term, the bytes of a prepared vector."""
    origin = np.zeros((1, stages.axes.n_axes), np.float32)
    return [space.located(origin)[0].values.nbytes + 8 * n_outputs for space in spaces_of(stages)]


def row_work(stages: Stages) -> int:
    """About how many kernel values one row takes."""
    return sum(term.vectors.n_rows // _n_cells(term) for term in stages.terms)


def _n_cells(term: Term) -> int:
    return 1 if term.tree is None else term.tree.n_cells


def wanted_cells(space: Space, chunk: list[np.ndarray]) -> np.ndarray | None:
    """Whether some row is in each cell. None stands for all the cells."""
    if sum(map(len, chunk)) > _ROWS_A_CELL * space.n_cells:
        return None
    return np.bincount(np.concatenate([space.located(one)[1] for one in chunk]), minlength=space.n_cells) > 0


def piece_of(
    threads: ThreadGroup, number: int, space: Space, wanted: Any, positions: np.ndarray, coefficients: np.ndarray
) -> _Piece:
    threads.check()
    with serial_blas():
        points, cells = space.located(positions)
    kept = np.flatnonzero(coefficients.any(axis=1) & (True if wanted is None else wanted[cells]))
    values = points.values.take(kept, axis=0).astype(np.float32)
    return _Piece(number, values, coefficients.take(kept, axis=0), cells.take(kept))


def _prepared_bytes(piece: _Piece) -> int:
    return 8 * piece.values.size + piece.coefficients.nbytes + piece.cells.nbytes


def _positions(threads: ThreadGroup, axes: Axes, block: Block) -> np.ndarray:
    return axes.positions(block)


def _sums(threads: ThreadGroup, prepared: Prepared, positions: np.ndarray) -> np.ndarray:
    threads.check()
    with serial_blas():
        return prepared.sums(positions)


def _sums_of_rows(threads: ThreadGroup, prepared: Prepared, axes: Axes, block: Block) -> np.ndarray:
    return _sums(threads, prepared, axes.positions(block))
