"""Newton's method in the primal (Keerthi and DeCoste, 2005), with one pass over the rows for each step.

All the problems share each pass, which sums their losses, gradients and Hessians, on threads or on Dask workers.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import reduce
from itertools import islice
from typing import NamedTuple

import numpy as np

from streamsvm.execution.memory_plan import NEWTON_BLOCK_SHARE
from streamsvm.kernels.blas import serial_blas
from streamsvm.kernels.threads import ThreadGroup
from streamsvm.problems.formulations import Split
from streamsvm.problems.labels import Data, Labels
from streamsvm.rows.block import Block
from streamsvm.rows.source import MemoryRows, spans
from streamsvm.solver.linear.design import Design
from streamsvm.solver.linear.newton import Loss, LossTerms, Newton
from streamsvm.storage.files.column import MemoryColumn
from streamsvm.trainers.primal import Costs, PrimalContext, PrimalState, RunState

_MOST_BLOCK_BYTES = 128e6
_MOST_BLOCK_ROWS = 8192
_LEAST_THREADED_WIDTH = 256  # of the Hessians whose steps repay starting threads


class _Request(NamedTuple):
    """What a pass is to evaluate. The lists have an entry for each problem."""

    features: Callable[[Block], Design]
    loss: Loss
    costs: Costs
    splits: list[Split | None]
    trials: list[np.ndarray]
    previous: list[np.ndarray | None]  # the weights of the pass before
    columns: list[np.ndarray | None]
    step: int  # the rows that are evaluated at once


def matrix_bytes(context: PrimalContext, state: RunState, width: int) -> float:
    """The memory for a Hessian for each problem and thread, their totals, the penalty, and a factorisation."""
    executor = context.executor
    copies = 4 * executor.slots if executor.is_remote else executor.n_threads
    return 8.0 * width**2 * ((len(state.primals) + 1) * (copies + 1) + 3)


@dataclass(frozen=True)
class NewtonPasses:
    """`features` turns a block into the rows that the weights multiply."""

    context: PrimalContext
    state: RunState
    features: Callable[[Block], Design]
    loss: Loss = field(default_factory=Loss)

    def minimise(self, solvers: Sequence[Newton], most_passes: float = np.inf) -> None:
        """Take steps until every problem is over, or for `most_passes`. There is a solver for each problem."""
        pairs = list(zip(self.state.primals, solvers, strict=True))
        while most_passes > 0 and (pairs := [pair for pair in pairs if not pair[0].is_over]):
            self._step(pairs)
            most_passes -= 1

    def _step(self, pairs: list[tuple[PrimalState, Newton]]) -> None:
        executor = replace(self.context, is_local=True).executor
        calls = [(*pair, terms) for pair, terms in zip(pairs, self._evaluate(pairs), strict=True)]
        if len(calls[0][2].hessian) < _LEAST_THREADED_WIDTH:
            advanced: Iterator[tuple[PrimalState, Newton]] = (_advance(executor.threads, *call) for call in calls)
        else:
            advanced = executor.map("step", _advance, calls, executor.n_threads)
        for primal, solver in advanced:
            primal.weights = solver.weights
            self.state.record(self.context, primal, solver.reported)
            primal.is_over |= solver.is_stuck

    def _evaluate(self, pairs: list[tuple[PrimalState, Newton]]) -> list[LossTerms]:
        """One pass. Each task sums its own range of rows, so that the result does not depend on their timing."""
        context, executor, source = self.context, self.context.executor, self.context.data.source
        budget = min(NEWTON_BLOCK_SHARE * context.session.budget / executor.n_threads, _MOST_BLOCK_BYTES)
        row_bytes = 6 * source.row_bytes + 32 * (0 if source.is_sparse else source.n_features) + 32 * len(pairs) + 400
        step = int(np.clip(budget / row_bytes, 1, _MOST_BLOCK_ROWS))
        size = max(-(-source.n_rows // executor.slots), step)
        if executor.is_remote:
            shared = executor.share("weights", _Request._make, self._request(pairs, step))
            pieces = (
                slice(*span)
                for span in spans(source.n_rows, min(size, max(int(budget / (source.row_bytes + 64)), step)))
            )
            calls = ((shared, executor.rows(source, piece), context.data.labels(piece)) for piece in pieces)
            results = executor.map("evaluate", _sum_block, calls, executor.n_threads)
            totals = _added(results)
        else:  # threads that the rows leave idle share the problems
            ranges = list(spans(source.n_rows, size))
            groups = [pairs[slice(*span)] for span in spans(len(pairs), -(-len(pairs) * len(ranges) // executor.slots))]
            tasks = [(self._request(group, step), context.data, span) for group in groups for span in ranges]
            results = executor.map("evaluate", _sum_range, tasks, executor.n_threads)
            totals = [terms for _ in groups for terms in _added(islice(results, len(ranges)))]
            next(results, None)  # which ends the threads
        self.state.passes += 1
        return totals

    def _request(self, pairs: list[tuple[PrimalState, Newton]], step: int) -> _Request:
        points = zip(*((one.split, own.trial, own.previous, own.columns) for one, own in pairs), strict=True)
        return _Request(self.features, self.loss, self.context.costs, *map(list, points), step)  # type: ignore[call-arg,arg-type]


def _advance(threads: ThreadGroup, primal: PrimalState, solver: Newton, terms: LossTerms) -> tuple[PrimalState, Newton]:
    threads.check()
    primal.iterations += solver.previous is not None
    solver.advance(terms)
    return primal, solver


def _added(results: Iterator[list[LossTerms]]) -> list[LossTerms]:
    return reduce(lambda totals, own: list(map(LossTerms.merge, totals, own)), results)


def _sum_block(threads: ThreadGroup, request: _Request, block: Block, labels: Labels) -> list[LossTerms]:
    data = Data(MemoryRows(block), MemoryColumn(labels.y), MemoryColumn(labels.weight))
    with serial_blas():
        return _sum_range(threads, request, data, (0, block.shape[0]))


def _sum_range(threads: ThreadGroup, request: _Request, data: Data, span: tuple[int, int]) -> list[LossTerms]:
    totals = [LossTerms.empty(request.loss, len(request.trials[0]), columns) for columns in request.columns]
    earlier = [now if before is None else before for now, before in zip(request.trials, request.previous, strict=True)]
    weights = np.column_stack([*request.trials, *earlier])
    for start in range(*span, request.step):
        threads.check()
        stop = min(start + request.step, span[1])
        design, labels = request.features(data.source.read(start, stop)), data.labels(slice(start, stop))
        outputs = design.times(weights).T.reshape(2, len(totals), -1)
        for split, previous, terms, now, before in zip(request.splits, request.previous, totals, *outputs, strict=True):
            threads.check()
            terms.add_rows(design, request.costs.intervals(split, labels), now, None if previous is None else before)
    return totals
