"""`tune` on a table."""

import os

import pytest

import streamsvm
from streamsvm.storage.checkpoint_file import read_search, write_search
from tests.people import customers

TUNE = "tune rows.csv model.h5 --label outcome --id customer --drop value"


@pytest.fixture(autouse=True)
def table(cli, brief_learning):
    customers(300).to_csv("rows.csv", index=False)


def test_a_table_gets_the_automatic_model_its_scores_and_a_picture(cli):
    out = cli(f"{TUNE} --holdout 0.2 -b 1").out
    model = streamsvm.load("model.h5")
    assert isinstance(model, streamsvm.AutoSVC) and os.path.getsize("model.features.png")
    assert all(line in out for line in model.report_.choice_lines()) and "On 60 held-out rows" in out
    assert "constant accuracy" in out and model.report_.stages[0].description in out
    assert "constant" in cli("info model.h5").out and not os.path.exists("model.grid.csv")
    assert cli("evaluate rows.csv model.h5 --holdout 0.2 --json").json["accuracy"] > 0.8


def test_amounts_get_a_regression_that_an_update_trains_again(cli):
    line = "tune rows.csv model.h5 --label value --drop outcome --metric neg_mean_absolute_error --checkpoint run.h5"
    found = cli(f"{line} --json").json
    assert found["metric"] == "neg_mean_absolute_error" and os.path.exists("run.h5")
    assert found["best_score"] == max(one["scores"][found["metric"]] for one in found["report"]["choice"]["candidates"])
    customers(350).to_csv("more.csv", index=False)
    assert "afresh" in cli("train more.csv new.h5 --update model.h5").err
    assert (new := streamsvm.load("new.h5")).metric == found["metric"] and new.report_.rows == 350


@pytest.mark.parametrize(
    "option", ["-t rbf", "-s 0", "-c 1", "-g 1", "--scale standard", "-v 2", "--max-rows 99", "-b 0"]
)
def test_an_option_of_an_svm_or_a_grid_gives_a_grid_search(cli, option, monkeypatch):
    monkeypatch.setattr("streamsvm.tuning.grid._powers", lambda first, last: [1.0])
    assert cli(f"{TUNE} {option} --json").json["best_params"] == {"C": 1, "gamma": 1}


def test_a_search_saved_with_the_smaller_grid_of_a_table_goes_on_with_that(cli):
    cli(f"{TUNE} --log2c -3,9,2 --log2g -10,0,2 --checkpoint scores.h5")
    fingerprint, scores = read_search("scores.h5")
    del fingerprint["the default grid and rows"]
    write_search("scores.h5", fingerprint, scores + 1)
    assert cli(f"{TUNE} --checkpoint scores.h5 --json").json["best_score"] > 1


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (f"{TUNE} -s AutoSVC --log2c 0,1,1", "--log2c does not apply to AutoSVC"),
        ("train two.txt model.h5 -s AutoSVC -c 2", "-c does not apply to AutoSVC"),
        ("train two.txt model.h5 -s AutoSVC --init other.h5", "leave out --init"),
        ("tune two.txt model.txt -s AutoSVC", "model.txt"),
        ("tune rows.csv model.h5 --label value -w1 2", "-w does not apply to AutoSVR"),
        ("tune rows.csv model.h5 --label value -b 1", "-b does not apply to AutoSVR"),
    ],
)
def test_mistakes_are_named(cli, line, cause):
    assert cause in cli(line, 1).err and not os.path.exists("model.h5")
