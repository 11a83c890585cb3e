"""Each row's decision values from models that were trained without it."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from streamsvm.exact.result import Trained
from streamsvm.exact.starts.previous_model import PreviousModel
from streamsvm.exact.train import Continuity, train
from streamsvm.execution.session import Session
from streamsvm.execution.settings import Checkpoint, Method
from streamsvm.model.expansion import Expansion, Routing
from streamsvm.passes.prediction import outputs
from streamsvm.problems.folds import calibration_folds, with_its_groups
from streamsvm.problems.formulations import FEW_PROBLEMS, Problem
from streamsvm.problems.labels import LABEL_STEP, Data, Labels
from streamsvm.rows.source import spans
from streamsvm.rows.view import View
from streamsvm.storage.files.column import Column

N_FOLDS = 5
LabelledValues = Iterator[tuple[Labels, np.ndarray]]  # rows, and their [row, output] decision values


@dataclass(frozen=True)
class _Outside:
    """Selects the training rows for one fold, which are the rows outside it."""

    folds: Column
    fold: int

    def __call__(self, labels: Labels) -> np.ndarray:
        return self.folds.take(labels.rows) != self.fold


def held_out(
    session: Session,
    data: Data,
    problems: Sequence[Problem],
    full: Trained,
    method: Method,
    checkpoint: Checkpoint | None,
) -> LabelledValues:
    """Yield the held-out values fold by fold. Each fold starts from the `full` model. Raises Stopped if time runs out.

    All folds are trained in one run, so that they share its passes and its checkpoint. With many problems and no
    checkpoint, each fold has its own run instead, which takes a fifth of the memory.
    """
    session.executor.threads.check()
    checkpoint, data = with_its_groups(checkpoint, data)
    folds = fold_column(session, data, method.seed)
    folds_per_run = N_FOLDS if checkpoint or len(problems) <= FEW_PROBLEMS else 1
    method = replace(method, copies=method.copies / folds_per_run)
    repeated = replace(
        full.expansion,
        coefficients=sparse.hstack([full.expansion.coefficients] * folds_per_run, "csr"),
        intercepts=np.tile(full.expansion.intercepts, folds_per_run),
    )
    previous = PreviousModel(repeated, full.support, np.tile(1 / full.scales, folds_per_run))
    continuity = Continuity(checkpoint, previous)
    for first in range(0, N_FOLDS, folds_per_run):
        outsides = [_Outside(folds, fold) for fold in range(first, first + folds_per_run)]
        fold_problems = [replace(one.lenient(), only=outside) for outside in outsides for one in problems]
        models = train(session, data, repeated.kernel, fold_problems, method, continuity).expansion
        session.executor.threads.check()
        for place, outside in enumerate(outsides):
            own = select_outputs(models, slice(place * len(problems), (place + 1) * len(problems)))
            yield from _values_in(session, data, own, outside)


def refitted(session: Session, data: Data, seed: int, fit: Callable[[Data], Expansion]) -> LabelledValues:
    """The same for any trainer. It is given the data with a weight of 0 for the rows of one fold."""
    folds, weights = fold_column(session, data, seed), session.column("fold-weights", data.source.n_rows, np.float64)
    for fold in range(N_FOLDS):
        session.executor.threads.check()
        outside = _Outside(folds, fold)
        for labels in data.label_blocks():
            weights.write(int(labels.rows[0]), labels.weight * outside(labels))
        expansion = fit(replace(data, weight=weights))
        session.executor.threads.check()
        yield from _values_in(session, data, expansion, outside)


def _values_in(session: Session, data: Data, expansion: Expansion, outside: _Outside) -> LabelledValues:
    for start, stop in spans(data.source.n_rows, 8 * LABEL_STEP):
        rows = start + np.flatnonzero(outside.folds.read(start, stop) == outside.fold)
        yield from labelled_values(session, data, expansion, rows)


def state_copies(with_folds: bool, with_checkpoint: bool) -> float:
    """How many copies of each problem's state a fit holds. A checkpoint copies the state that it saves."""
    if with_checkpoint:
        return 1 + 2 * N_FOLDS if with_folds else 2
    return 2.5 if with_folds else 1


def labelled_values(session: Session, data: Data, expansion: Expansion, rows: np.ndarray) -> LabelledValues:
    """The labels and the decision values of these rows, a block at a time."""
    done = 0
    for values in outputs(session, expansion, View(data.source, rows)):
        yield data.labels(rows[done : done + len(values)]), values
        done += len(values)


def fold_column(session: Session, data: Data, seed: int) -> Column:
    return calibration_folds(session, data, N_FOLDS, seed)


def select_outputs(expansion: Expansion, chosen: slice | np.ndarray) -> Expansion:
    """The expansion for the chosen outputs, with only the vectors that they use."""
    coefficients, routing = expansion.coefficients[:, chosen], expansion.routing
    used = np.flatnonzero(np.diff(coefficients.indptr))
    if routing is not None:
        routing = Routing(routing.tree, routing.vector_leaves[used], routing.intercepts[:, chosen])
    vectors = View(expansion.vectors, used)
    return Expansion(expansion.kernel, vectors, coefficients[used], expansion.intercepts[chosen], routing)
