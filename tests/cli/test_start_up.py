"""The commands that are brief on a small file load no library that they do not use."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

import streamsvm

SCRIPT = """
import sys
from streamsvm.cli.main import program
assert not program(sys.argv[1:])
unused = ["sklearn", "pandas", "dask", "matplotlib", "scipy.spatial"]
unused += [] if "rows.parquet" in sys.argv else ["pyarrow.parquet"]
print([name for name in unused if name in sys.modules])
"""


@pytest.mark.parametrize(
    "line",
    [
        "predict rows.csv automatic.h5 out.csv",
        "predict rows.parquet exact.h5 out.parquet",
        "info automatic.h5",
        "convert rows.csv rows.h5 --label y",
    ],
)
def test_no_unused_library_is_imported(brief_learning, tmp_path, line):
    x = np.random.default_rng(0).normal(size=80)
    days = pd.date_range("2020-01-01", periods=80, freq="1000000000000007ns", tz="Europe/Paris")
    frame = pd.DataFrame({"x": x, "kind": ["a", "b"] * 40, "day": days, "y": np.where(x > 0, "up", "down")})
    frame.to_csv(tmp_path / "rows.csv", index=False)
    frame.to_parquet(tmp_path / "rows.parquet")
    for name, kind in (("automatic.h5", streamsvm.AutoSVC), ("exact.h5", streamsvm.SVC)):
        if name in line:
            kind().fit(frame, "y").save(tmp_path / name)
    printed = subprocess.check_output([sys.executable, "-c", SCRIPT, *line.split()], cwd=tmp_path, text=True)
    assert printed.splitlines()[-1] == "[]"
