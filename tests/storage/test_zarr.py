"""A zarr store gives anndata's rows and labels, and an error once it has changed."""

import os
import pickle

import numpy as np
import pytest
import zarr
from scipy import sparse

from streamsvm import SVC, open_dataset
from streamsvm.storage.files.stamp import FileStamp

ROWS = sparse.random_array((200, 9), density=0.3, format="csr", rng=0)
CODES = (ROWS.sum(axis=1) > 1.3).astype("i1")


@pytest.fixture(params=[2, 3])
def group(request, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    group = zarr.open_group("cells.zarr", mode="w", zarr_format=request.param)
    group.create_group("X").attrs.update({"encoding-type": "csr_matrix", "shape": ROWS.shape})
    arrays = {f"X/{name}": getattr(ROWS, name) for name in ("data", "indices", "indptr")}
    arrays |= {"dense": ROWS.toarray(), "kind/codes": CODES, "kind/categories": np.array([7, 4])}
    for name, values in arrays.items():
        group.create_array(name, shape=values.shape, dtype=values.dtype, chunks=(100, *values.shape[1:]))[:] = values
    for path in tmp_path.rglob("*"):  # so that a change at once has a later time
        os.utime(path, (1, 1))
    return group


def test_a_csr_group_and_a_categorical_column_train_as_their_arrays_do(group):
    data, labels, some = open_dataset("cells.zarr", y="kind"), np.array([7, 4])[CODES], np.array([0, 3, 99, 100, 199])
    assert data.is_sparse and np.array_equal(data, ROWS.toarray()) and np.array_equal(data.labels(), labels)
    assert np.array_equal(data[some], ROWS[some].toarray()) and data.take(some[:0]).shape == (0, 9)
    assert SVC().fit(data).decision_function(data) == pytest.approx(SVC().fit(ROWS, labels).decision_function(ROWS))


def test_a_group_that_is_no_valid_csr_matrix_is_refused(group):
    group["X/indices"][5] = 9
    with pytest.raises(ValueError, match=r"cells.zarr: X"):
        open_dataset("cells.zarr").read(0, 200)
    group["X"].attrs["encoding-type"] = "csc_matrix"
    with pytest.raises(ValueError, match="not a CSR matrix"):
        open_dataset("cells.zarr")


@pytest.mark.parametrize("value", [2, 0], ids=["written", "removed"])
def test_a_chunk_that_changes_is_an_error_for_the_open_dataset_and_for_its_pickle(group, value):
    data = open_dataset("cells.zarr", x="dense")
    pickled = pickle.dumps(data)
    assert np.array_equal(pickle.loads(pickled), ROWS.toarray())
    group["dense"][100:] = value
    for use in (data.check_visible, lambda: data.read(0, 200), lambda: pickle.loads(pickled).read(0, 1)):
        with pytest.raises(ValueError, match="has changed since it was opened"):
            use()


def test_a_pickle_with_the_stamp_of_the_top_folder_still_opens(group):
    data = open_dataset("cells.zarr", x="dense")
    data._stamps = [FileStamp.of("cells.zarr")]
    assert np.array_equal(pickle.loads(pickle.dumps(data)), ROWS.toarray())
