"""The oracle's kernels: sums of kernel values from the raw rows, in extended precision.

Each kernel value K comes with a size S, such that evaluating K plainly with a unit roundoff u is off by a few u × S:

    exp(-t), with t a distance            K (1 + t)
    1 / √(1 + t), with t as for RBF       K
    cosine                                |K| + Σ |x_k z_k| / (‖x‖ ‖z‖)
    f(p), with p = gamma x·z + coef0      |K| + |f'(p)| (gamma Σ |x_k z_k| + |coef0|)
    a sum, and a product                  Σ weight × S, and S₁ |K₂| + |K₁| S₂

With `scale`, a size also counts the rounding of each scaled entry, u (|x| + |centre|) / spread.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from scipy.spatial.distance import cdist

LONG = np.longdouble
_PAIRS_AT_ONCE = 30_000


def dense(X: Any) -> np.ndarray:
    return np.asarray(X.toarray() if sparse.issparse(X) else X, dtype=np.float64)


@dataclass(frozen=True)
class LaplacianFunction:
    """A user's kernel function, exp(-gamma ‖x - z‖₁)."""

    gamma: float

    def __call__(self, A: Any, B: Any) -> np.ndarray:
        return np.exp(-self.gamma * cdist(dense(A), dense(B), "cityblock"))


class Sized(NamedTuple):
    value: np.ndarray
    size: np.ndarray


