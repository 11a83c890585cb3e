"""A cluster of separate processes gives the answers that one machine does."""

import pickle
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import dask.array as da
import joblib
import numpy as np
import pytest
from scipy import sparse
from sklearn import svm
from sklearn.base import clone

import streamsvm
from streamsvm import SVC, open_dataset
from streamsvm.kernels import Laplacian
from tests.execution.processes import Census
from tests.kernels.cauchy import Cauchy
from tests.oracle import blobs, svc_certificate, wave

SETTINGS = {"C": 2.0, "gamma": 0.3}
X, Y = blobs(1500)
LIBSVM = svm.SVC(**SETTINGS, tol=1e-5).fit(X, Y)
OPTIMUM = svc_certificate(LIBSVM, X, Y)[0]


def assert_optimal(model, X=X, y=Y):
    objective, gap = svc_certificate(model, X, y)
    assert model.report_.converged and gap <= model.tol
    assert objective == pytest.approx(OPTIMUM, rel=1e-5)
    assert model.report_.objective == pytest.approx(OPTIMUM, rel=1e-5)


@pytest.mark.parametrize(("n_partitions", "is_sorted"), [(1, False), (7, True), (64, False)])
def test_any_number_of_partitions_reaches_libsvms_optimum(client, stored, n_partitions, is_sorted):
    order = np.argsort(Y) if is_sorted else np.arange(len(Y))
    data = open_dataset(stored(X[order], Y[order]))
    model = SVC(**SETTINGS, n_partitions=n_partitions, client=client).fit(data)
    assert_optimal(model, X[order], Y[order])
    local = SVC(**SETTINGS, n_partitions=n_partitions).fit(data)
    assert model.report_.objective == pytest.approx(local.report_.objective, rel=1e-5)


@pytest.mark.parametrize("strategy", ["batch", "incremental", "hierarchical"])
@pytest.mark.parametrize(
    "form",
    [np.asarray, sparse.csr_array, lambda X: da.from_array(X, (400, 2)).map_blocks(sparse.csr_array)],
    ids=["dense", "sparse", "dask"],
)
def test_every_strategy_reaches_the_optimum_from_every_form_of_rows(client, strategy, form):
    assert_optimal(SVC(**SETTINGS, strategy=strategy, chunk_size=600, client=client).fit(form(X), Y))


def test_a_users_kernel_classes_reach_the_workers_whether_or_not_they_can_import_them(client, tmp_path):
    @dataclass(frozen=True)
    class Local(Cauchy):
        def formula(self, A, B):
            return (1 + A @ B.T / 5) ** 2

    settings = {"kernel": Cauchy() * Local() + Laplacian(), "scale": "standard", "tol": 1e-6}
    SVC(**settings, n_partitions=3, client=client).fit(X[:500], Y[:500]).save(tmp_path / "model.h5")
    loaded, local = streamsvm.load(tmp_path / "model.h5"), SVC(**settings).fit(X[:500], Y[:500])
    assert loaded.report_.converged and loaded.kernel == local.kernel
    np.testing.assert_allclose(loaded.decision_function(X), local.decision_function(X), atol=1e-4)


def test_many_classes_are_trained_and_predicted_as_by_libsvm(client):
    X, y = blobs(900, n_classes=4)
    model = SVC(**SETTINGS, tol=1e-6, n_partitions=3, client=client).fit(X, y)
    peer = svm.SVC(**SETTINGS, tol=1e-6).fit(X, y)
    np.testing.assert_allclose(model.decision_function(X), peer.decision_function(X), atol=1e-3)


@pytest.mark.parametrize("name", ["SVR", "NuSVR", "OneClassSVM"])
def test_regression_and_novelty_agree_with_libsvm(client, name):
    X, y = wave(600)
    model = getattr(streamsvm, name)(gamma=0.5, tol=1e-5, n_partitions=3, client=client).fit(X, y)
    peer = getattr(svm, name)(gamma=0.5, tol=1e-5).fit(X, y)
    method = "decision_function" if name == "OneClassSVM" else "predict"
    np.testing.assert_allclose(getattr(model, method)(X), getattr(peer, method)(X), atol=2e-3)


@pytest.mark.parametrize("finish", ["route", "none"])
def test_approximate_models_are_the_local_ones(client, finish):
    local = SVC(**SETTINGS, tol=1e-6, n_partitions=5, finish=finish)
    remote = clone(local).set_params(client=client).fit(X, Y)
    np.testing.assert_allclose(remote.decision_function(X), local.fit(X, Y).decision_function(X), atol=1e-3)


