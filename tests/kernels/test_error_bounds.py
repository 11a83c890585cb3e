"""The bounds against sums in extended precision, on rows chosen to break them."""

import numpy as np
import pytest
from scipy import sparse

from streamsvm.compiling.jit import target_has
from streamsvm.kernels import RBF, ChiSquared, Cosine, Function, Laplacian, Linear, Polynomial, Sigmoid, Tanimoto
from streamsvm.kernels.cache import CachedOperator
from streamsvm.kernels.operator import EXTENDED, FLOAT32, FLOAT64
from streamsvm.kernels.prepared import Prepared, Request
from streamsvm.kernels.threads import ThreadGroup
from streamsvm.rows.block import as_block
from streamsvm.rows.scaling import ColumnStatistics
from tests.kernels.cauchy import Cauchy

LONG = np.longdouble
N = 450  # enough for float32 to be tried
EVERY = np.arange(N)


def rbf(X, gamma=0.2):
    return np.exp(-np.array([(gamma * np.square(X - row)).sum(axis=1) for row in X]))


def laplacian(X, gamma=0.2):
    return np.exp(-np.array([(gamma * np.abs(X - row)).sum(axis=1) for row in X]))


def chi2(X, gamma=0.2):
    return np.exp(-np.array([(gamma * (X - row) ** 2 / np.where(X + row, X + row, 1)).sum(axis=1) for row in X]))


def cosine(X):
    lengths = np.sqrt((X * X).sum(axis=1))
    return X @ X.T / np.where(np.outer(lengths, lengths), np.outer(lengths, lengths), 1)


def tanimoto(X):
    dots = X @ X.T
    unions = dots.diagonal()[:, None] + dots.diagonal() - dots
    return dots / np.where(unions, unions, 1)


KERNELS = {
    "tanimoto": (Tanimoto(), tanimoto),
    "laplacian": (Laplacian(0.2), laplacian),
    "chi2": (ChiSquared(0.2), chi2),
    "cosine": (Cosine(), cosine),
    "a user's": (Cauchy(0.2), lambda X: 1 / (1 + np.array([(0.2 * np.square(X - row)).sum(axis=1) for row in X]))),
    "laplacian product": (Laplacian(0.2) * Linear() * Cosine(), lambda X: laplacian(X) * (X @ X.T) * cosine(X)),
    "rbf": (RBF(0.2), rbf),
    "linear": (Linear(), lambda X: X @ X.T),
    "poly": (Polynomial(0.2, degree=2, coef0=1.0), lambda X: (LONG(0.2) * (X @ X.T) + 1) ** 2),
    "sigmoid": (Sigmoid(0.2, coef0=-0.5), lambda X: np.tanh(LONG(0.2) * X @ X.T - 0.5)),
    "sum": (0.5 * RBF(0.2) + 2 * Linear(), lambda X: rbf(X) / 2 + 2 * X @ X.T),
    "product": (RBF(0.2) * Linear(), lambda X: rbf(X) * (X @ X.T)),
    "nested": (
        (RBF(0.1) + Sigmoid(0.2)) * Function(lambda a, b: np.full((a.shape[0], b.shape[0]), 3.0)),
        lambda X: 3 * (rbf(X, 0.1) + np.tanh(LONG(0.2) * X @ X.T)),
    ),
}


def hard_rows(kind, width=5):
    random = np.random.default_rng(0)
    X = random.normal(size=(N, width)) * (random.random((N, width)) < (0.7 if width < 10 else 0.1))
    if kind == "outlier":
        X[7, 4] = 999_999
    elif kind == "sentinels":
        X[7:30, 4] = 999_999_999
    elif kind == "largest float32":
        X[7:30, 4] = 3.4e38
    elif kind == "amounts":
        X[:, 4] = (random.random(N) < 0.2) * (random.choice([40, 2500, 3e6], N) + random.normal(size=N))
    elif kind == "times":
        X[:, 4] = 1.7e15 + 1e9 * random.integers(5, size=N) + random.integers(3, size=N)
    return X


def rows_for(name, kind, width=5):
    return np.abs(hard_rows(kind, width)) if name == "chi2" else hard_rows(kind, width)


def errors_of(sums, truth, weights):
    return np.abs(sums.values - truth.T @ weights).reshape(len(truth), -1).max(axis=1)


HARD = ["plain", "outlier", "sentinels", "largest float32", "amounts", "times"]


@pytest.mark.parametrize("name", KERNELS)
@pytest.mark.parametrize("kind", HARD)
def test_every_way_of_summing_stays_within_its_bound(name, kind):
    assert_sums_are_within_their_bounds(name, rows_for(name, kind))


