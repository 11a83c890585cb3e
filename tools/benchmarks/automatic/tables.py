"""The errors and times of each method on the real tables, and their ratios."""

import json
import os
from functools import partial
from pathlib import Path
from statistics import fmean, geometric_mean
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn.metrics import roc_auc_score

import streamsvm
from tools.benchmarks.automatic.results import OURS, chosen, result, warm_up
from tools.benchmarks.automatic.trees import Predictor, fit_catboost, fit_lightgbm
from tools.benchmarks.harness import SCALE, Row, timed

_BASE, _SEARCH, _MANY_ROWS = "LightGBM", "search", 20_000
_MOST_PEER_SECONDS = 300  # a slower fit is not repeated on the other splits


class _Table(NamedTuple):
    name: str
    n_train: int
    results: dict[str, dict[int, dict[str, float]]]  # by method and split

    def mean(self, method: str, measure: str) -> float:
        return fmean(one[measure] for one in self.results[method].values())

    def ratio(self, method: str, other: str, measure: str) -> float:
        """Of the means over the splits that both ran on."""
        first, second = self.results[method], self.results[other]
        splits = first.keys() & second.keys()
        return float(np.divide(*(fmean(one[split][measure] for split in splits) for one in (first, second))))

    @property
    def has_classes(self) -> bool:
        return all("log loss" in one for one in self.results[_BASE].values())


def compared(most_train: int, n_test: int, least_rows: int) -> list[Row]:
    """Each table with more than `least_rows` trains on two thirds of them, or on `most_train` if that is fewer."""
    folder = Path(os.environ["STREAMSVM_DATA"], "tables")
    listed = {one["name"]: one for one in json.loads((folder / "tables.json").read_text()) if one["rows"] > least_rows}
    splits, tables = chosen("SPLITS", range(3)), []
    for name in chosen("TABLES", sorted(listed)):
        frame = pd.read_parquet(folder / f"{name}.parquet")
        tables.append(table := _Table(name, min(most_train, 2 * len(frame) // 3), {}))
        for method in [OURS, _BASE, *chosen("PEERS", ["CatBoost", _SEARCH])]:
            for split in chosen("SEARCH_SPLITS", splits) if method == _SEARCH else splits:
                measure = partial(_measured, method, frame, listed[name]["task"], table, split, n_test)
                found = result(f"{method} on {name}, {table.n_train} rows, split {split}", measure)
                table.results.setdefault(method, {})[split] = found
                if method != OURS and found["seconds"] > _MOST_PEER_SECONDS:
                    break
    groups = {"all": tables, f"from {_MANY_ROWS:,} rows": [one for one in tables if one.n_train >= _MANY_ROWS]}
    summaries = [_summary(name, some, peer) for name, some in groups.items() if some for peer in some[0].results]
    return [*(row for row in summaries if row.cells["peer"] != OURS), *map(_details, tables)]


def _measured(method: str, frame: pd.DataFrame, task: str, table: _Table, split: int, n_test: int) -> dict[str, float]:
    frame = frame.sample(frac=1, random_state=split)
    train, test = frame[: int(SCALE * table.n_train)], frame[table.n_train : table.n_train + n_test]
    y, truth, n_classes = train["target"].to_numpy(), test["target"].to_numpy(), 0
    if task != "regression":
        classes, y = np.unique(y, return_inverse=True)
        truth, n_classes = pd.Index(classes).get_indexer(truth), len(classes)  # -1 for a class that training lacks
    fit = {OURS: _fit_ours, "CatBoost": fit_catboost}.get(method, fit_lightgbm)
    if method == _SEARCH:
        fit = partial(fit_lightgbm, search_seconds=table.results[OURS][split]["seconds"])
    elif method == OURS:
        warm_up(300 if len(y) <= 5000 else 8000)
    seconds, predict = timed(partial(fit, train.drop(columns="target"), y, n_classes))
    values = predict(test.drop(columns="target"))
    if not n_classes:
        return {"seconds": seconds, "error": float(np.sqrt(np.mean((values - truth) ** 2)))}
    error = 1 - roc_auc_score(truth, values[:, 1]) if task == "binary" else np.mean(values.argmax(axis=1) != truth)
    of_truth = np.where(truth < 0, 0, values[np.arange(len(truth)), truth]).astype(float)
    return {"seconds": seconds, "error": float(error), "log loss": float(-np.log(of_truth.clip(1e-15)).mean())}


def _fit_ours(X: pd.DataFrame, y: np.ndarray, n_classes: int) -> Predictor:
    return streamsvm.AutoSVC().fit(X, y).predict_proba if n_classes else streamsvm.AutoSVR().fit(X, y).predict


def _summary(group: str, tables: list[_Table], peer: str) -> Row:
    errors = sorted(((one.ratio(OURS, peer, "error"), one.name) for one in tables), reverse=True)
    losses = [one.ratio(OURS, peer, "log loss") for one in tables if one.has_classes]
    cells = {
        "tables": f"{group} ({len(tables)})",
        "peer": peer,
        "splits": ", ".join(map(str, tables[0].results[peer])),
        "error": f"{geometric_mean(ratio for ratio, _ in errors):.3f}",
        "log loss": f"{geometric_mean(losses):.3f}" if losses else None,
        "time": geometric_mean(one.ratio(OURS, peer, "seconds") for one in tables),
        "worst table": "{1} {0:.3f}".format(*errors[0]),
        "tables that we lose": ", ".join(f"{name} {ratio:.3f}" for ratio, name in errors if ratio > 1) or "none",
    }
    return Row("Ours ÷ each peer's, as geometric means over the tables", cells)


def _details(table: _Table) -> Row:
    cells: dict[str, Any] = {"table": table.name, "rows": table.n_train, "LightGBM's error": table.mean(_BASE, "error")}
    cells |= {f"{one} ÷ that": f"{table.ratio(one, _BASE, 'error'):.3f}" for one in table.results if one != _BASE}
    cells["log loss, ours ÷ LightGBM's"] = table.ratio(OURS, _BASE, "log loss") if table.has_classes else None
    return Row("Each table", cells | {f"{method}, s": table.mean(method, "seconds") for method in table.results})
