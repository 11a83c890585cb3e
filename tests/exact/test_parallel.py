"""Shards and parallel blocks, on threads. The thresholds are lowered, so that small problems are divided."""

from collections import Counter

import numpy as np
import pytest
from scipy import sparse
from sklearn import svm
from sklearn.exceptions import ConvergenceWarning

import streamsvm
from streamsvm.execution.threads import ThreadExecutor
from streamsvm.kernels import RBF
from streamsvm.kernels.threads import ThreadGroup
from streamsvm.problems.labels import Data
from streamsvm.rows.source import MemoryRows
from streamsvm.storage.files.column import MemoryColumn
from streamsvm.trainers.exact.parallel import blocks, shards
from streamsvm.trainers.exact.parallel.cells import narrow_blocks
from streamsvm.trainers.exact.parallel.gradients import ShardedStore
from tests.oracle import blobs, gram, svc_certificate, towns
from tests.work import in_blocks

pytestmark = pytest.mark.filterwarnings("ignore:the features are badly scaled")
KERNELS = {"wide": (blobs(1600, 4), 0.2), "narrow": (towns(1600), 1.0)}


@pytest.fixture
def rounds():
    with in_blocks() as counts:
        yield counts


@pytest.mark.parametrize("width", KERNELS)
@pytest.mark.parametrize("name", ["SVC", "NuSVC", "SVR", "NuSVR", "OneClassSVM"])
def test_blocks_reach_libsvms_answer_on_all_five_problems(rounds, name, width):
    (X, y), gamma = KERNELS[width]
    y = y + np.sin(X[:, 0]) if name.endswith("SVR") else y
    weights = np.random.default_rng(0).choice([1.0, 0.7], len(y)) if name in ("SVC", "SVR") else None
    ours = getattr(streamsvm, name)(gamma=gamma, tol=1e-5, n_jobs=4).fit(X, y, sample_weight=weights)
    theirs = getattr(svm, name)(gamma=gamma, tol=1e-5).fit(X, y, sample_weight=weights)
    assert ours.report_.converged and max(rounds) > 2
    method = "predict" if name.endswith("SVR") else "decision_function"
    np.testing.assert_allclose(getattr(ours, method)(X), getattr(theirs, method)(X), atol=2e-3)


@pytest.mark.parametrize("width", KERNELS)
@pytest.mark.parametrize("way", [{}, {"memory": "11MB"}], ids=str)
def test_sparse_rows_sorted_by_label_reach_the_optimum_with_shards_or_without(rounds, width, way):
    (X, y), gamma = KERNELS[width]
    X, y = X[np.argsort(y)], np.sort(y)
    model = streamsvm.SVC(gamma=gamma, n_jobs=4, **way).fit(sparse.csr_array(X), y)
    objective, gap = svc_certificate(model, X, y)
    assert model.report_.converged and gap <= 1e-3 and max(rounds) > 1
    assert objective == pytest.approx(svc_certificate(svm.SVC(gamma=gamma).fit(X, y), X, y)[0], rel=1e-5)


@pytest.mark.parametrize("width", KERNELS)
def test_blocks_do_the_bulk_of_the_work_and_every_round_is_feasible(rounds, monkeypatch, width):
    (X, y), gamma = KERNELS[width]
    solve, steps = blocks.Blocks.solve, Counter()

    def watched(self, active, *others):
        before = active.state.steps
        solve(self, active, *others)
        steps["blocks"] += active.state.steps - before
        beta = active.state.beta
        assert abs(beta.values.sum()) < 1e-9 and (np.abs(beta.values) <= 1).all()

    monkeypatch.setattr(blocks.Blocks, "solve", watched)
    report = streamsvm.SVC(gamma=gamma, n_jobs=4, strategy="batch").fit(X, y).report_
    assert report.converged and steps["blocks"] > 0.5 * report.iterations


def test_blocks_of_separate_towns_agree_on_the_bias_with_no_single_active_set(rounds):
    X, y = towns(3000, n_towns=4)
    assert streamsvm.SVC(C=10, gamma=1.0, n_jobs=4, strategy="batch").fit(X, y).report_.converged
    assert min(rounds) > 1 and len(rounds) < 12


def test_three_classes_with_probabilities_and_a_checkpoint_give_the_usual_model(rounds, tmp_path):
    X, y = blobs(900, 4, n_classes=3)
    settings = {"gamma": 0.2, "tol": 1e-5, "probability": True, "random_state": 0}
    ours = streamsvm.SVC(**settings, n_jobs=6, checkpoint=tmp_path / "run.h5").fit(X, y)
    assert max(rounds) > 1
    usual = streamsvm.SVC(**settings, n_jobs=1).fit(X, y)
    np.testing.assert_allclose(ours.predict_proba(X), usual.predict_proba(X), atol=1e-3)


