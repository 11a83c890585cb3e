"""Learned gammas and routed clusters on all the flights, beside LightGBM."""

from functools import partial
from pathlib import Path
from typing import Any

import lightgbm
import numpy as np

import streamsvm
from streamsvm.execution.session import thread_count
from tools.benchmarks.budgeted import fit_within
from tools.benchmarks.flights import stored_flights
from tools.benchmarks.harness import Row, timed

ROUTED = {"scale": "standard", "finish": "route"}
DAY_GAMMAS = (400, 4, 0.4, 0.8, 1.2, 4, 0.8, 2.4)
_TITLE = "All the flights, with memory=1GB for ours"


def run() -> list[Row]:
    with stored_flights() as (path, test):
        rows = [boosted(path, test, *size) for size in ((100, 255), (500, 1023))]
        row, learned = _ours('gamma="learn", routed', path, test, {"gamma": "learn"})
        gammas = learned.gamma_.tolist()
        smaller = _ours("those gammas, routed, C=0.5", path, test, {"gamma": gammas, "C": 0.5})[0]
        second, by_day = _ours("fixed gammas for the day, routed", path, test, {"gamma": DAY_GAMMAS})
        seconds = {"seconds": row.cells["seconds"] + second.cells["seconds"]}

        def both(X: np.ndarray) -> np.ndarray:
            return learned.decision_function(X) + by_day.decision_function(X) > 0

        others = [smaller, second, _row("that model's decision values plus the learned one's", seconds, both, test)]
    names = "day", "weekday", "hour", "distance", "from, north", "from, east", "to, north", "to, east"
    return [*rows, row, *others, Row("The learned gammas", dict(zip(names, gammas, strict=True)))]


def boosted(path: Path, test: Any, n_trees: int, n_leaves: int) -> Row:
    with streamsvm.open_dataset(path) as data:
        X, y = data.read(0, data.n_rows), data.labels(0, data.n_rows)
    settings = {"n_estimators": n_trees, "num_leaves": n_leaves, "learning_rate": 0.2, "n_jobs": thread_count(-1)}
    seconds, model = timed(partial(lightgbm.LGBMClassifier(**settings, verbose=-1).fit, X, y))
    return _row(f"LightGBM, {n_trees} trees of {n_leaves:,} leaves", {"seconds": seconds}, model.predict, test)


def _ours(name: str, path: Path, test: Any, parameters: dict[str, Any]) -> tuple[Row, Any]:
    cells = fit_within(path, "1GB", ROUTED | parameters, saved=path.with_name("model.h5"))
    model = streamsvm.load(path.with_name("model.h5"), memory="4GB")  # so that its vectors leave the file
    cells = {key: cells[key] for key in ("seconds", "growth, MB", "support vectors")}
    return _row(name, cells, model.predict, test), model


def _row(name: str, cells: dict[str, Any], predict: Any, test: Any) -> Row:
    seconds, labels = timed(partial(predict, test[0]))
    cells |= {"predicting 100,000, s": seconds, "held-out accuracy": f"{np.mean(labels == test[1]):.1%}"}
    print(name, cells, flush=True)
    return Row(_TITLE, {"method": name} | cells)
