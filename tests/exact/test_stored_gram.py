"""A precomputed matrix that is larger than the budget is read by lines, and gives the model of one in memory."""

import numpy as np
import pytest
from scipy import sparse
from sklearn import svm

import streamsvm
from streamsvm import SVC, SVR
from tests.oracle import blobs, gram

X, y = blobs(1500, 4, spread=3)
K = gram(X, X, gamma=0.1)
TIGHT = {"kernel": "precomputed", "memory": "24MB", "tol": 1e-5}


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_it_reaches_libsvms_optimum_in_few_passes_and_saves(tmp_path, form):
    with streamsvm.DatasetWriter(tmp_path / "gram.h5", layout="dense" if form is np.asarray else "sparse") as writer:
        writer.write(form(K), y)
    model = SVC(**TIGHT).fit(data := streamsvm.open_dataset(tmp_path / "gram.h5"))
    expected = svm.SVC(kernel="precomputed", tol=1e-7).fit(K, y).decision_function(K)
    assert model.report_.converged and model.report_.audited_rows and 1 < model.report_.passes < 20
    model.save(tmp_path / "model.h5")
    np.testing.assert_allclose(streamsvm.load(tmp_path / "model.h5").decision_function(K), expected, atol=1e-3)
    assert model.verify(data).converged


@pytest.mark.parametrize(
    ("model", "labels"),
    [(SVR(), X[:, 0]), (SVC(probability=True), np.digitize(X[:, 1], np.quantile(X[:, 1], [0.3, 0.6])))],
)
def test_other_problems_agree_with_those_in_memory(model, labels):
    answer = "predict_proba" if hasattr(model, "predict_proba") else "predict"
    tight, ample = (
        getattr(model.set_params(**TIGHT | {"memory": m}).fit(K, labels), answer)(K) for m in ("24MB", "1GB")
    )
    np.testing.assert_allclose(tight, ample, atol=2e-3)


def test_a_matrix_that_is_not_quite_symmetric_is_certified_as_in_memory():
    uneven = K + np.random.default_rng(0).normal(0, 0.01, K.shape)
    assert SVC(**TIGHT | {"tol": 1e-3}).fit(uneven, y).report_.converged


def test_a_warm_start_on_other_values_keeps_no_old_gradient(caplog):
    model = SVC(**TIGHT, warm_start=True).fit(K, y).fit(other := gram(X, X, gamma=0.2), y)
    assert model.report_.objective == pytest.approx(SVC(**TIGHT).fit(other, y).report_.objective, rel=1e-6)
    assert "audit" not in caplog.text


def test_its_checkpoint_resumes_in_memory(tmp_path):
    with pytest.warns(streamsvm.ConvergenceWarning):
        SVC(**TIGHT, checkpoint=tmp_path / "run.h5", max_time=0.01).fit(K, y)
    assert SVC(**TIGHT | {"memory": "1GB"}, checkpoint=tmp_path / "run.h5").fit(K, y).report_.converged
