"""A few dozen of the cases of `python -m tools.differential`, and proof that its oracle can fail."""

import os
import warnings
from contextlib import closing
from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from sklearn import svm

import streamsvm
from tests.oracle import blobs, wave
from tools.differential.__main__ import main, summarise
from tools.differential.cases import ESTIMATORS, KERNELS, OTHER_KERNELS, OTHER_KERNELS_FROM, Fit, case_of
from tools.differential.gram import Gram, dense
from tools.differential.history import trained
from tools.differential.judge import Verdict, judge
from tools.differential.optimality import coefficients_of, solutions_of
from tools.differential.worker import Worker

SEEDS = [*range(40), 147, *range(OTHER_KERNELS_FROM, OTHER_KERNELS_FROM + 21)]


@pytest.fixture(scope="module")
def worker():
    with closing(Worker()) as started:
        yield started


@pytest.mark.parametrize("seed", SEEDS)
def test_a_seeded_case_agrees_with_the_oracle(worker, seed):
    faults = worker.judge(seed).faults
    assert not faults, f"python -m tools.differential {seed}: {faults}"


@pytest.mark.parametrize("seed", [69, 350, 584, 1561])
def test_an_optimal_model_at_the_edge_of_precision_is_claimed_and_verified(worker, seed):
    """An outlier under a cubic kernel, tiny weights, a streamed gap just under tol, and a nu that is out of reach."""
    verdict = worker.judge(seed)
    assert verdict.is_claimed and not verdict.faults


def test_huge_coefficients_on_rows_far_from_their_centre_still_predict_within_tol(worker):
    assert not worker.judge(2526).faults


def test_the_quick_cases_have_every_problem_and_kernel_and_follow_from_their_seeds():
    cases = [case_of(seed) for seed in SEEDS]
    assert {case.estimator for case in cases} == set(ESTIMATORS)
    assert {case.traits[0] for case in cases} == set(KERNELS | OTHER_KERNELS)
    assert {"warm start", "kill"} <= {event for case in cases for event in case.events}
    again = case_of(SEEDS[-1])
    assert str(again) == str(cases[-1]) and np.array_equal(dense(again.fit.X), dense(cases[-1].fit.X))


def test_a_kill_leaves_an_unfinished_checkpoint_for_the_fit_to_resume(tmp_path, caplog):
    X, y = blobs(600, 3)
    fit = Fit({"strategy": "incremental", "chunk_size": 100}, X, y, None, X)
    case = replace(case_of(0), estimator="SVC", fit=fit, events=("kill",), saves=2)
    with caplog.at_level("INFO", "streamsvm"):
        model = trained(case, tmp_path)
    assert "resuming" in caplog.text and model.report_.converged


@cache
def fitted(name, **parameters):
    X, y = wave(150) if name.endswith("R") else blobs(150, 3, n_classes=2 + (name == "NuSVC"))
    if name == "NuSVC":
        parameters["decision_function_shape"] = "ovo"
    with warnings.catch_warnings(action="ignore"):
        return getattr(streamsvm, name)(gamma=0.5, **parameters).fit(X, y), Fit({}, X, y, None, X[:20] + 0.1)


class Spoiled:
    """A model with some of its public attributes replaced."""

    def __init__(self, model, **attributes):
        self.__dict__.update(attributes, model=model)

    def __getattr__(self, name):
        return getattr(self.model, name)


@pytest.mark.parametrize("name", ESTIMATORS)
def test_the_oracle_accepts_libsvms_optimum_and_finds_the_gap_that_we_report(name):
    model, fit = fitted(name)
    verdict = judge(model, fit)
    assert verdict.faults == {} and verdict.is_optimal
    assert verdict.gap == pytest.approx(model.report_.kkt_gap, rel=1e-6)

    peer = Spoiled(getattr(svm, name)(gamma=0.5, tol=1e-6).fit(fit.X, fit.y), scale=None, multi_class="ovo")
    sums = Gram(peer, fit.X).sums(fit.X, coefficients_of(peer, fit.y)).value
    for solution, own in zip(solutions_of(peer, fit.y, None), sums.T, strict=True):
        assert solution.infeasibility is None and max(solution.violations(own)) < 2e-5  # its kernel values are float32


