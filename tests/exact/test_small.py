"""Small problems, which are solved in batches."""

import warnings

import numpy as np
import pytest
from scipy import sparse
from sklearn import svm
from sklearn.exceptions import ConvergenceWarning

import streamsvm
from streamsvm import SVC
from streamsvm.solver import many
from streamsvm.trainers.exact import train
from streamsvm.trainers.exact.small import solving
from tests.oracle import blobs, svc_certificate, wave
from tests.work import without_batches


@pytest.fixture
def alone(monkeypatch):
    """The number of problems in each call of the usual trainer."""
    counts, real = [], train.open_run
    monkeypatch.setattr(train, "open_run", lambda *given: counts.append(len(given[1].problems)) or real(*given))
    return counts


@pytest.mark.parametrize("layout", [np.asarray, sparse.csr_matrix])
@pytest.mark.parametrize("kernel", ["rbf", "linear", "poly"])
@pytest.mark.parametrize(
    ("kind", "data"),
    [
        ("SVC", blobs(200)),
        ("SVC", blobs(90, n_classes=30)),
        ("SVC", blobs(400, n_classes=4)),
        ("NuSVC", blobs(120, n_classes=12, spread=0.4)),
        ("SVR", wave(150)),
        ("NuSVR", wave(150)),
        ("OneClassSVM", (wave(150)[0] + 2, None)),
    ],
)
def test_batches_give_libsvms_decision_values(kind, data, kernel, layout, alone):
    X, y = layout(data[0]), data[1]
    weights = 1 + np.arange(X.shape[0]) % 3 / 4
    options = {"kernel": kernel, "tol": 1e-7} | ({"decision_function_shape": "ovo"} if "SVC" in kind else {})
    ours, theirs = (getattr(package, kind)(**options).fit(X, y, weights) for package in (streamsvm, svm))
    method = "predict" if "SVR" in kind else "decision_function"
    assert not alone and ours.report_.converged and ours.verify(X, y, weights).converged
    assert getattr(ours, method)(X) == pytest.approx(getattr(theirs, method)(X), abs=2e-3, rel=2e-3)


@pytest.mark.parametrize("options", [{}, {"C": 300}, {"max_iter": 50}], ids=str)
def test_a_large_batch_is_solved_in_float32_and_certified_in_float64(options, monkeypatch):
    X, y = blobs(4200, n_classes=3, spread=0.5)
    calls, real = [], many._solve_all

    def watched(lines, duals, found, *others):
        real(lines, duals, found, *others)
        calls.append((lines.table.dtype, found.steps.copy()))

    monkeypatch.setattr(many, "_solve_all", watched)
    with warnings.catch_warnings(action="ignore"):
        model = SVC(gamma=0.5, decision_function_shape="ovo", **options).fit(X, y)
    (first, rough_steps), (second, steps) = calls
    assert (first, second) == (np.float32, np.float64) and rough_steps.sum() > 0.8 * steps.sum()
    if "max_iter" in options:
        assert steps.max() == 50 and not model.report_.converged
        return
    theirs = svm.SVC(**options, gamma=0.5, decision_function_shape="ovo", tol=1e-6).fit(X, y)
    assert model.report_.strategy == "batch" and model.report_.converged and model.verify(X, y).converged
    assert model.decision_function(X[::9]) == pytest.approx(theirs.decision_function(X[::9]), abs=0.02)


def test_nearly_equal_rows_of_different_classes_cost_float32_no_more_steps(monkeypatch):
    (X, y), random = blobs(4200, n_classes=3, spread=0.5), np.random.default_rng(0)
    X, y = X[::20].repeat(20, axis=0) + 1e-5 * random.normal(size=X.shape), np.arange(3).repeat(1400)
    y[::10] = random.integers(3, size=420)
    steps, real = [], solving.solve_many

    def watched(*arguments):
        steps.append((found := real(*arguments)).steps.sum())
        return found

    monkeypatch.setattr(solving, "solve_many", watched)
    for least in (1, np.inf):
        monkeypatch.setattr(many, "_LEAST_FLOAT32_VALUES", least)
        assert SVC(gamma=1, C=1000).fit(X, y).report_.converged
    assert steps[0] < 2 * steps[1]


@pytest.mark.parametrize("multi_class", ["ovo", "ovr"])
def test_probabilities_are_those_of_the_usual_trainer(multi_class):
    X, y = blobs(240, n_classes=4)
    model = SVC(probability=True, tol=1e-7, multi_class=multi_class)
    together = model.fit(X, y).predict_proba(X)
    with without_batches():
        assert model.fit(X, y).predict_proba(X) == pytest.approx(together, abs=1e-4)


def test_a_problem_whose_gradient_is_wrong_is_solved_again_alone(monkeypatch, caplog, alone):
    real, (X, y) = solving.solve_many, blobs(300, n_classes=4)

    def spoiled(lines, duals, *others):
        found = real(lines, duals, *others)
        found.k_beta[: duals.starts[1]] += 0.3  # the gap stays, and the intercept is wrong
        return found

    right = SVC(tol=1e-5).fit(X, y)
    monkeypatch.setattr(solving, "solve_many", spoiled)
    model = SVC(tol=1e-5).fit(X, y)
    assert alone == [1] and "the audit refused 1 small" in caplog.text and model.report_.converged
    assert model.intercept_ == pytest.approx(right.intercept_, abs=1e-3)


def test_wrong_kernel_values_get_no_certificate(monkeypatch):
    from tests.exact.test_audit import FLOAT32, FLOAT64, spoil_tiles

    spoil_tiles(monkeypatch, [FLOAT32, FLOAT64])
    for data in (blobs(40), blobs(400), blobs(200, n_classes=5)):
        with pytest.warns(ConvergenceWarning, match="no certificate"):
            assert not SVC(gamma=0.2).fit(*data).report_.converged


def test_the_reported_gap_bounds_the_true_one():
    X, y = blobs(500)
    model = SVC(C=30, gamma=0.4).fit(X, y)
    objective, gap = svc_certificate(model, X, y)
    assert gap <= model.report_.kkt_gap <= model.tol and objective == pytest.approx(model.report_.objective)


@pytest.mark.parametrize("model", [SVC(multi_class="ovr", kernel="linear"), streamsvm.LinearSVC()], ids=repr)
def test_one_vs_rest_takes_more_classes_than_one_vs_one(model):
    random = np.random.default_rng(0)
    X = random.normal(size=(1010, 24))
    assert model.fit(X, np.arange(1010)).report_.converged and model.score(X, np.arange(1010)) > 0.95
    with pytest.raises(ValueError, match="more than 10,000 classes"):
        model.fit(np.zeros((10_001, 1)), np.arange(10_001))
