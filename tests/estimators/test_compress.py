import json
import pickle

import numpy as np
import pytest
from scipy import optimize, sparse
from sklearn.datasets import dump_svmlight_file

import streamsvm
from streamsvm import SVC, SVR, OneClassSVM
from streamsvm.cli.main import main
from streamsvm.compression import compress, moving
from streamsvm.kernels import RBF
from streamsvm.kernels.threads import ThreadGroup
from streamsvm.rows.scaling import Scaling
from streamsvm.solver.linear.intervals import Intervals
from tests.oracle import blobs, wave


@pytest.fixture(autouse=True)
def few_rounds(monkeypatch):
    monkeypatch.setattr(compress, "_ROUNDS", 2)


def test_moved_vectors_lose_less_than_chosen_ones_and_the_report_says_how_much(monkeypatch):
    (X, y), new = wave(2000), wave(2000, seed=1)[0]
    large = SVR(C=10, gamma=0.5, scale="standard").fit(X * 50 + 1000, y + 500)
    small = large.compress(X * 50 + 1000, y + 500, n_vectors=10)
    monkeypatch.setattr(compress, "_ROUNDS", 0)
    chosen, lost = large.compress(X * 50 + 1000, n_vectors=10).report_.compression, small.report_.compression
    assert lost.moved and not chosen.moved and lost.error < 0.7 * chosen.error
    assert (lost.vectors_before, lost.vectors, lost.rows) == (len(large.support_), 10, 200)
    measured = np.sqrt(np.mean((small.predict(new * 50 + 1000) - large.predict(new * 50 + 1000)) ** 2))
    assert lost.error == pytest.approx(measured, rel=0.4)
    assert lost.score_before > lost.score > 0.7 and chosen.score is None and lost.agreement is None
    assert not small.report_.converged and large.report_.converged and large.report_.compression is None


def test_the_gradient_by_the_vectors_is_the_objectives():
    random = np.random.default_rng(0)
    kernel = (0.7 * RBF((1, 0.2, 0)) + 2 * RBF(0.1)).fitted(None, Scaling(np.array([1, 2, 0.5]), np.ones(3)))
    targets, weights = random.normal(size=(2, 40)), random.normal(size=(5, 2))
    tiles = [(sparse.csr_array(random.normal(size=(40, 3))), Intervals(targets - 0.1, targets, np.ones((2, 40))))]

    def term(flat, which):
        point = moving._Point(kernel, flat.reshape(4, 3), weights)
        return np.ravel(point.loss(ThreadGroup(), tiles)[which] + point.penalty()[which])

    start = random.normal(size=12)
    np.testing.assert_allclose(term(start, 2), optimize.approx_fprime(start, lambda at: term(at, 0)[0]), atol=1e-3)


@pytest.mark.parametrize(
    ("model", "n_classes"),
    [
        (SVC(), 4),
        (SVC(multi_class="ovr"), 3),
        (SVC(finish="route", n_partitions=3), 2),
        (SVC(kernel="poly", degree=2, coef0=1), 2),
        (OneClassSVM(nu=0.2), 2),
    ],
)
def test_every_kind_of_model_keeps_most_labels_and_is_saved(model, n_classes, tmp_path):
    X, y = blobs(1500, n_features=3, n_classes=n_classes, spread=0.7)
    small = model.fit(sparse.csr_array(X), y).compress(sparse.csr_array(X), y, n_vectors=25)
    assert type(small) is type(model) and small.support_vectors_.shape == (25, 3) and small.dual_coef_.shape[1] == 25
    assert np.mean(small.predict(X) == model.predict(X)) > 0.95 and small.report_.compression.agreement > 0.92
    small.save(tmp_path / "small.h5")
    for copy in (streamsvm.load(tmp_path / "small.h5"), pickle.loads(pickle.dumps(small))):
        assert copy.report_ == small.report_ and (copy.predict(X) == small.predict(X)).all()


def test_probabilities_carry_over():
    X, y = blobs(1000, n_classes=3)
    large = SVC(probability=True).fit(X, y)
    assert np.abs(large.compress(X, n_vectors=40).predict_proba(X) - large.predict_proba(X)).mean() < 0.02


def test_a_model_that_is_small_enough_stays_as_it_is():
    X, y = blobs(60)
    large = SVC().fit(X, y)
    same = large.compress(X, y, n_vectors=60)
    assert same.report_.compression.error == 0 and same.verify(X, y).converged
    np.testing.assert_array_equal(same.decision_function(X), large.decision_function(X))


def test_what_a_compressed_model_cannot_do_is_refused(tmp_path):
    X, y = blobs(n_classes=3)
    small = SVC().fit(X, y).compress(X, n_vectors=5)
    for action, words in (
        (lambda: small.verify(X, y), "support vectors"),
        (lambda: small.partial_fit(X, y), "compressed"),
        (lambda: small.save(tmp_path / "small.txt"), "compressed model of more than two classes"),
        (lambda: small.compress(X, n_vectors=0), "n_vectors"),
        (lambda: SVC(kernel="precomputed").fit(X @ X.T, y).compress(X @ X.T), "precomputed"),
    ):
        with pytest.raises(ValueError, match=words):
            action()


def test_the_command_compresses_a_libsvm_model_into_one(tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    X, y = blobs(800)
    with streamsvm.DatasetWriter("data.h5") as writer:
        writer.write(X, y)
    assert main(["train", "-q", "data.h5", "large.txt"]) == 0
    assert main(["compress", "data.h5", "large.txt", "small.txt", "--vectors", "12", "--json"]) == 0
    small, large = streamsvm.load("small.txt"), streamsvm.load("large.txt")
    assert json.loads(capsys.readouterr().out)["vectors"] == small.support_vectors_.shape[0] == 12
    assert np.mean(small.predict(X) == large.predict(X)) > 0.97
    assert main(["compress", "data.h5", "large.txt", "large.txt"]) == 1


def test_a_large_c_under_a_wide_kernel_is_imitated():
    X = np.random.default_rng(0).normal(size=(500, 2))
    large = SVC(C=2**15, gamma=2**-7).fit(X, y := np.sin(2 * X[:, 0]) + X[:, 1] > 0)
    assert large.compress(X, n_vectors=30).score(X, y) > large.score(X, y) - 0.02


def test_the_report_counts_features_that_the_model_never_saw(tmp_path):
    X = np.random.default_rng(0).normal(size=(90, 3)) * [1, 1, 3]
    dump_svmlight_file(X, y := (X[:, 0] > 0.5).astype(int), str(tmp_path / "wide.txt"), zero_based=False)
    streamsvm.convert(tmp_path / "wide.txt", tmp_path / "wide.h5")
    large, wide = SVC().fit(X[:, :2], y), streamsvm.open_dataset(tmp_path / "wide.h5")
    assert large.compress(wide, n_vectors=5).report_.compression.score_before == large.score(wide) < 0.95
