"""Each row's leading reasons, as columns of a table."""

import numpy as np

from streamsvm.budget import budget_bytes
from streamsvm.evaluation.cells import cell_text
from streamsvm.evaluation.columns import column_at
from streamsvm.explanation.reasons import Reasons
from streamsvm.explanation.similar import most_similar
from streamsvm.rows.block import Block, dense
from streamsvm.rows.source import RowSource, spans


def leading_reasons(
    reasons: Reasons, rows: RowSource, predicted: np.ndarray, count: int, are_known: bool = False
) -> dict[str, np.ndarray]:
    """The columns' names, values and effects, and any similar rows' ids. An effect above 0 supports the prediction.

    Rows that `are_known` are training rows, so the most similar one is the row itself or a copy, and is left out.
    """
    parts = [
        _of_block(reasons, rows.read(*span), predicted[slice(*span)], count, are_known)
        for span in spans(rows.n_rows, reasons.step)
    ]
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


def _of_block(
    reasons: Reasons, rows: Block, predicted: np.ndarray, count: int, are_known: bool
) -> dict[str, np.ndarray]:
    model, (outputs, values), each = reasons.fitted.model, reasons.of(rows), np.arange(rows.shape[0])
    if model.scheme in ("binary", "novelty"):
        values = (
            values * np.where(predicted == (1 if model.classes is None else model.classes[1]), 1, -1)[:, None, None]
        )
    if model.scheme in ("ovo", "ovr") and model.classes is not None:
        outputs = predicted[:, None] == model.classes
    values = values[each, :, outputs.argmax(axis=1)]
    found: dict[str, np.ndarray] = {}
    for place, numbers in enumerate(np.argsort(-np.abs(values), axis=1, kind="stable")[:, :count].T, 1):
        names, texts = np.empty((2, len(each)), object)
        for number in np.unique(numbers).tolist():
            (column, features), own = column_at(model, number), np.flatnonzero(numbers == number)
            names[own], texts[own] = column.name, [cell_text(column, dense(rows[[row]][:, features])[0]) for row in own]
        found |= {f"reason_{place}": names, f"value_{place}": texts, f"effect_{place}": values[each, numbers]}
    if model.named_rows is not None:
        ids = most_similar(model, rows, count + are_known, budget_bytes(reasons.fitted.resources.memory))[0]
        found |= {f"similar_{place}": own for place, own in enumerate(ids.T[int(are_known) :], 1)}
    return found
