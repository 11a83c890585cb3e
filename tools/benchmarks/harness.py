"""What the benchmarks share: data, timing, and the shape of a result."""

import lzma
import os
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from sklearn.datasets import load_svmlight_file

SCALE = float(os.environ.get("STREAMSVM_BENCH_SCALE", "1"))  # under 1 shrinks the long cases, to try them out


class Row(NamedTuple):
    """One line of a table on the benchmark page. Rows of one table have the same keys, which head its columns."""

    table: str
    cells: dict[str, Any]


def data_file(name: str) -> Path:
    return Path(os.environ["STREAMSVM_DATA"]) / f"{name}.xz"


def load(name: str, n_features: int | None = None) -> tuple[Any, np.ndarray]:
    """A public data set as CSR rows and labels."""
    with lzma.open(data_file(name)) as stream:
        X, y = load_svmlight_file(stream, n_features=n_features, zero_based=False)
    X.indices, X.indptr = X.indices.astype(np.int32), X.indptr.astype(np.int32)
    return X, y


def shuffled(X: Any, y: np.ndarray, start: int, stop: int) -> tuple[Any, np.ndarray]:
    """A range of one fixed random order of the rows, so that samples are nested and ranges disjoint."""
    chosen = np.random.default_rng(0).permutation(len(y))[start:stop]
    return X[chosen], y[chosen]


def peak_bytes() -> int:
    """This process's greatest resident size since the last call."""
    peak = next(line for line in Path("/proc/self/status").read_text().splitlines() if line.startswith("VmHWM"))
    Path("/proc/self/clear_refs").write_text("5")
    return 1024 * int(peak.split()[1])


def timed(work: Callable[[], Any], repeats: int = 1) -> tuple[float, Any]:
    """The least wall-clock seconds of some calls, and the last result."""
    best, result = float("inf"), None
    for _ in range(repeats):
        started = time.perf_counter()
        result = work()
        best = min(best, time.perf_counter() - started)
    return best, result
