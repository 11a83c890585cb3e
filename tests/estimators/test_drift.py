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


@pytest.mark.parametrize("make", [streamsvm.SVC, streamsvm.AutoSVC])
@pytest.mark.parametrize("as_file", [False, True])
def test_first_gaps_and_a_constant_that_changes_are_seen_though_the_model_hides_them(
    make, as_file, tmp_path, brief_learning
):
    model, new = make().fit(table(300, 0).assign(floor=1.0), "outcome"), table(300, 1).assign(floor=500.0)
    (new := new.assign(age=new["age"].where(new.index < 30))).to_parquet(path := tmp_path / "new.parquet")
    found = {one["column"]: one for one in streamsvm.evaluate(model, path if as_file else new).drift}
    assert {name: one["values"] for name, one in found.items()} == {"age": "missing", "floor": "above 1"}
    assert (found["age"]["before"], found["age"]["now"]) == (0, 0.9)


def test_rows_of_other_groups_have_not_moved_unless_they_have(tmp_path):
    def visits(n_groups, seed, shift=0):
        frame = customers(n_groups, seed).drop(columns="value").loc[np.arange(n_groups).repeat(6)]
        return frame.assign(hour=np.random.default_rng(seed).normal(shift, size=len(frame)))

    visits(200, 0).to_csv(tmp_path / "visits.csv", index=False)
    streamsvm.convert(tmp_path / "visits.csv", tmp_path / "visits.h5", label="outcome", group="customer")
    model = streamsvm.SVC().fit(tmp_path / "visits.h5")
    assert [streamsvm.evaluate(model, visits(50, seed)).drift for seed in range(1, 9)] == [[]] * 8
    assert [one["column"] for one in streamsvm.evaluate(model, visits(50, 1, 0.6)).drift] == ["hour"]
