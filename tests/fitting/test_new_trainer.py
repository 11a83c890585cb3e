"""A trainer that knows only its own mathematics gets all else from the pipeline."""

import pickle
import time
from dataclasses import dataclass, replace

import numpy as np
import pytest
from scipy import sparse
from sklearn.metrics.pairwise import laplacian_kernel, rbf_kernel

import streamsvm
from streamsvm.estimators.base import with_model
from streamsvm.estimators.reduced import ReducedSVC
from streamsvm.kernels import RBF, Laplacian
from streamsvm.model.expansion import Expansion, weighted_sum
from streamsvm.rows.source import MemoryRows
from streamsvm.storage.checkpoint_file import Snapshot
from streamsvm.trainers.trainer import Trained, Trainer, Training
from tests.oracle import blobs

X, y = blobs(300, 4)
ROUNDS = 30
taken = []  # the rounds that were worked, in all fits


def two_kernels(A, B):
    return 0.7 * rbf_kernel(A, B, gamma=0.3) + 0.3 * laplacian_kernel(A, B, gamma=0.1)


class Perceptron(Training):
    """The batch perceptron, on a weighted sum of two models with different kernels."""

    kernel = RBF(0.3)

    def __init__(self, run, formulation, on_round):
        data = formulation.data
        self.run, self.on_round, self.rows = run, on_round, data.source.read(0, data.source.n_rows)
        self.signs = formulation.problems[0].split.signed_weights(data.labels(slice(0, len(self.rows))))[:, 0]
        self.beta, self.rounds = np.zeros(len(self.rows)), 0

    def train(self):
        gram = two_kernels(self.rows, self.rows)
        while self.rounds < ROUNDS:
            self.on_round(self.rounds)
            self.beta += self.signs * (self.signs * (gram @ self.beta) < 1) / len(gram)
            self.rounds += 1
            yield

    def snapshot(self):
        return Snapshot({"rounds": self.rounds}, {"beta": self.beta})

    def restore(self, snapshot):
        self.rounds, self.beta = snapshot.state["rounds"], snapshot.arrays["beta"]

    def result(self):
        parts = MemoryRows(self.rows), sparse.csr_array(self.beta[:, None]), np.zeros(1)
        terms = [Expansion(kernel, *parts) for kernel in (RBF(0.3), Laplacian(0.1))]
        report = self.run.report(self.run.ending(self.rounds == ROUNDS), iterations=self.rounds)
        return Trained(weighted_sum(terms, [0.7, 0.3]), report)


@dataclass(frozen=True)
class PerceptronTrainer(Trainer):
    on_round: object

    def plan(self, run, formulation):
        return Perceptron(run, formulation, self.on_round)


class Toy(ReducedSVC):
    on_round = staticmethod(taken.append)

    def _trainer(self, method):
        return PerceptronTrainer(method, self.on_round)


def expected_values():
    gram, signs, beta = two_kernels(X, X), 2.0 * y - 1, np.zeros(len(X))
    for _ in range(ROUNDS):
        beta += signs * (signs * (gram @ beta) < 1) / len(X)
    return gram @ beta


def test_a_sum_of_models_predicts_saves_and_pickles(tmp_path):
    model = Toy().fit(X, y)
    model.save(tmp_path / "toy.h5")
    for copy in (model, streamsvm.load(tmp_path / "toy.h5"), pickle.loads(pickle.dumps(model))):
        assert copy.decision_function(X) == pytest.approx(expected_values(), abs=1e-9)
        assert copy.decision_function(X[:1]) == pytest.approx(expected_values()[:1], abs=1e-9)
        assert (copy.predict(X) == (expected_values() > 0)).all()


def test_a_sum_is_refused_by_the_formats_that_would_drop_its_terms(tmp_path):
    model = Toy().fit(X, y)
    for write in (lambda: model.save(tmp_path / "toy.model"), model.to_sklearn):
        with pytest.raises(ValueError, match="a sum of models"):
            write()


def test_a_tree_of_local_models_can_be_a_term_of_a_sum(tmp_path):
    tree, smooth = streamsvm.SVC(finish="route", n_partitions=3).fit(X, y), streamsvm.SVC(kernel="laplacian").fit(X, y)
    expected = 0.25 * tree.decision_function(X) - 2 * smooth.decision_function(X)
    both = weighted_sum([one.fitted_.model.expansion for one in (smooth, tree)], [-2, 0.25])
    assert both.addends[0].routing is not None
    with_model(smooth, replace(smooth.fitted_.model, expansion=both)).save(tmp_path / "both.h5")
    assert streamsvm.load(tmp_path / "both.h5").decision_function(X) == pytest.approx(expected, abs=1e-9)


def test_an_interrupted_run_resumes_from_its_checkpoint(tmp_path):
    def interrupt(number):
        if number == 12:
            raise KeyboardInterrupt

    model = Toy(checkpoint=tmp_path / "run.h5")
    model.on_round = interrupt
    with pytest.raises(KeyboardInterrupt):
        model.fit(X, y)
    taken.clear()
    assert Toy(checkpoint=tmp_path / "run.h5").fit(X, y).decision_function(X) == pytest.approx(expected_values())
    assert taken == list(range(12, ROUNDS))
    with pytest.raises(ValueError, match="the digest of the labels"):
        Toy(checkpoint=tmp_path / "run.h5").fit(X, 1 - y)


def test_the_time_limit_gives_the_model_so_far():
    model = Toy(max_time=0.3)
    model.on_round = lambda number: time.sleep(0.3 * (number == 3))
    with pytest.warns(streamsvm.ConvergenceWarning, match="max_time=0.3"):
        model.fit(X, y)
    assert 1 <= model.report_.iterations <= 4 and not model.report_.converged


def test_probabilities_are_calibrated_on_folds():
    taken.clear()
    chances = Toy(probability=True).fit(X, y).predict_proba(X)[:, 1]
    assert len(taken) == 6 * ROUNDS
    assert chances.mean() == pytest.approx(y.mean(), abs=0.03)
    assert (np.argsort(chances, kind="stable") == np.argsort(expected_values(), kind="stable")).all()


def test_deleting_a_checkpoint_starts_afresh_though_that_of_its_folds_is_left(tmp_path):
    streamsvm.SVC(probability=True, checkpoint=tmp_path / "run.h5").fit(X, y)
    (tmp_path / "run.h5").unlink()
    found = streamsvm.SVC(C=30, probability=True, checkpoint=tmp_path / "run.h5").fit(X, y).predict_proba(X)
    assert found == pytest.approx(streamsvm.SVC(C=30, probability=True).fit(X, y).predict_proba(X), abs=0.005)
