import numpy as np
import pytest
from scipy.optimize import minimize
from sklearn.exceptions import ConvergenceWarning

from streamsvm import SVC, NuSVC, load
from tests.oracle import blobs, gram


def joint(**parameters):
    return SVC(multi_class="weston_watkins", **parameters)


def general_solver_objective(K, y, bound, n_classes):
    rows, others = np.nonzero(y[:, None] != np.arange(n_classes))
    directions = np.eye(n_classes)[y[rows]] - np.eye(n_classes)[others]
    Q = K[np.ix_(rows, rows)] * (directions @ directions.T)
    sums = directions.T[1:]
    return minimize(
        lambda alpha: (0.5 * alpha @ Q @ alpha - 2 * alpha.sum(), Q @ alpha - 2),
        np.zeros(len(rows)),
        jac=True,
        method="SLSQP",
        bounds=[(0, bound[row]) for row in rows],
        constraints={"type": "eq", "fun": lambda alpha: sums @ alpha, "jac": lambda alpha: sums},
        options={"ftol": 1e-12, "maxiter": 1000},
    ).fun


@pytest.mark.parametrize(
    ("kernel", "C", "n_classes"),
    [("rbf", 1, 3), ("rbf", 30, 4), ("rbf", 1e-3, 3), ("linear", 1, 4), ("poly", 0.5, 3)],
)
def test_weighted_objective_is_a_general_solvers(kernel, C, n_classes):
    X, y = blobs(36, 3, n_classes)
    weight = np.random.default_rng(0).integers(0, 4, len(y))
    model = joint(kernel=kernel, C=C, gamma=0.3, tol=1e-6, class_weight={1: 2}).fit(X, y, weight)
    assert model.shape_fit_ == X.shape
    expected = general_solver_objective(gram(X, X, kernel, 0.3), y, C * weight * np.where(y == 1, 2, 1), n_classes)
    assert model.report_.converged
    assert model.report_.objective == pytest.approx(expected, rel=1e-6)


def test_reported_duality_gap_is_the_primal_objective_less_the_dual():
    X, y = blobs(400, n_classes=5)
    model = joint(C=3, gamma=0.2).fit(X + 100, y)
    values, coefficients, vectors = model.decision_function(X + 100), model.dual_coef_, X[model.support_]
    losses = np.maximum(2 - values[np.arange(400), y, None] + values, 0).sum() - 2 * 400
    primal = 0.5 * np.trace(coefficients @ gram(vectors, vectors, gamma=0.2) @ coefficients.T) + 3 * losses
    assert coefficients.sum(axis=1) == pytest.approx(0, abs=1e-8)
    assert primal + model.report_.objective == pytest.approx(model.report_.duality_gap, abs=1e-6)
    assert model.report_.duality_gap < 1e-3 * primal


def test_class_without_weight_is_never_predicted():
    X, y = blobs(90, n_classes=3)
    assert set(joint(class_weight={1: 0}).fit(X, y).predict(X)) == {0, 2}


def test_model_survives_a_file_and_refuses_verify(tmp_path):
    X, y = blobs(90, n_classes=3)
    model = joint().fit(X, y)
    model.save(tmp_path / "model.h5")
    assert np.array_equal(load(tmp_path / "model.h5").decision_function(X), model.decision_function(X))
    with pytest.raises(ValueError, match="weston_watkins"):
        model.verify(X, y)


@pytest.mark.parametrize("limit", [{"max_iter": 10}, {"max_time": 1e-6}], ids=str)
def test_unfinished_solve_says_so(limit):
    with pytest.warns(ConvergenceWarning, match="stopped at"):
        assert not joint(**limit).fit(*blobs(200, n_classes=3)).report_.converged


@pytest.mark.parametrize(
    "option",
    [
        {"strategy": "incremental"},
        {"finish": "none"},
        {"client": "unused"},
        {"checkpoint": "unused.h5"},
        {"probability": True},
        {"subsample": 10},
        {"memory": "30MB"},
    ],
    ids=str,
)
def test_options_that_cannot_work_are_refused_by_name(option):
    with pytest.raises(ValueError, match="weston_watkins") as refusal:
        joint(**option).fit(*blobs(3000, n_classes=3))
    assert next(iter(option)) in str(refusal.value)


def test_nu_and_multilabel_are_refused_by_name():
    X, y = blobs(30, n_classes=3)
    with pytest.raises(ValueError, match="no ν form"):
        NuSVC(multi_class="weston_watkins").fit(X, y)
    with pytest.raises(ValueError, match="multi-label"):
        joint().fit(X, X > 0)
