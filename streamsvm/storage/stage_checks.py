"""Whether the stages in a model file have the sizes and the indices that compiled code trusts them to have."""

import numpy as np

from streamsvm.kernels.learned.axes import Axes
from streamsvm.kernels.learned.metrics import Manhattan, Metric
from streamsvm.model.stages import CellTree, Stages, Term
from streamsvm.rows.source import RowSource, rows_within, spans
from streamsvm.storage.files.column import PIECE_BYTES
from streamsvm.storage.model_parts import PartRows


def is_sound(stages: Stages, n_features: int, n_outputs: int) -> bool:
    axes = stages.axes
    return (
        _are_indices(axes.features, (axes.n_axes,), n_features)
        and _are_indices(axes.starts, (axes.n_axes + 1,), np.inf)
        and axes.starts[0] == 0
        and bool((np.diff(axes.starts) > 0).all())
        and axes.knots.shape == (axes.starts[axes.n_numeric],)
        and all(_is_term(term, axes, n_outputs) for term in stages.terms)
        and all(_are_positions(vectors, axes) for vectors in {term.vectors for term in stages.terms})
    )


def _is_term(term: Term, axes: Axes, n_outputs: int) -> bool:
    coefficients = term.coefficients
    return (
        (coefficients.n_rows, coefficients.n_features, coefficients.is_sparse)
        == (term.vectors.n_rows, n_outputs, False)
        and term.weights.shape == (n_outputs,)
        and _is_metric(term.metric, axes)
        and (term.tree is None or _is_tree(term.tree, _width(axes, term.metric)))
    )


def _is_metric(metric: Metric, axes: Axes) -> bool:
    n_levels = axes.starts[-1] - len(axes.knots)
    if isinstance(metric, Manhattan):
        return metric.warp.shape == (axes.starts[-1],) and metric.radii.shape == (n_levels,)
    return (
        metric.warp.shape == axes.knots.shape
        and metric.projection.ndim == 2
        and len(metric.projection) >= axes.n_numeric
        and _are_indices(metric.lines, (n_levels,), len(metric.projection))
        and metric.softness >= 0
    )


def _is_tree(tree: CellTree, width: int) -> bool:
    """If all but the root are children exactly once, every descent ends in a cell."""
    n_nodes = len(tree.cuts)
    return not n_nodes or (
        _are_indices(tree.entries, tree.cuts.shape, width)
        and tree.children.shape == (*tree.cuts.shape, 2)
        and tree.children.dtype.kind == "i"
        and np.array_equal(np.sort(tree.children, axis=None), np.r_[-tree.n_cells : 0, 1:n_nodes])
    )


def _are_positions(vectors: RowSource, axes: Axes) -> bool:
    blocks = (vectors.read(*span) for span in spans(vectors.n_rows, rows_within(vectors, PIECE_BYTES)))
    lasts, has_form = np.diff(axes.starts) - 1, vectors.n_features == axes.n_axes and not vectors.is_sparse
    if isinstance(vectors, PartRows):  # which checks each block that it reads
        return has_form and vectors.limits == lasts.tolist()
    return has_form and all(((block >= 0) & (block <= lasts)).all() for block in blocks)


def _are_indices(values: np.ndarray, shape: tuple, count: float) -> bool:
    return values.shape == shape and values.dtype.kind in "iu" and bool(((values >= 0) & (values < count)).all())


def _width(axes: Axes, metric: Metric) -> int:
    return metric.points(axes, np.zeros((1, axes.n_axes), np.float32), np.float64).values.size
