"""Forecasts beside the fits that they are for."""

import tempfile
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import streamsvm
from tools.benchmarks.cases import stored
from tools.benchmarks.flights import NARROW_GAMMAS, flights
from tools.benchmarks.harness import SCALE, Row, timed
from tools.benchmarks.scaling import COVTYPE_ROWS, covtype


def _wave(n_rows: int) -> tuple[np.ndarray, np.ndarray]:
    X = (random := np.random.default_rng(0)).normal(size=(n_rows, 12))
    return X, np.sin(2 * X[:, 0]) + X[:, 1] * X[:, 2] + 0.3 * random.normal(size=n_rows)


CASES = {
    "flights, default gamma": (flights, 200_000, streamsvm.SVC()),
    "flights, narrow gammas": (flights, 1_000_000, streamsvm.SVC(gamma=NARROW_GAMMAS)),
    "flights, narrow gammas, routed": (flights, 2_900_000, streamsvm.SVC(gamma=NARROW_GAMMAS, finish="route")),
    "covtype, C=32, gamma=32": (covtype, COVTYPE_ROWS, streamsvm.SVC(C=32, gamma=32)),
    "covtype, default parameters": (covtype, 200_000, streamsvm.SVC()),
    "a generated regression": (_wave, 120_000, streamsvm.SVR()),
}


def run() -> list[Row]:
    return [_compared(name, *case) for name, case in CASES.items()]


def _compared(name: str, make: Any, n_rows: int, model: Any) -> Row:
    with stored(*make(int(SCALE * n_rows))) as data, tempfile.TemporaryDirectory() as folder:
        model.forecast(data)  # loads the code
        cost, found = timed(partial(model.forecast, data))
        seconds = timed(partial(model.fit, data))[0]
        model.save(path := Path(folder) / "model.h5")
        cells = {"data": name, "rows": found.rows, "forecast ÷ fit": found.seconds / seconds}
        cells["the same for vectors"] = found.support_vectors / model.report_.support_vectors
        cells |= {"and for bytes": found.model_bytes / path.stat().st_size, "cost ÷ fit": cost / seconds}
    print(cells, flush=True)
    return Row("Forecasts", cells)
