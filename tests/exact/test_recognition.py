"""A warm start finds its rows by their content."""

import numpy as np
import pytest

from streamsvm import SVC, SVR, NuSVC
from tests.oracle import blobs, wave
from tests.work import work_of

N = 4000


def deleted(X, y):
    return X[:N][np.arange(N) % 100 > 0], y[:N][np.arange(N) % 100 > 0]


def corrected(X, y):
    X, y = X[:N].copy(), y[:N].copy()
    X[::200] += 0.5
    y[1::200] = y[2::200]
    return X, y


def slid(X, y):
    return X[40 : N + 40], y[40 : N + 40]


def reversed_order(X, y):
    return X[:N][::-1], y[:N][::-1]


@pytest.mark.parametrize("change", [deleted, corrected, slid, reversed_order])
@pytest.mark.parametrize("resources", [{}, {"memory": "10MB", "n_jobs": 1}], ids=["in memory", "streamed"])
def test_a_small_change_costs_little_and_reaches_the_new_optimum(change, resources):
    X, y = blobs(N + 40, spread=1.6)
    warm, cold = SVC(gamma=0.1, warm_start=True, **resources).fit(X[:N], y[:N]), SVC(gamma=0.1, **resources)
    assert work_of(warm, *change(X, y)).values < 0.7 * work_of(cold, *change(X, y)).values
    assert warm.verify(*change(X, y)).converged
    assert warm.report_.objective == pytest.approx(cold.report_.objective, rel=1e-5)


@pytest.mark.parametrize(
    ("model", "data"),
    [(SVC(), blobs(600, n_classes=3)), (NuSVC(), blobs(600)), (SVR(), wave(600)), (SVC(gamma=0.3), blobs(600))],
)
def test_repeated_rows_that_move_and_go_leave_a_feasible_start(model, data):
    random = np.random.default_rng(0)
    model.set_params(warm_start=True, tol=1e-5)
    for rows in (random.integers(600, size=900), random.integers(600, size=1200), np.arange(600)):
        X, y = data[0][rows], data[1][rows]
        assert model.fit(X, y).verify(X, y).converged