def test_a_view_is_read_through_its_base(client):
    gram = np.exp(-0.3 * ((X[:300, None] - X[:300]) ** 2).sum(axis=2))
    model = SVC(kernel="precomputed", tol=1e-6, client=client).fit(gram, Y[:300])
    peer = svm.SVC(kernel="precomputed", tol=1e-6).fit(gram, Y[:300])
    np.testing.assert_allclose(model.decision_function(gram), peer.decision_function(gram), atol=1e-4)


def test_both_workers_take_part_in_every_phase_under_its_name(site, stored):
    data = open_dataset(stored(X, Y))
    with site.watched_by(Census()):
        for _ in range(3):  # there are only two shards, and Dask is free to put both of one fit on the same worker
            model = SVC(**SETTINGS, n_partitions=64, client=site.client).fit(data)
            assert (model.predict(data) == LIBSVM.predict(X)).mean() >= 0.999
        assert [{"leaf", "merge", "scan", "predict"} - set(counts) for counts in site.census()] == [set(), set()]


@pytest.mark.parametrize("way", ["address", "file"])
def test_a_client_that_we_make_is_closed_again(site, way):
    def clients():
        return site.client.run_on_scheduler(lambda dask_scheduler: set(dask_scheduler.clients))

    before = clients()
    assert_optimal(SVC(**SETTINGS, client=getattr(site, way)).fit(X, Y))
    assert clients() <= before


def test_a_client_is_left_open_shared_by_clone_and_dropped_by_pickle(client):
    model = SVC(**SETTINGS, client=client).fit(X, Y)
    assert client.status == "running" and clone(model).client is client
    copy = pickle.loads(pickle.dumps(model))
    assert copy.client is None
    np.testing.assert_allclose(copy.decision_function(X), model.decision_function(X), atol=1e-9)


def test_fits_in_several_threads_share_one_client(client):
    with ThreadPoolExecutor(3) as pool:
        for model in pool.map(lambda n: SVC(**SETTINGS, n_partitions=n, client=client).fit(X, Y), [2, 3, 4]):
            assert_optimal(model)


def test_fits_inside_joblib_processes_reach_the_cluster_by_its_address(site):
    def fit(address, n_partitions):
        return SVC(gamma=0.3, C=2.0, n_partitions=n_partitions, client=address).fit(X, Y)

    fits = (joblib.delayed(fit)(site.address, n) for n in (2, 3))
    with site.watched_by(Census()):
        for model in joblib.Parallel(2)(fits):
            assert_optimal(model)
        assert sum(counts["leaf"] for counts in site.census()) == 5


def test_reduced_models_and_components_are_those_of_one_machine(client, stored, tmp_path):
    data = open_dataset(stored(X, Y))
    for model in (streamsvm.ReducedSVC(n_basis=20, **SETTINGS), streamsvm.ReducedSVR(n_basis=900, basis="random")):
        remote = clone(model).set_params(client=client, checkpoint=tmp_path / f"{model.n_basis}.h5").fit(data)
        assert remote.report_.objective == pytest.approx(model.fit(data).report_.objective, rel=1e-6)
    model = streamsvm.KernelPCA(n_components=2, n_basis=30, kernel="rbf")
    np.testing.assert_allclose(
        clone(model).set_params(client=client).fit_transform(data), model.fit_transform(X), atol=1e-8
    )


def test_linear_models_are_those_of_one_machine(client, stored):
    data, kinds = open_dataset(stored(X, Y)), (streamsvm.LinearSVC, streamsvm.LinearSVR)
    for model in (kinds[0](probability=True), kinds[0](loss="hinge"), kinds[0](penalty="l1"), kinds[1]()):
        remote = clone(model).set_params(client=client).fit(data).report_
        assert remote.converged and remote.strategy == "incremental"
        assert remote.objective == pytest.approx(model.fit(data).report_.objective, rel=1e-4)


def test_learning_forecasts_and_compression_run_on_the_workers(client, stored):
    data = open_dataset(stored(X[:300], Y[:300]))
    model = SVC(gamma="learn", client=client).fit(data)
    np.testing.assert_allclose(model.gamma_, SVC(gamma="learn").fit(data).gamma_, rtol=0.05)
    assert model.compress(data, n_vectors=8).report_.compression.agreement > 0.9
    assert SVC(client=client).forecast(data).support_vectors > 0
