import csv
import shutil
from pathlib import Path

import numpy as np
import pytest
from distributed import Client
from scipy import sparse
from sklearn import svm
from sklearn.metrics import accuracy_score, get_scorer
from sklearn.model_selection import GridSearchCV, KFold, StratifiedKFold

import streamsvm
from streamsvm import SVC, SVR, NuSVC, grid_search
from streamsvm.kernels import RBF, Linear
from streamsvm.tuning.jobs import can_use_path
from tests.oracle import blobs, gram, wave
from tests.work import counting

GRID = {"C": [30, 0.1, 1], "gamma": [0.02, 0.5]}
FOLDS = StratifiedKFold(3, shuffle=True, random_state=0)
FIXTURE = Path(__file__).parents[1] / "fixtures" / "search-v1.h5"


def scores(result):
    return [cell.score for cell in result.table]


def peer_scores(estimator, X, y, grid=GRID, folds=FOLDS, scoring=None):
    return GridSearchCV(estimator, grid, cv=folds, scoring=scoring).fit(X, y).cv_results_["mean_test_score"]


@pytest.mark.parametrize("strategy", ["auto", "incremental"])
@pytest.mark.parametrize(("n_classes", "layout"), [(2, np.asarray), (4, sparse.csr_array)])
def test_every_cell_is_grid_search_cvs(strategy, n_classes, layout):
    X, y = blobs(200, n_classes=n_classes)
    estimator = SVC(tol=1e-6, strategy=strategy, class_weight={0: 2.5})
    assert can_use_path(estimator) == (strategy == "auto")
    result = grid_search(estimator, layout(X), y, grid=GRID, folds=FOLDS)
    expected = peer_scores(svm.SVC(tol=1e-6, class_weight={0: 2.5}), X, y)
    np.testing.assert_allclose(scores(result), expected)
    assert result.best_score_ == pytest.approx(expected.max())
    refitted = svm.SVC(tol=1e-6, class_weight={0: 2.5}, **result.best_params_).fit(X, y)
    assert (result.best_estimator_.predict(X) == refitted.predict(X)).all()
    assert not hasattr(estimator, "classes_")


@pytest.mark.parametrize(("name", "metric"), [("SVR", None), ("NuSVR", "neg_mean_squared_error")])
def test_regression_scores_are_grid_search_cvs(name, metric):
    X, y = wave(123)  # ν × 82 rows / 2 is no whole number, so some vector is free and the intercept is unique
    result = grid_search(getattr(streamsvm, name)(tol=1e-6), X, y, grid=GRID, folds=KFold(3), metric=metric)
    expected = peer_scores(getattr(svm, name)(tol=1e-6), X, y, folds=KFold(3), scoring=metric)
    np.testing.assert_allclose(scores(result), expected, atol=1e-4)


@pytest.mark.parametrize("metric", ["balanced_accuracy", "f1", "f1_macro", "matthews_corrcoef", "roc_auc"])
def test_metrics_are_scikit_learns(metric):
    X, y = blobs(150, spread=2)
    result = grid_search(SVC(tol=1e-7), X, np.array(["no", "yes"])[y], grid=GRID, folds=FOLDS, metric=metric)
    np.testing.assert_allclose(scores(result), peer_scores(svm.SVC(tol=1e-7), X, y, scoring=metric), atol=1e-9)


@pytest.mark.parametrize(("name", "grid"), [("NuSVC", {"nu": [0.2, 0.6]}), ("LinearSVC", {"C": [1e-3, 0.1, 1]})])
def test_other_classifiers_score_as_their_namesakes(name, grid):
    X, y = blobs(150)
    result = grid_search(getattr(streamsvm, name)(tol=1e-7), X, y, grid=grid, folds=FOLDS, metric="roc_auc")
    expected = peer_scores(getattr(svm, name)(tol=1e-7), X, y, grid, scoring="roc_auc")
    np.testing.assert_allclose(scores(result), expected, atol=1e-3)


@pytest.mark.parametrize("options", [{"multi_class": "weston_watkins"}, {"multi_class": "ovr"}, {"finish": "none"}])
def test_variants_score_as_their_own_cold_fits(options):
    (X, y), estimator = blobs(90, n_classes=3), SVC(tol=1e-6, chunk_size=30 if "finish" in options else None, **options)
    result = grid_search(estimator, X, y, grid={"C": [0.1, 10]}, folds=FOLDS)
    np.testing.assert_allclose(scores(result), peer_scores(estimator, X, y, {"C": [0.1, 10]}))


