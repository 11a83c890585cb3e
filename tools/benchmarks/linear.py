"""The linear models beside LIBLINEAR, in memory and from a file ten times its budget."""

import tempfile
import warnings
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from sklearn import svm
from sklearn.exceptions import ConvergenceWarning
from sklearn.preprocessing import scale

import streamsvm
from tools.benchmarks.harness import SCALE, Row, load, shuffled, timed

LOSSES, REGRESSION_LOSSES = ("squared_hinge", "hinge"), ("squared_epsilon_insensitive", "epsilon_insensitive")
BUDGET = max(64e6 * SCALE, 16e6)


def run() -> list[Row]:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)  # the objectives show who stopped early
        return [*_in_memory("covtype.binary.scale"), *_in_memory("news20"), *_regressions(), *_streamed()]


def _sample(name: str) -> tuple[Any, np.ndarray]:
    X, y = load(name)
    return (X, y) if SCALE >= 1 else shuffled(X, y, 0, int(SCALE * len(y)))


def _objective(model: Any, X: Any, y: np.ndarray) -> float:
    values, weights = X @ model.coef_.T + model.intercept_, np.append(model.coef_, model.intercept_)
    if model.loss in LOSSES:
        shortfalls = 1 - np.where(y[:, None] == model.classes_[-len(model.coef_) :], values, -values)
    else:
        shortfalls = np.abs(values - y) - model.epsilon
    penalty = np.abs(weights).sum() if getattr(model, "penalty", None) == "l1" else weights @ weights / 2
    return round(float(penalty + np.sum(np.maximum(shortfalls, 0) ** (2 if "squared" in model.loss else 1))), 3)


def _beside_liblinear(name: str, model: Any, data: tuple, X: Any, y: np.ndarray) -> Row:
    options = {key: value for key, value in model.get_params().items() if key in ("loss", "penalty")}
    type(model)(**options).fit(X[:5000], y[:5000])  # compiles
    seconds, _ = timed(partial(model.fit, *data))
    peer_seconds, peer = timed(partial(getattr(svm, type(model).__name__)(**options, random_state=0).fit, X, y))
    cells = {
        "data": name,
        "loss": model.loss + (', with penalty="l1"' if options.get("penalty") == "l1" else ""),
        "seconds": seconds,
        "passes": model.report_.passes,
        "objective": _objective(model, X, y),
        "LIBLINEAR seconds, in memory": peer_seconds,
        "LIBLINEAR objective": _objective(peer, X, y),
    }
    return Row("LinearSVC and LinearSVR, C=1", cells)


def _in_memory(name: str) -> list[Row]:
    X, y = _sample(name)
    models = [*(streamsvm.LinearSVC(loss=loss) for loss in LOSSES), streamsvm.LinearSVC(penalty="l1")]
    return [_beside_liblinear(name, model, (X, y), X, y) for model in models]


def _regressions() -> list[Row]:
    X, y = _sample("cal_housing")
    X, y = scale(X.toarray()), scale(y)
    models = (streamsvm.LinearSVR(loss=loss) for loss in REGRESSION_LOSSES)
    return [_beside_liblinear("cal_housing, standardised", model, (X, y), X, y) for model in models]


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
