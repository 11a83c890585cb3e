"""Repeated rows are solved as one, and the answer is that of the rows as given."""

import numpy as np
import pytest
from scipy import sparse
from sklearn import svm

import streamsvm
from streamsvm.rows.block import as_block
from streamsvm.rows.duplicates import equal_row_ids
from tests.oracle import blobs, svc_certificate, wave

N_ROWS = 3000
LAYOUTS = pytest.mark.parametrize("layout", [np.asarray, sparse.csr_array], ids=["dense", "sparse"])


def repeated(make):
    """Rows drawn from 400 with very unequal chances. A tenth have another row's label."""
    random = np.random.default_rng(0)
    X, y = make(400, 3)
    drawn = (400 * random.random(N_ROWS) ** 3).astype(int)
    return X[drawn], y[np.where(random.random(N_ROWS) < 0.1, random.integers(400, size=N_ROWS), drawn)]


@LAYOUTS
def test_rows_share_an_id_only_if_they_are_equal(layout):
    X = np.random.default_rng(0).integers(2, size=(500, 6)).astype(float)
    X[:4, 0], X[:4, 1:] = 1e30, [[0], [0], [1], [2]]  # the first feature hides the others from any weighted sum
    row_ids, truth = equal_row_ids(as_block(layout(X))), np.unique(X, axis=0, return_inverse=True)[1]
    assert len(set(zip(row_ids, truth, strict=True))) == len(set(row_ids))
    assert len(set(row_ids[4:])) == len(set(truth[4:]))


@LAYOUTS
@pytest.mark.parametrize("way", [{}, {"strategy": "incremental", "memory": "11MB"}], ids=["batch", "streamed"])
def test_repeated_rows_with_mixed_labels_and_weights_reach_libsvms_optimum(layout, way):
    (X, y), weight = repeated(blobs), np.random.default_rng(1).choice([0.1, 1, 7], N_ROWS)
    model = streamsvm.SVC(C=0.3, gamma=0.5, **way).fit(layout(X), y, sample_weight=weight)
    reference = svm.SVC(C=0.3, gamma=0.5).fit(X, y, sample_weight=weight)
    objective, gap = svc_certificate(model, X, y, weight)
    assert gap - 1e-9 <= model.report_.kkt_gap <= model.tol
    assert objective == pytest.approx(svc_certificate(reference, X, y, 8.0)[0], rel=1e-6)


@pytest.mark.parametrize("name", ["SVR", "NuSVR", "OneClassSVM", "NuSVC"])
def test_repeated_rows_in_the_other_problem_types_match_libsvm(name):
    X, y = repeated(blobs if name == "NuSVC" else wave)
    shared = {"gamma": 0.5, "tol": 1e-5} | ({"nu": 0.7} if name == "NuSVC" else {})
    model, reference = getattr(streamsvm, name)(**shared).fit(X, y), getattr(svm, name)(**shared).fit(X, y)
    method = "predict" if name.endswith("R") else "decision_function"
    np.testing.assert_allclose(getattr(model, method)(X), getattr(reference, method)(X), atol=5e-3)
    assert model.verify(X, y).converged


def test_huge_bounds_of_other_rows_cost_the_small_ones_no_digits():
    X, y = blobs(300, 3)
    drawn = np.random.default_rng(0).integers(300, size=N_ROWS)
    X, y = X[drawn], y[drawn]
    model = streamsvm.SVC(C=0.1, gamma=0.5, class_weight={0: 1e12}).fit(X, y)
    assert svc_certificate(model, X, y, np.where(y, 1, 1e12))[1] - 1e-9 <= model.report_.kkt_gap <= model.tol


def test_copies_of_the_rows_cost_no_more_kernel_values(unbatched):
    X, y = blobs(1500, 3)
    once = streamsvm.SVC(C=8, gamma=0.5).fit(X, y).report_
    copied = streamsvm.SVC(C=1, gamma=0.5).fit(np.tile(X, (8, 1)), np.tile(y, 8)).report_
    assert copied.objective == pytest.approx(once.objective, rel=1e-6)
    assert copied.kernel_evaluations < 1.5 * once.kernel_evaluations


def test_a_warm_start_at_the_optimum_moves_no_coefficient_between_repeated_rows():
    X, y = repeated(blobs)
    model = streamsvm.SVC(gamma=0.5, tol=1e-5, warm_start=True, strategy="incremental", chunk_size=300).fit(X, y)
    support = model.support_
    np.testing.assert_array_equal(model.set_params(tol=1e-3).fit(X, y).support_, support)


@pytest.mark.filterwarnings("ignore:NuSVC. nu is too small")
def test_rows_that_tie_do_not_crowd_either_class_out_of_a_streamed_active_set():
    random = np.random.default_rng(0)
    X, y = blobs(6, 3)[0][random.integers(6, size=8000)], random.integers(7, size=8000)
    model = streamsvm.NuSVC(nu=0.02, gamma=0.1, strategy="hierarchical", memory="11MB", n_jobs=1).fit(X, y)
    assert model.report_.converged and model.verify(X, y).converged
