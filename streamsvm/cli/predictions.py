"""The two forms in which `predict` writes."""

from argparse import Namespace
from collections.abc import Iterator
from typing import IO, Any

import numpy as np

from streamsvm import Dataset
from streamsvm.cli.labels import label_words, quoted_words
from streamsvm.estimators.command_line import has_probabilities, ordered_classes, probability_blocks
from streamsvm.estimators.verdicts import Verdicts


class LibsvmOutput:
    """A line for each row, as `svm-predict` writes it: the label, any probabilities, then any decision values."""

    def __init__(self, arguments: Namespace, estimator: Any) -> None:
        self.estimator, self.classes = estimator, ordered_classes(estimator)
        self.verdicts = Verdicts(estimator, arguments.positive, arguments.threshold)
        self.has_probabilities = bool(arguments.probability) and has_probabilities(estimator)
        self.has_values = arguments.decision_values and hasattr(estimator, "decision_function")

    def blocks(self, data: Dataset) -> Iterator[tuple]:
        if self.verdicts.threshold is not None or self.has_values:
            return self._with_values(data)
        if self.has_probabilities:
            return probability_blocks(self.estimator, data)
        return ((predicted,) for predicted in self.estimator.predict_blocks(data))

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

    def write(self, stream: IO[str], path: str, data: Dataset, blocks: Iterator[tuple]) -> None:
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
    """Columns of the id, the prediction, and each class's probability or score."""

    def __init__(self, arguments: Namespace, estimator: Any) -> None:
        self.estimator, self.verdicts = estimator, Verdicts(estimator, arguments.positive, arguments.threshold)
        self.has_probabilities = arguments.probability is not False and self.verdicts.has_probabilities
        self.has_scores = arguments.decision_values or not self.has_probabilities

    def blocks(self, data: Dataset) -> Iterator[tuple]:
        if self.verdicts.model.scheme == "regression":
            return ((predicted,) for predicted in self.estimator.predict_blocks(data))
        return self.verdicts.blocks(data)

    def write(self, stream: IO[str], path: str, data: Dataset, blocks: Iterator[tuple]) -> None:
        from streamsvm.storage.tables.writing import write_delimited

        write_delimited(stream, path, (self._columns(data, *block) for block in blocks))

    def write_parquet(self, path: str, data: Dataset, blocks: Iterator[tuple]) -> None:
        from streamsvm.storage.tables.writing import write_parquet

        write_parquet(path, (self._columns(data, *block) for block in blocks))

    def _columns(self, data: Dataset, start: int, predicted: np.ndarray, *others: Any) -> list[tuple[str, Any]]:
        span, names = (start, start + len(predicted)), label_words(classes := self.verdicts.classes)
        names = [str(one).lower() for one in classes] if classes.dtype == bool else names
        columns = [("prediction", predicted if predicted.ndim == 1 else label_words(predicted, self.verdicts.classes))]
        if others and self.has_probabilities:
            columns += [(f"probability_{name}", own) for name, own in zip(names, others[1].T, strict=True)]
        if others and self.has_scores:
            shown = (
                range(len(names))
                if len(names) > 2
                else [1 if self.verdicts.positive is None else self.verdicts.positive]
            )
            columns += [(f"score_{names[at]}", others[0][:, at]) for at in shown]
        name, ids = data.table and data.table.id, data.ids(*span)
        name = f"id_{name}" if name in dict(columns) else name
        return [("row", data.positions(*span) + 1) if ids is None else (str(name), ids), *columns]
