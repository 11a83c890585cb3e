"""The warm starts, by the name that `strategy` gives them.

A warm start is a generator. It improves the coefficients, keeps them feasible, and yields the state after each piece
of work, when it may be saved. A resumed run calls it again with that state, whose `done` says where to go on.
"""

from collections.abc import Callable, Iterator

from streamsvm.trainers.exact.context import Context
from streamsvm.trainers.exact.starts.hierarchical import hierarchical
from streamsvm.trainers.exact.starts.incremental import incremental
from streamsvm.trainers.exact.state import State

WARM_STARTS: dict[str, Callable[[Context, State], Iterator[State]]] = {
    "batch": lambda context, state: iter(()),  # the finish does it all
    "incremental": incremental,
    "hierarchical": hierarchical,
}
