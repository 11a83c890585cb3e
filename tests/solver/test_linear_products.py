"""The compiled products and linear solves of the linear models, against the matrices written out."""

import numpy as np
import pytest
from scipy import sparse

from streamsvm.kernels.threads import ThreadGroup
from streamsvm.solver.linear import conjugate
from streamsvm.solver.linear.design import Design
from streamsvm.solver.linear.lasso import model_minimum


@pytest.fixture(params=[np.asarray, sparse.csr_array], ids=["dense", "sparse"])
def case(request):
    random = np.random.default_rng(0)
    values, offset = random.normal(size=(60, 40)) * (random.random((60, 40)) < 0.1), random.normal(size=41)
    index, amounts = np.flatnonzero(random.random(60) < 0.6), random.random(60) + 0.1
    return Design(request.param(values), offset), np.pad(values, ((0, 0), (0, 1))) + offset, index, amounts


def test_sums_over_rows(case):
    design, Z, index, amounts = case
    scatter = Z[index].T * amounts[index] @ Z[index]
    assert design.weighted_sum(amounts) == pytest.approx(amounts @ Z)
    assert design.weighted_sum(amounts[index], index) == pytest.approx(amounts[index] @ Z[index])
    assert design.scatter(index, amounts) == pytest.approx(scatter)
    assert design.scatter_diagonal(index, amounts) == pytest.approx(scatter.diagonal())
    assert design.norms == pytest.approx((Z**2).sum(axis=1))


@pytest.mark.parametrize("is_dual", [False, True])
@pytest.mark.parametrize("values_per_call", [1, 1e9])
def test_conjugate_gradients_solve_the_system(case, is_dual, values_per_call, monkeypatch):
    monkeypatch.setattr(conjugate, "_VALUES_PER_CALL", values_per_call)
    design, Z, index, amounts = case
    Z, amounts = Z[index], amounts[index]
    matrix = Z @ Z.T + np.diag(amounts) if is_dual else np.eye(41) + Z.T * amounts @ Z
    target, system = np.sin(np.arange(len(matrix))), conjugate.ImplicitHessian.of(design, index, amounts, is_dual)
    found = system.solve(ThreadGroup(1), target, matrix.diagonal(), 1e-10, 80)
    assert found == pytest.approx(np.linalg.solve(matrix, target), abs=1e-7)


@pytest.mark.parametrize("seed", range(5))
def test_a_nearly_singular_model_is_minimised_exactly_over_the_weights_that_stay(seed):
    random = np.random.default_rng(seed)
    rows, start = 30 * random.normal(size=(25, 60)), random.normal(size=60)
    hessian, gradient = rows.T @ rows + 1e-4 * np.eye(60), random.normal(size=25) @ rows
    point = model_minimum(hessian, gradient, start)
    slope = gradient + hessian @ (point - start)
    assert slope[point != 0] == pytest.approx(-np.sign(point[point != 0]), abs=1e-6)
    assert np.count_nonzero(point) <= 25
    assert (gradient + slope) @ (point - start) / 2 + np.abs(point).sum() < np.abs(start).sum()
