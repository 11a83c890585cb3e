"""Passes over the rows that compute Kβ. As many problems as fit share each pass."""

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from itertools import islice
from typing import Any

import numpy as np

from streamsvm.budget import release_freed
from streamsvm.execution.memory_plan import ENTRY_BYTES, PAGE_BYTES
from streamsvm.kernels.operator import FLOAT64, Sums
from streamsvm.kernels.prepared import Prepared, Request
from streamsvm.kernels.threads import ThreadGroup
from streamsvm.passes.blocked import BlockedProduct
from streamsvm.problems.coefficients import Coefficients, union
from streamsvm.rows.block import Block
from streamsvm.rows.duplicates import equal_row_ids, has_many_repeats
from streamsvm.rows.source import spans
from streamsvm.solver.dual import K_BETA_ROUNDING
from streamsvm.solver.finish import SKIPPED_SHARE
from streamsvm.trainers.exact.context import Context
from streamsvm.trainers.exact.state import GradientStore, Page, Question, State

Terms = dict[int, tuple[np.ndarray, np.ndarray]]  # by problem: positions among some vectors, and their coefficients
_RowsByProblem = list[tuple[int, np.ndarray]]  # the number of a problem, and the rows whose Kβ is to be computed
_Chosen = list[tuple[Page, np.ndarray]]  # for some pages, positions in the page


class DriverStore:
    """The finish's `Store` on the driver. Its Kβ is a part of the state, so that a checkpoint saves it."""

    def __init__(self, context: Context, state: State) -> None:
        self.context = context
        self.store = state.gradients = state.gradients or GradientStore(context.session, context.data, state.duals)

    def update(self, dtype: np.dtype) -> Iterator[None]:
        context, store, monitor = self.context, self.store, self.context.monitor
        first, most = 0, _shape(context)[1]
        while True:
            if store.next_row:  # a resumed run goes on with the pass that it was in
                changes = dict(_changes(store, range(store.problem_stop)))
            else:
                changes = dict(islice(_changes(store, range(first, len(store.duals))), most))
            if not changes:
                return
            if not store.next_row:
                vectors = union([change.rows for change in changes.values()])[: context.plan.vector_rows]
                first, store.problem_stop, store.vector_stop = min(changes), max(changes) + 1, int(vectors[-1]) + 1
            batch = {number: change.between(0, store.vector_stop) for number, change in changes.items()}
            for stop, answers in _sweep(context, store, batch, partial(_from_row, store.next_row), dtype):
                with monitor.run.lock:
                    for (page, chosen), sums in answers:
                        entries = store.read(page)
                        entries[chosen] += np.column_stack([sums.values, sums.error])
                        entries[:, 1] += K_BETA_ROUNDING * np.abs(entries[:, 0])
                        store.column.write(page.offset, entries)
                    store.next_row = stop
                    monitor.tick()
            with monitor.run.lock:
                for number in batch:
                    beta = store.duals[number].beta.net()
                    store.applied[number] = _spliced(beta, store.applied[number], store.vector_stop)
                store.next_row = 0
            yield

    def recompute(self, marks: Mapping[int, Question], dtype: np.dtype) -> None:
        context, store, numbers = self.context, self.store, list(marks)
        for first, last in spans(len(numbers), _shape(context)[1]):
            coefficients = {number: store.applied[number] for number in numbers[first:last]}
            for _, answers in _sweep(context, store, coefficients, partial(self._answer, marks), dtype):
                with context.run.lock:
                    for (page, chosen), sums in answers:
                        entries = store.read(page)
                        entries[chosen] = np.column_stack([sums.values, sums.error])
                        store.column.write(page.offset, entries)
                    context.monitor.tick()

    def ask(self, questions: Mapping[int, Question]) -> Iterator[tuple[int, Any]]:
        for _, pages in self.store.blocks(questions, self.context.data.label_step):
            for page in pages:
                self.context.executor.threads.check()
                yield page.number, self._answer(questions, page)

    def _answer(self, questions: Mapping[int, Question], page: Page) -> Any:
        return questions[page.number](page.rows, *self.store.iterate(page))


def k_beta_of(context: Context, coefficients: Coefficients, rows: np.ndarray) -> np.ndarray:
    """Kβ of some rows, in float64."""
    product = _product(context, {0: coefficients}, lambda span: [(0, rows[slice(*span)])], FLOAT64)
    values, blocks = np.zeros(len(rows)), spans(len(rows), context.plan.block_rows)
    for span, (sums,) in product.over(context.executor, blocks, context.executor.n_threads):
        values[slice(*span)] = sums.values
    return values


def _changes(store: GradientStore, numbers: range) -> Iterator[tuple[int, Coefficients]]:
    for number in numbers:
        state = store.duals[number]
        if state.certificate is None and len((change := state.beta.net().minus(store.applied[number])).rows):
            yield number, change


def _spliced(new: Coefficients, old: Coefficients, row: int) -> Coefficients:
    """The new before that row and the old from there on. Mostly that is `new` itself, which then needs no copy."""
    head, tail = new.between(0, row), old.between(row, np.iinfo(np.int64).max)
    if len(head.rows) == len(new.rows) and not len(tail.rows):
        return new
    return Coefficients(*map(np.concatenate, zip(head, tail, strict=True)))


