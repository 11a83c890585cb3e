"""Real tables of up to 100,000 training rows, beside LightGBM and CatBoost."""

from tools.benchmarks.automatic.tables import compared
from tools.benchmarks.harness import Row


def run() -> list[Row]:
    return compared(100_000, 30_000, least_rows=7500)
