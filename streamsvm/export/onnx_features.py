"""The start of an ONNX model: from its inputs to features in float64."""

import re
from itertools import product
from typing import Any, NamedTuple
from unicodedata import normalize

import numpy as np

from streamsvm.export.onnx_graph import DOUBLE, STRING, Graph
from streamsvm.model.model import Model
from streamsvm.model.table import CYCLE_DAYS, LOOKALIKES, MISSING, UNKNOWN, TableColumn
from streamsvm.storage.tables.amounts import Amounts
from streamsvm.storage.tables.options import TextForm

_SECONDS_A_DAY = 86_400.0
_DAY_OF_TIMES = -25_567  # 1900-01-01, on which a stored model may have its times as dates
_PADDED = r"(?s)[\s\pZ\x0b\x1c-\x1f\x85].*|.*[\s\pZ\x0b\x1c-\x1f\x85]"
# Numbers and moments that the model would spell more plainly, in more ways than can be listed.
_UNUSUAL = r"-?\d+\.00+|-?\d(\.\d+)?e-\d\d|.*\d\d:\d\d:\d\d\.\d*0|\d{4}-\d\d-\d\d(T.*|.*(Z|\+00:?00))"
_NOT_LISTED = UNKNOWN - 1


class Entries(NamedTuple):
    """The features, but with each category as the number of its level, which is negative if it has none."""

    values: str  # [row, entry]
    places: np.ndarray  # for each feature, its entry
    levels: np.ndarray  # for each feature, the level that sets it, or -1 if it is the entry itself

    def features(self, graph: Graph, index: np.ndarray | slice = slice(None)) -> str:
        """[row, feature]"""
        places, levels = self.places[index], self.levels[index].astype(np.float64)
        if isinstance(index, slice) and (levels < 0).all():
            return self.values
        own = graph("Gather", self.values, places, axis=1)
        return (
            own if (levels < 0).all() else graph("Where", levels < 0, own, graph.as_double(graph("Equal", own, levels)))
        )


def entries_of(graph: Graph, model: Model) -> Entries:
    """From the input X, or from an input for each column of the table."""
    if (table := model.table) is None:
        values = graph.input("X", DOUBLE, ["rows", model.n_features])
        values = values if model.fills is None else graph("Where", graph("IsNaN", values), model.fills, values)
        values = _finite(graph, values, "X contains NaN or infinity" if model.fills is None else "X contains infinity")
        return Entries(values, np.arange(model.n_features), np.full(model.n_features, -1))
    matrix, parts = table.is_array and graph.input("X", DOUBLE, ["rows", len(table.columns)]), []
    for number, column in enumerate(table.columns):
        kind, shape = STRING if column.kind == "category" else DOUBLE, ["rows", *filter(None, [column.length])]
        own = graph("Gather", matrix, number, axis=1) if matrix else graph.input(column.name, kind, shape)
        parts += _encoded(graph, column, own)
    values = graph("Concat", *parts, axis=1)
    levels = np.concatenate(
        [
            np.arange(len(one.categories)) if one.kind == "category" else np.full(one.entries, -1)
            for one in table.columns
        ]
    )
    return Entries(values, np.cumsum(levels <= 0) - 1, levels)


def _finite(graph: Graph, values: str, message: str) -> str:
    return graph.checked(values, graph("Not", graph("Less", graph("Abs", values), np.inf)), message)


