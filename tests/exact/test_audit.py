"""Faults are planted in the state and in the tiles. The certificate must come out right, or not at all."""

from functools import partial

import numpy as np
import pytest
from sklearn import svm
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics.pairwise import laplacian_kernel, rbf_kernel

from streamsvm import SVC, SVR, NuSVC, NuSVR, OneClassSVM, grid_search
from streamsvm.fitting.goals import Regress
from streamsvm.kernels import RBF
from streamsvm.kernels.cpu import tiles
from streamsvm.kernels.cpu.tiled import TiledOperator
from streamsvm.kernels.operator import FLOAT32, FLOAT64
from streamsvm.problems.formulations import Problem
from streamsvm.solver.dual import Dual
from streamsvm.solver.subproblem import SolverLimits
from streamsvm.storage.checkpoint_file import read_checkpoint, write_checkpoint
from streamsvm.trainers import trainer
from streamsvm.trainers.exact import tasks
from tests.oracle import blobs, kernel_part, svc_certificate, wave

pytestmark = pytest.mark.usefixtures("unbatched")  # test_small.py plants faults in batches
PLACES = {"in memory": {}, "streamed": {"memory": "10MB", "n_jobs": 1}}
X, y = blobs(3000, spread=0.6)


def spoil_tiles(monkeypatch, dtypes):
    """Every kernel value that these precisions make is a tenth too small, with no change in its bound."""
    real = TiledOperator.__init__

    def spoiled(self, block, packing, activation, dtype):
        real(self, block, packing, activation, dtype)
        if dtype in dtypes:
            self.packed.terms[:] -= 0.076

    monkeypatch.setattr(TiledOperator, "__init__", spoiled)


def rewrite(path, change):
    snapshot = read_checkpoint(path)
    change(snapshot)
    snapshot.state["scan"] = None
    write_checkpoint(path, snapshot)


def assert_optimal(model, X=X, y=y):
    assert model.report_.converged and model.report_.audited_rows > 0
    assert svc_certificate(model, X, y)[1] <= model.report_.kkt_gap + 1e-12 <= model.tol


@pytest.mark.parametrize("place", PLACES)
def test_a_sound_fit_passes_its_first_audit(place, caplog):
    model = SVC(gamma=0.2, **PLACES[place]).fit(X, y)
    assert_optimal(model)
    assert (model.report_.passes > 1) == (place == "streamed") and not caplog.records


@pytest.mark.parametrize("place", PLACES)
def test_wrong_float32_tiles_are_caught_and_the_work_is_done_again(place, monkeypatch, caplog):
    spoil_tiles(monkeypatch, [FLOAT32])
    assert_optimal(SVC(gamma=0.2, tol=0.05, **PLACES[place]).fit(X, y))
    assert "the audit found" in caplog.text


@pytest.mark.parametrize(
    "model",
    [
        SVC(**PLACES["streamed"]),
        SVC(),
        SVC(kernel=RBF() * RBF()),
        SVC(multi_class="weston_watkins"),
        NuSVC(),
        SVR(),
        NuSVR(),
        OneClassSVM(),
    ],
    ids=repr,
)
def test_tiles_that_stay_wrong_get_no_certificate(model, monkeypatch):
    spoil_tiles(monkeypatch, [FLOAT32, FLOAT64])
    with pytest.warns(ConvergenceWarning, match="no certificate: the audit found"):
        report = model.fit(*((X, y) if model.memory != "auto" else blobs(200, n_classes=3))).report_
    assert not (report.converged or report.global_optimum) and report.kkt_gap is None


def test_verify_does_not_confirm_a_model_with_the_tiles_that_misled_it(monkeypatch):
    spoil_tiles(monkeypatch, [FLOAT32, FLOAT64])
    with pytest.warns(ConvergenceWarning):
        model = SVC(gamma=0.2).fit(X[:300], y[:300])
    report = model.verify(X[:300], y[:300])
    assert not report.converged and "the audit found" in report.message


@pytest.mark.parametrize("place", PLACES)
def test_auditing_all_rows_finds_one_wrong_row_that_a_sample_misses(place, monkeypatch):
    model = SVC(gamma=0.2, **PLACES[place]).fit(X, y)
    assert model.verify(X, y, audit_all=True).audited_rows == len(X)
    deep = int(np.argmax(np.abs(model.decision_function(X[1000:1010])))) + 1000
    real = RBF.plain
    monkeypatch.setattr(
        RBF, "plain", lambda self, a, b, _: (real(self, a, b)[0] * (1 + (a == X[deep]).all(axis=1))[:, None], 0.0)
    )
    assert model.verify(X, y).converged
    assert f"row {deep:,}'s gradient" in model.verify(X, y, audit_all=True).message


