"""A Dask frame that is a raw table, whose partitions the workers encode, or else the driver one at a time."""

from collections.abc import Iterator, Sequence
from itertools import zip_longest
from operator import itemgetter
from typing import Any

import dask
import numpy as np

from streamsvm.execution.dask.deaths import explaining_deaths
from streamsvm.execution.dask.frames import default_client, is_frame, joined_values, warn_if_unordered
from streamsvm.execution.executor import LazyBlock


class Partitions:
    """The partitions of X. Each is computed in one graph with the same partition of the `companions` that are frames.

    Those are the labels and the weights, which so keep their rows even if a shuffle has no fixed order.
    """

    def __init__(self, X: Any, companions: Sequence[Any]) -> None:
        warn_if_unordered([X, *companions])
        self.columns, self._frame, self._companions = X.columns, X, companions
        self._client = default_client()  # asked for now, since another thread may read the partitions
        self._parts: list[list[np.ndarray]] = []
        self._has_frames = any(map(is_frame, companions))

    def on_workers(self, cluster: Any) -> list[Any]:
        """What stands for each pandas frame among the arguments of a task. The companions come to the driver."""
        groups = cluster.client.compute(self._groups(), optimize_graph=False)
        for own in cluster.map("labels", _companions_in, zip(groups), cluster.n_threads) if self._has_frames else ():
            self._add(own)
        return [LazyBlock(itemgetter(0), (group,)) for group in groups[: self._frame.npartitions]]

    def partitions_in_turn(self) -> Iterator[Any]:
        """Pandas frames. A cluster computes them all at once, and holds each until it has been read."""
        groups = self._groups()
        client = self._client
        waiting = (client.compute(groups, optimize_graph=False) if client else groups)[::-1]
        while waiting:
            with explaining_deaths():
                partition, *others = waiting.pop().result() if client else waiting.pop().compute()
            self._add(others)
            if partition is not None:
                yield partition

    def _groups(self) -> list[Any]:
        """Optimised one by one, each frame would get its own shuffle."""
        frames, self._parts = (self._frame, *self._companions), [[] for _ in self._companions]
        delayed: list[Any] = [
            one.to_delayed(optimize_graph=not self._has_frames) if is_frame(one) else [] for one in frames
        ]
        return [dask.delayed(list(group)) for group in zip_longest(*delayed)]

    def _add(self, companions: list[Any]) -> None:
        for parts, values in zip(self._parts, companions, strict=True):
            parts += [] if values is None else [np.asarray(values)]

    def companions(self) -> list[Any]:
        """The companions, with those that are frames as arrays. All the partitions must have been read."""
        return [
            joined_values(parts) if parts else one for one, parts in zip(self._companions, self._parts, strict=True)
        ]


def _companions_in(threads: object, group: list[Any]) -> list[Any]:
    return group[1:]


def is_plain(frame: Any) -> bool:
    """Whether every cell is a number or a boolean, with no gap. Only a pass over the frame can rule out gaps."""
    if any(dtype.kind not in "biuf" for dtype in frame.dtypes):
        return False
    if all(isinstance(dtype, np.dtype) and dtype.kind != "f" for dtype in frame.dtypes):
        return True
    with explaining_deaths():
        return not frame.isna().any().compute().any()


def is_copy(own: Any, other: Any) -> bool:
    """Whether a Dask series has the same values as another series, of Dask or not."""
    both = Partitions(own.to_frame(), [own, other])
    for _ in both.partitions_in_turn():
        pass
    ours, theirs = both.companions()
    return np.array_equal(ours, theirs)
