import json

import numpy as np
import pytest
from sklearn import metrics
from sklearn.calibration import calibration_curve

from streamsvm import SVC, SVR, AdviceWarning, LinearSVC, OneClassSVM, evaluate
from streamsvm.evaluation.curves import Ranking
from tests.oracle import blobs, wave


def test_two_classes_get_scikit_learns_figures():
    X, y = blobs(30_000, n_classes=5, spread=1.5)
    names = np.where(y == 0, "fraud", "ok")
    model = SVC(probability=True, memory="16MB").fit(X[:400], names[:400])
    found, predicted, chances = evaluate(model, X, names), model.predict(X), model.predict_proba(X)[:, 0]
    expected = {
        name: getattr(metrics, f"{name}_score")(y == 0, predicted == "fraud")
        for name in ("precision", "recall", "f1", "balanced_accuracy")
    }
    expected |= {
        "log_loss": metrics.log_loss(y == 0, chances),
        "brier_score": metrics.brier_score_loss(y == 0, chances),
    }
    assert found.positive == "fraud" and {name: found.scores[name] for name in expected} == pytest.approx(expected)
    assert found.scores["roc_auc"] == pytest.approx(metrics.roc_auc_score(y == 0, chances), abs=1e-4)
    assert found.scores["average_precision"] == pytest.approx(
        metrics.average_precision_score(y == 0, chances), abs=1e-3
    )
    assert np.array_equal(found.confusion, metrics.confusion_matrix(names, predicted))
    bins = [(one["observed"], one["predicted"]) for one in found.calibration]
    assert np.transpose(bins) == pytest.approx(np.array(calibration_curve(y == 0, chances, n_bins=10)))
    precision, recall, _ = metrics.precision_recall_curve(y == 0, chances)
    best = (2 * precision * recall / np.maximum(precision + recall, 1e-9)).max()
    assert metrics.f1_score(y == 0, chances >= found.threshold["value"]) == pytest.approx(best, abs=1e-3)


@pytest.mark.parametrize("digits", [1, 9])
def test_the_areas_are_exact_for_few_scores_and_near_for_many_crowded_ones(digits):
    random = np.random.default_rng(0)
    truth = random.random(100_000) < 0.01
    scores, ranking = -1 + 1e-6 * (truth + random.normal(size=len(truth))).round(digits), Ranking(4000)
    for rows in np.array_split(np.arange(len(truth)), 50):
        ranking.add(scores[rows], truth[rows])
    expected = [metrics.roc_auc_score(truth, scores), metrics.average_precision_score(truth, scores)]
    assert list(ranking.curve().areas().values()) == pytest.approx(expected, abs=1e-12 if digits == 1 else 1e-3)


def test_many_classes_count_one_that_the_model_lacks():
    X, y = blobs(400, n_classes=4)
    model = LinearSVC().fit(X[y < 3], y[y < 3])
    with pytest.warns(UserWarning, match="no class 3"):
        found = evaluate(model, X, y)
    figures = metrics.precision_recall_fscore_support(y, model.predict(X), zero_division=0)
    for name, expected in zip(("precision", "recall", "f1", "rows"), figures, strict=True):
        assert [one[name] for one in found.by_class] == pytest.approx(expected)
    assert found.by_class[1]["roc_auc"] == pytest.approx(
        metrics.roc_auc_score(y == 1, model.decision_function(X)[:, 1])
    )


def test_regression_and_importance():
    X, y = wave(600)
    model = SVR().fit(X[:300], y[:300])
    found, predicted = evaluate(model, X, y, importance=True), model.predict(X)
    functions = metrics.root_mean_squared_error, metrics.mean_absolute_error, metrics.r2_score
    assert list(found.scores.values()) == pytest.approx([function(y, predicted) for function in functions])
    assert [one["column"] for one in found.importance] == ["0", "2", "1"] and found.importance[2]["importance"] < 0.05


@pytest.mark.parametrize("kind", ["labels", "novelty", "many"])
def test_every_kind_of_model_has_a_report_and_a_page(kind):
    X, y = blobs(200, n_classes=4)
    y = {"labels": np.column_stack([y < 2, y % 2]), "novelty": np.where(y, 1, -1), "many": y.astype(str) + "$^$"}[kind]
    model = OneClassSVM().fit(X) if kind == "novelty" else SVC(probability=True).fit(X, y)
    found = evaluate(model, X, y)
    assert json.loads(json.dumps(found.to_dict()))["accuracy"] == metrics.accuracy_score(y, model.predict(X))
    assert len(found.plot().axes) == {"labels": 3, "novelty": 4, "many": 5}[kind]


def test_a_constant_model_is_pointed_out():
    X, y = blobs(90)
    with pytest.warns(AdviceWarning, match="for every row"):
        evaluate(SVC(class_weight={0: 1e-6}).fit(X, y), X, y)
    with pytest.warns(AdviceWarning, match="nearly the same value"):
        evaluate(SVR().fit(X, 1e5 * y), X, 1e5 * y)
