"""Small problems and many classes, beside scikit-learn with the same parameters."""

import warnings
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
from sklearn import datasets, svm
from sklearn.preprocessing import scale

import streamsvm
from tools.benchmarks.harness import Row, load, shuffled, timed

ALLOWANCE = 0.002  # seconds
WITH_PROBABILITIES = {"probability": True}


def _clumps(n_classes: int, rows_each: int, width: int = 64) -> tuple[np.ndarray, np.ndarray]:
    random, y = np.random.default_rng(0), np.arange(n_classes).repeat(rows_each)
    return random.normal(size=(n_classes, width))[y] + random.normal(size=(len(y), width)), y


def _public(name: str, n_rows: int | None = None, is_sparse: bool = False) -> tuple[Any, np.ndarray]:
    X, y = load(name)
    return shuffled(X if is_sparse else X.toarray(), y, 0, n_rows or len(y))


def cases() -> Iterator[tuple[str, tuple, str, dict]]:
    iris, digits = datasets.load_iris(return_X_y=True), datasets.load_digits(return_X_y=True)
    wine, cancer = datasets.load_wine(return_X_y=True), datasets.load_breast_cancer(return_X_y=True)
    diabetes, heart = datasets.load_diabetes(return_X_y=True), _public("heart_scale")
    yield "two kinds of iris", (iris[0][50:], iris[1][50:]), "SVC", {}
    for options in ({}, WITH_PROBABILITIES):
        yield "iris", iris, "SVC", options
        yield "heart_scale", heart, "SVC", options
        yield "digits", digits, "SVC", options
        yield "100 clumps", _clumps(100, 10), "SVC", options
        yield "200 clumps", _clumps(200, 3), "SVC", options
        yield "satimage", _public("satimage"), "SVC", {"C": 16, "gamma": 1} | options
    yield "1,000 clumps", _clumps(1000, 3), "SVC", {}
    yield "300 clumps", _clumps(300, 30, 128), "SVC", {}
    yield "iris", iris, "NuSVC", {}
    yield "200 clumps", _clumps(200, 3), "NuSVC", {}
    yield "letter", _public("letter", 500), "NuSVC", {"nu": 0.02}
    yield "iris", iris, "SVC", {"kernel": "linear"}
    yield "digits", digits, "SVC", {"kernel": "poly"}
    yield "wine, unscaled", wine, "SVC", {"kernel": "linear"}
    yield "breast cancer, standardised", (scale(cancer[0]), cancer[1]), "SVC", {}
    yield "breast cancer, unscaled", cancer, "SVC", {"kernel": "linear"}
    yield "australian_scale", _public("australian_scale"), "SVC", {"kernel": "linear", "C": 500}
    yield "svmguide3", _public("svmguide3"), "SVC", {"C": 1000}
    yield "svmguide1", _public("svmguide1"), "SVC", {}
    yield "a9a, sparse", _public("a9a", 300, True), "SVC", {}
    yield "reuters, sparse", _public("reuters", 500, True), "SVC", {}
    yield "dna", _public("dna"), "SVC", {"C": 8}
    yield "pendigits", _public("pendigits"), "SVC", {}
    yield "shuttle", _public("shuttle", 10_000), "SVC", {"C": 128, "gamma": 8}
    yield "diabetes", diabetes, "SVR", {"C": 100}
    yield "diabetes", diabetes, "NuSVR", {}
    yield "abalone_scale", _public("abalone_scale", 1000), "SVR", {"kernel": "linear"}
    yield "heart_scale", heart, "OneClassSVM", {}
    yield "iris", iris, "LinearSVC", {}
    yield "digits", digits, "LinearSVC", {}
    yield "heart_scale", heart, "LinearSVC", {"loss": "hinge"}
    yield "breast cancer, standardised", (scale(cancer[0]), cancer[1]), "LinearSVC", {"penalty": "l1"}
    for options in ({}, {"loss": "hinge"}, {"penalty": "l1"}):
        yield "a9a, sparse", _public("a9a", 2000, True), "LinearSVC", options
        yield "news20, sparse", _public("news20", 400, True), "LinearSVC", options
    yield "diabetes", diabetes, "LinearSVR", {}
    yield "abalone_scale", _public("abalone_scale"), "LinearSVR", {}


def run() -> list[Row]:
    with warnings.catch_warnings(action="ignore"):
        return [compared(*case) for case in cases()]


def compared(name: str, data: tuple, kind: str, options: dict) -> Row:
    ours, theirs = getattr(streamsvm, kind)(**options), getattr(svm, kind)(**options)
    method = "predict_proba" if "probability" in options else "predict"
    fits = [_best(partial(model.fit, *data)) for model in (ours, theirs)]
    predictions = [_best(partial(getattr(model, method), data[0][:1000])) for model in (ours, theirs)]
    assert ours.report_.converged
    words = ", ".join(f"{key}={value}" for key, value in options.items())
    cells = {"data": name, "rows": len(data[1]), "classes": len(getattr(ours, "classes_", ())) or None}
    cells |= {"model": f"{kind}({words})", "fit, ms": 1e3 * fits[0], "scikit-learn's": 1e3 * fits[1]}
    cells |= {"predict, ms": 1e3 * predictions[0], "scikit-learn's ": 1e3 * predictions[1]}
    cells["within 2 ms"] = all(own <= peer + ALLOWANCE for own, peer in (fits, predictions))
    return Row("Small problems", cells)


def _best(work: Any) -> float:
    """Of two calls, since the first may load code, and of up to 30 more if a third of a second holds them."""
    best = timed(work, 2)[0]
    return min(best, timed(work, int(min(0.3 / best, 30)))[0])
