"""The files of tools/write_table_fixtures.py, which a release wrote, open whole, answer as they did, and resume."""

import os
import pickle
import pickletools
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import streamsvm
from streamsvm.storage.checkpoint_file import read_search, write_search
from tools.write_table_fixtures import COMMANDS, ESTIMATORS, FITS, MODELS, MODIFIED_NS, answers, fit, run, saves

pytestmark = pytest.mark.filterwarnings("ignore")  # the new rows have gaps and new categories
AS_RELEASED = "--missing None"  # that release counted the category None as missing
RESULTS = ("dataset", "split", "view", "search", "evaluation", "regression", "forecast")


@pytest.fixture(autouse=True)
def released(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with zipfile.ZipFile(Path(__file__).parent / "fixtures" / "tables-v1.zip") as archive:
        archive.extractall()
    os.utime("classes-rows.h5", ns=(MODIFIED_NS, MODIFIED_NS))
    with np.load("answers.npz") as found:
        return dict(found)


def unpickled(name):
    return pickle.loads(Path(f"{name}.pkl").read_bytes())


def as_written(path):
    return pd.read_csv(path, dtype=str, keep_default_na=False)


def assert_answers(name, estimator, released, tolerance=1e-9):
    found = answers(name, estimator, as_written("new.csv"))
    assert set(found) == {key for key in released if key.startswith(f"{name}.")}
    for key, values in found.items():
        expected = released[key]
        assert values == pytest.approx(expected, abs=tolerance) if values.dtype.kind == "f" else all(values == expected)


def assert_same_table(path, expected):
    pd.testing.assert_frame_equal(pd.read_csv(path), pd.read_csv(expected), rtol=0, atol=1e-7)


@pytest.mark.parametrize("model", MODELS)
def test_a_model_writes_the_predictions_that_it_did(model):
    run(f"predict new.{MODELS[model][0]} {model} found.csv --decision-values -q")
    assert_same_table("found.csv", f"{model}.csv")


def test_a_model_with_a_holdout_is_scored_on_the_rows_that_it_left_out_or_not_at_all(capsys):
    try:
        run("predict rows.csv holdout.h5 found.csv --holdout 0.25 -q")
    except AssertionError:
        assert "holdout" in capsys.readouterr().err and not os.path.exists("found.csv")
    else:
        assert set(as_written("found.csv").itertuples(False)) <= set(as_written("held-out.csv").itertuples(False))


@pytest.mark.parametrize("kind", ESTIMATORS)
def test_an_estimator_answers_as_it_did_from_its_file_and_its_pickle_and_after_saving_again(kind, released):
    unpickled(kind).save("again.h5")
    for estimator in (unpickled(kind), streamsvm.load(f"{kind}.h5"), streamsvm.load("again.h5")):
        assert type(estimator) is getattr(streamsvm, kind)
        assert_answers(kind, estimator, released)


def test_a_dataset_takes_more_rows_in_its_own_encoding(released):
    streamsvm.convert("rows.csv", "classes-rows.h5", append=True)
    data, raw = streamsvm.open_dataset("classes-rows.h5"), as_written("rows.csv")
    assert np.array_equal(data, np.vstack([released["rows"]] * 2))
    assert data.ids().tolist() == 2 * raw["name"].tolist() and data.labels().tolist() == 2 * raw.outcome.tolist()


@pytest.mark.parametrize("name", ["dataset", "split", "view"])
def test_a_pickled_dataset_or_view_has_its_rows_labels_ids_and_weights(name, released):
    positions = released[f"{name}.positions"]
    raw = as_written("rows.csv").iloc[positions]
    for data in (unpickled(name), pickle.loads(pickle.dumps(unpickled(name)))):
        assert np.array_equal(data, released["rows"][positions]) and np.array_equal(data.positions(), positions)
        assert (data.labels().tolist(), data.ids().tolist()) == (raw.outcome.tolist(), raw["name"].tolist())
        assert data.weights().tolist() == raw.weight.astype(float).tolist()
        assert np.array_equal(unpickled("SVC").predict(data), unpickled("SVC").predict(raw))


def test_pickled_results_keep_their_figures(released):
    plain, search = unpickled("plain"), unpickled("search")
    assert plain["forecast"].items() <= vars(unpickled("forecast")).items()
    for name in ("evaluation", "regression"):
        found = unpickled(name).to_dict()
        np.testing.assert_equal({key: found[key] for key in plain[name]}, plain[name])
        assert unpickled(name).plot().axes
    search.write_csv("found.csv")
    assert_same_table("found.csv", "search.csv")
    assert_answers("search", search.best_estimator_, released)


def test_results_are_pickled_under_fixed_names_and_load_in_a_new_process():
    pickles = [pickle.dumps(unpickled(name), 2) for name in RESULTS]
    names = {name for one in pickles for code, name, _ in pickletools.genops(one) if code.name == "GLOBAL"}
    assert {name for name in names if name.startswith("streamsvm")} == {"streamsvm _unpickle"}
    script = "import pickle, sys; print(*(type(pickle.load(sys.stdin.buffer)).__name__ for _ in range(7)))"
    printed = subprocess.check_output([sys.executable, "-c", script], input=b"".join(pickles[::-1]))
    assert printed.decode().split() == [type(unpickled(name)).__name__ for name in RESULTS[::-1]]


@pytest.mark.parametrize("name", FITS)
def test_a_checkpoint_resumes_to_the_same_model_with_less_work(name, released):
    """The fit saves after every step, so the saves count its work."""
    counts = {}
    for checkpoint in ("fresh.h5", f"{name}-unfinished.h5", f"{name}.h5"):
        with saves(checkpoint) as saved:
            estimator = fit(name, checkpoint)
        counts[checkpoint] = len(saved)
        if checkpoint != "fresh.h5":
            assert_answers(name, estimator, released, 1e-3)
            assert counts[checkpoint] < counts["fresh.h5"]


def test_the_command_that_wrote_a_checkpoint_resumes_it(released):
    run(f"{COMMANDS['train']} train.h5 {AS_RELEASED}")
    assert_answers("train", streamsvm.load("trained.h5"), released)


@pytest.mark.parametrize("file", ["tune.h5", "tune-unfinished.h5"])
def test_the_command_that_wrote_a_search_file_keeps_its_scores_and_adds_the_rest(file):
    expected, (fingerprint, scores) = read_search("tune.h5")[1], read_search(file)
    assert np.isnan(scores).any() == ("unfinished" in file)
    write_search(file, fingerprint, scores + 1)  # no fit would give these again
    run(f"{COMMANDS['tune']} {file} {AS_RELEASED}")
    found, is_kept = read_search(file)[1], ~np.isnan(scores)
    assert np.array_equal(found[is_kept], expected[is_kept] + 1)
    assert found[~is_kept] == pytest.approx(expected[~is_kept], abs=0.1)  # each fold learns its own encoding
