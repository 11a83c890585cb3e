"""The automatic model's whole job, from Parquet files to written predictions, on many workers against one thread."""

import contextlib
import io
import json
import os
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from importlib import import_module
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import streamsvm
from streamsvm.budget import release_freed
from streamsvm.cli.main import main
from tools.benchmarks.automatic.results import chosen, result
from tools.benchmarks.critical_path import PRELOADED, best_speed_up, cost_of, workers
from tools.benchmarks.harness import SCALE, Row, peak_bytes

ROWS, _FILES, _MEMORY = int(SCALE * 10_000_000), 64, "1GB"
_COPIES, _SHIFT, _STRETCH = 4, pd.Timedelta(weeks=26, minutes=97), 0.07


def run() -> list[Row]:
    alone = result("the job on one thread", partial(_on_one_thread, ROWS))
    rows = [Row("The whole job", {"rows": ROWS, "workers": "one thread"} | alone)]
    for count, n_rows in ((8, ROWS), (32, ROWS), (8, ROWS // 4)):
        if count in chosen("WORKERS", [count]):
            found = result(f"the job of {n_rows} rows on {count} workers", partial(_on_workers, count, n_rows))
            ratio = alone["critical path, s"] / found["critical path, s"] if n_rows == ROWS else None
            rows.append(Row("The whole job", {"rows": n_rows, "workers": count, "speed-up": ratio} | found))
    return rows


def _on_one_thread(n_rows: int) -> dict[str, Any]:
    with tables(n_rows) as folder:
        import_module(PRELOADED)
        started = time.process_time()
        found = job(folder, None, "auto")
    return {"critical path, s": time.process_time() - started} | found


def _on_workers(count: int, n_rows: int) -> dict[str, Any]:
    """The driver is a fresh process, which cannot reuse the memory of making the tables or of an earlier job."""
    with tables(n_rows) as folder, ProcessPoolExecutor(1, get_context("spawn")) as driver:
        return driver.submit(_driven, count, folder).result()


def _driven(count: int, folder: Path) -> dict[str, Any]:
    with workers(count) as client:
        release_freed(), peak_bytes()
        before = peak_bytes()
        cost, found = cost_of(client, partial(job, folder, client, _MEMORY))
        growth, best = peak_bytes() - before, best_speed_up(client)
    cells = {"critical path, s": cost.critical_path} | found | {"if divided perfectly": best}
    cells |= cost.serial_cells() | {
        "total CPU, s": cost.cpu,
        "scheduler's CPU, s": cost.scheduler_cpu,
        "tasks": cost.tasks,
        "sent, GB": cost.network_bytes / 1e9,
    }
    return cells | {"driver's growth, MB": round(growth / 1e6)}


def job(folder: Path, client: Any, memory: str) -> dict[str, Any]:
    """Train, save, and write and score the predictions for other rows."""
    model = streamsvm.AutoSVC(client=client, memory=memory, n_jobs=1).fit(folder / "train", "late")
    model.save(saved := f"{folder}/model/")
    n_cells = model.report_.iterations
    del model
    options = [
        "--memory",
        memory,
        "--n-jobs",
        "1",
        "--json",
        *(["--scheduler", client.scheduler.address] if client else []),
    ]
    with contextlib.redirect_stdout(text := io.StringIO()):
        assert not main(["predict", f"{folder}/test", saved, f"{folder}/predictions.parquet/", *options])
    return {"cells solved": n_cells, "accuracy": f"{json.loads(text.getvalue())['accuracy']:.2%}"}


@contextlib.contextmanager
def tables(n_rows: int) -> Any:
    """A folder with files of so many flights to train on, and with files of a fifth as many to predict.

    Each copy of the flights has its own airports, distances and times. No copy of a flight to predict is trained on.
    """
    flights = pd.read_parquet(Path(os.environ["STREAMSVM_DATA"], "flights.parquet"))
    flights["late"] = flights.pop("delay") > 0
    chosen_rows = np.random.default_rng(0).permutation(len(flights))[: (n_rows + n_rows // 5) // _COPIES]
    with tempfile.TemporaryDirectory() as folder:
        for name, rows in zip(("train", "test"), np.split(chosen_rows, [n_rows // _COPIES]), strict=True):
            Path(folder, name).mkdir()
            for number, own in enumerate(np.array_split(np.sort(rows), _FILES // _COPIES)):
                for copy in range(_COPIES):
                    path = Path(folder, name, f"{copy}-{number:02}.parquet")
                    _copy_of(flights.iloc[own], copy).to_parquet(path, index=False)
        del flights, chosen_rows, rows, own
        yield Path(folder)


def _copy_of(flights: pd.DataFrame, copy: int) -> pd.DataFrame:
    airports = {name: flights[name] + f"-{copy}" for name in ("origin", "destination")}
    distance = (flights["distance"] * (1 + _STRETCH * copy)).round()
    return flights.assign(date=flights["date"] + copy * _SHIFT, distance=distance, **airports)
