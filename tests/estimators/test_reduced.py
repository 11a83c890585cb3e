import signal
import warnings

import numpy as np
import pytest
from scipy import optimize, sparse
from sklearn import svm
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

import streamsvm
from streamsvm import ReducedSVC, ReducedSVR
from streamsvm.execution.session import reporting
from streamsvm.trainers.reduced import objective
from tests.oracle import blobs, gram, wave

pytestmark = pytest.mark.filterwarnings("error::sklearn.exceptions.ConvergenceWarning")


def chequers(n_rows, seed=0):
    X = np.random.default_rng(seed).uniform(0, 4, size=(n_rows, 2))
    return X, np.floor(X).sum(axis=1).astype(int) % 2


def optimum(model, X, signs, weight=1.0):
    """The objective and decision values that a general optimiser finds on the model's basis."""
    basis, parameters = model.basis_vectors_, model.get_params()
    values, vectors = np.linalg.eigh(gram(basis, basis, **parameters))
    kept = np.abs(values) > 1e-9
    whitened = gram(X, basis, **parameters) @ vectors[:, kept] / np.sqrt(np.abs(values[kept]))
    Z = np.column_stack([whitened, np.ones(len(signs))])

    def objective(w):
        slack = np.maximum(1 - signs * (Z @ w), 0)
        return w @ w / 2 + model.C * np.sum(weight * slack**2), w - 2 * model.C * (weight * slack * signs) @ Z

    found = optimize.minimize(objective, np.zeros(Z.shape[1]), jac=True, method="BFGS")
    return found.fun, Z @ found.x


@pytest.mark.parametrize("basis", ["greedy", "random"])
@pytest.mark.parametrize("kernel", ["rbf", "poly", "linear", "sigmoid"])
def test_the_coefficients_are_optimal_on_the_basis(basis, kernel):
    X, y = blobs()
    weight = np.random.default_rng(0).integers(3, size=len(y))
    model = ReducedSVC(n_basis=20, basis=basis, kernel=kernel, gamma=0.3, C=2, tol=1e-8).fit(X, y, weight)
    best, decisions = optimum(model, X, 2 * y - 1, weight)
    assert model.report_.objective == pytest.approx(best, rel=1e-4)
    np.testing.assert_allclose(model.decision_function(X), decisions, atol=2e-3)
    assert len(model.basis_vectors_) == 20 and set(map(tuple, model.basis_vectors_)) <= set(map(tuple, X[weight > 0]))


def test_classes_share_one_basis_and_sparse_rows_stay_sparse():
    X, y = blobs(n_classes=3)
    model = ReducedSVC(n_basis=15, gamma=0.2, tol=1e-8).fit(sparse.csr_array(X), y)
    assert sparse.issparse(model.basis_vectors_) and model.dual_coef_.shape == (3, 15)
    expected = np.column_stack([optimum(model, X, np.where(y == label, 1, -1))[1] for label in range(3)])
    np.testing.assert_allclose(model.decision_function(X), expected, atol=1e-3)


def test_the_report_says_that_it_is_an_approximation():
    report = ReducedSVC(n_basis=10).fit(*blobs()).report_
    assert report.approximation == "a greedy basis of 10 vectors" and report.converged and not report.global_optimum


def test_a_greedy_basis_beats_a_random_one_and_nears_the_exact_model():
    train, test, options = chequers(3000), chequers(3000, seed=1), {"C": 10, "gamma": 3}
    greedy, random = (ReducedSVC(n_basis=20, basis=basis, **options).fit(*train) for basis in ("greedy", "random"))
    assert greedy.report_.objective < 0.8 * random.report_.objective and greedy.score(*test) > random.score(*test)
    exact = svm.SVC(**options).fit(*train).score(*test)
    assert ReducedSVC(n_basis=100, **options).fit(*train).score(*test) > exact - 0.005


def test_streaming_a_file_gives_the_model_of_memory(tmp_path):
    X, y = blobs(30_000, n_features=10)
    with streamsvm.DatasetWriter(tmp_path / "data.h5") as writer:
        writer.write(X, y)
    streamed = ReducedSVC(n_basis=12, memory="14MB", n_jobs=2).fit(streamsvm.open_dataset(tmp_path / "data.h5"))
    assert streamed.report_.strategy == "incremental"
    np.testing.assert_allclose(streamed.dual_coef_, ReducedSVC(n_basis=12).fit(X, y).dual_coef_, rtol=1e-6)


