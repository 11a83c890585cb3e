"""A feasible β to start from: cold, or made from a previous model's."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import groupby
from operator import attrgetter
from typing import cast

import numpy as np

from streamsvm.problems.coefficients import Coefficients
from streamsvm.problems.formulations import FEW_PROBLEMS, Problem, Separation
from streamsvm.problems.labels import Data, Labels, joined
from streamsvm.solver.dual import Dual
from streamsvm.trainers.exact.state import DualState


def cold_states(data: Data, problems: Sequence[Problem]) -> list[DualState]:
    if len(problems) > FEW_PROBLEMS and isinstance(problems[0], Separation) and problems[0].split.negative is not None:
        folds = groupby(cast(Sequence[Separation], problems), attrgetter("only"))
        return [state for _, pairs in folds for state in _pair_states(data, list(pairs))]
    counts, bound_sums = np.zeros(len(problems), np.int64), np.zeros((len(problems), 2))
    for labels in data.label_blocks():
        for number, problem in enumerate(problems):
            members = problem.members(labels)
            counts[number] += len(members)
            if not problem.starts_at_zero:
                dual = problem.dual(labels.subset(members))
                bound_sums[number] += dual.upper.sum(), -dual.lower.sum()
    states = []
    for problem, count, own in zip(problems, counts, bound_sums, strict=True):
        shares = np.divide(problem.totals(own), own, out=np.zeros(2), where=own > 0)
        beta = _spread(data, problem, shares) if shares.any() else Coefficients.zero(problem.variables_per_row)
        states.append(DualState(problem.sized(own), int(count), beta, np.zeros(problem.n_constraints)))
    return states


def _pair_states(data: Data, pairs: list[Separation]) -> list[DualState]:
    """The labels are sorted into classes once, rather than searched for each pair."""
    first, n_classes = pairs[0], 1 + max(pair.split.negative or 0 for pair in pairs)
    every_class = replace(first, split=replace(first.split, negative=None))

    def blocks() -> Iterator[Labels]:
        return (labels.subset(every_class.members(labels)) for labels in data.label_blocks())

    counts = np.sum([np.bincount(labels.y, minlength=n_classes) for labels in blocks()], axis=0).tolist()
    zero, multipliers = Coefficients.zero(1), np.zeros((len(pairs), first.n_constraints))
    sizes = (counts[pair.split.positive] + counts[pair.split.negative] for pair in pairs)
    starts: Iterator[tuple[Problem, Coefficients]] = ((pair, zero) for pair in pairs)
    if not first.starts_at_zero:
        labels = joined(list(blocks()))
        order = np.lexsort((np.random.default_rng(0).random(len(labels.y)), labels.y))
        classes = [labels.subset(own) for own in np.split(order, np.cumsum(counts)[:-1])]
        starts = (_filled_pair(pair, classes) for pair in pairs)
    return [
        DualState(pair, size, beta, own) for (pair, beta), size, own in zip(starts, sizes, multipliers, strict=True)
    ]


def _filled_pair(pair: Separation, classes: list[Labels]) -> tuple[Problem, Coefficients]:
    """Each class has its rows in random order, and the first of them are filled to their bounds."""
    split, rows, bounds = pair.split, [], []
    for number in (split.positive, split.negative or 0):
        rows.append(classes[number].rows)
        bounds.append(classes[number].weight * (1.0 if split.weights is None else split.weights[number] / split.unit))
    bound_sums = np.array([bound.sum() for bound in bounds])
    positive, negative = map(_fill, bounds, pair.totals(bound_sums))
    order = (members := np.concatenate(rows)).argsort()
    return pair.sized(bound_sums), Coefficients.of(members[order], np.concatenate([positive, -negative])[order, None])


def _spread(data: Data, problem: Problem, shares: np.ndarray) -> Coefficients:
    """Fill rows all through the data to their bounds, so that any chunk or cluster holds its share."""
    parts = []
    for labels in data.label_blocks():
        own = labels.subset(problem.members(labels))
        dual, order = problem.dual(own), np.random.default_rng(0).permutation(len(own.rows))
        beta = np.zeros_like(dual.target)
        for bound, share in zip((dual.upper, dual.lower), shares, strict=True):
            beta[order] += np.sign(bound[order]) * _fill(np.abs(bound[order]), share * np.abs(bound).sum())
        parts.append(Coefficients.of(own.rows, beta))
    return Coefficients(*map(np.concatenate, zip(*parts, strict=True)))


def _fill(limits: np.ndarray, amount: float) -> np.ndarray:
    """Fill each place up to its limit, in turn, until `amount` is used up."""
    before = limits.cumsum().reshape(limits.shape) - limits
    return np.minimum(np.maximum(amount - before, 0), limits)


def move_near(data: Data, state: DualState, previous: Coefficients) -> None:
    """Move a cold state to the feasible point nearest to `previous`, which has one number a row."""
    cold, problem = state.beta, state.problem
    labels = data.labels(np.union1d(previous.rows, cold.rows))
    labels = labels.subset(problem.members(labels))
    dual, cold_values = problem.dual(labels), cold.at(labels.rows)
    beta = bounded(previous.at(labels.rows), dual)
    sizes = [np.maximum(beta, 0), np.maximum(-beta, 0)]
    cold_sizes = [np.maximum(cold_values, 0), np.maximum(-cold_values, 0)]
    totals = [size.sum() for size in cold_sizes] if len(cold.rows) else [min(size.sum() for size in sizes)] * 2
    lacking = min(total - size.sum() for size, total in zip(sizes, totals, strict=True))
    if problem.variables_per_row == 2 and lacking > 1e-13 * totals[0]:
        # Once ν-SVR's tube has no width, its free rows hold the rest of the totals in both variables, where it cancels.
        unused = np.where(beta.any(axis=1), dual.upper.sum(axis=1) - np.abs(beta).sum(axis=1), 0)
        for size, bound in zip(sizes, (dual.upper, dual.lower), strict=True):
            size += _fill(unused, lacking)[:, None] * (bound != 0)
    for size, cold_size, total in zip(sizes, cold_sizes, totals, strict=True):
        excess = size.sum() - total
        if excess > 1e-13 * total:
            order = np.argsort(size.max(axis=1))  # the smallest go first, which leaves those at a bound there
            size[order] -= _fill(size[order], excess)
        elif -excess > 1e-13 * total:
            size += _fill(np.maximum(cold_size - size, 0), -excess)
    state.beta = Coefficients.of(labels.rows, np.clip(sizes[0] - sizes[1], dual.lower, dual.upper))


def bounded(beta: np.ndarray, dual: Dual) -> np.ndarray:
    """The nearest [row, variable] values within the bounds.

    Rescaling leaves a value that was on its bound one rounding short of it, where it would count as free.
    """
    beta = np.clip(beta, dual.lower, dual.upper)
    for bound in (dual.lower, dual.upper):
        beta = np.where(np.abs(beta - bound) <= 1e-14 * np.abs(bound), bound, beta)
    return beta