def test_a_reduced_model_is_searched_too():
    X, y = blobs(200, spread=0.5)
    result = grid_search(streamsvm.ReducedSVC(n_basis=10), X, y, grid={"C": [1, 10], "gamma": [1e3, 0.1]}, folds=2)
    assert result.best_params_["gamma"] == 0.1 and result.best_score_ > 0.9


def test_the_weights_of_a_kernel_sum_can_be_searched():
    (X, y), weights = blobs(150, spread=2), (0.001, 0.5, 0.999)
    kernels = [weight * RBF(3.0) + (1 - weight) * Linear() for weight in weights]
    result = grid_search(SVC(tol=1e-6), X, y, grid={"kernel": kernels}, folds=FOLDS)
    grams = [weight * gram(X, X, gamma=3.0) + (1 - weight) * X @ X.T for weight in weights]
    expected = [peer_scores(svm.SVC(kernel="precomputed", tol=1e-6), one, y, {"C": [1]})[0] for one in grams]
    np.testing.assert_allclose(scores(result), expected)


@pytest.mark.parametrize(("kernel", "n_cells"), [("rbf", 110), ("linear", 11)])
def test_the_default_grid_has_gamma_only_where_it_matters_and_ties_go_to_the_least_c(kernel, n_cells):
    result = grid_search(SVC(kernel=kernel), *blobs(20, spread=0.01, n_features=30), folds=2, refit=False)
    assert len(result.table) == n_cells and result.best_estimator_ is None
    assert result.best_params_["C"] == min(cell.params["C"] for cell in result.table if cell.score == 1)


def test_a_file_larger_than_the_budget_scores_as_in_memory(tmp_path):
    X, y = blobs(6000, n_features=8, spread=0.7)
    X = np.tile(X, 50)  # 19 MB
    with streamsvm.DatasetWriter(tmp_path / "data.h5") as writer:
        writer.write(X, y)
    options = {"grid": {"C": [1, 4]}, "folds": 2, "refit": False}
    with streamsvm.open_dataset(tmp_path / "data.h5") as data:
        streamed = grid_search(SVC(memory="18MB", n_jobs=1), data, **options)
    np.testing.assert_allclose(scores(streamed), scores(grid_search(SVC(), X, y, **options)), atol=1e-3)


