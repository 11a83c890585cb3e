"""Linear regression, the l1 penalty, probabilities and checkpoints of the primal estimators."""

import warnings

import numpy as np
import pytest
from scipy import sparse
from sklearn import svm
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import log_loss

import streamsvm
from streamsvm import SVC, LinearSVC, LinearSVR, ReducedSVC
from tests.estimators.test_linear import TIGHT_BUDGET, documents
from tests.oracle import blobs, wave

pytestmark = pytest.mark.filterwarnings("error::sklearn.exceptions.ConvergenceWarning")
EXACTLY = {"tol": 1e-8, "max_iter": 10**6, "random_state": 0}


def regression_objective(model, X, y):
    errors = np.maximum(np.abs(y - model.predict(X)) - model.epsilon, 0) ** (1 + model.loss.startswith("squared"))
    return (model.coef_ @ model.coef_ + model.intercept_[0] ** 2) / 2 + model.C * errors.sum()


def l1_objective(model, X, y):
    signs = np.where(y[:, None] == model.classes_[-len(model.coef_) :], 1, -1)
    slack = np.maximum(1 - signs * (X @ model.coef_.T + model.intercept_), 0)
    return np.abs(model.coef_).sum() + np.abs(model.intercept_).sum() + model.C * (slack**2).sum()


@pytest.mark.parametrize("loss", ["epsilon_insensitive", "squared_epsilon_insensitive"])
@pytest.mark.parametrize("epsilon", [0, 0.3])
@pytest.mark.parametrize(("n_rows", "resources"), [(300, {}), (20_000, TIGHT_BUDGET)])
def test_regression_reaches_liblinears_objective(loss, epsilon, n_rows, resources):
    (X, y), options = wave(n_rows), {"loss": loss, "epsilon": epsilon, "C": 30 / n_rows}
    ours, theirs = LinearSVR(**options, **resources).fit(X, y), svm.LinearSVR(**options, **EXACTLY | {"tol": 1e-4})
    assert ours.report_.objective == pytest.approx(regression_objective(ours, X, y))
    assert ours.report_.objective == pytest.approx(regression_objective(theirs.fit(X, y), X, y), rel=1e-4)
    assert (ours.report_.strategy == "incremental") == bool(resources)


@pytest.mark.parametrize(
    ("data", "resources"),
    [(blobs(300, 20, n_classes=3), {}), (documents(400, 3000), {}), (blobs(15_000, 20, spread=4), TIGHT_BUDGET)],
)
def test_the_l1_penalty_reaches_liblinears_objective_with_zeros(data, resources):
    C = 0.5 if data[0].shape[1] > 100 else 5 / len(data[1])
    ours = LinearSVC(penalty="l1", C=C, **resources).fit(*data)
    theirs = svm.LinearSVC(penalty="l1", C=C, **EXACTLY).fit(*data)
    assert ours.report_.objective == pytest.approx(l1_objective(ours, *data))
    assert ours.report_.objective == pytest.approx(l1_objective(theirs, *data), rel=1e-4)
    assert 0 < np.count_nonzero(ours.coef_) < ours.coef_.size


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"C": 300},
        {"fit_intercept": False},
        {"intercept_scaling": 20},
        {"scale": "minmax"},
        {"class_weight": "balanced"},
    ],
    ids=str,
)
def test_the_l1_penalty_has_one_optimum_on_sparse_rows_and_on_dense(options):
    X, y = documents(300, 900)
    weights = np.arange(300) % 4 / 2
    ours, theirs = (LinearSVC(penalty="l1", **options).fit(rows, y, weights) for rows in (X, X.toarray()))
    assert ours.report_.objective == pytest.approx(theirs.report_.objective, rel=2e-4)
    assert ours.report_.objective - ours.report_.duality_gap <= theirs.report_.objective * (1 + 1e-12)


def test_the_l1_penalty_needs_no_newton_step_on_sparse_columns_unless_their_rounds_run_out(monkeypatch):
    X, y = documents(400, 3000)
    whole = LinearSVC(penalty="l1", warm_start=True).fit(X, y)
    assert whole.report_.passes == 1 and whole.n_iter_ > 2
    monkeypatch.setattr("streamsvm.solver.linear.columns._MOST_ROUNDS", whole.n_iter_ - 2)
    finished = LinearSVC(penalty="l1").fit(X, y).report_
    assert finished.passes > 1 and finished.objective == pytest.approx(l1_objective(whole, X, y), rel=2e-4)
    assert whole.fit(X, y).report_.passes == 1


def test_the_l1_penalty_takes_few_passes_on_columns_that_depend_on_each_other():
    random = np.random.default_rng(0)
    X = np.hstack([np.eye(8)[np.minimum(random.geometric(0.5, size=5000) - 1, 7)] for _ in range(14)])
    y = X @ random.normal(size=112) + 3 * random.normal(size=5000) > 0
    model = LinearSVC(penalty="l1", C=100, max_iter=15).fit(X, y)
    assert model.report_.converged


