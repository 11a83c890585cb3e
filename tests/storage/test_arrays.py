"""Arrays as people store them."""

import pickle

import h5py
import numpy as np
import pytest
import zarr

from streamsvm import SVC, AdviceWarning, open_dataset

IMAGES = np.random.default_rng(0).integers(256, size=(12, 3, 4), dtype=np.uint8)
X, Y = IMAGES.reshape(12, 12), np.arange(12) % 3


@pytest.fixture(autouse=True)
def in_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def stored(name, attributes=None, **arrays):
    with h5py.File(name, "w") as file:
        for key, array in arrays.items():
            file[key.replace("__", "/")] = array
        if attributes:
            file["X"].attrs.update(attributes)
    return name


def assert_rows(data, X=X, y=Y):
    for own in (data, pickle.loads(pickle.dumps(data))):
        assert np.array_equal(own.read(0, 12), X) and np.array_equal(own.take(np.array([1, 7])), X[[1, 7]])
        assert own.labels().tolist() == list(y) and own.labels(3, 5).tolist() == list(y[3:5])
        assert own.read(0, 0).shape == (0, X.shape[1])


@pytest.mark.parametrize("labels", [Y, Y[None], Y[:, None]])
def test_a_stack_of_images_is_flattened(labels):
    assert_rows(open_dataset(stored("a.h5", X=IMAGES, y=labels)))


def test_labels_may_be_in_another_file():
    np.save("y.npy", Y.astype(str))
    assert_rows(open_dataset(stored("a.h5", X=X), labels="y.npy"), y=Y.astype(str))
    assert_rows(open_dataset("a.h5", labels=stored("b.h5", classes=Y[None])))
    with pytest.raises(ValueError, match=r"12 rows but .* has 5"):
        open_dataset("a.h5", labels=stored("c.h5", y=Y[:5]))


def test_one_hot_labels_warn_and_are_classes_on_request():
    with pytest.warns(AdviceWarning, match="one_hot=True"):
        SVC().fit(open_dataset(stored("a.h5", X=X, y=np.eye(3)[Y])))
    assert_rows(open_dataset("a.h5", one_hot=True))
    with pytest.raises(ValueError, match="not one-hot in row 0"):
        open_dataset(stored("b.h5", X=X, y=np.ones((12, 3))), one_hot=True).labels()


def test_anndatas_columns_are_read():
    names, mask = np.array([b"B", b"NK", b"T"]), np.zeros(3, bool)
    groups = {"kind__codes": Y, "kind__categories": names, "gap__codes": Y - 1, "gap__categories": names}
    groups |= {"new__codes": Y, "new__categories__values": names, "new__categories__mask": mask}
    path = stored("a.h5ad", X=X, **{f"obs__{name}": array for name, array in groups.items()})
    for name in ("obs/kind", "obs/new"):
        assert_rows(open_dataset(path, y=name), y=names.astype(str)[Y])
    with pytest.raises(ValueError, match="no value in row 0"):
        open_dataset(path, y="obs/gap").labels()


def test_matlabs_rows_are_transposed():
    matlab, narrow = {"MATLAB_class": "double"}, X[:, :5]
    assert_rows(open_dataset(stored("a.mat", matlab, X=narrow.T, y=Y[None])), narrow)
    assert_rows(open_dataset(stored("b.mat", matlab, X=narrow, y=Y[None])), narrow)
    assert_rows(open_dataset(stored("c.h5", X=IMAGES.T, y=np.eye(3)[Y].T), transpose=True, one_hot=True))
    with pytest.raises(ValueError, match="transpose=True"):
        open_dataset(stored("d.h5", X=narrow.T, y=Y))


@pytest.mark.parametrize("array", [IMAGES, np.asfortranarray(X, ">f8")])
def test_npy_files_are_read_in_place(array):
    np.save("X.npy", array)
    np.save("y.npy", Y)
    assert_rows(data := open_dataset("X.npy", labels="y.npy"))
    np.save("X.npy", array[:5])
    with pytest.raises(ValueError, match="changed"):
        data.read(0, 2)


def test_an_npy_file_of_objects_is_never_unpickled():
    np.save("X.npy", X.astype(object))
    with pytest.raises(ValueError, match="Python objects"):
        open_dataset("X.npy")


def test_zarr_stores_are_read_in_place():
    group = zarr.open_group("a.zarr", mode="w")
    group.create_array("X", data=IMAGES, chunks=(5, 2, 2))
    group.create_array("y", data=Y)
    assert_rows(open_dataset("a.zarr"))
    assert_rows(open_dataset("a.zarr/X", labels="a.zarr/y"))
