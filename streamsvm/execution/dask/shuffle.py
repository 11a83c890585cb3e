"""An exchange of records between all the parts of some rows, by Dask's peer-to-peer rechunking.

The pieces are the cells of a matrix, with a line for each sender and a column for each receiver. Rechunking it from
lines to columns sends them straight from worker to worker, through their disks. It takes one task for each line and
one for each column, where a graph of plain tasks would take one for each cell.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from dask.sizeof import sizeof
from dask.task_spec import Task, TaskRef

from streamsvm.kernels.threads import ThreadGroup

Graph = dict[Any, Task]


class _Pieces(np.ndarray):
    """Dask holds a sender back by the size of what it has yet to send, and would count only the pointers."""


@sizeof.register(_Pieces)
def _size_of(pieces: _Pieces) -> int:
    return sum(piece.nbytes for piece in pieces.flat)


def line(threads: ThreadGroup, count: int, split: Callable[..., Any], *arguments: Any) -> np.ndarray:
    """`split` gives records, and the receiver of each. Those for one receiver keep their order."""
    records, receivers = split(threads, *arguments)
    order = np.argsort(receivers.astype(np.min_scalar_type(count)), kind="stable")
    pieces = np.empty((1, count), object).view(_Pieces)
    for receiver, own in enumerate(np.split(order, np.cumsum(np.bincount(receivers, minlength=count))[:-1])):
        pieces[0, receiver] = records.take(own).view(np.uint8)  # a description of the fields would slow each pickle
    return pieces


def column(threads: ThreadGroup, pieces: np.ndarray, dtype: np.dtype, merge: Callable[..., Any], *others: Any) -> Any:
    """`merge` gets the records from each sender in turn."""
    return merge(threads, [piece.view(dtype) for piece in pieces.flat], *others)


def transposed(name: str, lines: Iterable[Task], count: int) -> tuple[Graph, list[TaskRef]]:
    """The graph, and what stands for each column in it. The lines have the keys (name, number, 0)."""
    import dask.array

    graph = {task.key: task for task in lines}
    matrix = dask.array.Array(graph, name, ((1,) * len(graph), (count,)), meta=np.empty((0, 0), object))
    matrix = matrix.rechunk((len(graph), 1), method="p2p")
    return dict(matrix.__dask_graph__()), [TaskRef((matrix.name, 0, number)) for number in range(count)]


def fused(graph: Graph, keys: Iterable[Any]) -> Graph:
    """With each of these tasks inside the one task that takes it, so that lines and columns never wait in memory."""
    takers = defaultdict(list)
    for taker, task in graph.items():
        if len(taken := [key for key in task.dependencies if key in graph]) == 1:
            takers[taken[0]].append(taker)
    for key in dict.fromkeys(keys):
        if len(takers[key]) == 1:
            (taker,) = takers[key]
            graph[taker] = Task.fuse(graph.pop(key), graph[taker], key=taker)
    return graph
