import pickle
import warnings

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

from streamsvm import SVC, grid_search
from streamsvm.execution.dask.frames import computed_together

X = np.random.default_rng(0).normal(size=(200, 2))
Y = (X[:, 0] > 0).astype(int)
TABLE = pd.DataFrame({"id": np.arange(200), "a": X[:, 0], "b": X[:, 1], "y": Y, "w": np.linspace(1, 3, 200)})


def restless():
    """Each partition comes in a new order every time, as a merge's may."""
    return dd.from_pandas(TABLE, 3).map_partitions(lambda part: part.sample(frac=1), meta=TABLE[:0])


def merged():
    left, right = (dd.from_pandas(TABLE[names], 3) for names in (["id", "a", "b"], ["id", "y", "w"]))
    return left.merge(right, on="id", broadcast=False)


def arguments(frame):
    return frame[["a", "b"]], frame["y"], frame["w"]


@pytest.fixture(autouse=True)
def no_default_client():
    with dask.config.set(scheduler="threads", num_workers=4), warnings.catch_warnings():
        warnings.simplefilter("error", UserWarning)
        yield


@pytest.mark.parametrize("make", [restless, merged])
def test_rows_labels_and_weights_of_one_frame_stay_together(make):
    given, expected = arguments(make()), SVC(tol=1e-6).fit(*arguments(TABLE))
    model = SVC(tol=1e-6).fit(*given)
    np.testing.assert_allclose(model.decision_function(X), expected.decision_function(X), atol=1e-4)
    assert model.score(*given) == pytest.approx(expected.score(*arguments(TABLE)))
    streamed = SVC(tol=1e-6).partial_fit(*given[:2], sample_weight=given[2])
    np.testing.assert_allclose(streamed.decision_function(X), expected.decision_function(X), atol=1e-4)
    search = grid_search(SVC(), *given[:2], grid={"C": [1]}, folds=2)
    assert search.best_score_ > 0.9
    assert model.feature_names_in_.tolist() == ["a", "b"]


def test_a_frame_in_a_fixed_order_is_verified():
    given = arguments(dd.from_pandas(TABLE, 3))
    assert SVC().fit(*given).verify(*given).converged


@pytest.mark.parametrize("room", [0, 1500, 1e9])
def test_the_rows_stay_as_they_first_came_in_memory_or_in_a_file(room, tmp_path):
    frame = restless()
    frame = frame[frame["id"] >= 70]  # which empties a partition
    rows, (ids, nothing) = computed_together(frame[["a", "b"]], [frame["id"], None], room, tmp_path)
    assert nothing is None and sorted(ids) == list(range(70, 200))
    index = np.arange(1, 130, 7)
    np.testing.assert_array_equal(rows.take(index), X[ids[index]])
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(rows)).read(0, 130), X[ids])


def test_a_gap_or_a_text_that_the_model_cannot_take_is_named_by_its_place():
    model = SVC().fit(*arguments(TABLE))
    gappy = TABLE.assign(b=TABLE.b.mask(TABLE.id == 173))[["a", "b"]]
    for frame in (gappy, gappy.convert_dtypes(), gappy.convert_dtypes(dtype_backend="pyarrow")):
        with pytest.raises(ValueError, match="NaN in row 173, column 1"):
            model.predict(dd.from_pandas(frame, 3))
    with pytest.raises(ValueError, match="column 'b' must hold real numbers"):
        model.predict(dd.from_pandas(gappy.assign(b="text"), 3))


@pytest.mark.parametrize("backend", ["numpy_nullable", "pyarrow"])
def test_boolean_nullable_and_arrow_columns_train_as_in_pandas(client, backend):
    frame = (
        TABLE.assign(b=TABLE.b > 0, y=TABLE.y > 0, id=TABLE.id % 3)
        .convert_dtypes(dtype_backend=backend)
        .assign(c=TABLE.a > 1)
    )
    expected = SVC(tol=1e-6).fit(frame[["a", "b", "c", "id"]], frame["y"], frame["w"])
    lazy = dd.from_pandas(frame, 3)
    model = SVC(tol=1e-6, client=client).fit(rows := lazy[["a", "b", "c", "id"]], lazy["y"], lazy["w"])
    np.testing.assert_allclose(model.decision_function(rows), expected.decision_function(rows.compute()), atol=1e-4)
    assert model.classes_.tolist() == expected.classes_.tolist()


def test_a_merges_columns_warn_if_they_cannot_be_computed_together():
    rows, labels, _ = arguments(merged())
    for given in ((rows, Y), (X, labels), (rows.values, labels.values)):
        with pytest.warns(UserWarning, match="may change order"):
            SVC().fit(*given)


def test_a_frame_stays_together_on_a_cluster(site):
    expected = SVC(tol=1e-6).fit(*arguments(TABLE)).decision_function(X)
    for scheduler in (site.client, "threads"):
        with dask.config.set(scheduler=scheduler):
            model = SVC(tol=1e-6, client=site.client).fit(*arguments(merged()))
        np.testing.assert_allclose(model.decision_function(X), expected, atol=1e-4)
