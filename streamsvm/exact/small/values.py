"""The decision values from which small problems get their probabilities. All folds share a batch's kernel values."""

from typing import NamedTuple

import numpy as np

from streamsvm.exact.small.batches import Batch, SmallProblems, runs_from
from streamsvm.exact.small.solving import solve_batch


class Values(NamedTuple):
    """An entry for each row of each problem, problem after problem."""

    sizes: np.ndarray  # for each problem
    rows: np.ndarray
    is_positive: np.ndarray
    values: np.ndarray


def decision_values(small: SmallProblems, folds: np.ndarray | None) -> Values | None:
    """Each row's value from the model of the other folds, or without `folds` from that of all rows.

    None if some problem is too hard to solve in a batch.
    """
    parts, sizes = [], np.zeros(len(small.problems), np.int64)
    for batch in small.batches():
        values = _values(small, batch, None) if folds is None else _held_out(small, batch, folds)
        if values is None:
            return None
        sizes[batch.numbers] = np.diff(batch.starts)
        parts.append((batch.numbers, batch.rows[batch.places], batch.dual.upper[:, 0] > 0, values))
    starts, total = np.cumsum(sizes) - sizes, sizes.sum()
    found = Values(sizes, np.empty(total, np.int64), np.empty(total, bool), np.empty(total))
    while parts:
        numbers, *columns = parts.pop()
        at = runs_from(starts[numbers], sizes[numbers])
        for whole, own in zip(found[1:], columns, strict=True):
            whole[at] = own
    return found


def _held_out(small: SmallProblems, batch: Batch, folds: np.ndarray) -> np.ndarray | None:
    own, held_out = folds[batch.rows][batch.places], np.zeros(len(batch.places))
    for fold in range(own.max() + 1):
        if (values := _values(small, batch, own != fold)) is None:
            return None
        np.copyto(held_out, values, where=own == fold)
    return held_out


def _values(small: SmallProblems, batch: Batch, is_kept: np.ndarray | None) -> np.ndarray | None:
    if is_kept is not None:
        lower, upper = (bound * is_kept[:, None] for bound in (batch.dual.lower, batch.dual.upper))
        batch = batch._replace(dual=batch.dual._replace(lower=lower, upper=upper))
    solved = solve_batch(small, batch, is_fold=is_kept is not None)
    if not (solved.figures.gap <= solved.tol).all():
        return None
    return solved.k_beta * batch.each_entry(solved.figures.scale) + batch.each_entry(solved.figures.intercept)
