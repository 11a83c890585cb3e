"""The Laplacian, chi-squared, cosine and Tanimoto kernels, against scikit-learn's pairwise functions."""

import tracemalloc
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn import svm
from sklearn.metrics.pairwise import (
    chi2_kernel,
    cosine_similarity,
    euclidean_distances,
    laplacian_kernel,
    linear_kernel,
)
from sklearn.model_selection import cross_val_score
from sklearn.preprocessing import StandardScaler

import streamsvm
from streamsvm import SVC, SVR, ReducedSVC, grid_search
from streamsvm.kernels import ChiSquared, Cosine, Laplacian, Tanimoto
from streamsvm.kernels.operator import FLOAT32, FLOAT64
from streamsvm.kernels.threads import ThreadGroup
from streamsvm.rows.block import as_block
from tests.oracle import blobs
from tests.work import work_of


def tanimoto(A, B=None):
    dots = linear_kernel(A, B)
    return dots / np.maximum(dots + euclidean_distances(A, B, squared=True), 1e-300)


KERNELS = {"laplacian": Laplacian(0.2), "chi2": ChiSquared(0.2), "cosine": Cosine(), "tanimoto": Tanimoto()}
ORACLES = {
    "laplacian": partial(laplacian_kernel, gamma=0.2),
    "chi2": partial(chi2_kernel, gamma=0.2),
    "cosine": cosine_similarity,
    "tanimoto": tanimoto,
}
STORES = [np.asarray, sparse.csr_array]
X, y = blobs(600, 6)
X = np.maximum(X, 0)


def rows(n_rows, n_features, density, seed):
    """The first row is all zeros."""
    random = np.random.default_rng(seed)
    values = random.exponential(size=(n_rows, n_features)) * (random.random((n_rows, n_features)) < density)
    values[0] = 0
    return values


@pytest.mark.parametrize("name", KERNELS)
@given(
    shape=st.tuples(st.integers(1, 150), st.integers(1, 70), st.integers(1, 40)),
    extra=st.integers(-3, 3),
    density=st.sampled_from([0.1, 1.0]),
    stored=st.tuples(*[st.sampled_from(STORES)] * 2),
    dtype=st.sampled_from([FLOAT32, FLOAT64]),
    n_outputs=st.sampled_from([0, 1, 3]),
)
def test_sums_are_scikit_learns_to_within_a_small_bound(name, shape, extra, density, stored, dtype, n_outputs):
    A, B = rows(shape[0], max(shape[2] + extra, 1), density, 1), rows(shape[1], shape[2], density, 2)
    weights = np.random.default_rng(3).normal(size=(len(B), n_outputs) if n_outputs else len(B))
    vectors = KERNELS[name].prepare(as_block(stored[0](B)), dtype)
    others = vectors.prepare_like(as_block(stored[1](A))).all()
    coefficients = sparse.csr_array(weights) if n_outputs else weights
    sums = vectors.matvec(np.arange(len(B)), coefficients, others, ThreadGroup(2))
    truth = ORACLES[name](*(np.pad(block, ((0, 0), (0, 50 - block.shape[1]))) for block in (A, B)))
    assert (np.abs(sums.values - truth @ weights).reshape(len(A), -1).max(axis=1) <= sums.error + 1e-14).all()
    assert sums.error.max() < 1e4 * np.finfo(dtype).eps * len(B)
    plain = KERNELS[name].plain(as_block(stored[1](A)), as_block(stored[0](B)))[0]
    np.testing.assert_allclose(plain, truth, atol=1e-14)


@pytest.mark.parametrize("name", KERNELS)
def test_two_billion_columns_cost_only_their_nonzeros(name):
    values = rows(50, 20, 0.1, 1)
    small = sparse.csr_array(values)
    wide = sparse.csr_array((small.data, small.indices * 100_000_000, small.indptr), (50, 2_000_000_000))
    np.testing.assert_allclose(KERNELS[name](wide[:5], wide), ORACLES[name](values[:5], values), atol=1e-13)


@pytest.mark.parametrize(("kind", "oracle"), [(Laplacian, laplacian_kernel), (ChiSquared, chi2_kernel)])
@pytest.mark.parametrize("density", [0.2, 1.0])
def test_a_gamma_for_each_feature_weighs_its_term(kind, oracle, density):
    A, gammas = rows(40, 4, density, 1), np.array([0.1, 0.0, 2.0, 0.5])
    for values in kind(gammas)(A, A), kind(gammas).plain(A, A)[0]:
        np.testing.assert_allclose(values, oracle(A * gammas, gamma=1), atol=1e-13)


@pytest.mark.parametrize("stored", STORES)
@pytest.mark.parametrize("size", [1e-300, 1e300])
def test_the_cosine_of_tiny_and_of_huge_rows_is_right(stored, size):
    A = rows(30, 8, 0.3, 1)
    np.testing.assert_allclose(Cosine()(stored(A * size), stored(A)), cosine_similarity(A), atol=1e-14)


