"""Converting tables, beside the reader alone."""

import os
import tempfile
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
        write_messy(folder / "orders", 5e8 * SCALE)
        flights = parquet.read_table(FLIGHTS)
        csv.write_csv(flights, folder / "flights.csv")
        numbers = np.random.default_rng(0).normal(size=(30, 400_000)).round(5)
        csv.write_csv(pa.table(list(numbers), list(map("x{}".format, range(30)))), folder / "numbers.csv")
        del flights, numbers
        return [
            converting("30 columns of numbers, CSV", [folder / "numbers.csv"], {"label": "x0"}, folder),
            converting("messy orders, CSV", sorted((folder / "orders").iterdir()), MESSY, folder),
            converting("flights, CSV", [folder / "flights.csv"], {"label": "delay"}, folder),
            converting("flights, Parquet", [FLIGHTS], {"label": "delay"}, folder),
        ]


def write_messy(folder: Path, n_bytes: float) -> None:
    """The files differ in their delimiter, the order of their columns, and what they write for a gap."""
    folder.mkdir()
    random, number, n_rows = np.random.default_rng(0), 0, FILE_ROWS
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
