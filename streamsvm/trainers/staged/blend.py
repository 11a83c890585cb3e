"""The weights of several terms, from their outputs on rows that they have not seen."""

import numpy as np
from scipy.optimize import nnls

_PRIOR_ROWS = 10  # the pull toward equal weights, in rows' worth of squared error
_LEAST_WEIGHT = 0.02  # of the sum; a lighter term is not worth its time at prediction
_FIRM = 1e3


def average_weights(outputs: list[np.ndarray], targets: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """They are not negative, and add up to 1."""
    products = _products([own - targets for own in outputs], weights)
    products *= len(targets) / max(products.diagonal().min(), 1e-9 * products.max(), 1e-300)
    factor = np.linalg.cholesky(products + (_PRIOR_ROWS + 1e-12 * products.max()) * np.eye(len(outputs))).T
    firm = _FIRM * np.sqrt(len(targets) + 1)
    found = nnls(np.vstack([factor, np.full(len(outputs), firm)]), np.append(np.zeros(len(outputs)), firm))[0]
    found *= found >= _LEAST_WEIGHT * found.sum()
    return found / found.sum()


def step_length(outputs: np.ndarray, targets: np.ndarray, weights: np.ndarray) -> float:
    """The multiple of the outputs that is nearest to the targets, within 0 and 2."""
    products = _products([outputs, targets], weights)
    return float(np.clip(products[0, 1] / max(products[0, 0], 1e-300), 0, 2))


def squared_errors(residuals: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Each row's part of the weighted mean."""
    return np.einsum("ro,ro->r", residuals, residuals, dtype=np.float64) * weights / weights.sum()


def _products(arrays: list[np.ndarray], weights: np.ndarray) -> np.ndarray:
    return np.array([[weights @ np.einsum("ro,ro->r", a, b, dtype=np.float64) for a in arrays] for b in arrays])
