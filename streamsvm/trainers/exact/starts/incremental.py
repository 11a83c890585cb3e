"""The incremental warm start: train on a chunk, retain its support vectors, add the next chunk.

Stopping after this one pass is the method of Syed, Liu and Sung (1999). It is approximate, because a row that
was dropped early may matter later. Such a row is a violator, which the finish brings back.
"""

from collections.abc import Iterator

import numpy as np

from streamsvm.problems.coefficients import Coefficients, matches, union
from streamsvm.trainers.exact.context import Context
from streamsvm.trainers.exact.solving import ActiveSet, rough_tol, solve_together
from streamsvm.trainers.exact.state import DualState, State
from streamsvm.trainers.exact.updates import k_beta_of


def incremental(context: Context, state: State) -> Iterator[State]:
    known: dict[int, np.ndarray] = {}  # for each problem, the Kβ of its retained rows, which the last solve gave
    context.monitor.announce("chunks")
    for chunk in _chunks(context, state.done):
        retained = union([dual.beta.between(0, chunk.start).rows for dual in state.duals])
        if len(retained) > (most := context.capacity - (chunk.stop - chunk.start)):
            if context.method.finish == "exact":
                return  # the support vectors no longer fit beside a chunk, so the rest is left to the finish
            retained, known = _most_useful(context, state, chunk.start, most), {}
        known = _solve(context, state, retained, chunk, known)
        state.done, state.passes = chunk.stop, state.passes + (chunk.stop == context.n_rows)
        context.monitor.announce(rows_done=chunk.stop)
        yield state


def _chunks(context: Context, first_row: int) -> Iterator[slice]:
    """By default about ten. None takes over half of the memory, since the retained rows need the rest."""
    n_rows = context.n_rows
    size = max(min(context.method.chunk_size or max(-(-n_rows // 10), 4096), context.capacity // 2), 1)
    return (slice(start, min(start + size, n_rows)) for start in range(first_row, n_rows, size))


def _solve(
    context: Context, state: State, retained: np.ndarray, chunk: slice, known: dict[int, np.ndarray]
) -> dict[int, np.ndarray]:
    """Solve every problem on the retained rows and the chunk. Returns the Kβ of the new support vectors."""
    rows = np.concatenate([retained, np.arange(chunk.start, chunk.stop)])
    sets = (_active_set(context, dual, retained, chunk, known.pop(n, None)) for n, dual in enumerate(state.duals))
    return {
        number: outcome.at.k_beta[outcome.at.beta.any(axis=1)]
        for number, (active, outcome) in enumerate(solve_together(context, "chunk", rows, sets))
        if active.fixed_k_beta is None and outcome.finished
    }


def _active_set(
    context: Context, dual: DualState, retained: np.ndarray, chunk: slice, known: np.ndarray | None
) -> ActiveSet:
    vectors = dual.beta.between(0, chunk.start)
    is_retained = np.zeros(len(vectors.rows), bool)
    is_retained[matches(vectors.rows, retained)[0]] = True
    rows = np.concatenate([vectors.rows[is_retained], context.members(dual.problem, chunk)])
    active = ActiveSet(dual, rows, rough_tol(context, dual, rows))
    if not is_retained.all() and len(rows):
        fixed = Coefficients(vectors.rows[~is_retained], vectors.values[~is_retained]).net()
        return active._replace(fixed_k_beta=k_beta_of(context, fixed, rows))
    if known is not None and not len(dual.beta.between(chunk.start, chunk.stop).rows):
        return active._replace(k_beta=np.append(known, np.full(len(rows) - len(known), np.nan)))
    return active


def _most_useful(context: Context, state: State, stop: int, size: int) -> np.ndarray:
    """Support vectors to go on with when not all fit: the free ones, then the latest. The rest keep their β."""
    free, every = [], []
    for own in state.duals:
        beta = own.beta.between(0, stop)
        dual = own.problem.dual(context.data.labels(beta.rows))
        free.append(beta.rows[((beta.values > dual.lower) & (beta.values < dual.upper)).any(axis=1)])
        every.append(beta.rows)
    ranked = np.concatenate([np.setdiff1d(union(every), union(free)), union(free)])
    return np.sort(ranked[len(ranked) - size :])
