import numpy as np
import pytest
from libsvm import svmutil
from scipy.optimize import minimize
from scipy.special import expit
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import log_loss
from threadpoolctl import threadpool_limits

from streamsvm import SVC, SVR, NuSVC, NuSVR, OneClassSVM
from streamsvm.model.probability import coupled
from streamsvm.solver.sigmoid import Scored, fit_sigmoids
from tests.oracle import blobs, wave
from tests.work import work_of


@pytest.fixture(autouse=True, scope="module")
def one_libsvm_thread():
    """Its OpenMP threads spin, which is very slow on a busy machine."""
    with threadpool_limits(1, "openmp"):
        yield


def libsvm_probabilities(X, y, new, options):
    model = svmutil.svm_train(y, X, f"{options} -b 1 -q")
    return model, np.array(svmutil.svm_predict([], new, model, "-b 1 -q")[2])


def test_sigmoid_maximises_platts_likelihood_whatever_the_blocks():
    random = np.random.default_rng(0)
    values = 2 * random.normal(size=500)
    positive = random.random(500) < expit(1.5 * values - 1)
    target = np.where(positive, (positive.sum() + 1) / (positive.sum() + 2), 1 / ((~positive).sum() + 2))

    def loss(point):
        chance = expit(-point[0] * values - point[1])
        return -(target @ np.log(chance) + (1 - target) @ np.log1p(-chance))

    table = np.column_stack([values, np.where(positive, 0.01, -0.01)])
    blocks = [Scored(np.array([0]), np.array([len(block)]), *block.T) for block in np.array_split(table, 7)]
    assert fit_sigmoids(lambda: blocks, 1)[0] == pytest.approx(minimize(loss, [0, 0]).x, abs=1e-4)


def test_coupling_agrees_with_libsvm_given_its_sigmoids():
    X, y = blobs(300, n_classes=5)
    model, expected = libsvm_probabilities(X, y, X, "-g 0.2")
    values = np.array(svmutil.svm_predict([], X, model, "-q")[2])
    assert coupled(expit(-(values * model.probA[:10] + model.probB[:10])), 5) == pytest.approx(expected, abs=5e-3)


@pytest.mark.parametrize(("n_classes", "multi_class"), [(2, "ovo"), (4, "ovo"), (4, "ovr")])
@pytest.mark.parametrize(("kind", "options"), [(SVC, "-s 0"), (NuSVC, "-s 1 -n 0.4")])
def test_log_loss_on_new_rows_is_near_libsvms(kind, options, n_classes, multi_class):
    X, y = blobs(1600, n_classes=n_classes, spread=1.3)
    model = kind(gamma=0.2, probability=True, multi_class=multi_class, **({"nu": 0.4} if kind is NuSVC else {}))
    ours = model.fit(X[:600], y[:600]).predict_proba(X[600:])
    peer, theirs = libsvm_probabilities(X[:600], y[:600], X[600:], f"{options} -g 0.2")
    assert ours.sum(axis=1) == pytest.approx(1)
    assert log_loss(y[600:], ours) < 1.08 * log_loss(y[600:], theirs[:, np.argsort(peer.get_labels())])


def test_model_that_memorises_random_labels_is_not_confident():
    X, y = np.random.default_rng(0).normal(size=(400, 10)), np.arange(400) % 2
    model = SVC(C=100, gamma=0.5, probability=True).fit(X, y)
    assert model.score(X, y) == 1
    assert np.abs(model.predict_proba(X) - 0.5).mean() < 0.25


@pytest.mark.parametrize(
    "options",
    [{"chunk_size": 150}, {"strategy": "hierarchical", "n_partitions": 3}, {"memory": "12MB", "n_jobs": 1}],
    ids=str,
)
def test_exact_strategies_give_the_same_probabilities(options):
    X, y = blobs(500, n_classes=3)
    expected = SVC(probability=True).fit(X, y).predict_proba(X)
    assert SVC(probability=True, **options).fit(X, y).predict_proba(X) == pytest.approx(expected, abs=3e-3)


@pytest.mark.parametrize("finish", ["none", "route"])
def test_approximate_models_have_probabilities(finish):
    X, y = blobs(600, n_classes=3)
    exact, rough = SVC(probability=True), SVC(probability=True, n_partitions=3, finish=finish)
    assert log_loss(y, rough.fit(X, y).predict_proba(X)) < 1.3 * log_loss(y, exact.fit(X, y).predict_proba(X))


def test_each_label_of_multilabel_data_is_calibrated_alone():
    X, _ = wave(400)
    marks = (X > [0, 0.5, 1]).astype(int)
    chances = SVC(probability=True).fit(X, marks).predict_proba(X)
    assert chances.mean(axis=0) == pytest.approx(marks.mean(axis=0), abs=0.02)
    assert ((chances > 0.5) == marks).mean() > 0.97


