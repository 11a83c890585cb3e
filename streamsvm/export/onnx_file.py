"""A model as an ONNX graph of plain operators in float64. ONNX's own SVM nodes are float32, which flips labels."""

import math
import os

import numpy as np
import onnx
from onnx import helper

from streamsvm import __version__
from streamsvm.export.formula import formula_of
from streamsvm.export.onnx_features import entries_of
from streamsvm.export.onnx_graph import BOOL, DOUBLE, INT64, STRING, Graph
from streamsvm.export.onnx_outputs import outputs
from streamsvm.export.onnx_stages import stage_outputs
from streamsvm.model.model import Model, pair_layout
from streamsvm.model.probability import COUPLING_TOL, LEAST_PROBABILITY, LINK_GAPS
from streamsvm.storage.files.atomic import replacing

_OPSETS, _OPSETS_WITH_TEXT = {"": 17}, {"": 20, "ai.onnx.ml": 3}


def write_onnx(path: str | os.PathLike, model: Model, break_ties: bool, is_pairwise: bool) -> None:
    """With `is_pairwise`, a one-vs-one model's decision values are those of the pairs, and not of the classes."""
    graph, n_outputs, n_classes = Graph(), model.expansion.n_outputs, 0 if model.classes is None else len(model.classes)
    if model.expansion.stages is not None and len(model.expansion.terms) == 1:
        values = stage_outputs(graph, entries_of(graph, model), model.in_target_units().expansion)
    else:
        values = outputs(graph, entries_of(graph, model), formula_of(model, "ONNX"))
    if model.scheme == "regression":
        values = graph("Exp", values) if model.is_logarithmic else values
        graph.output("prediction", graph("Squeeze", values, [1]), DOUBLE, ["rows"])
    elif model.scheme == "components":
        graph.output("components", values, DOUBLE, ["rows", n_outputs])
    else:
        _add_labels(graph, model, values, break_ties, is_pairwise)
    if model.has_probabilities:
        graph.output("probabilities", _probabilities(graph, model, values), DOUBLE, ["rows", n_classes or 2])
    has_text = model.table is not None and any(column.kind == "category" for column in model.table.columns)
    opsets = [helper.make_opsetid(*item) for item in (_OPSETS_WITH_TEXT if has_text else _OPSETS).items()]
    origin = {"producer_name": "streamsvm", "producer_version": __version__}
    whole = helper.make_model_gen_version(graph.finished("streamsvm"), opset_imports=opsets, **origin)
    with replacing(path) as temporary:
        onnx.save_model(whole, temporary, format="protobuf")


def _add_labels(graph: Graph, model: Model, values: str, break_ties: bool, is_pairwise: bool) -> None:
    classes = np.array([-1, 1]) if model.classes is None else model.classes
    classes = np.array([one.decode() if isinstance(one, bytes) else one for one in classes.tolist()])
    order, decisions, width = np.arange(2) if model.classes is None else model.label_order, values, [len(classes)]
    if model.scheme == "multilabel":
        graph.output("prediction", graph("Cast", graph("Greater", values, 0.0), to=INT64), INT64, ["rows", *width])
        graph.output("decision_values", values, DOUBLE, ["rows", *width])
        return
    if model.scheme in ("binary", "novelty"):
        decisions, width = graph("Squeeze", values, [1]), []
        comparison = "GreaterOrEqual" if model.scheme == "binary" and order[1] else "Greater"
        places = graph("Cast", graph(comparison, decisions, 0.0), to=INT64)
    else:
        scores = values
        if model.scheme == "ovo":
            votes, scores = _votes_and_scores(graph, order, values)
            decisions, width = (values, [model.expansion.n_outputs]) if is_pairwise else (scores, width)
            scores, order = (scores, np.arange(len(order))) if break_ties else (votes, order)
        places = graph("Gather", order, graph("ArgMax", graph("Gather", scores, order, axis=1), axis=1, keepdims=0))
    kind = STRING if classes.dtype.kind == "U" else helper.np_dtype_to_tensor_dtype(classes.dtype)
    graph.output("prediction", graph("Gather", classes, places), kind, ["rows"])
    graph.output("decision_values", decisions, DOUBLE, ["rows", *width])


def _votes_and_scores(graph: Graph, order: np.ndarray, values: str) -> tuple[str, str]:
    """As in `model/model.py`. A value of 0 is a vote for the class that is later in `order`."""
    (pairs, signs, rivals), rank = pair_layout(math.comb(len(order), 2)), np.argsort(order)
    values = graph("Mul", graph("Gather", values, pairs, axis=1), signs)
    wins_ties = graph("And", graph("GreaterOrEqual", values, 0.0), rank[:, None] > rank[rivals])
    wins = graph.as_double(graph("Or", graph("Greater", values, 0.0), wins_ties))
    votes, total = graph.sum(wins, 2, keepdims=0), graph.sum(values, 2, keepdims=0)
    return votes, graph("Add", votes, graph("Div", total, graph("Mul", graph("Add", graph("Abs", total), 1.0), 3.0)))


