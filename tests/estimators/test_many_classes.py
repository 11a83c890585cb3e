"""The budget and the time limit, when the problems are many or the labels long."""

import re
import tracemalloc
from types import SimpleNamespace

import numpy as np
import pytest
from sklearn import svm
from sklearn.exceptions import ConvergenceWarning

import streamsvm
from streamsvm import SVC, LinearSVC, NuSVC, ReducedSVC
from streamsvm.cli.main import main
from streamsvm.fitting import scores
from streamsvm.kernels import threads as threads
from streamsvm.trainers.exact import tasks, updates
from streamsvm.trainers.linear import newton_passes
from streamsvm.trainers.linear import train as linear

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
NO_TIME = 1e-9


def clumps(n_rows, n_classes):
    random, y = np.random.default_rng(0), np.arange(n_rows) % n_classes
    return 3 * random.normal(size=(n_classes, 12))[y] + 0.4 * random.normal(size=(n_rows, 12)), y


def peak_of(job):
    """Run twice, so that loading code is not counted. Nor is an array that the job returns."""
    job()
    tracemalloc.start()
    try:
        returned = getattr(job(), "nbytes", 0)
        return tracemalloc.get_traced_memory()[1] - returned
    finally:
        tracemalloc.stop()


def least_budget(model, X, y):
    with pytest.raises(ValueError, match="too small") as refusal:
        model.set_params(memory="1MB").fit(X, y)
    return 1e6 * int(re.search(r"the least that works is (\d+)MB", str(refusal.value))[1])


def counted(monkeypatch, owner, name):
    calls, original = [], getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *arguments: calls.append(1) or original(*arguments))
    return calls


def test_a_budget_that_cannot_hold_the_pairs_is_refused_before_they_are_made():
    X, y = clumps(1000, 1000)

    def refused():
        with pytest.raises(ValueError, match=r"too small for 499,500 problems.* works is 8\d\dMB"):
            SVC(memory="32MB").fit(X, y)

    assert peak_of(refused) < 2e6


def test_problems_that_crowd_the_budget_give_the_same_model_without_histories(unbatched):
    X, y = clumps(84, 42)
    roomy, crowded = SVC(n_jobs=1).fit(X, y), SVC(n_jobs=1, memory="10MB").fit(X, y)
    assert crowded.report_.converged and crowded.report_.kkt_gap == roomy.report_.kkt_gap
    assert crowded.report_.audited_rows == roomy.report_.audited_rows
    assert roomy.report_.history and not crowded.report_.history


def test_a_model_of_many_classes_predicts_and_loads_within_the_least_budget_that_trains_it(tmp_path):
    X, y = clumps(200, 50)
    model = SVC(probability=True, max_time=NO_TIME, n_jobs=8)
    budget = least_budget(model, X, y)
    model.set_params(memory=budget).fit(X, y).save(tmp_path / "model.h5")
    for method in (model.predict, model.decision_function, model.predict_proba):
        assert peak_of(lambda: method(X)) < 0.5 * budget  # noqa: B023
    assert peak_of(lambda: streamsvm.load(tmp_path / "model.h5")) < budget


def test_the_problems_of_a_cluster_do_not_all_hold_their_rows_at_once():
    X, y = clumps(9000, 16)
    model = SVC(multi_class="ovr", strategy="hierarchical", memory="14MB", n_jobs=2, gamma=0.02, tol=0.1)
    assert peak_of(lambda: model.fit(X, y)) < 0.6 * 14e6
    assert model.report_.converged


def test_a_wide_indicator_matrix_is_read_a_little_at_a_time():
    X, y = clumps(8000, 200)
    marks, model = np.eye(200, dtype=np.int8)[y], SVC(probability=True, max_time=NO_TIME, memory="12MB", n_jobs=2)
    assert peak_of(lambda: model.fit(X, marks)) < 0.6 * 12e6


def test_long_labels_stay_within_the_budget(tmp_path):
    X, y = clumps(20_000, 2)
    data, saved, output = (str(tmp_path / name) for name in ("rows.h5", "model.h5", "labels.txt"))
    with streamsvm.DatasetWriter(data) as writer:
        writer.write(X, labels := np.array(["a" * 200, "b"], object)[y])
    rows, model = streamsvm.open_dataset(data), SVC(memory="12MB", n_jobs=2)
    for job in (model.fit, model.predict, model.score, model.verify):
        assert peak_of(lambda: job(rows)) < 0.6 * 12e6  # noqa: B023
    model.save(saved)
    assert peak_of(lambda: main(["predict", "--memory", "12MB", data, saved, output])) < 0.6 * 12e6
    assert (tmp_path / "labels.txt").read_text().split() == labels.tolist()


