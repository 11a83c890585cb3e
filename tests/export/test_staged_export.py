"""The exports of automatic models."""

import pickle
from dataclasses import replace

import numpy as np
import onnx
import pandas as pd
import pytest
from scipy import sparse

from streamsvm import SVC, SVR, LinearSVC
from streamsvm.export import formula
from streamsvm.model.probability import probabilities
from tests.export.exported import assert_exported, assert_same, onnx_results, onnx_session
from tests.staged_models import LINK, estimator_of, frame_of, plain_outputs, rows, staged_model

pytestmark = pytest.mark.filterwarnings("ignore:.*training never saw")


def inputs_of(frame):
    return {name: frame[name].to_numpy(float if frame[name].dtype.kind == "f" else object) for name in frame}


@pytest.mark.parametrize("scheme", ["binary", "ovr", "regression"])
def test_onnx_gives_the_outputs_of_the_plain_formulas(scheme, tmp_path):
    model, X = staged_model(scheme), np.vstack([rows(400), rows(300, 5)])  # the second part are its vectors
    session, expected = onnx_session(estimator_of(model), tmp_path), plain_outputs(model, X)
    for count in (700, 1):
        found = session.run(None, inputs_of(frame_of(X[:count])))
        assert_same(found[0], model.predictions(expected[:count]), 1e-10)
        if scheme != "regression":
            assert_same(found[1].reshape(count, -1), expected[:count], 1e-10)
            assert_same(found[2], probabilities(model, expected[:count]), 1e-10)
    assert len(session.run(None, inputs_of(frame_of(X).iloc[:0]))[0]) == 0


def test_onnx_holds_shared_vectors_once(tmp_path):
    estimator_of(staged_model(n_vectors=20_000)).export(tmp_path / "model.onnx")
    assert (tmp_path / "model.onnx").stat().st_size < 20_000 * (5 * 4 + 2 * 8) * 1.1


def test_model_too_large_for_onnx_is_refused_before_it_is_read(tmp_path, monkeypatch):
    model = staged_model()
    model.expansion.stages.terms[-1].vectors.block = None
    monkeypatch.setattr(formula, "MOST_BYTES", 5000)
    with pytest.raises(ValueError, match="`save` keeps a model of any size"):
        estimator_of(model).export(tmp_path / "model.onnx")
    assert not list(tmp_path.iterdir())


def test_other_formats_refuse_stages_and_name_what_works(tmp_path):
    with pytest.raises(ValueError, match="stages of an automatic model; `export` writes them as ONNX"):
        estimator_of(staged_model()).to_sklearn()
    with pytest.raises(ValueError, match=r"cannot hold an automatic model.*ends in \.h5"):
        estimator_of(staged_model()).save(tmp_path / "model.txt")


@pytest.mark.parametrize("n_classes", [2, 3])
def test_both_exports_apply_the_link_and_the_fills_of_a_linear_model(n_classes, tmp_path):
    X = rows(200) * 3
    linear = LinearSVC().fit(X, np.digitize(X[:, 0], [0, 2][: n_classes - 1]))
    model = replace(linear._model, link=LINK, fills=np.arange(11.0))
    gappy = np.where(np.random.default_rng(0).random(X.shape) < 0.1, np.nan, X)
    expected = probabilities(
        model, linear.decision_function(np.where(np.isnan(gappy), model.fills, X)).reshape(200, -1)
    )
    linear._adopt(model)
    assert_same(onnx_results(linear, {"X": gappy}, tmp_path)["probabilities"], expected, 1e-12)
    for form in (np.asarray, sparse.csr_array):
        assert_same(pickle.loads(pickle.dumps(linear.to_sklearn())).predict_proba(form(gappy)), expected, 1e-12)


@pytest.mark.parametrize("estimator", [LinearSVC(), SVC(kernel="linear"), SVR(kernel="linear")])
def test_linear_model_looks_up_the_weights_of_many_levels(estimator, tmp_path):
    random = np.random.default_rng(0)
    frame = pd.DataFrame({"shop": [f"s{one}" for one in np.arange(900) % 150], "size": random.normal(50, 2, 900)})
    frame["kind"] = random.choice(["a", "b"], 900)
    estimator.fit(frame, np.arange(900) % 3)
    frame.loc[0, "shop"] = "new"
    assert_exported(estimator, frame, inputs_of(frame), tmp_path, 1e-9)
    inferred = onnx.shape_inference.infer_shapes(onnx.load(tmp_path / "model.onnx")).graph.value_info
    assert 0 < max(size.dim_value for value in inferred for size in value.type.tensor_type.shape.dim) < 150
