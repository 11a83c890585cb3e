"""The one place where the memory budget becomes buffer sizes.

`Plan` and `SmallPlan` divide it for exact training, `PredictionPlan` for prediction, and `ReducedPlan` for reduced
models. The functions at the end serve the other jobs. The shares for converting text and writing datasets are in
`budget.py`, which `storage/` can import.
"""

import math
import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from streamsvm.budget import require
from streamsvm.kernels.base import Kernel
from streamsvm.kernels.cpu.simd import WIDE_BYTES
from streamsvm.rows.block import Block, block_bytes, is_sparse
from streamsvm.rows.source import RowSource
from streamsvm.solver.many import thread_bytes
from streamsvm.solver.subproblem import WORKING_SET

# Shares of the budget. They do not add up to 1, since no job uses them all at once.
_PLANNED_SHARE = 0.68  # what a plan divides; the rest is for columns, coefficients, and what the allocator keeps
_SMALL_SHARE = 0.6  # the same for small problems
_LINEAR_SHARE = 0.7  # the same for linear training
COLUMN_SHARE = 0.1  # labels, gradients and whatever else has a value for each row; more goes to scratch files
SHARD_SHARE = 0.15  # on a worker, which has no columns, the shards and their gradients; more go to its scratch
HELD_DATASET_SHARE = 0.05  # likewise, the parts of a table that the workers have encoded
_PART_SHARE, _MOST_PART_BYTES = 1 / 16, 5e8  # the parts of the rows that a worker's threads are working on
MODEL_SHARE = 0.25  # a model's vectors; more stay in a file
SCORES_SHARE = 0.3  # the held-out decision values of small problems, if they are found in batches
FRAME_SHARE = 0.05  # a Dask frame's rows; more go to a scratch file
SAMPLE_SHARE = 1 / 32  # the sample of rows from which a plan is made
CLASS_SAMPLE_SHARE = 1 / 8  # the sample for a primal trainer's class means, at the time limit
HESSIAN_SHARE = 0.4  # the matrices of Newton's method
INTERIOR_SHARE = 0.2  # those of the interior-point steps in linear training, for all threads together
NEWTON_BLOCK_SHARE = 0.25  # the blocks of its passes, for all threads together
MATRIX_SHARE = 0.62  # the basis × basis matrices of reduced models and of kernel PCA
_REDUCED_PASS_SHARE = 0.12  # the blocks and tiles of their passes, for all threads together
REDUCED_ROWS_SHARE = 0.1  # the rows that reduced-basis training reads once and then keeps
REDUCED_VALUES_SHARE = 0.1  # their kernel values with the basis, if those fit too
COMPRESSION_SHARE = 0.15  # the rows on which a model is compressed, with its outputs for them
PILOT_SHARE = 0.1  # the rows of a pilot fit; more are read as they are needed
LEARNING_SHARE = 0.5  # the matrices and the trial fits of gamma="learn", for all threads together
NEIGHBOURHOOD_SHARE = 0.12  # the rows that those are made from
PARTIAL_SUMS_SHARE = 0.04  # in prediction, the decision values that wait for the next batch of vectors
HEAP_SHARE = 0.12  # the freed memory that the threads' heaps may keep
_WORKER_SHARE = 0.4  # of a Dask worker's limit, as its "auto" budget
_MOST_WORKER_SHARE = 0.6  # and as any budget, since the interpreter needs some too and Dask pauses a worker at 0.8

