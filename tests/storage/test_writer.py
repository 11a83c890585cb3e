import os
import signal
import subprocess
import sys

import h5py
import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from streamsvm import DatasetWriter, convert, open_dataset
from streamsvm.rows.block import dense

FRAME = pd.DataFrame({"age": [30, 40], "größe": [1.7, 1.8], "member": [True, False]})


def run(folder, script):
    preamble = "import numpy as np, os, resource\nfrom streamsvm import DatasetWriter\n"
    return subprocess.run([sys.executable, "-c", preamble + script], cwd=folder, capture_output=True, text=True)


def append_text(path, text):
    path.with_suffix(".txt").write_text(text)
    convert(path.with_suffix(".txt"), path, append=True)
    return open_dataset(path)


@pytest.fixture
def path(tmp_path):
    with DatasetWriter(tmp_path / "a.h5") as writer:
        writer.write(FRAME, pd.Series(["no", "sí"], dtype="category"))
    return tmp_path / "a.h5"


def test_frames_arrays_and_sparse_chunks_append_with_names_labels_and_weights(path):
    reused = np.array([[1.0, 2.0, 3.0]])
    with DatasetWriter(path, append=True) as writer:
        writer.write(reused, ["perhaps"], weight=[2.5])
        reused[:] = 0
        writer.write(FRAME[:0], [])
        writer.write(sparse.coo_matrix([[0, 0, 9]]), pd.Series(["no"]))
    data = open_dataset(path)
    assert data.read(0, 4).tolist() == [[30, 1.7, 1], [40, 1.8, 0], [1, 2, 3], [0, 0, 9]]
    assert data.labels(0, 4).tolist() == ["no", "sí", "perhaps", "no"]
    assert data.weights(0, 4).tolist() == [1, 1, 2.5, 1]
    assert data.feature_names.tolist() == list(FRAME)


@pytest.mark.parametrize("y", [np.array([True, False]), np.array([2**60 + 1, 4]), np.eye(2, dtype="i1"), None])
def test_labels_keep_their_type(tmp_path, y):
    with DatasetWriter(tmp_path / "a.h5") as writer:
        writer.write(FRAME, y)
    np.testing.assert_array_equal(open_dataset(tmp_path / "a.h5").labels(0, 2), y, strict=True)


@pytest.mark.parametrize(
    ("chunk", "cause"),
    [
        ((np.ones((2, 4)), ["a", "b"]), "4 features"),
        ((np.ones(3), ["a"]), "shape"),
        ((FRAME.iloc[:, ::-1], ["a", "b"]), "column 0 of X is 'member'"),
        ((FRAME.assign(age=[1, np.nan]), ["a", "b"]), "NaN in row 3"),
        ((FRAME.assign(age="old"), ["a", "b"]), "only numbers"),
        ((FRAME, ["a"]), "y has shape"),
        ((FRAME, pd.Series(["a", None])), "none missing"),
        ((FRAME, [1, 2]), "between text and numbers"),
        ((FRAME, [1, np.nan]), "y contains NaN in row 3"),
        ((FRAME, np.eye(2)), "y has shape"),
        ((FRAME, np.eye(2, 10_001)), "limited to 10,000 different labels"),
        ((FRAME, None), "every chunk or for none"),
        ((FRAME, ["a", "b"], [1, -1]), "0 or more"),
    ],
)
def test_a_bad_chunk_is_refused_and_the_earlier_file_stays(path, chunk, cause):
    before = path.read_bytes()
    with pytest.raises(ValueError, match=cause), DatasetWriter(path, append=True) as writer:
        writer.write(*chunk)
    assert path.read_bytes() == before and os.listdir(path.parent) == ["a.h5"]


def test_appended_text_may_be_wider_start_at_zero_or_bring_label_sets(tmp_path):
    still_open = append_text(tmp_path / "a.h5", "1 1:1 2:2")
    append_text(tmp_path / "a.h5", "2 4:0.1")
    data = append_text(tmp_path / "a.h5", "1,5 0:3")
    assert dense(data.read(0, 3)).tolist() == [[0, 1, 2, 0, 0], [0, 0, 0, 0, 0.1], [3, 0, 0, 0, 0]]
    assert (data.first_index, data.labels(0, 3).tolist()) == (0, [[1, 0, 0], [0, 1, 0], [1, 0, 1]])
    assert still_open.read(0, 1).tolist() == [[1, 2]]


def test_appending_never_loses_what_another_writer_put_there(path):
    slow = DatasetWriter(path, append=True)
    slow.write(FRAME, ["a", "b"])
    with DatasetWriter(path, append=True) as quick:
        quick.write(FRAME[:1], ["c"])
    with pytest.raises(ValueError, match="has changed"):
        slow.close()
    assert len(open_dataset(path)) == 3
    with h5py.File(path, "r+") as file:
        file["notes"] = [1]
    with pytest.raises(ValueError, match="would lose them"):
        DatasetWriter(path, append=True)


def test_a_full_disk_at_any_point_is_an_error_that_leaves_the_earlier_file(path):
    before = path.read_bytes()
    script = """
for limit in (0, 300, 3000, 100_000, 1_300_000):
    resource.setrlimit(resource.RLIMIT_FSIZE, (limit, resource.RLIM_INFINITY))
    try:
        with DatasetWriter("a.h5", append=True) as writer:
            writer.write(np.ones((60_000, 3)), ["a"] * 60_000)
    except OSError as error:
        print(error.filename.endswith("a.h5"))
"""
    result = run(path.parent, script)
    assert (result.returncode, result.stdout.split(), result.stderr) == (0, ["True"] * 5, "")
    assert path.read_bytes() == before and os.listdir(path.parent) == ["a.h5"]


def test_kill_9_while_appending_leaves_the_earlier_file_and_the_next_writer_tidies_up(path):
    script = """
os.fsync = lambda file: os.kill(os.getpid(), 9)
with DatasetWriter("a.h5", append=True) as writer:
    writer.write(np.ones((1, 3)), ["a"])
"""
    assert run(path.parent, script).returncode == -signal.SIGKILL
    assert len(open_dataset(path)) == 2 and len(os.listdir(path.parent)) == 2
    with DatasetWriter(path, append=True) as writer:
        writer.write(FRAME, ["a", "b"])
    assert len(open_dataset(path)) == 4 and os.listdir(path.parent) == ["a.h5"]


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize("line", ["1 1:1 2:2 3:0.1 9:1", "1", "1,2 1:1"])
def test_convert_stays_within_its_budget(tmp_path, line):
    (tmp_path / "small.txt").write_text("1 1:1")
    (tmp_path / "big.txt").write_text(f"{line}\n" * (12_000_000 // (len(line) + 3)))
    script = """
from streamsvm import convert
def status(name):
    return int(open("/proc/self/status").read().split(name)[1].split()[0]) * 1024
convert("small.txt", "a.h5")
before = status("VmRSS:")
convert("big.txt", "a.h5", memory="16MB")
print(status("VmHWM:") - before)
"""
    append_text(tmp_path / "compiled.h5", "1 1:1")  # so that compiling does not set the child's peak
    assert int(run(tmp_path, script).stdout) < 16e6
