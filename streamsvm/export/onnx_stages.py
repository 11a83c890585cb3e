"""The middle of an automatic model's ONNX graph, by the steps of `kernels/learned/` and `model/stages.py`.

A term visits only the cells that have rows in them. It makes a cell's points once, and takes its rows one at a time,
so that no array is larger than the rows' points or one cell's.
"""

from collections.abc import Callable

import numpy as np
from onnx import TensorProto

from streamsvm.export.formula import require_small
from streamsvm.export.onnx_features import Entries
from streamsvm.export.onnx_graph import DOUBLE, INT64, Graph
from streamsvm.kernels.learned.axes import Axes
from streamsvm.kernels.learned.metrics import Manhattan, Metric
from streamsvm.kernels.learned.tiles import FURTHEST
from streamsvm.model.expansion import Expansion
from streamsvm.model.stages import CellTree, Term
from streamsvm.rows.source import RowSource, spans

_BLOCK_ROWS = 1 << 14


def stage_outputs(graph: Graph, entries: Entries, expansion: Expansion) -> str:
    """[row, output], for an expansion that has only stages and intercepts."""
    assert expansion.stages is not None
    axes, terms = expansion.stages.axes, [term for term in expansion.stages.terms if term.vectors.n_rows]
    sources = dict.fromkeys(term.vectors for term in terms)
    n_values = sum(one.n_rows * axes.n_axes for one in sources)
    n_values += sum(term.vectors.n_rows * (1 + expansion.n_outputs) for term in terms)
    require_small(4 * n_values, "`save` keeps a model of any size, and training on fewer rows makes a smaller one")
    intercepts = graph.for_each_row(expansion.intercepts, entries.values)
    if not terms:
        return intercepts
    positions = _positions(graph, entries, axes)
    shared = {one: graph.constant(one.read(0, one.n_rows).astype(np.float32, copy=False)) for one in sources}
    total = graph("Sum", *(_term_outputs(graph, axes, term, positions, shared[term.vectors]) for term in terms))
    return graph("Add", intercepts, graph("Log", total) if expansion.stages.is_logarithmic else total)


def _positions(graph: Graph, entries: Entries, axes: Axes) -> str:
    """[row, axis], in float32."""
    parts, n_numeric, lasts = [], axes.n_numeric, np.diff(axes.starts) - 1
    if n_numeric:
        values, firsts = entries.features(graph, axes.features[:n_numeric]), axes.starts[:n_numeric].astype(np.int64)
        knots, ends = axes.knots.astype(np.float64), firsts + lasts[:n_numeric]
        values = graph("Min", graph("Max", values, knots[firsts]), knots[ends])
        whole = graph("Max", graph("Sub", graph.count_below(knots, values, firsts, ends - firsts + 1), 1), 0)
        gaps, slots = np.append(np.diff(knots), 1.0), graph("Add", whole, firsts)
        gaps[ends] = 1
        part = graph("Mul", graph("Sub", values, graph("Gather", knots, slots)), graph("Gather", 1 / gaps, slots))
        parts.append(graph("Add", part, graph.as_double(whole)))
    if n_numeric < axes.n_axes:
        codes = graph("Gather", entries.values, entries.places[axes.features[n_numeric:]], axis=1)
        parts.append(graph("Where", graph("Less", codes, 0.0), lasts[n_numeric:].astype(np.float64), codes))
    return graph("Cast", graph("Concat", *parts, axis=1), to=TensorProto.FLOAT)


def _term_outputs(graph: Graph, axes: Axes, term: Term, positions: str, vectors: str) -> str:
    points_of, n_outputs = _points_maker(graph, axes, term.metric), len(term.weights)
    points = points_of(graph, positions)
    cells = graph("Squeeze", _cells(graph, term.tree, points), [1])
    used = graph("Unique", cells)
    members, coefficients, starts = map(graph.constant, _by_cell(axes, term))

    def add_cell(body: Graph, turn: str, total: str) -> str:
        cell = body("Gather", used, body("Unsqueeze", turn, [0]))
        span = body("Gather", starts, cell), body("Gather", starts, body("Add", cell, 1))
        own = body("Transpose", points_of(body, body("Gather", vectors, body("Slice", members, *span))))
        own = body.as_double(body("Cast", own, to=TensorProto.FLOAT))
        weights = body.as_double(body("Slice", coefficients, *span))
        rows = body("Transpose", body("NonZero", body("Equal", cells, cell)))
        step = Graph(body)
        distances = _distances(body, step, axes, term.metric, own, step.input(step.new_name(), DOUBLE, [None]))
        values = step("Add", step("Exp", step("Neg", step("Min", distances, FURTHEST))), float(term.constant))
        step.output(step.new_name(), step("MatMul", values, weights), DOUBLE, [n_outputs])
        sums = body("Scan", body("GatherND", points, rows), body=step.finished(step.new_name()), num_scan_inputs=1)
        return body("ScatterND", total, rows, sums)

    count = graph("Squeeze", graph("Shape", used), [0])
    total = graph.loop(count, graph.for_each_row(np.zeros(n_outputs), positions), DOUBLE, add_cell)
    return graph("Mul", total, term.weights.astype(np.float64))


