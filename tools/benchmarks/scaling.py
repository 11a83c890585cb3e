"""The critical path of a fit on many workers, against one local thread."""

import time
from collections.abc import Callable
from contextlib import ExitStack
from functools import cache, partial
from importlib import import_module
from typing import Any

import numpy as np

import streamsvm
from tools.benchmarks import harness
from tools.benchmarks.automatic.results import chosen, result
from tools.benchmarks.cases import stored
from tools.benchmarks.critical_path import PRELOADED, best_speed_up, cost_of, workers
from tools.benchmarks.flights import NARROW_GAMMAS, flights
from tools.benchmarks.harness import SCALE, Row

COVTYPE_ROWS = 581_012


def covtype(n_rows: int) -> tuple[np.ndarray, np.ndarray]:
    X, y = harness.shuffled(*harness.load("covtype.binary.scale"), 0, n_rows)
    return X.toarray(), y


_COVTYPE = partial(streamsvm.SVC, C=32, gamma=32)
LARGE = (  # a name, the rows, how many, the estimator, and the numbers of workers
    ("flights, default gamma", flights, 540_000, streamsvm.SVC, (8, 32)),
    ("covtype, C=32, gamma=32", covtype, COVTYPE_ROWS, _COVTYPE, (8,)),
    ("flights, narrow gammas", flights, 1_000_000, partial(streamsvm.SVC, gamma=NARROW_GAMMAS), (8,)),
)
SMALL = (
    ("flights, default gamma", flights, 45_000, streamsvm.SVC, (2, 8)),
    ("flights, narrow gammas", flights, 150_000, partial(streamsvm.SVC, gamma=NARROW_GAMMAS), (2, 8)),
    ("covtype, C=32, gamma=32", covtype, 120_000, _COVTYPE, (2, 8)),
    ("flights, AutoSVC", flights, 3000, streamsvm.AutoSVC, (2, 8)),
    ("flights, AutoSVC", flights, 12_000, streamsvm.AutoSVC, (2, 8)),
)


def run() -> list[Row]:
    alone = {case: result(f"{case[0]}, {case[2]} rows, one thread", partial(_alone, case)) for case in LARGE}
    found = {}
    for count in chosen("WORKERS", (2, 8, 32)):
        with ExitStack() as stack:
            client = cache(partial(stack.enter_context, workers(count)))  # only if some result is not known yet
            for case in (case for case in LARGE + SMALL if count in case[4]):
                found[case, count] = result(
                    f"{case[0]}, {case[2]} rows, {count} workers", partial(_shared, case, client)
                )
    return [
        _row(case, count, alone.get(case), found[case, count])
        for case in LARGE + SMALL
        for count in case[4]
        if (case, count) in found
    ]


def _alone(case: tuple) -> dict[str, Any]:
    import_module(PRELOADED)
    with stored(*case[1](int(SCALE * case[2]))) as data:
        started = time.process_time()
        report = case[3](n_jobs=1, random_state=0).fit(data).report_
        return {"seconds": time.process_time() - started, "objective": report.objective}


def _shared(case: tuple, connect: Callable[[], Any]) -> dict[str, Any]:
    """A small fit is run on one thread just before and after, since the machine's speed drifts over minutes."""
    client, before = connect(), case in SMALL and _alone(case)
    with stored(*case[1](int(SCALE * case[2]))) as data:
        cost, model = cost_of(client, partial(case[3](client=client, random_state=0).fit, data))
    assert model.report_.converged or model.report_.objective is None
    cells = {"critical path, s": cost.critical_path} | cost.serial_cells() | {"total CPU, s": cost.cpu}
    if before:
        cells = {"alone": before | {"seconds": (before["seconds"] + _alone(case)["seconds"]) / 2}} | cells
    else:
        cells |= {"if divided perfectly": best_speed_up(client), "passes": model.report_.passes, "tasks": cost.tasks}
        cells |= {"most sent by a process, MB": cost.most_sent_bytes / 1e6}
    return cells | {"objective": model.report_.objective}


def _row(case: tuple, count: int, alone: Any, shared: dict[str, Any]) -> Row:
    alone = alone or (shared := dict(shared)).pop("alone")
    cells = {"data": case[0], "rows": int(SCALE * case[2]), "one thread, s": alone["seconds"], "workers": count}
    cells |= {"speed-up": alone["seconds"] / shared["critical path, s"]} | shared
    objective = cells.pop("objective")
    cells["objectives differ by"] = objective and f"{abs(objective / alone['objective'] - 1):.0e}"
    return Row("Large exact fits" if case in LARGE else "Small fits", cells)
