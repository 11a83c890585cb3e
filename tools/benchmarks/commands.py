"""The command line: how soon it starts, and whether models pass to and from LIBSVM's commands unchanged."""

import lzma
import os
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

from sklearn.datasets import load_wine

from tools.benchmarks.harness import SCALE, Row, data_file, timed

OURS = [sys.executable, "-m", "streamsvm"]
BASE = "import sklearn.svm"
CASES = {"dna": "-c 8 -g 0.015625", "svmguide1": "-c 1", "a4a": "-c 1 -g 0.05"}


def call(*words: object, **environment: str) -> None:
    subprocess.run(list(map(str, words)), check=True, capture_output=True, env=os.environ | environment)


def unpacked(name: str, folder: Path) -> Path:
    (folder / name).write_bytes(lzma.decompress(data_file(name).read_bytes()))
    return folder / name


def start_up(folder: Path) -> list[Row]:
    """In a fresh environment, as the README makes one."""
    call(sys.executable, "-m", "venv", folder / "fresh")
    python, ours = folder / "fresh/bin/python", folder / "fresh/bin/streamsvm"
    seconds = {"pip install .": timed(lambda: call(python, "-m", "pip", "install", Path(__file__).parents[2]))[0]}
    caches = {"NUMBA_CACHE_DIR": str(folder / "compiled"), "MPLCONFIGDIR": str(folder / "fonts"), "PYTHONPATH": ""}
    for which in ("first", "second"):
        seconds[f"the {which} streamsvm demo"] = timed(lambda: call(ours, "demo", **caches))[0]
    heart, wine = unpacked("heart_scale", folder), folder / "wine.csv"
    load_wine(as_frame=True).frame.to_csv(wine, index=False)
    call(ours, "tune", wine, folder / "automatic.h5", "--label", "target", **caches)
    lines = {
        BASE: [python, "-c", BASE],
        "streamsvm --help": [ours, "--help"],
        "train, 270 rows of LIBSVM text": [ours, "train", heart, folder / "model.h5"],
        "predict, the same": [ours, "predict", heart, folder / "model.h5", folder / "labels"],
        "predict, 178 rows of CSV, automatic model": [
            ours,
            "predict",
            wine,
            folder / "automatic.h5",
            folder / "out.csv",
        ],
    }
    rounds = [[timed(partial(call, *line, **caches))[0] for line in lines.values()] for _ in range(7)]
    seconds |= dict(zip(lines, map(min, *rounds), strict=True))
    return [
        Row("Start-up", {"command": name, "seconds": s, "÷ the import": s / seconds[BASE]})
        for name, s in seconds.items()
    ]


def interchange(name: str, folder: Path) -> list[Row]:
    train, test, model, rows = unpacked(name, folder), unpacked(f"{name}.t", folder), folder / "model", []
    for trainer, command in (("svm-train", ["svm-train"]), ("streamsvm train", [*OURS, "train"])):
        call(*command, "-b", "1", *CASES[name].split(), train, model)
        cells = {"data": name, "model from": trainer}
        for column, option in (("equal label lines", "0"), ("equal probability lines", "1")):
            call("svm-predict", "-b", option, test, model, folder / "theirs")
            call(*OURS, "predict", "-b", option, test, model, folder / "ours")
            ours, theirs = ((folder / side).read_text().splitlines() for side in ("ours", "theirs"))
            cells[column] = f"{sum(a == b for a, b in zip(ours, theirs, strict=True))} / {len(theirs)}"
        rows.append(Row("streamsvm predict beside svm-predict", cells))
    return rows


def run() -> list[Row]:
    names = list(CASES)[: max(round(SCALE * len(CASES)), 1)]
    with tempfile.TemporaryDirectory() as folder:
        return start_up(Path(folder)) + [row for name in names for row in interchange(name, Path(folder))]