@pytest.mark.parametrize("model", [SVC(probability=True), NuSVC(nu=0.01, probability=True)], ids=["C", "nu"])
def test_classes_smaller_than_the_folds_work(model):
    X, y = blobs(100)
    y[:3] = 2, 3, 3
    with pytest.warns(UserWarning, match="classes 2, 3 have too few rows"):
        chances = model.fit(X, y).predict_proba(X)
    assert chances.shape == (100, 4) and chances.sum(axis=1) == pytest.approx(1)
    assert chances[3:, 2:].mean() < 0.1


@pytest.mark.parametrize(("n_classes", "multi_class"), [(2, "ovo"), (6, "ovo"), (6, "ovr")])
@pytest.mark.parametrize("size", [1, 3])
def test_tiny_classes_own_rows_are_likeliest_theirs(n_classes, multi_class, size):
    X, y = np.eye(n_classes * size), np.array(list("abcdef"))[np.arange(n_classes * size) % n_classes]
    with pytest.warns(UserWarning, match="classes 'a', 'b'.* fitted to training rows"):
        model = SVC(kernel="linear", C=10, probability=True, multi_class=multi_class).fit(X, y)
    assert (model.classes_[model.predict_proba(X).argmax(axis=1)] == y).all()


def test_reversed_sigmoid_of_a_small_class_is_kept_with_a_warning():
    with pytest.warns(UserWarning, match="classes 0, 1 have too few rows.*run against predict"):
        assert SVC(kernel="linear", probability=True).fit(np.eye(12), np.arange(12) % 2).probA_[0] > 0


@pytest.mark.filterwarnings("error")
def test_tiny_classes_that_predict_their_held_out_rows_need_no_warning():
    y = np.arange(9) % 3
    assert (SVC(probability=True).fit(np.eye(3)[y] + 0.01 * np.arange(9)[:, None], y).probA_ < 0).all()


def test_folds_of_many_problems_give_the_same_sigmoids_apart_as_together(tmp_path):
    X, y = blobs(220, n_classes=11, spread=0.5)
    together = SVC(probability=True, tol=1e-6, checkpoint=tmp_path / "run.h5").fit(X, y)
    assert SVC(probability=True, tol=1e-6).fit(X, y).probA_ == pytest.approx(together.probA_, abs=1e-3)


def test_folds_resume_from_their_own_checkpoint(tmp_path):
    X, y = blobs(200)
    first = SVC(probability=True, checkpoint=tmp_path / "run.h5").fit(X, y)
    assert (tmp_path / "run.h5.folds").exists()
    again = SVC(probability=True, checkpoint=tmp_path / "run.h5")
    assert work_of(again, X, y).steps == 0 and again.probA_ == pytest.approx(first.probA_)
    (tmp_path / "run.h5.folds").unlink()
    assert work_of(again, X, y).steps > 0


def test_running_out_of_time_leaves_usable_probabilities_and_says_so():
    X, y = blobs(2000)
    with pytest.warns(ConvergenceWarning, match="not from held-out"):
        model = SVC(probability=True, max_time=1e-6).fit(X, y)
    assert not model.report_.converged
    assert log_loss(y, model.predict_proba(X)) < 0.5


def test_probabilities_exist_only_when_asked_for():
    model = SVC().fit(*blobs(50))
    assert not hasattr(model, "predict_proba") and not hasattr(model, "predict_log_proba")
    with pytest.raises(ValueError, match="probability=True"):
        model.set_params(probability=True).predict_proba(blobs(50)[0])


@pytest.mark.parametrize(("kind", "option"), [(SVR, "-s 3"), (NuSVR, "-s 4")])
def test_regression_noise_is_libsvms_despite_an_outlier(kind, option):
    X, y = wave(600)
    y[0] = 100
    expected = svmutil.svm_train(y, X, f"{option} -g 0.5 -b 1 -q").get_svr_probability()
    assert kind(gamma=0.5, probability=True).fit(X, y)._model.noise == pytest.approx(expected, rel=0.06)


def test_novelty_probabilities_are_libsvms():
    X, _ = blobs(400)
    model = OneClassSVM(gamma=0.1, nu=0.3, tol=1e-7, probability=True).fit(X)
    peer, expected = libsvm_probabilities(X, np.ones(400), X, "-s 2 -g 0.1 -n 0.3 -e 1e-7")
    assert model._model.density_marks == pytest.approx(peer.prob_density_marks[:10], abs=0.15)
    assert np.abs(np.concatenate(list(model.predict_blocks(X, "predict_proba"))) - expected).mean() < 0.01
