"""The cache of kernel values."""

import numpy as np
import pytest

from streamsvm import SVC
from streamsvm.kernels import RBF, Function
from streamsvm.kernels.cache import CachedOperator
from streamsvm.kernels.cpu.simd import padded
from streamsvm.kernels.operator import FLOAT32, FLOAT64, Subset
from streamsvm.kernels.threads import ThreadGroup
from tests.oracle import blobs, gram, svc_certificate

X = blobs(90, 4)[0]
K, EVERYTHING = gram(X, X, gamma=0.3), np.arange(90)
WEIGHTS = np.random.default_rng(0).normal(size=90)


class Counted:
    """A kernel function that counts the values that it is asked for."""

    def __init__(self):
        self.made = 0

    def __call__(self, A, B):
        self.made += len(A) * len(B)
        return gram(A, B, gamma=0.3)


def cache_of(n_lines, scope=EVERYTHING, kernel=None, dtype=FLOAT64):
    counted = Counted()
    operator = (kernel or Function(counted)).prepare(X, dtype)
    cache = CachedOperator(operator, n_lines * padded(90, dtype) * dtype.itemsize, 90)
    cache.restrict_to(scope)
    cache.counted = counted
    return cache


def values_made(cache, vectors, rows=EVERYTHING):
    """By one sum over these vectors, after checking the sum and the count that the cache reports."""
    counted, vectors = cache.counted, np.array(vectors)
    before, sums = counted.made, cache.matvec(vectors, WEIGHTS[vectors], Subset(cache, rows), ThreadGroup())
    np.testing.assert_allclose(sums.values, WEIGHTS[vectors] @ K[np.ix_(vectors, rows)], atol=1e-13)
    assert sums.evaluations == counted.made - before
    return sums.evaluations


@pytest.mark.parametrize("count", range(1, 10))
def test_any_number_of_vectors_is_made_once_and_then_reused(count):
    cache, vectors = cache_of(20), 80 - 7 * np.arange(count)
    assert values_made(cache, vectors, EVERYTHING[:10]) == count * 90
    assert values_made(cache, vectors) == values_made(cache, vectors[::-1], EVERYTHING[::-4].copy()) == 0
    assert values_made(cache, [1, *vectors]) == 90


def test_a_gram_matrix_makes_only_the_lines_that_are_not_kept():
    cache, vectors, rows = cache_of(20), np.array([5, 60, 7, 33]), np.array([88, 2, 60, 41, 5])
    values_made(cache, [7, 5])
    np.testing.assert_allclose(cache.gram(vectors, Subset(cache, rows), ThreadGroup()), K[np.ix_(vectors, rows)])
    assert cache.counted.made == 2 * 90 + 2 * 5


def test_when_room_runs_out_the_first_lines_stay_and_the_rest_are_made_each_time():
    cache, rows = cache_of(6), EVERYTHING[:30]
    assert values_made(cache, range(10), rows) == 6 * 90 + 4 * 30
    assert values_made(cache, range(10), rows) == 4 * 30
    assert values_made(cache, range(50, 55), rows) == 5 * 30
    assert values_made(cache, range(6), rows) == 0


def test_room_for_less_than_a_line_keeps_nothing():
    cache = cache_of(0.5)
    assert values_made(cache, [3, 4]) == values_made(cache, [3, 4]) == 2 * 90


def test_a_new_scope_forgets_the_old_lines_and_a_narrow_one_has_room_for_more():
    cache, scope = cache_of(4), np.array([70, 3, 41, 12, 89, 55, 20, 8])
    values_made(cache, scope[:4])
    cache.restrict_to(scope)
    assert values_made(cache, scope, scope) == 8 * 8
    assert values_made(cache, scope, scope[::-2].copy()) == 0
    cache.restrict_to(EVERYTHING)
    assert values_made(cache, scope[:3]) == 3 * 90


def test_the_cache_takes_no_more_memory_than_it_is_given_or_than_the_whole_matrix():
    line = padded(90, FLOAT64) * 8
    assert cache_of(6).memory.nbytes == 6 * line and cache_of(10_000).memory.nbytes == 90 * line


@pytest.mark.parametrize("n_lines", [20, 90])
def test_sums_of_kept_float32_values_are_within_their_error_bound(n_lines):
    cache = cache_of(n_lines, kernel=RBF(0.3), dtype=FLOAT32)
    sums = cache.matvec(EVERYTHING, WEIGHTS, cache.all(), ThreadGroup(2))
    error = np.abs(sums.values - WEIGHTS @ K)
    assert error.max() > 1e-9 and (error <= sums.error).all() and sums.error.max() < 1e-3


def test_training_with_a_costly_kernel_asks_for_fewer_values_with_a_cache(unbatched):
    (rows, y), made = blobs(1600, 4, spread=2.0), []
    for cache_size in (200, 1e-6):
        model = SVC(kernel=Counted(), C=10, cache_size=cache_size, n_jobs=1).fit(rows, y)
        made.append(model.kernel.made)
        assert svc_certificate(model.set_params(kernel="rbf", gamma=0.3), rows, y)[1] <= 1e-3
    assert made[0] < 0.6 * made[1]