def test_work_grows_linearly_with_the_rows():
    few, many = (ReducedSVC(n_basis=30, gamma=3).fit(*chequers(n)).report_.kernel_evaluations for n in (1000, 10_000))
    assert many < 13 * few


def test_a_rare_class_at_the_end_is_in_a_random_basis():
    X, y = np.random.default_rng(0).normal(size=(5000, 2)), np.arange(5000) >= 4995
    X[y] += 8
    assert ReducedSVC(n_basis=10, basis="random").fit(X, y).predict(X[y]).all()


def test_duplicate_rows_and_a_basis_larger_than_the_data_work():
    X, y = np.repeat([[0.0], [1.0]], 6, axis=0), np.repeat(["a", "b"], 6)
    model = ReducedSVC(n_basis=100).fit(X, y)
    assert len(model.basis_vectors_) == 12 and model.score(X, y) == 1


def test_a_warm_start_keeps_the_basis_and_needs_fewer_passes():
    X, y = blobs()
    model = ReducedSVC(n_basis=20, gamma=0.3, warm_start=True).fit(X, y)
    basis, passes = model.basis_vectors_, model.report_.passes
    model.set_params(C=2).fit(X, y)
    np.testing.assert_array_equal(model.basis_vectors_, basis)
    assert model.report_.passes < passes / 2
    assert model.report_.objective == pytest.approx(optimum(model, X, 2 * y - 1)[0], rel=1e-3)


def test_scaling_is_stored_in_the_saved_model(tmp_path):
    X, y = blobs()
    X, scaled = X * [1, 10, 100, 1000, 1], StandardScaler().fit_transform(X)
    ReducedSVC(n_basis=10, scale="standard").fit(X, y).save(tmp_path / "model.h5")
    expected = ReducedSVC(n_basis=10).fit(scaled, y).decision_function(scaled)
    np.testing.assert_allclose(streamsvm.load(tmp_path / "model.h5").decision_function(X), expected, atol=1e-6)


def test_running_out_of_time_leaves_a_usable_model():
    X, y = blobs(3000, spread=0.3)
    with pytest.warns(ConvergenceWarning, match="max_time"):
        model = ReducedSVC(max_time=1e-9).fit(X, y)
    assert not model.report_.converged and model.report_.objective is None and model.score(X, y) > 0.9


