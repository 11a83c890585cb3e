"""The decision values from which small problems get their probabilities. All folds share a batch's kernel values."""

import numpy as np

from streamsvm.solver.dual import Dual
from streamsvm.trainers.exact.small.batches import Batch, SmallProblems, runs_from
from streamsvm.trainers.exact.small.solving import solve_batch
from streamsvm.trainers.trainer import Values


def decision_values(small: SmallProblems, folds: np.ndarray | None) -> Values | None:
    """Each row's value from the model of the other folds, or without `folds` from that of all rows.

    None if some problem is too hard to solve in a batch.
    """
    parts, sizes = [], np.zeros(len(small.problems), np.int64)
    for batch in small.batches():
        values = _values(small, batch, is_fold=False) if folds is None else _held_out(small, batch, folds)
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
    """A small batch has all its folds solved in one call."""
    own, held_out, every = folds[batch.rows][batch.places], np.zeros(len(batch.places)), np.arange(folds.max() + 1)
    for some in [every] if len(every) * len(own) <= small.plan.entries else every[:, None]:
        is_held_out = own == some[:, None]
        if (values := _values(small, _without(batch, is_held_out), is_fold=True)) is None:
            return None
        held_out += (values.reshape(len(some), -1) * is_held_out).sum(axis=0)
    return held_out


def _without(batch: Batch, is_held_out: np.ndarray) -> Batch:
    """A copy of the batch's problems for each line of [fold, entry] marks. The marked rows have bounds of 0."""
    count, dual, is_kept = len(is_held_out), batch.dual, ~is_held_out[:, :, None]
    lower, upper = ((bound * is_kept).reshape(-1, bound.shape[1]) for bound in (dual.lower, dual.upper))
    ends = batch.starts[1:] + len(batch.places) * np.arange(count)[:, None]
    return batch._replace(
        numbers=np.concatenate([batch.numbers] * count),
        starts=np.append(0, ends),
        places=np.concatenate([batch.places] * count),
        dual=Dual(np.concatenate([dual.target] * count), lower, upper, dual.n_constraints),
    )


def _values(small: SmallProblems, batch: Batch, is_fold: bool) -> np.ndarray | None:
    solved = solve_batch(small, batch, is_fold)
    if not (solved.figures.gap <= solved.tol).all():
        return None
    return solved.k_beta * batch.each_entry(solved.figures.scale) + batch.each_entry(solved.figures.intercept)
