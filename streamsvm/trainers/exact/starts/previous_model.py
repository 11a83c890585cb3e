"""Start from a previous model: of the same rows with another C, or of rows that these partly share.

Its rows are found in the new data by their content, wherever they have moved to. So deleting, correcting or
reordering some rows costs in proportion to the change.
"""

import time
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from streamsvm.execution.memory_plan import reading_rows
from streamsvm.execution.session import Session
from streamsvm.kernels.operator import FLOAT32
from streamsvm.kernels.prepared import Prepared, Request
from streamsvm.kernels.stored_gram import StoredGram
from streamsvm.model.expansion import Expansion
from streamsvm.passes.statistics import digest, each_row_key, keys_digest, row_keys
from streamsvm.problems.coefficients import Coefficients, matches, union
from streamsvm.problems.formulations import FEW_PROBLEMS
from streamsvm.problems.labels import Data
from streamsvm.rows.source import RowSource, spans
from streamsvm.rows.view import View
from streamsvm.solver.dual import K_BETA_ROUNDING
from streamsvm.storage.files.column import Column
from streamsvm.trainers.exact.context import Context
from streamsvm.trainers.exact.starts.feasible import move_near
from streamsvm.trainers.exact.state import State, StoredRows
from streamsvm.trainers.exact.updates import skip_error_of


@dataclass(frozen=True, eq=False)
class KeptGradients:
    """Each problem's final Kβ, and the rows and kernel that it holds for. It spares the next fit a full pass."""

    each: list[StoredRows]
    n_rows: int
    digest: int
    kernel: str
    keys: np.ndarray | None = None  # of the rows, by which they are known again if they move

    @classmethod
    def of(cls, context: Context, each: list[StoredRows]) -> "KeptGradients":
        keys = np.concatenate([own for _, own in each_row_key(context.session, context.data.source)])
        return cls.for_keys(each, keys, kernel_identity(context))

    @classmethod
    def for_keys(cls, each: list[StoredRows], keys: np.ndarray, kernel: str) -> "KeptGradients":
        return cls(each, len(keys), keys_digest(keys, 0), kernel, keys)

    def hold_for(self, context: Context) -> bool:
        return self.n_rows <= context.n_rows and self.digest == digest(
            context.session, context.data.source, 0, self.n_rows
        )


class RemovedVectors(NamedTuple):
    """Those of a previous model's vectors that the data no longer has. Its kept Kβ still includes them."""

    vectors: RowSource
    coefficients: Any  # [vector, output]


@dataclass(frozen=True, eq=False)
class PreviousModel:
    """`factors` turn each output's coefficients into β for the new problem."""

    expansion: Expansion
    support: np.ndarray
    factors: np.ndarray
    gradients: KeptGradients | None = None
    removed: RemovedVectors | None = None  # set, even if empty, once the gradients have been matched to the new rows

    def betas(self) -> Iterator[Coefficients]:
        columns = self.expansion.coefficients.tocsc()
        for (start, stop), factor in zip(pairwise(columns.indptr), self.factors, strict=True):
            yield Coefficients(self.support[columns.indices[start:stop]], columns.data[start:stop, None] * factor)


def start_from(context: Context, state: State, previous: PreviousModel) -> dict[int, np.ndarray]:
    """Move every problem to the previous β. Returns, by problem, the [row, (Kβ, error bound)] that still hold."""
    kept, state.stage, known, changes = previous.gradients, "finish", {}, {}
    if kept and not (kept.kernel == kernel_identity(context) and (previous.removed or kept.hold_for(context))):
        kept = None
    can_correct = not context.executor.is_remote and context.n_rows <= context.capacity
    n_removed = previous.removed.vectors.n_rows if previous.removed else 0
    for number, (dual, beta) in enumerate(zip(state.duals, previous.betas(), strict=True)):
        if number >= FEW_PROBLEMS and time.monotonic() > context.executor.threads.deadline:
            break  # the others stay cold
        move_near(context.data, dual, beta.between(0, context.n_rows))
        if dual.problem.n_constraints == 1:
            dual.multipliers[:] = previous.expansion.intercepts[number] - dual.problem.origin
        if not kept:
            continue
        change = dual.beta.net().minus(beta)
        is_changed = (np.abs(change.values) > 1e-13 * np.abs(beta.at(change.rows)))[:, 0]
        if is_changed.sum() + n_removed <= can_correct * len(beta.rows) / 2:
            changes[number] = Coefficients(change.rows[is_changed], change.values[is_changed])
            rows = context.members(dual.problem, slice(0, context.n_rows))
            ours, theirs = matches(rows, kept.each[number].rows)
            known[number] = np.full((len(rows), 2), np.nan)
            known[number][ours] = kept.each[number].values[theirs] * previous.factors[number]
    if n_removed or any(len(change.rows) for change in changes.values()):
        _correct(context, state, previous, changes, known)
    return known


def _correct(
    context: Context, state: State, previous: PreviousModel, changes: dict[int, Coefficients], known: dict
) -> None:
    """Bring the known Kβ up to date with the vectors that are gone, and with the changes that made β feasible."""
    block, removed = context.data.source.read(0, context.n_rows), previous.removed
    sources = [(block, changes)]
    if removed and removed.vectors.n_rows:
        gone = PreviousModel(
            replace(previous.expansion, coefficients=-removed.coefficients),
            np.arange(removed.vectors.n_rows),
            previous.factors,
        )
        sources.append((removed.vectors.read(0, removed.vectors.n_rows), dict(enumerate(gone.betas()))))
    for vectors, each in sources:
        if not (numbers := [number for number in known if len(each[number].rows)]):
            continue
        used, requests = union([each[number].rows for number in numbers]), []
        for number in numbers:
            rows = context.members(state.duals[number].problem, slice(0, context.n_rows))
            requests.append(Request(np.searchsorted(used, each[number].rows), each[number].values[:, 0], rows))
        threads = replace(context.executor.threads, deadline=np.inf)
        found = Prepared(context.kernel, vectors[used]).sums(
            block, requests, FLOAT32, skip_error_of(context, FLOAT32), threads
        )
        for number, sums in zip(numbers, found, strict=True):
            known[number] += np.column_stack([sums.values, sums.error])
            known[number][:, 1] += K_BETA_ROUNDING * np.nan_to_num(np.abs(known[number][:, 0]))
            state.duals[number].evaluations += sums.evaluations