def scaled_coefficients(snapshot):
    snapshot.arrays["beta/values"] *= 0.9


def unbalanced_coefficients(snapshot):
    values = snapshot.arrays["beta/values"]
    values[np.argmax((values > 0) & (values < 1))] -= 2e-5  # too little to show in any gradient


def moved_intercept(snapshot):
    snapshot.state["tracks"][0][0][0] += 0.01


def from_the_first_release(snapshot):
    scaled_coefficients(snapshot)
    for name in [name for name in snapshot.arrays if name.startswith("claims/")]:
        del snapshot.arrays[name]


@pytest.mark.parametrize(
    "change", [scaled_coefficients, unbalanced_coefficients, moved_intercept, from_the_first_release]
)
def test_a_finished_checkpoint_is_not_taken_at_its_word(tmp_path, change):
    fit = partial(SVC(gamma=0.2, checkpoint=tmp_path / "run.h5").fit, X[:600], y[:600])
    intercept = fit().intercept_[0]
    rewrite(tmp_path / "run.h5", change)
    assert_optimal(model := fit(), X[:600], y[:600])
    assert model.intercept_[0] == pytest.approx(intercept, abs=2e-3)


def test_a_sound_finished_checkpoint_is_audited_without_a_tile(tmp_path, monkeypatch):
    fit = partial(SVC(gamma=0.2, checkpoint=tmp_path / "run.h5").fit, X, y)
    fit()
    monkeypatch.delattr(tiles, "run_panels")
    assert_optimal(fit())


def test_a_resumed_warm_start_does_not_use_the_earlier_models_gradient(tmp_path, monkeypatch, caplog):
    def job():
        model = SVC(gamma=0.2, warm_start=True, n_jobs=1).fit(X, y)
        return model.set_params(C=10, checkpoint=tmp_path / "run.h5", checkpoint_interval=0).fit(X, y)

    saves = []
    with monkeypatch.context() as patch:
        patch.setattr(trainer, "write_checkpoint", lambda path, snapshot: saves.append(snapshot))
        patch.setattr(
            tasks, "SolverLimits", lambda threads, size, *rest: SolverLimits(threads, 64, *rest)
        )  # many rounds
        job()
    assert saves[3].state["tracks"][0][3] == 0  # the steps are counted only when the solve ends
    write_checkpoint(tmp_path / "run.h5", saves[3])
    assert_optimal(job())
    assert not caplog.records


def test_another_kernel_functions_checkpoint_is_refused(tmp_path):
    def fit(function):
        return SVC(kernel=function, checkpoint=tmp_path / "run.h5").fit(X[:100], y[:100])

    def search(function):
        options = {"grid": {"C": [1]}, "folds": 2, "checkpoint": tmp_path / "search.h5", "refit": False}
        return grid_search(SVC(kernel=function), X[:100], y[:100], **options)

    for job in (fit, search):
        job(partial(rbf_kernel, gamma=5))
        job(partial(rbf_kernel, gamma=5))
        for other in (partial(rbf_kernel, gamma=6), partial(laplacian_kernel, gamma=5)):
            with pytest.raises(ValueError, match="the kernel function on a sample was"):
                job(other)


def share_of(label):
    return lambda truth, predicted: np.mean(predicted == label)


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (lambda a, b: np.mean(a == b), lambda a, b: np.mean(a != b)),
        (partial(np.allclose, atol=0), partial(np.allclose, atol=1)),
        (share_of(0), share_of(1)),
    ],
)
def test_another_metric_of_the_same_name_does_not_resume_a_search(tmp_path, first, second):
    search = partial(grid_search, SVC(), X[:60], y[:60], grid={"C": [1]}, folds=2, checkpoint=tmp_path / "search.h5")
    assert search(metric=first).best_score_ == search(metric=first).best_score_
    with pytest.raises(ValueError, match="the metric's code"):
        search(metric=second)


