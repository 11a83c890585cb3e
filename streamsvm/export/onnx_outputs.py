"""The middle of an ONNX model: from features to the outputs of a `Formula`, by the same steps as its own."""

from collections.abc import Callable
from functools import partial, reduce

import numpy as np

from streamsvm.export.formula import DISTANCES, TINY, Formula, Leaf
from streamsvm.export.onnx_graph import BOOL, DOUBLE, INT64, Graph
from streamsvm.rows.block import Block, is_sparse

_STEP_VALUES = 1024  # of each row, in one step of a loop: enough to hide the cost of the step

Term = Callable[..., str]  # from a graph, some of the rows' values and the entries that meet them


def outputs(graph: Graph, rows: str, formula: Formula) -> str:
    """[row, output]"""
    terms = []
    for weight, leaves in formula.terms:
        product = reduce(partial(graph, "Mul"), (_gram(graph, rows, leaf) for leaf in leaves))
        terms.append(product if weight == 1 else graph("Mul", product, weight))
    return graph("Add", _dots(graph, reduce(partial(graph, "Add"), terms), formula.coefficients.T), formula.intercepts)


def _gram(graph: Graph, features: str, leaf: Leaf) -> str:
    """[row, vector]"""
    rows = graph("Mul", graph("Sub", features, leaf.centre), leaf.factor)
    if leaf.name in DISTANCES:
        return graph("Exp", graph("Neg", _distances(graph, features, rows, leaf)))
    dots = _dots(graph, rows, leaf.vectors)
    if leaf.shift.any():
        dots = graph("Sub", dots, graph("MatMul", rows, leaf.shift[:, None]))
    if leaf.name == "cosine":
        return graph("Div", dots, graph("Max", graph("Sqrt", graph("Mul", _norms(graph, rows), leaf.norms)), TINY))
    dots = graph("Add", dots, leaf.coef0)
    return graph("Tanh", dots) if leaf.name == "sigmoid" else graph("Pow", dots, float(leaf.degree))


def _distances(graph: Graph, features: str, rows: str, leaf: Leaf) -> str:
    def term(body: Graph, x: str, z: str) -> str:
        if leaf.name == "laplacian":
            return body("Abs", body("Sub", x, z))
        square = body("Mul", difference := body("Sub", x, z), difference)
        return square if leaf.name == "rbf" else body("Div", square, body("Max", body("Add", x, z), TINY))

    if leaf.name == "chi2":
        features = graph.checked(features, graph("Less", features, 0.0), "the chi2 kernel needs values >= 0")
    if leaf.name == "rbf":
        dots = graph("Mul", _dots(graph, rows, leaf.vectors), 2.0)
        total = graph("Max", graph("Sub", graph("Add", _norms(graph, rows), leaf.norms), dots), 0.0)
    else:
        excess = _by_entries(
            graph, rows, leaf.vectors, lambda body, x, z: body("Sub", term(body, x, z), body("Abs", x))
        )
        total = graph("Add", graph.sum(graph("Abs", rows), 1), excess)
    if not len(leaf.columns):
        return total
    tables = leaf.columns[:, None], leaf.raw, leaf.weights[:, None]
    return graph(
        "Add", total, _summed(graph, features, lambda body, x, z, w: body("Mul", term(body, x, z), w), *tables)
    )


def _norms(graph: Graph, rows: str) -> str:
    return graph.sum(graph("Mul", rows, rows), 1)


def _dots(graph: Graph, rows: str, vectors: Block) -> str:
    if is_sparse(vectors):
        return _by_entries(graph, rows, vectors.tocsr(), lambda body, x, z: body("Mul", x, z))
    return graph("MatMul", rows, vectors.T)


def _by_entries(graph: Graph, rows: str, vectors: Block, term: Term) -> str:
    """[row, vector]: the sum of a term over each sparse vector's entries. The term must be 0 for an entry of 0.

    ONNX has no sparse product, so vectors within a factor of two in length are padded to one dense table.
    """
    lengths, parts = np.diff(vectors.indptr), []
    groups = np.frexp(lengths)[1]
    for group in np.unique(groups):
        own, own_lengths = vectors[np.flatnonzero(groups == group)], lengths[groups == group]
        is_entry = np.arange(own_lengths.max(initial=1)) < own_lengths[:, None]
        columns, values = np.zeros(is_entry.shape, np.int32), np.zeros(is_entry.shape)
        columns[is_entry], values[is_entry] = own.indices, own.data
        parts.append(_summed(graph, rows, term, columns.T, values.T))
    return graph("Gather", graph("Concat", *parts, axis=1), np.argsort(np.argsort(groups, kind="stable")), axis=1)


def _summed(graph: Graph, rows: str, term: Term, *tables: np.ndarray) -> str:
    """Σ_t term(rows[:, columns[t]], values[t], ...) for the tables `columns`, `values`, ..., each [t, vector].

    A loop takes a few t at a time, so that it needs little more memory than its [row, vector] result.
    """
    length, width = tables[1].shape
    n_steps = -(-length // (1 + _STEP_VALUES // width))
    padded = (np.pad(table, ((0, -length % n_steps), (0, 0))) for table in tables)
    body = Graph(graph)
    step, goes_on = body.input(body.new_name(), INT64, []), body.input(body.new_name(), BOOL, [])
    total = body.input(body.new_name(), DOUBLE, ["rows", width])
    columns, *others = (body("Gather", table.reshape(n_steps, -1, table.shape[1]), step) for table in padded)
    terms = term(body, body("Gather", rows, columns, axis=1), *others)
    body.output(body.new_name(), goes_on, BOOL, [])
    body.output(body.new_name(), body("Add", total, body.sum(terms, 1, keepdims=0)), DOUBLE, ["rows", width])
    zeros = graph("Expand", np.zeros(width), graph("Concat", graph("Shape", rows, end=1), [1], axis=0))
    return graph("Loop", n_steps, True, zeros, body=body.finished(body.new_name()))
