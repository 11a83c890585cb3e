"""Runs a model's exports, and compares them with the model."""

import pickle

import numpy as np
import onnx
import onnxruntime

METHODS = {
    "prediction": "predict",
    "decision_values": "decision_function",
    "probabilities": "predict_proba",
    "components": "transform",
}


def onnx_session(model, folder):
    model.export(folder / "model.onnx")
    onnx.checker.check_model(folder / "model.onnx", full_check=True)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    return onnxruntime.InferenceSession(folder / "model.onnx", options)


def onnx_results(model, inputs, folder):
    session = onnx_session(model, folder)
    return dict(zip((one.name for one in session.get_outputs()), session.run(None, inputs), strict=True))


def assert_same(found, expected, within=1e-6):
    if expected.dtype.kind == "f":
        np.testing.assert_allclose(found, expected, rtol=1e-9, atol=within, equal_nan=False)
    else:
        assert np.asarray(found).tolist() == expected.tolist()


def assert_exported(model, rows, inputs, folder, within=1e-6):
    """`inputs` are the same rows for ONNX."""
    results, pipeline = onnx_results(model, inputs, folder), pickle.loads(pickle.dumps(model.to_sklearn()))
    assert {METHODS[name] for name in results} >= {name for name in METHODS.values() if hasattr(model, name)}
    for name, found in results.items():
        if hasattr(model, method := METHODS[name]):
            expected = getattr(model, method)(rows)
        else:
            expected = np.concatenate(list(model.predict_blocks(rows, method)))
        assert_same(found, expected, within)
        assert_same(getattr(pipeline, method)(rows), expected, within)
