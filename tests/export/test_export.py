"""Both exports give our labels and values."""

import pickle
import subprocess
import sys
from dataclasses import replace

import numpy as np
import onnx
import onnxruntime
import pytest
from scipy import sparse

import streamsvm
from streamsvm import SVC, SVR, KernelPCA, LinearSVC, LinearSVR, NuSVC, OneClassSVM, ReducedSVC
from streamsvm.kernels import RBF, Laplacian, Linear
from tests.oracle import blobs
from tests.people import customers

pytestmark = pytest.mark.filterwarnings("ignore:.*(missing value|never saw)")
X, FOUR = blobs(360, 4, n_classes=4, spread=1.5)
X = np.abs(X) * [1, 2, 0, 3]
LABELS = {"two": np.where(FOUR < 2, "no", "yes"), "four": FOUR * 3, "amount": 1e3 * X[:, 0] + FOUR}
LABELS |= {"sets": np.column_stack([FOUR < 2, FOUR % 2]), "none": None}
METHODS = {"prediction": "predict", "decision_values": "decision_function", "probabilities": "predict_proba"}
CASES = [
    (SVC(C=1e5, scale="standard", probability=True), "two"),
    (SVC(gamma=(0.5, 0.1, 1, 0.2), scale="minmax", probability=True), "four"),
    (SVC(kernel="poly", degree=2, coef0=1, decision_function_shape="ovo"), "four"),
    (SVC(kernel="sigmoid", gamma=0.01, break_ties=True), "four"),
    (SVC(kernel="laplacian", gamma=(0.5, 0.1, 1, 0.2), scale="standard", probability=True), "four"),
    (SVC(kernel="chi2"), "two"),
    (SVC(kernel="cosine"), "two"),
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


def onnx_results(model, inputs, folder):
    model.export(folder / "model.onnx")
    onnx.checker.check_model(folder / "model.onnx", full_check=True)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(folder / "model.onnx", options)
    return dict(zip((one.name for one in session.get_outputs()), session.run(None, inputs), strict=True))


def assert_same(found, expected):
    if expected.dtype.kind == "f":
        np.testing.assert_allclose(found, expected, rtol=1e-9, atol=1e-6)
    else:
        assert np.asarray(found).tolist() == expected.tolist()


def assert_exported(model, rows, inputs, folder):
    results, pipeline = onnx_results(model, inputs, folder), pickle.loads(pickle.dumps(model.to_sklearn()))
    assert {METHODS[name] for name in results} == {name for name in METHODS.values() if hasattr(model, name)}
    for name, found in results.items():
        assert_same(found, expected := getattr(model, METHODS[name])(rows))
        assert_same(getattr(pipeline, METHODS[name])(rows), expected)


@pytest.mark.filterwarnings("ignore::streamsvm.AdviceWarning")
@pytest.mark.parametrize(("model", "labels"), CASES, ids=repr)
def test_every_kind_of_model(model, labels, tmp_path):
    model.fit(X[:160], None if labels == "none" else LABELS[labels][:160])
    assert_exported(model, X[160:], {"X": X[160:]}, tmp_path)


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
        (pipeline.predict(X), pipeline.predict_proba(X)[:, np.argsort(pipeline.classes_)]),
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


WITHOUT_US = """
import pickle, sys
sys.modules["streamsvm"] = None
pipeline, frame = pickle.load(sys.stdin.buffer)
print(*pipeline.predict(frame))
"""


def test_a_tables_encoding_is_exported_and_needs_no_streamsvm(tmp_path):
    frame = customers().assign(
        at=lambda own: own.joined.dt.strftime("%H:%M").where(own.age > 20), vip=lambda own: own.age > 70
    )
    streamsvm.convert(frame[:200], tmp_path / "rows.h5", label="outcome", drop=["customer", "value"])
    model = SVC(scale="mixed", probability=True).fit(streamsvm.open_dataset(tmp_path / "rows.h5"))
    new = frame[200:].replace({"town": {"A": "new town", "B": "NA"}})
    new.loc[::7, "joined"] = None
    inputs = {name: new[name].to_numpy(np.float64) for name in ("age", "spend", "vip")}
    inputs |= {name: new[name].fillna("").to_numpy(object) for name in ("plan", "town")}
    inputs["joined"] = (new.joined - np.datetime64("1970-01-01")).dt.total_seconds().to_numpy()
    inputs["at"] = np.array([3600.0 * int(at[:2]) + 60 * int(at[3:]) if at == at else np.nan for at in new["at"]])
    assert_exported(model, new, inputs, tmp_path)
    output = subprocess.check_output([sys.executable, "-c", WITHOUT_US], input=pickle.dumps((model.to_sklearn(), new)))
    assert output.decode().split() == model.predict(new).tolist()


@pytest.mark.parametrize(
    ("model", "name"), [(SVC(finish="route", n_partitions=2), "route"), (SVC(kernel=lambda a, b: a @ b.T), "Function")]
)
def test_what_cannot_be_exported_is_refused_by_name(model, name, tmp_path):
    model.fit(X[:80], FOUR[:80])
    for export in (model.to_sklearn, lambda: model.export(tmp_path / "model.onnx")):
        with pytest.raises(ValueError, match=name):
            export()
    assert not list(tmp_path.iterdir())
