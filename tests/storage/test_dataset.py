import copy
import gc
import os
import pickle
import tracemalloc
import zlib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import h5py
import numpy as np
import psutil
import pytest
from scipy import sparse

from streamsvm import DatasetWriter, convert, open_dataset
from streamsvm.rows.block import block_bytes, dense
from streamsvm.rows.source import LabelledSource
from streamsvm.storage.datasets.columns import StoredColumn
from streamsvm.storage.datasets.dataset import is_h5py, rows_of
from streamsvm.storage.hdf5.archive import write_archive

RNG = np.random.default_rng(0)
X = RNG.normal(size=(40_000, 12)).clip(0) * (RNG.random((40_000, 1)) < 0.9)
Y = RNG.integers(0, 3, len(X))
LAYOUTS = pytest.mark.parametrize("layout", ["dense", "sparse"])


def ours(path, rows=X, labels=Y, layout="auto"):
    with DatasetWriter(path, layout=layout) as writer:
        writer.write(rows, labels)
    return path


def theirs(path, **arrays):
    with h5py.File(path, "w") as file:
        file.update(arrays)
    return path


def their_csr(path, shape=(2, 3), encoding="csr_matrix", **changes):
    parts = {"data": [1, 2, 3], "indices": [2, 0, 1], "indptr": [0, 2, 3]} | changes
    with h5py.File(theirs(path, **{f"X/{name}": part for name, part in parts.items()}), "r+") as file:
        file["X"].attrs.update({"shape": shape, "encoding-type": encoding})
    return path