def _encoded(graph: Graph, column: TableColumn, values: str) -> list[str]:
    """As `TableColumn.features`, or a category's code."""
    if column.kind == "category":
        return [graph.as_double(graph("Unsqueeze", _codes(graph, column, values), [1]))]
    if column.kind == "list":
        return _filled_lists(graph, column, values)
    values = graph("Unsqueeze", values if column.kind == "number" else graph("Div", values, _SECONDS_A_DAY), [1])
    if column.kind == "date" and column.origin == _DAY_OF_TIMES and column.cycles == ("day",):
        values = graph("Where", graph("Less", values, 0.0), values, graph("Add", values, column.origin))
    is_missing, marks = graph("IsNaN", values), Amounts(column, TextForm(), True).missing_values
    for mark in np.union1d(marks, marks.astype(np.float32)):
        compared = graph("Floor", values) if column.kind == "date" and mark.is_integer() else values
        is_missing = graph("Or", is_missing, graph("Equal", compared, mark))
    values = graph("Where", is_missing, column.fill, values)
    held = values = _finite(graph, values, f"the column {column.name!r} has a value that is not finite")
    for operator, limit in (("Max", column.low), ("Min", column.high)):
        held = held if limit is None else graph(operator, held, float(limit))
    for operator, far in (("Less", column.far_below), ("Greater", column.far_above)):
        held = graph("Where", graph(operator, values, far[0]), far[1], held) if far else held
    parts = [graph("Sub", held, float(column.origin))]
    for cycle in column.cycles:
        turns = graph("Div", values, CYCLE_DAYS[cycle])
        angles = graph("Mul", graph("Sub", turns, graph("Round", turns)), 2 * np.pi)
        parts += [graph("Sin", angles), graph("Sin", graph("Add", angles, np.pi / 2))]  # some runtimes lack Cos
    return [*parts, graph.as_double(is_missing)] if column.marks_missing else parts


def _filled_lists(graph: Graph, column: TableColumn, lists: str) -> list[str]:
    """As `TableColumn.list_features`. A missing list is all NaN."""
    is_missing = graph("Equal", graph.sum(graph.as_double(graph("IsNaN", lists)), 1), float(column.length))
    lists = graph("Where", is_missing, np.array(column.fills), lists)
    lists = _finite(graph, lists, f"the column {column.name!r} has a list with a value that is not finite")
    return [lists, graph.as_double(is_missing)] if column.marks_missing else [lists]


def _codes(graph: Graph, column: TableColumn, texts: str) -> str:
    """ONNX can only trim spaces and look text up. It refuses what might be a known category in another spelling."""
    pieces = graph("StringSplit", texts, maxsplit=0, n_results=2)  # of no width, if all the texts are blank
    blank = graph("Unsqueeze", graph("Expand", [""], graph("Shape", texts)), [1])
    texts = graph("Gather", graph("Concat", pieces, blank, axis=1), 0, axis=1)
    meanings = _spellings(column) | dict.fromkeys(column.missing_marks, MISSING)
    codes = {word: column.codes.get(meant, UNKNOWN) for word, meant in meanings.items()} | column.codes
    table: Any = {"keys_strings": list(codes), "values_int64s": list(codes.values()), "default_int64": _NOT_LISTED}
    found = graph("LabelEncoder", texts, domain="ai.onnx.ml", **table)
    message = f"the column {column.name!r} has text with white space around it; trim that"
    found = graph.checked(found, graph("RegexFullMatch", texts, pattern=_PADDED), message)
    if not column.is_normalised:
        return found
    odd = "".join(rf"\x{{{ord(one):x}}}" for one, plain in LOOKALIKES.items() if plain in "".join(column.categories))
    unusual = f"(?s:.*[{odd}].*)" + f"|{_UNUSUAL}" * any(re.match(r"-?\d", one) for one in column.categories)
    is_in_doubt = graph("And", graph("RegexFullMatch", texts, pattern=unusual), graph("Equal", found, _NOT_LISTED))
    message = f"the column {column.name!r} needs text spelt as its categories, such as {column.categories[-1]!r}"
    return graph.checked(found, is_in_doubt, message)


def _spellings(column: TableColumn) -> dict[str, str]:
    """Other ways to write the categories: what `str` makes of floats and midnights, any case of true, typeset text."""
    words = {"".join(one): word for word in ("true", "false") for one in product(*zip(word, word.upper(), strict=True))}
    words |= {f"{one}.0": one for one in column.categories if one.removeprefix("-").isdecimal()}
    for one in column.categories if column.is_normalised else ():
        words |= {normalize("NFD", one): one} | {one.replace(own, odd): one for odd, own in LOOKALIKES.items() if own}
        if re.fullmatch(r"-?0\.0000\d+", one):
            words[str(float(one))] = one
        elif re.fullmatch(r"\d{4}-\d\d-\d\d", one):
            words[f"{one} 00:00:00"] = one
    return words
