"""Training within a budget."""

import tempfile
from pathlib import Path

import numpy as np

import streamsvm
from streamsvm.rows.source import spans
from tools.benchmarks.budgeted import fit_within
from tools.benchmarks.harness import SCALE, Row, data_file

TABLE = "Within a memory budget"


def run() -> list[Row]:
    rows = []
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "data.h5"
        for n_rows in (2_000_000, 20_000_000):
            _write_clumps(path, int(n_rows * SCALE))
            rows.append(Row(TABLE, {"data": "generated clumps"} | fit_within(path, "256MB", {"C": 10, "gamma": 0.005})))
        streamsvm.convert(data_file("kddcup99_10pct"), path, layout="dense")
        for memory in ("64MB", "auto"):
            rows.append(Row(TABLE, {"data": "kddcup99, dense"} | fit_within(path, memory, {"C": 8, "gamma": 0.5})))
        random = np.random.default_rng(0)
        with streamsvm.DatasetWriter(path) as writer:
            writer.write(random.normal(size=(13_000, 1000)), random.integers(2, size=13_000))
        for memory in ("32MB", "auto"):
            rows.append(Row(TABLE, {"data": "noise, 8 kB a row"} | fit_within(path, memory, {})))
    return rows


def _write_clumps(path: Path, n_rows: int) -> None:
    """Eight well-separated clumps in 50 dimensions."""
    random = np.random.default_rng(0)
    centres = 1.5 * random.standard_normal((8, 50), np.float32)
    with streamsvm.DatasetWriter(path) as writer:
        for start, stop in spans(n_rows, 100_000):
            clump = random.integers(8, size=stop - start)
            writer.write(centres[clump] + random.standard_normal((len(clump), 50), np.float32), clump % 2)