def test_a_scan_of_some_of_the_problems_resumes_under_another_budget(tmp_path, monkeypatch):
    X, y = clumps(12_000, 12)
    model = SVC(multi_class="ovr", gamma=0.02, strategy="incremental", n_jobs=2, checkpoint=tmp_path / "run.h5")
    sweep, interrupted = updates._sweep, []

    def broken(context, store, *arguments):
        for block in sweep(context, store, *arguments):
            yield block
            interrupted.append((store.next_row, store.problem_stop))
            raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(updates, "_sweep", broken)
        model.set_params(memory="11MB").fit(X, y)
    assert interrupted[0][0] > 0 and interrupted[0][1] < 12
    reopened = counted(monkeypatch, streamsvm.trainers.exact.finish, "_reopen")
    assert model.set_params(memory="14MB").fit(X, y).report_.converged and not reopened


@pytest.mark.parametrize("kind", [SVC, NuSVC])
def test_many_weighted_pairs_start_feasibly_and_reach_the_optimum(kind):
    X, y = clumps(110, 11)
    weights = np.random.default_rng(0).uniform(1, 1.3, 110)
    ours = kind(gamma=0.01, tol=1e-7, decision_function_shape="ovo", class_weight={3: 1.2}).fit(X, y, weights)
    theirs = getattr(svm, kind.__name__)(gamma=0.01, tol=1e-7, decision_function_shape="ovo")
    expected = theirs.fit(X, y, weights * np.where(y == 3, 1.2, 1)).decision_function(X)
    assert ours.report_.converged and ours.decision_function(X) == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize(
    "model",
    [
        SVC(),
        SVC(kernel="linear", C=0.001, class_weight={0: 3}),
        SVC(probability=True),
        SVC(multi_class="ovr", probability=True),
        SVC(strategy="incremental"),
        NuSVC(),
        LinearSVC(),
        ReducedSVC(n_basis=40),
    ],
    ids=repr,
)
def test_at_max_time_many_classes_get_a_usable_model_without_a_solve_each(model, monkeypatch):
    X, y = clumps(1000, 50)
    steps = [(tasks, "solve_dual"), (linear, "newton_cg"), (newton_passes.NewtonPasses, "_step")]
    solves, sigmoids = [counted(monkeypatch, *step) for step in steps], counted(monkeypatch, scores, "fit_sigmoids")
    with pytest.warns(ConvergenceWarning, match="max_time"):
        model.set_params(max_time=NO_TIME, n_jobs=1).fit(X[:500], y[:500])
    assert sum(map(len, solves)) < 10 and len(sigmoids) <= 1
    assert model.score(X[500:], y[500:]) > (0.5 if isinstance(model, ReducedSVC) else 0.8)
    assert not any(report.converged or report.objective for report in (model.report_, *model.report_.problems))
    if getattr(model, "probability", False):
        assert (model.predict_proba(X[500:]).argmax(axis=1) == y[500:]).mean() > 0.8


def test_finished_problems_do_not_speak_for_those_that_were_not_reached(monkeypatch, unbatched):
    X, y = clumps(120, 12)
    solves = counted(monkeypatch, tasks, "solve_dual")
    monkeypatch.setattr(threads, "time", SimpleNamespace(monotonic=lambda: np.inf if len(solves) > 20 else 0))
    model = SVC(max_time=1, n_jobs=1).fit(X, y)
    unfinished = sum(report.objective is None for report in model.report_.problems)
    assert 0 < unfinished < 66 and f"{unfinished} of 66 problems are unfinished" in model.report_.message
    assert model.score(X, y) == 1
    assert model.report_.kkt_gap is None and model.report_.problems[0].kkt_gap <= model.tol


def test_the_classes_means_are_a_feasible_point_that_verify_finds_wanting():
    X, y = clumps(120, 12)
    model = SVC(C=0.5, max_time=NO_TIME).fit(X, y)
    assert "66 of 66 problems are unfinished" in model.report_.message
    assert "not optimal" in model.verify(X, y).message
