"""AutoSVC and AutoSVR: what they take, what they choose, and what they report."""

import pickle
import warnings

import numpy as np
import pytest
from scipy import sparse
from sklearn import metrics
from sklearn.utils.estimator_checks import parametrize_with_checks

import streamsvm
from streamsvm import AutoSVC, AutoSVR, ConvergenceWarning
from streamsvm.fitting.automatic import rivals
from streamsvm.tuning.validation import held_out_predictions
from tests.people import customers

pytestmark = [
    pytest.mark.usefixtures("brief_learning"),
    pytest.mark.filterwarnings("error::sklearn.exceptions.ConvergenceWarning"),
]
# Weights do not count in the ranks, and a repeated row is left out with its copies.
EXCUSED = {f"check_sample_weight_equivalence_on_{form}_data": "validation is by rows" for form in ("dense", "sparse")}


def rings(n_rows, seed=0, n_classes=2):
    X = (random := np.random.default_rng(seed)).normal(size=(n_rows, 3))
    radii = np.hypot(X[:, 0], X[:, 1]) + 0.1 * random.normal(size=n_rows)
    return X, np.digitize(radii, [1.2] if n_classes == 2 else [0.9, 1.5])


def words(n_rows, seed=0):
    """Each of 3,000 words leans a little to one class."""
    random, leanings = np.random.default_rng(seed), np.resize([-1, 1], 3000)
    y, used = random.integers(2, size=n_rows), random.integers(3000, size=(n_rows, 60))
    is_kept = random.random(used.shape) < 0.5 + 0.4 * leanings[used] * (2 * y[:, None] - 1)
    return sparse.csr_array((np.ones(is_kept.sum()), (np.nonzero(is_kept)[0], used[is_kept])), (n_rows, 3000)), y


def scores_of(model):
    return {one.name: one.scores for one in model.report_.choice.candidates}


@parametrize_with_checks([AutoSVC(n_jobs=1), AutoSVR(n_jobs=1)], expected_failed_checks=lambda _: EXCUSED)
@pytest.mark.filterwarnings("ignore")
def test_scikit_learns_check_passes(estimator, check, monkeypatch):
    monkeypatch.setattr(rivals, "_MOST_STEPS", 0)
    check(estimator)


@pytest.mark.parametrize("n_classes", [2, 3])
def test_the_validated_scores_are_those_of_new_rows(n_classes):
    model, (X, y) = AutoSVC().fit(*rings(600, 0, n_classes)), rings(3000, 1, n_classes)
    found, chances = scores_of(model), model.predict_proba(X)
    assert model.report_.choice.chosen == "staged" and list(found) == ["staged", "linear", "constant"]
    assert found["staged"]["accuracy"] == pytest.approx(model.score(X, y), abs=0.04)
    assert found["staged"]["log_loss"] == pytest.approx(metrics.log_loss(y, chances), abs=0.07)
    assert found["linear"]["accuracy"] < 0.7 < 0.85 < found["staged"]["accuracy"]
    assert np.array_equal(chances.argmax(axis=1), model.predict(X))


def test_a_table_gives_a_regression_that_is_saved_and_pickled_with_its_scores(tmp_path):
    table, new = (customers(n_rows, n_rows).drop(columns=["customer", "outcome"]) for n_rows in (400, 900))
    model = AutoSVR().fit(table, "value")
    model.save(tmp_path / "model.h5")
    found = model.report_.choice.winner.scores
    assert found["rmse"] == pytest.approx(streamsvm.evaluate(model, new).scores["rmse"], rel=0.2)
    assert scores_of(model)["constant"]["rmse"] == pytest.approx(table.value.std(), rel=0.01)
    for copy in (streamsvm.load(tmp_path / "model.h5"), pickle.loads(pickle.dumps(model))):
        assert np.array_equal(copy.predict(new), model.predict(new)) and str(copy) == str(model)
    assert f"R² {found['r2']:.4g}" in str(model)


def test_gaps_in_an_array_weights_and_a_class_of_one_row_are_taken():
    (X, y), weights = rings(300), np.resize([1.0, 2.0, 0.0], 300)
    X[::7, 2], y[0], y[weights == 0] = np.nan, 5, 1 - y[weights == 0]
    model, (new, truth) = AutoSVC().fit(X, y, weights), rings(500, 1)
    new[::5, 2] = np.nan
    assert model.classes_.tolist() == [0, 1, 5] and model.score(new, truth) > 0.85
    assert 0 < model.predict_proba(new)[:, 2].mean() < 0.02


@pytest.mark.parametrize("shares", [[0.9, 0.1], [0.7, 0.2, 0.1]])
def test_labels_that_are_noise_get_the_shares_of_their_classes(shares):
    y = np.random.default_rng(5).choice(len(shares), 600, p=shares)
    chances = AutoSVC().fit(rings(600)[0], y).predict_proba(rings(500, 1)[0])
    assert np.abs(chances - np.bincount(y) / len(y)).mean() < 0.02


def test_balanced_classes_move_the_boundary_to_the_rare_one():
    X = (random := np.random.default_rng(0)).normal(size=(2600, 2))
    y = np.abs(X[:, 0]) + 0.7 * random.normal(size=2600) > 2.2
    plain, balanced = (AutoSVC(class_weight=one).fit(X[:600], y[:600]) for one in (None, "balanced"))
    recalls = [metrics.recall_score(y[600:], model.predict(X[600:])) for model in (plain, balanced)]
    assert recalls[0] < 0.45 and recalls[1] > 0.65
    assert scores_of(balanced)["staged"]["accuracy"] == pytest.approx(balanced.score(X[600:], y[600:]), abs=0.05)


