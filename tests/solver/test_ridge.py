import tracemalloc

import numpy as np
import pytest
from scipy.spatial.distance import cdist

from streamsvm.kernels.learned import tiles
from streamsvm.kernels.learned.metrics import Points
from streamsvm.kernels.threads import Stopped, ThreadGroup
from streamsvm.solver.ridge.batch import inverse, sandwich
from streamsvm.solver.ridge.cells import cell_bytes, solve_cells
from streamsvm.solver.ridge.whole import solve_whole, whole_bytes

METRICS = ["manhattan", "categories", "laplace", "soft"]
SIZES = [1, 2, 7, 15, 16, 17, 31, 33, 64, 65, 130, 300]


def random_points(metric, n_rows, dtype=np.float32, seed=0):
    random = np.random.default_rng(seed)
    values = random.normal(size=(n_rows, 5)) / 2
    if metric == "categories":
        levels = random.integers(3, size=(n_rows, 2))
        values = np.hstack([values, levels, np.array([0.1, 0.3, 0.7])[levels]])
    return Points(values.astype(dtype), 5, {"laplace": 0.0, "soft": 0.7}.get(metric, -1.0))


def plain_gram(rows, vectors, constant):
    x, z, n = rows.values.astype(float), vectors.values.astype(float), rows.n_coordinates
    if rows.softness >= 0:
        return np.exp(rows.softness - np.sqrt(rows.softness**2 + cdist(x, z, "sqeuclidean"))) + constant
    distances, n_levels = cdist(x[:, :n], z[:, :n], "cityblock"), (x.shape[1] - n) // 2
    for at in range(n, n + n_levels):
        distances += (x[:, at, None] != z[:, at]) * (x[:, at + n_levels, None] + z[:, at + n_levels])
    return np.exp(-distances) + constant


def refitted_residuals(matrix, targets):
    """Each row's target, less its prediction by a fit to the other rows."""
    residuals = np.array(targets, float)
    for row in range(len(matrix)):
        rest = np.arange(len(matrix)) != row
        residuals[row] -= matrix[row, rest] @ np.linalg.solve(matrix[rest][:, rest], targets[rest])
    return residuals


def random_ridges(n_rows):
    return np.random.default_rng(1).uniform(0.05, 0.5, n_rows).astype(np.float32)


def random_targets(*shape):
    return np.random.default_rng(2).normal(size=shape).astype(np.float32)


def assert_close(found, expected, tolerance=1e-4):
    assert found.shape == expected.shape
    np.testing.assert_allclose(found, expected, rtol=0, atol=tolerance * np.abs(expected).max(initial=0))


@pytest.mark.parametrize("n_rows", [*SIZES, 600])
def test_inverse_and_sandwich_are_symmetric_and_match_numpy(n_rows):
    gram, ridges = tiles.gram(random_points("manhattan", n_rows), constant=0.5), random_ridges(n_rows)
    before, b = gram.copy(), 1e-12 * random_targets(n_rows) ** 2
    expected, found = np.linalg.inv(gram.astype(float) + np.diag(ridges)), inverse(gram, ridges)
    product = sandwich(found, b)
    assert_close(found, expected)
    assert_close(product, expected * b @ expected)
    assert (found == found.T).all() and (product == product.T).all() and (gram == before).all()


@pytest.mark.parametrize("twin", [1, 20, 99])
def test_a_singular_matrix_has_no_inverse(twin):
    points = random_points("manhattan", 100)
    points.values[twin] = points.values[0]
    assert inverse(tiles.gram(points), np.zeros(100)) is None


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize(("n_rows", "n_train", "n_outputs"), [(1, 0, 1), (16, 16, 2), (33, 5, 17), (150, 70, 140)])
def test_whole_residuals_are_those_of_refitting_without_each_row(metric, n_rows, n_train, n_outputs):
    points, ridges, targets = random_points(metric, n_rows), random_ridges(n_rows), random_targets(n_rows, n_outputs)
    matrix = plain_gram(points, points, 0.5) + np.diag(ridges)
    coefficients, residuals = solve_whole(ThreadGroup(1), points, targets, ridges, n_train, 0.5)
    assert_close(coefficients, np.linalg.solve(matrix, targets))
    assert_close(residuals, refitted_residuals(matrix, targets)[n_train:])


