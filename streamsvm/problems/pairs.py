"""The problems of a one-vs-one model. There may be half a million, so each is made only when it is asked for."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import combinations, starmap
from typing import Any

from streamsvm.problems.formulations import Separation


@dataclass(frozen=True)
class Pairs(Sequence[Separation]):
    """The problem `like`, between each class i and each later class j, in the order of (i, j)."""

    like: Separation
    n_classes: int

    def __len__(self) -> int:
        return math.comb(self.n_classes, 2)

    def __getitem__(self, number: Any) -> Any:
        if isinstance(number, slice):
            return [self[one] for one in range(len(self))[number]]
        number = range(len(self))[number]
        first = self.n_classes - 2 - (math.isqrt(8 * (len(self) - number) - 7) - 1) // 2
        return self.like.between(first, number - self.number_of(first, 0))

    def __iter__(self) -> Iterator[Separation]:
        return starmap(self.like.between, combinations(range(self.n_classes), 2))

    def number_of(self, first: Any, second: Any) -> Any:
        """Where the pairs of these classes are."""
        return first * (2 * self.n_classes - first - 1) // 2 + second - first - 1

    @property
    def on_all_classes(self) -> Separation:
        """A problem whose members are those of all the pairs, with the same bounds but for their sign and unit."""
        return replace(self.like, split=replace(self.like.split, negative=None, unit=1.0))
