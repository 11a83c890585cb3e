"""The staged model's promises, where its solves are whole and where the rows are cut into cells."""

import shutil
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import log_loss, r2_score

import streamsvm
from streamsvm import AutoSVC, AutoSVR, ConvergenceWarning
from streamsvm.execution.session import reporting
from streamsvm.kernels.threads import Stopped, ThreadGroup
from streamsvm.trainers.staged import plan, training


@pytest.fixture(params=["whole", "cells"])
def way(request, monkeypatch):
    """Small batches and few steps. With cells, the rows are also shuffled into several buckets."""
    monkeypatch.setattr(plan, "BATCH_ROWS", 160)
    monkeypatch.setattr(plan.Plan, "effort", 0.3)
    if request.param == "cells":
        for name, value in (("is_whole", False), ("n_centres", 40), ("cell_rows", 150), ("block_rows", 500)):
            monkeypatch.setattr(plan.Plan, name, value)
    return request.param


def waves(n_rows, seed=0, noise=0.1):
    X = (random := np.random.default_rng(seed)).random((n_rows, 3))
    return X, np.sin(14 * X[:, 0]) * np.sin(14 * X[:, 1]) + X[:, 0] + noise * random.normal(size=n_rows)


def staged_scores(model):
    return model.report_.choice.candidates[0].scores


def test_the_validated_score_is_that_of_new_rows_and_the_report_claims_no_optimum(way):
    heard = []
    with reporting(heard.append):
        model = AutoSVR().fit(*waves(1500))
    report, kept = model.report_, [one for one in model.report_.stages if one.is_kept]
    assert 0.9 < model.score(*waves(3000, 1)) == pytest.approx(staged_scores(model)["r2"], abs=0.03)
    assert kept[-1].score == pytest.approx(staged_scores(model)["r2"], abs=1e-4)
    assert len(kept) == 1 if way == "whole" else kept[0].cells > 30
    assert not report.converged and report.kkt_gap is None and "no certificate" in report.message
    assert any("validated R²" in one.note and ("stage" in one.stage or way == "whole") for one in heard)