@pytest.mark.parametrize(("metric", "n_outputs"), list(zip(METRICS, [1, 3, 8, 135], strict=True)))
def test_both_tracks_of_each_cell_match_refitting(metric, n_outputs):
    sizes, n_train = [140, 1, 1, 0, 16, 17, 33, 70, 5], [101, 0, 1, 0, 16, 16, 0, 64, 3]
    bounds = np.cumsum([0, *sizes])
    points, ridges = random_points(metric, bounds[-1]), random_ridges(bounds[-1])
    targets = random_targets(bounds[-1], 2, n_outputs)
    coefficients, residuals = solve_cells(ThreadGroup(1), points, bounds, np.array(n_train), targets, ridges, 0.5)
    for start, stop, t in zip(bounds, bounds[1:], n_train, strict=False):
        cell, y = points.subset(slice(start, stop)), targets[start:stop]
        matrix = plain_gram(cell, cell, 0.5) + np.diag(ridges[start:stop])
        assert_close(coefficients[start:stop], np.linalg.solve(matrix, y[:, 0]))
        assert_close(residuals[start:stop, 0], refitted_residuals(matrix, y[:, 0]))
        assert_close(residuals[start : start + t, 1], refitted_residuals(matrix[:t, :t], y[:t, 1]))
        predicted = matrix[t:, :t] @ np.linalg.solve(matrix[:t, :t], y[:t, 1])
        assert_close(residuals[start + t : stop, 1], y[t:, 1] - predicted)


def test_held_out_targets_change_nothing_else_in_the_second_track():
    points, ridges, targets = random_points("laplace", 90), random_ridges(90), random_targets(90, 2, 3)
    cell = (ThreadGroup(), points, np.array([0, 90]), np.array([53]))
    coefficients, residuals = solve_cells(*cell, targets, ridges, 1.0)
    targets[53:, 1] = np.nan
    same_coefficients, spoilt = solve_cells(*cell, targets, ridges, 1.0)
    assert (spoilt[:53] == residuals[:53]).all() and (spoilt[:, 0] == residuals[:, 0]).all()
    assert (same_coefficients == coefficients).all()


def both_solutions(points, targets, ridges, constant=1.0):
    """The coefficients and leave-one-out residuals from each solver."""
    threads, n_rows = ThreadGroup(), len(targets)
    tracks = np.stack([targets, targets], axis=1)
    cell = solve_cells(threads, points, np.array([0, n_rows]), np.array([n_rows]), tracks, ridges, constant)
    return solve_whole(threads, points, targets, ridges, 0, constant), (cell[0], cell[1][:, 0])


def test_repeated_rows_without_a_ridge_still_predict_each_other():
    twice = np.tile(np.arange(100), 2)
    points, targets = random_points("manhattan", 100).subset(twice), random_targets(100, 1)[twice]
    for coefficients, residuals in both_solutions(points, targets, np.zeros(200)):
        assert_close(plain_gram(points, points, 1.0) @ coefficients, targets, 0.01)
        assert np.abs(residuals).max() < 0.05


def test_coefficients_of_a_smooth_kernel_with_a_small_ridge_give_the_right_fit():
    values = np.random.default_rng(0).normal(size=(2000, 3)).astype(np.float32) / 2
    points, targets = Points(values, 3, 3.0), np.sin(3 * values[:, :1]) + random_targets(2000, 1) / 10
    gram = plain_gram(points, points, 1.0)
    expected = gram @ np.linalg.solve(gram + 1e-4 * np.eye(2000), targets)
    for coefficients, _ in both_solutions(points, targets, np.full(2000, 1e-4)):
        assert np.abs(gram @ coefficients - expected).mean() < 0.08


def test_a_row_with_an_infinite_ridge_is_predicted_and_has_no_influence():
    points, ridges, targets = random_points("soft", 40), random_ridges(40), random_targets(40, 1)
    matrix = plain_gram(points, points, 1.0) + np.diag(ridges)
    expected, ridges[0] = np.linalg.solve(matrix[1:, 1:], targets[1:]), np.inf
    for coefficients, residuals in both_solutions(points, targets, ridges):
        assert_close(coefficients[1:], expected)
        assert_close(residuals[0], targets[0] - matrix[0, 1:] @ expected)


