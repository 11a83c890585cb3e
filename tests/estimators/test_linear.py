import subprocess
import sys
import warnings

import numpy as np
import pytest
from scipy import sparse
from sklearn import svm
from sklearn.exceptions import ConvergenceWarning
from sklearn.preprocessing import MinMaxScaler, StandardScaler
from sklearn.utils.estimator_checks import check_estimator

import streamsvm
from streamsvm import LinearSVC
from tests.oracle import blobs

pytestmark = pytest.mark.filterwarnings("error::sklearn.exceptions.ConvergenceWarning")
SOLVERS = [{"loss": "hinge"}, {"dual": True}, {"dual": False}]
TIGHT_BUDGET = {"memory": "10MB", "n_jobs": 2}


def objective(model, X, y, weight=1.0):
    signs = np.where(y[:, None] == model.classes_[-len(model.coef_) :], 1, -1)
    slack = np.maximum(1 - signs * (X @ model.coef_.T + model.intercept_), 0) ** (1 if model.loss == "hinge" else 2)
    penalty = np.sum(model.coef_**2) + np.sum((model.intercept_ / model.intercept_scaling) ** 2)
    return penalty / 2 + model.C * np.sum(weight * slack.T)


def liblinear(X, y, weight=None, **parameters):
    parameters.pop("dual", None)
    return svm.LinearSVC(tol=1e-7, max_iter=10**6, random_state=0, **parameters).fit(X, y, weight)


def documents(n_rows, n_features, n_classes=2, words=12):
    random = np.random.default_rng(0)
    X = sparse.random_array((n_rows, n_features), density=words / n_features, rng=random, format="csr")
    return X, (X @ random.normal(size=(n_features, n_classes)) + random.normal(size=(n_rows, n_classes))).argmax(axis=1)


def assert_optimal(model, X, y, best, weight=1.0):
    report = model.report_
    assert report.converged and report.kkt_gap <= model.tol
    assert report.objective == pytest.approx(objective(model, X, y, weight), rel=1e-9)
    assert report.objective == pytest.approx(best, rel=model.tol)
    assert report.objective - report.duality_gap <= best * (1 + 1e-12)


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("problem", [blobs(), blobs(n_classes=4), documents(900, 400, 3), documents(200, 3000)])
def test_the_objective_is_liblinears(solver, problem):
    assert_optimal(LinearSVC(**solver).fit(*problem), *problem, objective(liblinear(*problem, **solver), *problem))


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("options", [{"fit_intercept": False}, {"intercept_scaling": 5.0, "C": 0.1}])
def test_weights_and_the_intercept_follow_liblinear(solver, options):
    X, y = blobs()
    weight, options = np.random.default_rng(0).integers(4, size=len(y)) / 2, solver | options
    model = LinearSVC(class_weight={0: 3.0}, **options).fit(X, y, weight)
    weight = weight * np.where(y == 0, 3, 1)
    assert_optimal(model, X, y, objective(liblinear(X, y, weight, **options), X, y, weight), weight)


@pytest.mark.parametrize("class_weight", ["balanced", {0: 0.2, 1: 4.0}])
@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize("loss", ["hinge", "squared_hinge"])
def test_class_weights_give_scikit_learns_model(class_weight, n_classes, loss):
    X, y = blobs(200, n_classes=n_classes)
    weight = np.where(y == 1, 0.001, 0.004) * (np.arange(len(y)) % 3)  # no class's total reaches 1
    options = {"class_weight": class_weight, "loss": loss, "C": 30}
    ours, theirs = LinearSVC(tol=1e-9, max_iter=-1, **options).fit(X, y, weight), liblinear(X, y, weight, **options)
    np.testing.assert_allclose(ours.decision_function(X), theirs.decision_function(X), atol=1e-3)


def test_balanced_counts_sample_weights_for_each_label_of_multilabel_data():
    X, y = blobs(200, n_classes=3)
    marks, weight = np.column_stack([y == 0, y < 2]), 1.0 + 4 * (y == 1)
    ours = LinearSVC(class_weight="balanced", tol=1e-9).fit(X, marks, weight).decision_function(X)
    theirs = [liblinear(X, column, weight, class_weight="balanced").decision_function(X) for column in marks.T]
    np.testing.assert_allclose(ours.T, theirs, atol=1e-3)


def test_svc_balances_by_rows_alone_as_scikit_learns_does():
    X, y = blobs(200, n_classes=3)
    weight, options = 1.0 + 4 * (y == 1), {"class_weight": "balanced", "tol": 1e-7, "decision_function_shape": "ovo"}
    ours, theirs = (kind(**options).fit(X, y, weight) for kind in (streamsvm.SVC, svm.SVC))
    np.testing.assert_allclose(ours.decision_function(X), theirs.decision_function(X), atol=1e-3)


