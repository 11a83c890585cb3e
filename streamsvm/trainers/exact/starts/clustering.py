"""Fit a tree of balanced clusters to a sample, by splitting with 2-means again and again."""

from typing import NamedTuple

import numpy as np

from streamsvm.kernels.base import Kernel
from streamsvm.kernels.blas import serial_blas
from streamsvm.kernels.threads import ThreadGroup
from streamsvm.model.partition import PartitionTree, only_columns
from streamsvm.rows.block import Block, dense, is_sparse
from streamsvm.rows.scaling import ColumnStatistics

MOST_COLUMNS = 256
_ROWS_PER_SPLIT = 512


class Metric(NamedTuple):
    """How the kernel measures distance: the columns that count most, and the factor by which it stretches each."""

    columns: np.ndarray
    stretch: np.ndarray

    @classmethod
    def of(cls, kernel: Kernel, sample: Block) -> "Metric":
        """Of several kernels, each column takes the least stretch, so that rows are near if any kernel says so."""
        leaves = [leaf for leaf in kernel.leaves() if hasattr(leaf, "gamma")] or kernel.leaves()[:1]
        is_wide = is_sparse(sample) and sample.shape[1] > MOST_COLUMNS
        columns = np.union1d(sample.indices, [0]) if is_wide else np.arange(sample.shape[1])
        stretch = np.min([_stretch(leaf, columns, len(leaves) > 1) for leaf in leaves], axis=0)
        if len(columns) <= MOST_COLUMNS:
            return cls(columns, stretch)
        spread = ColumnStatistics.of(only_columns(sample, columns)).scatter * stretch**2
        kept = np.sort(np.argsort(-spread, kind="stable")[:MOST_COLUMNS])
        return cls(columns[kept], stretch[kept])

    def points(self, block: Block) -> np.ndarray:
        return dense(only_columns(block, self.columns)) * self.stretch


def fit_tree(threads: ThreadGroup, kernel: Kernel, sample: Block, n_leaves: int, seed: int) -> PartitionTree:
    from threadpoolctl import threadpool_limits

    columns, metric = Metric.of(kernel, sample)
    points = dense(only_columns(sample, columns)).astype(np.float64)
    normals, cuts = np.zeros((n_leaves - 1, len(columns))), np.zeros(n_leaves - 1)
    children = np.zeros((n_leaves - 1, 2), np.int64)
    pending, n_nodes = [(0, np.arange(len(points)), 0, n_leaves)] if n_leaves > 1 else [], 1
    with serial_blas(), threadpool_limits(1, "openmp"):  # KMeans sets and restores the limit of BLAS too
        while pending:
            threads.check()
            node, index, first_leaf, count = pending.pop()
            normals[node], cuts[node], n_left = _split(points[index], metric, count, seed)
            right = points[index] @ normals[node] > cuts[node]
            halves = (index[~right], first_leaf, n_left), (index[right], first_leaf + n_left, count - n_left)
            for side, half in enumerate(halves):
                children[node, side] = ~half[1] if half[2] == 1 else n_nodes
                if half[2] > 1:
                    pending.append((n_nodes, *half))
                    n_nodes += 1
    return PartitionTree(columns, normals, cuts, children)


def _split(points: np.ndarray, metric: np.ndarray, n_leaves: int, seed: int) -> tuple[np.ndarray, float, int]:
    """A hyperplane between two clusters, and how many of the leaves lie to its left.

    The cut stays where 2-means puts it if the leaves then come out within a third of equal in size.
    """
    from sklearn.cluster import KMeans

    if len(points) < 2:
        return np.zeros(points.shape[1]), 0.0, n_leaves // 2
    some = points[:: -(-len(points) // _ROWS_PER_SPLIT)] * metric
    left = right = some[0]
    if (some != some[0]).any():  # KMeans warns of equal rows
        left, right = KMeans(2, n_init=1, max_iter=20, random_state=seed % 2**32).fit(some).cluster_centers_
    normal, cut = (right - left) * metric, float((right - left) @ (right + left) / 2)
    heights = points @ normal
    share = float(np.mean(heights <= cut))
    n_left = int(np.clip(round(share * n_leaves), 1, n_leaves - 1))
    if max(share / n_left, (1 - share) / (n_leaves - n_left)) * n_leaves > 4 / 3:
        cut = float(np.quantile(heights, n_left / n_leaves))
    return normal, cut, n_left


def _stretch(leaf: Kernel, columns: np.ndarray, is_compared: bool) -> np.ndarray:
    """One gamma stretches all columns alike, which matters only beside another kernel."""
    stretch, gamma = np.ones(len(columns)), getattr(leaf, "gamma", None)
    if leaf.scaling is not None:
        stretch *= leaf.scaling.factor[columns]
    if isinstance(gamma, tuple):
        return stretch * np.sqrt(gamma)[columns]
    return stretch * np.sqrt(gamma) if is_compared and gamma else stretch
