import csv
import json
from pathlib import Path

import numpy as np
import pytest
from sklearn import svm
from sklearn.datasets import dump_svmlight_file
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler

import streamsvm
from streamsvm.cli.main import main
from tests.oracle import blobs

X, y = blobs(120, 3)
X *= [1, 1000, 1]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    dump_svmlight_file(X, y, "data.txt", zero_based=False)


def tune(options, capsys):
    assert main(["tune", "--json", *options.split()]) == 0
    return json.loads(capsys.readouterr().out)


def test_tune_saves_the_best_scaled_model_with_its_table_and_picture(capsys):
    report = tune("--log2c -1,3,2 --log2g 1,-3,-4 -e 1e-6 data.txt model.h5", capsys)
    table = list(csv.DictReader(Path("model.grid.csv").read_text().splitlines()))
    assert [(line["C"], line["gamma"]) for line in table] == [(C, g) for C in ("0.5", "2", "8") for g in ("0.125", "2")]
    assert report["best_score"] == max(float(line["accuracy"]) for line in table)
    peer = make_pipeline(MinMaxScaler((-1, 1)), svm.SVC(tol=1e-6, **report["best_params"])).fit(X, y)
    np.testing.assert_allclose(streamsvm.load("model.h5").decision_function(X), peer.decision_function(X), atol=1e-4)
    assert Path("model.grid.png").read_bytes().startswith(b"\x89PNG")


def test_fixed_parameters_are_not_searched(capsys):
    report = tune("-c 3 -g 0.5 --grid class_weight=none,balanced data.txt model.h5", capsys)
    assert report["best_params"] == {"C": 3, "gamma": 0.5, "class_weight": None} and report["picture"] is None


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("data.txt libsvm.model", "scaling"),
        ("--table data.txt data.txt model.h5", "named twice"),
        ("--picture grid.bmp data.txt model.h5", "must end in"),
        ("--metric speed data.txt model.h5", "metric for SVC must be"),
        ("-s LinearSVC --log2g 1,2,1 data.txt model.h5", "not a parameter of LinearSVC"),
    ],
)
def test_a_refusal_leaves_no_file(options, message, capsys):
    assert main(["tune", *options.split()]) == 1
    assert message in capsys.readouterr().err and [path.name for path in Path().iterdir()] == ["data.txt"]


def right_on_svmguide1(model, real_data):
    streamsvm.convert(real_data / "svmguide1.t.xz", "test.h5")
    with streamsvm.open_dataset("test.h5") as test:
        return round(4000 * model.score(test))


def test_tune_takes_raw_svmguide1_above_96_5_percent(real_data):
    assert main(["tune", "-q", str(real_data / "svmguide1.xz"), "model.h5"]) == 0
    assert right_on_svmguide1(streamsvm.load("model.h5"), real_data) >= 3860


@pytest.mark.filterwarnings("ignore:the features are badly scaled")
@pytest.mark.parametrize(
    ("scale", "C", "gamma", "objective", "right"),
    [
        (None, 1, 0.25, -1061.5289, 2677),
        ("minmax", 1, 0.25, -507.3070, 3846),
        ("minmax", 20, 400, -895.4990, 3308),
        ("minmax", 2, 2, -595.5956, 3875),
    ],
)
def test_svmguide1_gives_libsvms_answers(real_data, scale, C, gamma, objective, right):
    streamsvm.convert(real_data / "svmguide1.xz", "train.h5")
    with streamsvm.open_dataset("train.h5") as train:
        model = streamsvm.SVC(C=C, gamma=gamma, scale=scale).fit(train)
    assert model.report_.objective == pytest.approx(objective, rel=1e-5)
    assert abs(right_on_svmguide1(model, real_data) - right) <= 1  # a row may lie within tol of the boundary