def test_a_matrix_that_no_ridge_mends_is_refused():
    points, ridges = random_points("soft", 9), random_ridges(9)
    with pytest.raises(ValueError, match="cannot be factorised"):
        solve_whole(ThreadGroup(), points, random_targets(9, 1), ridges, 0, np.nan)
    with pytest.raises(ValueError, match="cannot be factorised"):
        solve_cells(ThreadGroup(), points, np.array([0, 9]), np.array([9]), random_targets(9, 2, 1), ridges, np.nan)


def test_both_solvers_heed_a_deadline():
    points, ridges, late = random_points("soft", 9), random_ridges(9), ThreadGroup(deadline=0.0)
    with pytest.raises(Stopped):
        solve_whole(late, points, random_targets(9, 1), ridges, 0, 1.0)
    with pytest.raises(Stopped):
        solve_cells(late, points, np.array([0, 9]), np.array([9]), random_targets(9, 2, 1), ridges, 1.0)


def peak_bytes(function, *arguments):
    function(*arguments)  # so that compiling is not counted
    tracemalloc.start()
    try:
        function(*arguments)
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("n_outputs", [1, 150])
def test_the_solvers_allocate_what_they_declare(n_outputs):
    points, ridges, targets = random_points("soft", 900), random_ridges(900), random_targets(900, 2, n_outputs)
    whole = peak_bytes(solve_whole, ThreadGroup(), points, targets[:, 0], ridges, 0, 1.0)
    cell = peak_bytes(solve_cells, ThreadGroup(), points, np.array([0, 900]), np.array([700]), targets, ridges, 1.0)
    assert 0.8 < whole / whole_bytes(900, 5, n_outputs) <= 1
    assert 0.8 < (cell - 1.5 * targets.nbytes) / cell_bytes(900, 5, n_outputs) <= 1


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float32, 1e-5), (np.float64, 1e-13)])
def test_gram_and_sums_match_the_formula(metric, dtype, tolerance):
    for n_rows, n_vectors, n_outputs in [(1, 600, 1), (17, 1, 26), (33, 257, 4), (0, 3, 2), (3, 0, 2)]:
        rows, vectors = random_points(metric, n_rows, dtype), random_points(metric, n_vectors, dtype, seed=3)
        expected, coefficients = plain_gram(rows, vectors, 0.3), random_targets(n_vectors, n_outputs)
        assert_close(tiles.gram(rows, vectors, 0.3), expected, tolerance)
        assert_close(tiles.sums(rows, vectors, coefficients, 0.3), expected @ coefficients, 10 * tolerance)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_the_gram_of_points_with_themselves_is_filled_on_both_sides(dtype):
    for n_rows in SIZES:
        points = random_points("categories", n_rows, dtype)
        assert_close(tiles.gram(points), plain_gram(points, points, 0.0), 1e-5)


def test_cell_sums_give_each_row_the_bits_that_it_gets_alone_with_its_cell():
    row_bounds, vector_bounds = np.array([0, 19, 19, 22, 23]), np.array([0, 300, 310, 310, 330])
    rows, vectors = random_points("categories", 23, float), random_points("categories", 330, float, seed=3)
    coefficients = random_targets(330, 5)
    found = tiles.cell_sums(rows, row_bounds, vectors, vector_bounds, coefficients, 0.3)
    for row, cell in enumerate(np.repeat(range(4), np.diff(row_bounds))):
        own = slice(*vector_bounds[cell : cell + 2])
        assert (found[row] == tiles.sums(rows.subset([row]), vectors.subset(own), coefficients[own], 0.3)).all()


@pytest.mark.parametrize("metric", ["manhattan", "categories"])
@pytest.mark.parametrize("n_rows", SIZES)
def test_manhattan_gradient_sums_the_signs_and_gives_ties_none(metric, n_rows):
    points, slopes = random_points(metric, n_rows), random_targets(n_rows, n_rows)
    points.values[:, 0] = points.values[:, 0].round()
    x, slopes = points.values[:, : (5 + points.values.shape[1]) // 2].astype(float), slopes + slopes.T
    signs = np.sign(x[:, None] - x)
    signs[:, :, 5:] **= 2
    assert_close(tiles.manhattan_gradient(points, slopes), 2 * np.einsum("ij,ijk->ik", slopes, signs))
