"""The flights: all of them beside LightGBM, a tenth of them, and the raw Parquet file in little memory."""

import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import psutil

import streamsvm
from tools.benchmarks.automatic.results import OURS, chosen, result, warm_up
from tools.benchmarks.boosting import boosted
from tools.benchmarks.flights import TEST_ROWS, TRAINING_ROWS, stored_flights
from tools.benchmarks.harness import Row, peak_bytes, timed

_TENTH = TRAINING_ROWS // 10


def run() -> list[Row]:
    with ExitStack() as stack:
        stored = cache(lambda n_rows: stack.enter_context(stored_flights(n_rows)))
        cases = {
            "all": (OURS, TRAINING_ROWS, "1GB", lambda: _in_new_process(*stored(TRAINING_ROWS), "1GB")),
            "trees": ("LightGBM", TRAINING_ROWS, None, lambda: boosted(*stored(TRAINING_ROWS), 500, 1023).cells),
            "tenth": (OURS, _TENTH, "1GB", lambda: _in_new_process(*stored(_TENTH), "1GB")),
            "raw": (f"{OURS}, raw Parquet", TRAINING_ROWS, "256MB", lambda: _raw(stored(_TENTH)[0].parent, "256MB")),
        }
        rows = []
        for case in chosen("FLIGHTS", cases):
            method, n_rows, memory, measure = cases[case]
            found = result(f"{method} on flights, {n_rows} rows", measure)
            rows.append(Row("The flights", {"method": method, "rows": n_rows, "memory": memory} | found))
    return rows


def _raw(folder: Path, memory: str) -> dict[str, Any]:
    """The same rows, in the file's order and with its columns, but with the label in place of the delay."""
    table = pd.read_parquet(Path(os.environ["STREAMSVM_DATA"], "flights.parquet"))
    table["late"], order = table.pop("delay") > 0, np.random.default_rng(0).permutation(len(table))
    table.iloc[np.sort(order[:TRAINING_ROWS])].to_parquet(path := folder / "flights.parquet", index=False)
    test = table.iloc[order[TRAINING_ROWS : TRAINING_ROWS + TEST_ROWS]]
    return _in_new_process(path, (test.drop(columns="late"), test["late"].to_numpy()), memory, "late")


def _in_new_process(*arguments: Any) -> dict[str, Any]:
    warm_up(8000)  # fills the cache of machine code
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(_measured, *arguments).result()


def _measured(path: Path, test: tuple[Any, np.ndarray], memory: str, label: str | None = None) -> dict[str, Any]:
    X, truth = test
    streamsvm.AutoSVC().fit(X[:100], truth[:100])  # loads the libraries
    peak_bytes()
    before = psutil.Process().memory_info().rss
    seconds, model = timed(partial(streamsvm.AutoSVC(memory=memory).fit, path, label))
    peak = peak_bytes()
    predicting, labels = timed(partial(model.predict, X))
    cells = {
        "seconds": seconds,
        "predicting 100,000, s": predicting,
        "held-out accuracy": f"{np.mean(labels == truth):.1%}",
    }
    return cells | {"growth, MB": round((peak - before) / 1e6), "peak, MB": round(peak / 1e6)}
