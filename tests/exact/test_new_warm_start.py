"""A new warm start takes one generator and one entry in the table."""

import numpy as np
import pytest
from sklearn import svm
from sklearn.datasets import dump_svmlight_file

import streamsvm
from streamsvm.cli.main import main
from streamsvm.trainers.exact.solving import ActiveSet, solve_together
from streamsvm.trainers.exact.train import WARM_STARTS
from tests.oracle import blobs


@pytest.fixture
def supports(monkeypatch):
    """Registers the warm start "even_rows", and lists the support vectors that each of its runs found."""
    found = []

    def even_rows(context, state):
        rows = np.arange(0, context.n_rows, 2)
        sets = (ActiveSet(dual, context.members(dual.problem, rows), context.tol) for dual in state.duals)
        list(solve_together(context, "even", rows, sets))
        found.append(state.support())
        yield state

    monkeypatch.setitem(WARM_STARTS, "even_rows", even_rows)
    return found


def test_a_registered_warm_start_runs_and_the_finish_reaches_the_optimum(supports):
    X, y = blobs(300)
    ours, theirs = streamsvm.SVC(strategy="even_rows", tol=1e-6).fit(X, y), svm.SVC(tol=1e-6).fit(X, y)
    assert len(supports[0]) and not (supports[0] % 2).any() and (ours.support_ % 2).any()
    assert ours.report_.converged and ours.report_.strategy == "even_rows"
    assert ours.decision_function(X) == pytest.approx(theirs.decision_function(X), abs=1e-4)


def test_stopping_after_it_is_reported_as_an_approximation(supports):
    report = streamsvm.SVC(strategy="even_rows", finish="none").fit(*blobs(100)).report_
    assert report.approximation == "the even_rows warm start alone" and not report.converged


def test_the_command_line_and_the_check_of_parameters_follow_the_table(supports, tmp_path):
    X, y = blobs(60)
    dump_svmlight_file(X, y, data := str(tmp_path / "rows.txt"), zero_based=False)
    assert main(["train", "-q", "--strategy", "even_rows", data, str(tmp_path / "model.h5")]) == 0
    assert len(supports) == 1
    with pytest.raises(SystemExit, match="2"):
        main(["train", "--strategy", "odd_rows", data])
    with pytest.raises(ValueError, match=r'strategy must be "auto", .*"hierarchical"; got \'odd_rows\''):
        streamsvm.SVC(strategy="odd_rows").fit(X, y)
