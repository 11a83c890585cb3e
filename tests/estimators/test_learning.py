import json
from types import SimpleNamespace

import numpy as np
import pytest
from scipy import optimize, sparse
from sklearn.exceptions import ConvergenceWarning

import streamsvm
from streamsvm import SVC, SVR, NuSVC, OneClassSVM, grid_search
from streamsvm.cli.main import main
from streamsvm.execution.session import Session, reporting
from streamsvm.execution.settings import Resources
from streamsvm.fitting import pipeline
from streamsvm.fitting.learning import family, learn, search, trials
from streamsvm.fitting.learning.leave_one_out import Point, loss_and_gradient
from streamsvm.fitting.learning.neighbourhoods import Neighbourhoods
from streamsvm.kernels import RBF, Function, Linear
from streamsvm.kernels.threads import ThreadGroup
from streamsvm.problems.labels import Data, Labels
from streamsvm.rows.source import MemoryRows
from streamsvm.tuning import learned
from tests.oracle import blobs


def chequers_among_noise(n_rows, seed=0, n_useless=4):
    X = np.random.default_rng(seed).uniform(0, 3, size=(n_rows, 2 + n_useless))
    return X, np.floor(X[:, :2]).sum(axis=1).astype(int) % 2


@pytest.mark.parametrize("layout", [np.asarray, sparse.csr_array])
def test_useless_features_get_small_gammas_and_the_model_is_the_optimum_for_its_gammas(layout, tmp_path):
    (X, y), test = chequers_among_noise(500), chequers_among_noise(2000, seed=1)
    model = SVC(gamma="learn", C=10).fit(layout(X), y)
    assert model.gamma_[:2].min() > 30 * model.gamma_[2:].max()
    assert model.score(*test) > 0.9 > 0.75 > max(SVC(gamma=g, C=10).fit(X, y).score(*test) for g in (0.25, 1, 4))
    assert model.report_.objective == pytest.approx(SVC(gamma=model.gamma_, C=10).fit(X, y).report_.objective, rel=1e-4)
    model.save(tmp_path / "model.h5")
    loaded = streamsvm.load(tmp_path / "model.h5")
    assert loaded.gamma == "learn" and (loaded.gamma_ == model.gamma_).all() and loaded.verify(X, y).converged


def test_regression_learns_unscaled_features_and_the_weights_of_a_sum():
    X = np.random.default_rng(0).normal(size=(900, 4))
    X, y = X * [1000, 1, 1, 0.01], np.sin(3 * X[:, 0]) + X[:, 3] ** 2
    assert SVR(gamma="learn", C=10).fit(X[:400], y[:400]).score(X[400:], y[400:]) > 0.9
    summed = SVR(kernel=RBF() + RBF(50), gamma="learn", C=10, scale="standard").fit(X[:400], y[:400])
    assert summed.kernel_.weights[0] > 5 * summed.kernel_.weights[1] and summed.gamma_[1] == 50


def test_one_gamma_is_kept_where_it_does_as_well():
    """One gamma is ideal here, but on so few unseen rows the learned ones sometimes lead by chance."""
    samples = np.random.default_rng(0).normal(size=(6, 300, 12))
    assert sum(np.ndim(SVC(gamma="learn").fit(X, X.sum(axis=1) > 0).gamma_) for X in samples) <= 3


