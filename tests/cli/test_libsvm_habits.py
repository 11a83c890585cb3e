"""What scripts that were written for LIBSVM's commands rely on, and labels that its files have no place for."""

import csv
import json
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

import streamsvm


@pytest.mark.parametrize("name", ["model.txt", "model.h5"])
def test_one_class_gives_a_warning_and_a_model_that_predicts_it(cli, name):
    Path("one.txt").write_text("-1 1:1\n-1 1:2\n")
    assert "only the class -1" in cli(f"train one.txt {name}").err
    assert set(cli(f"predict two.t {name} -").out.split()) == {"-1"}


@pytest.mark.skipif(not shutil.which("svm-train"), reason="needs libsvm-tools")
def test_models_of_one_class_pass_to_and_from_libsvm(cli):
    Path("one.txt").write_text("7 1:1\n7 1:2\n")
    cli("train one.txt ours")
    subprocess.run("svm-train -q one.txt theirs && svm-predict -q one.txt ours out", shell=True, check=True)
    assert Path("out").read_text() == cli("predict one.txt theirs -").out == "7\n7\n"


def test_values_may_be_padded_after_their_colon(cli):
    Path("padded.txt").write_text("1 1:  0.5000 2: -1.0000\n-1 1:\t2 2:3\n")
    cli("convert padded.txt rows.h5")
    assert np.asarray(streamsvm.open_dataset("rows.h5")).tolist() == [[0.5, -1], [2, 3]]
    Path("padded.txt").write_text("1 1: 2:3\n")
    assert "index 1 has no value" in cli("convert padded.txt rows.h5", 1).err


def test_text_labels_keep_to_their_line_and_their_column(cli):
    with streamsvm.DatasetWriter("rows.h5") as writer:
        writer.write(np.repeat(np.eye(3), 9, 0), np.repeat(["=1+1", "not fraud", "spam\n"], 9))
    cli("train -b 1 rows.h5 model.h5")
    assert cli("predict rows.h5 model.h5 -").out.splitlines()[::9] == ["'=1+1", "not fraud", json.dumps("spam\n")]
    lines = cli("predict -b 1 rows.h5 model.h5 -").out.splitlines()
    assert [len(fields) for fields in csv.reader(lines, delimiter=" ")] == [4] * 28
    assert "text for labels" in cli("scale rows.h5", 1).err


@pytest.mark.parametrize("name", ["two", "many"])
def test_decision_values_follow_the_label(cli, name):
    cli(f"train {name}.txt model.h5")
    cli(f"convert {name}.t test.h5")
    table = np.loadtxt(cli("predict test.h5 model.h5 - --decision-values").out.splitlines())
    model, data = streamsvm.load("model.h5"), streamsvm.open_dataset("test.h5")
    assert table == pytest.approx(np.column_stack([model.predict(data), model.decision_function(data)]))