@pytest.mark.parametrize(
    "options", [{"n_basis": 0}, {"basis": "kmeans"}, {"kernel": "precomputed"}, {"memory": "5MB"}, {"gamma": "learn"}]
)
def test_what_cannot_work_is_refused_by_name(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        ReducedSVC(**options).fit(*blobs())


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("model", [ReducedSVC(n_basis=20), ReducedSVR(n_basis=20)])
def test_scikit_learns_checks_pass(model):
    reason = 'repeating a row changes gamma="scale" and the draw of the basis'
    exempt = {f"check_sample_weight_equivalence_on_{kind}_data": reason for kind in ("dense", "sparse")}
    check_estimator(model, expected_failed_checks=exempt)


def test_many_rows_are_solved_in_stages_from_a_sampled_hessian_to_the_same_optimum():
    X, y = blobs(90_000, spread=2.0)
    order = np.argsort(y, kind="stable")  # sorted rows must not mislead the stages
    model = ReducedSVC(n_basis=15, basis="random", gamma=0.1, tol=1e-6).fit(X[order], y[order])
    assert model.report_.objective == pytest.approx(optimum(model, X, 2 * y - 1)[0], rel=1e-6)
    assert model.report_.kernel_evaluations < 0.9 * model.report_.passes * 15 * len(y)


def test_a_greedy_basis_on_a_sample_still_serves_a_rare_class():
    X, y = blobs(110_000, n_features=2)
    X[-6:], y[-6:] = X[-6:] / 10 + 20, 2
    assert (ReducedSVC(n_basis=16, gamma=0.5, C=100).fit(X, y).predict(X[-6:]) == 2).all()


def test_a_large_c_on_separable_rows_converges_within_the_default_steps():
    assert ReducedSVC(n_basis=100, gamma=3, C=1e5).fit(*chequers(3000)).report_.converged


def test_problems_whose_hessians_do_not_all_fit_take_turns():
    X, y = blobs(900, n_classes=9)
    options = {"n_basis": 300, "basis": "random", "gamma": 0.3, "tol": 1e-8, "n_jobs": 1}
    tight, roomy = ReducedSVC(memory="13MB", **options).fit(X, y), ReducedSVC(**options).fit(X, y)
    assert tight.report_.passes > 2 * roomy.report_.passes
    np.testing.assert_allclose(tight.decision_function(X), roomy.decision_function(X), atol=1e-3)


@pytest.mark.parametrize("epsilon", [0, 0.3])
def test_regression_is_optimal_on_its_basis_and_ignores_an_offset(epsilon):
    X, y = wave()
    model = ReducedSVR(n_basis=25, gamma=0.5, C=3, epsilon=epsilon, tol=1e-9).fit(X, y)
    values, vectors = np.linalg.eigh(gram(model.basis_vectors_, model.basis_vectors_, gamma=0.5))
    Z = np.column_stack([gram(X, model.basis_vectors_, gamma=0.5) @ vectors / np.sqrt(values), np.ones(len(y))])

    def objective(w):
        errors = Z @ w - (y - y.mean())
        excess = np.sign(errors) * np.maximum(np.abs(errors) - epsilon, 0)
        return w @ w / 2 + 3 * excess @ excess, w + 6 * excess @ Z

    found = optimize.minimize(objective, np.zeros(26), jac=True, method="BFGS")
    np.testing.assert_allclose(model.predict(X), Z @ found.x + y.mean(), atol=1e-3)
    np.testing.assert_allclose(clone(model).fit(X, y + 1e6).predict(X) - 1e6, model.predict(X), atol=1e-3)


@pytest.mark.parametrize("name", ["model.h5", "model.txt"])
def test_a_regression_is_saved_in_either_format_and_warm_starts(tmp_path, name):
    X, y = wave()
    model = ReducedSVR(n_basis=20, warm_start=True).fit(X, y + 50)
    model.save(tmp_path / name)
    np.testing.assert_allclose(streamsvm.load(tmp_path / name).predict(X), model.predict(X), atol=1e-9)
    assert model.fit(X, y + 50).report_.passes == 1


@pytest.mark.parametrize(("basis", "warm_start"), [("greedy", False), ("random", False), ("random", True)])
def test_a_checkpoint_saves_the_work_done_before_an_interrupt(tmp_path, basis, warm_start):
    X, y = chequers(2000)
    options = {"n_basis": 60, "basis": basis, "gamma": 3, "C": 1000, "tol": 1e-7, "warm_start": warm_start}

    def started():
        return ReducedSVC(**options | {"C": 0.01}).fit(X, y).set_params(C=1000)

    whole, path = started().fit(X, y), tmp_path / "run.h5"

    def interrupt(progress):
        if progress.passes >= 0.8 * whole.report_.passes:
            signal.raise_signal(signal.SIGINT)

    model = started().set_params(checkpoint=path)
    with pytest.raises(KeyboardInterrupt), reporting(interrupt):
        model.fit(X, y)
    resumed = ReducedSVC(**options, checkpoint=path).fit(X, y)
    assert resumed.report_.kernel_evaluations < 0.75 * whole.report_.kernel_evaluations
    assert resumed.report_.converged and resumed.report_.objective == pytest.approx(whole.report_.objective, rel=0.02)
    with pytest.raises(ValueError, match="another run: the digest of the labels"):
        ReducedSVC(**options, checkpoint=path).fit(X, 1 - y)


def test_a_regression_that_runs_out_of_time_is_usable():
    X, y = wave(3000)
    with pytest.warns(ConvergenceWarning, match="max_time"):
        assert ReducedSVR(max_time=1e-9).fit(X, y).score(X, y) > 0.3


@pytest.mark.parametrize("max_iter", [1, 100])
def test_passes_in_float32_save_time_but_the_last_measurement_is_in_float64(max_iter, monkeypatch):
    X, y = chequers(12_000)
    y[::4] = 1 - y[::4]
    parameters = {"n_basis": 60, "basis": "random", "gamma": 3, "max_iter": max_iter}
    seen, sums = [], objective._sums
    with warnings.catch_warnings(action="ignore"):
        precise = ReducedSVC(**parameters).fit(X, y)
        monkeypatch.setattr(objective, "_LONG_PASS", 0)
        monkeypatch.setattr(objective, "_sums", lambda *call: seen.append(call[2].dtype) or sums(*call))
        mixed = ReducedSVC(**parameters).fit(X, y)
    assert seen[0] == np.float32 and seen[-1] == np.float64
    assert mixed.report_.converged == precise.report_.converged
    assert mixed.report_.objective == pytest.approx(precise.report_.objective, rel=1e-3)
