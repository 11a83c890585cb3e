"""The real tables, split as in the automatic model's benchmark."""

import json
import os
from collections.abc import Iterator
from pathlib import Path

import pandas as pd

from tools.benchmarks.automatic.results import chosen

FOLDER = Path(os.environ["STREAMSVM_DATA"], "tables")


def listed() -> Iterator[tuple[str, str]]:
    """Each table's name and task."""
    tasks = {one["name"]: one["task"] for one in json.loads((FOLDER / "tables.json").read_text())}
    return ((name, tasks[name]) for name in chosen("TABLES", sorted(tasks)))


def split_of(name: str, split: int, most_train: int, n_test: int) -> tuple[pd.DataFrame, pd.DataFrame]:
    frame = pd.read_parquet(FOLDER / f"{name}.parquet").sample(frac=1, random_state=split)
    n_train = min(most_train, 2 * len(frame) // 3)
    return frame[:n_train], frame[n_train : n_train + n_test]