@pytest.mark.parametrize("name", ESTIMATORS)
def test_the_oracle_refutes_the_claim_of_a_model_that_stopped_early(name):
    (early, fit), (model, _) = fitted(name, max_iter=5), fitted(name)
    assert judge(early, fit).faults == {}
    claiming = Spoiled(early, report_=model.report_, verify=lambda *data: model.report_)
    assert set(judge(claiming, fit).faults) == {"false claim", "verify"}


@pytest.mark.parametrize("name", ESTIMATORS)
def test_the_oracle_finds_a_broken_sum_and_a_moved_intercept(name):
    model, fit = fitted(name)
    coefficients = model.dual_coef_.copy()
    smallest = np.where(coefficients[0] == 0, np.inf, np.abs(coefficients[0])).argmin()
    coefficients[0, smallest] += np.copysign(1e-5, coefficients[0, smallest])
    assert "equality constraint" in judge(Spoiled(model, dual_coef_=coefficients), fit).faults["false claim"]
    assert "true gap" in judge(Spoiled(model, intercept_=model.intercept_ + 0.02), fit).faults["false claim"]


def test_the_oracle_finds_a_coefficient_beyond_its_bound():
    model, fit = fitted("SVC")
    assert "with a bound of" in judge(Spoiled(model, C=1 - 1e-9), fit).faults["false claim"]


def test_the_oracle_finds_wrong_values_wrong_labels_and_a_needless_refusal():
    model, fit = fitted("SVC")
    failed = replace(model.report_, converged=False, kkt_gap=1.0)
    shifted = Spoiled(model, decision_function=lambda X: model.decision_function(X) + 0.002)
    assert set(judge(shifted, fit).faults) == {"decision value"}
    assert set(judge(Spoiled(model, verify=lambda *data: failed), fit).faults) == {"verify"}
    unclaimed = judge(Spoiled(model, report_=failed), fit)
    assert unclaimed.should_be_claimed and not unclaimed.is_claimed
    for model, fit in map(fitted, ["SVC", "NuSVC", "OneClassSVM"]):
        rolled = Spoiled(model, predict=lambda X, model=model: np.roll(model.predict(X), 1))
        assert set(judge(rolled, fit).faults) == {"prediction"}


def test_the_oracle_sees_a_gap_that_offset_targets_hide_from_float64():
    """At 2⁴⁷ the targets are multiples of 1/32, so float64 cannot take ε = 0.1 from them to within tol."""
    X, y = wave(150)
    y = np.round(32 * y) / 32
    exact, rounded = (streamsvm.SVR(gamma=0.5, epsilon=epsilon).fit(X, y) for epsilon in (0.1, 3 / 32))
    for model, is_optimal in ((exact, True), (rounded, False)):
        sums = Gram(model, X).sums(X, coefficients_of(model, y)).value[:, 0]
        gap = solutions_of(Spoiled(model, epsilon=0.1), y + 2.0**47, None)[0].violations(sums)[0]
        assert (gap <= 1e-3) == is_optimal


def test_a_run_fails_on_any_fault_or_on_too_many_unclaimed_optima(capsys):
    good = Verdict(tol=1e-3, is_optimal=True, is_claimed=True)
    unclaimed = replace(good, is_claimed=False)
    assert summarise([good] * 300 + [unclaimed]) and not summarise([good] * 100 + [unclaimed])
    assert not summarise([good, Verdict({"crash": "ValueError()"})])
    assert "crash: 1" in capsys.readouterr().out


def test_an_exception_is_a_crash_and_the_tool_exits_1(monkeypatch, capsys):
    monkeypatch.setattr(streamsvm.SVC, "fit", lambda *arguments: 1 / 0)
    seed = next(seed for seed in SEEDS if case_of(seed).estimator == "SVC")
    assert main([str(seed)]) == 1
    assert "crash: ZeroDivisionError" in capsys.readouterr().out


def test_the_death_of_a_process_is_a_crash():
    with closing(Worker()) as worker:
        worker.pool.submit(os._exit, 1)
        assert "died" in worker.judge(0).faults["crash"]
