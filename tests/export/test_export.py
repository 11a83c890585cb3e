"""Both exports give our labels and values."""

import pickle
import tracemalloc
import warnings
from dataclasses import replace

import numpy as np
import pytest
import sklearn
from scipy import sparse
from sklearn.base import clone

from streamsvm import SVC, SVR, KernelPCA, LinearSVC, LinearSVR, NuSVC, OneClassSVM, ReducedSVC
from streamsvm.kernels import RBF, Laplacian, Linear
from tests.export.exported import assert_exported, assert_same, onnx_results, onnx_session
from tests.oracle import blobs
from tests.people import customers

pytestmark = pytest.mark.filterwarnings("ignore::streamsvm.AdviceWarning", "ignore::streamsvm.ScalingWarning")
X, FOUR = blobs(360, 4, n_classes=4, spread=1.5)
X = np.abs(X) * [1, 2, 0, 3]
LABELS = {"two": np.where(FOUR < 2, "no", "yes"), "four": FOUR * 3, "amount": 1e3 * X[:, 0] + FOUR}
LABELS |= {"sets": np.column_stack([FOUR < 2, FOUR % 2]), "none": None}
CASES = [
    (SVC(C=1e5, scale="standard", probability=True), "two"),
    (SVC(gamma=(0.5, 0.1, 1, 0.2), scale="minmax", probability=True), "four"),
    (SVC(kernel="poly", degree=2, coef0=1, decision_function_shape="ovo"), "four"),
    (SVC(kernel="sigmoid", gamma=0.01, break_ties=True), "four"),
    (SVC(kernel="laplacian", gamma=(0.5, 0.1, 1, 0.2), scale="standard", probability=True), "four"),
    (SVC(kernel="chi2"), "two"),
    (SVC(kernel="cosine"), "two"),
    (SVC(kernel="tanimoto"), "two"),
    (SVC(kernel=RBF(0.5) + 0.1 * Linear(), scale="standard"), "two"),
    (SVC(kernel=(RBF(0.1) + 0.01 * Linear()) * Laplacian(0.2)), "four"),
    (SVC(multi_class="ovr", probability=True), "four"),
    (SVC(probability=True), "sets"),
    (NuSVC(nu=0.7), "two"),
    (SVR(scale_target=True, scale="standard"), "amount"),
    (SVR(epsilon=1e9), "amount"),
    (OneClassSVM(), "none"),
    (LinearSVC(scale="standard", probability=True), "four"),
    (LinearSVR(scale_target=True), "amount"),
    (ReducedSVC(n_basis=20), "two"),
]


@pytest.mark.parametrize(("model", "labels"), CASES, ids=repr)
def test_every_kind_of_model(model, labels, tmp_path):
    model.fit(X[:160], None if labels == "none" else LABELS[labels][:160])
    assert_exported(model, X[160:], {"X": X[160:]}, tmp_path)


@pytest.mark.parametrize("scale", [None, "standard"])
@pytest.mark.parametrize("kernel", ["rbf", "laplacian", "chi2", "linear", "poly", "cosine", "tanimoto"])
def test_sparse_rows_stay_sparse_or_not_without_a_change(kernel, scale, tmp_path):
    rows = sparse.random_array((120, 200), density=0.02, rng=0).toarray()
    rows[:, 0] = X[:120, 0] + (1e6 if scale else 0)
    model = SVC(kernel=kernel, scale=None if kernel == "chi2" else scale).fit(sparse.csr_array(rows[:80]), FOUR[:80])
    for given in (sparse.coo_matrix(rows), rows):
        assert_exported(model, given, {"X": rows}, tmp_path, within=1e-8)


