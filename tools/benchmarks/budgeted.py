"""One fit in a fresh process under a hard memory limit, with its growth in resident size."""

import multiprocessing
import resource
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import psutil

import streamsvm
from streamsvm.budget import budget_bytes
from tools.benchmarks.harness import peak_bytes

_ADDRESS_SLACK = 200e6  # the limit also counts pages that are reserved but never touched, such as threads' stacks


def fit_within(path: Path, memory: str, parameters: dict[str, Any]) -> dict[str, Any]:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(_fit, path, memory, parameters).result()


def _fit(path: Path, memory: str, parameters: dict[str, Any]) -> dict[str, Any]:
    data = streamsvm.open_dataset(path)
    some = min(data.n_rows, int(4e5 / data.row_bytes) + 500)
    warm_up = streamsvm.SVC(**parameters, n_partitions=2, tol=1e-6)  # loads all the code
    warm_up.fit(data.read(0, some), [row % 2 for row in range(some)])
    peak_bytes()
    before = psutil.Process().memory_info()
    if memory != "auto":
        resource.setrlimit(resource.RLIMIT_DATA, (int(before.data + budget_bytes(memory) + _ADDRESS_SLACK),) * 2)
    started = time.perf_counter()
    report = streamsvm.SVC(**parameters, memory=memory).fit(streamsvm.open_dataset(path)).report_
    seconds = time.perf_counter() - started
    return {
        "rows": data.n_rows,
        "file, MB": path.stat().st_size // 10**6,
        "memory": memory,
        "growth, MB": round((peak_bytes() - before.rss) / 1e6),
        "seconds": seconds,
        "support vectors": report.support_vectors,
        "passes": report.passes,
        "objective": f"{report.objective:.4f}",
        "certified": report.converged,
    }
