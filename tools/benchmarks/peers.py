"""LIBSVM (through scikit-learn) and scikit-learn-intelex, each in a process that can be stopped."""

import multiprocessing
from functools import partial
from importlib import import_module
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from sklearn.metrics.pairwise import rbf_kernel

from streamsvm.rows.block import dense
from tools.benchmarks.cases import Case
from tools.benchmarks.harness import shuffled, timed

MODULES = {"LIBSVM": "sklearn.svm", "intelex": "sklearnex.svm"}
_REPEATED_UNDER = 10.0  # seconds; a short fit is as noisy as ours, and also gets the best of three


class Result(NamedTuple):
    """With only `seconds`, the peer was stopped at that limit."""

    seconds: float
    objective: float | None = None
    predictions: np.ndarray | None = None
    predict_seconds: float | None = None
    row_seconds: float | None = None


def measured(model: Any, seconds: float, case: Case, test: Any, gamma: float, repeats: int = 1) -> Result:
    """The objective is recomputed here, in float64, in the same way for every trainer."""
    vectors, beta = case.X[model.support_], dense(model.dual_coef_)[0].astype(np.float64)
    vectors = dense(vectors) if vectors.shape[1] < 1000 else vectors
    fit = np.concatenate(
        [rbf_kernel(vectors[at : at + 1000], vectors, gamma) @ beta for at in range(0, len(beta), 1000)]
    )
    predict_seconds, predictions = timed(partial(model.predict, test), repeats)
    row_seconds = timed(partial(model.predict, test[:1]), 200)[0]
    return Result(seconds, beta @ fit / 2 - np.abs(beta).sum(), predictions, predict_seconds, row_seconds)


def gamma_of(case: Case) -> float:
    if case.parameters["gamma"] != "scale":
        return case.parameters["gamma"]
    squares = case.X.multiply(case.X) if sparse.issparse(case.X) else case.X**2
    return 1 / (case.X.shape[1] * (squares.mean() - case.X.mean() ** 2))


def run_peer(peer: str, case: Case, limit: float) -> Result:
    context = multiprocessing.get_context("spawn")
    ours, theirs = context.Pipe()
    process = context.Process(target=_serve, args=(peer, case, theirs))
    process.start()
    theirs.close()
    try:
        ours.recv()  # the timed fit begins
        if not ours.poll(limit):
            return Result(limit)
        ours.recv()
        return ours.recv()
    finally:
        process.kill()


def _serve(peer: str, case: Case, pipe: Any) -> None:
    model = import_module(MODULES[peer]).SVC(**case.parameters, cache_size=2000)
    forms = [dense, sparse.csr_matrix] if peer == "LIBSVM" else [lambda X: dense(X).astype(np.float32), dense]
    X, y = shuffled(case.X, case.y, 0, 2500)
    form = min(forms, key=lambda form: timed(partial(model.fit, form(X), y), 1 + (peer != "LIBSVM"))[0])
    X = form(case.X)
    pipe.send("begun")
    seconds, _ = timed(partial(model.fit, X, case.y))
    pipe.send("ended")
    if seconds < _REPEATED_UNDER:
        seconds = min(seconds, timed(partial(model.fit, X, case.y), 2)[0])
    pipe.send(measured(model, seconds, case, form(case.test), gamma_of(case)))
