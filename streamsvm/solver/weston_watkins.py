"""Weston and Watkins' (1999) single problem for all classes, on a Gram matrix in memory.

    minimise   ½ Σ_m ‖w_m‖² + Σ_i C_i Σ_{m ≠ y_i} max(0, 2 - f_{y_i}(x_i) + f_m(x_i)),   f_m = w_m·φ(x) + b_m

The dual has 0 ≤ α_im ≤ C_i for each row and each other class. Row i's coefficient is -α_im in f_m and Σ_m α_im in
its own class's function, and because of the biases each function's coefficients must sum to zero:

    minimise   ½ Σ_m c_mᵀKc_m - 2 Σα   keeping   Σ_i c_im = 0 for every m.

Two variables cannot in general move and keep all those constraints, so SMO does not apply. Coordinate descent runs on
the augmented Lagrangian instead, whose multipliers are the biases, and a projection makes them hold exactly.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from streamsvm.compiling.jit import compiled

MARGIN = 2.0
_LEAST_SWEEP_COST = 100  # a sweep counts as at least so many steps, so that a stalled solve meets the limit too


class _Variables(NamedTuple):
    alpha: np.ndarray  # [row, class]
    k_c: np.ndarray  # [class, row]: Kc
    biases: np.ndarray  # the multipliers of the equality constraints
    sums: np.ndarray  # per class, Σ_i c_im


class JointSolution(NamedTuple):
    """The gap is the largest KKT violation. It and the objectives are None if α is not yet feasible."""

    coefficients: np.ndarray  # [row, class]
    biases: np.ndarray
    steps: int
    gap: float | None
    objective: float | None
    duality_gap: float | None
    worst_row: int = 0  # the row that has that violation


@compiled
def _sweep(
    gram: np.ndarray,
    y: np.ndarray,
    bound: np.ndarray,
    point: _Variables,
    order: np.ndarray,
    penalty: float,
    threshold: float,
) -> tuple[int, float]:
    """Minimise over each variable that violates by more than `threshold`. Returns the steps and the worst violation."""
    steps, worst = 0, 0.0
    for i in order:
        own, curvature = y[i], 2 * (abs(gram[i, i]) + penalty)
        for other in range(len(point.biases)):
            alpha = point.alpha[i, other]
            shortfall = MARGIN - point.k_c[own, i] - point.biases[own] + point.k_c[other, i] + point.biases[other]
            if other == own or abs(shortfall) <= threshold or (alpha >= bound[i] if shortfall > 0 else alpha <= 0):
                continue
            point.alpha[i, other] = min(max(alpha + shortfall / curvature, 0.0), bound[i])
            step = point.alpha[i, other] - alpha
            for number, change in ((own, step), (np.int64(other), -step)):
                k_c, row = point.k_c[number], gram[i]
                for j in range(len(row)):
                    k_c[j] += change * row[j]
                point.sums[number] += change
                point.biases[number] += penalty * change
            steps, worst = steps + 1, max(worst, abs(shortfall))
    return steps, worst


def margin_violations(shortfall: np.ndarray, alpha: np.ndarray, bound: np.ndarray) -> np.ndarray:
    """Each row's largest KKT violation. `shortfall` is by how much the margin over each other class is under 2."""
    return np.maximum(shortfall * (alpha < bound), -shortfall * (alpha > 0)).max(axis=1, initial=0)


class WestonWatkins:
    """The solver. It centres the Gram matrix in place, which keeps the optimum and conditions the problem better."""

    def __init__(self, gram: np.ndarray, y: np.ndarray, bound: np.ndarray, n_classes: int) -> None:
        self.gram, self.y, self.bound, self.steps = gram, y.astype(np.int64), bound, 0
        self.means = gram.mean(axis=0)
        gram -= self.means
        gram -= (self.means - self.means.mean())[:, None]
        self.own = self.y[:, None] == np.arange(n_classes)
        self.point = _Variables(np.zeros(self.own.shape), np.zeros(self.own.shape[::-1]), *np.zeros((2, n_classes)))
        # Comparable to the kernel, yet large enough to move the biases when a small C keeps the sums small.
        self.penalty = float(max(0.3 * gram.diagonal().mean(), 0.1 / bound.mean()))

    def solve(self, tol: float, most_steps: float, seed: int, check: Callable[[], None]) -> None:
        """Sweep until the gap is within `tol`, the steps are spent, or `check` raises."""
        random, goal, spent = np.random.default_rng(seed), tol, 0
        while spent < most_steps:
            check()
            order = random.permutation(len(self.y))
            steps, worst = _sweep(self.gram, self.y, self.bound, self.point, order, self.penalty, goal / 10)
            self.steps, spent = self.steps + steps, spent + max(steps, _LEAST_SWEEP_COST)
            self.point.biases[:] += self.penalty * self.point.sums
            if max(worst, self.penalty * np.abs(self.point.sums).max()) <= goal:
                if (gap := self.solution().gap) is not None and gap <= tol:
                    return
                goal = max(goal / 2, 1e-14)

    def solution(self) -> JointSolution:
        """The present point, projected onto the equality constraints and measured afresh."""
        alpha = self._projected()
        coefficients = self.own * alpha.sum(axis=1, keepdims=True) - alpha
        k_c, biases = self.gram @ coefficients, self.point.biases - self.means @ coefficients
        if np.abs(coefficients.sum(axis=0)).max() > 1e-12 * alpha.sum():
            return JointSolution(coefficients, biases, self.steps, None, None, None)
        values, bound = k_c + self.point.biases, self.bound[:, None]
        shortfall = np.where(self.own, 0.0, MARGIN - values[self.own][:, None] + values)
        violations = margin_violations(shortfall, alpha, bound)
        objective = 0.5 * np.vdot(coefficients, k_c) - MARGIN * alpha.sum()
        duality_gap = np.vdot(bound * (shortfall > 0) - alpha, shortfall)
        gap, worst_row = float(violations.max()), int(violations.argmax())
        return JointSolution(coefficients, biases, self.steps, gap, float(objective), float(duality_gap), worst_row)

    def _projected(self) -> np.ndarray:
        """The nearest α whose coefficients sum to zero, in a norm that moves each variable by its distance to a bound.

        α is a flow between the classes, so the projection solves one system in their graph's Laplacian.
        """
        alpha, bound = self.point.alpha, self.bound[:, None]
        flows, to_bound = self.own.T @ alpha, np.minimum(alpha, bound - alpha)
        links = self.own.T @ to_bound
        links += links.T
        laplacian = np.diag(links.sum(axis=1)) - links
        potential = np.linalg.lstsq(laplacian, flows.sum(axis=0) - flows.sum(axis=1))[0]
        return np.clip(alpha + to_bound * (potential[self.y, None] - potential), 0, bound)