@pytest.mark.parametrize("solver", SOLVERS[::2])
@pytest.mark.parametrize("problem", [blobs(10_000, n_classes=3), documents(6000, 2500)])
def test_streaming_rows_sorted_by_label_reaches_the_optimum_in_few_passes(solver, problem):
    order = np.argsort(problem[1], kind="stable")
    X, y = problem[0][order], problem[1][order]
    model = LinearSVC(C=0.1, **solver, **TIGHT_BUDGET).fit(X, y)
    assert model.report_.strategy == "incremental" and model.report_.passes <= 30
    assert_optimal(model, X, y, objective(LinearSVC(C=0.1, tol=1e-6, **solver).fit(X, y), X, y))


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize(("scale", "scaler"), [("standard", StandardScaler()), ("minmax", MinMaxScaler((-1, 1)))])
@pytest.mark.parametrize("width", [30, 300])
def test_scaling_sparse_rows_implicitly_equals_scaling_them_first(solver, scale, scaler, width):
    X, y = documents(400, width)
    X = sparse.hstack([X, 1.7e9 + np.arange(400.0)[:, None] % 7], format="csr")
    scaled, options = scaler.fit_transform(X.toarray()), solver | {"C": 0.01, "tol": 1e-8}
    model, plain = LinearSVC(scale=scale, **options).fit(X, y), LinearSVC(**options).fit(scaled, y)
    np.testing.assert_allclose(model.decision_function(X), plain.decision_function(scaled), atol=2e-3)


def test_nearly_equal_long_rows_with_opposite_labels_do_not_stall_the_descent():
    X, y = documents(300, 1000)
    twins = 30 * np.random.default_rng(1).random(1000) + np.eye(2, 1000)
    X, y = sparse.vstack([X, twins], format="csr"), np.append(y, [0, 1])
    assert LinearSVC(loss="hinge", max_iter=200).fit(X, y).report_.converged


def test_many_free_rows_of_few_features_do_not_throw_the_descent_back():
    random = np.random.default_rng(0)
    X = np.hstack([random.random((5000, 10)), np.eye(30)[random.integers(30, size=5000)]])
    score = X @ random.normal(size=40) + 2 * random.normal(size=len(X))
    gaps = [step.gap for step in LinearSVC(loss="hinge", C=3).fit(X, score > np.median(score)).report_.history]
    assert len(gaps) > 8 and max(gaps[4:]) < gaps[3]


def test_the_least_budget_streams_the_hinge_loss_in_few_passes():
    X, y = blobs(8000, 20, spread=4)
    with pytest.raises(ValueError, match="the least that works") as refusal:
        LinearSVC(loss="hinge", memory=1e5).fit(X, y)
    report = LinearSVC(loss="hinge", memory=str(refusal.value).split()[-1], max_iter=3, n_jobs=2).fit(X, y).report_
    assert report.converged and report.strategy == "incremental"


@pytest.mark.parametrize("solver", SOLVERS[::2])
def test_each_label_gets_its_own_binary_model(solver):
    X, y = blobs(n_classes=4)
    marks = np.column_stack([y < 2, y % 2, y == 3]).astype(int)
    expected = np.column_stack([liblinear(X, column, **solver).decision_function(X) for column in marks.T])
    np.testing.assert_allclose(LinearSVC(tol=1e-9, **solver).fit(X, marks).decision_function(X), expected, atol=1e-3)


@pytest.mark.parametrize("solver", SOLVERS[::2])
@pytest.mark.parametrize("resources", [{}, TIGHT_BUDGET])
def test_a_warm_start_reaches_the_new_optimum_with_no_more_work(solver, resources):
    X, y = blobs(15_000)
    cold = LinearSVC(C=0.11, **solver, **resources).fit(X, y)
    warm = LinearSVC(C=0.1, warm_start=True, **solver, **resources).fit(X, y).set_params(C=0.11).fit(X, y)
    assert_optimal(warm, X, y, objective(cold, X, y))
    assert warm.n_iter_ + warm.report_.passes <= cold.n_iter_ + cold.report_.passes
    assert warm.report_.history[0].gap != cold.report_.history[0].gap
    if not (resources and solver.get("loss") == "hinge"):  # streamed, that loss needs as many passes from its optimum
        warm.fit(X, y)
        work = warm.n_iter_ + warm.report_.passes
        assert work == 2 or work < (cold.n_iter_ + cold.report_.passes) / 2  # 2 is the least that can be reported


def test_a_warm_start_from_other_rows_is_still_exact():
    model, (X, y) = LinearSVC(loss="hinge", warm_start=True).fit(*blobs(200, seed=1)), blobs()
    assert_optimal(model.fit(X, y), X, y, objective(liblinear(X, y, loss="hinge"), X, y))