_FIXED_BYTES = 6e6  # thread stacks, file buffers and the buffers for converting rows
_IDLE_BYTES = 4.5e6  # the part of the fixed bytes that goes unused when all the rows are in memory
_LEAST_ROWS_BYTES = 2e6  # the part of them that is left for rows, however large the problems' state is
_LINEAR_FIXED_BYTES = 3e6  # thread stacks and file buffers
_FREE_THREADS, _THREAD_BYTES = 16, 2_000_000  # the fixed bytes cover so many threads' stacks and heaps
_VARIABLE_BYTES = 200  # for each variable: the dual problem, β, the gradient, and the solver's copies of them
_WAITING_BYTES = 250  # for each variable of a solve that waits for its turn, or whose result waits to be taken
_PROBLEM_BYTES = 1600  # a problem's description, state and report, with a few coefficients
_SCANNED_BYTES = 1400  # what streaming adds: the coefficients that the stored gradient reflects, and the KKT summary
PAGE_BYTES, ENTRY_BYTES = 1600, 64  # what one problem adds to one block of a scan, and to each of its rows there
CURVE_POINT_BYTES = 1600  # of the budget, for each score that an evaluation keeps apart; sorting takes an eighth
_OUTPUT_BYTES = 56  # for one decision value: its copies in a task, in the results that wait, and in the caller
_COEFFICIENT_BYTES = 48  # a task's copies of one of the model's coefficients
_LEAST_ROWS = 32
_LEAST_LINEAR_ROWS, _LEAST_LINEAR_BYTES = 128, 1e6  # block descent is slow unless it holds the rows on the margin
_LEAST_SCAN_ROWS = 1024  # of each problem in a block, under which a task costs more than its work
_MOST_BLOCK_ROWS, _MOST_SHARD_ROWS = 1 << 16, 1 << 17
_MOST_ENTRIES, _MOST_GRAM_ROWS = 1 << 18, 2048  # larger batches of small problems would leave the cache
_TILE_BYTES = 4.5e6  # of a reduced model's kernel values, which are read twice from the processor's cache
_PANEL_ROWS = WIDE_BYTES // 4  # the tiles make sums for this many rows at once


class Sizes(NamedTuple):
    """The bytes that rows of some source take under some kernel."""

    row: float  # as read, prepared and solved for
    thread: float  # one thread's buffers

    @classmethod
    def of(cls, source: RowSource, sample: Block, kernel: Kernel) -> "Sizes":
        parts, entries = len(kernel.leaves()), _entries_per_row(sample)
        raw = max(source.row_bytes, block_bytes(sample) / max(sample.shape[0], 1))
        if any(leaf.stores_scaled_rows and leaf.scaling for leaf in kernel.leaves()):
            raw, entries = raw + 16 * source.n_features, source.n_features
        # Both precisions may be prepared: 12 bytes a feature if dense, or 20 a nonzero and 12 while they grow.
        # Rows of small whole numbers take 2 more, out of the share of the budget that is not planned.
        row = raw + parts * (24 + min(12 * source.n_features, 34 * entries)) + _VARIABLE_BYTES
        width = min(source.n_features, max(1 << 16, int(1e3 * entries)))  # wider rows are renumbered
        panel = WIDE_BYTES * min(source.n_features, 128 * max(entries, 1))
        return cls(row, panel + parts * 40 * width)


@dataclass(frozen=True)
class Problems:
    """What the plan must know of the problems that share a run."""

    count: int = 1
    share: float = 1.0  # the share of the rows that one problem has
    variables_per_row: int = 1
    label_bytes: int = 0  # for each row
    copies: float = 1.0  # the copies of their state, counting those for checkpoints and folds

    @classmethod
    def of(cls, label_bytes: int, count: int, is_pairwise: bool, variables_per_row: int, copies: float) -> "Problems":
        """Each of k classes is in k - 1 of the pairs."""
        share = min(math.sqrt(2 / count), 1.0) if is_pairwise else 1.0
        return cls(count, share, variables_per_row, label_bytes, copies)

    @property
    def held_bytes(self) -> float:
        return _PROBLEM_BYTES * (self.count - 1) * self.copies

    @property
    def streamed_bytes(self) -> float:
        return self.held_bytes + _SCANNED_BYTES * (self.count - 1)


