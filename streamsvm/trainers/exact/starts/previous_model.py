"""Start from a previous model: of the same rows with another C, or of rows that these partly share."""

import time
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from streamsvm.kernels.operator import FLOAT32
from streamsvm.kernels.prepared import Prepared, Request
from streamsvm.model.expansion import Expansion
from streamsvm.passes.statistics import digest, each_row_key, keys_digest
from streamsvm.problems.coefficients import Coefficients, matches, union
from streamsvm.problems.formulations import FEW_PROBLEMS
from streamsvm.rows.source import RowSource
from streamsvm.solver.dual import K_BETA_ROUNDING
from streamsvm.trainers.exact.context import Context
from streamsvm.trainers.exact.dual_state import StoredRows
from streamsvm.trainers.exact.starts.feasible import move_near
from streamsvm.trainers.exact.state import State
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
    return repr(context.kernel) if defined else ""
