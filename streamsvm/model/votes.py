"""The contests of a one-vs-one model, counted in compiled code since a row may have half a million."""

from typing import NamedTuple

import numpy as np

from streamsvm.compiling.jit import compiled


class Contests(NamedTuple):
    """Each is [row, class]. A contest's value is the pair's output, signed so that it is above 0 if the class wins."""

    votes: np.ndarray
    total: np.ndarray  # of the values
    least: np.ndarray

    @classmethod
    def of(cls, order: np.ndarray, outputs: np.ndarray) -> "Contests":
        """An output of 0 is a vote for the class that is later in `order`."""
        shape = len(outputs), len(order)
        found = cls(np.zeros(shape), np.zeros(shape), np.full(shape, np.inf))
        _count(np.require(outputs, np.float64, ["C", "W"]), np.argsort(order), *found)
        return found


@compiled(fastmath={"reassoc", "nsz", "nnan"})
def _count(outputs: np.ndarray, rank: np.ndarray, votes: np.ndarray, total: np.ndarray, least: np.ndarray) -> None:
    n_classes = len(rank)
    for row in range(len(outputs)):
        pair = 0
        for first in range(n_classes - 1):
            values, ranks = outputs[row, pair : pair + n_classes - first - 1], rank[first + 1 :]
            rival_votes, rival_total, rival_least = (
                votes[row, first + 1 :],
                total[row, first + 1 :],
                least[row, first + 1 :],
            )
            own_votes, own_total, own_least, own_rank = 0.0, 0.0, least[row, first], rank[first]
            for rival in range(len(values)):
                value = values[rival]
                wins = np.float64((value > 0) | ((value == 0) & (own_rank > ranks[rival])))
                own_votes, own_total, own_least = own_votes + wins, own_total + value, min(own_least, value)
                rival_votes[rival] += 1 - wins
                rival_total[rival] -= value
                rival_least[rival] = min(rival_least[rival], -value)
            votes[row, first] += own_votes
            total[row, first] += own_total
            least[row, first], pair = own_least, pair + len(values)