def test_the_l1_penalty_takes_few_passes_on_separable_rows_at_a_large_C():
    random = np.random.default_rng(0)
    X = (random.random((800, 150)) < 0.25).astype(float)
    y = (X - 0.25) @ (random.normal(size=150) / np.arange(1, 151) ** 0.5) > 0
    model = LinearSVC(penalty="l1", C=1e4, max_iter=100).fit(X, y)
    assert model.report_.converged and model.report_.objective == pytest.approx(l1_objective(model, X, y))


def test_separable_sparse_rows_at_a_large_C_take_no_more_newton_steps_than_dense_ones():
    X, y = sparse.random_array((400, 350), density=0.2, rng=0, format="csr"), np.arange(400) % 2
    ours, theirs = (LinearSVC(penalty="l1", C=1e4).fit(rows, y) for rows in (X, X.toarray()))
    assert ours.n_iter_ <= 1.5 * theirs.n_iter_


def test_the_l1_penalty_converges_even_where_the_objective_is_flat_to_rounding():
    for seed in range(20):
        random = np.random.default_rng(seed)
        X, y, weights = random.normal(size=(1000, 1)), random.integers(2, size=1000), 10 ** random.uniform(-4, 4, 1000)
        assert LinearSVC(penalty="l1", C=1e6).fit(X, y, sample_weight=weights).report_.converged


def test_the_l1_penalty_costs_no_more_passes_for_one_feature_with_a_wide_range():
    X, y = blobs(3000, spread=1)
    assert LinearSVC(penalty="l1", max_iter=9).fit(X * [1000, 1, 1, 1, 1] + 5, y).report_.converged


@pytest.mark.parametrize("max_iter", [3, 8])
def test_an_l1_fit_that_stops_early_reports_the_objective_of_the_real_penalty(max_iter):
    X, y = documents(400, 3000)
    with pytest.warns(ConvergenceWarning):
        model = LinearSVC(penalty="l1", C=1e4, max_iter=max_iter).fit(X, y)
    assert model.report_.objective == pytest.approx(l1_objective(model, X, y))


@pytest.mark.parametrize("size", [1e160, 1e306])
@pytest.mark.parametrize("data", [blobs(300), documents(300, 900)], ids=["dense", "sparse"])
def test_the_l1_penalty_refuses_features_that_overflow(size, data):
    X, y = data
    with warnings.catch_warnings(action="ignore"), pytest.raises(ValueError, match="too large"):
        LinearSVC(penalty="l1").fit(X * size, y)


@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize(("model", "kernel"), [(LinearSVC(), "linear"), (ReducedSVC(n_basis=40), "rbf")], ids=repr)
def test_probabilities_are_as_good_as_an_exact_models_and_are_saved(model, kernel, n_classes, tmp_path):
    X, y = blobs(1600, n_classes=n_classes, spread=1.5)
    model.set_params(probability=True).fit(X[:600], y[:600]).save(tmp_path / "model.h5")
    exact = SVC(kernel=kernel, probability=True).fit(X[:600], y[:600])
    ours = streamsvm.load(tmp_path / "model.h5").predict_proba(X[600:])
    assert log_loss(y[600:], ours) < 1.1 * log_loss(y[600:], exact.predict_proba(X[600:]))
    assert ours.sum(axis=1) == pytest.approx(1)


@pytest.mark.parametrize(
    "model", [LinearSVC(), LinearSVC(loss="hinge"), LinearSVC(penalty="l1"), LinearSVR(C=0.01)], ids=repr
)
@pytest.mark.parametrize("resources", [{}, TIGHT_BUDGET], ids=["in memory", "streamed"])
def test_an_interrupted_fit_resumes_to_the_optimum(model, resources, tmp_path, monkeypatch):
    from streamsvm.trainers.primal import RunState

    (X, y), real, calls = blobs(12_000, 20, spread=3), RunState.record, []
    model = type(model)(**model.get_params() | resources)
    expected = model.fit(X, y).report_.objective

    def interrupted(*arguments):
        real(*arguments)
        if calls.append(1) or len(calls) == 2:
            raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(RunState, "record", interrupted)
        model.set_params(checkpoint=tmp_path / "run.h5").fit(X, y)
    assert (tmp_path / "run.h5").exists()
    assert model.fit(X, y).report_.objective == pytest.approx(expected, rel=1e-4)
    with pytest.raises(ValueError, match="from another run"):
        model.set_params(C=7).fit(X, y)


def test_a_time_limit_during_the_folds_still_gives_probabilities():
    X, y = blobs(600)
    with pytest.warns(ConvergenceWarning, match="max_time"):
        model = LinearSVC(probability=True, max_time=1e-9).fit(X, y)
    assert (model.predict_proba(X).argmax(axis=1) == model.predict(X)).mean() > 0.9
