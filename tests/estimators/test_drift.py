import numpy as np
import pytest

import streamsvm
from tests.people import customers

pytestmark = pytest.mark.filterwarnings("ignore:.*(missing value|never saw)")


def table(n_rows, seed):
    frame = customers(n_rows, seed).drop(columns=["customer", "value"])
    return frame.assign(
        calls=np.where(frame["age"] % 7, 0, 3), taste=list(np.random.default_rng(seed).normal(size=(n_rows, 4)))
    )


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    streamsvm.SVC().fit(table(1000, 0), "outcome").save(path := tmp_path_factory.mktemp("drift") / "model.h5")
    return streamsvm.load(path)


@pytest.mark.parametrize("n_rows", [15, 100, 3000])
def test_rows_like_those_of_training_have_not_moved(model, n_rows):
    assert [streamsvm.evaluate(model, table(n_rows, seed)).drift for seed in range(1, 6)] == [[]] * 5


@pytest.mark.parametrize(
    ("column", "change", "values", "before", "now"),
    [
        ("age", lambda own: own["age"].clip(lower=75), "above 7", 0.1, 1),
        ("spend", lambda own: own["spend"].where(own.index % 2 == 0), "missing", 0.1, 0.55),
        ("plan", lambda own: own["plan"].replace("pro", "gold"), "new or rare", 0, 0.33),
        ("plan", "basic", "basic", 0.33, 1),
        ("calls", lambda own: own["calls"] - 0.5 * (own["calls"] == 0), "above", 1, 0.14),
        ("joined", np.datetime64("2025-01-01"), "above 2023-", 0.1, 1),
        ("taste", lambda own: own["taste"] * 30, "off centre", 0.1, 1),
    ],
)
def test_the_column_that_has_moved_is_named_with_how(model, column, change, values, before, now):
    (found,) = streamsvm.evaluate(model, table(1000, 1).assign(**{column: change})).drift
    assert found["column"] == column and found["values"].startswith(values)
    assert (found["before"], found["now"]) == pytest.approx((before, now), abs=0.05)