def _by_cell(axes: Axes, term: Term) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The numbers and the coefficients of the vectors that count, in the order of their cells, and each cell's start.

    Every cell gets the first vector too, with coefficients of 0, since runtimes differ on empty arrays.
    """
    coefficients, n_cells = term.coefficients.read(0, term.vectors.n_rows), term.tree.n_cells if term.tree else 1
    members = np.flatnonzero(coefficients.any(axis=1)).astype(np.int32)
    cells = np.append(_vector_cells(axes, term.metric, term.tree, term.vectors)[members], np.arange(n_cells))
    order, starts = np.argsort(cells, kind="stable"), np.append(0, np.bincount(cells).cumsum())
    return np.pad(members, (0, n_cells))[order], np.pad(coefficients[members], ((0, n_cells), (0, 0)))[order], starts


def _vector_cells(axes: Axes, metric: Metric, tree: CellTree | None, vectors: RowSource) -> np.ndarray:
    if tree is None:
        return np.zeros(vectors.n_rows, np.int32)
    blocks = (vectors.read(*span) for span in spans(vectors.n_rows, _BLOCK_ROWS))
    return np.concatenate([tree.cells(metric.points(axes, block, np.float64)) for block in blocks])


def _points_maker(outer: Graph, axes: Axes, metric: Metric) -> Callable[[Graph, str], str]:
    """A function from positions to [row, entry]. The rows and the vectors share its tables."""
    n_numeric, starts = axes.n_numeric, axes.starts[:-1].astype(np.int64)
    warp = np.append(metric.warp, 0.0)
    heights, rises = outer.constant(warp), outer.constant(np.diff(warp, append=0.0))
    if isinstance(metric, Manhattan):
        by_level = outer.constant(np.append(metric.radii, 0.0))
    else:
        by_level, projection = outer.constant(metric.lines), outer.constant(metric.projection.astype(np.float64))

    def warped(graph: Graph, positions: str, firsts: np.ndarray) -> str:
        whole = graph("Floor", positions)
        slots = graph("Add", graph("Cast", whole, to=INT64), firsts)
        rise = graph("Mul", graph("Sub", positions, whole), graph("Gather", rises, slots))
        return graph("Add", graph("Gather", heights, slots), rise)

    def points(graph: Graph, positions: str) -> str:
        positions = graph.as_double(positions)
        numbers, levels = (
            graph("Slice", positions, [a], [b], [1]) for a, b in ((0, n_numeric), (n_numeric, len(starts)))
        )
        slots = graph("Add", graph("Cast", levels, to=INT64), starts[n_numeric:] - len(axes.knots))
        if isinstance(metric, Manhattan):
            return graph("Concat", warped(graph, positions, starts), levels, graph("Gather", by_level, slots), axis=1)
        parts = []
        if n_numeric:
            lines = graph("Slice", projection, [0], [n_numeric])
            parts.append(graph("MatMul", warped(graph, numbers, starts[:n_numeric]), lines))
        for category in range(len(starts) - n_numeric):
            parts.append(
                graph("Gather", projection, graph("Gather", by_level, graph("Gather", slots, category, axis=1)))
            )
        return graph("Sum", *parts)

    return points


def _cells(graph: Graph, tree: CellTree | None, points: str) -> str:
    """[row, 1]. A row stays where it is once it has reached a cell."""
    roots = graph.for_each_row(np.zeros(1, np.int64), points)
    if tree is None or tree.n_cells == 1:
        return roots
    depth, nodes = 0, np.zeros(1, np.int64)
    while len(nodes):
        depth, nodes = depth + 1, (children := tree.children[nodes].ravel())[children >= 0]

    def descend(body: Graph, turn: str, places: str) -> str:
        node = body("Max", places, 0)
        values = body("GatherElements", points, body("Gather", tree.entries.astype(np.int64), node), axis=1)
        side = body("Cast", body("Greater", values, body("Gather", tree.cuts.astype(np.float64), node)), to=INT64)
        child = body("Gather", tree.children.ravel().astype(np.int64), body("Add", body("Mul", node, 2), side))
        return body("Where", body("Less", places, 0), places, child)

    return graph("Sub", -1, graph.loop(depth, roots, INT64, descend))


def _distances(cell: Graph, step: Graph, axes: Axes, metric: Metric, vectors: str, point: str) -> str:
    """From one point to the vectors, which are [entry, vector]. What the rows of a cell share is added to `cell`."""
    point = step("Unsqueeze", point, [1])
    if not isinstance(metric, Manhattan):
        differences, softness = step("Sub", vectors, point), float(metric.softness)
        squares = step.sum(step("Mul", differences, differences), 0, keepdims=0)
        return step("Sub", step("Sqrt", step("Add", squares, softness**2)), softness)
    ends = axes.n_axes + (axes.n_axes - axes.n_numeric) * np.arange(3)
    coordinates, levels, radii = (
        (cell("Slice", vectors, [start], [stop]), step("Slice", point, [start], [stop]))
        for start, stop in zip([0, *ends[:2]], ends, strict=True)
    )
    total = step.sum(step("Abs", step("Sub", *coordinates)), 0, keepdims=0)
    if axes.n_axes == axes.n_numeric:
        return total
    differs = step.as_double(step("Not", step("Equal", *levels)))
    return step("Add", total, step.sum(step("Mul", differs, step("Add", *radii)), 0, keepdims=0))
