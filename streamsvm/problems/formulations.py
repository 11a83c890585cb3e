"""Each kind of SVM, as the target and the bounds of the dual in `solver/dual.py`. A new kind needs nothing else.

The five formulations, and the scaling of the ν problems, are those of Chang and Lin, "LIBSVM: a library for support
vector machines" (2011).
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Self

import numpy as np

from streamsvm.problems.labels import Labels
from streamsvm.solver.dual import Dual
from streamsvm.solver.linear.intervals import Intervals

FEW_PROBLEMS = 45  # the pairs of ten classes; up to this many, a small cost for each problem does not matter


@dataclass(frozen=True, slots=True)
class Split:
    """Which rows are positive: one class against another, against the rest, or a column of indicators."""

    positive: int
    negative: int | None = None
    weights: tuple[float, ...] | None = None  # per class; for indicators, (without, with)
    unit: float = 1.0  # what the weights are divided by, so that all pairs can share them
    is_by_side: bool = False  # whether the weights are (the rest's, the positive class's) instead

    def signed_weights(self, labels: Labels) -> np.ndarray:
        """Each row's weight times its class's, negated for the negative rows."""
        y = labels.y
        is_positive, weight = y[:, self.positive] != 0 if y.ndim == 2 else y == self.positive, labels.weight
        if self.weights is not None:
            weight = weight * (np.array(self.weights) / self.unit).take(
                is_positive if y.ndim == 2 or self.is_by_side else y
            )
        return np.where(is_positive, weight, -weight)[:, None]


def lightest(weights: tuple[float, ...]) -> float:
    """The unit of ν-SVC's class weights. Only their ratios matter, and with this `tol` means what it does without."""
    return min(filter(None, weights), default=1.0)


@dataclass(frozen=True)
class Problem(ABC):
    """One dual problem. Its members are the rows that take part in it. `only` restricts them, as for a fold."""

    n_constraints: ClassVar[int] = 1
    variables_per_row: ClassVar[int] = 1
    only: Callable[[Labels], np.ndarray] | None = field(default=None, kw_only=True)
    origin: float = field(default=0.0, kw_only=True)  # subtracted from the targets, and added to the intercept

    @abstractmethod
    def dual(self, labels: Labels) -> Dual:
        """The target and the bounds for these rows, which must be members."""

    def members(self, labels: Labels) -> np.ndarray:
        """The positions of the problem's members among these rows."""
        mask = self._includes(labels) & (labels.weight > 0)
        return np.flatnonzero(mask if self.only is None else mask & self.only(labels))

    @property
    def cost(self) -> float:
        """The factor on the bounds: C, in a problem that has one."""
        return vars(self).get("C", 1.0)

    def intervals(self, labels: Labels) -> Intervals:
        """Where each row's output has no loss, and the row's weight in the loss. Only a supervised problem has them."""
        raise NotImplementedError

    @property
    def starts_at_zero(self) -> bool:
        """Whether β = 0 is feasible, as it is but in the ν problems."""
        return type(self).totals is Problem.totals

    def totals(self, bound_sums: np.ndarray) -> np.ndarray:
        """Σ|β| at the start, over the positive and over the negative variables, from the sums of their bounds."""
        return np.zeros(2)

    def scale(self, multipliers: np.ndarray) -> Any:
        """The factor that turns β into the model's coefficients, and the multipliers' mean into its intercept.

        Here and below, [constraint, problem] multipliers give an answer for each of several problems like this one.
        """
        return 1.0

    def intercept(self, multipliers: np.ndarray) -> Any:
        mean = sum(multipliers) / len(multipliers)  # NumPy's mean is slow on so few numbers
        return self.scale(multipliers) * mean + self.origin

    def tolerance(self, tol: float, totals: np.ndarray) -> float:
        """The gap to solve to, for the starting `totals` of β. It is never more than `tol`."""
        return tol

    def lacks_margin(self, multipliers: np.ndarray, tol: float) -> Any:
        """Whether the margin is so small that a gap of `tol` could change the sign of any decision value."""
        return False

    def sized(self, bound_sums: np.ndarray) -> Self:
        """This problem, adjusted to the sums of its members' bounds."""
        return self

    def lenient(self) -> Self:
        """A version of this problem that is feasible on any subset of the rows, such as a fold or a sample."""
        return self

    def _includes(self, labels: Labels) -> np.ndarray | bool:
        return True


@dataclass(frozen=True)
class Separation(Problem):
    """A problem of two classes."""

    split: Split

    @property
    def has_units(self) -> bool:
        """Whether `between` gives each pair of classes its own unit."""
        return False

    def between(self, positive: int, negative: int) -> Self:
        """The same problem for this pair of classes."""
        return replace(self, split=Split(positive, negative, self.split.weights))

    def intervals(self, labels: Labels) -> Intervals:
        return Intervals.margins(self.split.signed_weights(labels)[:, 0] * self._includes(labels))

    def _includes(self, labels: Labels) -> np.ndarray | bool:
        split, y = self.split, labels.y
        included = True if split.negative is None else (y == split.positive) | (y == split.negative)
        if split.weights is None or all(split.weights):
            return included
        return included & (split.signed_weights(labels)[:, 0] != 0)


