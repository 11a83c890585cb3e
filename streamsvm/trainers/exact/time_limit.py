"""The model that the exact trainer returns when `max_time` has passed.

A dual method's iterate can be a poor predictor just after new rows have come in, and a problem may not have begun
at all. So each unfinished problem has up to three candidates: its latest iterate, its last iterate with a small gap,
and the solution of a small sample. It returns the one with the least loss on another sample. That takes milliseconds,
so among many problems only some are compared, and those that have no iterate get the nearest-mean classifier.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple, cast

import numpy as np

from streamsvm.kernels.operator import FLOAT64, KernelOperator, Subset
from streamsvm.kernels.prepared import Prepared
from streamsvm.kernels.threads import ThreadGroup
from streamsvm.problems.coefficients import Coefficients
from streamsvm.problems.formulations import FEW_PROBLEMS, Separation
from streamsvm.problems.labels import Labels
from streamsvm.rows.source import spans
from streamsvm.solver.dual import Iterate, duality_gap
from streamsvm.trainers.exact.context import Context
from streamsvm.trainers.exact.solving import ActiveSet, solve_together
from streamsvm.trainers.exact.state import DualPoint, DualState, State
from streamsvm.trainers.exact.updates import k_beta_of
from streamsvm.trainers.quick_models import SAMPLE_ROWS, ClassSample, scale_and_bias

_LEAST_MEMBERS = 50  # a problem needs so many rows in the sample for its losses to be compared
_COMPARED_AT_ONCE = 8
_OVERTIME = 0.1  # the comparison may take this share of max_time


def fall_back_at_time_limit(context: Context, state: State) -> None:
    """Give each unfinished problem the best β and bias that can be had quickly."""
    if not state.duals[0].problem.starts_at_zero:
        return  # the ν problems are left as they are: their β cannot be zero outside a sample
    context = replace(context, executor=context.session.unhurried().executor, shards=None)
    duals = [state.duals[number] for number in state.unfinished()]
    if len(state.duals) <= FEW_PROBLEMS:
        _choose_best(context, duals)
    else:
        _choose_quickly(context, state, [dual for dual in duals if len(dual.beta.rows)])
    if empty := [dual for dual in duals if not len(dual.beta.rows) and isinstance(dual.problem, Separation)]:
        _separate_means(context, empty)


def _choose_quickly(context: Context, state: State, duals: list[DualState]) -> None:
    """Compare the candidates while the overtime lasts. Each problem after that takes its last good iterate."""
    end = (1 + _OVERTIME) * (context.session.resources.max_time or 0)
    can_compare = SAMPLE_ROWS * context.problem_sizes.mean() >= _LEAST_MEMBERS * context.n_rows
    for first, last in spans(len(duals), _COMPARED_AT_ONCE):
        if can_compare and context.session.seconds < end:
            _choose_best(context, duals[first:last])
            continue
        for dual in duals[first:last]:
            if state.clusters is not None and state.stage == "warm":
                dual.beta = Coefficients.zero(1)  # the clusters' solutions have no intercept in common
            elif dual.fallback is not None and len(dual.fallback.beta.rows):
                dual.beta, dual.multipliers = dual.fallback


def _choose_best(context: Context, duals: list[DualState]) -> None:
    """Give each problem the candidate that has the least loss on a sample."""
    size = min(context.n_rows, SAMPLE_ROWS, context.plan.active_rows)
    random = np.random.default_rng(context.method.seed)
    for_training, for_scoring = (np.sort(random.choice(context.n_rows, size, replace=False)) for _ in range(2))
    small = [DualState(dual.problem, size, Coefficients.zero(context.variables_per_row), np.zeros(1)) for dual in duals]
    sets = (ActiveSet(dual, context.members(dual.problem, for_training), context.method.tol) for dual in small)
    brief = replace(context, method=replace(context.method, max_iter=4 * size))
    list(solve_together(brief, "sample", for_training, sets))
    for dual, sample in zip(duals, small, strict=True):
        points = [point for point in (dual.point, dual.fallback, sample.point) if point and len(point.beta.rows)]
        if len(points) > 1:
            scored = [_scored(context, dual, point, for_scoring) for point in points]
            points = [min(scored, key=lambda pair: pair[0])[1]]
        if points:
            dual.beta, dual.multipliers = points[0]
            dual.gap = sample.gap if dual.gap is None else dual.gap


def _scored(context: Context, state: DualState, point: DualPoint, sample: np.ndarray) -> tuple[float, DualPoint]:
    """The point's loss on the sample, and the point with the bias that makes that loss least.

    The loss is computed as the duality gap of β = 0, taken with the point's decision values.
    """
    rows = context.members(state.problem, sample)
    if not len(rows):
        return 0.0, point
    dual, k_beta = state.problem.dual(context.data.labels(rows)), k_beta_of(context, point.beta.net(), rows)
    at = Iterate(np.zeros_like(dual.target), k_beta, np.zeros(len(rows)))
    intercepts = [point.multipliers, *np.quantile(dual.target - k_beta[:, None], np.linspace(0, 1, 41))[:, None]]
    losses = [duality_gap(dual, at, intercept) for intercept in intercepts]
    return min(losses), point._replace(multipliers=intercepts[int(np.argmin(losses))])


class _Mean(NamedTuple):
    """The rows whose mean stands for one class."""

    rows: list[int]
    most_total: float  # the largest Σ|β| that the bounds allow, if these rows have equal β


def _separate_means(context: Context, states: Sequence[DualState]) -> None:
    """Give each C-SVC problem the nearest-mean classifier of `trainers/quick_models.py`, as a feasible β and a bias."""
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
