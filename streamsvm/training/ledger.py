"""The fit of every row of every problem, kept between passes so that a pass costs only what has changed."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from streamsvm.rows.source import spans
from streamsvm.solver.dual import Dual, Iterate
from streamsvm.training.data import Data, Labels
from streamsvm.training.session import Session
from streamsvm.training.track import Coefficients, Track


class Page(NamedTuple):
    """One problem's members within one block of rows."""

    number: int  # of the track
    labels: Labels
    offset: int  # in the column


class Ledger:
    """The fit is that of the coefficients in `seen`.

    During a scan, the rows before `cursor` have also seen the changes of the vectors before row `upto`.
    """

    def __init__(self, session: Session, data: Data, tracks: list[Track]) -> None:
        self.data, self.tracks = data, tracks
        self.starts = np.cumsum([0, *(track.n_members for track in tracks)])
        self.column = session.column("fit", int(self.starts[-1]), (np.float64, (2,)))  # fit, error
        self.seen = [Coefficients.zero(1) for _ in tracks]
        self.cursor = self.upto = 0

    def blocks(self, numbers: Sequence[int], step: int) -> Iterator[tuple[slice, list[Page]]]:
        offsets = {number: int(self.starts[number]) for number in numbers}
        for start, stop in spans(self.data.source.n_rows, step):
            labels, pages = self.data.labels(slice(start, stop)), []
            for number in numbers:
                members = self.tracks[number].problem.members(labels)
                if len(members):
                    own = labels if len(members) == stop - start else labels.subset(members)
                    pages.append(Page(number, own, offsets[number]))
                    offsets[number] += len(members)
            yield slice(start, stop), pages

    def entries(self, page: Page) -> np.ndarray:
        """A copy of the page's [row, (fit, error)]."""
        return self.column.read(page.offset, page.offset + len(page.labels.rows)).copy()

    def state(self, page: Page) -> tuple[Dual, Iterate]:
        track, entries = self.tracks[page.number], self.entries(page)
        return track.problem.dual(page.labels), Iterate(track.beta.at(page.labels.rows), *entries.T)
