"""Which fits are to run, and their results, which a file keeps so that an interrupted run goes on where it was."""

import json
import os
from collections.abc import Callable, Iterable
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

import streamsvm
from tools.benchmarks.harness import SCALE

OURS = "streamsvm"
_PATH = Path(os.environ.get("STREAMSVM_BENCH_RESULTS", os.devnull))


def chosen(what: str, names: Iterable[Any]) -> list[Any]:
    """Those that the variable STREAMSVM_BENCH_<what> lists with commas, or all if it is not set."""
    listed = os.environ.get(f"STREAMSVM_BENCH_{what}")
    return [name for name in names if listed is None or str(name) in listed.split(",")]


def result(key: str, measure: Callable[[], dict[str, Any]]) -> dict[str, Any]:
    key += f" at scale {SCALE}" * (SCALE != 1)
    if key not in (kept := _kept()):
        kept[key] = measure()
        with _PATH.open("a") as file:
            print(json.dumps([key, kept[key]]), file=file)
        print(key, {name: value for name, value in kept[key].items() if np.isscalar(value)}, flush=True)
    return kept[key]


@cache
def _kept() -> dict[str, Any]:
    return dict(map(json.loads, _PATH.read_text().splitlines())) if _PATH.exists() else {}


@cache
def warm_up(n_rows: int) -> None:
    """Compile or load the code for so many rows, or for any number above 8,000."""
    X = np.random.default_rng(0).random((max(int(SCALE * n_rows), 100), 2))
    streamsvm.AutoSVC().fit(X, np.sin(40 * X).prod(axis=1) > 0).predict_proba(X[:10])
