"""Stratified folds, assigned in one pass over the labels.

The rows of each stratum are shuffled, and go to the folds in turn. There are two ways to shuffle because a search
file and a checkpoint each hold results on the folds that their seed gave, so neither way may change.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import accumulate
from typing import Any

import numpy as np

from streamsvm.execution.session import Session
from streamsvm.problems.labels import Data
from streamsvm.problems.strata import Strata
from streamsvm.rows.classes import class_counts
from streamsvm.storage.datasets.groups import Groups, rarity_ranks
from streamsvm.storage.datasets.timeline import Timeline
from streamsvm.storage.files.column import Column
from streamsvm.storage.keys import Workspace

Blocks = Iterator[tuple[np.ndarray, np.ndarray]]  # of increasing rows, and their strata
Shuffle = Callable[[np.random.Generator, np.ndarray], list[np.ndarray]]  # gives each stratum's rows in random order


def assign_folds(
    blocks: Iterable[np.ndarray], n_folds: int, counts: Mapping[Any, int], shuffle: Shuffle, seed: int
) -> Iterator[np.ndarray]:
    """For each block of the rows' strata, the rows' folds.

    `counts` has the sizes of the strata. Each starts at the fold where the one before it ends, which keeps the
    folds' sizes within one row of each other. A stratum that is not in `counts` starts at fold 0.
    """
    random = np.random.default_rng(seed)
    next_fold = Counter(dict(zip(counts, accumulate(counts.values(), initial=0), strict=False)))
    for strata in blocks:
        folds = np.empty(len(strata), np.min_scalar_type(n_folds))
        for rows in shuffle(random, strata):
            folds[rows] = (next_fold[stratum := strata.item(rows[0])] + np.arange(len(rows))) % n_folds
            next_fold[stratum] += len(rows)
        yield folds


def assign_groups(
    groups: Groups, blocks: Callable[[], Blocks], n_folds: int, shuffle: Shuffle, seed: int, folds: Column
) -> None:
    """Write each row's fold into `folds`, with the groups shared out as `assign_folds` shares out rows."""

    def leaders() -> Blocks:
        for rows, strata in blocks():
            is_leader = groups.leaders.take(rows) == rows
            if is_leader.any():
                yield rows[is_leader], strata[is_leader]

    counts = class_counts(strata for _, strata in leaders()) or Counter()
    assigned = assign_folds((strata for _, strata in leaders()), n_folds, counts, shuffle, seed)
    _write(folds, (rows for rows, _ in leaders()), assigned)
    groups.follow(folds)


def calibration_folds(session: Session, data: Data, n_folds: int, seed: int) -> Column:
    """Each row's fold. Rows of weight 0 take no part in training, and their folds mean nothing."""
    strata, folds = Strata(data), session.column("folds", data.source.n_rows, np.int8)
    counts, work = dict(enumerate(strata.counts.tolist())), workspace(session)
    if (keys := data.groups()) is not None:
        if data.weight is not None:
            keys = work.mapped(lambda key, weight: key * (weight > 0), keys, data.weight)
        everyone = (strata.of(labels).clip(max=len(counts) - 1) for labels in data.label_blocks())
        if groups := Groups.of(work, [keys], rarity_ranks(everyone, counts)):
            assign_groups(groups, strata.blocks, n_folds, sorted_by_random_keys, seed, folds)
            return folds
    assigned = assign_folds((own for _, own in strata.blocks()), n_folds, counts, sorted_by_random_keys, seed)
    _write(folds, (rows for rows, _ in strata.blocks()), assigned)
    return folds


def timeline_of(session: Session, data: Data) -> Timeline:
    assert data.times is not None
    return Timeline(workspace(session), data.times, data.source.n_rows, data.groups(), data.weight)


def workspace(session: Session) -> Workspace:
    return Workspace(session.budget, session.resources.scratch)


def _write(folds: Column, blocks: Iterable[np.ndarray], assigned: Iterable[np.ndarray]) -> None:
    for rows, numbers in zip(blocks, assigned, strict=True):
        if len(rows):
            block = np.zeros(rows[-1] - rows[0] + 1, folds.dtype)
            block[rows - rows[0]] = numbers
            folds.write(int(rows[0]), block)


def permuted(random: np.random.Generator, strata: np.ndarray) -> list[np.ndarray]:
    """The shuffle of cross-validation: one random permutation for each stratum."""
    return [random.permutation(np.flatnonzero(strata == stratum)) for stratum in np.unique(strata).tolist()]


def sorted_by_random_keys(random: np.random.Generator, strata: np.ndarray) -> list[np.ndarray]:
    """The shuffle of probability calibration: one random key for each row."""
    order = np.lexsort((random.random(len(strata)), strata))
    return np.split(order, np.unique(strata[order], return_index=True)[1])[1:]
