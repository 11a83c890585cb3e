"""Which variables the inner solver works on next."""

from typing import NamedTuple

import numpy as np

from streamsvm.jit import compiled, subroutine
from streamsvm.solver.dual import Dual, Iterate


class Ranking(NamedTuple):
    """One line per sum and direction: [2 × sum] for rising, [2 × sum + 1] for falling."""

    keys: np.ndarray  # a min-heap per line
    held: np.ndarray  # the variables under those keys; -1 for none
    steepest: np.ndarray  # the variable that violates the most
    excess: np.ndarray  # and how far its slope is past the level

    @classmethod
    def empty(cls, n_sums: int, size: int) -> "Ranking":
        lines, places = 2 * n_sums, max(size // (2 * n_sums) - 1, 1)
        keys, excess = np.full((lines, places), -np.inf), np.full(lines, -np.inf)
        return cls(keys, np.full((lines, places), -1), np.full(lines, -1), excess)


@subroutine
def _offer(ranking: Ranking, line: int, variable: int, excess: float, boost: float) -> None:
    keys, held = ranking.keys[line], ranking.held[line]
    key = excess * boost if excess > 0 else excess
    if key <= keys[0]:
        return
    at = 0
    while 2 * at + 1 < len(keys):
        child = 2 * at + 1
        child += child + 1 < len(keys) and keys[child + 1] < keys[child]
        if keys[child] >= key:
            break
        keys[at], held[at] = keys[child], held[child]
        at = child
    keys[at], held[at] = key, variable


@compiled(_nrt=False)
def rank(
    dual: Dual, at: Iterate, active: np.ndarray, levels: np.ndarray, kept: np.ndarray, ranking: Ranking, seed: int
) -> tuple[int, int]:
    """Fill the ranking from the active rows, passing over `kept` variables. Counts the eager and the free.

    A variable is eager if it violates or is free. The worst violators tend to lie together, where the model is
    off, and a working set of them alone overshoots. So each violation is multiplied by a heavy-tailed
    pseudo-random number. The dual and β are flat.
    """
    sides, eager, free, state = len(at.beta) // len(at.fit), 0, 0, np.uint64(seed)
    for row in active:
        for variable in range(row * sides, (row + 1) * sides):
            line = 2 if dual.n_sums == 2 and dual.upper[variable] <= 0 else 0
            excess = dual.target[variable] - at.fit[row] - levels[line // 2]
            up = excess if at.beta[variable] < dual.upper[variable] else -np.inf
            down = -excess if at.beta[variable] > dual.lower[variable] else -np.inf
            if up > ranking.excess[line]:
                ranking.excess[line], ranking.steepest[line] = up, variable
            if down > ranking.excess[line + 1]:
                ranking.excess[line + 1], ranking.steepest[line + 1] = down, variable
            boost = 1.0
            if max(up, down) >= 0:
                eager += 1
                free += min(up, down) > -np.inf
                state = state * np.uint64(6364136223846793005) + np.uint64(1442695040888963407)
                boost = np.sqrt(2.0**24 / (1 + np.int64(state >> np.uint64(40))))
            if max(up, up * boost) > ranking.keys[line, 0] and not kept[variable]:
                _offer(ranking, line, variable, up, boost)
            if max(down, down * boost) > ranking.keys[line + 1, 0] and not kept[variable]:
                _offer(ranking, line + 1, variable, down, boost)
    return eager, free
