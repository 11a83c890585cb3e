"""Choose a problem's next active set: the violators and free support vectors, then the rows nearest the margin."""

from functools import partial
from typing import NamedTuple

import numpy as np

from streamsvm.problems.strata import noise
from streamsvm.solver.dual import Dual, Iterate, KKTSummary, kkt_violations
from streamsvm.trainers.exact.solving import ActiveSet
from streamsvm.trainers.exact.state import DualState, Question

_SMALL_SET, _SET_SHARE = 2048, 1 / 8  # where memory allows, a set has so many rows, and that share of all rows
_CHEAP_SHARE = 1 / 4  # of the rows, under which solving a set is cheap beside a pass
_SAFE_DISTANCE = 0.3  # of the gap: a row that is so far from violating will hardly come to
_REDUCTION = 0.1  # any other set is solved until its gap is this share of what it was
_UNEVENNESS = 4  # a large part of the rows may offer so many times its share of a set
_SMALL_PART = 1 << 14  # and a part may always offer so many
_TIE = 1e-9  # the relative size of the noise that breaks ties


class _Offer(NamedTuple):
    candidates: np.ndarray  # [(violation, row, Kβ), candidate]
    threshold: float  # the largest violation that has been left out
    n_violators: int
    total: float  # of the violations


class Violators:
    """The rows with the largest KKT violations so far. A negative violation is a row's distance from violating."""

    def __init__(self, size: int, n_members: int, filled_to: float, turn: float | None = None) -> None:
        """Rows that do not violate are added to make a share of all rows, but only up to `filled_to`.

        With `turn`, the rows are instead the next in a fixed random order, after that share of them all.
        """
        self.size, self.n_members, self.turn = size, n_members, turn
        self.least = int(min(max(min(_SET_SHARE * n_members, filled_to), _SMALL_SET), size))
        self.n_violators, self.total, self.threshold = 0, 0.0, -np.inf
        self._pieces: list[np.ndarray] = []

    def question(self, summary: KKTSummary) -> Question:
        return partial(_offer, summary, self.least, self.size, self.n_members, self.turn)

    def take(self, offer: _Offer) -> None:
        self.n_violators, self.total = self.n_violators + offer.n_violators, self.total + offer.total
        self._pieces.append(offer.candidates)
        self.threshold = max(self.threshold, offer.threshold)
        if sum(piece.shape[1] for piece in self._pieces) > 1.5 * self.size:
            self._cut(self.size)

    def worst(self) -> np.ndarray:
        """[(violation, row, Kβ), row] for twice as many rows as violate, in the order of the rows."""
        best = self._cut(min(max(2 * self.n_violators, self.least), self.size))
        return best[:, np.argsort(best[1], kind="stable")]

    def _cut(self, size: int) -> np.ndarray:
        best, threshold = _largest(np.concatenate(self._pieces, axis=1), size)
        self._pieces, self.threshold = [best], max(self.threshold, threshold)
        return best


def active_set(state: DualState, violators: Violators, gap: float, goal: float, dtype: np.dtype) -> ActiveSet:
    """It is solved to the goal if it has all the violators, and is cheap or leaves out only safe rows."""
    _, rows, k_beta = violators.worst()
    is_cheap, is_safe = len(rows) < _CHEAP_SHARE * state.n_members, -violators.threshold > _SAFE_DISTANCE * gap
    is_enough = violators.threshold < 0 and (is_cheap or is_safe)
    tol = goal if is_enough else max(goal, _REDUCTION * gap)
    return ActiveSet(state, rows.astype(np.int64), tol, dtype=dtype, k_beta=k_beta)


def _offer(
    summary: KKTSummary,
    least: int,
    size: int,
    n_members: int,
    turn: float | None,
    rows: np.ndarray,
    dual: Dual,
    at: Iterate,
) -> _Offer:
    """The worst of these rows. At β = 0 all violate equally, and noise makes the choice a sample of all the data."""
    violations = kkt_violations(dual, at, summary.multipliers)
    n_violators, total = int(np.count_nonzero(violations >= 0)), float(np.maximum(violations, 0).sum())
    if turn is None:
        violations *= 1 + _TIE * (rows * 0.6180339887498949 % 1)
    else:
        violations = 1 - (noise(rows) - turn) % 1
    violations[summary.maximal_violators(dual, at)] = np.inf
    share = _UNEVENNESS * len(rows) / n_members
    most = min(max(2 * n_violators + share * least, _SMALL_SET), max(share * size, _SMALL_PART), size)
    return _Offer(*_largest(np.array([violations, rows, at.k_beta]), int(most)), n_violators, total)


def _largest(candidates: np.ndarray, size: int) -> tuple[np.ndarray, float]:
    """The candidates with the largest violations, in the order that they had, and the largest that is left out."""
    if candidates.shape[1] <= size:
        return candidates, -np.inf
    order = np.argpartition(-candidates[0], size)
    return candidates[:, np.sort(order[:size])], float(candidates[0, order[size]])
