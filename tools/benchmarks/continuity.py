"""Refitting a grown file, and resuming after kill -9."""

import multiprocessing
import tempfile
import time
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import streamsvm
from tools.benchmarks.cases import case, stored
from tools.benchmarks.harness import Row, shuffled, timed

KILLED = {"C": 1, "gamma": 0.05, "memory": "24MB", "checkpoint_interval": 0.1}


def run() -> list[Row]:
    names = ("a9a", "cod-rna", "ijcnn1")
    return [*map(_refit, names), *map(_deletion, names), _kills(20)]


def _deletion(name: str) -> Row:
    problem = case(name)
    kept = np.random.default_rng(0).random(len(problem.y)) >= 0.01
    with stored(problem.X, problem.y) as before, stored(problem.X[kept], problem.y[kept]) as after:
        fresh = streamsvm.SVC(**problem.parameters).fit(after).report_
        refit = streamsvm.SVC(**problem.parameters, warm_start=True).fit(before).fit(after).report_
    cells = {"data": name, "kernel values, refit ÷ fresh": refit.kernel_evaluations / fresh.kernel_evaluations}
    cells |= {"seconds, refit ÷ fresh": refit.seconds / fresh.seconds}
    difference = abs(refit.objective / fresh.objective - 1)
    return Row("Refit after deleting a random 1% of the rows", cells | {"objectives differ by": f"{difference:.0e}"})


def _refit(name: str) -> Row:
    problem = case(name)
    X, y = shuffled(problem.X, problem.y, 0, len(problem.y))
    old = round(len(y) / 1.05)
    with stored(X[:old], y[:old]) as before, stored(X, y) as after:
        fresh, exact = timed(partial(streamsvm.SVC(**problem.parameters).fit, after), 3)
        earlier = [streamsvm.SVC(**problem.parameters, warm_start=True).fit(before) for _ in range(3)]
        refit, model = timed(lambda: earlier.pop().fit(after), 3)
    cells = {"data": name, "refit ÷ fresh": refit / fresh}
    difference = abs(model.report_.objective / exact.report_.objective - 1)
    return Row("Refit after 5% more rows", cells | {"objectives differ by": f"{difference:.0e}"})


def _kills(count: int) -> Row:
    problem, context = case("a9a"), multiprocessing.get_context("fork")
    with stored(problem.X, problem.y) as data, tempfile.TemporaryDirectory() as folder:
        _fit(data, Path(folder) / "first.h5")  # compiles
        seconds, whole = timed(partial(streamsvm.SVC(**KILLED, checkpoint=Path(folder) / "whole.h5").fit, data))
        objectives, ages = [whole.report_.objective], []
        for number, moment in enumerate(np.random.default_rng(0).uniform(0.05, 0.9, count) * seconds):
            path, started = Path(folder) / f"{number}.h5", time.time()
            (child := context.Process(target=_fit, args=(data, path))).start()
            time.sleep(moment)
            child.kill()
            ages.append(time.time() - (path.stat().st_mtime if path.exists() else started))
            child.join()
            objectives.append(_fit(data, path))
    cells = {
        "kills": count,
        "whole run, s": seconds,
        "interval, s": KILLED["checkpoint_interval"],
        "most time lost, s": max(ages),
        "relative spread of the objectives": f"{np.ptp(objectives) / abs(objectives[0]):.0e}",
    }
    return Row("kill -9 at seeded moments, then resume (a9a, streamed)", cells)


def _fit(data: Any, path: Path) -> float:
    report = streamsvm.SVC(**KILLED, checkpoint=path).fit(data).report_
    assert report.converged
    return report.objective
