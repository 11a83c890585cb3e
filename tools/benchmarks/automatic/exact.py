"""The automatic model beside our tuned exact models, on data that suits one RBF kernel."""

from functools import cache, partial
from typing import Any

import numpy as np

import streamsvm
from tools.benchmarks.automatic.results import OURS, chosen, result, warm_up
from tools.benchmarks.cases import PARAMETERS
from tools.benchmarks.harness import SCALE, Row, load, shuffled, timed

_TUNED = {name: dict(zip(("C", "gamma"), PARAMETERS[name], strict=True)) for name in ("a9a", "ijcnn1", "covtype")}
_TUNED["letter"] = {"C": 16, "gamma": 4, "scale": "minmax"}
_COVTYPE_TEST_ROWS = 100_000


def run() -> list[Row]:
    rows = []
    for name in chosen("TABLES", _TUNED):
        methods = [OURS, "tuned", *chosen("PEERS", ["learned"])]
        found = {method: result(f"{method} on {name}.xz", partial(_measured, method, name)) for method in methods}
        n_test, cells = found[OURS]["test rows"], {"data": name, "rows": found[OURS]["rows"]}
        for method, one in found.items():
            cells |= {method: f"{1 - len(one['wrong']) / n_test:.2%}", f"{method}, s": one["seconds"]}
        best = min((found[method]["wrong"] for method in methods[1:]), key=len)
        gains = 100 * (np.bincount(best, minlength=n_test) - np.bincount(found[OURS]["wrong"], minlength=n_test))
        cells["ours less the best exact"] = f"{gains.mean():+.2f} ± {gains.std() / n_test**0.5:.2f}"
        rows.append(Row("Test accuracy beside exact models", cells))
    return rows


@cache
def _split(name: str) -> tuple[Any, ...]:
    if name == "covtype":
        X, y = load("covtype.binary.scale")
        test, n_train = shuffled(X, y, len(y) - _COVTYPE_TEST_ROWS, len(y)), len(y) - _COVTYPE_TEST_ROWS
    else:
        X, y = load(name)
        test, n_train = load(f"{name}.t", X.shape[1]), len(y)
    return *shuffled(X, y, 0, int(SCALE * n_train)), *test


def _measured(method: str, name: str) -> dict[str, Any]:
    X, y, test, truth = _split(name)
    if method == OURS:
        warm_up(300 if len(y) <= 5000 else 8000)
        model = streamsvm.AutoSVC()
    else:
        streamsvm.SVC(**_TUNED[name]).fit(X[:2000], y[:2000])  # loads the code
        model = streamsvm.SVC(**_TUNED[name] | ({"gamma": "learn"} if method == "learned" else {}))
    seconds, _ = timed(partial(model.fit, X, y))
    wrong = np.flatnonzero(model.predict(test) != truth).tolist()
    return {"rows": len(y), "test rows": len(truth), "seconds": seconds, "wrong": wrong}
