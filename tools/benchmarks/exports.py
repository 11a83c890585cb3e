"""Whether onnxruntime and the scikit-learn pipeline give our labels and values, without streamsvm."""

import pickle
import subprocess
import sys
import tempfile
import warnings
from pathlib import Path
from typing import Any

import numpy as np

import streamsvm
from tools.benchmarks.harness import Row, load

CASES = {
    "a9a": streamsvm.SVC(gamma=0.05, probability=True),
    "svmguide1": streamsvm.SVC(C=32768, gamma=0.5, scale="minmax", probability=True),
    "ijcnn1": streamsvm.SVC(C=16, gamma="learn", scale="standard"),
    "letter": streamsvm.SVC(C=16, gamma=4, probability=True),
    "dna": streamsvm.SVC(kernel="poly", multi_class="ovr", probability=True),
    "cal_housing": streamsvm.SVR(C=10, scale="standard", scale_target=True),
}
METHODS = {"prediction": "predict", "decision_values": "decision_function", "probabilities": "predict_proba"}
ELSEWHERE = f"""
import pickle, sys
sys.modules["streamsvm"] = None
import numpy as np, onnxruntime
pipeline, X = pickle.load(sys.stdin.buffer)
session, blocks = onnxruntime.InferenceSession(sys.argv[1]), np.array_split(X, 1 + len(X) // 1000)
names = [one.name for one in session.get_outputs()]
theirs = {{name: np.concatenate([session.run([name], {{"X": block}})[0] for block in blocks]) for name in names}}
piped = {{name: getattr(pipeline, {METHODS}[name])(X) for name in names}}
pickle.dump({{"ONNX": theirs, "scikit-learn": piped}}, sys.stdout.buffer)
"""


def run() -> list[Row]:
    with warnings.catch_warnings(action="ignore"):
        return [compared(name, model) for name, model in CASES.items()]


def compared(name: str, model: Any) -> Row:
    X, y = load(name)
    X, test = (X[1::2], X[::2]) if name == "cal_housing" else (X, load(f"{name}.t", X.shape[1])[0])
    model.fit(X.toarray(), y[1::2] if name == "cal_housing" else y)
    with tempfile.TemporaryDirectory() as folder:
        model.export(path := Path(folder, "model.onnx"))
        given = pickle.dumps((model.to_sklearn(), test := test.toarray()))
        results = pickle.loads(subprocess.check_output([sys.executable, "-c", ELSEWHERE, path], input=given))
    cells = {"data": name, "model": " ".join(repr(model).split()), "test rows": len(test)}
    for target, found in results.items():
        ours = {output: getattr(model, METHODS[output])(test) for output in found}
        if hasattr(model, "classes_"):
            cells[f"{target}: other labels"] = int((found.pop("prediction") != ours["prediction"]).sum())
        cells[f"{target}: values within"] = f"{max(np.abs(found[key] - ours[key]).max() for key in found):.0e}"
    return Row("Exports", cells)
