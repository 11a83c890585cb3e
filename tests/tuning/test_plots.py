import io
import subprocess
import sys

import numpy as np
import pytest

from streamsvm import SVC, OneClassSVM
from streamsvm.model.report import Report
from streamsvm.tuning.plots import plot_boundary, plot_convergence, plot_search
from streamsvm.tuning.result import Cell, SearchResult
from tests.oracle import blobs


def drawn(figure):
    figure.savefig(io.BytesIO(), dpi=20)
    return figure.axes[0]


def result_of(gammas, score):
    table = [Cell({"C": C, "gamma": g}, score(C, g), (), 10) for C in (0.5, 2, 8) for g in gammas]
    best = max(table, key=lambda cell: cell.score)
    return SearchResult("accuracy", best.params, best.score, None, table)


def test_the_highest_contour_surrounds_the_best_cell():
    axes = drawn(plot_search(result_of((1 / 16, 1 / 4, 1, 4), lambda C, g: 0.9 if (C, g) == (2, 1 / 4) else 0.5)))
    np.testing.assert_allclose(axes.collections[0].get_paths()[-1].vertices - [1, -2], 0, atol=0.1)
    assert axes.lines[-1].get_xydata().tolist() == [[1, -2]]


def test_equal_scores_can_be_drawn():
    assert "best 100" in drawn(plot_search(result_of((1, 2), lambda C, g: 1.0))).get_title()


def test_one_numeric_parameter_gives_a_curve_of_the_best_of_the_others():
    axes = drawn(plot_search(result_of(("scale", "auto"), lambda C, g: C / (16 if g == "scale" else 32))))
    assert axes.lines[0].get_xydata().tolist() == [[-1, 3.125], [1, 12.5], [3, 50]]


def test_the_convergence_curve_ends_within_tol():
    assert drawn(plot_convergence(SVC().fit(*blobs()).report_)).lines[0].get_ydata()[-1] <= 1e-3


def test_a_report_with_no_history_shows_what_it_has():
    assert drawn(plot_convergence(Report(True, 1e-4, -1.0, 0.0, seconds=2))).lines[0].get_xydata().tolist() == [
        [2, 1e-4]
    ]
    assert drawn(plot_convergence(Report(False, None, None, None))).texts[0].get_text() == "no gap was measured"


def test_the_drawn_boundary_is_where_the_decision_value_is_zero():
    X, y = blobs(100, 2)
    svc = SVC().fit(X, y)
    boundary = drawn(plot_boundary(svc, X, y)).collections[-1].get_paths()[1].vertices
    assert np.abs(svc.decision_function(boundary)).max() < 0.01


def test_class_names_are_shown_as_they_are():
    X, y = blobs(60, 2, n_classes=3)
    y = np.array(["$a^$", "_b", "c"])[y]
    assert len(drawn(plot_boundary(SVC().fit(X, y), X, y)).figure.legends[0].texts) == 3


def test_a_boundary_needs_two_features():
    X = blobs(60, 3)[0]
    assert drawn(plot_boundary(OneClassSVM().fit(X[:, :2]), X[:, :2])).collections
    with pytest.raises(ValueError, match="exactly two features"):
        plot_boundary(OneClassSVM().fit(X), X)


def test_matplotlib_loads_only_when_used_and_pyplot_never():
    script = """
import sys, streamsvm.tuning.grid, streamsvm.tuning.plots as plots
assert "matplotlib" not in sys.modules
plots.plot_convergence(plots.Report(True, 0.1, None, None))
assert "matplotlib.pyplot" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], check=True)
