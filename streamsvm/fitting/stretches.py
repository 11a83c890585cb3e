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
from streamsvm.execution.held import Held, Pick
from streamsvm.execution.memory_plan import MODEL_SHARE, part_rows
from streamsvm.execution.session import Session, reporting
from streamsvm.execution.settings import Progress, Resources
from streamsvm.fitting.inputs import Input
from streamsvm.kernels.standard import Linear
from streamsvm.kernels.threads import ThreadGroup
from streamsvm.model.expansion import Expansion
from streamsvm.passes.prediction import outputs
from streamsvm.passes.spread_stages import is_spread, spread_outputs
from streamsvm.problems.folds import workspace
from streamsvm.rows.block import Block
from streamsvm.rows.source import MemoryRows
from streamsvm.storage.files.column import MemoryColumn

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
        pick: Pick = _second
        return self.session.cluster.held(self.parts, self.starts, pick, np.zeros(0, dtype))


def is_sent_whole(session: Session, expansion: Expansion) -> bool:
    """Whether each worker gets the model's vectors. If not, a task gets its rows' outputs, and no others."""
    n_bytes = sum(term.vectors.n_rows * term.vectors.row_bytes for term in expansion.terms)
    return n_bytes <= MODEL_SHARE * session.budget and not is_spread(session, expansion)


def on_stretches(session: Session, fitted: Any, inputs: Input, task: Callable[..., tuple], *columns: Any) -> Stretches:
    """`task(fitted, inputs, first_row, *values)` for each stretch of the aligned `inputs`, and of further columns."""
    cluster, source, model, known = session.cluster, inputs.source, fitted.model, None
    assert cluster is not None
    if not is_sent_whole(session, expansion := model.expansion):
        nothing = MemoryRows(np.zeros((0, model.n_features))), sparse.csr_array((0, expansion.n_outputs))
        model = replace(model, expansion=Expansion(Linear(), *nothing, np.zeros(expansion.n_outputs)), named_rows=None)
        dtype = np.dtype((np.float64, (expansion.n_outputs,)))
        known = (
            spread_outputs(session, expansion, source)
            if is_spread(session, expansion)
            else workspace(session).collected(outputs(session, expansion, source), source.n_rows, dtype)
        )
    own = replace(fitted, model=model, resources=Resources(session.budget // (2 * cluster.n_threads)))
    shared = cluster.share("model", unchanged, (own, task, replace(inputs, source=None, **dict.fromkeys(_READERS))))  # type: ignore[arg-type]
    most = part_rows(session.budget, cluster.n_threads, source.row_bytes + _OUTPUT_BYTES * expansion.n_outputs)
    ranges = cluster.stretches(source, most)
    calls = (
        (
            shared,
            cluster.rows(source, slice(*span)),
            span[0],
            *(cluster.values(one, span) for one in (inputs.labels, known, *columns)),
        )
        for span in ranges
    )
    return Stretches(
        session, cluster.keep("apply", _applied, calls, cluster.n_threads), [0, *(stop for _, stop in ranges)]
    )


_READERS = "labels", "weights", "groups", "times"


def _applied(
    threads: ThreadGroup, shared: tuple, block: Block, first_row: int, labels: Any, known: Any, *values: Any
) -> tuple:
    fitted, task, inputs = shared
    read_labels, read_outputs = (None if one is None else MemoryColumn(one).read for one in (labels, known))
    inputs = replace(inputs, source=MemoryRows(block), labels=read_labels, outputs=read_outputs)
    threads.check()
    with reporting(None):
        return task(
            replace(fitted, resources=replace(fitted.resources, n_jobs=threads.size)), inputs, first_row, *values
        )


def _first(threads: ThreadGroup, results: tuple) -> Any:
    return results[0]


def _second(results: tuple, selection: Any) -> np.ndarray:
    return results[1][selection]
