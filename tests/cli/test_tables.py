"""From tables to predictions, on the command line."""

import csv
import io
import os

import numpy as np
import pandas as pd
import pytest

import streamsvm
from tests.people import customers

ROLES = "--label outcome --id customer --drop value"
SMALL = "--log2c 0,2,2 --log2g -5,-3,2 -v 2"


@pytest.fixture(autouse=True)
def tables(cli):
    os.mkdir("days")
    for day in range(3):
        customers(100, day).to_csv(f"days/{day}.csv", index=False)
    customers(40, 9).to_csv("new.csv", index=False)


def test_three_commands_give_a_model_a_report_and_predictions(cli):
    tuned = cli(f"tune days model.h5 {ROLES} {SMALL} --holdout 0.2 -b 1 --json").json
    report = cli("evaluate days model.h5 --holdout 0.2 --plot page.png --importance --json").json
    assert report["accuracy"] == tuned["held_out"]["accuracy"] > 0.8 and report["rows"] == 60
    assert [one["column"] for one in report["importance"][:2]] == ["age", "plan"] and os.path.getsize("page.png")
    assert "saved 40 predictions" in cli("predict new.csv model.h5 out.csv").out
    found, new, model = pd.read_csv("out.csv", dtype={"customer": str}), customers(40, 9), streamsvm.load("model.h5")
    assert list(found) == ["customer", "prediction", "probability_left", "probability_stayed"]
    assert list(found.customer) == list(new.customer) and list(found.prediction) == list(model.predict(new))
    assert found.iloc[:, 2:].to_numpy() == pytest.approx(model.predict_proba(new))
    assert "trained with --holdout 0.2" in cli("evaluate days model.h5 --holdout 0.3", 1).err
    assert cli("verify days model.h5 --holdout 0.2").out.startswith("optimal")


def test_the_threshold_that_evaluate_names_gives_its_figures(cli):
    for option in ("", "-b 1"):
        cli(f"train days model.h5 {ROLES} {option}")
        best = cli("evaluate days model.h5 --json").json["threshold"]
        options = cli("evaluate days model.h5").out.rpartition(": ")[2]
        assert cli(f"evaluate days model.h5 --json {options}").json["f1"] == pytest.approx(best["f1"])
        cli(f"predict days model.h5 out.parquet {options}")
        found = pd.read_parquet("out.parquet")
        assert list(found.prediction == "left") == list(found.iloc[:, 2] >= best["value"])


def test_amounts_are_regressed_with_a_scaled_target(cli):
    outcome = cli("train days/0.csv days/1.csv days/2.csv model.h5 --label value --drop outcome,customer")
    assert "this is a regression" in outcome.err and "on 300 rows" in outcome.out
    assert cli("evaluate new.csv model.h5 --plot page.svg --json").json["r2"] > 0.75
    assert list(pd.read_csv(io.StringIO(cli("predict new.csv model.h5 -").out)).row) == list(range(1, 41))
    assert "epsilon" in cli(f"tune days m.h5 --label value --drop outcome,customer {SMALL} --json").json["best_params"]
    assert "same value for every row" in cli("train days m.h5 --label value --drop customer --no-scale-target").err


def test_text_comes_back_as_text_and_never_as_a_formula(cli):
    labels, ids = ["=1+1", 'a, "b"\nc'] * 4, ["007", "1e5", "-3", "@x", "NA", " a ", "", "+SUM(A1)"]
    pd.DataFrame({"id": ids, "x": np.arange(8) % 2, "y": labels}).to_csv("odd.csv", index=False)
    cli("train odd.csv model.h5 --label y --id id")
    cli("predict odd.csv model.h5 out.csv")
    cli("predict odd.csv model.h5 out.parquet")
    with open("out.csv", newline="") as file:
        found = list(zip(*list(csv.reader(file))[1:], strict=True))
    assert found[0] == ("007", "1e5", "-3", "'@x", "NA", " a ", "", "'+SUM(A1)")
    assert found[1] == ("'=1+1", labels[1]) * 4
    assert pd.read_parquet("out.parquet")[["id", "prediction"]].T.to_numpy().tolist() == [ids, labels]


def test_rows_to_predict_may_lack_labels(cli):
    cli(f"train days model.h5 {ROLES}")
    new = customers(40, 9)
    for frame in (new.drop(columns="outcome"), new.assign(outcome=None), new.assign(outcome=new.outcome[:5])):
        frame.to_csv("new.csv", index=False)
        assert len(cli("predict new.csv model.h5").out.splitlines()) == 41
    assert "row 6, column 'outcome'" in cli("evaluate new.csv model.h5", 1).err


def test_an_update_keeps_the_parameters_and_reaches_the_new_optimum(cli):
    cli(f"train days/0.csv days/1.csv model.h5 {ROLES} -c 7 -g 0.02 -b 1")
    cli("train days updated.h5 --update model.h5")
    old, new = map(streamsvm.load, ("model.h5", "updated.h5"))
    assert new.get_params() | {"warm_start": False} == old.get_params() and new.report_.rows == 300
    cli("verify days updated.h5")


def test_a_model_of_a_frame_of_numbers_takes_a_table_by_its_columns(cli):
    frame = customers()
    model = streamsvm.SVC().fit(frame[["value", "age"]], frame.outcome)
    model.save("model.h5")
    cli("predict new.csv model.h5 out.tsv")
    assert list(pd.read_table("out.tsv").prediction) == list(model.predict(customers(40, 9)[["value", "age"]]))


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("train days model.h5 --drop customer", "--label names"),
        (f"train days model.txt {ROLES}", "cannot hold the encoding of a table"),
        (f"tune days/0.csv days/1.csv {ROLES}", "name the model's file"),
        (f"convert days/0.csv other.csv {ROLES}", "such as rows.h5"),
        (f"tune days model.h5 {ROLES} --table days/1.csv", "named twice"),
        (f"train days model.h5 {ROLES} --holdout 20", "--holdout must be a share"),
    ],
)
def test_mistakes_are_named(cli, line, cause):
    assert cause in cli(line, 1).err
