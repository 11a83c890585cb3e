"""Small sets of rows that have the density of all the data.

The best gamma depends on how near a row's neighbours are. In a random sample they are far, so a sample picks gammas
that are much too small. A *neighbourhood* is instead the rows nearest to a random one, as the kernel measures distance.
"""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from streamsvm.execution.executor import SharedRows
from streamsvm.execution.memory_plan import SAMPLE_SHARE, reading_rows
from streamsvm.execution.session import Session
from streamsvm.kernels.base import Kernel
from streamsvm.kernels.threads import ThreadGroup
from streamsvm.passes.statistics import each_row_key, read_rows
from streamsvm.problems.coefficients import union
from streamsvm.problems.folds import timeline_of, workspace
from streamsvm.problems.labels import Data
from streamsvm.problems.strata import Strata, noise
from streamsvm.rows.block import Block
from streamsvm.rows.source import rows_within, spans
from streamsvm.storage.datasets.groups import Groups
from streamsvm.trainers.exact.starts.clustering import Metric

N_FOLDS = 5  # fold 0 is kept from the search, to judge its result
_SAMPLE_ROWS = 20_000
_STEP = 1024  # rows whose distances are computed at once
_SPARE = 1.5  # a radius is chosen to hold so many times the rows that are wanted
_TIE = 1e-11  # the relative size of the noise that orders equal rows


class Neighbourhoods:
    """`sample` is a block of random rows, among which the centres are drawn. Rows of weight 0 take no part."""

    def __init__(self, session: Session, data: Data, seed: int) -> None:
        self.session, self.data, self.seed, source = session, data, seed, data.source
        most = min(rows_within(source, SAMPLE_SHARE * session.budget), session.budget // 40_000, _SAMPLE_ROWS)
        if data.weight is None:
            self.n_rows = source.n_rows
            self.rows = np.sort(np.random.default_rng(seed).choice(self.n_rows, min(most, self.n_rows), replace=False))
        else:
            strata = Strata(data)
            self.n_rows, self.rows = int(strata.counts.sum()), strata.draw(most, 0 * strata.counts, seed)
        self.sample = read_rows(session, source, self.rows)
        self._folds = session.column("folds", source.n_rows, np.int8)
        for start, keys in each_row_key(session, source):
            self._folds.write(start, (N_FOLDS * noise(keys + np.uint64(seed))).astype(np.int8))
        if (ids := data.groups()) is None and data.times is not None:
            self._folds = timeline_of(session, data).periods(N_FOLDS)
        elif ids is not None and (groups := Groups.of(workspace(session), [ids])):
            groups.follow(self._folds)

    def folds(self, rows: np.ndarray) -> np.ndarray:
        """The folds of increasing rows. Equal rows share one, as do those of one id, or a narrow kernel would win."""
        return self._folds.take(rows)

    def all_rows(self) -> np.ndarray:
        return np.concatenate([rows for rows, _ in Strata(self.data).blocks()])

    def cut(self, kernel: Kernel, size: int, count: int, draw: int) -> list[np.ndarray]:
        """The increasing rows of up to `count` neighbourhoods, from one pass. The same `draw` has the same centres."""
        if self.n_rows <= size:
            return [self.all_rows()]
        metric, random = Metric.of(kernel, self.sample), np.random.default_rng([self.seed, draw])
        points = metric.points(self.sample)
        origin = np.median(points, axis=0)
        centres = points[random.permutation(len(points))[:count]] - origin
        rank = min(int(_SPARE * size * len(points) / self.n_rows) + 8, len(points) - 1)
        distances = _distances(points - origin, self.rows, centres)
        radii = np.partition(distances, rank, axis=0)[rank] if rank < len(points) - 1 else np.full(len(centres), np.inf)

        session, source = self.session, self.data.source
        blocks = spans(source.n_rows, min(reading_rows(session.budget, source, session.executor.n_threads), 1 << 15))
        calls = (
            (session.executor.rows(source, slice(*span)), span[0], metric, origin, centres, radii) for span in blocks
        )
        found = [np.zeros((3, 0))]
        for candidates in session.executor.map("neighbourhoods", _within, calls, session.executor.n_threads):
            if self.data.weight is not None:
                rows, places = np.unique(candidates[1].astype(np.int64), return_inverse=True)
                candidates = candidates[:, self.data.weight.take(rows)[places] > 0]
            found.append(candidates)
            if sum(part.shape[1] for part in found) > 3 * size * len(centres):
                found = [np.hstack(list(_nearest(found, size)))]
        return [np.sort(own[1]).astype(np.int64) for own in _nearest(found, size)]

    def reader(self, sets: list[np.ndarray]) -> Callable[[np.ndarray], Any]:
        """Read the sets' rows once. The result gives what stands, in a task's arguments, for any of those rows."""
        executor, rows = self.session.executor, union(sets)
        return SharedRows(executor, "neighbourhood-rows", rows, executor.rows(self.data.source, rows)).some


def _distances(points: np.ndarray, rows: np.ndarray, centres: np.ndarray) -> np.ndarray:
    """[row, centre] squared distances, as one matrix product."""
    own, theirs = np.einsum("ij,ij->i", points, points), np.einsum("ij,ij->i", centres, centres)
    own += _TIE * (np.median(theirs) or 1.0) * noise(rows)
    return np.column_stack([points, own, np.ones(len(own))]) @ np.vstack([-2 * centres.T, np.ones(len(theirs)), theirs])


def _within(
    threads: ThreadGroup,
    block: Block,
    first_row: int,
    metric: Metric,
    origin: np.ndarray,
    centres: np.ndarray,
    radii: np.ndarray,
) -> np.ndarray:
    """[(centre, row, squared distance), candidate] for the rows that are within a centre's squared radius."""
    found = []
    for start, stop in spans(block.shape[0], _STEP):
        threads.check()
        rows = np.arange(first_row + start, first_row + stop)
        distances = _distances(metric.points(block[start:stop]) - origin, rows, centres)
        places, owners = np.divmod(np.flatnonzero(distances <= radii), len(centres))
        found.append(np.array([owners, rows[places], distances[places, owners]]))
    return np.hstack(found)


def _nearest(found: list[np.ndarray], size: int) -> Iterator[np.ndarray]:
    """For each centre, its nearest candidates."""
    candidates = np.hstack(found)
    order = np.argsort(candidates[0].astype(np.int16), kind="stable")
    for own in np.split(order, np.flatnonzero(np.diff(candidates[0, order])) + 1):
        yield candidates[:, own[np.argsort(candidates[2, own], kind="stable")[:size]]]
