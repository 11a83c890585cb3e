"""The automatic model takes arrays with gaps, and tables with rare levels or ids."""

import numpy as np
import pandas as pd
import pytest

import streamsvm

pytestmark = pytest.mark.filterwarnings("ignore:.*missing value")
X = np.random.default_rng(0).normal(3, 1, size=(200, 3))
Y = X[:, 0] - X[:, 1]
IS_GAP = np.arange(200) % 4 == 0
WITH_GAPS = np.where(np.outer(IS_GAP, [False, True, False]), np.nan, X)


def named(rows):
    return pd.DataFrame(rows, columns=["a", "b", "c"])


def test_a_gap_in_an_array_is_learned_from(tmp_path):
    streamsvm.AutoSVR().fit(pd.DataFrame(WITH_GAPS), 10.0 * IS_GAP + X[:, 0]).save(tmp_path / "model.h5")
    model = streamsvm.load(tmp_path / "model.h5")
    assert model.n_features_in_ == 3 and not hasattr(model, "feature_names_in_")
    for form in (list, np.array, pd.DataFrame):
        np.testing.assert_allclose(model.predict(form([[3, np.nan, 3], [3, 3, 3]])), [13, 3], atol=0.7)
    assert np.isfinite(model.predict(np.full((1, 3), np.nan))).all()
    with pytest.raises(ValueError, match="X has 4 features"):
        model.predict(np.ones((1, 4)))
    with pytest.raises(ValueError, match="infinity"):
        model.predict([[np.inf, np.nan, 0]])


def test_a_model_of_complete_rows_fills_a_gap_with_the_training_mean(tmp_path):
    model = streamsvm.AutoSVR().fit(named(X), Y)
    expected = model.predict(np.where(np.isnan(WITH_GAPS), X.mean(axis=0), X))
    named(WITH_GAPS).to_csv(path := tmp_path / "rows.csv", index=False)
    for rows in (WITH_GAPS, pd.DataFrame(WITH_GAPS), named(WITH_GAPS), path):
        np.testing.assert_allclose(model.predict(rows), expected, atol=1e-5)


def test_rare_levels_are_learned_and_ids_are_left_out():
    codes = np.arange(200) % 120
    frame = pd.DataFrame({"id": [f"row {at}" for at in range(200)], "code": [f"c{one}" for one in codes], "x": X[:, 0]})
    with pytest.warns(UserWarning, match="almost no value repeats: 'id'"):
        model = streamsvm.AutoSVC().fit(frame, codes % 2)
    assert model.feature_names_in_.tolist() == ["code", "x"] and model.score(frame, codes % 2) > 0.9
