"""Importing this loads the machine code. The benchmarks' workers are forked from a process that has done so."""

import gc
import tempfile
from unittest import mock

import distributed.shuffle  # noqa: F401
import numpy as np
import pandas as pd

import streamsvm
from streamsvm.trainers.staged.plan import Plan
from tools.benchmarks.critical_path import load_code


def _load_stages() -> None:
    """A brief fit of a small table, with the stages and the cells of a large one."""
    random = np.random.default_rng(0)
    frame = pd.DataFrame({"x": random.random(600), "kind": random.choice(list("abc"), 600)})
    frame["late"] = frame["x"] > random.random(600)
    brief = mock.patch.multiple(Plan, effort=0.1, n_centres=20, is_whole=False, batch_rows=32, cell_rows=100)
    with tempfile.TemporaryDirectory() as folder, brief:
        frame.to_parquet(path := f"{folder}/rows.parquet", index=False)
        streamsvm.AutoSVC(n_jobs=1).fit(path, "late").predict(path)


load_code()
_load_stages()
gc.freeze()  # or each worker's collections would copy the pages that they all share
