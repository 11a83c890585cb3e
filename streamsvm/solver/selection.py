"""The scan for KKT violations, and the selection of a working set from the worst violators (Joachims, 1999).

A violation is measured from the present estimate of the multiplier: it is -∇f - multiplier for a variable in I_up,
and the negative of that for one in I_low (see `dual.py`). There are two index sets for each equality constraint c:
number 2c is its I_up, and number 2c + 1 its I_low. The dual and β are flat here, with one entry for each variable.
"""

from typing import NamedTuple

import numpy as np

from streamsvm.compiling.jit import compiled, subroutine
from streamsvm.kernels.cpu.simd import item
from streamsvm.kernels.operator import Subset
from streamsvm.kernels.threads import ThreadGroup
from streamsvm.solver.dual import Dual, Iterate

_REACH = 12  # in spatial order, neighbours are sought among this many working sets' worth of rows
_LEAST_VIOLATION = 0.3  # a violator gets a set of its own if its violation is over this share of the largest


class ViolationScan(NamedTuple):
    """The KKT violations of all rows of a subproblem."""

    violations: np.ndarray  # for each row
    worst: np.ndarray  # for each index set, the variable with the largest violation; -1 if the set is empty
    worst_violations: np.ndarray  # for each index set, that violation
    n_violators: int  # the variables that violate or are free
    n_free: int

    @classmethod
    def of(cls, dual: Dual, at: Iterate, multipliers: np.ndarray) -> "ViolationScan":
        found = np.empty(len(at.k_beta)), np.full(2 * dual.n_constraints, -1), np.full(2 * dual.n_constraints, -np.inf)
        return cls(*found, *_scan(dual, at, multipliers, *found))

    @property
    def maximal_violators(self) -> np.ndarray:
        """The variables of each constraint's maximal violating pair."""
        return self.worst[self.worst >= 0]

    @property
    def gap(self) -> float:
        violations = self.worst_violations.tolist()
        return max(map(sum, zip(violations[0::2], violations[1::2], strict=True)))


