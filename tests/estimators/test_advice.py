"""Scaled targets, and the warnings for settings that ruin a model."""

import numpy as np
import pytest
from sklearn import metrics, model_selection, svm

import streamsvm
from streamsvm import SVC, SVR, AdviceWarning, LinearSVR, NuSVR, ReducedSVR, grid_search
from tests.oracle import blobs, wave

pytestmark = pytest.mark.filterwarnings("error::streamsvm.AdviceWarning")
X, Y = wave()
DOLLARS = 2e5 + 1e5 * Y


@pytest.mark.parametrize(
    "model", [SVR(), NuSVR(), SVR(finish="route", n_partitions=2), LinearSVR(), ReducedSVR(n_basis=20)], ids=repr
)
def test_a_scaled_target_gives_the_model_of_the_standardised_one_in_its_own_units(model, tmp_path):
    expected = model.fit(X, (Y - Y.mean()) / Y.std()).predict(X) * DOLLARS.std() + DOLLARS.mean()
    model.set_params(scale_target=True).fit(X, DOLLARS).save(tmp_path / "model.h5")
    assert streamsvm.load(tmp_path / "model.h5").predict(X) == pytest.approx(expected, abs=1e3)


def test_a_scaled_target_goes_with_everything_else(tmp_path):
    model = SVR(kernel="linear", scale_target=True, probability=True, warm_start=True).fit(X[:200], DOLLARS[:200])
    assert model.fit(X, DOLLARS).verify(X, DOLLARS).converged
    assert (X @ model.coef_.T + model.intercept_)[:, 0] == pytest.approx(model.predict(X))
    model.save(tmp_path / "model.txt")
    assert streamsvm.load(tmp_path / "model.txt").predict(X) == pytest.approx(model.predict(X))
    assert SVR(scale_target=True).fit(X, DOLLARS).compress(X, n_vectors=30).score(X, DOLLARS) > 0.8
    stream = SVR(scale_target=True).partial_fit(X[Y > 0], DOLLARS[Y > 0]).partial_fit(X[Y <= 0], DOLLARS[Y <= 0])
    assert stream.score(X, DOLLARS) > 0.8
    found = grid_search(SVR(scale_target=True), X, DOLLARS, grid={"C": [1, 3]}, metric="neg_mean_absolute_error")
    assert -4e4 < found.best_score_ < -1e4


def test_a_constant_model_gets_advice():
    with pytest.warns(AdviceWarning, match="scale_target=True"):
        SVR().fit(X, DOLLARS)
    with pytest.warns(AdviceWarning, match="smaller epsilon"):
        SVR().fit(X, Y / 100)
    with pytest.warns(AdviceWarning, match="predicts False for every row"):
        SVC().fit(X, np.arange(300) < 10)


def test_a_kernel_that_is_nearly_the_identity_gets_advice():
    with pytest.warns(AdviceWarning, match="knows these rows and no others"):
        SVC(gamma=1000).fit(*blobs())


def test_sound_models_get_none():
    assert SVC(C=0.01).fit(*blobs()).n_support_.sum() > 270
    assert SVR(epsilon=0).fit(X, Y).score(X, Y) > 0.8


def test_a_best_cell_on_the_edge_gets_advice():
    with pytest.warns(AdviceWarning, match="C = 100, at the edge of the grid, so a larger"):
        grid_search(SVR(), X, DOLLARS, grid={"C": [1, 10, 100]}, refit=False)
    assert grid_search(SVR(), X, Y, grid={"C": [0.01, 3, 1e3]}).best_params_ == {"C": 3}


@pytest.mark.parametrize("name", ["f1", "precision", "recall", "average_precision"])
def test_a_search_scores_the_positive_class(name):
    rows, y = blobs(300, n_classes=4)
    folds, names = model_selection.KFold(3), np.where(y, "ok", "fraud")
    expected = model_selection.cross_val_score(svm.SVC(C=3), rows, y == 0, cv=folds, scoring=name).mean()
    options = {"grid": {"C": [3]}, "folds": folds, "metric": name}
    assert grid_search(SVC(), rows, names, positive="fraud", **options).best_score_ == pytest.approx(expected, abs=1e-3)
    with pytest.warns(AdviceWarning, match="positive='fraud'"):
        grid_search(SVC(), rows, names, **options)


@pytest.mark.parametrize("scorer", ["jaccard_macro", metrics.make_scorer(metrics.fbeta_score, beta=2), "neg_log_loss"])
def test_a_search_takes_scorers_and_weights(scorer):
    (rows, y), folds, weights = blobs(), model_selection.KFold(3), 1.0 + 9 * (np.arange(300) % 7 == 0)
    found = grid_search(SVC(), rows, y, grid={"C": [2]}, folds=folds, metric=scorer, sample_weight=weights)
    models = ((SVC(C=2, probability=True).fit(rows[own], y[own], weights[own]), rest) for own, rest in folds.split(y))
    expected = [metrics.get_scorer(scorer)(model, rows[rest], y[rest]) for model, rest in models]
    assert found.table[0].fold_scores == pytest.approx(expected, abs=1e-3)
    assert found.best_estimator_.verify(rows, y, weights).converged


def test_a_search_on_a_sample_keeps_a_rare_class_and_draws_one_size_of_sample():
    from streamsvm.tuning.plots import plot_search

    rows, y = blobs(6000, n_classes=600, spread=0.1)
    options = {"grid": {"C": 2.0 ** np.arange(8)}, "folds": 2, "metric": "roc_auc", "refit": False}
    found = grid_search(SVC(), rows, y == 0, start_rows=200, max_rows=600, **options)
    assert 600 <= max(cell.rows for cell in found.table) <= 612 and found.best_score_ > 0.9
    (axes,) = plot_search(found).axes
    assert list(axes.lines[0].get_ydata()) == [cell.first_round[1] for cell in found.table]
    assert f"on {found.table[0].first_round[0]} rows" in axes.get_title()
