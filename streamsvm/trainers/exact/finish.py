"""Bring every problem to an audited certificate. The finish itself is the loop in `solver/finish.py`."""

import logging
import math
from collections.abc import Iterator

import numpy as np

from streamsvm.kernels.operator import FLOAT32, FLOAT64
from streamsvm.rows.source import spans
from streamsvm.solver.finish import Attempt
from streamsvm.trainers.exact.audit import INFEASIBLE, PROBLEMS_AT_ONCE, audit, choose_rows, is_feasible
from streamsvm.trainers.exact.context import Context
from streamsvm.trainers.exact.parallel.gradients import ShardedStore
from streamsvm.trainers.exact.solving import ActiveSet, solve_together
from streamsvm.trainers.exact.starts.feasible import cold_states, move_near
from streamsvm.trainers.exact.state import DualState, State, StoredRows
from streamsvm.trainers.exact.streamed import Store, finish_streamed
from streamsvm.trainers.exact.updates import DriverStore

_log = logging.getLogger(__name__)


def finish_and_audit(context: Context, state: State, known: dict[int, np.ndarray]) -> Iterator[tuple[int, StoredRows]]:
    """A problem that fails its audit is finished once more, in float64 and from its coefficients alone.

    `known` has some problems' [row, (Kβ, error bound)] from an earlier fit. Yields the same for each problem that
    is solved in memory, so that a later fit can use it.
    """
    while True:
        if _is_solved_whole(context, state, known):
            for number, stored in _finish_in_memory(context, state, known):
                yield number, stored
                if (number + 1) % PROBLEMS_AT_ONCE == 0:  # so that the rows to audit are never held for all problems
                    _audit(context, state, range(number + 1 - PROBLEMS_AT_ONCE, number + 1))
        elif numbers := state.unfinished():
            attempts = {number: Attempt(_dtype(state.duals[number])) for number in numbers}
            finish_streamed(context, state, _store(context, state, numbers), attempts)
        for span in spans(len(state.duals), PROBLEMS_AT_ONCE):
            _audit(context, state, range(*span))
        if not (
            failed := [dual for dual in state.duals if dual.audit and dual.audit.fault and not dual.has_failed_audit]
        ):
            return
        _reopen(context, state, failed)


def _is_solved_whole(context: Context, state: State, known: dict[int, np.ndarray]) -> bool:
    """Whether each problem is one task. A refit whose gradient is known has too little work to divide."""
    return context.n_rows <= context.capacity and state.gradients is None and (bool(known) or not context.is_parallel)


def _store(context: Context, state: State, numbers: list[int]) -> Store:
    if context.shards is None:
        return DriverStore(context, state)
    state.gradients = None  # a checkpoint's would have to be sent row by row, and the shards compute it side by side
    return ShardedStore(context, context.shards, state.duals, numbers)


def _finish_in_memory(context: Context, state: State, known: dict[int, np.ndarray]) -> Iterator[tuple[int, StoredRows]]:
    """Each problem is one task, which runs the finish on its own gradient."""
    if not (numbers := state.unfinished()):
        return
    context.monitor.announce("solving", context.n_rows)
    labels = context.data.labels(slice(0, context.n_rows))

    def whole(number: int) -> ActiveSet:
        dual = state.duals[number]
        rows, stored = labels.rows[dual.problem.members(labels)], known.pop(number).T if number in known else ()
        return ActiveSet(dual, rows, context.method.tol, "whole", _dtype(dual), *stored)

    solved = solve_together(context, "solve", labels.rows, map(whole, numbers))
    for number, (active, outcome) in zip(numbers, solved, strict=True):
        dual = active.state.problem.dual(labels.subset(active.rows))
        active.state.to_audit = choose_rows(context, active.state, dual, outcome.at, active.rows)
        yield number, StoredRows(active.rows, np.column_stack([outcome.at.k_beta, outcome.at.error]))
    state.passes += 1


def _dtype(dual: DualState) -> np.dtype:
    return FLOAT64 if dual.has_failed_audit else FLOAT32


def _audit(context: Context, state: State, numbers: range) -> None:
    """Audit each of these problems whose certificate claims the optimum."""
    stored = {
        number: dual.to_audit
        for number in numbers
        if (dual := state.duals[number]).audit is None and dual.to_audit is not None and dual.seems_optimal(context.tol)
    }
    for number, result in audit(context, state.duals, stored).items():
        dual = state.duals[number]
        dual.audit = result if is_feasible(context, dual) else result._replace(fault=INFEASIBLE)
        if context.plan.is_crowded and not dual.audit.fault:
            dual.compact()
            if context.run.save_interval == math.inf:  # only a checkpoint needs them again
                dual.to_audit = None


def _reopen(context: Context, state: State, duals: list[DualState]) -> None:
    """Forget all that was computed from these problems' coefficients, and make those feasible."""
    with context.run.lock:
        state.gradients = None
        for dual in duals:
            assert dual.audit is not None
            _log.warning("the audit found that %s; recomputing in float64", dual.audit.fault)
            if dual.audit.fault == INFEASIBLE:
                (cold,) = cold_states(context.data, [dual.problem])
                move_near(context.data, cold, dual.beta.net())
                dual.beta = cold.beta
            dual.certificate = dual.to_audit = dual.audit = None
            dual.has_failed_audit = True
