"""The compiled scan for KKT violations, and the choice of a working set."""

import numpy as np
import pytest

from streamsvm.kernels import Polynomial
from streamsvm.kernels.threads import ThreadGroup
from streamsvm.solver.selection import ViolationScan, neighbourhoods, worst_violators
from tests.solver.programs import SHAPES, flattened, program, somewhere

NONE = np.zeros(0, np.int64)


def scanned(shape):
    """The solver's arguments, and the KKT violations as [index set, variable]."""
    problem = program(shape, 300)
    beta, dual, index_sets = somewhere(problem), problem.dual, []
    negative_gradient = problem.negative_gradient(beta)
    multipliers = np.array([np.median(negative_gradient[own]) for own in problem.sums]) + 1e-3
    for own, multiplier in zip(problem.sums, multipliers, strict=True):
        index_sets.append(np.where(own & (beta < dual.upper), negative_gradient - multiplier, -np.inf).ravel())
        index_sets.append(np.where(own & (beta > dual.lower), multiplier - negative_gradient, -np.inf).ravel())
    return (*flattened(dual, problem.at(beta)), multipliers), np.array(index_sets)


@pytest.mark.parametrize("shape", SHAPES)
def test_the_scan_finds_the_worst_violators_and_counts_the_violators_and_the_free(shape):
    arguments, violations = scanned(shape)
    scan, worst = ViolationScan.of(*arguments), violations.max(axis=1)
    np.testing.assert_allclose(violations[np.arange(len(violations)), scan.worst], worst)
    np.testing.assert_allclose(scan.violations, violations.max(axis=0).reshape(300, -1).max(axis=1), atol=1e-12)
    assert scan.gap == pytest.approx((worst[0::2] + worst[1::2]).max())
    assert scan.n_violators == (violations.max(axis=0) >= 0).sum()
    assert scan.n_free == (np.isfinite(violations).sum(axis=0) == 2).sum()


@pytest.mark.parametrize("shape", SHAPES)
def test_a_working_set_has_as_many_violators_of_each_index_set_and_none_that_is_kept(shape):
    arguments, violations = scanned(shape)
    kept = np.arange(0, violations.shape[1], 3)
    chosen = worst_violators(*arguments, kept, 24, 0)
    assert not np.isin(chosen, kept).any()
    assert (violations[:, chosen] > 0).sum(axis=1).tolist() == [24 // len(violations)] * len(violations)


def test_the_choice_favours_the_worse_violators_and_varies_with_the_seed():
    arguments, violations = scanned("classification")
    violation = violations.max(axis=0)
    first, again, other = (worst_violators(*arguments, NONE, 24, seed) for seed in (1, 1, 2))
    assert np.array_equal(first, again) and set(first) != set(other)
    assert violation[first].mean() > 1.4 * violation[violation > 0].mean()


def test_a_working_set_large_enough_for_all_has_every_variable():
    arguments, _ = scanned("nu regression")
    assert set(worst_violators(*arguments, NONE, 4 * 600, 0)) == set(range(600))


def test_a_neighbourhood_under_a_polynomial_kernel_has_the_rows_in_the_violators_direction_however_short():
    angles, lengths = np.linspace(0, 1.5, 100), np.linspace(1, 100, 100)
    rows = np.vstack([lengths[:, None] * np.column_stack([np.cos(angles), np.sin(angles)]), [0, 0]])
    operator = Polynomial(degree=3, gamma=1.0, coef0=0.0).prepare(rows)
    (found,) = neighbourhoods(operator.all(), np.append(1.0, np.linspace(0, 0.5, 100)), 10, 1, ThreadGroup())
    assert sorted(found[:8]) == list(range(8))
