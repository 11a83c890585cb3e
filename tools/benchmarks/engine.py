"""The parts alone: tiles, kernels, growth with rows, conversion."""

import lzma
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
from scipy import sparse
from sklearn.datasets import load_svmlight_file
from sklearn.metrics.pairwise import pairwise_kernels
from threadpoolctl import threadpool_limits

import streamsvm
from streamsvm.kernels import RBF, ChiSquared, Cosine, Kernel, Laplacian
from streamsvm.kernels.operator import FLOAT32
from streamsvm.kernels.threads import ThreadGroup
from streamsvm.rows.block import as_block
from tools.benchmarks.cases import case
from tools.benchmarks.harness import Row, data_file, shuffled, timed


def run() -> list[Row]:
    kernels = (RBF(0.01), Laplacian(0.01), ChiSquared(0.01), Cosine())
    rates = [_kernel_rate(kernel, *shape) for shape in ((100, 1.0), (1000, 0.02)) for kernel in kernels]
    return [*map(_tiles, (100, 300, 784)), *rates, _growth(), *map(_conversion, ("a9a", "ijcnn1", "reuters"))]


def _tiles(width: int) -> Row:
    X = np.random.default_rng(0).normal(size=(16_384, width)).astype(np.float32)
    operator, product = RBF(1 / width).prepare(X, FLOAT32), np.empty((2048, len(X)), np.float32)
    work = partial(operator.matvec, np.arange(2048), np.ones(2048), operator.all())
    rivals = (
        partial(np.matmul, X[:2048], X.T, out=product),
        partial(work, ThreadGroup(1)),
        partial(work, ThreadGroup(2)),
    )
    with threadpool_limits(1):  # in turns, so that a slow spell of the machine hits all three
        sgemm, one, two = np.min([[timed(rival)[0] for rival in rivals] for _ in range(20)], axis=0).tolist()
    cells = {"features": width, "GFLOP/s, one thread": 2e-9 * product.size * width / one}
    return Row(
        "Dense RBF tiles", cells | {"share of sgemm's rate": f"{sgemm / one:.0%}", "two threads ÷ one": one / two}
    )


def _kernel_rate(kernel: Kernel, width: int, density: float) -> Row:
    """Both go from raw rows of the same precision to a Gram matrix. scikit-learn's chi2 needs the rows dense."""
    random, shape = np.random.default_rng(0), (4096, width)
    X = random.random(shape) * (random.random(shape) < density)
    X = X.astype(kernel.prepare(X, FLOAT32).dtype)
    rows = X if density == 1 else as_block(sparse.csr_array(X))
    given = X if isinstance(kernel, ChiSquared) else rows

    def gram() -> np.ndarray:
        operator = kernel.prepare(rows, FLOAT32)
        return operator.gram(np.arange(1024), operator.all(), ThreadGroup(1))

    with threadpool_limits(1):
        ours = timed(gram, 10)[0]
        theirs = timed(partial(pairwise_kernels, given[:1024], given, kernel.name, filter_params=True, gamma=0.01), 3)
    millions = 1024e-6 * len(X)
    cells = {"kernel": kernel.name, "features": width, "nonzero": f"{density:.0%}", "precision": X.dtype.name}
    rates = {"streamsvm": millions / ours, "scikit-learn": millions / theirs[0]}
    return Row("Millions of kernel values a second, on one thread", cells | rates)


def _growth() -> Row:
    problem, sizes = case("w8a"), (2477, 4912, 9888, 17_188, 24_692, 49_749)
    model = streamsvm.SVC(**problem.parameters)
    seconds = [timed(partial(model.fit, *shuffled(problem.X, problem.y, 0, size)), 3)[0] for size in sizes]
    exponent = float(np.polyfit(np.log(sizes), np.log(seconds), 1)[0])
    cells = {"least rows": sizes[0], "most rows": sizes[-1], "exponent": exponent}
    return Row("Time as a power of the rows, on nested samples of w8a", cells)


def _conversion(name: str) -> Row:
    with tempfile.TemporaryDirectory() as folder:
        (text := Path(folder) / name).write_bytes(lzma.decompress(data_file(name).read_bytes()))
        ours = timed(partial(streamsvm.convert, text, Path(folder) / "data.h5"), 5)[0]
        theirs = timed(partial(load_svmlight_file, text), 3)[0]
        cells = {"data": name, "MB/s": text.stat().st_size / 1e6 / ours, "× load_svmlight_file": theirs / ours}
    return Row("Converting plain text, writing included", cells)
