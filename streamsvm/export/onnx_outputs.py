"""The middle of an ONNX model: from features to the outputs of a `Formula`, by the same steps as its own."""

from collections.abc import Callable
from functools import partial, reduce

import numpy as np

from streamsvm.export.formula import DISTANCES, TINY, Formula, Leaf
from streamsvm.export.onnx_features import Entries
from streamsvm.export.onnx_graph import DOUBLE, INT64, Graph
from streamsvm.rows.block import Block, dense, is_sparse

_STEP_VALUES = 1024  # of each row, in one step of a loop: enough to hide the cost of the step
_MOST_LEVELS = 100  # of a category, that a linear model spreads into features

Term = Callable[..., str]  # from a graph, some of the rows' values and the entries that meet them


def outputs(graph: Graph, entries: Entries, formula: Formula) -> str:
    """[row, output]"""
    (weight, (leaf, *others)), *rest = formula.terms
    if leaf.name == "linear" and not (others or rest) and entries.levels.max() >= _MOST_LEVELS:
        return _linear_outputs(graph, entries, leaf, weight * formula.coefficients, formula.intercepts)
    terms, rows = [], entries.features(graph)
    for weight, leaves in formula.terms:
        product = reduce(partial(graph, "Mul"), (_gram(graph, rows, leaf) for leaf in leaves))
        terms.append(product if weight == 1 else graph("Mul", product, weight))
    return graph("Add", _dots(graph, reduce(partial(graph, "Add"), terms), formula.coefficients.T), formula.intercepts)


def _linear_outputs(graph: Graph, entries: Entries, leaf: Leaf, coefficients: Block, intercepts: np.ndarray) -> str:
    """Each level's weights are looked up, so that no row is as wide as all the levels."""
    weights = dense(leaf.vectors.T @ coefficients) - np.outer(leaf.shift, coefficients.sum(axis=0))
    weights, is_level = weights * leaf.factor.reshape(-1, 1), entries.levels >= 0
    centre, firsts = np.broadcast_to(leaf.centre, len(weights)), np.flatnonzero(entries.levels == 0)
    codes = graph("Cast", graph("Gather", entries.values, entries.places[firsts], axis=1), to=INT64)
    lines = graph("Where", graph("Less", codes, 0), len(weights), graph("Add", codes, firsts))
    total = graph.sum(graph("Gather", np.pad(weights, ((0, 1), (0, 0))), lines), 1, keepdims=0)
    if len(numbers := np.flatnonzero(~is_level)):
        rows = graph("Sub", entries.features(graph, numbers), centre[numbers])
        total = graph("Add", total, graph("MatMul", rows, weights[numbers]))
    return graph("Add", total, intercepts - centre[is_level] @ weights[is_level])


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
    if leaf.name == "tanimoto":
        return graph("Div", dots, graph("Max", graph("Sub", graph("Add", _norms(graph, rows), leaf.norms), dots), TINY))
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

    def add_terms(body: Graph, step: str, total: str) -> str:
        columns, *others = (body("Gather", table.reshape(n_steps, -1, table.shape[1]), step) for table in padded)
        return body("Add", total, body.sum(term(body, body("Gather", rows, columns, axis=1), *others), 1, keepdims=0))

    return graph.loop(n_steps, graph.for_each_row(np.zeros(width), rows), DOUBLE, add_terms)
