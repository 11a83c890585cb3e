"""Log loss on test rows, beside LIBSVM's, each as the mean over the seeds of its folds."""

import numpy as np
from sklearn import svm
from sklearn.metrics import log_loss
from sklearn.preprocessing import MinMaxScaler

import streamsvm
from tools.benchmarks.harness import SCALE, Row, load

CASES = {"letter": (16, 4), "satimage": (16, 1), "dna": (8, 2**-6), "pendigits": (8, 0.5), "shuttle": (128, 8)}
SEEDS = range(max(round(5 * SCALE), 1))


def run() -> list[Row]:
    return [compare(name) for name in CASES]


def compare(name: str) -> Row:
    X, y = load(name)
    new, truth = load(f"{name}.t", X.shape[1])
    X, new = X.toarray(), new.toarray()
    if name != "dna":  # its features are 0 or 1 already
        scaler = MinMaxScaler((-1, 1)).fit(X)
        X, new = scaler.transform(X), scaler.transform(new)
    C, gamma = CASES[name]

    def measure(kind: type, seed: int) -> float:
        model = kind(C=C, gamma=gamma, probability=True, cache_size=2000, random_state=seed).fit(X, y)
        return log_loss(truth, model.predict_proba(new), labels=model.classes_)

    ours, theirs = (np.mean([measure(kind, seed) for seed in SEEDS]) for kind in (streamsvm.SVC, svm.SVC))
    cells = {"data": name, "log loss": f"{ours:.4f}", "LIBSVM's": f"{theirs:.4f}", "ratio": f"{ours / theirs:.3f}"}
    return Row("Probabilities", cells)
