"""Reasons, intervals, anomalies and retraining, on the command line."""

import numpy as np
import pandas as pd
import pytest

import streamsvm
from tests.people import customers

pytestmark = pytest.mark.filterwarnings("ignore:.*missing value")


@pytest.fixture
def table(cli, brief_learning):
    (frame := customers(400)).to_csv("people.csv", index=False)
    return frame


def written(path):
    return pd.read_csv(path, dtype={"customer": str, "similar_1": str})


@pytest.mark.parametrize(("label", "drop"), [("outcome", "value"), ("plan", "value"), ("value", "outcome")])
def test_predict_writes_the_leading_reasons_in_support_of_its_prediction(cli, table, label, drop):
    cli(f"tune people.csv m.h5 --label {label} --id customer --drop {drop} --keep-ids")
    table[:30].to_csv("few.csv", index=False)
    for _ in range(2):  # it may replace its own file
        cli("predict few.csv m.h5 out.csv --reasons 2")
    found, why = written("out.csv"), streamsvm.load("m.h5").explain(table[:30])
    values = why.values[np.arange(30), :, why.output.argmax(axis=1)] if label == "plan" else why.values
    values = values * np.sign(why.output)[:, None] if label == "outcome" else values
    second = np.argsort(-np.abs(values), axis=1)[:, 1]
    assert list(found["reason_2"]) == [why.columns[at] for at in second] and "reason_3" not in found
    np.testing.assert_allclose(found["effect_2"], values[np.arange(30), second], atol=1e-6)
    assert list(found["similar_1"]) == list(found["customer"])
    assert (is_age := found["reason_1"] == "age").any()
    assert list(found["value_1"][is_age].astype(int)) == list(table["age"][:30][is_age])


def test_explain_shows_one_row_or_many(cli, table):
    cli("train people.csv m.h5 --label outcome --id customer --drop value")
    found, why = (
        cli("explain people.csv m.h5 --row 00007 --plot one.png --json").json,
        streamsvm.load("m.h5").explain(table[7:8]),
    )
    assert {one["column"]: one["effect"] for one in found["columns"]} == pytest.approx(
        dict(zip(why.columns, why.values[0], strict=True))
    )
    assert cli("explain people.csv m.h5 --plot all.svg --json").json["columns"][0]["column"] == "age"
    assert "no row with the id '7'" in cli("explain people.csv m.h5 --row 7", 1).err


def test_intervals_are_written_for_empty_lines_too_and_scored(cli, table):
    table.assign(value=table["value"].abs()).to_csv("people.csv", index=False)
    cli("train people.csv m.h5 --label value --id customer --drop outcome --intervals --log-target")
    lines = table[:5].to_csv(index=False).splitlines()
    with open("few.csv", "w") as file:
        print(*lines[:3], ",,,,,,,", *lines[3:], sep="\n", file=file)
    cli("predict few.csv m.h5 out.parquet --interval 0.8 --reasons 1")
    found = pd.read_parquet("out.parquet").drop(index=2)
    np.testing.assert_allclose(found[["low", "high"]], streamsvm.load("m.h5").predict_interval(table[:5], 0.8))
    assert "The 80% intervals" in cli("evaluate people.csv m.h5 --interval 0.8").out


def test_libsvm_text_gets_reasons_and_intervals_as_a_table(cli):
    cli("train -s 3 wave.txt m.h5 --intervals")
    assert cli("predict wave.t m.h5 --interval 0.9 --reasons 1").out.startswith(
        '"row","prediction","low","high","reason_1"'
    )
    cli("train -s 3 wave.txt m.h5")
    assert "--intervals" in cli("predict wave.t m.h5 out.csv --interval 0.9", 1).err


