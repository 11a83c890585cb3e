"""The search in float32, and the certificate in float64."""

from dataclasses import replace

import numpy as np
import pytest

from streamsvm.kernels import RBF
from streamsvm.kernels.operator import FLOAT32
from streamsvm.kernels.prepared import Prepared
from streamsvm.kernels.threads import ThreadGroup
from streamsvm.solver.in_memory import InMemorySolver
from streamsvm.solver.subproblem import SolverLimits
from tests.solver.programs import GAMMA, SHAPES, Program, program


def solving(problem, tol, start=None, **limits):
    start = problem.at(problem.start) if start is None else start
    rows = Prepared(RBF(GAMMA), problem.X)
    return InMemorySolver(
        rows, np.arange(len(problem.X)), problem.dual, start, SolverLimits(ThreadGroup(), **limits), FLOAT32, tol
    )


def assert_certified(solve, problem, tol):
    solve.solve_uncertified()
    conditions, at = solve.certify(), solve.result()
    assert problem.gap(at.beta) - 1e-13 <= conditions.certified_gap <= tol
    assert conditions.objective == pytest.approx(problem.objective(at.beta), rel=1e-5)


@pytest.mark.parametrize("shape", SHAPES)
def test_a_k_beta_of_nan_is_computed_from_beta_and_the_optimum_reached(shape):
    problem = program(shape)
    solve = solving(problem, 1e-8, problem.at(problem.start)._replace(k_beta=np.full(37, np.nan)))
    assert_certified(solve, problem, 1e-8)
    assert problem.objective(solve.result().beta) == pytest.approx(problem.objective(problem.optimum), rel=1e-8)


@pytest.mark.parametrize("shape", SHAPES)
def test_the_float32_search_bounds_its_errors_and_a_tol_beyond_it_is_still_met(shape):
    problem = program(shape, 500)
    solve = solving(problem, 1e-9)
    solve.solve_uncertified()
    at = solve.result()
    error = np.abs(at.k_beta - problem.at(at.beta).k_beta)
    assert error.max() > 1e-8 and (error <= at.error).all()
    assert_certified(solve, problem, 1e-9)


def test_a_gradient_that_is_wrong_within_its_error_bound_is_not_trusted():
    problem = program("classification", 500)
    noise = np.random.default_rng(0).uniform(-0.05, 0.05, 500)
    solve = solving(problem, 1e-3, problem.at(problem.start)._replace(k_beta=noise, error=np.abs(noise)))
    solve.solve_uncertified()
    assert problem.gap(solve.result().beta) > 0.01
    assert_certified(solve, problem, 1e-3)


def test_a_solve_that_runs_out_of_steps_reports_its_true_gap():
    problem = program("classification", 500)
    solve = solving(problem, 1e-3, most_steps=40)
    solve.solve_uncertified()
    assert solve.certify().certified_gap == pytest.approx(problem.gap(solve.result().beta), rel=1e-4)


def test_rows_put_in_spatial_order_for_a_narrow_kernel_come_back_in_the_callers():
    problem = program("classification", 1500)
    problem = replace(problem, X=12 * problem.X)
    solve = solving(problem, 1e-4, working_set=128)
    assert solve.is_narrow and not np.array_equal(solve.order, np.arange(1500))
    assert_certified(solve, problem, 1e-4)


def test_repeated_rows_are_solved_once_and_share_out_their_coefficient():
    once, rows = program("classification"), np.arange(20 * 37) % 37
    problem = Program(once.X[rows], once.dual.rows(rows), once.start[rows])
    solve = solving(problem, 1e-6, working_set=128)
    assert len(solve.index) == 37
    assert_certified(solve, problem, 1e-6)
