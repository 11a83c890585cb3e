"""The two forms in which `predict` writes."""

from argparse import Namespace
from collections.abc import Iterator
from dataclasses import replace
from typing import IO, Any

import numpy as np

from streamsvm import Dataset
from streamsvm.cli.labels import label_words, quoted_words
from streamsvm.cli.outputs import text_output, write_table
from streamsvm.evaluation.verdicts import Verdicts
from streamsvm.explanation.leading import leading_reasons
from streamsvm.explanation.reasons import Reasons
from streamsvm.fitting.fitted import Fitted
from streamsvm.fitting.inputs import Input
from streamsvm.model.table import MISSING, UNKNOWN, TableEncoding
from streamsvm.rows.source import MemoryRows
from streamsvm.rows.view import View


class LibsvmOutput:
    """A line for each row, as `svm-predict` writes it: the label, any probabilities, then any decision values."""

    def __init__(self, arguments: Namespace, fitted: Fitted) -> None:
        self.fitted, model = fitted, fitted.model
        self.classes = None if model.classes is None else model.classes[model.label_order]
        self.verdicts = Verdicts(fitted, arguments.positive, arguments.threshold)
        self.has_probabilities = bool(arguments.probability) and model.has_probabilities
        self.has_values = arguments.decision_values and "decision_function" in fitted.answers()

    def blocks(self, data: Dataset) -> Iterator[tuple]:
        if self.verdicts.threshold is not None or self.has_values or self.has_probabilities:
            return self._with_values(data)
        return ((predicted,) for predicted in self.fitted.blocks(data, "predict"))

    def _with_values(self, data: Dataset) -> Iterator[tuple]:
        verdicts, model = self.verdicts, self.verdicts.model
        order = [1, 0] if self.classes is None else model.label_order
        for predicted, scores, chances in verdicts.blocks(data):
            values = (
                scores[:, [1 if verdicts.positive is None else verdicts.positive]]
                if model.expansion.n_outputs == 1
                else scores
            )
            shown = [chances[:, order]] if chances is not None and self.has_probabilities else []
            if shown and verdicts.threshold is None and self.classes is not None and predicted.ndim == 1:
                predicted = self.classes[shown[0].argmax(axis=1)]
            yield predicted, *shown, *[values] * self.has_values

    def write(self, path: str, data: Dataset, blocks: Iterator[tuple]) -> None:
        with text_output(path) as stream:
            self._write(stream, blocks)

    def _write(self, stream: IO[str], blocks: Iterator[tuple]) -> None:
        if self.has_probabilities:  # a model with probabilities but no classes is a one-class model
            words = [] if self.classes is None else quoted_words(self.classes, None, True)
            stream.write(f"labels {' '.join(words)}\n" if words else "label normal outlier\n")
        for _, predicted, *tables in blocks:
            lines = quoted_words(predicted, self.classes, bool(tables))
            for table, layout in zip(tables, [" %g"] * self.has_probabilities + [" %.10g"], strict=False):
                layout = "%s" + layout * table.shape[1]
                lines = [layout % (line, *row) for line, row in zip(lines, table.tolist(), strict=True)]
            stream.write("\n".join([*lines, ""]))


