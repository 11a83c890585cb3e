import re
import subprocess
import sys

import numpy as np
import pytest
from scipy import sparse

import streamsvm
from tests.oracle import blobs

# Runs everything once on a few rows, so that loading code is not counted, then measures the real job.
MEASURE = """
import sys, psutil, streamsvm
small, large, memory, strategy, scratch, C = sys.argv[1:]
def job(path):
    data = streamsvm.open_dataset(path)
    model = streamsvm.SVC(memory=memory, strategy=strategy, scratch=scratch, scale="minmax", C=float(C)).fit(data)
    model.save(scratch + "/model.h5")
    model = streamsvm.load(scratch + "/model.h5", memory=memory)
    return model.report_, model.score(data), model.verify(data)
job(small)
open("/proc/self/clear_refs", "w").write("5")
before = psutil.Process().memory_info().rss
report, score, verified = job(large)
peak = next(int(line.split()[1]) for line in open("/proc/self/status") if line.startswith("VmHWM")) * 1024
print(peak - before, report.objective, report.support_vectors, int(report.converged and verified.converged))
"""


def many_rows(n_rows):
    X, y = blobs(n_rows, 8, spread=0.25)
    return X, y


def many_vectors(n_rows):
    random = np.random.default_rng(0)
    return random.normal(size=(n_rows, 1500)), random.integers(2, size=n_rows)


def wide_sparse(n_rows):
    random = np.random.default_rng(0)
    X = sparse.random_array((n_rows, 3000), density=0.01, rng=random, format="csr")
    y = np.arange(n_rows) % 2
    return sparse.hstack([X, np.tile(y[:, None], 6)], format="csr"), y


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize(
    ("make", "n_rows", "strategy"),
    [
        (many_rows, 700_000, "auto"),
        (many_rows, 300_000, "hierarchical"),
        (many_vectors, 2000, "auto"),
        (wide_sparse, 30_000, "auto"),
    ],
)
def test_resident_size_grows_by_no_more_than_the_budget(tmp_path, make, n_rows, strategy):
    (X, y), C = make(n_rows), 0.01 if make is many_vectors else 1
    for name, stop in (("small.h5", 900 if make is many_vectors else 9000), ("large.h5", n_rows)):
        with streamsvm.DatasetWriter(tmp_path / name) as writer:
            writer.write(X[:stop], y[:stop])
    scratch = tmp_path / "scratch"
    arguments = [tmp_path / "small.h5", tmp_path / "large.h5", "20MB", strategy, scratch, str(C)]
    scratch.mkdir()
    output = subprocess.check_output([sys.executable, "-c", MEASURE, *arguments], text=True)
    growth, objective, n_vectors, certified = map(float, output.split())
    assert growth <= 20e6 and certified
    assert objective == pytest.approx(streamsvm.SVC(scale="minmax", C=C).fit(X, y).report_.objective, rel=1e-5)
    assert make is not many_vectors or n_vectors * 1500 * 8 > 20e6
    assert [path.name for path in scratch.iterdir()] == ["model.h5"]


@pytest.mark.parametrize("strategy", ["auto", "batch"])
def test_a_refusal_names_a_budget_that_works(strategy):
    X, y = blobs(3000, 200)
    memory = "1MB" if strategy == "auto" else "12MB"
    with pytest.raises(ValueError, match=f'memory="{memory}" is too small') as refusal:
        streamsvm.SVC(memory=memory, strategy=strategy).fit(X, y)
    least = re.search(r"the least that works is (\d+MB)", str(refusal.value))[1]
    assert streamsvm.SVC(memory=least, strategy=strategy).fit(X, y).report_.converged
