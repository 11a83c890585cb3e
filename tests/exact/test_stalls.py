"""Problems on which SMO stalls, and fits that stop early."""

import numpy as np
import pytest
from sklearn.exceptions import ConvergenceWarning

from streamsvm import SVC, SVR, LinearSVC, LinearSVR, NuSVC, NuSVR
from streamsvm.kernels.threads import Stopped, ThreadGroup
from streamsvm.solver.dual import Dual
from streamsvm.solver.factoring import damped_cholesky
from streamsvm.solver.linear.design import Design
from streamsvm.solver.second_order import stalls
from streamsvm.solver.second_order.interior import interior_point
from streamsvm.solver.second_order.systems import FeatureSystem
from tests.oracle import svc_certificate

pytestmark = pytest.mark.filterwarnings("ignore::streamsvm.ScalingWarning")


def unscaled(n_rows, n_features=6):
    random = np.random.default_rng(0)
    X = random.normal(size=(n_rows, n_features))
    return X * np.geomspace(1, 300, n_features), X[:, :3].sum(axis=1) + 1.5 * random.normal(size=n_rows)


@pytest.mark.parametrize(
    ("n_rows", "options"),
    [
        (600, {"kernel": "linear", "C": 100}),
        (4000, {"kernel": "linear", "C": 100}),
        (20_000, {"kernel": "linear", "C": 1, "memory": "14MB", "n_jobs": 1}),
        (1500, {"kernel": "poly", "degree": 2, "coef0": 1, "gamma": 1e-3, "C": 100}),
    ],
)
def test_unscaled_noisy_rows_reach_the_certificate_in_few_steps(n_rows, options):
    X, score = unscaled(n_rows)
    model = SVC(**options).fit(X, score > 0)
    assert model.report_.converged and model.report_.iterations < 100 * n_rows + 100_000
    assert model.verify(X, score > 0).converged
    if n_rows < 5000:
        assert svc_certificate(model, X, score > 0)[1] <= model.tol


@pytest.mark.parametrize("model", [SVR(C=100), NuSVR(C=100), NuSVC(nu=0.7)], ids=repr)
def test_the_other_problems_do_not_stall_either(model):
    X, score = unscaled(1500)
    y = score > 0 if isinstance(model, NuSVC) else score
    report = model.set_params(kernel="linear").fit(X, y).report_
    assert report.converged and report.iterations < 300_000 and model.verify(X, y).converged


@pytest.mark.parametrize("kind", [SVC, SVR])
def test_a_hopeless_descent_gives_way_to_a_step_on_the_gram_matrix_whatever_it_costs(kind, monkeypatch):
    random = np.random.default_rng(0)
    X, y = random.normal(size=(3200, 4)), random.integers(2, size=3200)
    for name, value in {"_MULTIPLICATIONS_A_STEP": 1, "_HOPELESS_COST": 1e9, "_MANY_ROWS": 100}.items():
        monkeypatch.setattr(stalls, name, value)
    model = kind(C=1e4, gamma=0.7, max_iter=400_000)
    with pytest.warns(ConvergenceWarning):
        model.fit(X, y)
    monkeypatch.setattr(stalls, "_HOPELESS_STEPS", 100_000)
    assert model.fit(X, y).report_.converged and model.verify(X, y).converged


@pytest.mark.parametrize("rank", [40, 1700])
def test_a_large_matrix_is_factored_in_panels_that_can_be_stopped(rank):
    rows, threads = np.random.default_rng(0).normal(size=(1600, rank)), ThreadGroup(2)
    factor = damped_cholesky(gram := rows @ rows.T, 0.0, threads)
    np.testing.assert_allclose(factor @ factor.T, gram, atol=1e-9 * rank)
    assert not np.triu(factor, 1).any()
    threads.stop.set()
    with pytest.raises(Stopped):
        damped_cholesky(gram, 0.0, threads)


def test_the_hinge_loss_of_a_linear_model_does_not_stall():
    X, score = unscaled(3000)
    assert LinearSVC(loss="hinge", C=100, max_iter=200).fit(X, score > 0).report_.converged


@pytest.mark.parametrize(
    "model",
    [SVC(kernel="linear", C=100, max_iter=200), LinearSVC(loss="hinge", C=100, max_iter=1)],
    ids=repr,
)
def test_a_classifier_that_stops_early_is_no_worse_than_a_constant(model):
    X, score = unscaled(2000)
    signs = np.where(score > 1, 1, -1)
    with pytest.warns(ConvergenceWarning, match="shrunk toward a constant"):
        model.fit(X, signs)
    assert np.maximum(1 - signs * model.decision_function(X), 0).sum() <= 2 * (signs > 0).sum() + 1e-3


@pytest.mark.parametrize(
    "model", [SVR(kernel="linear", C=100, epsilon=0, max_iter=200), LinearSVR(max_iter=1)], ids=repr
)
def test_a_regression_that_stops_early_is_no_worse_than_a_constant(model):
    X, y = unscaled(2000)
    with pytest.warns(ConvergenceWarning, match="shrunk toward a constant"):
        model.fit(X, y)
    assert np.abs(model.predict(X) - y).sum() <= np.abs(np.median(y) - y).sum() + 1e-3


def test_an_interior_point_step_leaves_one_of_a_rows_two_variables_at_zero():
    """With ε = 0 both could be near C / 2, and their sum would then keep few digits."""
    X, y = unscaled(200)
    bound, zero = np.full(200, 12.0), np.zeros(200)
    dual = Dual(np.column_stack([y, y]), np.column_stack([zero, -bound]), np.column_stack([bound, zero]))
    system = FeatureSystem(Design.centred(X))
    beta, _ = interior_point(system, dual, np.zeros((200, 2)), dual.target, 1e-3, ThreadGroup())
    assert np.count_nonzero(beta, axis=1).max() == 1 and abs(beta.sum()) <= 1e-13 * np.abs(beta).sum()
