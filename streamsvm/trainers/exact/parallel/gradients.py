"""The gradient store whose β and Kβ lie beside the shards.

The driver sends the coefficients that have changed, and gets back a few numbers for each shard. Each step makes a
new value from the last one, so if a worker dies, Dask rebuilds its part from the data and those changes.
"""

import threading
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from streamsvm.execution.executor import resolved
from streamsvm.kernels.base import Kernel
from streamsvm.kernels.prepared import Prepared
from streamsvm.kernels.threads import ThreadGroup
from streamsvm.problems.coefficients import Coefficients, matches, union
from streamsvm.problems.formulations import Problem
from streamsvm.rows.block import Block
from streamsvm.rows.source import spans
from streamsvm.solver.dual import K_BETA_ROUNDING, Iterate
from streamsvm.trainers.exact.context import Context
from streamsvm.trainers.exact.parallel.shards import Half, Shard, Shards
from streamsvm.trainers.exact.state import DualState, Question
from streamsvm.trainers.exact.updates import Terms, block_sums, skip_error_of, terms_among


class _Entry(NamedTuple):
    """One problem on one shard."""

    problem: Problem
    members: np.ndarray  # positions in the shard
    at: Iterate
    targets: np.ndarray | slice  # the members whose Kβ is being computed
    evaluations: int = 0  # so far


_Entries = dict[int, _Entry]  # by the number of the problem


class _Batch:
    """Some vectors to add. With the `first` comes the function that chooses the rows, and its argument."""

    def __init__(
        self, kernel: Kernel, terms: Terms, first: tuple | None, unread: list | None, block: Block = None
    ) -> None:
        self.terms, self.first, self._parts = terms, first, (kernel, terms, first, unread, block)
        self._vectors, self._lock = None if unread else Prepared(kernel, block), threading.Lock()

    def __reduce__(self) -> tuple:
        return _Batch, self._parts

    def vectors(self) -> Prepared:
        with self._lock:
            self._vectors = self._vectors or Prepared(self._parts[0], *resolved(tuple(self._parts[3] or ())))
            return self._vectors


