"""The command line: how soon it starts, and whether models pass to and from LIBSVM's commands unchanged."""

import lzma
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from tools.benchmarks.harness import SCALE, Row, data_file, timed

OURS = [sys.executable, "-m", "streamsvm"]
IMPORTS = [sys.executable, "-c", "import h5py, numba, scipy.sparse, sklearn.base, sklearn.utils.validation"]
CASES = {"dna": "-c 8 -g 0.015625", "svmguide1": "-c 1", "a4a": "-c 1 -g 0.05"}


def call(*words: object, **environment: str) -> None:
    subprocess.run(list(map(str, words)), check=True, capture_output=True, env=os.environ | environment)


def unpacked(name: str, folder: Path) -> Path:
    (folder / name).write_bytes(lzma.decompress(data_file(name).read_bytes()))
    return folder / name


def start_up(folder: Path) -> list[Row]:
    lines = {
        "importing the dependencies": IMPORTS,
        "streamsvm --help": [*OURS, "--help"],
        "streamsvm train heart_scale": [*OURS, "train", unpacked("heart_scale", folder), folder / "model.h5"],
    }
    seconds = {name: timed(lambda line=line: call(*line), 5)[0] for name, line in lines.items()}
    fresh = {"NUMBA_CACHE_DIR": str(folder / "compiled")}
    seconds["the first streamsvm demo, which compiles"] = timed(lambda: call(*OURS, "demo", **fresh))[0]
    fresh = {"NUMBA_CACHE_DIR": str(folder / "ahead")}
    seconds["streamsvm compile"] = timed(lambda: call(*OURS, "compile", **fresh))[0]
    seconds["the first streamsvm demo after that"] = timed(lambda: call(*OURS, "demo", **fresh))[0]
    base = seconds["importing the dependencies"]
    return [Row("Start-up", {"command": name, "seconds": s, "× imports": s / base}) for name, s in seconds.items()]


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