def _shape(context: Context) -> tuple[int, int]:
    """The rows in a block, and the problems that share a pass."""
    n_rows, slots, sizes = context.n_rows, context.executor.slots, context.problem_sizes
    step = min(context.plan.block_rows, n_rows, max(-(-n_rows // (4 * slots)), 1024))
    return context.plan.scan_shape(step, max(sizes.mean(), 1) / n_rows, len(sizes), slots)


def _from_row(start: int, page: Page) -> np.ndarray:
    return page.rows >= start


def _sweep(
    context: Context,
    store: GradientStore,
    coefficients: dict[int, Coefficients],
    marks: Callable[[Page], np.ndarray],
    dtype: np.dtype,
) -> Iterator[tuple[int, list[tuple[tuple[Page, np.ndarray], Sums]]]]:
    """For each block in turn, its end, and the sums for the marked rows of its pages."""

    def blocks() -> Iterator[tuple[int, _Chosen]]:
        for span, pages in store.blocks(coefficients, _shape(context)[0]):
            if chosen := [(page, own) for page in pages if len(own := np.flatnonzero(marks(page)))]:
                yield span.stop, chosen

    def rows_of(block: tuple[int, _Chosen]) -> _RowsByProblem:
        return [(page.number, page.rows[own]) for page, own in block[1]]

    context.monitor.announce("scanning")
    release_freed()
    product = _product(context, coefficients, rows_of, dtype)
    for (stop, chosen), sums in product.over(context.executor, blocks(), context.executor.n_threads):
        context.monitor.announce(rows_done=stop)
        for (page, _), own in zip(chosen, sums, strict=True):
            store.duals[page.number].evaluations += own.evaluations
        yield stop, list(zip(chosen, sums, strict=True))


def _product(
    context: Context, coefficients: dict[int, Coefficients], rows_of: Callable[..., _RowsByProblem], dtype: np.dtype
) -> BlockedProduct:
    plan = context.plan
    vectors = union([own.rows for own in coefficients.values()])
    skip_error = skip_error_of(context, dtype)

    def arguments(block: object) -> tuple:
        by_problem = rows_of(block)
        rows = union([own for _, own in by_problem])
        places = [
            (n, np.arange(len(own)) if len(own) == len(rows) else rows.searchsorted(own)) for n, own in by_problem
        ]
        return context.rows(rows), places, dtype, skip_error

    def share(block: object) -> float:
        return sum(len(rows) + PAGE_BYTES / ENTRY_BYTES for _, rows in rows_of(block)) / (4 * plan.active_rows)

    batches = [
        partial(shared_vectors, context, coefficients, vectors[slice(*span)])
        for span in spans(len(vectors), plan.vector_rows)
    ]
    return BlockedProduct("scan", block_sums, batches, arguments, _added, share)


def skip_error_of(context: Context, dtype: np.dtype) -> float:
    return context.method.tol * SKIPPED_SHARE.get(dtype, 0.0)


def shared_vectors(context: Context, coefficients: dict[int, Coefficients], rows: np.ndarray) -> tuple:
    """What stands for a batch of vectors, prepared, and for each problem's `Terms` among them."""
    prepared = context.executor.share("vectors", Prepared, context.kernel, context.rows(rows))
    return prepared, context.executor.share("coefficients", dict, terms_among(coefficients, rows))


def terms_among(coefficients: dict[int, Coefficients], rows: np.ndarray) -> Terms:
    parts = {number: own.between(rows[0], rows[-1] + 1) for number, own in coefficients.items()}
    return {
        number: (
            np.arange(len(rows)) if len(own.rows) == len(rows) else np.searchsorted(rows, own.rows),
            own.values[:, 0],
        )
        for number, own in parts.items()
    }


def block_sums(
    threads: ThreadGroup,
    vectors: Prepared,
    terms: Terms,
    block: Block,
    by_problem: _RowsByProblem,
    dtype: np.dtype,
    skip_error: float,
) -> list[Sums]:
    """A pure task. `terms` has each problem's positions among the vectors, and their coefficients.

    Repeated rows are computed once.
    """
    requests = [Request(*terms[number], rows) for number, rows in by_problem]
    if not has_many_repeats(block):
        return vectors.sums(block, requests, dtype, skip_error, threads)
    _, firsts, ids = np.unique(equal_row_ids(block), return_index=True, return_inverse=True)
    distinct = [np.unique(ids[request.rows], return_inverse=True) for request in requests]
    requests = [request._replace(rows=rows) for request, (rows, _) in zip(requests, distinct, strict=True)]
    each = zip(vectors.sums(block[firsts], requests, dtype, skip_error, threads), distinct, strict=True)
    return [Sums(sums.values[places], sums.error[places], sums.evaluations) for sums, (_, places) in each]


def _added(first: list[Sums], second: list[Sums]) -> list[Sums]:
    pairs = zip(first, second, strict=True)
    return [Sums(a.values + b.values, a.error + b.error, a.evaluations + b.evaluations) for a, b in pairs]
