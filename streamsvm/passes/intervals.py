"""The intervals around a regression's predictions."""

import numpy as np

from streamsvm.execution.session import Session
from streamsvm.execution.settings import Resources
from streamsvm.model.expansion import Expansion
from streamsvm.model.model import Model
from streamsvm.passes.prediction import outputs
from streamsvm.rows.block import Block, side_by_side
from streamsvm.rows.source import MemoryRows, RowSource
from streamsvm.rows.view import View


def with_outputs(rows: RowSource, values: np.ndarray) -> RowSource:
    """The rows, with the model's output as one more feature."""

    def joined(block: Block, places: slice | np.ndarray) -> Block:
        return side_by_side([block, values[places, None]], rows.is_sparse)

    view = View(View(rows), transform=joined)
    return MemoryRows(view.read(0, rows.n_rows)) if rows.n_rows == 1 else view


def scales(resources: Resources | Session, scale: Expansion | None, rows: RowSource, values: np.ndarray) -> np.ndarray:
    """For rows whose outputs are `values`."""
    if scale is None:
        return np.ones(len(values))
    return np.exp(np.concatenate(list(outputs(resources, scale, with_outputs(rows, values))))[:, 0])


def intervals(resources: Resources, model: Model, rows: RowSource, values: np.ndarray, coverage: float) -> np.ndarray:
    """[row, (low, high)] in the target's units, for rows whose outputs are `values`."""
    assert model.errors is not None
    reaches = scales(resources, model.errors.scale, rows, values) * model.errors.reaches(values, coverage)
    return model.errors.trimmed(
        *(model.predictions(one[:, None]) for one in (values, values - reaches, values + reaches))
    )
