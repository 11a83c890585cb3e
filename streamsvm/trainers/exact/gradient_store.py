"""Kβ for every row of every problem, kept between passes so that a pass costs only what has changed."""

from collections.abc import Callable, Collection, Iterator
from typing import Any, NamedTuple

import numpy as np

from streamsvm.execution.session import Session
from streamsvm.problems.coefficients import Coefficients
from streamsvm.problems.labels import Data, Labels
from streamsvm.rows.source import spans
from streamsvm.solver.dual import Dual, Iterate
from streamsvm.trainers.exact.dual_state import DualState

Question = Callable[[np.ndarray, Dual, Iterate], Any]  # of some of a problem's rows; it may have to travel to them


class Page(NamedTuple):
    """One problem's rows within one block of rows."""

    number: int  # of the problem
    block: Labels
    members: np.ndarray  # positions in the block
    offset: int  # in the store's column

    @property
    def labels(self) -> Labels:
        """Made when asked for, since a block has a page for each problem."""
        return self.block if len(self.members) == len(self.block.rows) else self.block.subset(self.members)

    @property
    def rows(self) -> np.ndarray:
        return self.block.rows[self.members]


class GradientStore:
    """The gradient is Kβ - target, so Kβ and its error bound are all that is stored, in memory or in a scratch file.

    They are those of the coefficients in `applied`. During an update, the rows before `next_row` also have the
    changes of the vectors before row `vector_stop`, in the problems before number `problem_stop`.
    """

    def __init__(self, session: Session, data: Data, duals: list[DualState]) -> None:
        self.data, self.duals = data, duals
        self.starts = np.cumsum([0, *(dual.n_members for dual in duals)])
        self.column = session.column("gradient", int(self.starts[-1]), (np.float64, (2,)))
        self.applied = [Coefficients.zero(1)] * len(duals)
        self.next_row, self.vector_stop, self.problem_stop = 0, 0, len(duals)

    def blocks(self, numbers: Collection[int], step: int) -> Iterator[tuple[slice, Iterator[Page]]]:
        """Each block's pages must all be taken before the next block is."""
        offsets = {number: int(self.starts[number]) for number in numbers}

        def pages(labels: Labels) -> Iterator[Page]:
            for number in numbers:
                if len(members := self.duals[number].problem.members(labels)):
                    yield Page(number, labels, members, offsets[number])
                    offsets[number] += len(members)

        for start, stop in spans(self.data.source.n_rows, step):
            yield slice(start, stop), pages(self.data.labels(slice(start, stop)))

    def read(self, page: Page) -> np.ndarray:
        """A copy of the page's [row, (Kβ, error bound)]."""
        return self.column.read(page.offset, page.offset + len(page.members)).copy()

    def iterate(self, page: Page) -> tuple[Dual, Iterate]:
        state = self.duals[page.number]
        return state.problem.dual(page.labels), Iterate(state.beta.at(page.rows), *self.read(page).T)
