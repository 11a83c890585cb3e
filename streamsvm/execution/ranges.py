"""A pass over some columns, which stays on a cluster's workers if they hold them."""

from collections.abc import Callable, Iterator
from typing import Any

from streamsvm.execution.memory_plan import part_rows
from streamsvm.execution.session import Session
from streamsvm.kernels.threads import ThreadGroup
from streamsvm.rows.source import spans

_ROW_BYTES = 64


def each_range(session: Session, n_rows: int, step: int, function: Callable[..., Any], *columns: Any) -> Iterator[Any]:
    """`function(first_row, *values)` for consecutive ranges, of `step` rows on this machine.

    A column may also be None, or a function that reads ranges.
    """
    if (cluster := session.cluster) is None or not cluster.holds(columns[0]):
        readers = [one and getattr(one, "read", one) for one in columns]
        return (function(span[0], *(read and read(*span) for read in readers)) for span in spans(n_rows, step))
    ranges = cluster.stretches(columns[0], part_rows(session.budget, cluster.n_threads, _ROW_BYTES))
    calls = ((function, span[0], *(cluster.values(one, span) for one in columns)) for span in ranges)
    return cluster.map("labels", _called, calls, cluster.n_threads)


def _called(threads: ThreadGroup, function: Callable[..., Any], *arguments: Any) -> Any:
    return function(*arguments)
