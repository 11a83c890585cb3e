"""Real tables of up to 5,000 training rows, beside LightGBM and CatBoost."""

from tools.benchmarks.automatic.tables import compared
from tools.benchmarks.harness import Row


def run() -> list[Row]:
    return compared(5000, 10_000, least_rows=0)
