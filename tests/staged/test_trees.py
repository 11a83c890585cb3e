"""The trees that cut rows into cells, and the weights of a blend."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from streamsvm.kernels.learned.metrics import Points
from streamsvm.trainers.staged.blend import average_weights, step_length
from streamsvm.trainers.staged.trees import grafted, grown


def points_of(n_rows, n_values, random):
    """Two coordinates and a level with its radius, each of few or many values."""
    values = random.integers(n_values, size=(n_rows, 3)) / [7, 1000, 1]
    return Points(np.c_[values, np.full(n_rows, 0.3)], 2, -1.0)


@given(st.integers(1, 900), st.sampled_from([1, 2, 5, 10**6]), st.integers(1, 200), st.integers(0, 99))
def test_a_cell_is_too_large_only_if_its_rows_are_equal_and_a_row_finds_its_cell_again(n_rows, n_values, most, seed):
    points = points_of(n_rows, n_values, random := np.random.default_rng(seed))
    tree, cells = grown(points, most, random)
    assert np.array_equal(tree.cells(points), cells) and np.bincount(cells, minlength=tree.n_cells).all()
    assert all(
        not np.ptp(points.values[cells == one], axis=0).any() for one in np.flatnonzero(np.bincount(cells) > most)
    )
    rounded = points._replace(values=points.values + 1e-9 * random.normal(size=points.values.shape))
    assert np.array_equal(tree.cells(rounded), cells)


@given(st.integers(1, 600), st.integers(1, 300), st.integers(0, 99))
def test_a_grafted_tree_numbers_the_cells_of_its_branches_in_turn(most_top, most, seed):
    points = points_of(500, 50, random := np.random.default_rng(seed))
    (top, buckets), expected, branches = grown(points, most_top, random), np.zeros(500), []
    for bucket in range(top.n_cells):
        branch, cells = grown(points.subset(buckets == bucket), most, random)
        expected[buckets == bucket] = cells + sum(one.n_cells for one in branches)
        branches.append(branch)
    assert np.array_equal(grafted(top, branches).cells(points), expected)


def test_independent_errors_are_weighted_by_their_precision_and_a_useless_term_is_left_out():
    targets, *errors = np.random.default_rng(0).normal(size=(4, 20_000, 1))
    outputs = [targets + errors[0], targets + 2 * errors[1], targets + 3 * errors[0] + errors[2]]
    assert average_weights(outputs, targets, np.ones(20_000)) == pytest.approx([0.8, 0.2, 0], abs=0.02)
    assert average_weights([targets, targets], targets, np.ones(20_000)) == pytest.approx([0.5, 0.5])
    assert [step_length(one * targets, targets, np.ones(20_000)) for one in (2, -1, 0)] == pytest.approx([0.5, 0, 0])