@pytest.mark.parametrize(
    ("unseen", "seen", "wins"), [(2.5, 0, True), (1.5, 5, True), (1.5, 2, False), (0.5, 20, False)]
)
def test_a_small_lead_on_the_unseen_rows_wins_only_if_all_rows_bear_it_out(unseen, seen, wins):
    """The leads are in standard errors, on the first 100 rows and on the other 400."""
    rows, learner = np.arange(500), object.__new__(learn._Learner)
    learner.rows = SimpleNamespace(folds=lambda rows: rows // 100)
    gains = (-1.0) ** rows + np.where(rows < 100, unseen / 10, seen / 20)
    learned, plain = (learn._Candidate(None, SimpleNamespace(rows=rows, losses=one)) for one in (-gains, 0 * gains))
    assert learner._wins(learned, plain) == wins


@pytest.mark.parametrize("y", [np.arange(40) % 3, np.sin(np.arange(40.0)), np.eye(3, dtype=np.int8)[np.arange(40) % 3]])
def test_the_gradient_is_that_of_the_leave_one_out_loss(y, monkeypatch):
    monkeypatch.setattr(family, "_rounded", lambda logarithm: float(np.exp(logarithm)))
    random, kernels = np.random.default_rng(0), family.Family(RBF() + 0.5 * Linear(), None, 3)
    X, labels = random.normal(size=(40, 3)), Labels(np.arange(40), y, random.random(40))
    point = Point(kernels.plain(0.5)._replace(offsets=np.array([[0.3, -0.2, 0.1], [0, 0, 0]])), 0.0, 1.0)

    def at(flat):
        return loss_and_gradient(ThreadGroup(), kernels, point.like(flat), X, labels)

    ahead, behind = (optimize.approx_fprime(point.flat(), lambda flat: at(flat)[0], step) for step in (0.01, -0.01))
    np.testing.assert_allclose(at(point.flat())[1], (ahead + behind) / 2, atol=0.01)


def test_a_neighbourhood_is_the_nearest_of_all_the_rows_under_the_kernel():
    X = np.random.default_rng(0).random((50_000, 2))
    with Session(Resources()) as session:
        sets = Neighbourhoods(session, Data(MemoryRows(X), None), 0).cut(RBF((100.0, 1.0)), 100, 5, 0)
    for rows in sets:
        width, height = np.ptp(X[rows], axis=0)
        assert len(rows) == 100 and width < 0.03 and 3 * width < height


def test_a_checkpoint_keeps_the_learned_kernel(tmp_path, monkeypatch):
    X, y = chequers_among_noise(200)
    first = SVC(gamma="learn", scale="minmax", checkpoint=tmp_path / "run.h5").fit(X, y)
    monkeypatch.setattr(pipeline, "learn", None)
    again = SVC(gamma="learn", scale="minmax", checkpoint=tmp_path / "run.h5").fit(X, y)
    np.testing.assert_array_equal(again.decision_function(X), first.decision_function(X))


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("options", [{"max_time": 1e-9}, {"kernel": "poly"}, {"kernel": "linear"}, {"memory": "16MB"}])
def test_it_works_with_other_settings(options):
    X, y = blobs(200, n_classes=3, spread=0.4)
    assert SVC(gamma="learn", **options).fit(np.column_stack([X, 0 * y]), y, y % 2 + 1).score(np.c_[X, 0 * y], y) > 0.7


def test_one_class_has_no_labels_to_learn_from():
    with pytest.raises(ValueError, match="gamma must be"):
        OneClassSVM(gamma="learn").fit(blobs()[0])


def test_a_search_learns_once_and_on_large_data_scores_on_neighbourhoods(tmp_path, monkeypatch):
    for module in (learn, trials, learned):
        monkeypatch.setattr(module, "WHOLE_ROWS", 1000)
    for module, name, value in ((trials, "_ROWS", 500), (trials, "_NEIGHBOURHOODS", 3), (search, "_ROWS", 150)):
        monkeypatch.setattr(module, name, value)
    (X, y), heard = chequers_among_noise(4000, n_useless=2), []
    model, options = SVC(gamma="learn", scale="standard"), {"grid": {"C": [0.01, 10]}, "checkpoint": tmp_path / "s.h5"}
    with reporting(heard.append):
        result = streamsvm.grid_search(model, X, y, **options)
    assert len(result.table) == 6 and result.table[0].rows <= 1500 and result.best_params_["C"] == 10
    assert result.best_estimator_.score(*chequers_among_noise(2000, 1, 2)) > 0.95
    assert result.best_estimator_.scale == "standard" and any(one.note.startswith("best 0.9") for one in heard)
    monkeypatch.setattr(pipeline, "learn", None)
    assert streamsvm.grid_search(model, X, y, refit=False, **options).table == result.table


def test_the_commands_learn_show_and_draw_the_gammas(tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with streamsvm.DatasetWriter("data.h5") as writer:
        writer.write(*chequers_among_noise(300, n_useless=2))
    assert main(["train", "-g", "learn", "data.h5", "model.txt"]) == 1
    assert "a gamma for each feature" in capsys.readouterr().err
    assert main(["tune", "-q", "-g", "learn", "--log2c", "1,3,2", "data.h5", "model.h5"]) == 0
    assert main(["info", "model.h5", "--json", "--picture", "again.svg"]) == 0
    gammas = json.loads(capsys.readouterr().out)["gammas"]
    assert list(gammas.values()) == streamsvm.load("model.h5").gamma_.tolist() and gammas["0"] > 10 * gammas["3"]
    assert (tmp_path / "model.features.png").stat().st_size > 5000 and "<svg" in (tmp_path / "again.svg").read_text()


def test_a_search_on_neighbourhoods_takes_class_weights_and_nu(monkeypatch):
    for module in (learned, trials):
        monkeypatch.setattr(module, "WHOLE_ROWS", 500)
    monkeypatch.setattr(trials, "_ROWS", 300)
    X = np.random.default_rng(0).normal(size=(1200, 2))
    y = (X > 0) @ [1, 2]
    X += np.sign(X) / 2 + 50 * (y[:, None] == 3)
    assert grid_search(SVC(gamma="learn", class_weight={3: 2}), X, y, grid={"C": [1]}).best_score_ > 0.95
    assert grid_search(NuSVC(gamma="learn"), X, y % 2, grid={"nu": [0.3]}, folds=2).best_score_ > 0.95


def test_learning_that_max_time_cuts_short_says_so_and_leaves_time_for_the_fit(monkeypatch):
    monkeypatch.setattr(learn, "_TIME_SHARES", (0, 0, 0))
    with pytest.warns(ConvergenceWarning, match="cut the learning of the gammas short"):
        model = SVC(gamma="learn", max_time=100).fit(*chequers_among_noise(300))
    assert model.report_.converged and np.ndim(model.gamma_) == 0


def test_rows_that_are_not_numbers_are_refused():
    same = Function(lambda A, B: np.equal.outer(list(A), list(B)).astype(float))
    with pytest.raises(ValueError, match="needs rows of numbers"):
        SVC(gamma="learn", kernel=same + same).fit(list("ab" * 20), [0, 1] * 20)
