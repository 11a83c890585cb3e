"""The hierarchical warm start: solve each cluster, then merge the support vectors of siblings upward.

The clusters are those of the divide-and-conquer SVM (Hsieh, Si and Dhillon, 2014), and the merging is that of the
cascade SVM (Graf, Cosatto, Bottou, Durdanovic and Vapnik, 2005). Each solve keeps its own rows' Σβ, so the solutions
of siblings, side by side, are a feasible start for their parent, and so is any mixture of finished and unfinished work.
"""

import time
from collections import deque
from collections.abc import Iterator
from copy import copy
from dataclasses import replace
from typing import Any

import numpy as np

from streamsvm.execution.executor import SharedRows
from streamsvm.execution.memory_plan import ENTRY_BYTES, PAGE_BYTES, clustering_rows
from streamsvm.execution.threads import DaskThreadExecutor
from streamsvm.kernels.threads import ThreadGroup
from streamsvm.model.partition import PartitionTree
from streamsvm.model.report import Level
from streamsvm.problems.coefficients import union
from streamsvm.rows.block import Block
from streamsvm.rows.classes import LABEL_STEP
from streamsvm.rows.source import MemoryRows, spans
from streamsvm.storage.files.column import Column
from streamsvm.trainers.exact.context import Context
from streamsvm.trainers.exact.parallel.shards import Homes
from streamsvm.trainers.exact.solving import ActiveSet, rough_tol, solve_apart
from streamsvm.trainers.exact.starts.clustering import MOST_COLUMNS, fit_tree
from streamsvm.trainers.exact.state import Clusters, DualState, State

LEAF_ROWS = 4000
MOST_LEAVES = 4096  # if memory allows, since the tree is fitted and walked one node at a time
FAN_IN = 8  # siblings that are merged at once
_MANY_VECTORS, _MOSTLY_VECTORS = 0.1, 0.5  # of the rows
Nodes = Iterator[tuple[int, np.ndarray]]  # each node's number within its level, and its rows

_BATCH_SHARE = 0.25  # of the rows that may be held for solving. As they are read, they take much less room.


