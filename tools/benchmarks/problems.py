"""Many classes and regression, beside LIBSVM."""

from functools import partial

import numpy as np
from sklearn import svm
from sklearn.preprocessing import scale

import streamsvm
from tools.benchmarks.harness import Row, load, timed


def run() -> list[Row]:
    X, y = load("letter")
    letter = _compare("letter", "SVC", {"C": 16, "gamma": 4}, X.toarray(), y, load("letter.t")[0].toarray())
    X, y = load("cal_housing")
    X, y = scale(X.toarray()), scale(y)
    return [letter, _compare("cal_housing", "SVR", {"C": 10, "gamma": 0.5, "epsilon": 0.1}, X, y, X[::4].copy())]


def _compare(name: str, kind: str, parameters: dict, X: np.ndarray, y: np.ndarray, test: np.ndarray) -> Row:
    fit, ours = timed(partial(getattr(streamsvm, kind)(**parameters).fit, X, y), 3)
    peer_fit, peer = timed(partial(getattr(svm, kind)(**parameters, cache_size=2000).fit, X, y))
    (predict, mine), (peer_predict, theirs) = timed(partial(ours.predict, test), 3), timed(partial(peer.predict, test))
    agreement = f"{np.mean(mine == theirs):.2%} equal" if kind == "SVC" else f"within {np.abs(mine - theirs).max():.1g}"
    cells = {"data": name, "fit, s": fit, "fit, × LIBSVM": peer_fit / fit, "predict, s": predict}
    return Row("Other problems", cells | {"predict, × LIBSVM": peer_predict / predict, "predictions": agreement})