def worst_violators(
    dual: Dual, at: Iterate, multipliers: np.ndarray, kept: np.ndarray, size: int, seed: int
) -> np.ndarray:
    """Up to `size` variables other than `kept`, equally many from each index set. A free one may come twice.

    The worst violators tend to lie together, where the model is off, and a working set of them alone
    overshoots. So each violation is multiplied by a heavy-tailed pseudo-random number.
    """
    shape = 2 * dual.n_constraints, max(size // (2 * dual.n_constraints), 1)
    keys, heaps, is_kept = np.full(shape, -np.inf), np.full(shape, -1), np.zeros(len(at.beta), bool)
    is_kept[kept] = True
    _fill_heaps(dual, at, multipliers, is_kept, keys, heaps, seed)
    return heaps[heaps >= 0]


@subroutine
def _violations(dual: Dual, at: Iterate, multipliers: np.ndarray, row: int, variable: int) -> tuple[int, float, float]:
    """The number of the variable's I_up, and its violations in I_up and in I_low; -∞ for a set that it is not in."""
    constraint = int((dual.n_constraints == 2) & (dual.upper[variable] <= 0))
    residual = dual.target[variable] - at.k_beta[row] - item(multipliers, constraint)
    up = residual if at.beta[variable] < dual.upper[variable] else -np.inf
    low = -residual if at.beta[variable] > dual.lower[variable] else -np.inf
    return 2 * constraint, up, low


@compiled
def _scan(
    dual: Dual,
    at: Iterate,
    multipliers: np.ndarray,
    violations: np.ndarray,
    worst: np.ndarray,
    worst_violations: np.ndarray,
) -> tuple[int, int]:
    variables_per_row, n_violators, n_free = len(at.beta) // max(len(at.k_beta), 1), 0, 0
    for row in range(len(violations)):
        row_violation = -np.inf
        for variable in range(row * variables_per_row, (row + 1) * variables_per_row):
            up_set, up, low = _violations(dual, at, multipliers, row, np.uint64(variable))
            if up > worst_violations[up_set]:
                worst_violations[up_set], worst[up_set] = up, variable
            if low > worst_violations[up_set + 1]:
                worst_violations[up_set + 1], worst[up_set + 1] = low, variable
            row_violation = max(row_violation, max(up, low))
            n_violators += max(up, low) >= 0
            n_free += min(up, low) > -np.inf
        violations[row] = row_violation
    return n_violators, n_free


@subroutine
def _replace_least(keys: np.ndarray, heaps: np.ndarray, key: float, variable: int) -> None:
    """Replace the least entry of a binary min-heap, and sift the new one low."""
    node = 0
    while 2 * node + 1 < len(keys):
        child = 2 * node + 1
        child += child + 1 < len(keys) and keys[child + 1] < keys[child]
        if keys[child] >= key:
            break
        keys[node], heaps[node] = keys[child], heaps[child]
        node = child
    keys[node], heaps[node] = key, variable


@compiled
def _fill_heaps(
    dual: Dual,
    at: Iterate,
    multipliers: np.ndarray,
    is_kept: np.ndarray,
    keys: np.ndarray,
    heaps: np.ndarray,
    seed: int,
) -> None:
    """Keep, in a heap for each index set, the variables whose randomly boosted violations are largest."""
    variables_per_row, random_state = len(at.beta) // len(at.k_beta), np.uint64(seed)
    for row in range(len(at.k_beta)):
        for variable in range(row * variables_per_row, (row + 1) * variables_per_row):
            up_set, up, low = _violations(dual, at, multipliers, row, np.uint64(variable))
            random_state = random_state * np.uint64(6364136223846793005) + np.uint64(1442695040888963407)
            boost = np.sqrt(2.0**24 / (1 + np.int64(random_state >> np.uint64(40))))
            for index_set, violation in ((up_set, up), (up_set + 1, low)):
                key = max(violation, violation * boost)
                if key > keys[index_set, 0] and not is_kept[variable]:
                    _replace_least(keys[index_set], heaps[index_set], key, variable)


def neighbourhoods(
    rows: Subset, violations: np.ndarray, size: int, most: int, threads: ThreadGroup
) -> list[np.ndarray]:
    """Up to `most` sets of `size` positions in `rows`, each around the worst violator that is in no set yet.

    A narrow kernel couples a row to its neighbours alone. Violators from all over would make a nearly diagonal Gram
    matrix, and their neighbours would undo its solution. A violator that is solved with its neighbours stays solved.

    For more than one set, the rows must be in spatial order. A fifth of each set is violators from elsewhere, since the
    equality constraint lets the neighbourhood's Σβ change only if theirs does too.
    """
    if len(violations) <= size:
        return [np.arange(len(violations))]
    n_close = int(0.8 * size)
    reach = _REACH * size if most > 1 else len(violations)
    n_ranked = min(most * size, len(violations) - 1)
    worst = np.argpartition(-violations, n_ranked)[:n_ranked]
    worst = worst[np.argsort(-violations[worst])]
    found: list[np.ndarray] = []
    covered, threshold = np.zeros(len(violations), bool), _LEAST_VIOLATION * violations[worst[0]]
    while len(found) < most and len(worst) and (not found or violations[worst[0]] > threshold):
        start = max(min(worst[0] - reach // 2, len(violations) - reach), 0)
        around = Subset(rows.operator, rows.index[start : start + reach])
        closeness = rows.operator.closeness(rows.index[worst[:1]], around, threads)
        close = start + np.argpartition(-closeness, n_close)[:n_close]
        covered[close] = True
        others = worst[~covered[worst]]
        found.append(np.concatenate([close, others[: size - n_close]]))
        worst = others[1:] if len(others) and others[0] == worst[0] else others
    return found
