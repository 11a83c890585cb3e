"""Working sets for a narrow kernel.

Such a kernel couples a row to its neighbours alone. Violators from all over would make a nearly diagonal Gram
matrix, whose solution the neighbours undo; a violator together with its neighbours can be settled for good.
"""

import numpy as np

from streamsvm.kernels.points import Subset
from streamsvm.kernels.team import Team

P = dict(share=0.8, reach=6, floor=0.3)


def patches(rows: Subset, wish: np.ndarray, size: int, most: int, team: Team) -> list[np.ndarray]:
    """Up to `most` sets of `size` positions among rows in spatial order, each around a violator not yet covered.

    A fifth of each set is violators from elsewhere, through which it can trade Σβ with the other rows.
    """
    if len(wish) <= size:
        return [np.arange(len(wish))]
    n_close = int(P["share"] * size)
    n_ranked = min(most * size, len(wish) - 1)
    worst = np.argpartition(-wish, n_ranked)[:n_ranked]
    worst, found = worst[np.argsort(-wish[worst])], []
    covered, bar = np.zeros(len(wish), bool), P["floor"] * wish[worst[0]]
    while len(found) < most and len(worst) and (not found or wish[worst[0]] > bar):
        start = max(min(worst[0] - P["reach"] * size, len(wish) - 2 * P["reach"] * size), 0)
        around = Subset(rows.points, rows.index[start : start + 2 * P["reach"] * size])
        closeness = rows.points.gram(rows.index[worst[:1]], around, team)[0]
        close = start + np.argpartition(-closeness, n_close)[:n_close]
        covered[close] = True
        others = worst[~covered[worst]]
        found.append(np.concatenate([close, others[: size - n_close]]))
        worst = others[1:] if len(others) and others[0] == worst[0] else others
    return found
