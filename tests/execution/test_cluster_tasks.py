"""The executor's own promises: order, threads, memory, and where rows travel."""

import time
from contextlib import closing, nullcontext, suppress

import dask.array as da
import numpy as np
import psutil
import pytest
from distributed import Client, LocalCluster

from streamsvm import SVC, open_dataset
from streamsvm.execution.dask.arrays import DaskRows
from streamsvm.execution.dask.cluster import Cluster
from streamsvm.execution.held import cut
from streamsvm.execution.session import Session
from streamsvm.execution.settings import Resources
from streamsvm.kernels.threads import Stopped, ThreadGroup
from streamsvm.rows.source import MemoryRows
from streamsvm.rows.view import View
from tests.execution.processes import Census, until

LOOPBACK = {"host": "127.0.0.1", "protocol": "tcp", "dashboard_address": "127.0.0.1:0"}


@pytest.fixture
def cluster(client):
    with closing(Cluster(client, ThreadGroup())) as cluster:
        yield cluster


def itself(threads, value):
    return value


def test_results_come_in_order_and_calls_are_drawn_only_a_little_ahead(cluster):
    drawn = []

    def calls():
        for number in range(200):
            drawn.append(number)
            yield number, 0.2 * (number == 0)

    for number, result in enumerate(cluster.map("nap", lambda threads, n, nap: time.sleep(nap) or n, calls(), 1)):
        assert result == number and len(drawn) <= number + 48
    assert len(drawn) == 200


def test_nothing_stays_on_the_cluster_after_a_fit(client):
    def keys():
        return client.run_on_scheduler(lambda dask_scheduler: set(dask_scheduler.tasks))

    before = keys()
    SVC(n_partitions=3, client=client).fit(np.random.default_rng(0).normal(size=(200, 2)), np.arange(200) % 2)
    until(lambda: keys() <= before, 10)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("fails", [False, True])
def test_a_lasting_result_that_is_being_made_is_stopped_only_if_its_job_fails(client, tmp_path, fails):
    def slowly(threads):
        (tmp_path / "begun").touch()
        while not (tmp_path / "over").exists():
            time.sleep(0.01)
        threads.check()
        return np.ones((3, 1))

    with suppress(KeyError), Session(Resources(client=client)) as session:
        rows = session.cluster.held(session.cluster.keep("slow", slowly, [()], 1), [0, 3], cut, np.zeros((0, 1)))
        until((tmp_path / "begun").exists)
        if fails:
            raise KeyError
    client.run(int)  # the workers have heard of the end
    (tmp_path / "over").touch()
    with pytest.raises(Stopped) if fails else nullcontext():
        assert rows.read(0, 3).sum() == 3


@pytest.mark.filterwarnings("error")
def test_arguments_of_any_size_arrive_as_they_were(cluster):
    values = [np.arange(5, 500), np.r_[0, 0, 2:100], np.random.default_rng(0).random(1_500_000)]
    for sent, returned in zip(values, cluster.map("echo", itself, zip(values), 1), strict=True):
        np.testing.assert_array_equal(returned, sent, strict=True)


@pytest.mark.filterwarnings("ignore:Sending large graph")  # of from_array
@pytest.mark.parametrize("form", [MemoryRows, lambda X: DaskRows(da.from_array(X, (9000, 50)))], ids=["memory", "dask"])
def test_held_rows_go_to_the_workers_once_and_any_selection_of_them_is_right(site, cluster, form):
    X = np.random.default_rng(0).random((50_000, 50))
    view = View(form(X), np.arange(0, len(X), 2), lambda block, _: -block)
    selections = [slice(0, 0), slice(4000, 6000), np.arange(0, 25_000, 97), np.array([24_999])] * 2
    with site.watched_by(Census()):
        blocks = list(cluster.map("echo", itself, [(cluster.rows(view, one),) for one in selections], 1))
        census = site.census()
    for selection, block in zip(selections, blocks, strict=True):
        np.testing.assert_array_equal(block, -X[::2][selection])
    assert sum(counts["rows"] for counts in census) == 5  # blocks of 4 MB


@pytest.mark.skipif(not hasattr(psutil.Process, "io_counters"), reason="needs the kernel's count of bytes read")
def test_the_driver_reads_few_of_a_files_rows(client, stored):
    random = np.random.default_rng(0)
    y = random.integers(2, size=40_000)
    X = random.normal(size=(len(y), 100)) + y[:, None]
    data, process = open_dataset(stored(X, y)), psutil.Process()

    def bytes_read(**settings):
        before = process.io_counters().read_chars
        assert SVC(**settings).fit(data).score(data) > 0.999
        return process.io_counters().read_chars - before

    assert bytes_read() > X.nbytes
    assert bytes_read(client=client) < X.nbytes / 4


def test_the_budget_follows_the_least_worker_limit(client):
    def budget(memory):
        with Session(Resources(memory, client=client)) as session:
            return session.budget

    assert budget("auto") <= 0.4 * 2e9 and budget("1GB") == 1e9
    with pytest.warns(UserWarning, match="memory='8GB' is too much for a Dask worker with a limit of 2,000MB"):
        assert budget("8GB") == 0.6 * 2e9


def test_an_adaptive_cluster_grows_while_tasks_wait():
    with LocalCluster(n_workers=1, threads_per_worker=1, processes=False, **LOOPBACK) as site:
        site.adapt(minimum=1, maximum=3, interval="100ms")
        with closing(Cluster(site.scheduler_address, ThreadGroup())) as cluster:
            naps = cluster.map("nap", lambda threads: time.sleep(0.4), [()] * 60, 1)
            assert any(len(site.scheduler.workers) > 1 for _ in naps)


@pytest.mark.filterwarnings("ignore:Sending large graph")
def test_large_arrays_and_persisted_dask_arrays_need_no_default_client(site):
    random = np.random.default_rng(0)
    y = np.arange(1200) % 2
    X = random.normal(size=(len(y), 4000)) + y[:, None]  # ten blocks
    assert SVC(client=site.address).fit(X, y).report_.converged
    X, y = site.client.persist([da.from_array(X[:, :50], 400), da.from_array(y, 400)])
    assert SVC(client=site.client).fit(X, y).score(X, y) > 0.99


def test_a_model_predicts_on_this_machine_once_its_client_is_closed(site):
    X = np.random.default_rng(0).normal(size=(200, 2))
    with Client(site.address, set_as_default=False) as client:
        model = SVC(client=client).fit(X, X[:, 0] > 0)
        expected = model.decision_function(X)
    np.testing.assert_allclose(model.decision_function(X), expected, atol=1e-12)
    with pytest.raises(ValueError, match="set client=None"):
        model.fit(X, X[:, 0] > 0)


def busy(threads):
    started = time.monotonic()
    time.sleep(0.05)
    return threads.size, started, time.monotonic()


@pytest.mark.parametrize(("n_tasks", "at_once", "size"), [(1, 4, 4), (2, 4, 2), (8, 2, 2), (8, 1, 4), (8, 9, 1)])
def test_a_workers_threads_are_split_among_no_more_tasks_than_may_run_at_once(n_tasks, at_once, size):
    site = LocalCluster(n_workers=1, threads_per_worker=4, processes=False, **LOOPBACK)
    with site, Client(site, set_as_default=False) as client, closing(Cluster(client, ThreadGroup())) as cluster:
        results = list(cluster.map("busy", busy, [()] * n_tasks, at_once))
    assert {result[0] for result in results} == {size}
    assert max(sum(other[1] <= one[1] < other[2] for other in results) for one in results) <= 4 // size
