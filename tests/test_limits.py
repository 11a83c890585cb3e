"""The stated limits, and small files that imply something huge, as a user meets them under a cap on memory."""

import gzip
import json
import subprocess
import sys

import h5py
import numpy as np
import pytest

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces the cap")

# One process for all the command lines, since starting one takes longer than any of them.
CAPPED = """
import contextlib, io, json, resource, sys
import psutil, streamsvm
from streamsvm.cli.main import main

streamsvm.SVC
resource.setrlimit(resource.RLIMIT_DATA, (psutil.Process().memory_info().data + 10**9,) * 2)
outcomes = {}
for line in sys.argv[1:]:
    with contextlib.redirect_stdout(text := io.StringIO()), contextlib.redirect_stderr(text):
        outcomes[line] = main(line.split()), text.getvalue()
print(json.dumps(outcomes))
"""
INSIDE = {
    "train --n-jobs 2 widest.txt widest.h5": "Total nSV = 2 of 2 rows",
    "predict --n-jobs 2 widest.txt widest.h5": "(2/2)",
    "convert most-labels.txt out.h5": "2 rows",
    "convert --memory 16MB longest.txt out.h5": "50,000 features",
    "info most-classes.model.gz": ", 998, 999\n",
}
BEYOND = {
    "train too-wide.txt": "line 1: index '2147483646' is over the limit of 2,147,483,645",
    "train -s LinearSVC widest.txt out.model": "weight vector(s) of 2,147,483,645 features",
    "convert --layout dense widest.txt out.h5": 'try layout="sparse"',
    "train --scale minmax unscalable.txt scaled.h5": "limited to 20,000,000 features",
    "scale unscalable.txt": "limited to 20,000,000 features",
    "train too-many-classes.txt": "more than 1,000 classes",
    "convert too-many-labels.txt out.h5": "limited to 10,000 different labels",
    "info too-many-labels.h5": "too-many-labels.h5: y has 2,000,000,000",
    "convert --memory 16MB too-long.txt out.h5": "too small for line 2 of too-long.txt",
    "convert --memory 16MB endless.gz out.h5": "line 1 of endless.gz; it allows lines of up to 500,000 bytes",
    "info too-many-classes.model.gz": "line 3: nr_class must have whole numbers from 1 to 1,000",
    "info surplus.model.gz": "line 11: total_sv is 2, but more vectors follow",
    "info huge.model.gz": "total_sv is 2,000,000,000, and the coefficients alone",
    "train too-dense.h5 dense-model.h5": "too small for rows of 2,000,000,000 features",
    "train -t 1 vast.txt": "kernel values overflow",
}


def model(n_classes, n_vectors):
    lines = ["svm_type c_svc", "kernel_type linear", f"nr_class {n_classes}", f"total_sv {n_vectors}"]
    lines += ["rho" + " 0" * (n_classes * (n_classes - 1) // 2), "label " + " ".join(map(str, range(n_classes)))]
    return gzip.compress("\n".join([*lines, f"nr_sv {n_vectors}" + " 0" * (n_classes - 1), "SV\n"]).encode())


def gigabytes_of(text):
    return gzip.compress(text * (2_000_000 // len(text))) * 1000


@pytest.fixture(scope="module")
def outcomes(tmp_path_factory):
    folder = tmp_path_factory.mktemp("limits")
    texts = {
        "widest.txt": "1 2147483645:1\n-1 1:1\n",
        "too-wide.txt": "1 2147483646:1\n",
        "unscalable.txt": "1 20000001:1\n-1 1:1\n",
        "too-many-classes.txt": "".join(f"{label} 1:1\n" for label in range(1001)),
        "most-labels.txt": ",".join(map(str, range(10_000))) + " 1:1\n0 1:2\n",
        "too-many-labels.txt": ",".join(map(str, range(10_001))) + " 1:1\n",
        "longest.txt": " ".join(["1", *(f"{index}:1" for index in range(1, 50_001))]).ljust(500_000),
        "too-long.txt": "1 1:1\n" + "1 1:1".ljust(500_001) + "\n1 1:1\n",
        "vast.txt": "1 1:1e200\n-1 1:-1e200\n",
    }
    archives = {
        "endless.gz": gigabytes_of(b"1"),
        "most-classes.model.gz": model(1000, 0),
        "too-many-classes.model.gz": model(1001, 0),
        "surplus.model.gz": model(2, 2) + gigabytes_of(b"1 1:1\n"),
        "huge.model.gz": model(2, 2_000_000_000) + gigabytes_of(b"1\n") * 2,
    }
    for name, content in (archives | {name: text.encode() for name, text in texts.items()}).items():
        (folder / name).write_bytes(content)
    with h5py.File(folder / "too-many-labels.h5", "w") as file:
        file["X"] = np.eye(2)
        file.create_dataset("y", (2, 2_000_000_000), np.int8, chunks=(1, 1000))
    with h5py.File(folder / "too-dense.h5", "w") as file:
        file["y"] = np.arange(8) % 2
        file.create_dataset("X", (8, 2_000_000_000), np.float32, chunks=(1, 1000))
    command = [sys.executable, "-c", CAPPED, *INSIDE, *BEYOND]
    return json.loads(subprocess.check_output(command, cwd=folder, timeout=300))


@pytest.mark.parametrize("line", INSIDE)
def test_input_just_inside_a_limit_works(outcomes, line):
    status, text = outcomes[line]
    assert status == 0 and INSIDE[line] in text, text


@pytest.mark.parametrize("line", BEYOND)
def test_input_beyond_a_limit_is_refused_with_its_cause(outcomes, line):
    status, text = outcomes[line]
    assert status == 1 and BEYOND[line] in text, text