@pytest.mark.parametrize("copies", [1, 4, 10])
def test_labels_that_are_coin_flips_validate_as_such_even_if_rows_are_repeated(way, copies):
    X, y = waves(1600 // copies)[0], np.random.default_rng(1).integers(2, size=1600 // copies)
    order = np.random.default_rng(2).permutation(np.arange(len(y)).repeat(copies))
    model = AutoSVC().fit(X[order], y[order])
    assert staged_scores(model)["roc_auc"] < 0.62
    assert np.abs(model.predict_proba(waves(500, 1)[0]) - 0.5).mean() < 0.06


def test_rows_are_ranked_even_where_one_class_prevails(way, monkeypatch):
    """Validation on a few hundred rows may do without the logistic part, so there are several draws."""

    def agreement(seed):
        X = (random := np.random.default_rng(seed)).normal(size=(6000, 3))
        odds = 4 * X[:, 0] + 2 * np.abs(X[:, 1]) - 2
        y, is_sure = odds + random.logistic(size=6000) > 0, (odds > 4) & (odds < 9)
        model = AutoSVC().fit(X[:2000], y[:2000])
        loss = log_loss(y[2000:], model.predict_proba(X[2000:]))
        assert staged_scores(model)["log_loss"] == pytest.approx(loss, abs=0.07)
        return np.corrcoef(model.decision_function(X[is_sure]), odds[is_sure])[0, 1]

    seeds = range(1 if way == "whole" else 3)
    ours = np.mean(list(map(agreement, seeds)))
    monkeypatch.setattr(training, "MIXES", training.MIXES[:1])
    assert ours > np.mean(list(map(agreement, seeds))) + 0.05


def test_rows_that_are_bound_to_recur_are_learned_by_heart(way):
    """Leaving all of a row's copies out would show nothing of a parity."""
    X = np.random.default_rng(0).integers(2, size=(1500, 5))
    model = AutoSVC().fit(X, X.sum(axis=1) % 2)
    assert model.score(X, X.sum(axis=1) % 2) == 1 == pytest.approx(staged_scores(model)["accuracy"])


@pytest.mark.parametrize(("n_shops", "noise"), [(12, 0.2), (300, 0.2), (60, 0)])
def test_a_joined_table_whose_rows_recur_is_learned_although_its_columns_are_dependent(way, n_shops, noise):
    random = np.random.default_rng(0)
    shops, used = random.normal(size=(n_shops, 6)), random.integers(n_shops, size=2500)
    X, y = shops[used, 1:], shops[used, 0] + noise * random.normal(size=2500)
    model = AutoSVR().fit(X[:1500], y[:1500])
    assert 0.85 < model.score(X[1500:], y[1500:]) == pytest.approx(staged_scores(model)["r2"], abs=0.07)


def test_rows_of_no_weight_have_no_effect_and_heavy_rows_prevail(way):
    (X, y), weights = waves(1500), np.resize([0, 1, 20], 1500)
    one, other = (AutoSVR().fit(X, y + (weights == 1) + wrong * (weights == 0), weights) for wrong in (0, 50))
    new, truth = waves(1000, 1, noise=0)
    assert np.array_equal(one.predict(new), other.predict(new))
    assert np.mean(one.predict(new) - truth) == pytest.approx(1 / 21, abs=0.08)


def test_the_threads_do_not_change_the_model_but_the_seed_does(way):
    X, y = waves(1200)
    one, two, other = (
        AutoSVR(n_jobs=n, random_state=seed).fit(X, y).predict(X) for n, seed in ((1, 0), (2, 0), (2, 1))
    )
    assert np.array_equal(one, two) and not np.allclose(one, other)


@pytest.mark.parametrize("cuts", [[0.5], [0, 1]], ids=["two classes", "three"])
def test_every_checkpoint_resumes_to_the_same_model(way, cuts, tmp_path):
    (X, y), path, copies = waves(1200), tmp_path / "run.h5", []
    classes = np.digitize(y, cuts)
    with reporting(lambda _: path.exists() and copies.append(shutil.copy(path, tmp_path / f"{len(copies)}.h5"))):
        expected = AutoSVC(checkpoint=path, checkpoint_interval=0).fit(X, classes).predict_proba(X)
    assert len(copies) > 8
    for copy in [*copies[1 :: len(copies) // 4], path]:
        heard = []
        with reporting(heard.append):
            assert np.array_equal(AutoSVC(checkpoint=copy).fit(X, classes).predict_proba(X), expected)
    assert all(one.share == 1 for one in heard if one.stage == "learning metrics")
    assert not any("stage" in one.stage for one in heard)


def test_a_budget_that_changes_the_layout_is_refused_and_another_resumes(tmp_path, brief_learning):
    (X, y), path = waves(2500), tmp_path / "run.h5"
    expected = AutoSVR(checkpoint=path, memory="500MB").fit(X, y).predict(X)
    with pytest.raises(ValueError, match="resume it with memory=500000000"):
        AutoSVR(checkpoint=path, memory="16MB").fit(X, y)
    for memory in (500000000, "2GB"):
        assert np.array_equal(AutoSVR(checkpoint=path, memory=memory).fit(X, y).predict(X), expected)


def test_a_stop_at_any_time_gives_the_best_model_so_far(way, monkeypatch):
    """The clock is replaced by a count of the checks for a stop. Before the first term, a linear model is the best."""
    (X, y), (new, truth), checks, scores = waves(1200), waves(2000, 1), [], []

    def check(threads):
        checks.append(None)
        if len(checks) > most and threads.deadline < np.inf and "staged" in sys._getframe(1).f_code.co_filename:
            raise Stopped

    monkeypatch.setattr(ThreadGroup, "check", check)
    with reporting(lambda progress: scores.append(len(checks)) if progress.share is not None else None):
        most = np.inf
        AutoSVR(n_jobs=1, max_time=1000).fit(X, y)
    total, scores = scores[-1], []
    for most in total * np.array([0.02, 0.3, 0.6, 0.9]):  # noqa: B007
        checks.clear()
        with pytest.warns(ConvergenceWarning, match="max_time"):
            model = AutoSVR(n_jobs=1, max_time=1000).fit(X, y)
        scores.append(model.score(new, truth))
        assert scores[-1] == pytest.approx(model.report_.choice.winner.scores["r2"], abs=0.12)
    assert np.diff(scores).min() > -0.02 and 0.15 < scores[0] < 0.3 and scores[-1] > 0.85


@pytest.mark.parametrize("n_rows", [2, 3, 6, 15])
def test_a_handful_of_rows_gives_a_finite_model(n_rows):
    X, y = waves(n_rows)
    assert np.abs(AutoSVR().fit(X, y).predict(waves(50, 1)[0]) - y.mean()).max() < 10
    assert AutoSVC().fit(X, np.arange(n_rows) % 2).predict_proba(X).sum(axis=1) == pytest.approx(1)


def test_a_category_of_more_than_ten_thousand_levels_is_learned():
    random = np.random.default_rng(0)
    levels, effects, x = random.integers(12_000, size=60_000), random.normal(size=12_000), random.normal(size=60_000)
    table = pd.DataFrame({"shop": np.char.add("shop ", levels.astype(str)), "x": x})
    y = effects[levels] + np.abs(x) + 0.3 * random.normal(size=60_000)
    assert r2_score(y[50_000:], AutoSVR().fit(table[:50_000], y[:50_000]).predict(table[50_000:])) > 0.8


MEASURE = """
import sys, psutil, streamsvm
small, large, scratch = sys.argv[1:]
def job(path):
    streamsvm.AutoSVC(memory="32MB", scratch=scratch).fit(path).save(scratch + "/model.h5")
    return streamsvm.load(scratch + "/model.h5", memory="32MB").score(streamsvm.open_dataset(small))
job(small)
open("/proc/self/clear_refs", "w").write("5")
before = psutil.Process().memory_info().rss
score = job(large)
peak = next(int(line.split()[1]) for line in open("/proc/self/status") if line.startswith("VmHWM")) * 1024
print(peak - before, score)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_rows_beyond_the_budget_are_learned_within_it(tmp_path):
    for name, n_rows in (("small.h5", 6000), ("large.h5", 600_000)):
        X, y = waves(n_rows, n_rows, noise=0)
        with streamsvm.DatasetWriter(tmp_path / name) as writer:
            writer.write(np.c_[X, X[::-1], X[:, :2] ** 2], y + np.sin(90 * X[:, 0]) * np.sin(90 * X[:, 1]) > 0.5)
    (scratch := tmp_path / "scratch").mkdir()
    arguments = [sys.executable, "-c", MEASURE, tmp_path / "small.h5", tmp_path / "large.h5", scratch]
    growth, score = map(float, subprocess.check_output(arguments, text=True).split())
    assert growth <= 32e6 and score > 0.95
    assert [path.name for path in scratch.iterdir()] == ["model.h5"]