def assert_rows(source, expected):
    n = len(expected)
    for index in (np.arange(0), np.array([0, 1, 2, 7, n // 2, n - 1]), np.arange(3, n, 10), np.arange(1, n)):
        np.testing.assert_array_equal(dense(source.take(index)), expected[index])
    for start, stop in ((n // 3, n - 5), (9, 9), (n, n), (n - 2, n + 5), (0, n)):
        np.testing.assert_array_equal(dense(source.read(start, stop)), expected[start:stop])


@LAYOUTS
def test_our_file_gives_its_rows_to_several_threads_and_to_plain_h5py(tmp_path, layout):
    data = open_dataset(ours(tmp_path / "a.h5", layout=layout))
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(assert_rows, [data] * 3, [X] * 3))
    assert isinstance(data, LabelledSource)
    assert (data.shape, data.density, data.weights(0, 5)) == (X.shape, np.mean(X != 0), None)
    with h5py.File(tmp_path / "a.h5") as file:
        stored = file["X"][:] if layout == "dense" else file["X/data"][:]
        np.testing.assert_array_equal(stored[stored != 0], X[X != 0])
        np.testing.assert_array_equal(file["y"], Y)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"dtype": ">f8"},
        {"dtype": "f2"},
        {"dtype": "i8", "chunks": (100, 12)},
        {"compression": "gzip", "compression_opts": 1},
        {"compression": "lzf", "chunks": (len(X), 1), "dtype": ">f8"},
        {"chunks": (30_000, 5)},
    ],
)
def test_other_peoples_layouts_give_the_same_rows(tmp_path, options):
    with h5py.File(tmp_path / "a.h5", "w", userblock_size=512) as file:
        expected = file.create_dataset("train/rows", data=X, **options)[:]
        file["train/class"] = Y.astype(">i2")[:, None]
    data = open_dataset(tmp_path / "a.h5", x="train/rows", y="train/class")
    assert_rows(data, expected)
    assert data.read(0, 1).dtype in (np.float32, np.float64)
    assert (data.first_index, data.nnz) == (None, np.count_nonzero(expected))
    np.testing.assert_array_equal(data.labels(5, 50), Y[5:50].astype("i2"), strict=True)


@pytest.mark.parametrize("dtype", ["S3", h5py.string_dtype()])
def test_byte_string_labels_become_text(tmp_path, dtype):
    path = theirs(tmp_path / "a.h5", X=X[:2], y=np.array([b"no", "sí".encode()], dtype))
    assert open_dataset(path).labels(0, 2).tolist() == ["no", "sí"]


def test_a_dataset_may_link_to_another_file(tmp_path):
    path = theirs(tmp_path / "a.h5", X=h5py.ExternalLink(theirs(tmp_path / "b.h5", rows=X), "rows"))
    assert_rows(open_dataset(path), X)


def test_other_peoples_csr_is_put_in_order(tmp_path):
    block = open_dataset(their_csr(tmp_path / "a.h5")).read(0, 2)
    assert (block.indices.tolist(), block.toarray().tolist()) == ([0, 2, 1], [[2, 0, 1], [0, 3, 0]])


@pytest.mark.parametrize(
    "fault",
    [
        {"indices": [3, 0, 1]},
        {"indices": [-1, 0, 1]},
        {"indptr": [0, 4, 3]},
        {"shape": (3, 3)},
        {"encoding": "csc"},
    ],
)
def test_invalid_csr_never_reaches_compiled_code(tmp_path, fault):
    path = their_csr(tmp_path / "a.h5", **fault)
    for use in (lambda data: data.read(0, 2), lambda data: data.take(np.array([0]))):
        with pytest.raises(ValueError, match=r"(?i)a\.h5: X is .*csr"):
            use(open_dataset(path))


def test_nan_is_refused_by_file_and_row(tmp_path):
    rows, labels = X.copy(), Y.astype(float)
    rows[30_000, 2] = labels[30_000] = np.nan
    data = open_dataset(theirs(tmp_path / "a.h5", X=rows, y=labels))
    for use in (data.read, data.labels, lambda *bounds: data.take(np.arange(*bounds, 1000))):
        with pytest.raises(ValueError, match=r"a\.h5: . contains NaN .*in row 30,000"):
            use(20_000, 35_000)


def test_wrong_paths_and_lengths_list_what_the_file_has(tmp_path):
    path = theirs(tmp_path / "a.h5", X=X[:5], short=Y[:4])
    for names in ({"x": "rows"}, {"y": "labels"}, {"weight": "w"}, {"y": "short"}):
        with pytest.raises(ValueError, match=r"X \(5, 12\), short \(4,\)"):
            open_dataset(path, **names)
    assert open_dataset(path).labels(0, 5) is None


def test_files_that_are_not_our_kind_of_dataset_are_refused(tmp_path):
    with h5py.File(ours(tmp_path / "newer.h5"), "r+") as file:
        file.attrs["format_version"] = 2
    with write_archive(tmp_path / "model.h5", "streamsvm-model", 1):
        pass
    (tmp_path / "cut.h5").write_bytes((tmp_path / "newer.h5").read_bytes()[:-100])
    (tmp_path / "text.h5").write_text("1 1:1")
    for name, cause in {
        "newer": "upgrade",
        "model": "streamsvm-model",
        "cut": "cut short",
        "text": "convert",
    }.items():
        with pytest.raises(ValueError, match=cause):
            open_dataset(tmp_path / f"{name}.h5")
    with pytest.raises(FileNotFoundError):
        open_dataset(tmp_path / "none*.h5")


@pytest.mark.parametrize("name", ["dense", "csr"])
def test_version_1_files_still_open_and_no_flipped_bit_changes_them(tmp_path, name):
    def contents():
        with open_dataset(tmp_path / "a.h5") as data:
            rows = dense(data.read(0, 3)).tolist()
            return rows, data.labels(0, 3).tolist(), data.first_index, data.is_sparse

    original = (Path(__file__).parents[1] / f"fixtures/dataset-v1-{name}.h5").read_bytes()
    expected = [[0.5, 0, 2], [0, 0.1, 0], [0, 0, 0]], [1, -1, 1], 1, name == "csr"
    (tmp_path / "a.h5").write_bytes(original)
    assert contents() == expected
    for at in range(0, len(original), 37):
        (tmp_path / "a.h5").write_bytes(original[:at] + bytes([original[at] ^ 1 << at % 8]) + original[at + 1 :])
        try:
            assert contents() == expected
        except ValueError as error:
            assert "a.h5" in str(error)


def test_a_checksum_guards_read_and_take_and_is_computed_once(tmp_path, monkeypatch):
    path = ours(tmp_path / "a.h5", layout="dense")
    row = np.flatnonzero(X[:, 0])[-1]
    path.write_bytes(path.read_bytes().replace(X[row].tobytes(), bytes(96)))
    data = open_dataset(path)
    for use in (lambda: data.read(0, len(X)), lambda: data.take(np.array([row]))):
        with pytest.raises(ValueError, match="checksum"):
            use()
    monkeypatch.delattr(zlib, "crc32")
    np.testing.assert_array_equal(data.read(0, 30_000), X[:30_000])


@pytest.mark.parametrize("layouts", [("dense", "dense"), ("dense", "sparse"), ("sparse", "sparse")])
def test_several_files_are_one_dataset_assembled_without_a_second_copy(tmp_path, layouts):
    ours(tmp_path / "1.h5", X[:, :9].astype("f4"), layout=layouts[0])
    ours(tmp_path / "2.h5", layout=layouts[1])
    data = open_dataset(tmp_path / "*.h5")
    assert_rows(data, np.vstack([np.pad(X[:, :9].astype("f4"), ((0, 0), (0, 3))), X]))
    assert data.labels(len(X) - 2, len(X) + 2).tolist() == [*Y[-2:], *Y[:2]]
    data = open_dataset(data.paths * 6)
    tracemalloc.start()
    size = block_bytes(data.read(0, len(data)))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1.3 * size


def test_a_dataset_holds_one_descriptor_per_file_until_closed(tmp_path):
    paths = [ours(tmp_path / f"{n}.h5", X[:5], Y[:5], "sparse") for n in range(5)]
    gc.collect()
    before = psutil.Process().num_fds()
    with open_dataset(paths):
        assert psutil.Process().num_fds() == before + 5
    assert psutil.Process().num_fds() == before


def test_an_index_means_the_same_column_and_a_label_the_same_label_in_every_file(tmp_path):
    for name, text in {"a": "1,2 1:5 3:6", "b": "2,9 0:7 1:8"}.items():
        (tmp_path / name).write_text(text)
        convert(tmp_path / name, tmp_path / f"{name}.h5")
    data = open_dataset([tmp_path / "a.h5", tmp_path / "b.h5"])
    assert (data.first_index, data.read(0, 2).tolist()) == (0, [[0, 5, 0, 6], [7, 8, 0, 0]])
    assert (data.label_names.tolist(), data.labels(0, 2).tolist()) == ([1, 2, 9], [[1, 1, 0], [0, 1, 1]])
    with pytest.raises(ValueError, match=r"sets of labels but .* numeric labels"):
        open_dataset([tmp_path / "a.h5", ours(tmp_path / "c.h5")])


def test_a_copy_carries_absolute_paths_and_notices_a_changed_or_unseen_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    data = open_dataset(ours("a.h5"))
    monkeypatch.chdir("/")
    sent = pickle.dumps(data)
    assert len(sent) < 2000
    assert_rows(copy.deepcopy(data), X)
    ours(tmp_path / "a.h5", X[:5], Y[:5])
    assert_rows(data, X)
    with pytest.raises(ValueError, match="has changed"):
        pickle.loads(sent).read(0, 1)
    (tmp_path / "a.h5").unlink()
    with pytest.raises(OSError, match="cannot see"):
        pickle.loads(sent).check_visible()


@pytest.mark.parametrize("mode", ["r", "r+"])
def test_open_h5py_objects_stream_and_pickle(tmp_path, mode):
    with h5py.File(ours(tmp_path / "a.h5", sparse.csr_array(X), layout="sparse"), mode) as file:
        assert is_h5py(file["X"]) and not is_h5py(X)
        assert_rows(pickle.loads(pickle.dumps(rows_of(file["X"]))), X)
        assert StoredColumn(file["y"]).read(1, 9).tolist() == Y[1:9].tolist()


@pytest.mark.parametrize("fault", [{"indices": [0.5, 0, 1]}, {"indptr": [1, 2, 3]}, {"shape": (2, -3)}])
def test_a_csr_group_with_impossible_parts_is_refused_when_opened(tmp_path, fault):
    with pytest.raises(ValueError, match="not a valid CSR"):
        open_dataset(their_csr(tmp_path / "a.h5", **fault))


@pytest.mark.parametrize("key", ["encoding-type", "h5sparse_format", "format"])
def test_a_square_group_is_read_only_if_it_says_that_it_is_csr(tmp_path, key):
    def opened(layout, **attributes):
        matrix = sparse.csr_array(X[:12]).asformat(layout)
        parts = {f"X/{name}": getattr(matrix, name) for name in ("data", "indices", "indptr")}
        with h5py.File(theirs(tmp_path / "a.h5", **parts), "r+") as file:
            file["X"].attrs.update(attributes | {"shape": (12, 12)})
        return open_dataset(tmp_path / "a.h5")

    with pytest.raises(ValueError, match="could be CSR or CSC"):
        opened("csc")
    with pytest.raises(ValueError, match="is a csc"):
        opened("csc", **{key: "csc"})
    np.testing.assert_array_equal(opened("csr", **{key: "csr"}).read(0, 12).toarray(), X[:12])


def test_no_read_or_write_asks_for_more_than_the_system_allows(tmp_path, monkeypatch):
    sizes, read, write = [], os.preadv, os.pwrite
    monkeypatch.setattr("streamsvm.storage.files.column._CALL_BYTES", 50_000)
    monkeypatch.setattr(os, "preadv", lambda file, parts, at: sizes.append(len(parts[0])) or read(file, parts, at))
    monkeypatch.setattr(os, "pwrite", lambda file, part, at: sizes.append(len(part)) or write(file, part, at))
    assert_rows(open_dataset(ours(tmp_path / "a.h5", layout="dense")), X)
    assert max(sizes) == 50_000
