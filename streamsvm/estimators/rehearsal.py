"""Small jobs that between them call every compiled function."""

import tempfile
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse

from streamsvm.conversion.convert import convert
from streamsvm.estimators.automatic import AutoOneClass, AutoSVC
from streamsvm.estimators.linear import LinearSVC
from streamsvm.estimators.reduced import ReducedSVC
from streamsvm.estimators.svm import SVC, SVR, NuSVC
from streamsvm.kernels import RBF, Linear
from streamsvm.kernels.cpu.gather import gathered
from streamsvm.kernels.cpu.locality import BoxTree, separated_groups
from streamsvm.kernels.operator import FLOAT32, FLOAT64


def rehearse() -> None:
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(action="ignore"):
        Path(folder, "rows.txt").write_text("1 1:0.5\n")
        convert(Path(folder, "rows.txt"), Path(folder, "rows.h5"))
        for model, X, y in _jobs():
            model.fit(X, y)
            for method in filter(None, (getattr(model, name, None) for name in ("predict", "predict_proba"))):
                method(X)
                method(X[:1])
    _call_what_only_large_jobs_reach()


def _call_what_only_large_jobs_reach() -> None:
    rows, index = np.random.default_rng(0).normal(size=(10_000, 4)), np.arange(100)
    for dtype in (FLOAT32, FLOAT64):
        operator: Any = RBF(1.0).prepare(rows, dtype)
        operator.order()
        separated_groups(operator.packed)
        BoxTree(operator.packed, index).within(1.0, operator.packed, index)
        list(gathered(operator.packed, index, rows.size))


def _jobs() -> Iterator[tuple[Any, Any, Any]]:
    """In both precisions, and both layouts of rows."""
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
        yield SVC(gamma=0.001), wide.astype(dtype), two
        yield SVC(kernel="chi2", strategy="incremental"), wide[:700].astype(dtype), two[:700]
    yield SVC(kernel=RBF() + Linear(), C=0.01), dense, two
    yield SVC(), np.vstack([dense[:1400] + shift for shift in (0, 3, 6)]), np.arange(3).repeat(1400)
    yield SVC(), dense[:600], np.arange(600) % 200
    yield SVC(C=1e4, gamma=0.01, strategy="incremental"), dense[:700], two[:700]
    for model in (NuSVC(), SVC(multi_class="weston_watkins"), LinearSVC(), LinearSVC(penalty="l1"), ReducedSVC()):
        yield model, dense[:300], three[:300]
    for model in (LinearSVC(), LinearSVC(penalty="l1")):
        yield model, thin[:400], two[:400]
    yield LinearSVC(penalty="l1"), thin[:400, :200], two[:400]
    yield SVR(), dense, score
    waves = np.sin(5 * dense[:, 0]) * np.sin(5 * dense[:, 1]) > 0  # too fine for one stage
    yield AutoSVC(), dense[:200], np.digitize(np.abs(dense[:200, 0] + dense[:200, 1]), [0.5, 1.5])
    yield AutoOneClass(), dense[:200], None
    yield AutoSVC(memory="24MB"), dense[:, :2], waves