@pytest.mark.parametrize("name", ["laplacian", "chi2", "cosine", "tanimoto"])
@pytest.mark.parametrize("kind", HARD)
def test_sums_over_sparse_tiles_stay_within_their_bounds(name, kind):
    assert_sums_are_within_their_bounds(name, rows_for(name, kind, 12))


@pytest.mark.parametrize("name", ["laplacian", "chi2"])
@pytest.mark.parametrize("width", [5, 12])
def test_the_bound_covers_an_offset_that_float32_rounds(name, width):
    X = rows_for(name, "plain", width)
    X[::3, 0] += 3000
    assert KERNELS[name][0].prepare(X, FLOAT32).likely_error < 0.03
    assert_sums_are_within_their_bounds(name, X)


@pytest.mark.parametrize("unit", [1.0, 1 / 255])
@pytest.mark.parametrize("spoiled", [False, True], ids=["whole", "one fraction"])
def test_sums_over_integer_tiles_stay_within_their_bounds(unit, spoiled):
    X = np.random.default_rng(0).integers(256, size=(200, 301)) * unit
    X[150, 7] += 0.4 * unit * spoiled
    gamma, weights, every = 3e-7 / unit**2, np.random.default_rng(1).normal(size=200), np.arange(200)
    operator = RBF(gamma).prepare(X, FLOAT32)
    assert (operator.integers is not None) == (target_has("avx2") and not spoiled)
    sums = operator.matvec(every, weights, operator.all(), ThreadGroup())
    assert (errors_of(sums, rbf(X.astype(LONG), gamma), weights) <= sums.error).all() and sums.error.max() < 0.01


def assert_sums_are_within_their_bounds(name, X):
    kernel, formula = KERNELS[name]
    truth, weights = formula(X.astype(LONG)), np.random.default_rng(1).normal(size=N)
    prepared = Prepared(kernel, X)
    for uncached in {prepared.operator_for(1.0), prepared.operator(FLOAT64)}:
        cached = CachedOperator(uncached, 1e7, N)
        cached.restrict_to(EVERY)
        for operator in (uncached, cached):
            sums = operator.matvec(EVERY, weights, operator.all(), ThreadGroup())
            assert (errors_of(sums, truth, weights) <= sums.error).all()
    several = np.column_stack([weights, weights**3 * (weights > 0)])
    (sums,) = prepared.sums(X, [Request(EVERY, sparse.csr_array(several), EVERY)], FLOAT32, 1e-4, ThreadGroup())
    assert (errors_of(sums, truth, several) <= sums.error).all()