@dataclass(frozen=True)
class Plan:
    active_rows: int  # rows that one process may hold for solving
    block_rows: int  # rows in each block of a scan, of which one more than the threads are held
    vector_rows: int  # vectors held during a scan
    working_set: int
    solvers: int  # solves that one process may run at once
    overhead: float  # bytes that do not depend on the number of rows
    row_bytes: float  # for a row as read, prepared and solved for
    task_bytes: float = math.inf  # for what several problems add to the tasks that are under way
    is_crowded: bool = False  # the problems' state takes so much of the budget that finished ones keep no history

    def budget_for(self, active_rows: int) -> float:
        """A budget that is sure to give active sets of that size."""
        return (self.overhead + 1.7 * active_rows * self.row_bytes) / _PLANNED_SHARE

    def solvers_for(self, n_rows: int, n_variables: int) -> int:
        """How many problems of so many variables may be solved at once, on rows that they share."""
        spare = max(self.active_rows - n_rows, 0) * self.row_bytes
        return int(min(1 + spare / ((_VARIABLE_BYTES + _WAITING_BYTES) * max(n_variables, 1)), self.solvers))

    def shard_rows(self, n_threads: int, problems_per_row: float) -> int:
        """Rows in a shard. A scan holds one for each thread beside the vectors, and the shuffle makes them uneven."""
        room = self.active_rows * self.row_bytes / (3 * (n_threads + 1))
        return int(np.clip(room / (self.row_bytes + ENTRY_BYTES * (problems_per_row - 1)), 1, _MOST_SHARD_ROWS))

    def scan_shape(self, block_rows: int, share: float, n_problems: int, tasks: int) -> tuple[int, int]:
        """The rows in a block, and how many problems may share a pass.

        Smaller blocks are preferred to more passes, down to the size at which a block is still worth a task.
        """
        free = self.task_bytes / (2 * tasks + 2)
        rows = min(
            block_rows, max(free / n_problems - PAGE_BYTES, _LEAST_SCAN_ROWS * ENTRY_BYTES) / (share * ENTRY_BYTES)
        )
        return int(rows), int(np.clip(round(min(free / (PAGE_BYTES + rows * share * ENTRY_BYTES), 1e9)), 1, n_problems))

    @classmethod
    def of(
        cls,
        budget: int,
        source: RowSource,
        sample: Block,
        kernel: Kernel,
        n_threads: int,
        numbers: int = 1,
        problems: Problems | None = None,
    ) -> "Plan":
        """`numbers` is how many variables or outputs go with each row."""
        sizes = Sizes.of(source, sample, kernel)
        row, fixed = sizes.row + 48 * (numbers - 1), _FIXED_BYTES + (n_threads + 1) * sizes.thread

        def gram_bytes(size: int) -> float:
            return 8 * size * (size + 64) * (1 if len(kernel.leaves()) == 1 and not kernel.runs_user_code else 3)

        def divided(free: float, row: float, least_rows: int, task_bytes: float = math.inf) -> "Plan":
            working_set = next((n for n in (WORKING_SET, 512, 256) if gram_bytes(n) < free / 5), 128)
            solvers = int(np.clip(free / 3 // gram_bytes(working_set) - 1, 1, n_threads))
            rows = max(int((free - min(solvers + 1, n_threads) * gram_bytes(working_set)) / row), least_rows)
            scanned = rows if task_bytes == math.inf else 2 * rows // 3
            block_rows = min(scanned // (2 * (n_threads + 1)), _MOST_BLOCK_ROWS)
            vector_rows = max(scanned - (n_threads + 1) * block_rows, 1)
            return cls(rows, max(block_rows, 1), vector_rows, working_set, solvers, fixed, row, task_bytes)

        least_rows = min(source.n_rows, _LEAST_ROWS * (n_threads + 3))
        needs, free = fixed + gram_bytes(128) + least_rows * row, _PLANNED_SHARE * budget - fixed
        alone, purpose = divided(free, row, least_rows), f"rows of {source.n_features:,} features"
        if problems is None or problems.count == 1:
            require(budget, needs / _PLANNED_SHARE, purpose)
            return alone
        # The problems' state is known closely and lasts, so it is counted against the whole budget.
        row = row + _WAITING_BYTES * problems.share + 3 * problems.label_bytes
        n_variables = source.n_rows * problems.variables_per_row
        held = problems.held_bytes + needs - _IDLE_BYTES + n_variables * row
        streamed = problems.streamed_bytes + needs
        is_held = n_variables <= alone.active_rows and held <= budget
        least = 0 if is_held else min(streamed, max(held, alone.budget_for(n_variables)))
        require(budget, max(least, needs / _PLANNED_SHARE), f"{problems.count:,} problems on {purpose}")
        if is_held:
            free, least_rows = free - problems.held_bytes, n_variables
        else:
            free -= problems.streamed_bytes
            least_rows = max(least_rows, min(int(_LEAST_ROWS_BYTES / row), alone.active_rows))
        plan = divided(free, row, least_rows, max(free, _LEAST_ROWS_BYTES) / 3)
        return replace(plan, is_crowded=problems.held_bytes > budget / 8)


class SmallPlan(NamedTuple):
    """For problems that are solved in batches."""

    entries: int  # in a batch: rows, counted once for each problem that they are in
    gram_rows: int  # of the Gram matrix that a batch of pairs shares, unless one pair has more

    @classmethod
    def of(
        cls, budget: int, source: RowSource, label_bytes: int, n_threads: int, count: int, largest: int, per_row: int
    ) -> "SmallPlan | None":
        """None if so many problems, of which the `largest` has so many rows, cannot be solved that way."""
        rows = source.n_rows * (6 * source.row_bytes + 8 * min(source.n_features, 96) + label_bytes + 100)
        solving = min(n_threads, count) * thread_bytes(largest * per_row) + 8 * 800 * min(source.n_features, 1 << 16)
        spare = _SMALL_SHARE * budget - 2 * _FIXED_BYTES - rows - solving - count * (100 + 20 * min(largest, 100))
        gram_rows = int(min(math.sqrt(max(spare, 0) / 2 / 24), _MOST_GRAM_ROWS))
        entries = int(min(spare / 2 / (_VARIABLE_BYTES * per_row), _MOST_ENTRIES))
        return cls(entries, gram_rows) if spare > 2 * 24 * (largest + 64) ** 2 else None


class PredictionPlan(NamedTuple):
    block_rows: int
    vector_rows: int  # in a batch
    tasks: int  # blocks that are computed on at once

    @classmethod
    def of(
        cls, budget: int, rows: Sizes, vectors: Sizes, n_threads: int, n_outputs: int, per_vector: float
    ) -> "PredictionPlan":
        """`per_vector` is the mean number of a vector's coefficients.

        Prediction can make do with one thread, one row and one vector, and so with less than any training.
        """
        thread, outputs = max(rows.thread, vectors.thread), _OUTPUT_BYTES * (n_outputs - 1)
        least = _FIXED_BYTES + 2 * (thread + rows.row + outputs) + vectors.row
        require(budget, least, "predicting with this model")
        free = max(_PLANNED_SHARE * budget - _FIXED_BYTES, budget / 8)
        tasks = int(np.clip(free / 2 // (thread + _PANEL_ROWS * outputs) - 1, 1, n_threads))
        half = max(free - (tasks + 1) * thread, free / 2) / 2
        block_rows = int(np.clip(half / ((tasks + 1) * (rows.row + outputs)), 1, _MOST_BLOCK_ROWS))
        if 16 * _PANEL_ROWS * n_outputs > half:  # a panel's sums do not fit, and so few rows need none
            block_rows = min(block_rows, 3)
        vector = vectors.row + _COEFFICIENT_BYTES * tasks * max(per_vector - 1, 0)
        return cls(block_rows, math.ceil(half / vector), tasks)


class ReducedPlan(NamedTuple):
    vectors: int  # the basis and its candidates together
    problems: int  # whose Hessians are held at once, and which share their passes
    block_rows: int
    tile_rows: int  # whose float64 kernel values with the basis a thread holds
    hessian_rows: int  # that are added to a Hessian at once

    @classmethod
    def of(
        cls, budget: int, source: RowSource, n_threads: int, n_problems: int, size: int, spare: tuple, is_psd: bool
    ) -> "ReducedPlan":
        """`spare` is the least and the most candidates beyond the `size` of the basis, if it is chosen greedily."""

        def needs(vectors: int, problems: int) -> float:
            candidates = min(vectors - size // 2 + 8, vectors - size + size // 3 + 8) if vectors > size else 0
            matrices = (1 + max(problems, 1 if is_psd else 3)) * vectors**2 + 2 * n_problems * candidates**2
            strips = min(vectors, 256) * vectors * min(n_threads, 1 + vectors // 256)
            weights = (3 * n_problems + (90 + 60 * n_threads) * problems) * vectors
            return _basis_budget(source, vectors, matrices + strips + weights)

        require(
            budget, needs(size + spare[0], 1), f"{size:,} vectors (n_basis, or n_vectors) and {n_problems} problem(s)"
        )
        vectors = _most_within(budget, size + spare[1], lambda count: needs(count, 1))
        problems = _most_within(budget, n_problems, lambda count: needs(vectors, count))
        room = _REDUCED_PASS_SHARE * budget / (n_threads + 1)
        block_rows = int(np.clip(room / 2 / (4 * source.row_bytes + 64 * problems + 200), 1, _MOST_BLOCK_ROWS // 2))
        tile_rows = int(np.clip(min(room / 4, _TILE_BYTES) / (8 * vectors + 900 * problems) // 32 * 32, 32, 2048))
        hessian_rows = int(np.clip(_REDUCED_PASS_SHARE * budget / (24 * vectors + 4 * source.row_bytes), 8, 2048))
        return cls(vectors, problems, block_rows, tile_rows, hessian_rows)


def reading_rows(budget: int, source: RowSource, n_threads: int) -> int:
    """Rows in a block for a pass that only reads, converts and summarises them."""
    return int(np.clip(min(budget / (16 * (n_threads + 1)), 4e6) / max(source.row_bytes, 16), 1, _MOST_BLOCK_ROWS))


def gram_lines(budget: int, source: RowSource, n_threads: int) -> int:
    """Lines of a stored Gram matrix that a thread reads at a time. It makes a few dense copies of them."""
    return max(int(min(budget / (32 * n_threads), 2e6) / max(source.row_bytes, 8 * source.n_features)), 1)


def part_rows(budget: int, n_threads: int, row_bytes: float) -> int:
    """The most rows in a part that one task of a cluster takes whole."""
    return max(int(min(_PART_SHARE * budget / n_threads, _MOST_PART_BYTES) / max(row_bytes, 16)), 1)


def components_plan(budget: int, source: RowSource, n_threads: int, size: int) -> tuple[int, int, int]:
    """For kernel PCA on a basis of that size: the rows in a block and in a tile, and how many tasks run at once."""

    def needs(tasks: int) -> float:  # each task's sum, and those that wait to be added
        return _basis_budget(source, size, size**2 * (3 + 2 * tasks))

    require(budget, needs(1), f"n_basis={size:,}")
    tasks = _most_within(budget, n_threads, needs)
    room = _REDUCED_PASS_SHARE * budget / (tasks + 1)
    block_rows = int(np.clip(room / (source.row_bytes + 32), 1, _MOST_BLOCK_ROWS))
    return block_rows, int(np.clip(room / (40 * size + 4 * source.row_bytes), 8, 1024)), tasks


def linear_prediction_rows(budget: int, source: RowSource, n_threads: int, n_outputs: int) -> int:
    """Rows in a block for a linear model whose vectors are its weights, so that no kernel is prepared."""
    return min(reading_rows(budget, source, n_threads), budget // (200 * (n_threads + 1) * n_outputs) + 1)


def clustering_rows(budget: int, n_columns: int) -> int:
    """Rows in the dense sample that the hierarchical warm start clusters."""
    return budget // (100 * n_columns)


def linear_rows(budget: int, source: RowSource, value_bytes: int, n_threads: int, n_problems: int) -> int:
    """Rows that a linear solver may hold, if each stored value has `value_bytes`."""
    # Rows are read, joined, widened to float64 and squared; Newton's method copies those inside the margin.
    float64_bytes = source.row_bytes * 8 / value_bytes
    row = 2 * source.row_bytes + (1 + n_threads) * float64_bytes + 100 * (1 + n_threads) + 24 * n_problems
    fixed = _LINEAR_FIXED_BYTES + 8 * source.n_features * (4 * n_problems + 10 * n_threads)
    least = fixed + max(min(source.n_rows, _LEAST_LINEAR_ROWS) * row, _LEAST_LINEAR_BYTES)
    require(budget, least / _LINEAR_SHARE, f"{n_problems} weight vector(s) of {source.n_features:,} features")
    return max(int((_LINEAR_SHARE * budget - fixed) / row), _LEAST_LINEAR_ROWS)


def worker_budget(memory: str | float, budget: int, limit: float) -> int:
    """The budget on a cluster whose smallest worker has that memory limit."""
    if memory == "auto":
        return int(min(budget, _WORKER_SHARE * limit))
    if budget > (most := _MOST_WORKER_SHARE * limit):
        message = f"memory={memory!r} is too much for a Dask worker with a limit of {limit / 1e6:,.0f}MB"
        warnings.warn(f"{message}; using {most / 1e6:,.0f}MB", stacklevel=4)
    return int(min(budget, most))


def most_threads(budget: int) -> int:
    return max(budget // _THREAD_BYTES, _FREE_THREADS)


def _basis_budget(source: RowSource, n_vectors: int, n_values: int) -> float:
    """The budget that holds a basis, with its copies, and so many float64 values in its matrices."""
    return (4e6 + 8 * (n_values + n_vectors * source.row_bytes)) / MATRIX_SHARE


def _most_within(budget: int, most: int, needs: Callable[[int], float]) -> int:
    return next(count for count in range(most, 0, -1) if needs(count) <= budget)


def _entries_per_row(sample: Block) -> float:
    if sample.ndim == 1:
        return 1.0
    return 1.1 * (sample.nnz if is_sparse(sample) else np.count_nonzero(sample)) / max(sample.shape[0], 1)
