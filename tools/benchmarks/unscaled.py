"""Linear and polynomial kernels on unscaled rows, where SMO stalls."""

import warnings
from functools import partial

import numpy as np

import streamsvm
from tools.benchmarks.harness import SCALE, Row, load, shuffled, timed

SETS = ("svmguide1", "svmguide3", "cod-rna", "skin_nonskin", "pendigits", "cal_housing", "dna", "a9a", "w8a")
COSTS = (0.01, 1, 100, 10_000)
LIMIT = 120.0


def run() -> list[Row]:
    rows = []
    with warnings.catch_warnings(action="ignore"):
        for name in SETS:
            X, y = shuffled(*load(name), 0, int(20_000 * SCALE))
            for kernel in ("linear", "poly"):
                cells = {f"C={C:,}": outcome(name, X.toarray(), y, kernel, C) for C in COSTS}
                rows.append(Row("Seconds to the certificate", {"data": name, "rows": len(y), "kernel": kernel} | cells))
    return rows


def outcome(name: str, X: np.ndarray, y: np.ndarray, kernel: str, C: float) -> str:
    model = (streamsvm.SVR if name == "cal_housing" else streamsvm.SVC)(kernel=kernel, C=C, max_time=LIMIT)
    seconds, report = timed(partial(model.fit, X, y))[0], model.report_
    if report.converged:
        return f"{seconds:.2g}"
    return f"{seconds:.2g}, beyond float64" if "limit of float64" in report.message else f"stopped at {seconds:.0f}"
