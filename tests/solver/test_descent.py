"""The outer solver, with working sets far smaller than the problem."""

import numpy as np
import pytest

from streamsvm import SVC
from streamsvm.kernels import RBF
from streamsvm.kernels.threads import Stopped, ThreadGroup
from streamsvm.solver import descent
from streamsvm.solver.descent import descend, start_from_samples
from streamsvm.solver.subproblem import SolverLimits, Subproblem, WholeProblem
from tests.solver.programs import GAMMA, SHAPES, program
from tests.work import counting


def posed(problem, **limits):
    rows, at = np.arange(len(problem.X)), problem.at(problem.start)
    operator, multipliers = RBF(GAMMA).prepare(problem.X), np.zeros(problem.dual.n_constraints)
    return Subproblem(
        WholeProblem(operator, rows, at.beta.copy(), multipliers, SolverLimits(ThreadGroup(), **limits), 0.0),
        rows,
        problem.dual,
        at,
    )


def assert_up_to_date(posed, problem):
    np.testing.assert_allclose(posed.at.k_beta, problem.at(posed.at.beta).k_beta, atol=1e-10)
    np.testing.assert_array_equal(posed.whole.latest_beta, posed.at.beta)


@pytest.mark.parametrize("shape", SHAPES)
def test_small_working_sets_reach_the_optimum(shape):
    problem = program(shape)
    own = posed(problem, working_set=16)
    assert descend(own, 1e-7) and problem.gap(own.at.beta) <= 1e-7
    np.testing.assert_allclose(own.at.k_beta, problem.at(problem.optimum).k_beta, atol=1e-4)


@pytest.mark.parametrize("shape", SHAPES)
def test_rows_that_shrinking_set_aside_are_optimal_and_up_to_date_at_the_end(shape, monkeypatch):
    problem, shrunk, sizes = program(shape, 700), Subproblem.shrunk, []
    monkeypatch.setattr(Subproblem, "shrunk", lambda self, rows: sizes.append(len(rows)) or shrunk(self, rows))
    own = posed(problem, working_set=128)
    with counting() as work:
        assert descend(own, 1e-4)
    assert min(sizes) < 700 and problem.gap(own.at.beta) <= 1e-4
    assert own.whole.limits.steps == work.steps and own.whole.limits.evaluations == pytest.approx(work.values, rel=0.05)
    assert_up_to_date(own, problem)


def test_starting_from_samples_leaves_a_feasible_beta_with_every_rows_gradient():
    problem = program("classification", 700)
    start_from_samples(own := posed(problem, working_set=64))
    assert 0 < np.count_nonzero(own.at.beta) < 700 / 3 and problem.objective(own.at.beta) < 0 < problem.gap(own.at.beta)
    assert_up_to_date(own, problem)


def test_the_limit_on_steps_ends_the_descent_at_a_consistent_point():
    problem = program("regression", 700)
    own = posed(problem, working_set=64, most_steps=300)
    assert not descend(own, 1e-4) and own.whole.limits.steps == 300 and problem.gap(own.at.beta) > 1e-4
    assert_up_to_date(own, problem)


def test_the_stop_signal_ends_the_descent_after_one_more_working_set():
    problem = program("classification", 700)
    own = posed(problem, working_set=64)
    own.whole.limits.on_round = own.whole.limits.threads.stop.set
    with pytest.raises(Stopped):
        descend(own, 1e-4)
    assert np.count_nonzero(own.whole.latest_beta) <= 64 and problem.gap(own.whole.latest_beta) > 1e-4


def test_under_a_wide_kernel_the_mean_gradient_saves_working_sets(monkeypatch):
    random, counts = np.random.default_rng(0), []
    X = random.normal(size=(12_000, 10))
    y, solve = X[:, 0] * X[:, 1] + X[:, 2] + 2 * random.normal(size=len(X)) > 0, Subproblem.solve
    monkeypatch.setattr(Subproblem, "solve", lambda *arguments: counts.append(weight) or solve(*arguments))
    for weight in (descent._NEWEST_WEIGHT, 1):
        monkeypatch.setattr(descent, "_NEWEST_WEIGHT", weight)
        assert SVC(gamma=0.05, C=3).fit(X, y).report_.converged
    assert counts.count(counts[0]) < 0.8 * counts.count(1)
