"""Fill the cache of compiled code, as when building an image, by running small jobs of every kind."""

import tempfile
import time
import warnings
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import streamsvm
from streamsvm.cli.console import add_console_options, show


def configure(parser: ArgumentParser) -> None:
    add_console_options(parser)


def run(arguments: Namespace) -> None:
    from streamsvm.jit import cache_folder
    from streamsvm.storage.files.atomic import require_writable

    if (folder := cache_folder()) is None:
        raise ValueError("this user has no cache folder; name one in NUMBA_CACHE_DIR")
    folder.mkdir(parents=True, exist_ok=True)
    require_writable(folder / "compiled")
    started = time.monotonic()
    with tempfile.TemporaryDirectory() as place, warnings.catch_warnings(action="ignore"):
        Path(place, "rows.txt").write_text("1 1:0.5\n")
        streamsvm.convert(Path(place, "rows.txt"), Path(place, "rows.h5"))
        for model, X, y in _jobs():
            model.fit(X, y)
            for method in filter(None, (getattr(model, name, None) for name in ("predict", "predict_proba"))):
                method(X), method(X[:1])
    seconds = time.monotonic() - started
    show(arguments, {"folder": folder, "seconds": seconds}, [f"The code is in {folder}, after {seconds:.0f} s"])


def _jobs() -> Iterator[tuple[Any, Any, Any]]:
    """Between them they reach every compiled function, in both precisions and both layouts of rows."""
    import numpy as np
    from scipy import sparse

    from streamsvm import SVC, SVR, LinearSVC, NuSVC, ReducedSVC

    random = np.random.default_rng(0)
    dense = random.normal(size=(3200, 6))
    score, wide = dense[:, 0] + random.normal(size=3200), random.integers(9, size=(3200, 300))
    two, three, thin = score > 0, np.digitize(score, [-1, 1]), sparse.csr_array(wide * (wide > 7))
    for dtype in (np.float32, np.float64):
        for X in (dense.astype(dtype), (wide * (wide > 7)).astype(dtype), thin.astype(dtype), wide.astype(dtype)):
            for kernel in ("rbf", "linear", "laplacian"):
                yield SVC(kernel=kernel, C=0.01, strategy="incremental"), X[:700], two[:700]
            yield SVC(probability=True), X[:300], three[:300]
            yield LinearSVC(loss="hinge"), X[:300], three[:300]
        yield SVC(gamma=300, n_partitions=2), dense.astype(dtype), two
        yield SVC(gamma=0.01), wide.astype(dtype), two
        yield SVC(kernel="chi2", strategy="incremental"), wide[:700].astype(dtype), two[:700]
    yield SVC(gamma=300), np.tile(dense, (5, 1)) + random.normal(size=(16_000, 6)), np.tile(two, 5)
    yield SVC(), dense[:600], np.arange(600) % 30
    yield SVC(C=1e4, gamma=0.01, strategy="incremental"), dense[:700], two[:700]
    for model in (NuSVC(), SVC(multi_class="weston_watkins"), LinearSVC(), LinearSVC(penalty="l1"), ReducedSVC()):
        yield model, dense[:300], three[:300]
    yield SVR(), dense, score
