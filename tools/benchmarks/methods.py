"""Every way of training, on the same rows."""

import tempfile
from functools import partial
from pathlib import Path

import streamsvm
from tools.benchmarks.cases import case, stored
from tools.benchmarks.harness import Row, shuffled, timed

METHODS = {
    "batch": ("SVC", {"strategy": "batch"}),
    "incremental": ("SVC", {"strategy": "incremental"}),
    "hierarchical": ("SVC", {"strategy": "hierarchical"}),
    "one incremental pass": ("SVC", {"strategy": "incremental", "finish": "none"}),
    "one merge": ("SVC", {"strategy": "hierarchical", "finish": "none"}),
    "routed clusters": ("SVC", {"finish": "route"}),
    "a random fifth": ("SVC", {"subsample": 0.2, "selection": "random", "finish": "none"}),
    "a stratified fifth": ("SVC", {"subsample": 0.2, "selection": "stratified", "finish": "none"}),
    "a fifth chosen by neighbours": ("SVC", {"subsample": 0.2, "selection": "neighbors", "finish": "none"}),
    "100 random vectors": ("ReducedSVC", {"n_basis": 100, "basis": "random"}),
    "100 greedy vectors": ("ReducedSVC", {"n_basis": 100, "basis": "greedy"}),
    "1,000 greedy vectors": ("ReducedSVC", {"n_basis": 1000, "basis": "greedy"}),
    "compressed to 100 vectors": ("SVC", {}),
    "linear, C=1": ("LinearSVC", {}),
}


def run() -> list[Row]:
    return _table("ijcnn1", "ijcnn1") + _table("covtype", "100,000 rows of covtype")


def _table(name: str, title: str) -> list[Row]:
    problem, rows, batch = case(name, 100_000), [], 0.0
    with stored(problem.X, problem.y) as data, tempfile.TemporaryDirectory() as folder:
        for method, (kind, settings) in METHODS.items():
            model = getattr(streamsvm, kind)(**settings, **({} if kind == "LinearSVC" else problem.parameters))
            model.fit(*shuffled(problem.X, problem.y, 0, 5000 if kind == "SVC" else 500))
            seconds = timed(partial(model.fit, data))[0]
            if method.startswith("compressed"):
                more, model = timed(partial(model.compress, data, n_vectors=100))
                seconds += more
            batch = batch or seconds
            model.save(path := Path(folder) / "model.h5")
            cells = {
                "method": method,
                "time ÷ batch": seconds / batch,
                "vectors": model.report_.support_vectors if kind != "LinearSVC" else 1,
                "file, kB": path.stat().st_size // 1000,
                "held-out accuracy": f"{model.score(problem.test, problem.truth):.2%}",
                "certified optimum": model.report_.converged and model.report_.approximation is None,
            }
            rows.append(Row(title, cells))
    return rows
