"""The start of an ONNX model: from its inputs to features in float64."""

from typing import Any

import numpy as np

from streamsvm.export.onnx_graph import DOUBLE, STRING, Graph
from streamsvm.model.model import Model
from streamsvm.model.table import CYCLE_DAYS, UNKNOWN, TableColumn

_SECONDS_A_DAY = 86_400.0
_PADDED = r"(?s)[\s\pZ\x0b\x1c-\x1f\x85].*|.*[\s\pZ\x0b\x1c-\x1f\x85]"


def features(graph: Graph, model: Model) -> str:
    """[row, feature], from the input X or from an input for each column of the table."""
    if model.table is not None:
        return graph("Concat", *(part for column in model.table.columns for part in _encoded(graph, column)), axis=1)
    return _finite(graph, graph.input("X", DOUBLE, ["rows", model.n_features]), "X contains NaN or infinity")


def _finite(graph: Graph, values: str, message: str) -> str:
    return graph.checked(values, graph("Not", graph("Less", graph("Abs", values), np.inf)), message)


def _encoded(graph: Graph, column: TableColumn) -> list[str]:
    """As `TableColumn.features`."""
    if column.kind == "category":
        codes = _codes(graph, column, graph.input(column.name, STRING, ["rows"]))
        return [graph.as_double(graph("Equal", graph("Unsqueeze", codes, [1]), np.arange(len(column.categories))))]
    values = graph.input(column.name, DOUBLE, ["rows"])
    values = graph("Unsqueeze", values if column.kind == "number" else graph("Div", values, _SECONDS_A_DAY), [1])
    values = graph("Where", is_missing := graph("IsNaN", values), column.fill, values)
    held = values = _finite(graph, values, f"the column {column.name!r} has a value that is not finite")
    for operator, limit in (("Max", column.low), ("Min", column.high)):
        held = held if limit is None else graph(operator, held, float(limit))
    parts = [graph("Sub", held, float(column.origin))]
    for cycle in column.cycles:
        turns = graph("Div", values, CYCLE_DAYS[cycle])
        angles = graph("Mul", graph("Sub", turns, graph("Round", turns)), 2 * np.pi)
        parts += [graph("Sin", angles), graph("Sin", graph("Add", angles, np.pi / 2))]  # some runtimes lack Cos
    return [*parts, graph.as_double(is_missing)] if column.marks_missing else parts


def _codes(graph: Graph, column: TableColumn, texts: str) -> str:
    """ONNX can trim only spaces. Text with other padding is an error, or a known category would pass for unseen."""
    pieces = graph("StringSplit", texts, maxsplit=0, n_results=2)  # of no width, if all the texts are blank
    blank = graph("Unsqueeze", graph("Expand", [""], graph("Shape", texts)), [1])
    texts = graph("Gather", graph("Concat", pieces, blank, axis=1), 0, axis=1)
    codes = column.codes | {word: column.codes.get(meant, UNKNOWN) for word, meant in column.spellings.items()}
    table: Any = {"keys_strings": list(codes), "values_int64s": list(codes.values()), "default_int64": UNKNOWN}
    found = graph("LabelEncoder", texts, domain="ai.onnx.ml", **table)
    message = f"the column {column.name!r} has text with white space around it; trim that"
    return graph.checked(found, graph("RegexFullMatch", texts, pattern=_PADDED), message)