def _probabilities(graph: Graph, model: Model, values: str) -> str:
    """As in `model/probability.py`."""
    if (marks := model.density_marks) is not None:
        reached = graph.sum(graph.as_double(graph("GreaterOrEqual", values, marks)), 1)
        inlier = graph("Min", graph("Max", graph("Div", reached, float(len(marks))), 0.001), 0.999)
        return graph("Concat", inlier, graph("Sub", 1.0, inlier), axis=1)
    if model.link is not None:
        return _linked_probabilities(graph, model.link, model.label_order, values, model.scheme == "binary")
    assert model.sigmoids is not None
    exponents = graph("Min", graph("Add", graph("Mul", values, model.sigmoids[:, 0]), model.sigmoids[:, 1]), 700.0)
    positive = graph("Div", 1.0, graph("Add", graph("Exp", exponents), 1.0))
    if model.scheme == "ovr":
        return graph("Div", positive, graph.sum(positive, 1))
    positive = graph("Min", graph("Max", positive, LEAST_PROBABILITY), 1 - LEAST_PROBABILITY)
    if model.scheme == "binary":
        return graph("Concat", graph("Sub", 1.0, positive), positive, axis=1)
    return positive if model.scheme == "multilabel" else _coupled(graph, positive, model.label_order)


def _linked_probabilities(graph: Graph, link: np.ndarray, order: np.ndarray, values: str, is_binary: bool) -> str:
    knots, heights = link.T
    piece = graph.count_below(knots[1:-1], values)
    start, height, slope = (graph("Gather", one, piece) for one in (knots, heights, np.diff(heights) / np.diff(knots)))
    scores = graph("Add", height, graph("Mul", graph("Sub", values, start), slope))
    if is_binary:
        values, scores = (graph("Pad", one, [0, 1, 0, 0]) for one in (values, scores))
        order = order[::-1]
    winners = graph("Gather", order, graph("ArgMax", graph("Gather", values, order, axis=1), axis=1))
    gaps = graph("Sub", scores, graph("GatherElements", scores, winners, axis=1))
    gaps = graph("Min", graph("Max", gaps, LINK_GAPS[0]), LINK_GAPS[1])
    odds = graph("Where", graph("Equal", winners, np.arange(len(order))), 1.0, graph("Exp", gaps))
    return graph("Div", odds, graph.sum(odds, 1))


def _coupled(graph: Graph, pairwise: str, order: np.ndarray) -> str:
    """The same sweeps, in a loop that leaves each row alone once it meets the same stopping rule."""
    k, n_pairs = len(order), math.comb(len(order), 2)
    places, pairs = np.zeros((k, k), np.int64), np.triu_indices(k, 1)
    places[pairs], places[pairs[::-1]] = np.arange(n_pairs), np.arange(n_pairs) + n_pairs
    both = graph("Concat", pairwise, graph("Sub", 1.0, pairwise), axis=1)
    wins, losses = (graph("Mul", graph("Gather", both, own, axis=1), 1 - np.eye(k)) for own in (places, places.T))
    diagonal = graph.sum(graph("Mul", losses, losses), 2)
    Q = graph("Sub", graph("Mul", diagonal, np.eye(k)), graph("Mul", wins, losses))
    start = graph("Add", graph("Mul", graph("Squeeze", diagonal, [2]), 0.0), 1 / k)

    body = Graph(graph)
    body.input(body.new_name(), INT64, [])
    body.input(body.new_name(), BOOL, [])
    p = before = body.input(body.new_name(), DOUBLE, ["rows", k])
    Qp = body.sum(body("Mul", Q, body("Unsqueeze", p, [1])), 2, keepdims=0)
    errors = body("Abs", body("Sub", Qp, body.sum(body("Mul", p, Qp), 1)))
    is_open = body("Greater", body.sum(body.as_double(body("GreaterOrEqual", errors, COUPLING_TOL / k)), 1), 0.0)
    for t in order.tolist():
        line = body("Gather", Q, t, axis=1)
        excess = body("Sub", body.sum(body("Mul", p, Qp), 1), body("Gather", Qp, [t], axis=1))
        total = body("Add", step := body("Div", excess, body("Gather", line, [t], axis=1)), 1.0)
        p = body("Div", body("Add", p, body("Mul", step, np.eye(k)[t])), total)
        Qp = body("Div", body("Add", Qp, body("Mul", step, line)), total)
    goes_on = body("Greater", body("ReduceSum", body.as_double(is_open), keepdims=0), 0.0)
    body.output(body.new_name(), goes_on, BOOL, [])
    body.output(body.new_name(), body("Where", is_open, p, before), DOUBLE, ["rows", k])
    return graph("Loop", max(100, k), True, start, body=body.finished("coupling"))
