"""A fitted model's work on many rows, done by a cluster's workers a stretch of rows at a time.

Each task gets the model and its rows as a program on one machine would have them. So whatever follows from a model's
outputs, such as scores or a file of predictions, comes from the same code on a cluster too.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import sparse

from streamsvm.execution.executor import unchanged
from streamsvm.execution.held import Held
from streamsvm.execution.memory_plan import MODEL_SHARE, part_rows
from streamsvm.execution.session import Session, reporting
from streamsvm.execution.settings import Progress, Resources
from streamsvm.fitting.inputs import Input
from streamsvm.kernels.standard import Linear
from streamsvm.kernels.threads import ThreadGroup
from streamsvm.model.expansion import Expansion
from streamsvm.model.model import Model
from streamsvm.passes.prediction import outputs
from streamsvm.passes.spread_stages import is_spread, spread_outputs
from streamsvm.problems.folds import workspace
from streamsvm.rows.block import Block
from streamsvm.rows.source import MemoryRows, RowSource
from streamsvm.storage.files.column import Column, MemoryColumn

_LEAST_BUDGET = 32_000_000  # of a task, however many threads its worker has
_OUTPUT_BYTES = 64  # for each output of a row, with what is made of it


@dataclass(frozen=True)
class Stretches:
    """Each has a pair of results: one that the driver may take, and one that stays on its worker."""

    session: Session
    parts: list[Any]
    starts: list[int]

    def taken(self) -> Iterator[Any]:
        executor = self.session.executor
        for done, found in zip(
            self.starts[1:], executor.map("result", _first, zip(self.parts), executor.n_threads), strict=True
        ):
            self.session.report(Progress("predicting", 0, done, self.starts[-1], 0, None))
            yield found

    def held(self, dtype: Any) -> Held:
        """The second results, which have a value for each row."""
        assert self.session.cluster is not None
        return self.session.cluster.held(self.parts, self.starts, _second, np.zeros(0, dtype))


def is_sent_whole(session: Session, expansion: Expansion) -> bool:
    """Whether each worker gets the model's vectors. If not, a task gets its rows' outputs, and no others."""
    n_bytes = sum(term.vectors.n_rows * term.vectors.row_bytes for term in expansion.terms)
    return n_bytes <= MODEL_SHARE * session.budget and not is_spread(session, expansion)


def on_stretches(session: Session, fitted: Any, inputs: Input, task: Callable[..., tuple], *columns: Any) -> Stretches:
    """`task(fitted, inputs, first_row, *values)` for each stretch of the aligned `inputs`, and of further columns."""
    cluster, source, model, known = session.cluster, inputs.source, fitted.model, None
    assert cluster is not None
    if not is_sent_whole(session, expansion := model.expansion):
        model, known = _without_vectors(model), _known_outputs(session, expansion, source)
    budget = max(session.budget // (2 * cluster.n_threads), min(session.budget, _LEAST_BUDGET))
    own = replace(fitted, model=model, resources=Resources(budget))
    described = {name: vars(inputs)[name] for name in ("first_index", "feature_names", "label_names", "table")}
    shared, columns = cluster.share("model", unchanged, (own, task, described)), (inputs.labels, known, *columns)
    most = part_rows(session.budget, cluster.n_threads, source.row_bytes + _OUTPUT_BYTES * expansion.n_outputs)
    ranges = cluster.stretches(source, most)
    calls = (
        (shared, cluster.rows(source, slice(*span)), span[0], *(cluster.values(one, span) for one in columns))
        for span in ranges
    )
    parts = cluster.keep("apply", _applied, calls, cluster.n_threads)
    return Stretches(session, parts, [0, *(stop for _, stop in ranges)])


def without_named_rows(fitted: Any) -> Any:
    """For tasks that list no similar rows, and so need no copy of every training row."""
    return replace(fitted, model=replace(fitted.model, named_rows=None))


def _without_vectors(model: Model) -> Model:
    n_outputs = model.expansion.n_outputs
    nothing = MemoryRows(np.zeros((0, model.n_features))), sparse.csr_array((0, n_outputs)), np.zeros(n_outputs)
    return replace(model, expansion=Expansion(Linear(), *nothing), named_rows=None)


def _known_outputs(session: Session, expansion: Expansion, source: RowSource) -> Column:
    if is_spread(session, expansion):
        return spread_outputs(session, expansion, source)
    dtype = np.dtype((np.float64, (expansion.n_outputs,)))
    return workspace(session).collected(outputs(session, expansion, source), source.n_rows, dtype)


def _applied(
    threads: ThreadGroup, shared: tuple, block: Block, first_row: int, labels: Any, known: Any, *values: Any
) -> tuple:
    fitted, task, described = shared
    read_labels, read_outputs = (None if one is None else MemoryColumn(one).read for one in (labels, known))
    inputs = Input(MemoryRows(block), read_labels, outputs=read_outputs, **described)
    threads.check()
    with reporting(None):
        return task(
            replace(fitted, resources=replace(fitted.resources, n_jobs=threads.size)), inputs, first_row, *values
        )


def _first(threads: ThreadGroup, results: tuple) -> Any:
    return results[0]


def _second(results: tuple, selection: Any) -> np.ndarray:
    return results[1][selection]
