"""The two-class data sets, each with its parameters."""

import gzip
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from sklearn.preprocessing import minmax_scale

import streamsvm
from tools.benchmarks.harness import SCALE, data_file, load, shuffled

FASHION = Path("/usr/share/datasets/fashion-mnist")  # Debian's dataset-fashion-mnist
PARAMETERS = {
    "a9a": (1, 0.05),
    "w8a": (5, 0.05),
    "ijcnn1": (16, 4),
    "cod-rna": (8, 8),
    "covtype": (32, 32),
    "fashion-mnist": (10, "scale"),
    "reuters": (10, "scale"),
}


class Case(NamedTuple):
    X: Any
    y: np.ndarray
    test: Any  # held-out rows, or some training rows where the set has none
    truth: np.ndarray
    parameters: dict[str, Any]
    is_held_out: bool = True


def case(name: str, n_rows: int = 50_000) -> Case:
    """`n_rows` sizes the sample of covtype. Test rows are limited to 10,000, for LIBSVM's sake."""
    is_held_out = name in ("covtype", "fashion-mnist") or data_file(f"{name}.t").exists()
    if name == "covtype":
        X, y = load("covtype.binary.scale")
        (X, y), test = shuffled(X, y, 0, n_rows), shuffled(X, y, len(y) - 10_000, len(y))
    elif name == "fashion-mnist":
        parts = fashion("train", 20_000), fashion("t10k", 10_000)
        (X, y), test = ((pixels, labels % 2.0) for pixels, labels in parts)  # even classes against odd ones
    else:
        X, y = load(name)
        X = minmax_scale(X.toarray()) if name == "cod-rna" else X
        test = shuffled(*(load(f"{name}.t", X.shape[1]) if is_held_out else (X, y)), 0, 10_000)
    if SCALE < 1:
        X, y = shuffled(X, y, 0, int(SCALE * len(y)))
    return Case(X, y, *test, dict(zip(("C", "gamma"), PARAMETERS[name], strict=True)), is_held_out)


def fashion(part: str, n_rows: int) -> tuple[np.ndarray, np.ndarray]:
    pixels = np.frombuffer(
        gzip.decompress((FASHION / f"{part}-images-idx3-ubyte.gz").read_bytes()), np.uint8, offset=16
    )
    labels = np.frombuffer(gzip.decompress((FASHION / f"{part}-labels-idx1-ubyte.gz").read_bytes()), np.uint8, offset=8)
    return pixels.reshape(-1, 784)[:n_rows] / 255, labels[:n_rows]


@contextmanager
def stored(X: Any, y: np.ndarray, layout: str = "auto") -> Iterator[Any]:
    """The rows as an HDF5 dataset."""
    with tempfile.TemporaryDirectory() as folder:
        with streamsvm.DatasetWriter(Path(folder) / "data.h5", layout=layout) as writer:
            writer.write(X, y)
        yield streamsvm.open_dataset(Path(folder) / "data.h5")