class TableOutput:
    """Columns of the id, the prediction, each class's probability or score or else an interval, and any reasons."""

    def __init__(self, arguments: Namespace, fitted: Fitted) -> None:
        self.fitted = replace(fitted, is_by_pairs=False)
        self.verdicts = Verdicts(self.fitted, arguments.positive, arguments.threshold)
        self.has_probabilities = arguments.probability is not False and self.verdicts.has_probabilities
        self.has_scores = arguments.decision_values or not self.has_probabilities
        self.coverage, self.n_reasons = arguments.interval, arguments.reasons
        self.has_every_row, self.n_written = arguments.holdout is None, 0
        self.blank: dict[str, Any] = {}  # `empty_row`, if it is known already

    def blocks(self, data: Dataset | Input) -> Iterator[tuple[np.ndarray, dict[str, Any]]]:
        return self.aligned_blocks(self.fitted.rows(data))

    def aligned_blocks(self, inputs: Input) -> Iterator[tuple[np.ndarray, dict[str, Any]]]:
        """The predictions, and the columns to write."""
        reasons, done = Reasons(self.fitted, inputs.source) if self.n_reasons else None, 0
        for predicted, columns in self._answers(inputs):
            if reasons is not None:
                rows = View(inputs.source, np.arange(done, done := done + len(predicted)))
                columns |= leading_reasons(reasons, rows, predicted, self.n_reasons)
            yield predicted, columns

    def _answers(self, inputs: Input) -> Iterator[tuple[np.ndarray, dict[str, Any]]]:
        if self.coverage is not None:
            found = self.fitted.intervals(inputs, self.coverage)
            return ((own, {"prediction": own, "low": ends[:, 0], "high": ends[:, 1]}) for own, ends in found)
        if self.fitted.model.scheme == "regression":
            return ((own, {"prediction": own}) for own in self.fitted.predictions(inputs))
        return ((verdict[0], dict(self._columns(*verdict))) for verdict in self.verdicts.aligned_blocks(inputs))

    def write(self, path: str, data: Dataset, blocks: Iterator[tuple]) -> None:
        write_table(path, self.tables(data, data.left_out, blocks))

    def tables(self, data: Any, left_out: np.ndarray, blocks: Iterator[tuple]) -> Iterator[list[tuple[str, Any]]]:
        """A dataset with labels lacks the table's empty rows. They all have one prediction, which is put in here."""
        model = self.verdicts.model
        empty = left_out[left_out[:, 1] > 0, 0] if self.has_every_row and model.table is not None else np.zeros(0, int)
        blank = self.blank or self.empty_row() if len(empty) else {}
        for start, predicted, columns in blocks:
            lines, ids = line_numbers(data, start, stop := start + len(predicted)), data.ids(start, stop)
            added, empty = np.split(empty, [len(empty) if stop == data.n_rows else np.searchsorted(empty, lines[-1])])
            if len(added):
                places = np.searchsorted(lines, added)
                columns = {name: np.insert(own, places, blank[name]) for name, own in columns.items()}
                lines, ids = np.insert(lines, places, added), None if ids is None else np.insert(ids, places, "")
            self.n_written += len(lines)
            yield with_names(data, lines + 1 if ids is None else ids, columns)

    def empty_row(self) -> dict[str, Any]:
        """The columns to write for one."""
        table = self.verdicts.model.table
        return {} if table is None else next(self.blocks(_empty_row(table)))[1]

    def _columns(self, predicted: np.ndarray, scores: np.ndarray, chances: Any) -> list[tuple[str, Any]]:
        names = label_words(classes := self.verdicts.classes)
        names = [str(one).lower() for one in classes] if classes.dtype == bool else names
        columns = [
            ("prediction", predicted if predicted.ndim == 1 else np.array(label_words(predicted, classes), object))
        ]
        if self.has_probabilities:
            columns += [(f"probability_{name}", own) for name, own in zip(names, chances.T, strict=True)]
        if self.has_scores:
            shown = (
                range(len(names))
                if len(names) > 2
                else [1 if self.verdicts.positive is None else self.verdicts.positive]
            )
            columns += [(f"score_{names[at]}", scores[:, at]) for at in shown]
        return columns


def line_numbers(data: Dataset, start: int, stop: int) -> np.ndarray:
    """Those of these rows, from 0 through all the files. Lines that are left out count."""
    places, left_out = data.positions(start, stop), data.left_out[:, 0]
    return places + np.searchsorted(left_out - np.arange(len(left_out)), places, "right")


def with_names(data: Dataset, names: np.ndarray, columns: dict[str, Any]) -> list[tuple[str, Any]]:
    """The columns, after one of the rows' ids or numbers."""
    title = (data.table and data.table.id) or "row"
    return [(f"id_{title}" if title in columns else title, names), *columns.items()]


def _empty_row(table: TableEncoding) -> Input:
    values = [
        np.array([one.codes.get(MISSING, UNKNOWN) if one.kind == "category" else np.nan]) for one in table.columns
    ]
    return Input(MemoryRows(table.encoded(values)), feature_names=table.feature_names, table=table)
