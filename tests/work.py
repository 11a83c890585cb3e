"""Count work where it is done. A report cannot show work saved, since a checkpoint carries its counts over."""

from contextlib import contextmanager
from dataclasses import dataclass
from threading import Lock
from unittest import mock

from streamsvm.kernels.cpu.tiled import TiledOperator
from streamsvm.solver import subproblem
from streamsvm.trainers.exact import active_sets, train
from streamsvm.trainers.exact.parallel import blocks
from streamsvm.trainers.exact.small.batches import SmallProblems


@dataclass
class Work:
    steps: int = 0  # of SMO
    values: int = 0  # of the standard kernels, made in tiles


def without_batches():
    """Have small problems go to the trainer that large ones get."""
    return mock.patch.object(SmallProblems, "of", lambda *_: None)


@contextmanager
def counting():
    """The work of all this process's threads inside the block."""
    work, lock = Work(), Lock()

    def counted(owner, name, kind, amount):
        function = getattr(owner, name)

        def wrapper(*arguments, **keywords):
            result = function(*arguments, **keywords)
            with lock:
                setattr(work, kind, getattr(work, kind) + amount(result))
            return result

        return mock.patch.object(owner, name, wrapper)

    with (
        without_batches(),
        counted(subproblem, "solve_working_set", "steps", lambda result: result[0]),
        counted(TiledOperator, "fill_gram", "values", lambda made: made),
        counted(TiledOperator, "matvec", "values", lambda sums: sums.evaluations),
    ):
        yield work


def work_of(model, *data):
    """Fit the model, and return the work that it took."""
    with counting() as work:
        model.fit(*data)
    return work


@contextmanager
def in_blocks():
    """Have small problems divided as large ones are, and list the number of blocks in each round."""
    counts, count = [], blocks.Blocks.count

    def counted(*arguments):
        counts.append(count(*arguments))
        return counts[-1]

    with (
        without_batches(),
        mock.patch.multiple(train, _LARGE_ROWS=500, _PARALLEL_ROWS=500, _NARROW_THREADS=2, _WIDE_THREADS=2),
        mock.patch.object(train, "repays_dividing", lambda *_: True),
        mock.patch.multiple(blocks, BLOCK_ROWS=150, LEAST_BLOCK_ROWS=60),
        mock.patch.object(active_sets, "_SMALL_SET", 100),
        mock.patch.object(blocks.Blocks, "count", counted),
    ):
        yield counts
