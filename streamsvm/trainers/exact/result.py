"""From a finished, or interrupted, run to decision functions and their report."""

from functools import partial

import numpy as np
from scipy import sparse

from streamsvm.execution.memory_plan import MODEL_SHARE
from streamsvm.execution.session import Session
from streamsvm.kernels.base import Kernel
from streamsvm.model.expansion import Expansion, Routing
from streamsvm.problems.coefficients import as_columns
from streamsvm.problems.formulations import Separation
from streamsvm.rows.block import Block
from streamsvm.rows.source import MemoryRows, RowSource
from streamsvm.rows.view import Selection, View
from streamsvm.storage.hdf5.archive import read_archive, write_archive
from streamsvm.trainers.exact.context import Context
from streamsvm.trainers.exact.report import lacks_margin, report_of
from streamsvm.trainers.exact.state import Clusters, State
from streamsvm.trainers.trainer import Trained


def result_of(context: Context, state: State) -> Trained:
    support, beta = as_columns([dual.beta.net() for dual in state.duals])
    scales = np.array([dual.problem.scale(dual.multipliers) for dual in state.duals])
    intercepts, routing = np.array([dual.problem.intercept(dual.multipliers) for dual in state.duals]), None
    if context.method.finish == "route" and state.clusters is not None and state.levels:
        routing, intercepts = _routing(state, state.clusters, support, beta), np.zeros(len(scales))
    else:
        beta.data *= np.repeat(scales, np.diff(beta.indptr))
    vectors = support_vectors(context.session, context.kernel, context.data.source, support)
    expansion = Expansion(context.kernel, vectors, beta.tocsr(), intercepts, routing)
    del beta  # with many problems, this and the reports are the peak
    report = report_of(context, state, scales, len(support))
    is_unchecked = state.stage == "done" and all(dual.certificate is None for dual in state.duals)
    has_no_margin = any(lacks_margin(context, dual) for dual in state.duals)
    return Trained(expansion, report, support, scales, is_unchecked=is_unchecked, lacks_margin=has_no_margin)


def support_vectors(session: Session, kernel: Kernel, source: RowSource, support: np.ndarray) -> RowSource:
    return kept_rows(session, View(source, support, partial(_essentials, kernel)))


def kept_rows(session: Session, rows: RowSource) -> RowSource:
    """A copy that outlives the data: in memory, or if too large in a nameless file that goes when it does."""
    if rows.n_rows * rows.row_bytes <= MODEL_SHARE * session.budget:
        return MemoryRows(rows.read(0, rows.n_rows).copy())
    path = session.scratch.path("vectors.h5")
    with write_archive(path, "streamsvm-scratch", 1) as archive:
        archive.put_rows("vectors", rows)
    with read_archive(path, "streamsvm-scratch", 1) as stored:
        return stored.rows("vectors")


def _essentials(kernel: Kernel, block: Block, _: Selection) -> Block:
    return kernel.stored_columns(block)


def _routing(state: State, clusters: Clusters, support: np.ndarray, beta: sparse.csc_array) -> Routing:
    """Also scales `beta` into each leaf's coefficients."""
    assert clusters.leaves is not None
    leaves, n_leaves = clusters.leaves.take(support), clusters.tree.n_leaves
    intercepts = np.zeros((n_leaves, len(state.duals)))
    for number, dual in enumerate(state.duals):
        own = slice(*beta.indptr[number : number + 2])
        owners, multipliers = leaves[beta.indices[own]], clusters.multipliers[:, number]
        scales = np.array([dual.problem.scale(own_multipliers) for own_multipliers in multipliers])
        column = np.array([dual.problem.intercept(own_multipliers) for own_multipliers in multipliers])
        if isinstance(dual.problem, Separation):  # a leaf with one class predicts that class
            positive, negative = (np.bincount(owners, sign * beta.data[own] > 0, n_leaves) > 0 for sign in (1, -1))
            lone = positive != negative
            scales[lone], column[lone] = 0.0, np.where(positive[lone], 1.0, -1.0)
        known = ~np.isnan(column)
        intercepts[:, number] = np.where(known, column, column[known].mean() if known.any() else 0.0)
        beta.data[own] *= scales[owners]
    return Routing(clusters.tree, leaves, intercepts)
