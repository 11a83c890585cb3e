import pickle

import numpy as np
import pytest
from sklearn.model_selection import KFold, cross_val_score, train_test_split

import streamsvm
from streamsvm import SVC
from streamsvm.storage.datasets.splitting import held_out_mask
from tests.oracle import blobs

X, Y = blobs(200, n_classes=3)
WEIGHTS = 1.0 + np.arange(200) % 4


@pytest.fixture(params=["dense", "sparse"])
def data(tmp_path, request):
    for name, rows in (("a.h5", slice(0, 70)), ("b.h5", slice(70, 200))):
        with streamsvm.DatasetWriter(tmp_path / name, layout=request.param) as writer:
            writer.write(X[rows], Y[rows], WEIGHTS[rows])
    return streamsvm.open_dataset(tmp_path / "*.h5")


@pytest.mark.parametrize("key", [slice(5, 150, 3), slice(None, None, -2), [199, 0, 0, -3], Y == 1, np.arange(60, 90)])
def test_a_view_has_the_rows_that_numpy_picks(data, key):
    for view in (data[key], pickle.loads(pickle.dumps(data[key])), data[::-1][::-1][key]):
        assert isinstance(view, streamsvm.Dataset) and view.shape == X[key].shape and view.nnz == X[key].size
        assert np.array_equal(view, X[key]) and np.array_equal(view[1], X[key][1])
        assert np.array_equal(view.labels(), Y[key]) and np.array_equal(view.weights(1, 3), WEIGHTS[key][1:3])
        assert np.array_equal(view.positions(), np.arange(200)[key])


@pytest.mark.parametrize("key", [[200], 200, Y[:5] == 1, "X", (slice(None), 0), [0.5]])
def test_other_indices_are_refused(data, key):
    with pytest.raises(IndexError):
        data[key]


def test_a_split_is_disjoint_seeded_and_stratified(data):
    train, test = data.split(0.25)
    assert sorted([*train.positions(), *test.positions()]) == list(range(200)) and len(test) == 50
    assert np.abs(np.bincount(test.labels()) - np.bincount(Y) / 4).max() < 1
    assert list(test.positions()) == list(data.split(50)[1].positions())
    assert list(test.positions()) != list(data.split(50, random_state=1)[1].positions())
    with pytest.raises(ValueError, match="test_size"):
        data.split(200)


def test_a_rare_class_gets_its_share_over_many_blocks():
    labels = np.arange(300_000) % 30_000 == 0
    mask = held_out_mask(len(labels), lambda start, stop: labels[start:stop], 0.2, 0)
    assert (mask.sum(), mask[labels].sum()) == (60_000, 2)


def test_scikit_learns_tools_take_a_dataset(data):
    train, test, y_train, y_test = train_test_split(data, Y, random_state=0)
    assert np.array_equal(train.labels(), y_train) and np.array_equal(test.labels(), y_test)
    folds, model = KFold(3, shuffle=True, random_state=0), SVC(tol=1e-6)
    expected = [model.fit(X[own], Y[own], WEIGHTS[own]).score(X[rest], Y[rest]) for own, rest in folds.split(X)]
    assert cross_val_score(model, data, cv=folds) == pytest.approx(expected)
    assert cross_val_score(model, data, data.labels(), cv=folds, scoring="accuracy") == pytest.approx(expected)