@pytest.mark.parametrize("name", KERNELS)
@pytest.mark.parametrize("kind", HARD)
@pytest.mark.parametrize("stored", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("dtype", [FLOAT64, EXTENDED])
def test_the_plain_formula_stays_within_its_bound(name, kind, stored, dtype):
    (kernel, formula), X = KERNELS[name], rows_for(name, kind, 30)[:60]
    gram, error = kernel.plain(as_block(stored(X[5:10])), as_block(stored(X)), dtype)
    truth = formula(X.astype(LONG))[5:10]
    assert (np.abs(gram - truth) <= error + 2 * np.finfo(dtype).eps * np.abs(truth) + 1e-200).all()


@pytest.mark.parametrize("name", ["rbf", "linear", "poly", "sigmoid", "laplacian", "cosine", "tanimoto", "a user's"])
@pytest.mark.parametrize("method", ["minmax", "standard"])
def test_the_plain_formula_scales_sparse_rows_of_any_width(name, method):
    (kernel, formula), X = KERNELS[name], hard_rows("plain", 30)[:60]
    X[:, 0] += 50
    scaling = ColumnStatistics.of(X).scaling(method)
    wider = sparse.csr_array(np.hstack([X[:3], np.ones((3, 2))]))  # scaling drops the features that it never saw
    gram, _ = kernel.fitted(None, scaling).plain(as_block(wider), as_block(sparse.csr_array(X)))
    np.testing.assert_allclose(gram, formula(scaling.applied(X))[:3].astype(float), rtol=1e-9, atol=1e-11)


@pytest.mark.parametrize("kind", HARD)
@pytest.mark.parametrize("width", [5, 30])  # dense and sparse tiles
def test_gaussian_values_are_exact_however_far_out_both_rows_are(kind, width):
    X, gammas = hard_rows(kind, width), np.linspace(0, 0.4, width)
    np.testing.assert_allclose(RBF(gammas)(X, X), rbf(X.astype(LONG), gammas).astype(float), rtol=0, atol=1e-12)


@pytest.mark.parametrize("kind", ["outlier", "sentinels", "largest float32", "amounts"])
def test_outliers_leave_the_other_rows_in_float32_with_their_own_bounds(kind):
    def bounds(X):
        operator = Prepared(RBF(0.2), X).operator_for(100.0)
        assert operator.dtype == FLOAT32
        return operator.matvec(EVERY, np.ones(N), operator.all(), ThreadGroup()).error

    spoiled = hard_rows(kind)
    clean = np.where(np.abs(spoiled) > 10, 0, spoiled)
    assert (bounds(spoiled) < 2 * bounds(clean))[(clean == spoiled).all(axis=1)].all()


@pytest.mark.parametrize("name", ["linear", "poly", "sigmoid", "product"])
def test_a_sentinel_loosens_no_other_rows_bound_under_a_dot_product(name):
    X, kernel = hard_rows("sentinels"), KERNELS[name][0]
    operator = kernel.prepare(X)
    weights = 1 / np.maximum(kernel(X, X).diagonal(), 1)  # as small as training makes them
    assert operator.matvec(EVERY, weights, operator.all(), ThreadGroup()).error[30:].max() < 1e-9


@pytest.mark.parametrize("density", [0.2, 0.45])  # sparse and dense tiles
def test_the_bound_holds_on_long_rows_of_zeros_and_ones(density):
    """Equal terms all round the same way, so their errors add up rather than cancel."""
    X = (np.random.default_rng(0).random((N, 4000)) < density) * 1.0
    counts = X.sum(axis=1)
    distances = counts[:, None] + counts - 2 * X @ X.T  # whole numbers, and so exact
    for gamma in np.linspace(1, 2, 7) / 4000:
        operator = RBF(gamma).prepare(X, FLOAT32)
        sums = operator.matvec(EVERY[:50], np.ones(50), operator.all(), ThreadGroup())
        assert (np.abs(sums.values - np.exp(-gamma * distances[:50]).sum(axis=0)) <= sums.error).all()


@pytest.mark.parametrize("width", [5, 300])
@pytest.mark.parametrize("unit", [1, 1001, 0.1, 1e-25, 1e25])
def test_tanimoto_sums_of_counts_in_any_unit_stay_within_their_bounds(width, unit):
    assert_sums_are_within_their_bounds("tanimoto", np.rint(3 * np.abs(hard_rows("plain", width))) * unit)


@pytest.mark.parametrize("density", [0.1, 0.9])  # sparse and dense tiles
def test_each_tanimoto_value_is_within_its_bound_which_is_one_rounding_for_bits(density):
    bits = (np.random.default_rng(0).random((60, 2048)) < density) * 1.0
    for unit in (0.3, 1):
        operator = Tanimoto().prepare(bits * unit, FLOAT32)
        gram, error = operator.bounded_gram(EVERY[:60], operator.all(), ThreadGroup())
        assert (np.abs(gram - tanimoto(bits)) <= error).all()
    assert error == 2.0**-24


@pytest.mark.parametrize("coefficient", [1e-12, 1e-42])
def test_a_tiny_coefficient_does_not_excuse_float32_where_its_bound_fails(coefficient):
    X = hard_rows("plain") * 1e12
    weights, truth = np.full(N, coefficient), KERNELS["poly"][1](X.astype(LONG))
    (sums,) = Prepared(KERNELS["poly"][0], X).sums(X, [Request(EVERY, weights, EVERY)], FLOAT32, 0.0, ThreadGroup())
    assert np.isfinite(sums.error).all() and (errors_of(sums, truth, weights) <= sums.error).all()


@pytest.mark.parametrize("dtype", [FLOAT32, FLOAT64])
@pytest.mark.parametrize("kernel", [RBF(0.5), Sigmoid(1.0)])
def test_one_value_is_within_its_bound_over_the_whole_range(dtype, kernel):
    """The vector is at the origin, or 1, so that little but the tiles' own exp or tanh rounds."""
    X, vector = np.linspace(-9, 9, 200_001)[:, None], np.full((1, 1), float(kernel.name == "sigmoid"))
    operator = kernel.prepare(vector, dtype)
    truth = np.exp(-(X.astype(LONG) ** 2) / 2) if kernel.name == "rbf" else np.tanh(X.astype(LONG))
    rows = operator.prepare_like(X).all()
    error = np.abs(operator.gram(EVERY[:1], rows, ThreadGroup())[0] - truth[:, 0])
    assert (error <= operator.rounding(EVERY[:1], np.ones(1), rows, np.abs(truth[:, 0]).astype(float), 0.0)).all()
