"""A primal-dual interior-point method with Mehrotra's (1992) predictor and corrector, for a step of the dual.

    minimise     ½ ‖Zᵀx‖² - negative_gradientᵀx
    subject to   lower ≤ β + x ≤ upper,   and   Σx = 0 for each equality constraint, of which there may be none.

The rows of Z are explicit features, so that K = ZZᵀ (Fine and Scheinberg, 2001; Ferris and Munson, 2002). It takes
some dozens of steps however the features are scaled, and however many variables are free. The weights w = Zᵀx are
variables of their own, which keeps the outputs Zw accurate even where the terms of that sum cancel.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from streamsvm.kernels.threads import ThreadGroup
from streamsvm.solver.dual import Dual
from streamsvm.solver.second_order.systems import NewtonSystem

TYPICAL_STEPS, _MOST_STEPS = 30, 120
_TO_BOUNDARY = 0.995
_SETTLED = 1e-9  # of the largest |β|: so near to its bound, a variable is put on it
_GOAL_SHARE = 0.05  # a variable whose gradient is within this share of the goal may stay free
_SHORT_STEP, _MOST_SHORT_STEPS = 0.02, 8


class _Point(NamedTuple):
    """Also a direction."""

    slacks: np.ndarray  # [(to the lower bound, to the upper one), row, variable]
    prices: np.ndarray  # the multipliers of those bounds
    weights: np.ndarray
    outputs: np.ndarray  # Zw
    multipliers: np.ndarray  # of the equality constraints

    def moved(self, direction: "_Point", length: float) -> "_Point":
        return _Point(*(own + length * change for own, change in zip(self, direction, strict=True)))

    def room(self, direction: "_Point") -> float:
        """The longest step that keeps the slacks and their prices above 0."""
        fastest = -min((direction.slacks / self.slacks).min(), (direction.prices / self.prices).min())
        return 1 / fastest if fastest > 0 else np.inf


@np.errstate(all="ignore")  # a step that overflows is not taken
def interior_point(
    system: NewtonSystem, dual: Dual, beta: np.ndarray, negative_gradient: np.ndarray, goal: float, threads: ThreadGroup
) -> tuple[np.ndarray, int]:
    """The new β, on its bounds wherever it should be, and the number of steps. No variable may be fixed."""
    members = np.zeros((dual.n_constraints, *beta.shape), bool)
    for number, own in enumerate(members):
        own[:] = dual.by_constraint(np.arange(2)) == number
    width, scale = dual.upper - dual.lower, np.abs(negative_gradient).mean() + goal
    prices = np.array([np.maximum(-negative_gradient, 0), np.maximum(negative_gradient, 0)]) + scale
    weights = system.design.weighted_sum(np.zeros(len(beta)))
    point = _Point(np.array([width, width]) / 2, prices, weights, np.zeros(len(beta)), np.zeros(len(members)))
    steps, n_short, infeasibility = 0, 0, 1.0
    while steps < _MOST_STEPS and n_short < _MOST_SHORT_STEPS:
        threads.check()
        if infeasibility < _SETTLED and _is_settled(point, dual, goal):
            break
        residual = negative_gradient - point.outputs[:, None] - np.tensordot(point.multipliers, members, 1)
        direction_to = _newton_directions(system, point, _beta_at(point, dual) - beta, residual, members)
        predictor, products = direction_to(0.0), point.slacks * point.prices
        ahead = point.moved(predictor, min(point.room(predictor), 1))
        centring = ((ahead.slacks * ahead.prices).sum() / products.sum()) ** 3
        direction = direction_to(centring * products.mean() - predictor.slacks * predictor.prices)
        length = min(_TO_BOUNDARY * point.room(direction), 1)
        if not np.isfinite(length * direction.slacks.sum() * direction.outputs.sum()):
            break
        point, steps, infeasibility = point.moved(direction, length), steps + 1, infeasibility * (1 - length)
        n_short = n_short + 1 if length < _SHORT_STEP and infeasibility < 1e-3 else 0
    return _on_bounds(system, point, dual, beta, members, goal), steps


def _beta_at(point: _Point, dual: Dual) -> np.ndarray:
    """From the nearer bound, whose slack has more digits."""
    return np.where(point.slacks[0] < point.slacks[1], dual.lower + point.slacks[0], dual.upper - point.slacks[1])


def _is_settled(point: _Point, dual: Dual, goal: float) -> bool:
    """Whether every variable either has next to no gradient, or is next to its bound."""
    distances = point.slacks[point.prices > _GOAL_SHARE * goal]
    return bool(distances.max(initial=0) <= _SETTLED * np.abs(_beta_at(point, dual)).max())


def _newton_directions(
    system: NewtonSystem, point: _Point, x: np.ndarray, residual: np.ndarray, members: np.ndarray
) -> Callable[[np.ndarray | float], _Point]:
    """Factor the Newton system. The result gives the direction in which slack × price becomes its argument.

    A row's two variables share its features, so they are reduced to one: their sum. What moves from one to the other
    costs no curvature of the kernel's.
    """
    curvature, is_paired = (point.prices / point.slacks).sum(axis=0), x.shape[1] == 2
    shares = curvature[:, ::-1] / curvature.sum(axis=1, keepdims=True) if is_paired else np.ones_like(x)
    ease = 1 / curvature.sum(axis=1) if is_paired else np.zeros(len(x))  # of a move between the two
    differences = members[..., 0].astype(np.float64) - members[..., -1]
    solve = system.factored(
        (shares * curvature)[:, 0], (shares * members).sum(axis=2), (differences * ease) @ differences.T
    )
    drift, excess = system.design.weighted_sum(x.sum(axis=1)) - point.weights, (members * x).sum(axis=(1, 2))

    def direction_to(products: np.ndarray | float) -> _Point:
        pushes = products / point.slacks
        force = residual + pushes[0] - pushes[1]
        between = ease * (force[:, 0] - force[:, -1])
        sums, weights, multipliers = solve((shares * force).sum(axis=1), drift, -excess - differences @ between)
        change = shares * sums[:, None]
        if is_paired:
            change += (between - ease * (multipliers @ differences))[:, None] * [1, -1]
        slacks = np.array([change, -change])
        prices = pushes - point.prices * (1 + slacks / point.slacks)
        return _Point(slacks, prices, weights, system.design.times(weights), multipliers)

    return direction_to


def _on_bounds(
    system: NewtonSystem, point: _Point, dual: Dual, start: np.ndarray, members: np.ndarray, goal: float
) -> np.ndarray:
    """Put the settled variables on their bounds, and move the free ones to make up for that."""
    beta = _beta_at(point, dual)
    is_bound = (point.prices > _GOAL_SHARE * goal) | (point.slacks < _SETTLED * np.abs(beta).max() * 1e-3)
    is_bound &= point.slacks <= point.slacks[::-1]
    beta = np.where(is_bound[0], dual.lower, np.where(is_bound[1], dual.upper, beta))
    room = np.minimum(beta - dual.lower, dual.upper - beta)
    for own in members:
        if (total := np.square(room[own]).sum()) > 0:
            beta -= own * room**2 * ((beta - start)[own].sum() / total)
    drift = point.weights - system.design.weighted_sum((beta - start).sum(axis=1))
    beta = np.clip(beta + system.correction(room, members, drift), dual.lower, dual.upper)
    # With ε = 0, a row's two variables may be large and cancel, which would cost their sum digits. ν-SVR's must stay,
    # since each of them counts toward an equality constraint of its own.
    if len(members) < 2:
        beta = np.clip(beta.sum(axis=1, keepdims=True), dual.lower, dual.upper)
    for own in members:
        beta[own] = _with_sum(beta[own], dual.lower[own], dual.upper[own], -(beta - start)[own].sum())
    return beta


def _with_sum(beta: np.ndarray, lower: np.ndarray, upper: np.ndarray, lacking: float) -> np.ndarray:
    """Add what the sum lacks: to the variables with the most room, and to those on a bound only if it must be."""
    room = upper - beta if lacking > 0 else beta - lower
    if abs(lacking) <= 4e-16 * np.abs(beta).sum():
        return beta
    order = np.argsort(-np.minimum(beta - lower, upper - beta), kind="stable")
    amounts = np.clip(abs(lacking) - (np.cumsum(room[order]) - room[order]), 0, room[order])
    beta[order] += np.sign(lacking) * amounts
    return np.clip(beta, lower, upper)