def kernel_identity(context: Context) -> str:
    """The kernel's text. It is empty, and so never a match worth having, if it does not define the kernel."""
    defined = not any(leaf.runs_user_code or leaf.scaling for leaf in context.kernel.leaves())
    return repr(context.kernel) if defined and not isinstance(context.kernel, StoredGram) else ""


class _Matcher:
    """Gives each old row the first new one with its key that no other has."""

    def __init__(self, keys: np.ndarray, numbers: np.ndarray) -> None:
        order = np.argsort(keys, kind="stable")
        self.numbers = numbers[order]
        self.keys, self.next, counts = np.unique(keys[order], return_index=True, return_counts=True)
        self.ends = self.next + counts

    def match(self, keys: np.ndarray, rows: np.ndarray, places: np.ndarray) -> None:
        """Offer these new rows, and write those that are taken into `places`."""
        order = np.argsort(keys, kind="stable")
        keys, rows = keys[order], rows[order]
        kinds = np.searchsorted(self.keys, keys).clip(max=len(self.keys) - 1)
        slots = self.next[kinds] + np.arange(len(keys)) - np.searchsorted(keys, keys)
        is_taken = (self.keys[kinds] == keys) & (slots < self.ends[kinds])
        places[self.numbers[slots[is_taken]]] = rows[is_taken]
        np.add.at(self.next, kinds[is_taken], 1)


def recognised(session: Session, data: Data, previous: PreviousModel, labels: np.ndarray | None) -> PreviousModel:
    """The model with its vectors' rows in this data. `labels` are the vectors' own, if they are known.

    If most vectors are not found, the features have changed, and the rows are taken to be where they were.
    """
    expansion, support, kept = previous.expansion, previous.support, previous.gradients
    if expansion.kernel.is_precomputed or not len(support):
        return previous
    keys = session.column("keys", data.source.n_rows, np.uint64)
    for start, own in each_row_key(session, data.source):
        keys.write(start, own)
    blocks = spans(len(support), reading_rows(session.budget, expansion.vectors, 1))
    wanted = np.concatenate([row_keys(expansion.vectors.read(*span)) for span in blocks])
    places = _places(data, keys, wanted, labels, support)
    if 2 * len(found := np.flatnonzero(places >= 0)) < len(places):
        return previous
    found, lost = found[np.argsort(places[found])], np.flatnonzero(places < 0)
    if kept is not None and kept.keys is not None:
        removed = RemovedVectors(View(expansion.vectors, lost), expansion.coefficients[lost])
        kept = _moved(kept, keys.read(0, len(keys)))
    elif len(lost) or (places != support).any():
        kept, removed = None, None
    else:
        return previous
    # The vectors themselves are not read again, so only their coefficients are put in the new order.
    moved = replace(expansion, coefficients=expansion.coefficients[found])
    return PreviousModel(moved, places[found], previous.factors, kept, removed)


def _places(data: Data, keys: Column, wanted: np.ndarray, labels: np.ndarray | None, old: np.ndarray) -> np.ndarray:
    """Each vector's row, or -1. Of equal rows it takes one with its label, and if it can the one that it had."""
    places, inside = np.full(len(wanted), -1), np.flatnonzero(old < len(keys))
    is_same = keys.take(old[inside]) == wanted[inside]
    if labels is not None:
        is_same &= _label_keys(data.labels(old[inside]).y) == _label_keys(labels[inside])
    places[inside[is_same]] = old[inside[is_same]]
    for with_labels in (True, False)[labels is None :]:
        if not len(left := np.flatnonzero(places < 0)):
            break
        own = wanted[left] + _label_keys(labels[left]) if with_labels and labels is not None else wanted[left]
        matcher, taken = _Matcher(own, left), np.sort(places)
        for block in data.label_blocks():
            free = block.subset(
                np.flatnonzero(taken.take(np.searchsorted(taken, block.rows), mode="clip") != block.rows)
            )
            matcher.match(keys.take(free.rows) + _label_keys(free.y) * np.uint64(with_labels), free.rows, places)
    return places


def _label_keys(y: np.ndarray) -> np.ndarray:
    return row_keys(y[:, None] if y.ndim == 1 else y)


def _moved(kept: KeptGradients, keys: np.ndarray) -> KeptGradients:
    """Equal rows have equal Kβ, so each new row takes that of any old one with its key."""
    assert kept.keys is not None
    each, order = [], np.argsort(keys, kind="stable")
    for stored in kept.each:
        own = kept.keys[stored.rows]
        sorter, sources = np.argsort(own), np.empty(len(keys), np.int64)
        if not len(own):
            each.append(stored)
            continue
        sources[order] = sorter.take(np.searchsorted(own[sorter], keys[order]), mode="clip")
        rows = np.flatnonzero(own[sources] == keys)
        each.append(StoredRows(rows, stored.values[sources[rows]]))
    return KeptGradients.for_keys(each, keys, kept.kernel)
