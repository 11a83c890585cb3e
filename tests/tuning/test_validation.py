import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from sklearn import svm
from sklearn.model_selection import KFold, ShuffleSplit, StratifiedKFold, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from streamsvm import SVC, SVR, OneClassSVM
from streamsvm.rows.mask import RowMask
from streamsvm.tuning.folds import make_folds, stratified_sample, subset
from streamsvm.tuning.validation import checked_input, held_out_predictions
from tests.oracle import blobs, gram, wave


@pytest.mark.parametrize("layout", [np.asarray, sparse.csr_array])
def test_predictions_are_scikit_learns_on_the_same_folds(layout):
    X, y = blobs(200, n_classes=3)
    y, folds = np.array(["a", "bb", "ccc"])[y], StratifiedKFold(4, shuffle=True, random_state=0)
    expected = cross_val_predict(svm.SVC(tol=1e-6), X, y, cv=folds)
    assert (held_out_predictions(SVC(tol=1e-6), layout(X), y, folds=folds) == expected).all()


def test_scaling_and_gamma_are_fitted_without_the_held_out_rows():
    X, y = wave(120)
    X[:20] *= 30
    expected = cross_val_predict(make_pipeline(StandardScaler(), svm.SVR(tol=1e-7)), X, y, cv=KFold(3))
    predicted = held_out_predictions(SVR(scale="standard", tol=1e-7), X, y, folds=list(KFold(3).split(X)))
    np.testing.assert_allclose(predicted, expected, atol=1e-4)


def test_a_precomputed_kernel_predicts_as_the_kernel_does():
    X, y = blobs(100)
    expected = cross_val_predict(svm.SVC(gamma=0.2, tol=1e-6), X, y, cv=KFold(3))
    predicted = held_out_predictions(SVC(kernel="precomputed", tol=1e-6), gram(X, X, gamma=0.2), y, folds=KFold(3))
    assert (predicted == expected).all()


def test_one_class_needs_no_labels():
    assert 0.15 < (held_out_predictions(OneClassSVM(nu=0.25, gamma=0.02), blobs(200)[0]) == -1).mean() < 0.35


@given(st.lists(st.integers(2, 40), min_size=2, max_size=5), st.integers(2, 4))
def test_every_class_is_spread_evenly_over_the_folds(sizes, n_folds):
    y = np.repeat(np.arange(len(sizes)), sizes)
    folds = make_folds(SVC(), checked_input(SVC(), np.zeros((len(y), 1)), y), n_folds)
    counts = np.array([np.bincount(y[fold.test.all()], minlength=len(sizes)) for fold in folds])
    assert counts.sum(axis=0).tolist() == sizes
    assert np.ptp(counts, axis=0).max() <= 1 and np.ptp(counts.sum(axis=1)) <= 1
    assert all(sorted([*fold.train.all(), *fold.test.all()]) == list(range(len(y))) for fold in folds)


def test_samples_are_nested_and_lose_no_class():
    y = np.arange(100_000) >= 99_995
    data = checked_input(SVC(), np.arange(100_000.0)[:, None], y)
    small, large = (stratified_sample(SVC(), data, stride) for stride in (81, 27))
    rows, more = (sample.source.read(0, sample.source.n_rows)[:, 0].astype(int) for sample in (small, large))
    assert len(rows) == 1236 and y[rows].any() and set(rows) < set(more)
    assert (small.labels(0, len(rows)) == y[rows]).all()


def test_a_subset_reads_the_marked_rows_across_blocks():
    random = np.random.default_rng(0)
    mask = random.random(70_000) < 0.3
    mask[10_000:40_000] = False
    X = np.arange(70_000.0)[:, None]
    part = subset(checked_input(SVR(), X, -X[:, 0]), RowMask(mask))
    index = np.flatnonzero(random.random(mask.sum()) < 0.1)
    assert (part.source.take(index) == X[mask][index]).all()
    assert (part.labels(5, 9000) == -X[mask][5:9000, 0]).all()


def test_folds_of_a_million_rows_take_a_few_bytes_a_row():
    data = checked_input(SVC(), np.zeros((1_000_000, 1), np.float32), np.arange(1_000_000) % 2)
    tracemalloc.start()
    make_folds(SVC(), data, 5)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 6e6


def test_a_class_with_fewer_rows_than_folds_works():
    X, y = blobs(60)
    y[:2], y[2] = 7, 8
    assert held_out_predictions(SVC(), X, y).shape == (60,)


def test_a_lone_row_against_one_other_class_is_refused_by_name():
    with pytest.raises(ValueError, match="class 'rare' has only one row"):
        held_out_predictions(SVC(), blobs(20)[0], ["usual"] * 19 + ["rare"])


@pytest.mark.parametrize(
    ("folds", "message"),
    [
        (1, "from 2 to the number of rows"),
        (21, "from 2 to the number of rows"),
        ("5", "from 2 to the number of rows"),
        ([([0, 1, 1], [2])], "once each"),
        ([([0, 1], [20])], "from 0 to 19"),
        (ShuffleSplit(2, test_size=0.5, random_state=0), "exactly once"),
    ],
)
def test_bad_folds_are_refused(folds, message):
    with pytest.raises(ValueError, match=message):
        held_out_predictions(SVC(), *blobs(20), folds=folds)
