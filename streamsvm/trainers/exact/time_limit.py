"""The model that the exact trainer returns when `max_time` has passed.

A dual method's iterate can be a poor predictor just after new rows have come in, and a problem may not have begun
at all. So each unfinished problem has up to three candidates: its latest iterate, its last iterate with a small gap,
and the solution of a small sample. It returns the one with the least loss on another sample. That takes milliseconds,
so among many problems only some are compared, and those that have no iterate get the nearest-mean classifier.
"""

from dataclasses import replace

import numpy as np

from streamsvm.problems.coefficients import Coefficients
from streamsvm.problems.formulations import FEW_PROBLEMS, Separation
from streamsvm.rows.source import spans
from streamsvm.solver.dual import Iterate, duality_gap
from streamsvm.trainers.exact.class_means import separate_means
from streamsvm.trainers.exact.context import Context
from streamsvm.trainers.exact.dual_state import DualPoint, DualState
from streamsvm.trainers.exact.slices import ActiveSet
from streamsvm.trainers.exact.solving import solve_together
from streamsvm.trainers.exact.state import State
from streamsvm.trainers.exact.updates import k_beta_of
from streamsvm.trainers.quick_models import SAMPLE_ROWS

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
        separate_means(context, empty)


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