@pytest.mark.parametrize("stored", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("kernel", ["rbf", "laplacian", "chi2"])
def test_sentinels_and_offsets_do_not_cancel(kernel, stored, tmp_path):
    rows = np.hstack([X[:150] + np.array([0, 0, 1.7e9, 0]), np.zeros((150, 60))])
    rows[::5, 3] = 999_999_999_999
    model = SVC(kernel=kernel, gamma=0.3, C=10, multi_class="ovr").fit(stored(rows[:100]), FOUR[:100])
    assert_exported(model, stored(rows), {"X": rows}, tmp_path)


def test_float32_rows_are_scaled_in_float64(tmp_path):
    rows = (X + 1e6).astype(np.float32)
    assert_exported(SVC(scale="standard").fit(rows, FOUR), rows, {"X": rows.astype(np.float64)}, tmp_path)


def test_a_model_whose_own_outputs_are_rounding_errors_is_refused(tmp_path):
    rows = X[:80].copy()
    rows[[3, 50], 2] = 999_999_999
    with warnings.catch_warnings(action="ignore"):
        model = SVC(kernel="linear", max_iter=2000).fit(rows, np.arange(80) % 2)
    for export in (model.to_sklearn, lambda: model.export(tmp_path / "model.onnx")):
        with pytest.raises(ValueError, match="cancel"):
            export()


def wide_model(kernel):
    return SVC(kernel=kernel).fit(sparse.random_array((200, 100_000), density=1e-4, rng=0), np.arange(200) % 3)


def many_classes(kernel):
    return SVC(kernel=kernel).fit(X, np.arange(len(X)) % 90)


@pytest.mark.parametrize(("make", "kernel"), [(wide_model, "linear"), (wide_model, "rbf"), (many_classes, "laplacian")])
def test_an_export_takes_memory_in_proportion_to_the_model(make, kernel, tmp_path):
    model = make(kernel)
    onnx_session(model, tmp_path)  # imports what it needs
    tracemalloc.start()
    try:
        model.export(tmp_path / "model.onnx")
        sizes = [len(pickle.dumps(model.to_sklearn())), (tmp_path / "model.onnx").stat().st_size]
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert max(sizes) < 1e6 and peak < 6e6  # dense vectors would take 160 MB, and dense coefficients 11 MB


def test_the_pipeline_works_under_pandas_output():
    model, components = SVC(kernel="laplacian").fit(X, FOUR), KernelPCA(n_components=3, n_basis=30).fit(X)
    with sklearn.config_context(transform_output="pandas"):
        assert_same(model.to_sklearn().predict(X), model.predict(X))
        assert components.to_sklearn().transform(X).columns.tolist() == components.get_feature_names_out().tolist()


def test_the_pipeline_has_probabilities_without_scikit_learns_svc():
    model = SVC(probability=True).fit(X, FOUR)
    assert b"sklearn.svm" not in pickle.dumps(model.to_sklearn())
    assert_same(model.to_sklearn().predict_proba(X), model.predict_proba(X), within=1e-12)


def test_the_pipeline_cannot_be_fitted_again():
    with pytest.raises(TypeError, match="only predicts"):
        clone(SVC().fit(X[:80], FOUR[:80]).to_sklearn()).fit(X, FOUR)


@pytest.mark.parametrize(("value", "cause"), [(np.nan, "NaN"), (-1.0, "values >= 0")])
def test_both_exports_refuse_the_rows_that_the_model_refuses(value, cause, tmp_path):
    model, rows = SVC(kernel="chi2").fit(X[:80], FOUR[:80]), np.array([[1, 2, value, 3]])
    for predict in (model.predict, model.to_sklearn().predict, lambda own: onnx_results(model, {"X": own}, tmp_path)):
        with pytest.raises(Exception, match=cause):
            predict(rows)


def test_a_compressed_routed_model_is_exported_however_many_vectors_it_may_keep(tmp_path):
    routed = SVC(finish="route", n_partitions=2).fit(X[:120], FOUR[:120] < 2)
    small = routed.compress(X[:120], n_vectors=10**6)
    assert (small.predict(X) == routed.predict(X)).mean() > 0.9
    assert_exported(small, X, {"X": X}, tmp_path)


def test_sparse_and_compressed_models(tmp_path):
    model = SVC(probability=True).fit(sparse.csr_array(X), FOUR)
    for own in (model, model.compress(X, n_vectors=10)):
        assert_exported(own, X, {"X": X}, tmp_path)


def test_tied_votes_go_to_the_same_class(tmp_path):
    model = SVC(kernel="linear", probability=True).fit(X[:24], np.arange(24) % 4)
    usual = model.predict(X)
    model._adopt(replace(model._model, class_order=np.array([2, 3, 0, 1])))
    pipeline, results = model.to_sklearn(), onnx_results(model, {"X": X}, tmp_path)
    assert (model.predict(X) != usual).any()
    for labels, chances in (
        (results["prediction"], results["probabilities"]),
        (pipeline.predict(X), pipeline.predict_proba(X)),
    ):
        assert_same(labels, model.predict(X))
        assert_same(chances, model.predict_proba(X))


def test_the_pipeline_refuses_columns_in_another_order():
    frame = customers()
    pipeline = (model := SVC().fit(frame[["age", "value"]], frame.outcome)).to_sklearn()
    assert_same(pipeline.predict(frame[["age", "value"]]), model.predict(frame[["age", "value"]]))
    with pytest.raises(ValueError, match="same order"):
        pipeline.predict(frame[["value", "age"]])


def test_components(tmp_path):
    model = KernelPCA(n_components=3, n_basis=30, kernel="rbf").fit(X)
    assert_same(onnx_results(model, {"X": X}, tmp_path)["components"], model.transform(X))
    assert_same(model.to_sklearn().transform(X), model.transform(X))


@pytest.mark.parametrize(
    ("model", "name"), [(SVC(finish="route", n_partitions=2), "route"), (SVC(kernel=lambda a, b: a @ b.T), "Function")]
)
def test_what_cannot_be_exported_is_refused_by_name(model, name, tmp_path):
    model.fit(X[:80], FOUR[:80])
    for export in (model.to_sklearn, lambda: model.export(tmp_path / "model.onnx")):
        with pytest.raises(ValueError, match=name):
            export()
    assert not list(tmp_path.iterdir())
