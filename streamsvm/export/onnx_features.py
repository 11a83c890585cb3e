"""The first half of an ONNX model: from its inputs to the outputs of the kernel expansion, all in float64."""

from functools import reduce
from typing import Any

import numpy as np

from streamsvm.export.onnx_graph import DOUBLE, STRING, Graph
from streamsvm.kernels import RBF, ChiSquared, Cosine, Kernel, Laplacian, Polynomial, Product, Sigmoid, Sum
from streamsvm.model.expansion import Expansion
from streamsvm.model.model import Model
from streamsvm.model.table import CYCLE_DAYS, UNKNOWN, TableColumn
from streamsvm.rows.block import dense, widened

_SECONDS_A_DAY = 86_400.0


def features(graph: Graph, model: Model) -> str:
    """[row, feature], from the input X or from an input for each column of the table."""
    if model.table is None:
        return graph.input("X", DOUBLE, ["rows", model.n_features])
    return graph("Concat", *(part for column in model.table.columns for part in _encoded(graph, column)), axis=1)


def _encoded(graph: Graph, column: TableColumn) -> list[str]:
    values = graph.input(column.name, STRING if column.kind == "category" else DOUBLE, ["rows"])
    if column.kind == "category":
        codes = column.codes | {word: column.codes.get(meant, UNKNOWN) for word, meant in column.spellings.items()}
        table = {"keys_strings": list(codes), "values_int64s": list(codes.values()), "default_int64": UNKNOWN}
        found = graph("Unsqueeze", graph("LabelEncoder", values, domain="ai.onnx.ml", **table), [1])
        return [graph.as_double(graph("Equal", found, np.arange(len(column.categories))))]
    values = graph("Unsqueeze", values if column.kind == "number" else graph("Div", values, _SECONDS_A_DAY), [1])
    values = graph("Where", is_missing := graph("IsNaN", values), column.fill, values)
    parts = [graph("Sub", values, column.origin)]
    for cycle in column.cycles:
        turns = graph("Div", values, CYCLE_DAYS[cycle])
        angles = graph("Mul", graph("Sub", turns, graph("Round", turns)), 2 * np.pi)
        parts += [graph("Sin", angles), graph("Sin", graph("Add", angles, np.pi / 2))]  # some runtimes lack Cos
    return [*parts, graph.as_double(is_missing)] if column.marks_missing else parts


def outputs(graph: Graph, rows: str, expansion: Expansion, n_features: int) -> str:
    """[row, output]"""
    kernel, coefficients = expansion.kernel, expansion.coefficients
    vectors = dense(widened(expansion.vectors.read(0, expansion.vectors.n_rows), n_features)).astype(np.float64)
    if not len(vectors):
        sums = graph("MatMul", rows, np.zeros((n_features, expansion.n_outputs)))
    elif kernel.is_linear:
        sums = graph("MatMul", _scaled(graph, rows, kernel), (coefficients.T @ kernel.scaled(vectors)).T)
    else:
        sums = graph("MatMul", _gram(graph, rows, kernel, vectors), coefficients.toarray())
    return graph("Add", sums, expansion.intercepts)


def _scaled(graph: Graph, rows: str, kernel: Kernel) -> str:
    scaling = kernel.scaling
    return rows if scaling is None else graph("Mul", graph("Sub", rows, scaling.centre), scaling.factor)


def _gram(graph: Graph, rows: str, kernel: Any, vectors: np.ndarray) -> str:
    """[row, vector]"""
    if isinstance(kernel, Sum | Product):
        parts = [_gram(graph, rows, part, vectors) for part in kernel.parts]
        if isinstance(kernel, Product):
            return reduce(lambda one, other: graph("Mul", one, other), parts)
        return graph("Sum", *(graph("Mul", part, weight) for part, weight in zip(parts, kernel.weights, strict=True)))
    rows, vectors = _scaled(graph, rows, kernel), kernel.scaled(vectors)
    gamma = np.asarray(getattr(kernel, "gamma", 1.0), np.float64)
    if isinstance(kernel, RBF):
        return graph("Exp", _exponents(graph, rows, vectors, gamma))
    if isinstance(kernel, Laplacian | ChiSquared):
        terms = graph("Abs", graph("Sub", each := graph("Unsqueeze", rows, [1]), vectors))
        if isinstance(kernel, ChiSquared):
            terms = graph("Div", graph("Mul", terms, terms), graph("Max", graph("Add", each, vectors), 1e-300))
        return graph("Exp", graph.sum(graph("Mul", terms, -gamma), 2, keepdims=0))
    if isinstance(kernel, Cosine):
        rows = graph("Div", rows, graph("Max", graph("Sqrt", graph.sum(graph("Mul", rows, rows), 1)), 1e-300))
        vectors = vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-300)
    dots = graph("MatMul", rows, (vectors * gamma).T)
    if isinstance(kernel, Polynomial):
        return graph("Pow", graph("Add", dots, float(kernel.coef0)), float(kernel.degree))
    return graph("Tanh", graph("Add", dots, float(kernel.coef0))) if isinstance(kernel, Sigmoid) else dots


def _exponents(graph: Graph, rows: str, vectors: np.ndarray, gamma: np.ndarray) -> str:
    """-gamma ‖x - z‖² by a matrix product, about the vectors' median so that little cancels."""
    centre, root = np.median(vectors, axis=0), np.sqrt(gamma)
    rows, vectors = graph("Mul", graph("Sub", rows, centre), root), (vectors - centre) * root
    norms = graph("Add", graph.sum(graph("Mul", rows, rows), 1), np.einsum("ij,ij->i", vectors, vectors))
    return graph("Min", graph("Sub", graph("MatMul", rows, 2 * vectors.T), norms), 0.0)
