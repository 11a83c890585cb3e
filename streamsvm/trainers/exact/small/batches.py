"""Divide small problems into batches, whose problems share their rows and are solved in one compiled call."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations_with_replacement
from typing import NamedTuple

import numpy as np

from streamsvm.execution.memory_plan import SmallPlan
from streamsvm.execution.session import Session
from streamsvm.execution.settings import Method
from streamsvm.kernels.base import Kernel
from streamsvm.kernels.cpu.lines import Lines
from streamsvm.kernels.cpu.simd import padded
from streamsvm.kernels.operator import FLOAT64, KernelOperator, Subset
from streamsvm.problems.formulations import Problem
from streamsvm.problems.labels import Labels
from streamsvm.problems.pairs import Pairs
from streamsvm.rows.block import Block, is_sparse
from streamsvm.rows.source import spans
from streamsvm.solver.dual import Dual
from streamsvm.trainers.trainer import Formulation

MOST_VARIABLES = 3000  # in a larger problem, shrinking and float32 gain more than a single call does
_GRAM_WORK = 1e8  # the multiplications for a whole Gram matrix that one problem's fixed cost in Python would pay for
_TINY_PROBLEM = 64  # with so few rows, picking a line out of a shared matrix is faster than computing it


class Batch(NamedTuple):
    """Each problem has a run of entries, one for each of its rows, as in `solver/many.py`."""

    numbers: np.ndarray  # of the problems
    starts: np.ndarray
    places: np.ndarray  # for each entry, a position in `rows`
    dual: Dual
    rows: np.ndarray
    groups: np.ndarray  # for each of the rows; a problem has all the rows of one or two groups
    lines: Lines
    evaluations: int  # the kernel values that have been computed for `lines`

    def each_entry(self, values: np.ndarray) -> np.ndarray:
        """From a value for each problem."""
        return values.repeat(self.starts[1:] - self.starts[:-1], axis=0)

    def reduced(self, operation: np.ufunc, values: np.ndarray) -> np.ndarray:
        """For each problem, the sum, the maximum or the like of its [entry, variable] values."""
        return operation.reduceat(values.ravel(), self.starts[:-1] * (values.size // len(self.places)))


@dataclass(frozen=True, eq=False)
class SmallProblems:
    """Problems of one kind, each with at least one row, on rows in memory."""

    session: Session
    problems: Sequence[Problem]
    method: Method
    kernel: Kernel
    block: Block
    labels: Labels
    operator: KernelOperator
    lines: Lines | None  # if each problem computes its own
    plan: SmallPlan

    @classmethod
    def of(cls, session: Session, formulation: Formulation, method: Method) -> "SmallProblems | None":
        """None unless the problems are small, and the method leaves it open how they are solved."""
        data, problems = formulation.data, formulation.problems
        source, is_pairwise = data.source, isinstance(problems, Pairs)
        is_open = method.strategy in ("auto", "batch") and method.finish == "exact"
        if session.executor.is_remote or method.chunk_size or method.n_partitions or not is_open:
            return None
        per_row, n_rows = problems[0].variables_per_row, source.n_rows
        least = math.ceil(2 * n_rows / problems.n_classes) if isinstance(problems, Pairs) else n_rows
        sizes = (session.budget, source, data.label_bytes, session.executor.n_threads, len(problems))
        if least * per_row > MOST_VARIABLES or not SmallPlan.of(*sizes, least, per_row):
            return None
        labels = data.labels(slice(0, n_rows))
        smallest, largest = _extreme_sizes(problems, labels)
        if not smallest or largest * per_row > MOST_VARIABLES or not (plan := SmallPlan.of(*sizes, largest, per_row)):
            return None
        block = source.read(0, n_rows)
        kernel = formulation.fitted_kernel(session)
        operator = kernel.prepare(block, FLOAT64)
        length = 2 * block.nnz / n_rows if is_sparse(block) else source.n_features
        is_cheap = largest**2 * (length + 16) <= _GRAM_WORK * (1 if is_pairwise else len(problems))
        repays = largest <= _TINY_PROBLEM or (not is_pairwise and len(problems) > 2)
        if (lines := None if is_cheap and repays else operator.lines()) is None and not is_cheap:
            return None
        return cls(session, problems, method, kernel, block, labels, operator, lines, plan)

    def batches(self) -> Iterator[Batch]:
        return self._of_pairs(self.problems) if isinstance(self.problems, Pairs) else self._on_all_rows()

    def _on_all_rows(self) -> Iterator[Batch]:
        rows = self.labels.rows
        lines, evaluations = self._lines(rows)
        for first, last in spans(len(self.problems), max(self.plan.entries // len(rows), 1)):
            problems = self.problems[first:last]
            members = [problem.members(self.labels) for problem in problems]
            duals = [problem.dual(self.labels.subset(own)) for problem, own in zip(problems, members, strict=True)]
            target, lower, upper = (np.concatenate([dual[field] for dual in duals]) for field in range(3))
            dual, starts = Dual(target, lower, upper, duals[0].n_constraints), np.cumsum([0, *map(len, members)])
            entries = (starts, np.concatenate(members), dual)
            yield Batch(np.arange(first, last), *entries, rows, np.zeros_like(rows), lines, evaluations * (not first))

    def _of_pairs(self, pairs: Pairs) -> Iterator[Batch]:
        """The classes are taken in runs, and a batch has the pairs within one run or between two."""
        labels = self.labels.subset(pairs.on_all_classes.members(self.labels))
        labels = labels.subset(np.argsort(labels.y, kind="stable"))
        every, counts = pairs.on_all_classes.dual(labels), np.bincount(labels.y, minlength=pairs.n_classes)
        targets, bounds, ends = np.abs(every.target), every.upper - every.lower, np.cumsum(counts)
        for one, other in combinations_with_replacement(self._runs(counts), 2):
            own = np.array([*one] if one is other else [*one, *other])
            is_pair = own[: len(one), None] < own if one is other else np.tile(own >= other[0], (len(one), 1))
            if not len(sides := np.argwhere(is_pair)):
                continue
            chosen, sizes = runs_from(ends[own] - counts[own], counts[own]), counts[own][sides]
            places = runs_from((np.cumsum(counts[own]) - counts[own])[sides].ravel(), sizes.ravel())
            numbers, starts = pairs.number_of(*own[sides].T), np.append(0, np.cumsum(sizes[:, 0] + sizes[:, 1]))
            signs = np.tile([1.0, -1.0], len(sides)).repeat(sizes.ravel())[:, None]
            signed = signs * bounds[chosen].take(places, 0)
            if pairs.like.has_units:
                signed /= np.repeat([pairs[number].split.unit for number in numbers.tolist()], np.diff(starts))[:, None]
            target = signs * targets[chosen].take(places, 0)
            dual = Dual(target, np.minimum(signed, 0), np.maximum(signed, 0), every.n_constraints)
            rows = labels.rows[chosen]
            yield Batch(numbers, starts, places, dual, rows, labels.y[chosen], *self._lines(rows))

    def _runs(self, counts: np.ndarray) -> list[range]:
        """Consecutive classes, so few that the pairs between two runs fit in a batch."""
        most_rows = self.plan.gram_rows if self.lines is None else math.inf
        if counts.sum() <= most_rows and counts.sum() * (len(counts) - 1) <= self.plan.entries:
            return [range(len(counts))]
        runs, first, n_rows = [], 0, 0
        for number, count in enumerate(counts.tolist()):
            n_rows += count
            if number > first and (2 * n_rows > most_rows or 2 * n_rows * (number + 1 - first) > self.plan.entries):
                runs.append(range(first, number))
                first, n_rows = number, count
        return [*runs, range(first, len(counts))]

    def _lines(self, rows: np.ndarray) -> tuple[Lines, int]:
        if self.lines is not None:
            return self.lines._replace(table=self.lines.table[rows], terms=self.lines.terms[rows]), 0
        gram = np.empty((len(rows), padded(len(rows), FLOAT64)))
        made = self.operator.fill_gram(rows, Subset(self.operator, rows), gram, self.session.executor.threads)
        return Lines.shared(gram), made


def runs_from(firsts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """For each of the firsts in turn, so many consecutive numbers from it."""
    ends = np.cumsum(lengths)
    return np.arange(ends[-1]) + (firsts + lengths - ends).repeat(lengths)


def _extreme_sizes(problems: Sequence[Problem], labels: Labels) -> tuple[int, int]:
    """The fewest rows in a problem, and the most that one may have."""
    if not isinstance(problems, Pairs):
        return min(len(problem.members(labels)) for problem in problems), len(labels.rows)
    counts = np.sort(np.bincount(labels.y[problems.on_all_classes.members(labels)], minlength=problems.n_classes))
    return int(counts[:2].sum()), int(counts[-2:].sum())
