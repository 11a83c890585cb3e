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

_ADDRESS_SLACK = 400e6  # the limit also counts pages that are reserved but never touched, such as threads' stacks


def fit_within(
    path: Path, memory: str, parameters: dict[str, Any], kind: str = "SVC", saved: Path | None = None
) -> dict[str, Any]:
    """`kind` names the estimator, and `saved` is a file for its model."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(_fit, path, memory, parameters, kind, saved).result()


def _fit(path: Path, memory: str, parameters: dict[str, Any], kind: str, saved: Path | None) -> dict[str, Any]:
    data = streamsvm.open_dataset(path)
    some = min(data.n_rows, int(4e5 / data.row_bytes) + 500)
    small = {"n_partitions": 2, "tol": 1e-6} if kind == "SVC" else {"n_basis": 20}
    small |= {"gamma": 100.0} if parameters.get("gamma") == "learn" else {}
    warm_up = getattr(streamsvm, kind)(**parameters | small)  # loads all the code
    warm_up.fit(data.read(0, some), [row % 2 for row in range(some)])
    peak_bytes()
    before = psutil.Process().memory_info()
    if memory != "auto":
        resource.setrlimit(resource.RLIMIT_DATA, (int(before.data + budget_bytes(memory) + _ADDRESS_SLACK),) * 2)
    started = time.perf_counter()
    model = getattr(streamsvm, kind)(**parameters, memory=memory).fit(streamsvm.open_dataset(path))
    seconds, growth, report = time.perf_counter() - started, peak_bytes() - before.rss, model.report_
    if saved:
        model.save(saved)
    return {
        "rows": data.n_rows,
        "file, MB": path.stat().st_size // 10**6,
        "memory": memory,
        "growth, MB": round(growth / 1e6),
        "seconds": seconds,
        "support vectors": report.support_vectors,
        "passes": report.passes,
        "objective": None if report.objective is None else f"{report.objective:.4f}",
        "certified": report.converged,
    }