class ShardedStore:
    def __init__(self, context: Context, shards: Shards, duals: list[DualState], numbers: Sequence[int]) -> None:
        self.context, self.shards, self.duals = context, shards, duals
        self.applied = dict.fromkeys(numbers, Coefficients.zero(context.variables_per_row))
        self.counted = dict.fromkeys(numbers, 0)  # the kernel values that the problems' states know of
        problems = context.executor.share("problems", dict, {number: duals[number].problem for number in numbers})
        self.entries: list[Any] = [problems] * shards.count
        self._step("start", _at_zero)

    def update(self, dtype: np.dtype) -> Iterator[None]:
        """Bring β and Kβ up to date with the problems' states. Yields after each pass."""
        while self.shards.are_too_few:
            halves = self.shards.halve()
            calls = [(shard, self.entries[place // 2], half) for place, (shard, half) in enumerate(halves)]
            self.entries = self.context.executor.keep("shuffle", _halved, calls, self.context.executor.n_threads)
        moved, changes = {}, {}
        for number, old in self.applied.items():
            if (new := self.duals[number].beta) is not old:
                change = new.minus(old)
                moved[number] = Coefficients(change.rows, new.at(change.rows))  # zeros included
                changes[number] = change if new.net() is new else new.net().minus(old.net())
                self.applied[number] = new
        if moved and not any(len(change.rows) for change in changes.values()):
            self._step("scan", _moved, moved)
        yield from self._add(changes, dtype, _moved, moved)

    def recompute(self, marks: Mapping[int, Question], dtype: np.dtype) -> None:
        """Replace the Kβ of the marked rows with its value in `dtype`."""
        for _ in self._add({number: self.applied[number].net() for number in marks}, dtype, _cleared, marks):
            pass

    def ask(self, questions: Mapping[int, Question]) -> Iterator[tuple[int, Any]]:
        """Each problem's answer from each shard."""
        executor, monitor = self.context.executor, self.context.monitor
        calls = ((*own, questions) for own in zip(self.shards.held(), self.entries, strict=True))
        evaluations = dict.fromkeys(self.counted, 0)
        for done, (answers, counts) in enumerate(executor.map("summary", _answers, calls, executor.n_threads), 1):
            for number, count in counts.items():
                evaluations[number] += count
            monitor.announce(rows_done=done * self.context.n_rows // self.shards.count)
            monitor.tick()
            yield from answers
        for number, count in evaluations.items():
            self.duals[number].evaluations += max(count - self.counted[number], 0)
        self.counted = evaluations

    def _add(self, terms: dict[int, Coefficients], dtype: np.dtype, begin: Any, argument: Any) -> Iterator[None]:
        """Add these terms to the Kβ of the rows that `begin` chooses, in one pass for each batch of vectors."""
        context = self.context
        vectors = union([own.rows for own in terms.values()]) if terms else np.zeros(0, np.int64)
        for start, stop in spans(len(vectors), context.plan.vector_rows):
            context.monitor.announce("scanning")
            if start:
                list(self.ask({}))  # waits for the last batch, since no worker has room for two
            rows = context.rows(some := vectors[start:stop])
            parts = context.kernel, terms_among(terms, some), None if start else (begin, argument)
            # Within a list, what stands for the rows travels as it is, and each worker reads its own copy.
            arguments = (*parts, [rows]) if self.shards.are_replicated else (*parts, None, rows)
            held = self.shards.held()
            batches = context.executor.broadcast("vectors", _Batch, arguments, held)
            calls = [
                (*own, dtype, skip_error_of(context, dtype)) for own in zip(held, self.entries, batches, strict=True)
            ]
            self.entries = context.executor.keep("scan", _added, calls, context.executor.n_threads)
            yield

    def _step(self, name: str, task: Any, *arguments: Any) -> None:
        calls = [(*own, *arguments) for own in zip(self.shards.held(), self.entries, strict=True)]
        self.entries = self.context.executor.keep(name, task, calls, self.context.executor.n_threads)


def _at_zero(threads: ThreadGroup, shard: Shard, problems: dict[int, Problem]) -> _Entries:
    entries = {}
    for number, problem in problems.items():
        if size := len(members := problem.members(shard.labels)):
            at = Iterate(np.zeros((size, problem.variables_per_row)), np.zeros(size), np.zeros(size))
            entries[number] = _Entry(problem, members, at, slice(None))
    return entries


def _halved(threads: ThreadGroup, shard: Shard, entries: _Entries, half: Half) -> _Entries:
    is_kept = half(shard.labels.rows)
    places, halves = np.cumsum(is_kept) - 1, {}
    for number, entry in entries.items():
        if len(own := np.flatnonzero(is_kept[entry.members])):
            evaluations = entry.evaluations * len(own) // len(entry.members)
            halves[number] = _Entry(
                entry.problem, places[entry.members[own]], entry.at.rows(own), slice(None), evaluations
            )
    return halves


def _moved(threads: ThreadGroup, shard: Shard, entries: _Entries, moved: dict[int, Coefficients]) -> _Entries:
    """Take the new β. The Kβ of all rows is then to be brought up to date."""
    entries = dict(entries)
    for number in moved.keys() & entries.keys():
        entry = entries[number]
        beta, (ours, theirs) = entry.at.beta.copy(), matches(shard.labels.rows[entry.members], moved[number].rows)
        beta[ours] = moved[number].values[theirs]
        entries[number] = entry._replace(at=entry.at._replace(beta=beta), targets=slice(None))
    return entries


def _cleared(threads: ThreadGroup, shard: Shard, entries: _Entries, marks: Mapping[int, Question]) -> _Entries:
    """Forget the Kβ of the marked rows, which is then to be computed afresh."""
    entries = dict(entries)
    for number in marks.keys() & entries.keys():
        entry = entries[number]
        marked = _answer(shard, entry, marks[number])
        at = Iterate(entry.at.beta, np.where(marked, 0, entry.at.k_beta), np.where(marked, 0, entry.at.error))
        entries[number] = entry._replace(at=at, targets=np.flatnonzero(marked))
    return entries


def _added(
    threads: ThreadGroup, shard: Shard, entries: _Entries, batch: _Batch, dtype: np.dtype, skip_error: float
) -> _Entries:
    terms, first = batch.terms, batch.first
    entries = dict(entries) if first is None else first[0](threads, shard, entries, first[1])
    targets = {n: entries[n].members[entries[n].targets] for n in terms if n in entries and len(terms[n][0])}
    if not (targets := {number: own for number, own in targets.items() if len(own)}):
        return entries
    needed = union(list(targets.values()))
    block = shard.block if len(needed) == shard.block.shape[0] else shard.block[needed]
    places = [(number, np.searchsorted(needed, own)) for number, own in targets.items()]
    for number, sums in zip(
        targets, block_sums(threads, batch.vectors(), terms, block, places, dtype, skip_error), strict=True
    ):
        entry = entries[number]
        k_beta, error = entry.at.k_beta.copy(), entry.at.error.copy()
        k_beta[entry.targets] += sums.values
        error[entry.targets] += sums.error + K_BETA_ROUNDING * np.abs(k_beta[entry.targets])
        at = Iterate(entry.at.beta, k_beta, error)
        entries[number] = entry._replace(at=at, evaluations=entry.evaluations + sums.evaluations)
    return entries


def _answers(
    threads: ThreadGroup, shard: Shard, entries: _Entries, questions: Mapping[int, Question]
) -> tuple[list[tuple[int, Any]], dict[int, int]]:
    answers = [(n, _answer(shard, entries[n], question)) for n, question in questions.items() if n in entries]
    return answers, {number: entry.evaluations for number, entry in entries.items()}


def _answer(shard: Shard, entry: _Entry, question: Question) -> Any:
    is_whole = len(entry.members) == len(shard.labels.rows)
    labels = shard.labels if is_whole else shard.labels.subset(entry.members)
    return question(labels.rows, entry.problem.dual(labels), entry.at)
