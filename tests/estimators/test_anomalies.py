import numpy as np
import onnxruntime
import pandas as pd
import pytest
from sklearn.metrics import average_precision_score
from sklearn.utils.estimator_checks import parametrize_with_checks

import streamsvm
from streamsvm import AutoOneClass
from tests.people import customers

pytestmark = pytest.mark.filterwarnings("ignore:.*missing value")


@parametrize_with_checks(
    [AutoOneClass(n_jobs=1)],
    expected_failed_checks=lambda _: {
        f"check_sample_weight_equivalence_on_{form}_data": "weights shape the density, and not the share flagged"
        for form in ("dense", "sparse")
    },
)
def test_scikit_learns_check_passes(estimator, check):
    check(estimator)


def test_the_share_sets_the_threshold_and_leaves_the_ranking():
    table = customers(1000).drop(columns="customer")
    few, many = (AutoOneClass(contamination=share).fit(table) for share in (0.005, 0.2))
    assert [np.sum(one.predict(table) == -1) for one in (AutoOneClass().fit(table), few, many)] == [10, 5, 200]
    np.testing.assert_allclose(few.score_samples(table), many.score_samples(table))


def test_a_cluster_of_anomalies_does_not_vouch_for_itself_and_a_broken_relation_is_found():
    random = np.random.default_rng(0)
    X = random.normal(size=(3000, 1)) * [1, 1000, 1] + random.normal(size=(3000, 3)) * [0.1, 100, 0.1]
    X[:100], X[100:110] = [5, 0, 5], np.outer(np.linspace(1, 1.5, 10), [1, -1000, 0])
    assert average_precision_score(np.arange(3000) < 110, -AutoOneClass().fit(X).score_samples(X)) > 0.95


def test_further_values_stay_odder_and_the_reason_is_their_column():
    model = AutoOneClass().fit(table := customers(500)[["age", "spend", "plan"]].assign(fee=0.0))
    rows = pd.concat([table[:1].assign(spend=spend) for spend in (800, 1e4, 1e5, 1e6)])
    assert list(model.predict(rows)) == [1, -1, -1, -1] and (np.diff(model.score_samples(rows)) < 0).all()
    why = model.explain(pd.concat([rows[1:2], rows[:1].assign(fee=50.0)]))
    assert [why.columns[at] for at in why.values.argmin(axis=1)] == ["spend", "fee"]


def test_equal_rows_are_not_flagged():
    assert (AutoOneClass().fit_predict(np.ones((50, 2))) == 1).all()


def test_it_is_saved_and_exported(tmp_path):
    model = AutoOneClass().fit(table := customers(300)[["age", "spend", "plan"]])
    model.save(tmp_path / "model.h5")
    model.export(tmp_path / "model.onnx")
    table = table.assign(spend=table["spend"] * 10.0 ** (table.index % 12))  # some are out of the kernels' reach
    inputs = {
        "age": table["age"].to_numpy(float),
        "spend": table["spend"].to_numpy(),
        "plan": table["plan"].to_numpy(object),
    }
    labels, values = onnxruntime.InferenceSession(tmp_path / "model.onnx").run(None, inputs)
    np.testing.assert_allclose(
        values, streamsvm.load(tmp_path / "model.h5", memory="16MB").decision_function(table), atol=1e-5
    )
    np.testing.assert_array_equal(labels, model.predict(table))
