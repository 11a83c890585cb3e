import numpy as np
import pandas as pd
import pytest

import streamsvm
from tests.people import customers

pytestmark = pytest.mark.filterwarnings("ignore:.*missing value")


def months():
    """The second has new plans, a new town for every other row, and the first gaps in two columns."""
    first, second = customers(200).drop(columns="value"), customers(100, 1).drop(columns="value")
    second["plan"] = np.resize(["a new one", "pro", None, "zero"], 100)
    second.loc[::2, "town"] = [f"town {number % 20}" for number in range(50)]
    second.loc[::7, "age"] = np.nan
    return first, second


@pytest.mark.parametrize("layout", ["auto", "dense", "sparse"])
def test_appending_gives_the_features_and_the_model_of_converting_afresh(tmp_path, layout):
    roles = {"label": "outcome", "id": "customer", "layout": layout}
    first, second = months()
    streamsvm.convert(first, grown := tmp_path / "grown.h5", **roles)
    streamsvm.convert(second, grown, append=True, layout=layout)
    streamsvm.convert(pd.concat([first, second]), fresh := tmp_path / "fresh.h5", **roles)
    ours, theirs = streamsvm.open_dataset(grown), streamsvm.open_dataset(fresh)
    assert list(ours.feature_names) == list(theirs.feature_names)
    assert list(ours.ids()) == list(theirs.ids())
    assert ours.nnz == np.count_nonzero(np.asarray(ours))
    models = [streamsvm.SVC(tol=1e-9).fit(data) for data in (ours, theirs)]
    np.testing.assert_allclose(*(model.decision_function(second) for model in models), atol=1e-6)


def test_another_letter_case_is_no_new_category(tmp_path):
    first = customers(50)[["plan", "outcome"]]
    streamsvm.convert(first, path := tmp_path / "rows.h5", label="outcome")
    streamsvm.convert(first.assign(plan=first["plan"].str.upper()), path, append=True)
    rows = np.asarray(streamsvm.open_dataset(path))
    assert rows.shape == (100, 3)
    np.testing.assert_array_equal(rows[:50], rows[50:])