def test_anomalies_are_ranked_with_their_ids_and_reasons_within_a_small_budget(cli):
    frame = customers(20_000)[["customer", "age", "spend", "plan"]].assign(customer=lambda own: "=" + own["customer"])
    frame["spend"] = frame["spend"].fillna(frame["age"] + frame.index / 1e4)  # or equal rows would straddle the share
    frame.loc[[7, 15_000], "spend"], frame.loc[99, "age"] = [9e5, 8e5], 400
    frame.to_csv("people.csv", index=False)
    assert (
        cli("anomalies people.csv out.parquet --id customer --share 0.002 --memory 16MB --save m.h5 --json").json[
            "anomalies"
        ]
        == 40
    )
    found = pd.read_parquet("out.parquet")
    assert list(found["rank"]) == list(range(1, 20_001)) and found["score"].is_monotonic_decreasing
    assert dict(found[["customer", "reason_1"]][:3].to_numpy()) == {
        "=00007": "spend",
        "=15000": "spend",
        "=00099": "age",
    }
    assert list(found["is_anomaly"]) == list(found["effect_3"].notna()) == [True] * 40 + [False] * 19_960
    np.testing.assert_allclose(
        found.sort_values("customer")["score"], -streamsvm.load("m.h5").decision_function(frame), atol=1e-9
    )


def test_anomalies_replace_their_own_file_and_no_table(cli, table):
    for _ in range(2):
        cli("anomalies people.csv out.csv --reasons 0")
    assert sorted(written("out.csv")["row"]) == list(range(1, 401))
    table.to_csv("other.csv")
    assert "is a table" in cli("anomalies people.csv other.csv", 1).err
    assert "--share" in cli("anomalies people.csv out.csv --share 5", 1).err


def month(shops, seed):
    random = np.random.default_rng(seed)
    shop = random.choice(shops, 400)
    return pd.DataFrame({"shop": [f"shop {one}" for one in shop], "x": random.normal(size=400), "y": shop % 2})


@pytest.mark.parametrize("options", ["", "-g learn", "-s AutoSVC", "-s LinearSVC", "-s ReducedSVC --n-basis 50"])
@pytest.mark.parametrize("data", ["rows.h5", "'month-*.csv'"])
def test_an_update_learns_from_new_categories(cli, brief_learning, options, data):
    for number, shops in enumerate((range(4), range(4, 10), range(4, 10))):
        month(shops, number).to_csv(f"month-{number}.csv" if number < 2 else "test.csv", index=False)
    cli("convert month-0.csv rows.h5 --label y")
    cli(f"train rows.h5 m.h5 {options}")
    assert cli("evaluate test.csv m.h5 --json").json["drift"][0]["values"] == "new or rare"
    assert "takes in new categories: 6" in cli("convert month-1.csv rows.h5 --append").err
    for _ in range(2):
        cli(f"train {data} m.h5 --update m.h5")
        assert cli("evaluate test.csv m.h5 --json").json["accuracy"] > 0.97


def test_an_anomaly_is_not_its_own_most_similar_row_and_its_model_is_updated(cli, table):
    cli("anomalies people.csv odd.csv --id customer --keep-ids --save odd.h5")
    flagged = written("odd.csv").query("is_anomaly")
    assert flagged["similar_1"].isin(table["customer"]).all() and (flagged["similar_1"] != flagged["customer"]).all()
    cli("train people.csv again.h5 --update odd.h5")
    np.testing.assert_array_equal(*(streamsvm.load(path).predict(table) for path in ("odd.h5", "again.h5")))


def test_a_constant_model_lists_near_rows_and_values_keep_their_digits(cli, brief_learning):
    north = 52.5 + np.arange(200) / 10_000
    pd.DataFrame({"customer": range(200), "north": north, "y": 3.0}).to_csv("flat.csv", index=False)
    cli("tune flat.csv m.h5 --label y --id customer --keep-ids -s AutoSVR")
    cli("predict flat.csv m.h5 out.csv --reasons 1")
    found = written("out.csv")
    assert list(found["similar_1"]) == list(found["customer"])
    np.testing.assert_allclose(found["value_1"], north)
