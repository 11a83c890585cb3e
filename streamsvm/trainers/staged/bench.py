"""Where the stages do their work on many rows."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

import numpy as np

from streamsvm.rows.source import MemoryRows, RowSource
from streamsvm.storage.files.column import Column, ColumnRows, MemoryColumn
from streamsvm.trainers.staged.centres import global_member, logistic_member
from streamsvm.trainers.staged.examples import StoredExamples
from streamsvm.trainers.staged.learning.descent import Family
from streamsvm.trainers.staged.learning.learn import Learned, learn
from streamsvm.trainers.staged.local import local_member
from streamsvm.trainers.staged.members import Member, Shop


class Order(NamedTuple):
    """For a member."""

    kind: Literal["global", "local", "logistic"]
    learned: Learned
    seed: list[int]


class Bench(ABC):
    examples: StoredExamples  # whose targets are what the stages so far have left unexplained

    @abstractmethod
    def learned(self, families: Sequence[Family], seeds: Sequence[list[int]]) -> list[Learned]: ...

    @abstractmethod
    def members(self, orders: Sequence[Order]) -> Iterator[float | Member]:
        """Each in turn. Between them may come the share of the next that is done."""

    @abstractmethod
    def take_from_targets(self, members: Sequence[Member]) -> None: ...

    def outputs_on(self, rows: np.ndarray, members: Sequence[Member]) -> list[np.ndarray]:
        """In the track that has not seen fold 0."""
        return [one.outputs.take(rows)[:, 1].copy() for one in members if one.outputs is not None]

    def as_rows(self, columns: Sequence[Column]) -> list[RowSource]:
        """For the model."""
        return [MemoryRows(one.array) if isinstance(one, MemoryColumn) else ColumnRows(one) for one in columns]


class OwnBench(Bench):
    """On this machine's threads, with one member at a time."""

    def __init__(self, shop: Shop, examples: StoredExamples, mean: float) -> None:
        self._shop, self.examples, self._mean = shop, examples, mean

    def learned(self, families: Sequence[Family], seeds: Sequence[list[int]]) -> list[Learned]:
        plan = self._shop.plan
        calls = [(plan.axes, plan, self.examples, 0, *own) for own in zip(families, seeds, strict=True)]
        return list(self._shop.each(learn, calls, plan.learner_bytes))

    def members(self, orders: Sequence[Order]) -> Iterator[float | Member]:
        for kind, learned, seed in orders:
            if kind == "local":
                yield from local_member(self._shop, self.examples, learned, seed)
                continue
            parts = self._shop, self.examples, learned, seed
            centred = yield from global_member(*parts) if kind == "global" else logistic_member(self._mean, *parts)
            yield centred.member((yield from centred.stored_outputs(self._shop, self.examples.positions)))

    def take_from_targets(self, members: Sequence[Member]) -> None:
        targets = self.examples.targets
        for span in self._shop.blocks():
            explained = sum(one.weight * one.outputs.read(*span) for one in members if one.outputs is not None)
            targets.write(span[0], targets.read(*span) - explained)
