"""A short way to write an ONNX graph, whose values are known by their names."""

import itertools
from collections.abc import Callable
from typing import Any

import numpy as np
from onnx import GraphProto, TensorProto, helper, numpy_helper

from streamsvm.export.formula import require_small

DOUBLE, INT64, BOOL, STRING = TensorProto.DOUBLE, TensorProto.INT64, TensorProto.BOOL, TensorProto.STRING


class Graph:
    """`graph("Add", x, 1.0)` adds a node and names its result. An operand that is no name becomes a constant."""

    def __init__(self, outer: "Graph | None" = None) -> None:
        self._numbers: Any = itertools.count() if outer is None else outer._numbers
        self._sizes: list[int] = [0] if outer is None else outer._sizes  # the bytes in all the constants so far
        self._used: set[str] = set() if outer is None else outer._used
        self._nodes: list[Any] = []
        self._constants: list[TensorProto] = []
        self._inputs: list[Any] = []
        self._outputs: list[Any] = []

    def __call__(self, operator: str, *operands: Any, n_results: int = 1, **attributes: Any) -> str:
        names = [one if isinstance(one, str) else self.constant(one) for one in operands]
        self._used.update(names)
        results = [self.new_name() for _ in range(n_results)]
        self._nodes.append(helper.make_node(operator, names, results, **attributes))
        return results[0]

    def new_name(self) -> str:
        return f"streamsvm/{next(self._numbers)}"

    def constant(self, value: Any) -> str:
        array = np.asarray(value)
        array = array.astype(object) if array.dtype.kind == "U" else array
        self._sizes.append(self._sizes[-1] + array.nbytes)
        require_small(self._sizes[-1])
        self._constants.append(numpy_helper.from_array(array, name := self.new_name()))
        return name

    def input(self, name: str, kind: int, shape: list) -> str:
        self._inputs.append(helper.make_tensor_value_info(name, kind, shape))
        return name

    def output(self, name: str, value: str, kind: int, shape: list) -> None:
        while any(one.name == name for one in self._inputs):  # a table may have a column of that name
            name += "_"
        self._used.add(value)
        self._nodes.append(helper.make_node("Identity", [value], [name]))
        self._outputs.append(helper.make_tensor_value_info(name, kind, shape))

    def checked(self, value: str, is_bad: str, message: str) -> str:
        """The value, unless some entry `is_bad`. A node then reads out of bounds, and the runtime reports its name."""
        count = self("Cast", self("ReduceSum", self.as_double(is_bad), keepdims=0), to=INT64)
        return self("Gather", self("Unsqueeze", value, [0]), count, name=f"{message} ({self.new_name()})")

    def count_below(self, table: np.ndarray, values: str, firsts: Any = 0, counts: Any = None) -> str:
        """How many of an increasing table's entries are below each value, by bisection.

        With `firsts` and `counts`, each column of the values has its own stretch of the table.
        """
        counts, entries = np.asarray(len(table) if counts is None else counts), self.constant(np.append(0.0, table))
        found = self("Expand", 0, self("Shape", values))
        for power in reversed(range(int(counts.max()).bit_length())):
            tried = self("Min", self("Add", found, 1 << power), counts)
            is_below = self("Less", self("Gather", entries, self("Add", tried, firsts)), values)
            found = self("Where", is_below, tried, found)
        return found

    def loop(self, count: Any, start: str, kind: int, step: Callable[["Graph", str, str], str]) -> str:
        """A matrix after `count` turns of `step(body, turn, matrix)`, which adds its nodes to the body."""
        body = Graph(self)
        turn, goes_on = body.input(body.new_name(), INT64, []), body.input(body.new_name(), BOOL, [])
        after = step(body, turn, body.input(body.new_name(), kind, [None, None]))
        body.output(body.new_name(), goes_on, BOOL, [])
        body.output(body.new_name(), after, kind, [None, None])
        return self("Loop", count, True, start, body=body.finished(body.new_name()))

    def for_each_row(self, line: np.ndarray, rows: str) -> str:
        """The line, repeated as many times as there are rows."""
        return self("Expand", line, self("Concat", self("Shape", rows, end=1), [1], axis=0))

    def sum(self, value: str, axis: int, keepdims: int = 1) -> str:
        return self("ReduceSum", value, [axis], keepdims=keepdims)

    def as_double(self, value: str) -> str:
        return self("Cast", value, to=DOUBLE)

    def finished(self, name: str) -> GraphProto:
        constants = [one for one in self._constants if one.name in self._used]  # a runtime warns of the others
        return helper.make_graph(self._nodes, name, self._inputs, self._outputs, constants)
