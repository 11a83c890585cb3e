"""The linear system of an interior-point step, solved in the space of the features or in that of the rows.

With H the barrier's curvature for each row, and E the rows' shares in the equality constraints, it is

    H y + Z dw + Eᵀ db = force,    dw = Zᵀy + drift,    E y - G db = excess.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import linalg

from streamsvm.kernels.threads import ThreadGroup
from streamsvm.solver.factoring import damped_cholesky
from streamsvm.solver.linear.design import Design

Solve = Callable[[np.ndarray, np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray, np.ndarray]]  # gives y, dw, db

_LEAST_CURVATURE = 1e-15  # of a row's squared length. A free variable's barrier has next to none.
_HEAVY = 1e8  # a row whose weight × squared length is larger would swamp the others' digits in a sum of products
_CORRECTED_ROWS = 4  # times the number of features


class ImplicitDesign(NamedTuple):
    """Features that are known only by their Gram matrix. The weights Zᵀx are held as x."""

    matrix: np.ndarray

    def gram(self) -> np.ndarray:
        return self.matrix

    def times(self, weights: np.ndarray) -> np.ndarray:
        return self.matrix @ weights

    def weighted_sum(self, amounts: np.ndarray) -> np.ndarray:
        return amounts


class NewtonSystem(ABC):
    design: Design | ImplicitDesign

    @abstractmethod
    def factored(self, H: np.ndarray, E: np.ndarray, G: np.ndarray) -> Solve:
        """Returns a function of the force, the drift and the excess."""

    def correction(self, room: np.ndarray, members: np.ndarray, drift: np.ndarray) -> np.ndarray:
        """A change of the variables with `room` that adds about `drift` to the weights, and keeps the constraints."""
        return np.zeros_like(room)


class FeatureSystem(NewtonSystem):
    """It costs rows × features² multiplications."""

    design: Design

    def __init__(self, design: Design) -> None:
        self.design, self.width = design, len(design.offset)

    @staticmethod
    def cost(n_rows: int, width: int) -> float:
        return n_rows * (width + 100.0) ** 2 + 3 * width**3

    def factored(self, H: np.ndarray, E: np.ndarray, G: np.ndarray) -> Solve:
        design, width = self.design, self.width
        W = 1 / (H + _LEAST_CURVATURE * design.norms)
        heavy = np.argsort(-W * design.norms)[: min(np.count_nonzero(W * design.norms > _HEAVY), 2 * width + 20)]
        light = W.copy()
        light[heavy] = 0
        across = np.reshape([design.weighted_sum(light * own) for own in E], (len(E), width))
        own = np.eye(width) + design.scatter(np.arange(len(W)), light)
        factor = damped_cholesky(np.block([[own, across.T], [across, G + (E * light) @ E.T]])).T
        if len(heavy):
            rows = np.hstack([design.dense(heavy), E.T[heavy]]) * np.sqrt(W[heavy, None])
            factor = linalg.qr(np.vstack([rows, np.triu(factor)]), mode="r", check_finite=False)[0][: len(factor)]

        def solve(force: np.ndarray, drift: np.ndarray, excess: np.ndarray) -> tuple[np.ndarray, ...]:
            sums, changes = W * force, np.zeros(len(factor))
            for _ in range(2):  # the second time for what rounding has left
                wanted = np.append(
                    design.weighted_sum(sums) + drift - changes[:width], E @ sums - G @ changes[width:] - excess
                )
                step = linalg.cho_solve((factor, False), wanted, check_finite=False)
                sums, changes = sums - W * (design.times(step[:width]) + step[width:] @ E), changes + step
            return sums, changes[:width], changes[width:]

        return solve  # type: ignore[return-value]

    def correction(self, room: np.ndarray, members: np.ndarray, drift: np.ndarray) -> np.ndarray:
        """The least one, if each variable's change is measured by its room."""
        chosen = np.argsort(-room, axis=None)[: min(np.count_nonzero(room), _CORRECTED_ROWS * self.width + 20)]
        change, scales = np.zeros(room.size), room.ravel()[chosen]
        if len(chosen):
            rows, masks = self.design.dense(chosen // room.shape[1]), members.reshape(-1, room.size)[:, chosen]
            for own in masks[masks.any(axis=1)]:
                rows[own] -= np.average(rows[own], axis=0, weights=(scales[own] / scales[own].max()) ** 2)
            change[chosen] = scales * linalg.lstsq(rows.T * scales, drift, 1e-13, lapack_driver="gelsy")[0]
            for own in masks[masks.any(axis=1)]:
                change[chosen[own]] -= change[chosen[own]].sum() * scales[own] / scales[own].sum()
        return change.reshape(room.shape)


class RowSystem(NewtonSystem):
    """It costs rows³ / 3 multiplications, however many features there are."""

    @staticmethod
    def cost(n_rows: int) -> float:
        return n_rows**2 * (n_rows / 3 + 500.0)

    def __init__(self, design: Design | ImplicitDesign, threads: ThreadGroup) -> None:
        self.design, self.gram, self.threads = design, design.gram(), threads

    def factored(self, H: np.ndarray, E: np.ndarray, G: np.ndarray) -> Solve:
        design, factor = self.design, (damped_cholesky(self.gram, H, self.threads), True)
        responses = linalg.cho_solve(factor, E.T, check_finite=False)
        schur = np.linalg.pinv(E @ responses + G)

        def solve(force: np.ndarray, drift: np.ndarray, excess: np.ndarray) -> tuple[np.ndarray, ...]:
            sums = linalg.cho_solve(factor, force - design.times(drift), check_finite=False)
            multipliers = schur @ (E @ sums - excess)
            sums -= responses @ multipliers
            return sums, design.weighted_sum(sums) + drift, multipliers

        return solve  # type: ignore[return-value]
