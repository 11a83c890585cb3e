"""The nearest-mean classifier of `trainers/quick_models.py`, as a feasible β of the dual."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple, cast

import numpy as np

from streamsvm.kernels.operator import FLOAT64, KernelOperator, Subset
from streamsvm.kernels.prepared import Prepared
from streamsvm.kernels.threads import ThreadGroup
from streamsvm.problems.coefficients import Coefficients
from streamsvm.problems.formulations import Separation
from streamsvm.problems.labels import Labels
from streamsvm.trainers.exact.context import Context
from streamsvm.trainers.exact.dual_state import DualState
from streamsvm.trainers.quick_models import ClassSample, scale_and_bias


class _Mean(NamedTuple):
    """The rows whose mean stands for one class."""

    rows: list[int]
    most_total: float  # the largest Σ|β| that the bounds allow, if these rows have equal β


def separate_means(context: Context, states: Sequence[DualState]) -> None:
    """Give each of these C-SVC problems that classifier, as a feasible β and its bias."""
    sample = ClassSample(context.data, context.plan.active_rows, context.method.seed)
    labels, operator = sample.labels, Prepared(context.kernel, sample.block).operator(FLOAT64)
    problems = [cast(Separation, state.problem) for state in states]
    if problems[0].split.negative is None:
        for state, problem in zip(states, problems, strict=True):
            bounds = _signed_bounds(problem, labels)
            _separate(state, 0, 1, *_means(operator, labels, bounds, sample.groups(bounds)))
        return
    # One-vs-one problems share the means of all the classes.
    pairs = [(problem.split.positive, cast(int, problem.split.negative)) for problem in problems]
    bounds = _signed_bounds(replace(problems[0], split=replace(problems[0].split, negative=None)), labels)
    groups = [np.flatnonzero((labels.y == number) & (bounds != 0)) for number in range(1 + max(map(max, pairs)))]
    means, products = _means(operator, labels, bounds, groups)
    for state, pair in zip(states, pairs, strict=True):
        _separate(state, *pair, means, products)


def _means(
    operator: KernelOperator, labels: Labels, bounds: np.ndarray, groups: list[np.ndarray]
) -> tuple[list[_Mean], np.ndarray]:
    """The mean of each group of the sample's rows, and the inner products of those means in feature space."""
    sizes, members = np.array([len(group) for group in groups]), Subset(operator, np.concatenate(groups))
    owners, means, products = np.arange(len(groups)).repeat(sizes), [], np.zeros((len(groups), len(groups)))
    for number, group in enumerate(groups):
        least_bound = float(min(np.abs(bounds[group]), default=0))
        means.append(_Mean(labels.rows[group].tolist(), len(group) * least_bound * (1 - 1e-12)))
        if len(group):
            similarity = operator.gram(group, members, ThreadGroup()).mean(axis=0)
            products[number] = np.bincount(owners, similarity, len(groups)) / sizes.clip(min=1)
    return means, products


def _signed_bounds(problem: Separation, labels: Labels) -> np.ndarray:
    """Each row's y × C × weight, or 0 if it is not in the problem."""
    members, bounds = problem.members(labels), np.zeros(len(labels.rows))
    dual = problem.dual(labels.subset(members))
    bounds[members] = (dual.upper + dual.lower)[:, 0]
    return bounds


def _separate(state: DualState, i: int, j: int, means: list[_Mean], products: np.ndarray) -> None:
    """Set the problem's β and bias to those that separate mean i, the positive one, from mean j."""
    positive, negative = means[i], means[j]
    own, across, other = products.item(i, i), products.item(i, j), products.item(j, j)
    if not (positive.rows and negative.rows):
        state.multipliers[0] = bool(positive.rows) - bool(negative.rows)
        return
    most = min(positive.most_total, negative.most_total)
    total, state.multipliers[0] = scale_and_bias(own - 2 * across + other, own - other, most)
    shares = dict.fromkeys(positive.rows, total / len(positive.rows))
    shares |= dict.fromkeys(negative.rows, -total / len(negative.rows))
    rows = sorted(shares)
    state.beta = Coefficients(np.array(rows), np.array([shares[row] for row in rows], ndmin=2).T)
