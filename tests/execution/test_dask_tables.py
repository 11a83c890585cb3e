"""A Dask frame with text, dates and gaps is the same table as its pandas frame."""

import weakref
from contextlib import nullcontext

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

from streamsvm import SVC, AutoSVC, convert, open_dataset

pytestmark = pytest.mark.filterwarnings("ignore:.* were marked as such")
RANDOM = np.random.default_rng(0)
TABLE = pd.DataFrame(
    {
        "x": RANDOM.normal(size=240),
        "age": np.where(np.arange(240) % 7, RANDOM.normal(size=240), np.nan),
        "plan": RANDOM.choice(["basic", "plus", "pro", None], 240),
        "day": pd.Timestamp("2024-01-01") + pd.to_timedelta(RANDOM.integers(900, size=240), "D"),
    }
)
TABLE["late"] = np.where(TABLE.x + (TABLE.plan == "pro") > 0.3, "yes", "no")
TABLE["w"] = np.linspace(1, 3, 240)
FEATURES = ["x", "age", "plan", "day"]


@pytest.fixture(params=["threads", "cluster"])
def where(request):
    """The client, or None."""
    with dask.config.set(scheduler="threads") if request.param == "threads" else nullcontext():
        yield None if request.param == "threads" else request.getfixturevalue("client")


def restless(table=TABLE):
    """Each partition comes in a new order every time, as a merge's may."""
    lazy = dd.from_pandas(table, 3)
    return lazy.map_partitions(lambda part: part.sample(frac=1), meta=lazy._meta)


def assert_alike(model, expected, rows):
    assert model.feature_names_in_.tolist() == expected.feature_names_in_.tolist()
    np.testing.assert_allclose(model.decision_function(rows), expected.decision_function(rows), atol=1e-4)


@pytest.mark.parametrize("names", [FEATURES, ["x", "age"]], ids=["text", "only gaps"])
def test_a_raw_frame_keeps_its_labels_and_weights_and_gives_the_pandas_model(where, names):
    expected, lazy = SVC(tol=1e-6).fit(TABLE[names], TABLE.late, TABLE.w), restless()
    model = SVC(tol=1e-6, client=where).fit(lazy[names], lazy["late"], lazy["w"])
    assert_alike(model, expected, TABLE)
    score = expected.score(TABLE[names], TABLE.late, TABLE.w)
    assert model.score(lazy[names], lazy["late"], lazy["w"]) == pytest.approx(score)


def test_the_label_is_no_feature_whether_it_is_named_or_taken_from_the_frame(where):
    expected, lazy = SVC(tol=1e-6).fit(TABLE, "late"), restless()
    for y in ("late", lazy["late"]):
        assert_alike(SVC(tol=1e-6, client=where).fit(lazy, y), expected, TABLE)
    score = expected.score(TABLE, "late")
    assert expected.score(lazy, "late") == expected.score(lazy) == score


def test_every_row_of_a_filtered_frame_is_predicted(where):
    model = SVC(client=where).fit(TABLE, "late")
    table = TABLE.assign(**{name: TABLE[name].mask(TABLE.index == 100) for name in TABLE if name != "w"})
    lazy = dd.from_pandas(table, 3)
    with pytest.warns(UserWarning, match="missing value"):
        expected = model.decision_function(table[table.w > 1.7])
        np.testing.assert_allclose(model.decision_function(lazy[lazy.w > 1.7]), expected, atol=1e-6)
    with pytest.raises(ValueError, match="has no rows"):
        model.predict(lazy[lazy.w > 9])


def test_a_frame_with_an_empty_partition_trains_and_converts(where, tmp_path):
    lazy, kept = dd.from_pandas(TABLE, 3), TABLE[TABLE.w > 1.7]
    lazy, expected = lazy[lazy.w > 1.7], SVC(tol=1e-6).fit(kept[FEATURES], kept.late == "yes")
    labels = (lazy["late"] == "yes").astype("category")
    assert_alike(SVC(tol=1e-6, client=where).fit(lazy[FEATURES], labels), expected, TABLE)
    convert(lazy, tmp_path / "rows.h5", label="late")
    assert open_dataset(tmp_path / "rows.h5").n_rows == len(kept)


def test_a_bad_cell_is_named_by_its_partition():
    model, bad = SVC().fit(TABLE, "late"), TABLE.assign(x=TABLE.x.astype(str).mask(TABLE.index == 200, "soon"))
    with dask.config.set(scheduler="threads"), pytest.raises(ValueError, match=r"partition 2 of X.*'x'"):
        model.predict(dd.from_pandas(bad, 3))


def test_the_automatic_model_takes_a_raw_frame(client):
    lazy = dd.from_pandas(TABLE, 3)
    model = AutoSVC(client=client).fit(lazy, "late")
    np.testing.assert_array_equal(model.predict(lazy), model.predict(TABLE))
    assert (model.predict(TABLE) == TABLE.late).mean() > 0.9


def test_the_driver_holds_few_partitions_at_once():
    alive, counts = weakref.WeakValueDictionary(), []

    def part(number):
        alive[len(counts)] = made = TABLE[20 * number : 20 * number + 20].copy()
        counts.append(len(alive))
        return made

    with dask.config.set({"scheduler": "threads", "dataframe.convert-string": False}):
        lazy = dd.from_delayed([dask.delayed(part)(number) for number in range(12)], TABLE[:0], verify_meta=False)
        SVC().fit(lazy, "late").predict(lazy)
    assert len(counts) == 24 and max(counts) <= 3
