"""Groups of rows that must stay on one side of any split, such as those of one id.

One row of each group is its leader. Sides and folds are drawn for the leaders, and the other rows follow theirs.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from streamsvm.rows.source import spans
from streamsvm.storage.files.column import Column
from streamsvm.storage.keys import STEP, Workspace

ONE_GROUP = (
    "all rows have the same id or group, and such rows are never on both sides of a validation; "
    "leave out id= (--id) or group= (--group)"
)


@dataclass(frozen=True)
class Groups:
    leaders: Column  # for each row, its leader's position

    @classmethod
    def of(cls, work: Workspace, keys: list[Column], ranks: Iterable[np.ndarray] = ()) -> "Groups | None":
        """Rows that share a key in any of the columns are one group. None if every row is alone.

        `ranks` has blocks of a small number for each row, and the first row of the least rank leads. Ranked by the
        sizes of their classes, groups that have a rare class are shared out evenly.
        """
        n_rows = len(keys[0])
        order = work.collected(ranks, n_rows, np.int64)
        for start, stop in spans(n_rows, STEP):
            order.write(start, order.read(start, stop) * n_rows + np.arange(start, stop))
        changes = [work.lower_to_least(one, order) for one in keys]
        if not any(changes):
            return None
        while True:
            groups = cls(work.mapped(lambda ranked: ranked % n_rows, order))
            if not any(changes[1:]):  # a later column may have linked groups of an earlier one
                return groups
            groups.follow(order)  # which halves the length of a chain of groups
            changes = [True, *(work.lower_to_least(one, order) for one in keys)]

    def is_leader(self, start: int, stop: int) -> np.ndarray:
        return self.leaders.read(start, stop) == np.arange(start, stop)

    def follow(self, values: Column) -> None:
        """Give every row its leader's value."""
        for start, stop in spans(len(values), STEP):
            leaders, places = np.unique(self.leaders.read(start, stop), return_inverse=True)
            values.write(start, values.take(leaders)[places])


def rarity_ranks(blocks: Iterable[np.ndarray], counts: dict) -> Iterator[np.ndarray]:
    """For blocks of labels, the rank of each row's class, from the rarest."""
    names = sorted(counts)
    ranks = np.argsort(np.argsort([counts[name] for name in names], kind="stable"))
    return (ranks[np.searchsorted(names, labels)] for labels in blocks)
