"""A trained automatic model in a file, in ONNX and on the command line."""

import json
import pickle
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import streamsvm
from streamsvm import AutoSVC, AutoSVR
from streamsvm.cli.main import main
from streamsvm.storage.files.folders import new_folder
from tests.export.exported import METHODS, assert_same, onnx_results

FIXTURE = Path(__file__).parents[1] / "fixtures" / "model-v1-automatic.h5"


def table(n_rows):
    random = np.random.default_rng(0)
    frame = pd.DataFrame({"a": random.normal(size=n_rows), "b": random.normal(size=n_rows)})
    frame["kind"] = random.choice(["u", "v", "w"], n_rows)
    return frame, np.sin(2 * frame["a"]) * frame["b"] + (frame["kind"] == "u")


def assert_served(model, X, inputs, folder):
    model.save(folder / "model.h5")
    for copy in (streamsvm.load(folder / "model.h5"), pickle.loads(pickle.dumps(model))):
        for name, found in onnx_results(copy, inputs, folder).items():
            assert_same(found, expected := getattr(model, METHODS[name])(X), 1e-9)
            assert (getattr(copy, METHODS[name])(X) == expected).all()


def test_model_of_a_table_is_the_same_from_a_file_a_pickle_and_onnx(tmp_path):
    frame, y = table(300)
    model = AutoSVC().fit(frame, np.digitize(y, [0, 0.7]))
    assert model.fitted_.model.expansion.stages is not None
    inputs = {"a": frame["a"].to_numpy(), "b": frame["b"].to_numpy(), "kind": frame["kind"].to_numpy(object)}
    assert_served(model, frame, inputs, tmp_path)


@pytest.mark.parametrize("gap_in_training", [0.0, np.nan])
def test_model_of_an_array_takes_one_matrix_with_gaps(gap_in_training, tmp_path):
    frame, y = table(200)
    X = frame[["a", "b"]].to_numpy(copy=True)
    X[::9, 0] = gap_in_training
    model = AutoSVR().fit(X, y)
    X[::7, 1] = np.nan
    assert_served(model, X, {"X": X}, tmp_path)


def test_version_1_file_still_gives_its_probabilities():
    found = streamsvm.load(FIXTURE).predict_proba(table(120)[0][:3])[:, 1]
    np.testing.assert_allclose(found, [0.9532254405, 0.9649450589, 0.9412207873], rtol=1e-6)


@pytest.fixture
def folder(tmp_path):
    shutil.unpack_archive(FIXTURE.with_name("model-v1-parts.zip"), tmp_path / "model")
    return tmp_path / "model"


def test_version_1_folder_still_gives_its_predictions(folder, capsys):
    np.testing.assert_allclose(
        streamsvm.load(folder).predict(table(3)[0]), [0.024626459, 0.139063171, 0.33424084], rtol=1e-6
    )
    assert not main(["info", str(folder)]) and "AutoSVR" in capsys.readouterr().out


def test_the_pickle_of_a_model_in_parts_outlasts_its_folder(folder, monkeypatch):
    monkeypatch.setattr("streamsvm.storage.model_file._SMALL_PARTS", 0)
    X, model = table(9)[0], streamsvm.load(folder)
    expected, pickled = model.predict(X), pickle.dumps(streamsvm.load(folder))
    shutil.rmtree(folder)
    assert b"part-" not in pickled and str(folder).encode() not in pickled
    np.testing.assert_array_equal(pickle.loads(pickled).predict(X), expected)


def test_a_file_that_comes_after_its_folder_has_failed_is_removed(tmp_path):
    with pytest.raises(ZeroDivisionError), new_folder(f"{tmp_path}/out/") as folder:
        Path(folder.file("early")).write_text("1")
        raise ZeroDivisionError
    with folder.adding("late") as path:
        Path(path).write_text("2")
    assert not list((tmp_path / "out").iterdir())


def test_a_folder_that_cannot_be_written_is_refused_before_the_fit(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(AutoSVC, "fit", None)
    (path := tmp_path / "table.csv").write_text("x,y\n1,a\n2,b\n")
    assert main(["tune", str(path), f"{tmp_path}/absent/model/", "--label", "y"])
    assert "does not exist" in capsys.readouterr().err


def test_a_folder_with_a_foreign_or_a_missing_part_is_refused(folder, tmp_path):
    streamsvm.load(folder).save(f"{tmp_path}/other/")
    shutil.copy(folder / "part-00000.h5", tmp_path / "other")
    with pytest.raises(ValueError, match="is a part of another model"):
        streamsvm.load(tmp_path / "other")
    (tmp_path / "other" / "part-00000.h5").unlink()
    with pytest.raises(FileNotFoundError, match="part-00000"):
        streamsvm.load(tmp_path / "other")
    with pytest.raises(FileExistsError, match="must be new or empty"):
        streamsvm.load(folder).save(f"{folder}/")


def test_info_describes_the_terms_and_the_choice(capsys):
    assert not main(["info", str(FIXTURE), "--json"])
    facts = json.loads(capsys.readouterr().out)
    assert (
        facts["kinds_of_term"]["2"] == {"terms": 10, "metric": "Euclidean", "vectors": 120, "cells": 1}
        and facts["stages"]
    )
    assert not main(["info", str(FIXTURE)])
    assert f"Chose the {facts['choice']['chosen']} model" in capsys.readouterr().out
