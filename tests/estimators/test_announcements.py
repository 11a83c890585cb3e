"""What a fit warns of, and what it logs."""

import logging
import warnings

import numpy as np
import pytest
from sklearn.exceptions import ConvergenceWarning

from streamsvm import SVC, NuSVC, grid_search
from tests.oracle import blobs

SHORTCUTS = [
    ("fit", {"finish": "none"}),
    ("fit", {"finish": "route", "n_partitions": 2}),
    ("fit", {"finish": "none", "subsample": 0.9}),
    ("partial_fit", {}),
]
EXACT_SOLVES = [("fit", {}), *SHORTCUTS[2:]]


@pytest.mark.parametrize(("method", "parameters"), SHORTCUTS)
def test_an_approximation_that_ran_to_its_end_does_not_warn(method, parameters):
    with warnings.catch_warnings(action="error"):
        model = getattr(SVC(**parameters), method)(*blobs(100))
    assert not model.report_.converged


@pytest.mark.parametrize(("method", "parameters"), EXACT_SOLVES)
def test_a_solve_that_max_iter_cuts_short_warns_at_the_callers_line(method, parameters):
    with pytest.warns(ConvergenceWarning, match="SVC: stopped at 3 iterations") as caught:
        getattr(SVC(max_iter=3, **parameters), method)(*blobs(100))
    assert [warning.filename for warning in caught] == [__file__]


@pytest.mark.parametrize(("method", "parameters"), EXACT_SOLVES)
@pytest.mark.parametrize("n_classes", [2, 4])
def test_a_nu_that_leaves_any_pair_no_margin_warns(method, parameters, n_classes):
    y = np.arange(200) % n_classes
    X = np.random.default_rng(0).normal(size=(200, 1)) + (3 * y * (y > 1))[:, None]  # only 0 and 1 coincide
    with pytest.warns(ConvergenceWarning, match="nu is too small"):
        getattr(NuSVC(kernel="linear", nu=0.3, **parameters), method)(X, y)


def test_a_pair_of_classes_that_have_not_come_yet_is_not_said_to_lack_a_margin():
    with warnings.catch_warnings(action="error"):
        NuSVC().partial_fit(*blobs(100), classes=[0, 1, 2, 3])


@pytest.mark.parametrize("verbose", [False, True])
def test_only_a_verbose_fit_logs_its_outcome(caplog, capsys, verbose):
    model = SVC(verbose=verbose).fit(*blobs(100))
    assert (f"SVC took {model.report_.iterations} iterations" in caplog.text) == verbose
    assert capsys.readouterr() == ("", "")


def test_verbose_is_seen_where_logging_was_never_set_up(capsys, monkeypatch):
    monkeypatch.setattr(logging.getLogger("streamsvm"), "propagate", False)
    SVC(verbose=True).fit(*blobs(100))
    assert "optimal: the gap over every row is within tol" in capsys.readouterr().err


def test_a_verbose_search_logs_its_jobs_and_the_refit_but_no_folds(caplog):
    grid_search(SVC(verbose=True, strategy="incremental"), *blobs(60), grid={"C": [1, 2]}, folds=3)
    assert caplog.messages[0] == "searching: 1 of 3 jobs"
    assert caplog.text.count("SVC took") == 1