@pytest.mark.parametrize("stored", STORES)
def test_tanimoto_is_the_jaccard_index_of_bits_and_0_for_rows_of_zeros(stored):
    bits = rows(40, 300, 0.1, 1) > 0
    gram = Tanimoto()(stored(bits), stored(bits))
    np.testing.assert_allclose(gram[1:], 1 - cdist(bits[1:], bits, "jaccard"), atol=1e-15)
    assert not gram[0].any() and np.linalg.eigvalsh(gram).min() > -1e-12


def test_tanimoto_refuses_rows_whose_squares_vanish():
    with pytest.raises(ValueError, match="all zeros or longer than 1e-60; multiply the features by a constant"):
        SVC(kernel="tanimoto").fit(X * 1e-200, y)


@pytest.mark.parametrize("name", KERNELS)
@pytest.mark.parametrize("stored", STORES)
@pytest.mark.parametrize("strategy", ["batch", "incremental", "hierarchical"])
def test_a_fit_by_name_runs_on_tiles_and_finds_libsvms_optimum(name, stored, strategy):
    K, model = ORACLES[name](X), SVC(kernel=name, gamma=0.2, tol=1e-6, strategy=strategy)
    assert work_of(model, stored(X), y).values > 0 and model.report_.global_optimum
    expected = svm.SVC(kernel="precomputed", tol=1e-7).fit(K, y).decision_function(K)
    np.testing.assert_allclose(model.decision_function(stored(X)), expected, atol=1e-4)


@pytest.mark.parametrize("name", ["laplacian", "cosine", "tanimoto"])
@pytest.mark.parametrize("stored", STORES)
def test_scale_equals_scaling_the_rows(name, stored):
    K, target = ORACLES[name](StandardScaler().fit_transform(X)), np.sin(X[:, 0])
    model = SVR(kernel=name, gamma=0.2, scale="standard", tol=1e-6).fit(stored(X * 40), target)
    expected = svm.SVR(kernel="precomputed", tol=1e-7).fit(K, target).predict(K)
    np.testing.assert_allclose(model.predict(stored(X * 40)), expected, atol=1e-4)


def test_scaled_sparse_rows_under_the_cosine_kernel_stay_inside_the_budget():
    wide = sparse.random_array((2000, 1500), density=0.004, rng=0).tocsr()
    labels = np.arange(2000) % 2
    model = SVC(kernel="cosine", scale="standard", memory="30MB", n_jobs=1, tol=0.1)
    model.fit(wide[:500], labels[:500])  # compiles
    tracemalloc.start()
    model.fit(wide, labels)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert model.report_.converged and peak < 30e6


@pytest.mark.parametrize("name", KERNELS)
def test_models_are_saved_in_our_format_and_refused_in_libsvms(name, tmp_path):
    for model in SVC(kernel=name).fit(X, y), ReducedSVC(kernel=name, n_basis=20).fit(X, y):
        model.save(tmp_path / "model.h5")
        loaded = streamsvm.load(tmp_path / "model.h5")
        np.testing.assert_array_equal(loaded.decision_function(X), model.decision_function(X))
        assert loaded.score(X, y) > 0.7
        with pytest.raises(ValueError, match=f"cannot hold the {type(KERNELS[name]).__name__} kernel; .* ends in .h5"):
            model.save(tmp_path / "model.txt")


def test_a_stored_model_with_all_three_keeps_loading():
    model = streamsvm.load(Path(__file__).parents[1] / "fixtures" / "model-v1-kernels.h5")
    K = sum(oracle(X, model.support_vectors_) for name, oracle in ORACLES.items() if name != "tanimoto")
    np.testing.assert_allclose(model.decision_function(X), K @ model.dual_coef_[0] + model.intercept_, atol=1e-12)


def test_a_grid_search_takes_the_names():
    folds = [(np.arange(300), np.arange(300, 600)), (np.arange(300, 600), np.arange(300))]
    result = grid_search(SVC(gamma=0.2, tol=1e-5), X, y, grid={"kernel": list(KERNELS)}, folds=folds)
    peer = svm.SVC(kernel="precomputed", tol=1e-5)
    scores = {name: cross_val_score(peer, oracle(X), y, cv=folds).mean() for name, oracle in ORACLES.items()}
    assert result.best_score_ == pytest.approx(max(scores.values()))
    assert scores[result.best_params_["kernel"]] == pytest.approx(result.best_score_)


@pytest.mark.parametrize("stored", STORES)
def test_chi_squared_refuses_negative_values_and_scaling(stored):
    negative = X.copy()
    negative[431, 4] = -2
    message = r"chi2 kernel needs values >= 0, but column 4 \(counting from 0\) has -2"
    with pytest.raises(ValueError, match=message):
        SVC(kernel="chi2").fit(stored(negative), y)
    with pytest.raises(ValueError, match=message):
        SVC(kernel="chi2").fit(X, y).predict(stored(negative))
    with pytest.raises(ValueError, match="ChiSquared kernel is not defined on scaled rows; leave out scale"):
        SVC(kernel="chi2", scale="minmax").fit(stored(X), y)
