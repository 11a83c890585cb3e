"""An automatic model predicts on a Dask cluster."""

import numpy as np
import pytest

from streamsvm.execution.settings import Resources
from streamsvm.passes.prediction import outputs
from streamsvm.rows.source import MemoryRows
from tests.staged_models import plain_outputs, rows, staged_model


@pytest.mark.parametrize("n_vectors", [300, 60_000])
def test_workers_give_the_plain_outputs_whether_or_not_the_vectors_fit(client, n_vectors):
    model, X = staged_model("ovr", n_vectors), rows(200)
    found = np.concatenate(list(outputs(Resources(memory="32MB", client=client), model.expansion, MemoryRows(X))))
    assert bool(model.expansion.cache) == (n_vectors == 300)
    np.testing.assert_allclose(found[::40], plain_outputs(model, X[::40]), atol=1e-9)
