"""A block with its kernel operators in float32 and float64, each made when first needed, and the choice of one."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from streamsvm.kernels.base import Kernel
from streamsvm.kernels.operator import (
    FLOAT32,
    FLOAT64,
    KernelOperator,
    NeighbourSearch,
    Subset,
    Sums,
    added_up,
    magnitudes,
)
from streamsvm.kernels.plain_sums import plain_sums
from streamsvm.kernels.threads import ThreadGroup
from streamsvm.rows.block import Block
from streamsvm.rows.duplicates import equal_row_ids
from streamsvm.rows.source import spans

_TOLERABLE_NOISE = 0.03  # the largest likely error that one term may add to a sum in float32
_FEW_ROWS = 400  # too few for float32 to repay a second preparation
_SEARCHED_VECTORS = 16_384  # among more vectors of a narrow kernel, those near the rows are first searched for
_ROWS_A_SEARCH = 8192


class Request(NamedTuple):
    """Σ coefficients[i] × K(vectors[i], row), for each of the rows."""

    vectors: np.ndarray
    coefficients: Any
    rows: np.ndarray
    weight: float = 0.0  # only if `vectors` are all, in their own order: the sum of their coefficients' magnitudes
    largest: float | None = None  # of those magnitudes, if it is known


class Prepared:
    """Threads may share one. A pickle holds the kernel and the block, but not the operators."""

    def __init__(self, kernel: Kernel, block: Block) -> None:
        self.kernel, self.block = kernel, block
        self._operators: dict[np.dtype, KernelOperator] = {}
        self._order: tuple[np.ndarray, np.ndarray] | None = None  # the rows in spatial order, and each one's place
        self._searches: dict[np.dtype, NeighbourSearch] = {}
        self._row_ids: np.ndarray | None = None

    def __reduce__(self) -> tuple:
        return Prepared, (self.kernel, self.block)

    def operator(self, dtype: np.dtype) -> KernelOperator:
        if dtype not in self._operators:
            operator = self.kernel.prepare(self.block, dtype)
            self._operators |= {dtype: operator, operator.dtype: operator}
        return self._operators[dtype]

    def operator_for(self, largest_coefficient: float, n_others: int = 0) -> KernelOperator:
        """The float32 operator if it is precise enough for such coefficients, and otherwise the float64 one."""
        if max(self.block.shape[0], n_others) > _FEW_ROWS:
            single = self.operator(FLOAT32)
            if _is_precise_enough(single, largest_coefficient):
                return single
        return self.operator(FLOAT64)

    def row_ids(self) -> np.ndarray:
        """For each row a number, counting from 0, which only equal rows share."""
        if self._row_ids is None:
            self._row_ids = equal_row_ids(self.block)
        return self._row_ids

    def is_narrow(self) -> bool:
        return self._any_operator().is_narrow()

    def sorter(self, index: np.ndarray) -> np.ndarray:
        """The order of these rows in which the most tiles can be skipped."""
        if not self.is_narrow():
            return np.arange(len(index))
        places = self._ordered()[1][index]
        if len(index) == self.block.shape[0] and ((order := _inverse(places)) >= 0).all():
            return order
        return np.argsort(places)

    def sums(
        self, block: Block, requests: Sequence[Request], dtype: np.dtype, skip_error: float, threads: ThreadGroup
    ) -> list[Sums]:
        """Answer requests between these rows, as vectors, and those of `block`, in at least `dtype`."""
        if dtype not in (FLOAT32, FLOAT64):
            each = (
                plain_sums(self.kernel, block[r.rows], self.block, r.vectors, r.coefficients, dtype) for r in requests
            )
            return [Sums(values, error, 0) for values, error in each]
        vectors = self.operator(FLOAT64) if dtype == FLOAT64 else self.operator_for(_largest(requests), block.shape[0])
        rows = vectors.prepare_like(block)
        if rows.dtype == FLOAT32 and not _is_precise_enough(rows, _largest(requests)):
            return self.sums(block, requests, FLOAT64, skip_error, threads)
        is_large = block.shape[0] > 64 or self.block.shape[0] > _SEARCHED_VECTORS
        if not (skip_error and is_large and vectors.is_narrow()):
            return [vectors.matvec(r.vectors, r.coefficients, Subset(rows, r.rows), threads) for r in requests]
        places = _inverse(rows.order())
        return [self._narrow_sums(vectors, one, rows, places, skip_error, threads) for one in requests]

    def _narrow_sums(
        self,
        vectors: KernelOperator,
        request: Request,
        rows: KernelOperator,
        places: np.ndarray,
        skip_error: float,
        threads: ThreadGroup,
    ) -> Sums:
        """Among many vectors, each stretch of nearby rows meets only those that a search finds near it."""
        theirs, coefficients = np.argsort(places[request.rows]), request.coefficients
        is_searched = len(request.vectors) > _SEARCHED_VECTORS
        if is_searched and request.weight:  # it has all the vectors, and the time need not depend on their number
            order = self._ordered()[0]
            if vectors.dtype not in self._searches:
                self._searches[vectors.dtype] = vectors.neighbour_search(order)
            search, weight = self._searches[vectors.dtype], request.weight
        else:
            order = self.sorter(request.vectors)
            if not (is_searched and len(theirs) > _ROWS_A_SEARCH):
                subset = Subset(rows, request.rows[theirs])
                sums = vectors.matvec(request.vectors[order], coefficients[order], subset, threads, skip_error)
                return added_up(len(theirs), coefficients, [(theirs, sums)])
            search, weight = vectors.neighbour_search(request.vectors[order]), float(magnitudes(coefficients).sum())

        def part(own: np.ndarray) -> tuple[np.ndarray, Sums]:
            subset = Subset(rows, request.rows[own])
            near = order[search(subset, skip_error / 2 / max(weight, skip_error))]
            sums = vectors.matvec(request.vectors[near], coefficients[near], subset, threads, skip_error / 2)
            return own, sums._replace(error=sums.error + skip_error / 2)

        parts = (part(theirs[start:stop]) for start, stop in spans(len(theirs), _ROWS_A_SEARCH))
        return added_up(len(theirs), coefficients, parts)

    def _ordered(self) -> tuple[np.ndarray, np.ndarray]:
        if self._order is None:
            self._order = (order := self._any_operator().order()), _inverse(order)
        return self._order

    def _any_operator(self) -> KernelOperator:
        return self._operators.get(FLOAT64) or self.operator(FLOAT32)


def _is_precise_enough(operator: KernelOperator, largest_coefficient: float) -> bool:
    """Tiles hold the coefficients in float32 too, so those must be well inside its range."""
    in_range = largest_coefficient == 0 or 1e-15 < largest_coefficient < 1e15
    return in_range and operator.likely_error * largest_coefficient < _TOLERABLE_NOISE


def _largest(requests: Sequence[Request]) -> float:
    def of(coefficients: Any) -> float:
        return float(np.abs(coefficients if coefficients.ndim == 1 else coefficients.data).max(initial=0))

    return max(of(one.coefficients) if one.largest is None else one.largest for one in requests)


def _inverse(permutation: np.ndarray) -> np.ndarray:
    """Each number's position; -1 for one that is missing."""
    places = np.full(len(permutation), -1)
    places[permutation] = np.arange(len(permutation))
    return places
