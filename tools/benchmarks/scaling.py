"""The critical path on many workers, against one local thread."""

import time
from functools import partial
from typing import Any

import numpy as np

import streamsvm
from tools.benchmarks import harness
from tools.benchmarks.cases import stored
from tools.benchmarks.critical_path import best_speed_up, cost_of, load_code, workers
from tools.benchmarks.flights import NARROW_GAMMAS, flights
from tools.benchmarks.harness import SCALE, Row

COVTYPE_ROWS = 581_012


def covtype(n_rows: int) -> tuple[np.ndarray, np.ndarray]:
    X, y = harness.shuffled(*harness.load("covtype.binary.scale"), 0, n_rows)
    return X.toarray(), y


CASES = {  # the rows, how many, the parameters, and the numbers of workers
    "flights, default gamma": (flights, 300_000, {}, (8, 32)),
    "flights, narrow gammas": (flights, 1_000_000, {"gamma": NARROW_GAMMAS}, (8,)),
    "covtype, C=32, gamma=32": (covtype, COVTYPE_ROWS, {"C": 32, "gamma": 32}, (8,)),
}


def run() -> list[Row]:
    load_code()
    return [row for name, case in CASES.items() for row in _curve(name, *case)]


def _curve(name: str, make: Any, n_rows: int, settings: dict[str, Any], counts: tuple[int, ...]) -> list[Row]:
    rows = []
    with stored(*make(int(SCALE * n_rows))) as data:
        started = time.process_time()
        alone = streamsvm.SVC(**settings, n_jobs=1, random_state=0).fit(data).report_
        one_thread = time.process_time() - started
        for count in counts:
            with workers(count) as client:
                cost, model = cost_of(
                    client, partial(streamsvm.SVC(**settings, client=client, random_state=0).fit, data)
                )
                best = best_speed_up(client)
            assert alone.converged and model.report_.converged
            cells = {"data": name, "rows": data.n_rows, "one thread, s": one_thread, "workers": count}
            cells |= {"critical path, s": cost.critical_path, "speed-up": one_thread / cost.critical_path}
            cells["if divided perfectly"] = best
            cells |= {"total CPU, s": cost.cpu, "÷ one thread's": cost.cpu / one_thread}
            cells |= {"driver, s": cost.driver_cpu, "scheduler, s": cost.scheduler_cpu, "passes": model.report_.passes}
            cells |= {"tasks": cost.tasks, "sent, MB": cost.network_bytes / 1e6}
            cells["objectives differ by"] = f"{abs(model.report_.objective / alone.objective - 1):.0e}"
            rows.append(Row("Many workers", cells))
            print(cells, flush=True)
    return rows