def test_a_run_that_stops_in_the_middle_resumes_from_its_coefficients(rounds, tmp_path, monkeypatch):
    (X, y), gamma = KERNELS["wide"]
    model, update = streamsvm.SVC(gamma=gamma, n_jobs=4, checkpoint=tmp_path / "run.h5"), ShardedStore.update

    def interrupted(self, dtype):
        if len(rounds) == 4:
            raise KeyboardInterrupt
        return update(self, dtype)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(ShardedStore, "update", interrupted)
        model.fit(X, y)
    del rounds[:]
    assert svc_certificate(model.fit(X, y), X, y)[1] <= 1e-3
    n_resumed = len(rounds)
    model.set_params(checkpoint=None).fit(X, y)
    assert n_resumed < len(rounds) - n_resumed


def test_the_limit_on_steps_ends_the_rounds(rounds):
    (X, y), gamma = KERNELS["wide"]
    with pytest.warns(ConvergenceWarning):
        model = streamsvm.SVC(gamma=gamma, n_jobs=4, max_iter=250).fit(X, y)
    assert 250 <= model.report_.iterations < 250 + max(rounds) and max(rounds) > 1
    assert not model.report_.converged and svc_certificate(model, X, y)[1] > 1e-3


def test_shards_are_halved_when_slots_are_added_and_the_answer_stays(rounds, monkeypatch):
    (X, y), gamma = KERNELS["wide"]
    update, counts = ShardedStore.update, []

    def growing(self, dtype):
        self.context.executor.slots = 4 if len(counts) < 2 else 13
        counts.append(self.shards.count)
        return update(self, dtype)

    monkeypatch.setattr(ShardedStore, "update", growing)
    monkeypatch.setattr(shards, "_LEAST_HALVED_ROWS", 50)
    model = streamsvm.SVC(gamma=gamma, n_jobs=4).fit(X, y)
    assert (counts[0], counts[-1]) == (4, 16) and model.report_.converged
    assert svc_certificate(model, X, y)[1] <= 1e-3


@pytest.mark.parametrize("count", [1, 2, 5, 16, 23])
@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_the_shuffle_takes_every_row_home_with_its_label_in_few_tasks(count, form):
    random, executor, n_tasks = np.random.default_rng(0), ThreadExecutor(ThreadGroup()), Counter()
    X, y, homes = random.normal(size=(10 * count, 3)), random.normal(size=10 * count), random.integers(count, size=230)
    keep = executor.keep
    executor.keep = lambda name, *others: (made := keep(name, *others), n_tasks.update({name: len(made)}))[0]
    held = shards.Shards(executor, Data(MemoryRows(form(X)), MemoryColumn(y)), 10)
    held.shuffle(homes.take)
    assert len(held.held()) == count and n_tasks["shuffle"] <= 4 * count
    for number, shard in enumerate(held.held()):
        own = np.flatnonzero(homes[: len(y)] == number)
        np.testing.assert_array_equal(shard.labels.rows, own)
        np.testing.assert_array_equal(shard.labels.y, y[own])
        np.testing.assert_array_equal(sparse.csr_array(shard.block).toarray(), X[own])


def test_the_blocks_of_a_narrow_kernel_are_even_and_hardly_touch():
    """The towns lie apart along a one-hot feature each, and the long road has to be cut somewhere."""
    random = np.random.default_rng(0)
    kinds = np.concatenate([random.integers(1, 40, 1500), np.zeros(1500, int)])
    X = np.column_stack([9 * np.eye(40)[kinds], random.random(3000) * np.where(kinds, 1, 300)])
    owners = narrow_blocks(ThreadGroup(), RBF(1.0), X, 8, 750, (0, 0))
    values, is_apart = gram(X, X), owners[:, None] != owners
    assert np.bincount(owners).max() < 2 * len(X) / 8
    assert values[is_apart].sum() < 0.02 * values.sum() and values[:1500][is_apart[:1500]].max() < 1e-3


def test_noisy_rows_under_a_wide_kernel_take_few_rounds():
    """Rounds of only the worst violators would number in the hundreds."""
    X = (random := np.random.default_rng(0)).normal(size=(12_000, 2))
    with in_blocks() as rounds:
        model = streamsvm.SVC(n_jobs=4).fit(X, np.sin(2 * X[:, 0]) / 2 + random.normal(size=len(X)) > 0)
    assert model.report_.converged and len(rounds) < 60
