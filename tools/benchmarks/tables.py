"""From tables to predictions in three commands, and converting beside the reader alone."""

import json
import os
import shlex
import subprocess
import sys
import tempfile
import time
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
from pyarrow import csv, parquet

import streamsvm
from tools.benchmarks.harness import SCALE, Row, timed

MEMORY, FILE_ROWS = "256MB", 250_000
FLIGHTS = Path(os.environ.get("STREAMSVM_DATA", ""), "flights.parquet")
MESSY = {"label": "outcome", "id": "order"}


def run() -> list[Row]:
    with tempfile.TemporaryDirectory() as place, warnings.catch_warnings(action="ignore"):
        folder = Path(place)
        write_messy(folder / "orders", 2.56e9 * SCALE)
        write_messy(folder / "few orders", 1, 600)
        flights = parquet.read_table(FLIGHTS)
        parquet.write_table(flights.take(np.arange(0, len(flights), 5000)), folder / "few.parquet")
        csv.write_csv(flights, folder / "flights.csv")
        numbers = np.random.default_rng(0).normal(size=(30, 400_000)).round(5)
        csv.write_csv(pa.table(list(numbers), list(map("x{}".format, range(30)))), folder / "numbers.csv")
        del flights, numbers
        rows = [
            converting("30 columns of numbers, CSV", [folder / "numbers.csv"], {"label": "x0"}, folder),
            converting("messy orders, CSV", sorted((folder / "orders").iterdir())[:12], MESSY, folder),
            converting("flights, CSV", [folder / "flights.csv"], {"label": "delay"}, folder),
            converting("flights, Parquet", [FLIGHTS], {"label": "delay"}, folder),
        ]
        rows += commands("flights.parquet", FLIGHTS, folder / "few.parquet", "--label delay", folder)
        name = f"{sum(path.stat().st_size for path in (folder / 'orders').iterdir()) / 1e9:.1f} GB of messy CSV"
        return rows + commands(name, folder / "orders", folder / "few orders", "--label outcome --id order", folder)


def write_messy(folder: Path, n_bytes: float, n_rows: int = FILE_ROWS) -> None:
    """The files differ in their delimiter, the order of their columns, and what they write for a gap."""
    folder.mkdir()
    random, number = np.random.default_rng(0), 0
    while sum(path.stat().st_size for path in folder.iterdir()) < n_bytes:
        x, region = random.normal(size=(10, n_rows)), random.integers(12, size=n_rows)
        score = x[0] * x[1] + np.sin(2 * x[2]) + region % 3 - 1 + 0.5 * random.normal(size=n_rows)
        columns = {
            f"measure {at}": pa.array((own * 10**at).round(4), mask=random.random(n_rows) < 0.02 * (at > 6))
            for at, own in enumerate(x)
        }
        columns["items"] = random.integers(9, size=n_rows) + 0.5 * (number % 2)
        columns["region"] = np.array([f"Region {at}, north" for at in range(11)] + [("", "N/A")[number % 2]])[region]
        columns["ordered"] = np.datetime64("2023-01-01T00:00:00") + random.integers(5e7, size=n_rows)
        columns["order"] = np.strings.zfill((number * n_rows + np.arange(n_rows)).astype(str), 10)
        columns["outcome"] = np.where(score > 1, "sent back", "kept")
        table = pa.table(columns).select(random.permutation(len(columns)).tolist())
        csv.write_csv(table, folder / f"{number:04}.csv", csv.WriteOptions(delimiter=",;\t"[number % 3]))
        number += 1


def converting(name: str, paths: list[Path], roles: dict, folder: Path) -> Row:
    def read() -> None:
        for number, path in enumerate(paths):
            options = csv.ParseOptions(delimiter=",;\t"[number % 3], newlines_in_values=True)
            is_text = path.suffix == ".csv"
            for _ in csv.open_csv(path, parse_options=options) if is_text else parquet.ParquetFile(path).iter_batches():
                pass

    alone, ours = (
        timed(read, 3)[0],
        timed(partial(streamsvm.convert, paths, folder / "rows.h5", memory=MEMORY, **roles), 3)[0],
    )
    sizes = {
        "table, MB": sum(path.stat().st_size for path in paths) // 10**6,
        "dataset, MB": (folder / "rows.h5").stat().st_size // 10**6,
    }
    return Row(
        "Converting", {"data": name} | sizes | {"the reader alone, s": alone, "convert, s": ours, "ratio": ours / alone}
    )


def commands(name: str, data: Path, few: Path, roles: str, folder: Path) -> list[Row]:
    lines = [
        f"tune DATA model.h5 {roles} --holdout 0.02",
        "evaluate DATA model.h5 --holdout 0.02 --importance --plot report.png",
        "predict DATA model.h5 predictions.csv",
    ]
    small = [
        _measured(line + " --categorical origin,destination" * ("tune" in line and "delay" in line), few, folder)[1]
        for line in lines
    ]
    rows = []
    for line, base in zip(lines, small, strict=True):
        seconds, peak, found = _measured(line, data, folder)
        outcome = found.get("report", {}).get("approximation") or ", ".join(
            f"{key} {found[key]:.3g}" for key in ("accuracy", "roc_auc", "r2", "mae") if key in found
        )
        cells = {"data": name, "command": line.split()[0], "seconds": seconds, "growth, MB": round((peak - base) / 1e6)}
        rows.append(
            Row(f"Three commands with --memory {MEMORY}", cells | {"peak, MB": round(peak / 1e6), "result": outcome})
        )
    return rows


def _measured(line: str, data: Path, folder: Path) -> tuple[float, int, dict]:
    """The command's seconds, its peak resident size, and its report."""
    words = [str(data) if word == "DATA" else word for word in shlex.split(f"{line} --memory {MEMORY} --json")]
    script = "import streamsvm.cli.main as cli; assert not cli.program(); print(open('/proc/self/status').read())"
    started = time.perf_counter()
    report, *status = subprocess.check_output(
        [sys.executable, "-c", script, *words], cwd=folder, text=True
    ).splitlines()
    peak = next(1024 * int(line.split()[1]) for line in status if line.startswith("VmHWM"))
    return time.perf_counter() - started, peak, json.loads(report)
