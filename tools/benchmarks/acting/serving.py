"""The time for one raw row through an automatic model of 5,000 rows, and for the reasons of 1,000 rows."""

import warnings
from collections.abc import Callable
from functools import partial
from statistics import median
from typing import Any

import lightgbm
import numpy as np

import streamsvm
from tools.benchmarks.acting.tables import listed, split_of
from tools.benchmarks.harness import Row, timed

_EXPLAINED = (("adult", 5000), ("adult", 100_000), ("california_housing", 5000), ("spambase", 5000))


def run() -> list[Row]:
    warnings.filterwarnings("ignore", ".*(missing value|never saw)")
    tasks = dict(listed())
    return [
        *map(_one_row, tasks, tasks.values()),
        *(_reasons(*one, tasks[one[0]]) for one in _EXPLAINED if one[0] in tasks),
    ]


def _fitted(train: Any, task: str) -> Any:
    return (streamsvm.AutoSVR() if task == "regression" else streamsvm.AutoSVC()).fit(train, "target")


def _one_row(name: str, task: str) -> Row:
    train, test = split_of(name, 0, 5000, 500)
    model, X = _fitted(train, task), train.drop(columns="target")
    kinds = {column: X[column].astype("category").dtype for column in X.select_dtypes(exclude="number")}
    typed, rows = (one[X.columns].astype(kinds).set_axis(range(X.shape[1]), axis=1) for one in (train, test))
    kind = lightgbm.LGBMRegressor if task == "regression" else lightgbm.LGBMClassifier
    trees = kind(verbose=-1).fit(typed, train["target"]).booster_
    ours = _milliseconds(model.predict, test[X.columns].to_dict("records"))
    theirs = _milliseconds(trees.predict, [rows[at : at + 1] for at in range(len(rows))])
    cells = {
        "table": name,
        "columns": X.shape[1],
        "ours, ms": ours,
        "LightGBM, ms": theirs,
        "ours ÷ that": ours / theirs,
    }
    return Row("One row", cells)


def _milliseconds(predict: Callable[[Any], Any], rows: list) -> float:
    return 1000 * median(timed(partial(predict, row))[0] for row in rows)


def _reasons(name: str, most_train: int, task: str) -> Row:
    train, test = split_of(name, 0, most_train, 1000)
    (model := _fitted(train, task)).explain(test[:2])
    seconds, why = timed(lambda: model.explain(test))
    closer = model.explain(test[:50], permutations="all" if len(why.columns) <= 10 else 64)
    size, error = (np.sqrt(np.mean(one**2)) for one in (closer.values, why.values[:50] - closer.values))
    cells = {"table": name, "rows": len(train), "columns": len(why.columns), "seconds": seconds}
    errors = {"stated error": np.sqrt(np.mean(why.error**2)) / size, "measured error": error / size}
    return Row("The reasons of 1,000 rows", cells | {title: f"{share:.1%}" for title, share in errors.items()})