@pytest.mark.parametrize("kernel", ["rbf", 0.5 * RBF() + 0.5 * RBF(), RBF(0.1) * RBF(0.1)], ids=str)
@pytest.mark.filterwarnings("ignore:the features are badly scaled")
@pytest.mark.parametrize("cells", [(slice(7, 8), 999_999), (slice(7, 15), 999_999_999)])
def test_large_cells_get_a_certificate_and_the_right_decision_values(kernel, cells, caplog):
    rows = X[:1500].copy()
    rows[cells[0], 4] = cells[1]
    model = SVC(kernel=kernel, gamma=0.2, C=10).fit(rows, y[:1500])
    assert model.verify(rows, y[:1500]).converged and not caplog.records
    values = model.decision_function(rows)
    model.kernel = "rbf"  # which they all equal, and which the oracle knows
    assert_optimal(model, rows, y[:1500])
    np.testing.assert_allclose(values, kernel_part(model, rows)[1] + model.intercept_, atol=1e-9)
    np.testing.assert_array_equal(model.predict(rows), values > 0)


@pytest.mark.parametrize("kind", [SVR, NuSVR])
@pytest.mark.parametrize("offset", [1e6, -1e14])
def test_an_offset_of_the_targets_moves_only_the_intercept(kind, offset):
    rows, targets = wave(500)
    targets = (targets + offset) - offset
    moved, centred = (kind(gamma=0.2, tol=1e-6).fit(rows, targets + shift) for shift in (offset, 0))
    assert moved.report_.converged and moved.verify(rows, targets + offset).converged
    np.testing.assert_allclose(kernel_part(moved, rows)[1], kernel_part(centred, rows)[1], atol=1e-4)
    assert moved.intercept_[0] - offset == pytest.approx(centred.intercept_[0], abs=1e-4 + np.spacing(abs(offset)))


@pytest.mark.parametrize(("nu", "weight"), [(1e-6, None), (0.01, 1e-5)])
def test_one_class_with_a_tiny_sum_of_coefficients_flags_few_rows(nu, weight):
    rows = np.random.default_rng(0).random((2000, 4))
    model = OneClassSVM(nu=nu).fit(rows, sample_weight=weight)
    assert model.report_.converged and (model.predict(rows) < 0).mean() < 0.02


def test_repeated_rows_are_solved_right_when_no_bound_is_zero():
    """Median regression: one variable a row, from -C to C."""

    class Median(Problem):
        def dual(self, labels):
            return Dual(labels.y[:, None], -labels.weight[:, None], labels.weight[:, None])

    class MedianSVR(SVR):
        def _goal(self):
            return Regress(Median(), False)

    rows, targets = (values[np.arange(2400) % 200] for values in wave(200))
    ours, peer = MedianSVR(gamma=0.5).fit(rows, targets), svm.SVR(C=12, epsilon=0, gamma=0.5)
    assert ours.report_.converged
    np.testing.assert_allclose(ours.predict(rows), peer.fit(rows[:200], targets[:200]).predict(rows), atol=0.02)


def with_outliers():
    """Twenty rows on the wrong side, which a coefficient near 1e-18 puts right through a column of their own."""
    random, own = np.random.default_rng(0), np.arange(20)
    rows = np.hstack([random.normal(size=(3000, 4)), np.zeros((3000, 20))])
    labels = rows[:, 0] + 0.7 * random.normal(size=3000) > 0
    rows[own, 4 + own], rows[own, 0], labels[own] = 1e9 * (1 + own / 20), 3, False
    return rows, labels


@pytest.mark.filterwarnings("ignore:the features are badly scaled")
def test_a_warm_start_notices_that_a_tiny_coefficient_was_dropped(caplog):
    rows, labels = with_outliers()
    model = SVC(kernel="linear", warm_start=True).fit(rows, labels)
    labels[0] = True
    assert model.fit(rows, labels).report_.converged and model.verify(rows, labels).converged
    assert 0 not in model.support_ and not caplog.records


@pytest.mark.filterwarnings("ignore:the features are badly scaled")
def test_verify_does_not_drop_a_tiny_coefficient_of_the_wrong_sign():
    rows, labels = with_outliers()
    model = SVC(kernel="linear").fit(rows, labels)
    labels[0] = True
    assert not model.predict(rows[:1])[0]
    with pytest.raises(ValueError, match="other labels or weights"):
        model.verify(rows, labels)


def test_a_failed_audit_does_not_bring_back_the_model_of_the_subsample(monkeypatch):
    spoil_tiles(monkeypatch, [FLOAT32, FLOAT64])
    with pytest.warns(ConvergenceWarning, match="no certificate"):
        model = SVC(gamma=0.2, subsample=20).fit(X[:600], y[:600])
    assert len(model.support_) > 20