def hierarchical(context: Context, state: State) -> Iterator[State]:
    if not context.executor.is_remote:
        context = replace(context, executor=DaskThreadExecutor(context.executor.threads))
    if context.shards:
        context.shards.held()  # so that the rows are read only once
    clusters = state.clusters = state.clusters or _cluster_a_sample(context, state)
    leaves, sizes = _assign_rows(context, clusters.tree)
    clusters.leaves = leaves
    if context.shards:
        context.shards.shuffle(_homes(leaves, sizes, context.shards.count))
    if not state.levels:
        yield from _solve_level(context, state, _leaves(context, state.done, leaves, sizes), len(sizes))
    while context.method.finish != "route" and FAN_IN ** (len(state.levels) - 1) < len(sizes):
        width = FAN_IN ** len(state.levels)  # leaves under one node
        if _is_left_to_finish(context, state, -(-len(sizes) // width)):
            return
        yield from _solve_level(
            context, state, _parents(context, state, leaves, width, len(sizes)), -(-len(sizes) // width)
        )


def _is_left_to_finish(context: Context, state: State, n_nodes: int) -> bool:
    """A level repays its time by the rows that it drops, and must drop most if it leaves workers idle."""
    if context.method.finish != "exact":
        return False
    if context.is_parallel and n_nodes < context.executor.slots:
        return len(state.support()) > _MANY_VECTORS * context.n_rows
    return context.is_narrow and len(state.support()) > _MOSTLY_VECTORS * context.n_rows


def _homes(leaves: Column, sizes: np.ndarray, n_shards: int) -> Homes:
    """The leaves go to the shards in turn, so that the next few are solved on different workers.

    A leaf that would be over half a shard takes several turns.
    """
    turns = np.clip(-(-2 * n_shards * sizes // sizes.sum()), 1, n_shards)
    firsts = np.cumsum(turns) - turns
    return lambda rows: (firsts[own := leaves.take(rows)] + rows % turns[own]) % n_shards


def _cluster_a_sample(context: Context, state: State) -> Clusters:
    method, weighted = context.method, context.formulation.weighted_rows()
    n_rows = context.n_rows if weighted is None else len(weighted)
    leaf_rows = min(max(LEAF_ROWS, n_rows // MOST_LEAVES), _node_capacity(context) // 2 or 1)
    n_leaves = min(method.n_partitions or -(-n_rows // leaf_rows), n_rows)
    dense_rows = clustering_rows(context.session.budget, min(context.data.source.n_features, MOST_COLUMNS))
    size = min(n_rows, context.plan.active_rows, dense_rows, max(128 * n_leaves, 4096))
    sample = np.sort(np.random.default_rng(method.seed).choice(n_rows, size, replace=False))
    call = (context.kernel, context.rows(sample if weighted is None else weighted[sample]), n_leaves, method.seed)
    shape = (n_leaves, len(state.duals) if method.finish == "route" else 1, state.duals[0].problem.n_constraints)
    return Clusters(next(context.executor.map("cluster", fit_tree, [call], 1)), np.full(shape, np.nan))


def _assign_rows(context: Context, tree: PartitionTree) -> tuple[Column, np.ndarray]:
    """Each row's leaf, and each leaf's size."""
    source, executor = context.data.source, context.executor
    leaves, sizes = context.session.column("leaves", source.n_rows, np.int32), np.zeros(tree.n_leaves, np.int64)
    blocks = list(spans(source.n_rows, min(context.plan.block_rows, LABEL_STEP)))
    shared = executor.share("tree", copy, tree)
    calls = ((shared, context.rows(slice(*span))) for span in blocks)
    for (start, stop), found in zip(blocks, executor.map("assign", _assign, calls, executor.n_threads), strict=True):
        leaves.write(start, found)
        sizes += np.bincount(found, minlength=len(sizes))
        context.monitor.announce("clustering", stop)
        context.monitor.tick()
    return leaves, sizes


def _assign(threads: ThreadGroup, tree: PartitionTree, block: Block) -> np.ndarray:
    threads.check()
    return tree.leaves(block)


def _solve_level(context: Context, state: State, nodes: Nodes, n_nodes: int) -> Iterator[State]:
    """Solve every problem on each node: on all its rows at a leaf, and on its support vectors above that."""
    started, n_rows, at_once = time.monotonic(), 0, min(context.plan.solvers, n_nodes)
    is_leaf, reader = not state.levels, _NodeReader(context)
    sent: deque[tuple[int, int, int]] = deque()  # each task's node, the node's rows, and the task's first problem

    def active_set(dual: DualState, rows: np.ndarray) -> ActiveSet:
        own = context.members(dual.problem, rows) if is_leaf else rows[dual.beta.at(rows).any(axis=1)]
        return ActiveSet(dual, own, rough_tol(context, dual, own), may_wait=True)

    def groups() -> Iterator[list[ActiveSet]]:
        for number, rows in reader.ahead_of(nodes):
            sets = (active_set(dual, rows) for dual in state.duals)
            for first, group in _in_tasks(sets, context.plan.task_bytes / (4 * at_once + 2)):
                sent.append((number, len(rows), first))
                yield group

    context.monitor.announce("leaves" if is_leaf else "merging")
    for solved in solve_apart(context, "leaf" if is_leaf else "merge", groups(), at_once, reader.rows_of):
        number, size, first = sent.popleft()
        if context.method.finish == "route" and state.clusters:
            for problem, (active, outcome) in enumerate(solved, first):
                state.clusters.multipliers[number, problem] = outcome.multipliers if len(active.rows) else np.nan
        if first + len(solved) == len(state.duals):
            state.done, n_rows = number + 1, n_rows + size
            context.monitor.announce(rows_done=n_rows)
        yield state
    with context.run.lock:
        state.settle()
        state.levels.append(Level(n_nodes, n_rows, len(state.support()), time.monotonic() - started))
        state.done, state.passes = 0, 1


def _in_tasks(sets: Iterator[ActiveSet], n_bytes: float) -> Iterator[tuple[int, list[ActiveSet]]]:
    """A node's active sets in groups of about that size, each with the number of its first. None is without rows."""
    first, n_rows = 0, 0
    group: list[ActiveSet] = []
    for number, active in enumerate(sets):
        needed = 2 * (PAGE_BYTES * len(group) + ENTRY_BYTES * (n_rows + len(active.rows)))
        if n_rows and len(active.rows) and needed > n_bytes:
            yield first, group
            first, n_rows, group = number, 0, []
        group.append(active)
        n_rows += len(active.rows)
    yield first, group


def _leaves(context: Context, first: int, leaves: Column, sizes: np.ndarray) -> Nodes:
    """The leaves from `first` on, without rows of weight 0. One reading of the column serves as many as fit."""
    while first < len(sizes):
        last = first + max(int(np.searchsorted(np.cumsum(sizes[first:]), context.plan.active_rows)), 1)
        rows, nodes = [], []
        for start, stop in spans(context.n_rows, 16 * LABEL_STEP):
            found = leaves.read(start, stop)
            inside = np.flatnonzero((found >= first) & (found < last))
            inside = inside[context.formulation.has_weight(context.data.labels(start + inside))]
            rows.append(start + inside)
            nodes.append(found[inside])
        yield from _by_node(context, np.concatenate(rows), np.concatenate(nodes), _node_capacity(context))
        first = last


def _parents(context: Context, state: State, leaves: Column, width: int, n_leaves: int) -> Nodes:
    """This level's unsolved nodes, each with the support vectors of its leaves."""
    vectors = state.support()
    nodes = leaves.take(vectors) // width
    capacity = _node_capacity(context) if width < n_leaves else context.capacity  # the root is solved alone
    return _by_node(context, vectors[nodes >= state.done], nodes[nodes >= state.done], capacity)


def _by_node(context: Context, rows: np.ndarray, nodes: np.ndarray, capacity: int) -> Nodes:
    """A node too large for the budget is left to the finish, if there is one."""
    order = np.argsort(nodes, kind="stable")
    for own in np.split(order, np.flatnonzero(np.diff(nodes[order])) + 1):
        if 0 < len(own) <= capacity:
            yield int(nodes[own[0]]), rows[own]
        elif len(own) and context.method.finish != "exact":
            raise ValueError(
                f'finish="{context.method.finish}" needs {len(own):,} rows of one cluster in memory, but the budget '
                f'holds {capacity:,}: raise memory or n_partitions, or use finish="exact"'
            )


def _node_capacity(context: Context) -> int:
    """The most rows in one of the nodes that are solved side by side."""
    return context.capacity // (context.plan.solvers + 1)


class _NodeReader:
    """Reads many clusters at once. Their rows lie all over a file, so reading each alone would read most of it."""

    def __init__(self, context: Context) -> None:
        self.context = context
        self.shared: SharedRows | None = None

    def ahead_of(self, nodes: Nodes) -> Nodes:
        """The same nodes. When one is yielded, `rows_of` serves its rows."""
        context = self.context
        is_at_hand = context.executor.is_remote or context.shards or isinstance(context.data.source, MemoryRows)
        for batch in _batches(nodes, 0 if is_at_hand else _BATCH_SHARE * context.capacity):
            self.shared = None
            if len(batch) > 1:
                rows = union([own for _, own in batch])
                self.shared = SharedRows(context.executor, "nodes", rows, context.rows(rows))
            yield from batch
        self.shared = None

    def rows_of(self, rows: np.ndarray) -> Any:
        return self.shared.some(rows) if self.shared else self.context.rows(rows)


def _batches(nodes: Nodes, most_rows: float) -> Iterator[list[tuple[int, np.ndarray]]]:
    batch: list[tuple[int, np.ndarray]] = []
    n_rows = 0
    for node in nodes:
        if batch and n_rows + len(node[1]) > most_rows:
            yield batch
            batch, n_rows = [], 0
        batch.append(node)
        n_rows += len(node[1])
    if batch:
        yield batch
