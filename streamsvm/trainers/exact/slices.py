"""Solves that run in slices of time, so that the driver never knows much less than a worker does."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from streamsvm.kernels.operator import FLOAT32
from streamsvm.kernels.threads import Stopped
from streamsvm.trainers.exact.dual_state import DualState
from streamsvm.trainers.exact.tasks import Outcome, Scope


class ActiveSet(NamedTuple):
    """Rows of one problem to solve together, while all other coefficients stay as they are."""

    state: DualState
    rows: np.ndarray
    tol: float
    scope: Scope = "part"
    dtype: np.dtype = FLOAT32
    k_beta: np.ndarray | None = None  # NaN, or None for all, where it is to come from the set's own β
    error: np.ndarray | None = None
    fixed_k_beta: np.ndarray | None = None  # what the vectors outside the set add to Kβ, if `k_beta` leaves that out
    n_blocks: int = 1  # if the set is one of several blocks that are solved side by side
    may_wait: bool = False  # whether its solution need not be in the state's β until that is settled


Solved = tuple[ActiveSet, Outcome]


@dataclass
class _Group:
    """The active sets of one task, and the latest outcome of each, with the steps of all its slices."""

    sets: Sequence[ActiveSet]
    outcomes: dict[int, Outcome] = field(default_factory=dict)

    def unfinished(self) -> dict[int, ActiveSet]:
        """Each set, as its last slice left it."""
        left = {}
        for number, active in enumerate(self.sets):
            if (last := self.outcomes.get(number)) is None:
                left[number] = active
            elif not last.finished:
                left[number] = active._replace(k_beta=last.at.k_beta, error=last.at.error)
        return left

    def take(self, outcomes: Sequence[Outcome], commit: Callable[[ActiveSet, Outcome], None]) -> None:
        for number, outcome in zip(self.unfinished(), outcomes, strict=True):
            commit(self.sets[number], outcome)
            earlier = self.outcomes[number].steps if number in self.outcomes else 0
            self.outcomes[number] = outcome._replace(steps=earlier + outcome.steps)


def in_slices(
    groups: Iterable[Sequence[ActiveSet]],
    solve: Callable[[Iterator[list[ActiveSet]]], Iterator[Sequence[Outcome]]],
    commit: Callable[[ActiveSet, Outcome], None],
) -> Iterator[list[Solved]]:
    """Each group's final outcomes, in order. A group that paused is sent to `solve` again, ahead of new ones.

    Once a solve was stopped, nothing more is sent, and what the running ones return is still committed.
    """
    fresh, stopped = iter(groups), False
    begun: deque[_Group] = deque()
    sent: deque[_Group] = deque()
    paused: deque[_Group] = deque()

    def work() -> Iterator[list[ActiveSet]]:
        while not stopped:
            if paused:
                sent.append(paused.popleft())
            elif (sets := next(fresh, None)) is not None:
                begun.append(_Group(sets))
                sent.append(begun[-1])
            else:
                return
            yield list(sent[-1].unfinished().values())

    while True:
        for outcomes in solve(work()):
            sent[0].take(outcomes, commit)
            if (group := sent.popleft()).unfinished():
                paused.append(group)
            stopped = stopped or any(not (one.finished or one.paused) for one in outcomes)
            while begun and not begun[0].unfinished():
                group = begun.popleft()
                yield list(zip(group.sets, group.outcomes.values(), strict=True))
        if stopped:
            raise Stopped
        if not paused:
            return