@pytest.mark.parametrize("solver", SOLVERS[::2])
@pytest.mark.parametrize("resources", [{}, TIGHT_BUDGET])
@pytest.mark.parametrize("limit", [{"max_iter": 1}, {"max_time": 1e-9}])
def test_a_limit_gives_a_usable_model_and_a_warning_that_names_it(solver, resources, limit):
    X, y = blobs(15_000, 30, spread=3)
    with pytest.warns(ConvergenceWarning, match=next(iter(limit))):
        model = LinearSVC(tol=1e-12, **solver, **resources, **limit).fit(X, y)
    assert not model.report_.converged and model.score(X, y) > 0.7


@pytest.mark.parametrize(
    "options",
    [
        {"penalty": "l1", "dual": True},
        {"multi_class": "crammer_singer"},
        {"dual": False, "loss": "hinge"},
        {"memory": 1e5},
    ],
)
def test_what_is_not_supported_is_refused_by_name(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        LinearSVC(**options).fit(*blobs())


def test_weights_too_wide_for_the_budget_are_refused_at_once():
    X = sparse.csr_array(([1.0, 1.0], [0, 2_000_000_000], [0, 1, 2]))
    with pytest.raises(ValueError, match="2,000,000,001 features"):
        LinearSVC(memory="1GB").fit(X, [0, 1])


def test_a_saved_wide_model_gives_the_same_decisions(tmp_path):
    X, y = documents(2000, 200_000, 3)
    model = LinearSVC(scale="standard", C=1e-3).fit(X, y)
    model.save(tmp_path / "model.h5")
    decisions = streamsvm.load(tmp_path / "model.h5").decision_function(X)
    np.testing.assert_array_equal(decisions, model.decision_function(X))
    np.testing.assert_allclose(decisions, X @ model.coef_.T + model.intercept_, atol=1e-9)


@pytest.mark.parametrize("loss", ["squared_hinge", "hinge"])
def test_scikit_learns_checks_pass(loss):
    with warnings.catch_warnings(action="ignore"):  # some of their data is too badly scaled to converge
        check_estimator(LinearSVC(loss=loss, tol=1e-11))


GROWTH = """
import re, sys, streamsvm
def resident(field): return 1024 * int(re.search(field + r":\\s+(\\d+)", open("/proc/self/status").read())[1])
data = streamsvm.open_dataset(sys.argv[1])
model = streamsvm.LinearSVC(loss=sys.argv[2], C=0.01, memory="16MB", n_jobs=2)
model.fit(data.read(0, 100), data.labels(0, 100))
before = resident("VmRSS")
print(model.fit(data).report_.converged, resident("VmHWM") - before)
"""


@pytest.fixture(scope="module")
def large_file(tmp_path_factory):
    path, random = tmp_path_factory.mktemp("linear") / "large.h5", np.random.default_rng(0)
    with streamsvm.DatasetWriter(path) as writer:
        for _ in range(10):
            X = random.normal(size=(20_000, 100))
            writer.write(X, X[:, :10].sum(axis=1) + random.normal(size=len(X)) > 0)
    return path


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_a_file_ten_times_the_budget_trains_within_it(large_file):
    loss = "hinge"  # which takes Newton's passes too, as the squared hinge does
    assert large_file.stat().st_size >= 160e6
    converged, growth = subprocess.check_output([sys.executable, "-c", GROWTH, large_file, loss], text=True).split()
    assert converged == "True" and int(growth) <= 16e6


def test_a_budget_that_trains_also_predicts():
    X, y = blobs(3000)
    model = LinearSVC(memory="6MB", n_jobs=2).fit(X, y)
    np.testing.assert_allclose(model.decision_function(X), X @ model.coef_[0] + model.intercept_, atol=1e-12)


@pytest.mark.parametrize("options", [*SOLVERS, {"penalty": "l1"}])
def test_empty_features_get_no_weight_also_from_a_warm_start_or_a_checkpoint(tmp_path, options):
    X, y = blobs(200, 5, spread=3)

    def spread_out(first):
        columns = np.tile(first + 100 * np.arange(5), len(X))
        return sparse.csr_array((X.ravel(), columns, np.arange(0, X.size + 1, 5)), (len(X), 1000))

    expected = LinearSVC(**options, tol=1e-8).fit(X, y)
    warm = LinearSVC(**options, tol=1e-8, warm_start=True).fit(spread_out(3), y).fit(spread_out(7), y)
    saving = {"tol": 1e-8, "checkpoint": tmp_path / "run.h5"}
    first, resumed = (LinearSVC(**options, **saving).fit(spread_out(7), y) for _ in range(2))
    for model in (warm, first, resumed):
        np.testing.assert_allclose(model.coef_[:, 7:500:100], expected.coef_, atol=1e-3)
        np.testing.assert_allclose(model.intercept_, expected.intercept_, atol=1e-3)
        assert np.count_nonzero(model.coef_) == np.count_nonzero(expected.coef_)