class Gram:
    """The kernel that a fitted estimator's parameters define on these training rows. Those of weight 0 set no scale."""

    def __init__(self, model: Any, X: Any, weight: np.ndarray | None = None) -> None:
        self.model, rows = model, dense(X)
        self.vectors, width = rows[model.support_], rows.shape[1]
        self.centre, self.factor = np.zeros(width, LONG), np.ones(width, LONG)
        if model.scale not in (None, "auto"):
            rows = rows if weight is None else rows[weight > 0]
            low, high, long = rows.min(axis=0), rows.max(axis=0), rows.astype(LONG)
            self.centre = long.mean(axis=0) if model.scale == "standard" else (low.astype(LONG) + high) / 2
            spread = long.std(axis=0) if model.scale == "standard" else (high.astype(LONG) - low) / 2
            self.factor = np.divide(1, spread, out=np.zeros(width, LONG), where=high > low)
        self.gamma = model.gamma
        if model.gamma == "auto":
            self.gamma = 1 / width
        elif model.gamma == "scale":
            variance = self._scaled(rows).var()
            self.gamma = 1 / (width * variance) if variance > 0 else 1.0

    @property
    def is_exact(self) -> bool:
        """False if the kernel depends on statistics of the rows, which the model has only to float64's rounding."""
        return self.model.scale in (None, "auto") and (self.model.gamma != "scale" or self.model.kernel == "linear")

    def sums(self, X: Any, coefficients: np.ndarray) -> Sized:
        """[row, output]: Σ coefficient × K(row, support vector), and Σ |coefficient| × S."""
        rows, step = dense(X), max(_PAIRS_AT_ONCE // max(len(self.vectors), 1), 1)
        if rows.shape[1] > 100:  # sorting the columns into kinds would otherwise cost more than the sums
            step *= 30
        values, sizes = [], []
        for start in range(0, len(rows), step):
            value, size = self._kernel(self.model.kernel, rows[start : start + step])
            values.append(value @ coefficients.astype(LONG))
            sizes.append(size @ np.abs(coefficients))
        return Sized(np.concatenate(values), np.concatenate(sizes))

    def _kernel(self, kernel: Any, rows: np.ndarray) -> Sized:
        if isinstance(kernel, LaplacianFunction):
            return self._function(kernel, rows)
        name, settings = (kernel, self.model) if isinstance(kernel, str) else (kernel.name, kernel)
        if name == "precomputed":
            value = rows[:, self.model.support_]
            return Sized(value.astype(LONG), np.abs(value))
        if name == "sum":
            terms = list(zip(kernel.weights, (self._kernel(part, rows) for part in kernel.parts), strict=True))
            return Sized(sum(w * part.value for w, part in terms), sum(w * part.size for w, part in terms))
        if name == "product":
            a, b = (self._kernel(part, rows) for part in kernel.parts)
            return Sized(a.value * b.value, a.size * _magnitude(b.value) + _magnitude(a.value) * b.size)
        if name == "linear":
            return self._dot_products(rows, np.ones(rows.shape[1], LONG))
        if name == "cosine":
            return self._cosines(rows)
        own = self.gamma if settings is self.model or settings.gamma is None else settings.gamma
        gammas = np.broadcast_to(np.asarray(own, LONG), rows.shape[1])
        if name == "inverse multiquadric":
            value = 1 / np.sqrt(1 + self._distances(rows, gammas, "rbf"))
            ours, theirs = (self._scaling_size(block).sum(axis=1) for block in (rows, self.vectors))
            return Sized(value, _magnitude(value) * (1 + float(own) ** 0.5 * np.add.outer(ours, theirs)))
        if name in ("rbf", "laplacian", "chi2"):
            distance = np.minimum(self._distances(rows, gammas, name), 700)  # exp is slow where it underflows
            value = np.exp(-distance)
            return Sized(value, _magnitude(value) * (1 + _magnitude(distance)))
        inner, size = self._dot_products(rows, gammas)
        inner += settings.coef0
        if name == "sigmoid":
            value = np.tanh(inner)
            slope = 1 - _magnitude(value) ** 2
        else:
            lower = np.prod(np.broadcast_to(inner, (settings.degree - 1, *inner.shape)), axis=0)
            value, slope = lower * inner, settings.degree * _magnitude(lower)
        return Sized(value, _magnitude(value) + slope * (size + abs(settings.coef0)))

    def _function(self, kernel: LaplacianFunction, rows: np.ndarray) -> Sized:
        """The values that the function returns are the kernel, whatever it rounds."""
        value = kernel(self._scaled(rows), self._scaled(self.vectors))
        ours, theirs = (self._scaling_size(block).sum(axis=1) for block in (rows, self.vectors))
        return Sized(value.astype(LONG), value * (1 + kernel.gamma * np.add.outer(ours, theirs)))

    def _cosines(self, rows: np.ndarray) -> Sized:
        dots, size = self._dot_products(rows, np.ones(rows.shape[1], LONG))
        ours, theirs = (np.sqrt(np.square(self._scaled(block)).sum(axis=1)) for block in (rows, self.vectors))
        lengths = np.outer(np.where(ours, ours, 1), np.where(theirs, theirs, 1))
        return Sized(dots / lengths, _magnitude(dots / lengths) + _magnitude(size / lengths))

    def _distances(self, rows: np.ndarray, gammas: np.ndarray, name: str) -> np.ndarray:
        """On columns of 0 and 1 the three kernels' terms are the same."""
        counted = self._counted_columns(rows, gammas)
        a, b = rows[:, counted], self.vectors[:, counted]
        total = gammas[0] * (a.sum(axis=1)[:, None] + b.sum(axis=1) - 2 * a @ b.T).astype(LONG)
        for column in np.flatnonzero(~counted):
            x, z = rows[:, column, None].astype(LONG), self.vectors[:, column].astype(LONG)
            term = (x - z) * self.factor[column]
            term = np.abs(term) if name == "laplacian" else term * term
            if name == "chi2":
                term /= np.where(x + z, x + z, 1)
            total += gammas[column] * term
        return total

    def _dot_products(self, rows: np.ndarray, gammas: np.ndarray) -> Sized:
        counted = self._counted_columns(rows, gammas)
        counts = gammas[0] * (rows[:, counted] @ self.vectors[:, counted].T).astype(LONG)
        a, b = (self._scaled(block, ~counted) for block in (rows, self.vectors))
        a_size, b_size = (self._scaling_size(block, ~counted) for block in (rows, self.vectors))
        weights, b_magnitude = _magnitude(gammas[~counted]), _magnitude(b)
        size = _magnitude(a) * weights @ (b_magnitude + b_size).T + a_size * weights @ b_magnitude.T
        return Sized(counts + a * gammas[~counted] @ b.T, size + _magnitude(counts))

    def _counted_columns(self, rows: np.ndarray, gammas: np.ndarray) -> np.ndarray:
        """Unscaled columns of 0 and 1 with one gamma. Their sums are counts, which float64 makes exactly and fast."""
        ours, theirs = (((block == 0) | (block == 1)).all(axis=0) for block in (rows, self.vectors))
        return ours & theirs & (gammas == gammas[0]) & (self.model.scale in (None, "auto"))

    def _scaled(self, rows: np.ndarray, columns: Any = slice(None)) -> np.ndarray:
        return (rows[:, columns] - self.centre[columns]) * self.factor[columns]

    def _scaling_size(self, rows: np.ndarray, columns: Any = slice(None)) -> np.ndarray:
        factor = _magnitude(self.factor[columns]) * (self.model.scale not in (None, "auto"))
        return (np.abs(rows[:, columns]) + _magnitude(self.centre[columns])) * factor


def _magnitude(values: np.ndarray) -> np.ndarray:
    return np.abs(values.astype(np.float64))
