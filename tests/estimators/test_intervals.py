import pickle

import numpy as np
import onnxruntime
import pandas as pd
import pytest
from scipy import sparse

import streamsvm
from streamsvm import SVR, AutoSVR, LinearSVR, NuSVR, ReducedSVR


def noisy(n_rows, seed):
    """The mean follows a alone, and the noise b alone."""
    random = np.random.default_rng(seed)
    a, b = random.random((2, n_rows))
    return pd.DataFrame({"a": a, "b": b, "y": 100 + 4 * a + (0.1 + 2 * b) * random.normal(size=n_rows)})


def prices(n_rows, seed):
    return noisy(n_rows, seed).assign(y=lambda own: np.exp(own["a"] * 4 + 0.2 * (own["y"] - 100 - 4 * own["a"])))


def covered(intervals, y):
    return (intervals[:, 0] <= y) & (y <= intervals[:, 1])


@pytest.mark.parametrize(
    "model",
    [AutoSVR(), AutoSVR(memory="24MB"), *(kind(intervals=True) for kind in (SVR, NuSVR, LinearSVR, ReducedSVR))],
    ids=str,
)
def test_intervals_cover_their_share_and_widen_with_a_column_that_the_mean_ignores(brief_learning, model):
    model, test = model.fit(noisy(2500, 0), "y"), noisy(5000, 1)
    intervals, is_calm, is_wild = model.predict_interval(test), test["b"] < 0.2, test["b"] > 0.8
    assert covered(intervals, test["y"]).mean() == pytest.approx(0.9, abs=0.03)
    assert covered(model.predict_interval(test, 0.5), test["y"]).mean() == pytest.approx(0.5, abs=0.05)
    assert covered(model.predict_interval(test, coverage=0.99), test["y"]).mean() > 0.975
    assert np.ptp(intervals[is_wild], axis=1).mean() > 2.5 * np.ptp(intervals[is_calm], axis=1).mean()
    assert covered(intervals, test["y"])[is_wild].mean() > 0.78 and covered(intervals, model.predict(test)).all()


def test_rows_too_wide_for_a_local_scale_still_get_intervals_that_cover():
    X = sparse.random_array((3000, 2000), density=0.01, format="csr", rng=0)
    y = X @ np.linspace(0, 1, 2000) + np.random.default_rng(0).normal(size=3000)
    model = LinearSVR(intervals=True, C=0.1).fit(X[:2000], y[:2000])
    assert covered(model.predict_interval(X[2000:]), y[2000:]).mean() == pytest.approx(0.9, abs=0.04)


def test_intervals_are_saved_and_evaluated(tmp_path):
    (model := SVR(intervals=True).fit(noisy(400, 0), "y")).save(tmp_path / "model.h5")
    intervals = model.predict_interval(test := noisy(500, 1), 0.8)
    for other in (streamsvm.load(tmp_path / "model.h5"), pickle.loads(pickle.dumps(model))):
        np.testing.assert_array_equal(other.predict_interval(test, 0.8), intervals)
    np.testing.assert_allclose(model.predict_interval(test.iloc[3].to_dict(), 0.8), intervals[3:4])
    found, lowest = streamsvm.evaluate(model, test, coverage=0.8), np.argsort(model.predict(test))[:100]
    assert found.scores["coverage"] == pytest.approx(covered(intervals, test["y"]).mean())
    assert found.scores["width"] == pytest.approx(np.ptp(intervals, axis=1).mean())
    assert found.intervals["by_fifth"][0]["coverage"] == pytest.approx(covered(intervals, test["y"])[lowest].mean())


def test_intervals_leave_out_what_no_target_can_be(brief_learning):
    grades = noisy(1500, 0).assign(y=lambda own: (own["y"] - 101).round().clip(0, 3))
    intervals = (model := AutoSVR().fit(grades[:1000], "y")).predict_interval(grades[1000:])
    is_own = intervals == model.predict(grades[1000:])[:, None]
    assert np.isin(intervals[~is_own], [0, 1, 2, 3]).all() and covered(intervals, grades["y"][1000:]).mean() > 0.86


@pytest.mark.parametrize("n_rows", [1, 2, 10])
def test_an_automatic_model_of_very_few_rows_has_intervals(n_rows):
    assert np.isfinite(AutoSVR().fit(noisy(n_rows, 0), "y").predict_interval(noisy(5, 1))).all()


@pytest.mark.parametrize("model", [AutoSVR(log_target=True), SVR(log_target=True, intervals=True)], ids=str)
def test_a_logarithmic_model_answers_in_the_targets_own_units(brief_learning, tmp_path, model):
    train, test = prices(1000, 0), prices(2000, 1)
    predicted, intervals = model.fit(train, "y").predict(test), model.predict_interval(test)
    assert np.median(np.abs(np.log(predicted) - 4 * test["a"])) < 0.05
    assert streamsvm.evaluate(model, test).scores["rmse"] == pytest.approx(
        np.sqrt(np.mean((predicted - test["y"]) ** 2))
    )
    assert covered(intervals, test["y"]).mean() == pytest.approx(0.9, abs=0.04) and intervals.min() > 0
    model.export(path := tmp_path / "model.onnx")
    inputs = {name: test[name].to_numpy() for name in "ab"}
    np.testing.assert_allclose(onnxruntime.InferenceSession(path).run(None, inputs)[0], predicted, rtol=1e-6)


def test_a_logarithm_holds_in_searches_certificates_and_pipelines(brief_learning):
    X, y = prices(300, 0).drop(columns="y").to_numpy(), prices(300, 0)["y"].to_numpy()
    model = SVR(log_target=True).fit(X, y)
    np.testing.assert_allclose(model.predict(X), np.exp(SVR().fit(X, np.log(y)).predict(X)))
    np.testing.assert_allclose(model.to_sklearn().predict(X), model.predict(X))
    assert model.verify(X, y).converged and streamsvm.grid_search(model, X, y, grid={"C": [1, 4]}).best_score_ > 0.7
    assert 2 < AutoSVR(log_target=True).fit(X, y).report_.choice.winner.scores["rmse"] < 10


def test_what_cannot_work_is_refused(tmp_path):
    X, y = np.eye(4), np.array([1.0, 2, 0, 3])
    with pytest.raises(ValueError, match=r"above 0, but row 3 .* has 0"):
        SVR(log_target=True).fit(X, y)
    with pytest.raises(ValueError, match="cannot hold log_target"):
        SVR(log_target=True).fit(X, y, sample_weight=y).save(tmp_path / "plain.model")
    with pytest.raises(ValueError, match="intervals=True"):
        SVR().fit(X, y).predict_interval(X)
    with pytest.raises(ValueError, match=r"such as 0\.9; got 90"):
        SVR(intervals=True).fit(X, y).predict_interval(X, 90)


def test_trimming_to_whole_numbers_leaves_no_interval_a_point_and_compressing_says_that_it_drops_them():
    X = np.random.default_rng(0).normal(size=(600, 2))
    model = streamsvm.SVR(intervals=True).fit(X, np.sign(X[:, 0]))
    low, high = model.predict_interval(X, 0.5).T
    assert (low < high).all() and 0.42 < np.mean((low <= np.sign(X[:, 0])) & (np.sign(X[:, 0]) <= high)) < 0.62
    with pytest.warns(UserWarning, match="has no intervals"):
        assert not model.compress(X, n_vectors=10).intervals