def test_a_cluster_gives_the_same_table():
    X, y = blobs(150)
    loopback = {"protocol": "tcp", "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with Client(processes=False, n_workers=2, threads_per_worker=1, **loopback) as client:
        result = grid_search(SVC(tol=1e-6, client=client), X, y, grid=GRID, folds=FOLDS)
        assert any("svm-search" in str(event[0]) for event in client.cluster.scheduler.transition_log)
    np.testing.assert_allclose(scores(result), peer_scores(svm.SVC(tol=1e-6), X, y))


def test_a_growing_sample_drops_poor_cells_and_keeps_a_good_one():
    X, y = blobs(900)
    grid = {"C": [0.01, 1, 100], "gamma": [1e-5, 1e-3, 0.1, 10, 1000]}
    full, quick = (grid_search(SVC(), X, y, grid=grid, folds=3, start_rows=rows) for rows in (None, 100))
    assert sorted(cell.rows for cell in quick.table) == [100] * 10 + [300] * 2 + [900] * 3
    assert quick.best_score_ > full.best_score_ - 0.01
    for ours, theirs in zip(quick.table, full.table, strict=True):
        assert ours.rows < 900 or ours.score == pytest.approx(theirs.score, abs=0.003)


@pytest.mark.parametrize("strategy", ["auto", "batch"])
def test_each_c_starts_from_the_optimum_of_the_one_before(strategy):
    (X, y), values = blobs(900), [1, 1.02, 1.04, 1.06]

    def steps(C):
        with counting() as work:
            grid_search(SVC(strategy=strategy), X, y, grid={"C": C, "gamma": [0.3]}, folds=FOLDS, refit=False)
        return work.steps

    assert steps(values) < 0.7 * sum(steps([C]) for C in values)


class Counting:
    def __init__(self, most=np.inf):
        self.calls, self.most = 0, most

    def __call__(self, truth, predicted):
        self.calls += 1
        if self.calls > self.most:
            raise KeyboardInterrupt
        return accuracy_score(truth, predicted)


def test_an_interrupted_search_resumes_without_repeating_its_work(tmp_path):
    (X, y), options = blobs(100), {"grid": GRID, "folds": FOLDS, "checkpoint": tmp_path / "search.h5"}
    with pytest.raises(KeyboardInterrupt):
        grid_search(SVC(tol=1e-6, n_jobs=1), X, y, metric=Counting(most=12), **options)
    result = grid_search(SVC(tol=1e-6, n_jobs=1), X, y, metric=(second := Counting()), **options)
    assert 6 <= second.calls <= 12  # of 18; two jobs that overtook the interrupted one are not saved
    np.testing.assert_allclose(scores(result), peer_scores(svm.SVC(tol=1e-6), X, y))


def stored_search(path, **changes):
    """The search that the version 1 fixture holds."""
    X = np.arange(48.0).reshape(24, 2) % 7
    pairs = [(np.arange(12), np.arange(12, 24)), (np.arange(12, 24), np.arange(12))]
    call = {"estimator": SVC(), "X": X, "y": X[:, 0] > 2, "grid": {"C": [0.01, 10]}, "folds": pairs}
    return grid_search(**call | {"metric": Counting(most=0), "checkpoint": path} | changes)


def test_a_version_1_file_still_resumes(tmp_path):
    with counting() as work:
        resumed = stored_search(shutil.copy(FIXTURE, tmp_path), metric=(metric := Counting()), refit=False)
    assert (metric.calls, work.steps) == (0, 0) and scores(resumed) == scores(stored_search(None, metric=None))


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"X": np.ones((24, 2))}, "digest of the rows"),
        ({"y": np.arange(24) % 2}, "digest of the labels"),
        ({"grid": {"C": [0.01, 20]}}, "the grid"),
        ({"folds": 2}, "digest of the folds"),
        ({"metric": "f1"}, "the metric"),
        ({"estimator": SVC(scale="minmax")}, "scale was None"),
    ],
)
def test_another_searchs_file_is_refused_and_left_alone(tmp_path, change, named):
    path = Path(shutil.copy(FIXTURE, tmp_path))
    with pytest.raises(ValueError, match=named):
        stored_search(path, **change)
    assert path.read_bytes() == FIXTURE.read_bytes()


def test_the_csv_keeps_text_that_looks_like_a_formula_as_text(tmp_path):
    result = grid_search(SVR(), *wave(40), grid={"scratch": ["=1+1"], "coef0": [-1.5]}, folds=2, refit=False)
    result.write_csv(tmp_path / "table.csv")
    (line,) = csv.DictReader((tmp_path / "table.csv").read_text().splitlines())
    assert (line["scratch"], line["coef0"], float(line["r2"])) == ("'=1+1", "-1.5", result.best_score_)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"grid": {"cost": [1]}}, "not a parameter of SVC"),
        ({"grid": {"C": 1}}, "must be a list"),
        ({"grid": {"C": [1, -1]}}, "C must be a number > 0"),
        ({"grid": {}}, "grid must give"),
        ({"metric": "r2"}, 'must be "accuracy"'),
        ({"metric": "roc_auc"}, "needs two classes"),
        ({"start_rows": 0.5}, "start_rows must be"),
        ({"y": None}, "needs y"),
    ],
)
def test_bad_requests_are_refused(options, message):
    X, y = blobs(30, n_classes=3)
    with pytest.raises(ValueError, match=message):
        grid_search(SVC(), X, **{"y": y, "grid": {"C": [1]}} | options)


def test_a_function_is_called_even_if_it_has_the_name_of_a_known_metric():
    def metric(truth, predicted):
        return 7.0

    metric.__qualname__ = "accuracy"
    result = grid_search(NuSVC(), *blobs(40), grid={"nu": [0.5]}, folds=2, metric=metric, refit=False)
    assert result.best_score_ == 7


def test_a_scorer_gives_what_its_metric_does():
    scores = [
        grid_search(SVC(), *blobs(40), grid={"C": [1]}, metric=one).best_score_
        for one in (get_scorer("accuracy"), None)
    ]
    assert scores[0] == scores[1]
