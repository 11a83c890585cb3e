"""Two one-thread Dask workers against one, and against two local threads."""

import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from importlib import import_module
from pathlib import Path

import numpy as np
from distributed import Client, LocalCluster

import streamsvm
from streamsvm.rows.source import spans
from streamsvm.storage.dataset import Dataset
from tools.benchmarks import harness
from tools.benchmarks.harness import Row

CLUMPS = {"C": 10, "strategy": "hierarchical", "memory": "512MB"}
COVTYPE = {"C": 32, "gamma": 32, "strategy": "hierarchical"}


def write_clumps(path: Path, n_rows: int) -> None:
    """64 clumps in 64 dimensions, half of them of each class. Few rows are support vectors, so scans dominate."""
    random = np.random.default_rng(0)
    centres = random.normal(size=(64, 64))
    with streamsvm.DatasetWriter(path) as writer:
        for start, stop in spans(n_rows, 100_000):
            clump = random.integers(64, size=stop - start)
            writer.write((centres[clump] + random.normal(size=(len(clump), 64))).astype(np.float32), clump % 2)


def write_covtype(path: Path, n_rows: int) -> None:
    """A third of these rows are support vectors, and the solves that only one worker can do dominate."""
    X, y = harness.shuffled(*harness.load("covtype.binary.scale"), 0, n_rows)
    with streamsvm.DatasetWriter(path) as writer:
        writer.write(X.toarray(), y)


@contextmanager
def workers(count: int) -> Iterator[Client]:
    loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(n_workers=count, threads_per_worker=1, **loopback) as site, Client(site) as client:
        client.run(_import_training)  # a warm-up fit would give the clustering to only one of them
        yield client


def _import_training() -> None:
    for name in ("sklearn.cluster", "streamsvm.training.train"):
        import_module(name)


def warm_up(data: Dataset, settings: dict, **where: object) -> None:
    """Have every process load its code."""
    rows = min(data.n_rows, 4000)
    streamsvm.SVC(**settings, **where, n_partitions=8).fit(data.read(0, rows), data.labels(0, rows))


def _fit(path: Path, settings: dict, **where: object) -> tuple[float, float, float]:
    """Wall-clock seconds, this process's CPU seconds, and the objective."""
    data = streamsvm.open_dataset(path)
    warm_up(data, settings, **where)
    started = time.process_time()
    seconds, model = harness.timed(partial(streamsvm.SVC(**settings, **where).fit, data))
    assert model.report_.converged
    return seconds, time.process_time() - started, model.report_.objective


def _compare(name: str, path: Path, settings: dict) -> Row:
    local = _fit(path, settings, n_jobs=2)
    with workers(1) as client:
        one = _fit(path, settings, client=client)
    with workers(2) as client:
        two = _fit(path, settings, client=client)
    objectives = [result[2] for result in (local, one, two)]
    cells = {
        "data": name,
        "rows": streamsvm.open_dataset(path).n_rows,
        "one worker, s": round(one[0], 1),
        "two workers, s": round(two[0], 1),
        "two local threads, s": round(local[0], 1),
        "speed-up from the second worker": round(one[0] / two[0], 2),
        "two workers' time ÷ two threads'": round(two[0] / local[0], 2),
        "driver's CPU with two workers, s": round(two[1], 1),
        "relative spread of the objectives": f"{np.ptp(objectives) / abs(local[2]):.0e}",
    }
    return Row("Dask workers", cells)


def run() -> list[Row]:
    with tempfile.TemporaryDirectory() as folder:
        clumps, covtype = Path(folder) / "clumps.h5", Path(folder) / "covtype.h5"
        write_clumps(clumps, int(1_500_000 * harness.SCALE))
        write_covtype(covtype, int(100_000 * harness.SCALE))
        return [_compare("generated clumps", clumps, CLUMPS), _compare("covtype", covtype, COVTYPE)]