def test_a_metric_that_needs_another_boundary_and_targets_that_spoil_a_fit_are_pointed_out():
    X, y = rings(300)
    with pytest.warns(streamsvm.AdviceWarning, match='10.0% of the weight; add class_weight="balanced"'):
        AutoSVC(metric="f1").fit(X, np.arange(300) % 10 == 0)
    with pytest.warns(streamsvm.AdviceWarning, match="1 extreme target"):
        AutoSVR().fit(X, np.r_[1e4, y[1:]])
    with warnings.catch_warnings(action="error"):
        AutoSVC(metric="f1", class_weight="balanced").fit(X, np.arange(300) % 10 == 0)


@pytest.mark.parametrize("metric", ["roc_auc", "f1", "neg_brier_score", metrics.cohen_kappa_score])
def test_the_metric_scores_the_stages_and_the_candidates(metric):
    model, (X, y) = AutoSVC(metric=metric).fit(*rings(300)), rings(2000, 1)
    choice = model.report_.choice
    scorer = metrics.make_scorer(metric) if callable(metric) else metrics.get_scorer(metric)
    assert choice.winner.scores[choice.metric] == pytest.approx(scorer(model, X, y), abs=0.06)
    assert [one for one in model.report_.stages if one.is_kept][-1].score == pytest.approx(
        choice.winner.scores[choice.metric], abs=0.01
    )


def test_wide_rows_get_a_certified_rival_that_has_seen_them_all():
    model, (X, y) = AutoSVC().fit(*words(400)), words(2000, 1)
    report = model.report_
    assert report.choice.chosen in ("linear", "rbf") and report.converged and report.rows == 400
    assert report.choice.winner.scores["accuracy"] - 0.04 < model.score(X, y) > 0.9
    assert np.array_equal(model.predict_proba(X).argmax(axis=1), model.predict(X))


def test_rivals_are_never_scored_on_rows_that_they_trained_on():
    model = AutoSVC().fit(words(300)[0], np.random.default_rng(1).integers(2, size=300))
    assert {"linear", "rbf"} <= (found := scores_of(model)).keys()
    assert all(scores["roc_auc"] < 0.62 for scores in found.values())


def test_rare_levels_that_mean_nothing_do_not_spoil_the_linear_model():
    table = customers(500)[["age", "value"]].assign(shop=np.random.default_rng(1).integers(200, size=500).astype(str))
    table = table.assign(shop="shop " + table.shop, value=table.value.to_numpy()[::-1])
    assert scores_of(AutoSVR().fit(table, "value"))["linear"]["r2"] > -0.04


def test_a_linear_target_gets_the_linear_model():
    X = np.random.default_rng(0).normal(size=(400, 6)) * 10.0 ** np.arange(6)
    y = X @ 0.1 ** np.arange(6)
    model = AutoSVR().fit(X[:200], y[:200])
    assert model.report_.choice.chosen == "linear" and model.score(X[200:], y[200:]) > 0.9999


@pytest.mark.parametrize("rows", [rings(300), words(300)], ids=["narrow", "wide"])
def test_the_threads_do_not_change_the_model(rows):
    one, two = (AutoSVC(n_jobs=n_jobs).fit(*rows).predict_proba(rows[0]) for n_jobs in (1, 2))
    assert np.array_equal(one, two)


@pytest.mark.parametrize("rows", [rings(300), words(300)], ids=["narrow", "wide"])
def test_a_fit_that_has_no_time_warns_and_its_checkpoint_leads_to_the_whole_model(rows, tmp_path):
    with pytest.warns(ConvergenceWarning, match="max_time"):
        early = AutoSVC(max_time=1e-4, checkpoint=tmp_path / "run.h5").fit(*rows)
    assert early.predict_proba(rows[0]).sum(axis=1) == pytest.approx(1)
    resumed = AutoSVC(checkpoint=tmp_path / "run.h5").fit(*rows)
    assert resumed.predict_proba(rows[0]) == pytest.approx(AutoSVC().fit(*rows).predict_proba(rows[0]), abs=0.01)


def test_a_rival_resumes_from_its_checkpoints(tmp_path, monkeypatch):
    monkeypatch.setattr(rivals, "_MOST_STEPS", 0)
    monkeypatch.setattr("streamsvm.fitting.automatic.choice._EXACT_WORK", 0)
    X, y = words(300)
    first, second = (AutoSVR(checkpoint=tmp_path / "run.h5").fit(X, y).report_ for _ in range(2))
    assert second.converged and second.iterations < first.iterations
    with pytest.raises(ValueError, match="from another run"):
        AutoSVR(checkpoint=tmp_path / "run.h5").fit(X, 1 - y)


def test_cross_validation_predicts_every_row():
    X, y = rings(200)
    assert np.mean(held_out_predictions(AutoSVC(), X, y, folds=2) == y) > 0.8


@pytest.mark.parametrize(
    ("estimator", "y", "cause"),
    [
        (AutoSVC(), np.ones((20, 2)), "one class for each row"),
        (AutoSVC(metric="r2"), np.arange(20) % 2, "metric for AutoSVC must be"),
        (AutoSVC(positive=1), np.arange(20) % 2, "positive applies to"),
        (AutoSVR(metric="roc_auc"), np.arange(20) % 2, "metric for AutoSVR must be"),
    ],
)
def test_mistakes_are_named(estimator, y, cause):
    with pytest.raises(ValueError, match=cause):
        estimator.fit(rings(20)[0], y)
