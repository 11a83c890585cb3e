"""LinearSVC beside LIBLINEAR, in memory and from a file ten times its budget."""

import tempfile
import warnings
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from sklearn import svm
from sklearn.exceptions import ConvergenceWarning

import streamsvm
from tools.benchmarks.harness import SCALE, Row, load, shuffled, timed

LOSSES = {"squared_hinge": 2, "hinge": 1}
BUDGET = max(64e6 * SCALE, 16e6)


def run() -> list[Row]:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)  # the objectives show who stopped early
        return [*_in_memory("covtype.binary.scale"), *_in_memory("news20"), *_streamed()]


def _sample(name: str) -> tuple[Any, np.ndarray]:
    X, y = load(name)
    return (X, y) if SCALE >= 1 else shuffled(X, y, 0, int(SCALE * len(y)))


def _objective(model: Any, X: Any, y: np.ndarray) -> float:
    signs = np.where(y[:, None] == model.classes_[-len(model.coef_) :], 1, -1)
    losses = np.maximum(1 - signs * (X @ model.coef_.T + model.intercept_), 0) ** LOSSES[model.loss]
    return round(float(np.sum(model.coef_**2) + np.sum(model.intercept_**2)) / 2 + float(losses.sum()), 3)


def _beside_liblinear(name: str, model: Any, data: tuple, X: Any, y: np.ndarray) -> Row:
    streamsvm.LinearSVC(dual=True).fit(np.eye(2), [0, 1])  # compiles
    seconds, _ = timed(partial(model.fit, *data))
    peer_seconds, peer = timed(partial(svm.LinearSVC(loss=model.loss, random_state=0).fit, X, y))
    cells = {
        "data": name,
        "loss": model.loss,
        "seconds": seconds,
        "passes": model.report_.passes,
        "objective": _objective(model, X, y),
        "LIBLINEAR seconds, in memory": peer_seconds,
        "LIBLINEAR objective": _objective(peer, X, y),
    }
    return Row("LinearSVC, C=1", cells)


def _in_memory(name: str) -> list[Row]:
    X, y = _sample(name)
    return [_beside_liblinear(name, streamsvm.LinearSVC(loss=loss), (X, y), X, y) for loss in LOSSES]


def _streamed() -> list[Row]:
    random, width = np.random.default_rng(0), 50
    X = random.normal(size=(int(10 * BUDGET / (8 * width)), width)) / np.sqrt(width)
    y = X.sum(axis=1) + 0.3 * random.normal(size=len(X)) > 0
    name = f"generated, {X.nbytes / 1e6:.0f} MB file, memory={BUDGET / 1e6:.0f}MB"
    with tempfile.TemporaryDirectory() as folder:
        with streamsvm.DatasetWriter(path := Path(folder) / "large.h5") as writer:
            writer.write(X, y)
        data = (streamsvm.open_dataset(path),)
        return [_beside_liblinear(name, streamsvm.LinearSVC(loss=loss, memory=BUDGET), data, X, y) for loss in LOSSES]