@dataclass(frozen=True)
class Classification(Separation):
    """C-SVC (Cortes and Vapnik, 1995)."""

    C: float

    def dual(self, labels: Labels) -> Dual:
        bound = self.C * self.split.signed_weights(labels)
        return Dual(np.sign(bound), np.minimum(bound, 0), np.maximum(bound, 0))


@dataclass(frozen=True)
class NuClassification(Separation):
    """ν-SVC (Schölkopf, Smola, Williamson and Bartlett, 2000).

    Its optima are those of C-SVC, with C falling as ν rises, until every row of the lighter class is on its bound.
    A larger ν is infeasible, and is refused unless `capped` is set. The model then does what C-SVC does as C falls
    further, like 1 / ν: β stays, and the decision function f becomes (1 - |shift|) f + shift, where `shift` has the
    sign of the heavier class.
    """

    n_constraints = 2
    nu: float
    capped: bool = False
    shift: float = 0.0

    @property
    def has_units(self) -> bool:
        return self.split.weights is not None

    def between(self, positive: int, negative: int) -> Self:
        weights = self.split.weights
        unit = 1.0 if weights is None else lightest((weights[positive], weights[negative]))
        return replace(self, split=Split(positive, negative, weights, unit))

    def sized(self, bound_sums: np.ndarray) -> Self:
        light, heavy = sorted(bound_sums.tolist())
        feasible_share = min(2 * light / (self.nu * (light + heavy)), 1.0) if heavy else 1.0
        shift = float(np.sign(bound_sums[0] - bound_sums[1]) * (1 - feasible_share))
        return self if shift == self.shift else replace(self, shift=shift)

    def intercept(self, multipliers: np.ndarray) -> Any:
        return super().intercept(multipliers) + self.shift

    def lenient(self) -> Self:
        return replace(self, capped=True)

    def dual(self, labels: Labels) -> Dual:
        bound = self.split.signed_weights(labels)
        return Dual(np.zeros_like(bound), np.minimum(bound, 0), np.maximum(bound, 0), 2)

    def totals(self, bound_sums: np.ndarray) -> np.ndarray:
        light, heavy = sorted(bound_sums.tolist())
        if self.nu * (light + heavy) / 2 > light and not self.capped:
            raise ValueError(
                f"specified nu is infeasible: nu={self.nu:g}, but these classes' sizes allow "
                f"at most {2 * light / (light + heavy):.4g}"
            )
        return np.full(2, min(self.nu * (light + heavy) / 2, light))

    def scale(self, multipliers: np.ndarray) -> Any:
        margin = (multipliers[1] - multipliers[0]) / 2
        kept = 1 - abs(self.shift)
        return kept / np.where(margin > 0, margin, kept) if kept > 0 else 1.0

    def lacks_margin(self, multipliers: np.ndarray, tol: float) -> Any:
        return False if self.shift else multipliers[1] - multipliers[0] < tol


@dataclass(frozen=True)
class Regression(Problem):
    """ε-SVR (Vapnik, 1995). A row's two variables are α and -α*."""

    variables_per_row = 2
    C: float
    epsilon: float = 0.0

    def dual(self, labels: Labels) -> Dual:
        bound = self.C * labels.weight[:, None]
        target = (labels.y[:, None] - self.origin) + [-self.epsilon, self.epsilon]
        return Dual(target, bound * [0, -1], bound * [1, 0], self.n_constraints)

    def intervals(self, labels: Labels) -> Intervals:
        return Intervals.tube(labels.y, self.epsilon, labels.weight)


@dataclass(frozen=True)
class NuRegression(Regression):
    """ν-SVR (Schölkopf, Smola, Williamson and Bartlett, 2000)."""

    n_constraints = 2
    nu: float = 0.5

    def totals(self, bound_sums: np.ndarray) -> np.ndarray:
        return self.nu * bound_sums / 2


@dataclass(frozen=True)
class Novelty(Problem):
    """The one-class SVM (Schölkopf, Platt, Shawe-Taylor, Smola and Williamson, 2001)."""

    nu: float

    def dual(self, labels: Labels) -> Dual:
        zeros = np.zeros((len(labels.rows), 1))
        return Dual(zeros, zeros, labels.weight[:, None].astype(np.float64))

    def totals(self, bound_sums: np.ndarray) -> np.ndarray:
        return self.nu * bound_sums

    def tolerance(self, tol: float, totals: np.ndarray) -> float:
        """Decision values shrink with Σβ. Where that is under 1, the gap must shrink with it."""
        return tol * min(float(totals[0]), 1.0)
