"""The leave-one-out error of a batch, and Adam (Kingma and Ba, 2015) on it, under a Gaussian prior."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from streamsvm.solver.ridge.batch import inverse, sandwich
from streamsvm.trainers.staged.examples import Examples
from streamsvm.trainers.staged.learning.slopes import Role

CONSTANT = 1.0  # added to the kernel, which gives a batch or a cell a mean of its own
_LEAST_RIDGE, _LEAST_SOFTNESS = 5e-4, 5e-3  # under that ridge, float32's rounding shows in the fit
_LARGEST_LOG = 10.0
_RATE, _MOMENTUM, _MEMORY = 0.15, 0.8, 0.95
_AVERAGED_SHARE = 0.3  # of the steps, the last
_ROLE_SHARE = 0.9  # of a step's normalisation that is its role's, so that parameters without evidence move little
_MOST_EVIDENCE = 20_000  # rows; the batches do not see more

# For each role, the prior's standard deviation and the relative rate.
_HABITS = {
    Role.SCALE: (3.0, 0.7),
    Role.COLUMN: (2.0, 1.0),
    Role.QUARTER: (0.7, 0.6),
    Role.SIXTEENTH: (0.7, 0.6),
    Role.PIECE: (0.7, 0.6),
    Role.RADIUS: (0.7, 0.6),
    Role.SPREAD: (1.0, 0.6),
    Role.PLACE: (0.5, 0.3),
    Role.ROTATION: (0.3, 0.5),
    Role.SOFTNESS: (2.0, 1.5),
    Role.RIDGE: (3.0, 0.8),
}


@dataclass(frozen=True)
class Family:
    """One way to learn a metric. Several are blended, since no one suits every table."""

    name: str
    is_euclidean: bool
    neighbourhoods: int  # in a batch, which with none is a random sample
    caution: float  # multiplies the prior's precision
    steps: int = 100
    zoom: float = 1.0  # the first scale of a Manhattan metric; above 1, the batches are neighbourhoods from the start
    thinning: int = 1  # neighbours are sought among one row in so many
    gradient_rounds: int = 0  # of the mean outer product of gradients, before the descent


class Slope(NamedTuple):
    """The gradient of half the logarithm of the error."""

    by_distance: np.ndarray  # [row, row]
    by_log_ridge: float


class LeaveOneOut:
    """With A = K + ridges and α = A⁻¹y, the residual of row i when it is left out is r = α / (A⁻¹)_ii.

    For the error Σ w r², with a = 2 w r / diag(A⁻¹) and b = a r, the gradient by A is A⁻¹ diag(b) A⁻¹ - sym(A⁻¹ a αᵀ).
    If rows are left out by units, A⁻¹'s blocks within the units take the place of its diagonal, and those of a rᵀ that
    of diag(b).
    """

    def __init__(self) -> None:
        self._error = 0.0  # a running mean, since a batch's own would give the easy neighbourhoods too much say
        self._history: list[tuple[float, float]] = []

    @property
    def explained(self) -> float:
        """The share of the targets' squares, in the last batches."""
        error, total = np.sum(self._history[int((1 - _AVERAGED_SHARE) * len(self._history)) :], axis=0)
        return float(1 - error / total) if total else 0.0

    def slope(self, gram: np.ndarray, batch: Examples, ridge: float) -> Slope:
        ridges, shifted = ridge / batch.weights, gram + np.float32(CONSTANT)
        while (inverted := inverse(shifted, ridges)) is None:
            ridges = 4 * ridges + _LEAST_RIDGE
        coefficients, blocks = (
            inverted @ batch.targets,
            (_Diagonal if batch.units is None else _Blocks)(inverted, batch),
        )
        residuals, shares = blocks.divided(coefficients), batch.weights / batch.weights.sum()
        error = float(shares @ (residuals**2).sum(axis=1)) + 1e-12
        self._history.append((error, float(shares @ (batch.targets**2).sum(axis=1))))
        self._error = 0.8 * self._error + 0.2 * error if self._error else error
        a = blocks.divided(residuals * (shares / self._error)[:, None])
        by_gram, pulled = blocks.sandwich(a, residuals), inverted @ a
        by_gram -= np.hstack([pulled, coefficients]) @ (np.hstack([coefficients, pulled]).T / 2)
        by_log_ridge = float(by_gram.diagonal() @ ridges)
        return Slope(np.negative(np.multiply(by_gram, gram, out=by_gram), out=by_gram), by_log_ridge)


class _Diagonal:
    def __init__(self, inverted: np.ndarray, batch: Examples) -> None:
        self._inverted = inverted

    def divided(self, values: np.ndarray) -> np.ndarray:
        return values / self._inverted.diagonal()[:, None]

    def sandwich(self, a: np.ndarray, residuals: np.ndarray) -> np.ndarray:
        return sandwich(self._inverted, (a * residuals).sum(axis=1))


class _Blocks(_Diagonal):
    def __init__(self, inverted: np.ndarray, batch: Examples) -> None:
        assert batch.units is not None
        self._inverted, self._is_within = inverted, (batch.units[:, None] == batch.units) & (batch.units != 0)
        np.fill_diagonal(self._is_within, True)
        blocks, ridges = inverted * self._is_within, np.zeros(len(inverted))
        while (solver := inverse(blocks, ridges)) is None:
            ridges = 4 * ridges + _LEAST_RIDGE * inverted.diagonal()
        self._solver = solver

    def divided(self, values: np.ndarray) -> np.ndarray:
        return self._solver @ values

    def sandwich(self, a: np.ndarray, residuals: np.ndarray) -> np.ndarray:
        middle = np.hstack([a, residuals]) @ (np.hstack([residuals, a]).T / 2) * self._is_within
        return self._inverted @ middle.astype(np.float32) @ self._inverted


def descend(
    gradient: Callable[[np.ndarray, int], np.ndarray], start: np.ndarray, roles: np.ndarray, family: Family, n_rows: int
) -> np.ndarray:
    """The parameters that the prior, centred at `start`, and the evidence of so many rows agree on."""
    deviations, rates = np.array([_HABITS[role] for role in Role])[roles].T
    precisions = family.caution / min(n_rows, _MOST_EVIDENCE) / deviations**2
    lowest = np.log(np.select([roles == Role.RIDGE, roles == Role.SOFTNESS], [_LEAST_RIDGE, _LEAST_SOFTNESS], 1e-9))
    sizes, parameters, first_averaged = np.bincount(roles).clip(1), start, int((1 - _AVERAGED_SHARE) * family.steps)
    momentum, squares, total = np.zeros((3, len(start)))
    for step in range(family.steps):
        slope = gradient(parameters, step)
        momentum, squares = _MOMENTUM * momentum + (1 - _MOMENTUM) * slope, _MEMORY * squares + (1 - _MEMORY) * slope**2
        typical = (1 - _ROLE_SHARE) * squares + _ROLE_SHARE * (np.bincount(roles, squares) / sizes)[roles]
        pace = _RATE * min(1, 2 * (1 - step / family.steps) + 0.2)
        lengths = pace * rates / (np.sqrt(typical / (1 - _MEMORY ** (step + 1))) + 1e-9)
        moved = parameters - start - lengths * momentum / (1 - _MOMENTUM ** (step + 1))
        parameters = np.clip(start + moved / (1 + lengths * precisions), lowest, _LARGEST_LOG)
        total += parameters * (step >= first_averaged)
    return total / (family.steps - first_averaged)
